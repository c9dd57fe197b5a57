"""Indices that TVM alone miscompiles are right after any pass, and in `compare`'s reference."""

import numpy as np
import pytest
from support.running import apply_checked, parse, run_built

import tvm_rolling as tr

PLAIN = "  Out[i, j] = A[{}, j]"
BOUND = "  row = T.bind({})\n  Out[i, j] = A[row, j]"
IN_A_BLOCK = """  with T.sblock("copy"):
   vi, vj = T.axis.remap("SS", [i, j])
   Out[vi, vj] = A[{}, vj]"""


def copy(body):
    head = 'def main(A: T.Buffer((64, 4), "int32"), Out: T.Buffer((24, 4), "int32")):\n'
    return parse(f"{head} for i, j in T.grid(24, 4):\n{body}")


@pytest.mark.parametrize(
    "index",
    [
        *("(40 - i) // 3", "(i % 8 + 2) // 8", "((i + 7) // 3 + 7) % 4"),
        *("(i + 2 * j + 7) // 2 // 4", "i % 7 % 2", "i % 12 // 4 % 2", "i % 3 * 2 % 4"),
    ],
)
@pytest.mark.parametrize("form", [PLAIN, BOUND, IN_A_BLOCK], ids=["plain", "bound", "block"])
def test_a_division_at_risk_gives_the_right_row(index, form):
    mod = copy(
        form.format(index.replace("i", "vi").replace("j", "vj") if form is IN_A_BLOCK else index)
    )
    result = apply_checked(tr.InjectRollingBuffer(auto=True), mod)
    data = np.arange(256, dtype="int32").reshape(64, 4)
    got = run_built(result, [data, np.zeros((24, 4), "int32")])[1]
    i, j = np.indices(got.shape)
    np.testing.assert_array_equal(got, data[eval(index, {"i": i, "j": j}), j])
    tr.compare(mod, result)


def test_a_negative_divisor_gives_the_right_element():
    head = 'def main(A: T.Buffer((16, 16), "int32"), Out: T.Buffer((24, 4), "int32")):\n'
    index = "(i + 5) // -8 * -1 * 2"
    mod = parse(f"{head} for i, j in T.grid(24, 4):\n  Out[i, j] = A[{index}, {index}]")
    result = apply_checked(tr.InjectRollingBuffer(auto=True), mod)
    data = np.arange(256, dtype="int32").reshape(16, 16)
    got = run_built(result, [data, np.zeros((24, 4), "int32")])[1]
    rows = eval(index, {"i": np.indices(got.shape)[0]})
    np.testing.assert_array_equal(got, data[rows, rows])


@pytest.mark.parametrize("index", ["(i + 1) // 2", "(i * 4 + j) // 3 % 8", "23 - i", "i % 8 // 2"])
def test_other_indices_stay_as_they_are(index):
    mod = copy(PLAIN.format(index))
    assert tr.InjectRollingBuffer(auto=True)(mod)["main"].body.same_as(mod["main"].body)
