"""Chains of a network's operators, in every type and on special values, survive `Optimize`."""

import numpy as np
import tvm
from hypothesis import given, note
from hypothesis import strategies as st
from small_networks import model, nn, run
from support.fuzz_settings import fuzz
from tvm import relax

import tvm_rolling as tr

op, CHANNELS, SIDE = relax.op, 3, 8
FLOATS = ["float32", "float16", "bfloat16", "float64"]
INTEGERS = ["int8", "uint8", "int16"]


def _constant(like, values):
    return relax.const(np.asarray(values, "float32")).astype(str(like.ty.dtype.dtype))


def _powers_of_two(like, *shape):
    """Products with these are exact, so that fusing a multiply and an add changes nothing."""
    return _constant(like, np.random.default_rng(shape).choice([1, 2, 4], shape))


def _cast_through(dtype):
    return lambda a, b: a.astype(dtype).astype(str(a.ty.dtype.dtype))


def _upsampled(a):
    return op.repeat(op.repeat(a, 2, 2), 2, 3)


# Each maps two tensors to a third of the same type and shape.
ANY_TYPE = {
    "add": op.add,
    "subtract": op.subtract,
    "bias": lambda a, b: op.add(a, _powers_of_two(a, CHANNELS, 1, 1)),
    "conv": lambda a, b: nn.conv2d(a, _powers_of_two(a, CHANNELS, CHANNELS, 3, 3), padding=1),
    "depthwise": lambda a, b: nn.conv2d(
        a, _powers_of_two(a, CHANNELS, 1, 3, 3), padding=1, groups=CHANNELS
    ),
    "dense": lambda a, b: op.matmul(a, _powers_of_two(a, SIDE, SIDE)),
    "choose": lambda a, b: op.where(op.less(a, b), a, b),
    "choose not": lambda a, b: op.where(op.logical_not(op.greater_equal(a, b)), b, a),
    "gate": lambda a, b: op.add(a, op.sum(b, [2, 3], keepdims=True)),
    "pyramid": lambda a, b: _upsampled(op.strided_slice(a, [2, 3], [0, 0], [SIDE] * 2, [2, 2])),
    "transpose": lambda a, b: op.permute_dims(a, [0, 1, 3, 2]),
    "concat": lambda a, b: op.concat([op.split(a, [1], 1)[1], op.split(b, [1], 1)[0]], 1),
}
FLOAT_ONLY = {
    "divide": op.divide,
    "root": lambda a, b: op.sqrt(op.abs(a)),
    "softmax": lambda a, b: nn.softmax(a),
    "attention": lambda a, b: nn.softmax(op.matmul(a, b)),
    "floor": lambda a, b: op.floor(a),
    "average": lambda a, b: _upsampled(nn.avg_pool2d(a, 2, 2)),
    "through float16": _cast_through("float16"),
    "through bfloat16": _cast_through("bfloat16"),
}
# TVM does not say which operand its max gives for a NaN, so these get none.
ORDERING = {
    "relu": lambda a, b: nn.relu(a),
    "clip": lambda a, b: op.clip(a, 1, 6),
    "pool": lambda a, b: nn.max_pool2d(a, 3, padding=1),
}
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, 6e4, -3e30]


@fuzz(5)
@given(st.data(), st.sampled_from(FLOATS + INTEGERS), st.booleans(), st.booleans())
def test_chains_keep_their_values(data, dtype, is_special, is_batch_free):
    is_special &= dtype in FLOATS
    operators = ANY_TYPE | (FLOAT_ONLY if is_special else ORDERING)
    names = data.draw(st.lists(st.sampled_from(list(operators)), min_size=2, max_size=6))

    def body(builder, x, y):
        values = [builder.emit(each.astype(dtype)) for each in (x, y)]
        for name in names:
            values.append(builder.emit(operators[name](values[-1], values[-2])))
        return values[-1].astype("float64")

    shape = (tvm.te.var("n", "int64") if is_batch_free else 2, CHANNELS, SIDE, SIDE)
    mod = model(body, shape, shape)
    note(mod.script())
    random = np.random.default_rng(0)
    inputs = random.uniform(0 if dtype == "uint8" else -9, 9, (2, 2, *shape[1:])).astype("float32")
    if is_special:
        inputs.flat[random.choice(inputs.size, len(SPECIAL))] = SPECIAL
    optimized = tr.Optimize(data.draw(st.sampled_from(["memory", "speed"])))(mod)
    np.testing.assert_array_equal(run(optimized, *inputs).numpy(), run(mod, *inputs).numpy())
