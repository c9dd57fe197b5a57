"""A scalar that is fixed gives the values that it would give as an argument."""

import numpy as np
import pytest
from support.properties import assert_same_bits
from support.streams import streamed
from tvm import te, tirx

import tvm_rolling as tr

FRAME = np.array([[-0.0, np.nan, -np.inf, -3], [1e-9, 0.0, 2, -1]] * 2, "float32")
FORMULAS = {
    "plus zero": (lambda x, p, q, choose: x + p, 0, 0),
    "times zero": (lambda x, p, q, choose: p * x, 0, 0),
    "times a difference": (lambda x, p, q, choose: x * (p - q), 3, 3),
    "equal offsets": (lambda x, p, q, choose: x + p - q, 1, 1),
    "an offset and a literal": (lambda x, p, q, choose: x + p - 1.0, 1, 0),
    "by zero": (lambda x, p, q, choose: x / p, 0, 0),
    "guarded": (lambda x, p, q, choose: x * choose(p > 0.0, q / p, q), 0, 2),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_float_arithmetic_is_not_folded(name):
    formula, *numbers = FORMULAS[name]
    x, p, q = te.placeholder(FRAME.shape), te.var("p", "float32"), te.var("q", "float32")
    out = te.compute(x.shape, lambda *at: formula(x[at], p, q, tirx.if_then_else))
    stream = tr.Stream(
        te.create_prim_func([x, p, q, out]), fixed=dict(zip("pq", numbers, strict=True))
    )
    with np.errstate(all="ignore"):
        wanted = formula(FRAME, *np.float32(numbers), np.where)
    assert_same_bits(streamed(stream, [FRAME]), [wanted])


def test_an_integer_zero_is_not_folded_into_float_arithmetic():
    x, n = te.placeholder(FRAME.shape), te.var("n")
    out = te.compute(x.shape, lambda *at: x[at] * n.astype("float32"))
    stream = tr.Stream(te.create_prim_func([x, n, out]), fixed={"n": 0})
    with np.errstate(all="ignore"):
        assert_same_bits(streamed(stream, [FRAME]), [FRAME * np.float32(0)])


def test_a_fixed_scale_still_tells_which_rows_are_read():
    x, scale = te.placeholder((64, 4)), te.var("scale", "float32")
    out = te.compute((128, 4), lambda y, i: x[(y.astype("float32") * scale).astype("int32"), i])
    stream = tr.Stream(te.create_prim_func([x, scale, out]), fixed={"scale": 0.5})
    frame = np.arange(256, dtype="float32").reshape(64, 4)
    np.testing.assert_array_equal(streamed(stream, [frame])[0], frame.repeat(2, 0))
    assert stream.report.stream.state_bytes < frame.nbytes // 2
