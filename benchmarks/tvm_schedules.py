"""The pipelines in TVM: unscheduled, and in row tiles with or without rolling buffers."""

from __future__ import annotations

from typing import Literal

import tvm
from pipelines import Expr, Image, Pipeline, Size
from tvm import s_tir, te, tirx

Rolling = Literal["none", "primitive", "marked"]


def host_target() -> tvm.target.Target:
    """Return the target for this machine's CPU."""
    cpu = tvm.get_global_func("target.llvm_get_system_cpu")()
    return tvm.target.Target({"kind": "llvm", "mcpu": cpu})


class TvmPipeline:
    """A pipeline as one `te.compute` for each stage."""

    def __init__(self, pipeline: Pipeline, size: Size) -> None:
        self.stages: dict[str, te.Tensor] = {}
        self.inlined: list[str] = []
        pipeline(self, size)

    def input(self, size: Size, dtype: str) -> Image:
        """Declare the input."""
        self.source = te.placeholder(tuple(size), dtype, "image")
        return lambda y, x: self.source[y, x]

    def stage(self, name: str, size: Size, value: Image, *, inline: bool = False) -> Image:
        """Define a stage."""
        self.output = self.stages[name] = tensor = te.compute(tuple(size), value, name)
        if inline:
            self.inlined.append(name)
        return lambda y, x: tensor[y, x]

    def clamp_row(self, index: Expr, extent: int) -> Expr:
        """Return the nearest index within an axis."""
        return tirx.max(tirx.min(index, extent - 1), 0)

    def cast(self, dtype: str, value: Expr) -> Expr:
        """Convert an expression or a Python number."""
        return tirx.const(value, dtype) if isinstance(value, int | float) else value.astype(dtype)

    clamp_column = clamp_row
    minimum = staticmethod(tirx.min)
    maximum = staticmethod(tirx.max)
    absolute = staticmethod(tirx.abs)

    def unscheduled(self) -> tvm.IRModule:
        """Return the stages one after another, each stored whole."""
        return tvm.IRModule({"main": te.create_prim_func([self.source, self.output])})

    def tiled(self, rows: int, rolling: Rolling = "none", threads: int = 1) -> tvm.IRModule:
        """Return the stages computed in vectorized tiles of whole rows, pointwise ones inlined."""
        schedule = s_tir.Schedule(self.unscheduled())
        for name in self.inlined:
            schedule.compute_inline(schedule.get_sblock(name))
        stored = [schedule.get_sblock(name) for name in self.stages if name not in self.inlined]
        *producers, output = stored
        tile, _ = schedule.split(schedule.get_loops(output)[0], [None, rows])
        for block in reversed(producers):
            schedule.compute_at(block, tile)
        # First, since TVM refuses to vectorize a block that the primitive has rolled.
        for block in stored:
            _vectorize_columns(schedule, block)
        for block in producers:
            if rolling == "primitive":
                schedule.rolling_buffer(block, 0)
            elif rolling == "marked":
                schedule.annotate(block, "rolling_buffer_scope", 1)
        if threads > 1:
            schedule.parallel(tile)
        return schedule.mod


def _vectorize_columns(schedule: s_tir.Schedule, block: s_tir.schedule.SBlockRV) -> None:
    lanes = tvm.get_global_func("target.llvm_get_vector_width")(host_target()) // 32
    columns = schedule.get_loops(block)[-1]
    # TVM makes a vector loop with a tail guard scalar, so LLVM's vectorizer gets the ragged rows.
    if int(schedule.get(columns).extent) % lanes == 0:
        schedule.vectorize(schedule.split(columns, [None, lanes])[1])
