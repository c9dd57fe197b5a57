"""Random Relax graphs, with views, tuples and branches, keep their values under `Optimize`."""

import numpy as np
import tvm
from hypothesis import given, note
from hypothesis import strategies as st
from support.fuzz_settings import fuzz
from tvm import relax

import tvm_rolling as tr

op, SIDE = relax.op, 6
SQUARE = (SIDE, SIDE)


def _pool(a):
    padded = np.pad(a, 1, constant_values=np.iinfo("int32").min)
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3)).max((2, 3))


def _relax_pool(a):
    pooled = op.nn.max_pool2d(op.reshape(a, (1, 1, *SQUARE)), 3, padding=1)
    return op.reshape(pooled, SQUARE)


def _rows(a, first, end):
    return op.strided_slice(a, [0], [first], [end])


# Each maps two square tensors to a third: in Relax, and in NumPy.
OPERATORS = {
    "add": (op.add, np.add),
    "subtract": (op.subtract, np.subtract),
    "relu": (lambda a, b: op.nn.relu(a), lambda a, b: np.maximum(a, 0)),
    "transpose": (lambda a, b: op.permute_dims(a), lambda a, b: a.T),
    "flip": (lambda a, b: op.flip(a, 0), lambda a, b: a[::-1]),
    "pool": (lambda a, b: _relax_pool(a), lambda a, b: _pool(a)),
    "matmul": (op.matmul, np.matmul),
    "narrow": (lambda a, b: a.astype("int8").astype("int32"), lambda a, b: a.astype("int8")),
    "view": (lambda a, b: op.reshape(op.flatten(a), SQUARE), lambda a, b: a),
    "whole slice": (lambda a, b: op.add(_rows(a, 0, SIDE), b), np.add),
    "first row": (lambda a, b: op.add(_rows(a, 0, 1), b), lambda a, b: a[:1] + b),
    "broadcast": (
        lambda a, b: op.broadcast_to(_rows(a, 2, 3), SQUARE),
        lambda a, b: np.broadcast_to(a[2:3], SQUARE),
    ),
    "concat": (
        lambda a, b: op.concat([_rows(a, 2, SIDE), _rows(b, 0, 2)]),
        lambda a, b: np.concatenate([a[2:], b[:2]]),
    ),
    "split": (
        lambda a, b: op.concat([op.split(a, 2)[1], op.split(b, 2)[0]]),
        lambda a, b: np.concatenate([a[3:], b[:3]]),
    ),
    "tuple": (lambda a, b: relax.TupleGetItem(relax.Tuple([a, b]), 1), lambda a, b: b),
    "sum": (
        lambda a, b: op.subtract(b, op.sum(a, 1, keepdims=True)),
        lambda a, b: b - a.sum(1, keepdims=True, dtype="int32"),
    ),
}
steps = st.tuples(st.sampled_from(list(OPERATORS)), st.integers(1, 2), st.integers(1, 4))
runs = st.lists(steps, min_size=1, max_size=5)


def _apply(run, values, side, emit):
    values = list(values)
    for name, *distances in run:
        operands = (values[-min(distance, len(values))] for distance in distances)
        values.append(emit(OPERATORS[name][side](*operands)))
    return values


def _arm(builder, run, values):
    builder.begin_scope()
    builder._begin_binding_block()
    result = _apply(run, values, 0, builder.emit)[-1]
    block = builder._end_block()
    builder.end_scope()
    return relax.SeqExpr([block], result)


def _module(head, arms, tail, extra):
    builder = relax.BlockBuilder()
    values = [relax.Var(name, relax.TensorType(SQUARE, "int32")) for name in "xy"]
    flag = relax.Var("flag", relax.TensorType((), "bool"))
    with builder.function("main", [*values, flag]):
        with builder.dataflow():
            values = _apply(head, values, 0, builder.emit)
            values = [builder.emit_output(value) for value in values[-2:]]
        if arms:
            values.append(builder.emit(relax.If(flag, *(_arm(builder, a, values) for a in arms))))
        with builder.dataflow():
            values = _apply(tail, values, 0, builder.emit)
            results = builder.emit_output(relax.Tuple([values[-1], values[-extra]]))
        builder.emit_func_output(results)
    return builder.get()


def _in_numpy(run, values):
    return _apply(run, values, 1, lambda array: array.astype("int32"))


@fuzz(6)
@given(
    runs,
    st.none() | st.tuples(runs, runs),
    runs,
    st.integers(1, 3),
    st.sampled_from(["speed", "memory"]),
)
def test_graphs_keep_their_values(head, arms, tail, extra, goal):
    mod = _module(head, arms, tail, extra)
    before = mod.script()
    note(before)
    optimized = tr.Optimize(goal)(mod)
    assert mod.script() == before
    machine = relax.VirtualMachine(tvm.compile(optimized, "llvm"), tvm.cpu())
    inputs = list(np.random.default_rng(0).integers(-9, 10, (2, *SQUARE), dtype="int32"))
    for flag in (True, False):
        values = _in_numpy(head, inputs)[-2:]
        if arms:
            values.append(_in_numpy(arms[not flag], values)[-1])
        values = _in_numpy(tail, values)
        tensors = [tvm.runtime.tensor(array) for array in (*inputs, np.array(flag))]
        results = machine["main"](*tensors)
        expected = [values[-1], values[-extra], *inputs]
        for got, wanted in zip([*results, *tensors[:2]], expected, strict=True):
            np.testing.assert_array_equal(got.numpy(), wanted)
