"""The arrays that all contenders of a pipeline share, and the check of their results."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import tvm
from tvm import te
from tvm_schedules import TvmPipeline, host_target

ALIGNMENT = 64
SPARE_ROWS = ALIGNMENT
"""Unused rows above the input. Some of Halide's sliding windows refuse to run without them."""
FLOAT_TOLERANCE = 1e-5
"""Relative to the largest value. Compilers fuse and reorder float operations differently."""


class WrongResultError(Exception):
    """A contender's output differs from the reference."""


class Workload:
    """A random input, an output, and the result that unscheduled TVM gives."""

    def __init__(self, pipeline: TvmPipeline) -> None:
        self.input_with_spare_rows = _aligned(pipeline.source, SPARE_ROWS)
        self.input, self.output = self.input_with_spare_rows[SPARE_ROWS:], _aligned(pipeline.output)
        self.exact = np.issubdtype(self.output.dtype, np.integer)
        random = np.random.default_rng(0)
        if self.input.dtype == np.uint8:
            self.input[:] = random.integers(0, 256, self.input.shape, np.uint8)
        else:
            random.random(dtype=np.float32, out=self.input)
        self.run_unscheduled = self.compile(pipeline.unscheduled())
        self.run_unscheduled()
        self._original_input, self._expected = self.input.copy(), self.output.copy()

    def compile(self, mod: tvm.IRModule) -> Callable[[], object]:
        """Return a call of the module on these arrays."""
        main = tvm.compile(mod, host_target()).jit()["main"]
        return partial(main, *map(tvm.runtime.from_dlpack, (self.input, self.output)))

    def check(self, name: str, run: Callable[[], object]) -> None:
        """Raise `WrongResultError` unless `run` writes the right output and spares the input."""
        # Another input first, so that rows left in scratch memory by earlier runs cannot pass.
        self.input[:] = self._original_input[::-1, ::-1]
        run()
        self.input[:] = self._original_input
        self.output[:] = ~self._expected if self.exact else np.nan
        run()
        if not np.array_equal(self.input, self._original_input):
            raise WrongResultError(f"{name} changed its input")
        tolerance = 0 if self.exact else FLOAT_TOLERANCE * np.abs(self._expected).max()
        error = np.abs(np.subtract(self.output, self._expected, dtype=np.float32))
        if wrong := np.count_nonzero(~(error <= tolerance)):
            raise WrongResultError(f"{name} gave {wrong} wrong values of {error.size}")


def _aligned(tensor: te.Tensor, spare_rows: int = 0) -> np.ndarray:
    height, width = int(tensor.shape[0]) + spare_rows, int(tensor.shape[1])
    dtype = np.dtype(str(tensor.dtype))
    size = height * width * dtype.itemsize
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(height, width)
