"""Relax models that build in a second or two."""

from collections.abc import Callable, Sequence

import numpy as np
import tvm
from tvm import relax

nn = relax.op.nn


def weights(*shape: int, dtype: str = "float32", low: float = -1) -> relax.Expr:
    """A constant that depends only on its shape."""
    values = np.random.default_rng(shape).uniform(low, 1, shape)
    return relax.const((values * (100 if "int" in dtype else 1)).astype(dtype))


def model(body: Callable, *shapes: Sequence, dtype: str = "float32") -> tvm.IRModule:
    """The module whose ``main`` is `body` of one tensor for each shape."""
    builder = relax.BlockBuilder()
    params = [relax.Var(f"x{i}", relax.TensorType(list(s), dtype)) for i, s in enumerate(shapes)]
    with builder.function("main", params):
        with builder.dataflow():
            result = body(*params) if body.__code__.co_argcount == len(params) else None
            output = builder.emit_output(body(builder, *params) if result is None else result)
        builder.emit_func_output(output)
    return builder.get()


def classifier() -> tvm.IRModule:
    """Convolutions, a batch norm, a residual add, a global pool and a dense layer."""

    def body(builder, x):
        x = nn.conv2d(x, weights(6, 3, 3, 3), padding=1)
        stats = [weights(6), weights(6, low=0), weights(6, low=-0.5), weights(6, low=0.5)]
        x = builder.emit(nn.relu(nn.batch_norm(x, *stats, axis=1, training=False)[0]))
        x = relax.op.add(x, nn.conv2d(x, weights(6, 1, 3, 3), padding=1, groups=6))
        x = relax.op.reshape(nn.adaptive_avg_pool2d(x, 1), (1, 6))
        return relax.op.matmul(x, relax.op.permute_dims(weights(5, 6)))

    return model(body, (1, 3, 16, 16))


def run(mod: tvm.IRModule, *arguments: object) -> object:
    """The result of ``main`` under plain ``tvm.compile``."""
    machine = relax.VirtualMachine(tvm.compile(mod, "llvm"), tvm.cpu())
    given = [tvm.runtime.tensor(a) if isinstance(a, np.ndarray) else a for a in arguments]
    return machine["main"](*given)
