"""The pipelines in Halide: line buffers by hand, and two autoschedulers."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import halide as hl
from pipelines import Expr, Image, Pipeline, Size
from workload import ALIGNMENT, SPARE_ROWS, Workload

TYPES = {"float32": hl.Float(32), "int16": hl.Int(16), "uint8": hl.UInt(8)}
TARGET = hl.get_host_target().with_feature(hl.TargetFeature.NoBoundsQuery)
STRIPS_PER_THREAD = 4
"""More than one, so that Halide's work queue can even out the threads."""
VECTORS_PER_STEP = 4
"""Up to a fifth faster than one vector."""
CLAMPED_RING_ROWS = 8
"""Halide does not fold a buffer by itself when its rows are read through a clamp."""


class _Stage(NamedTuple):
    func: hl.Func
    size: Size


class HalidePipeline:
    """A pipeline as one `Func` for each stage. It can be scheduled once."""

    def __init__(self, pipeline: Pipeline, size: Size) -> None:
        self.x, self.y = hl.Var("x"), hl.Var("y")
        self.size = size
        self.stored: list[_Stage] = []
        self.clamps_rows = False
        pipeline(self, size)
        self.output = self.stored[-1].func
        self.pipeline = hl.Pipeline(self.output)

    def input(self, size: Size, dtype: str) -> Image:
        """Declare the input."""
        self.source = hl.ImageParam(TYPES[dtype], 2, "image")
        _fix_layout(self.source, size, SPARE_ROWS)
        return lambda y, x: self.source[x, y]

    def stage(self, name: str, size: Size, value: Image, *, inline: bool = False) -> Image:
        """Define a stage."""
        func = hl.Func(name)
        func[self.x, self.y] = value(self.y, self.x)
        if not inline:
            self.stored.append(_Stage(func, size))
        return lambda y, x: func[x, y]

    def clamp_row(self, index: Expr, extent: int) -> Expr:
        """Clamp once for each row: peeling the border rows off makes parallel strips slower."""
        self.clamps_rows = True
        return hl.clamp(index, 0, extent - 1)

    def clamp_column(self, index: Expr, extent: int) -> Expr:
        """Clamp as Halide's own boundary conditions do, so that it peels the borders off."""
        return hl.clamp(hl.likely(index), 0, extent - 1)

    def cast(self, dtype: str, value: Expr) -> Expr:
        """Convert an expression or a Python number."""
        return hl.cast(TYPES[dtype], value)

    def minimum(self, one: Expr, other: Expr) -> Expr:
        """Return the lesser value."""
        return hl.min(one, other)

    def maximum(self, one: Expr, other: Expr) -> Expr:
        """Return the greater value."""
        return hl.max(one, other)

    def absolute(self, value: Expr) -> Expr:
        """Return the magnitude, in the same type."""
        return hl.cast(hl.Expr(value).type(), hl.abs(value))

    def schedule_line_buffers(self, threads: int, rows: int) -> None:
        """Store each stage for a strip, and compute it `rows` rows at a time."""
        x, y, strip, row = self.x, self.y, hl.Var("strip"), hl.Var("row")
        height, producers = self.size.height, [stage.func for stage in self.stored[:-1]]
        lanes = min(TARGET.natural_vector_size(stage.func.type()) for stage in self.stored)
        # Rows are counted at the coarsest stage, so that every step does the same work.
        step = rows * round(height / min(stage.size.height for stage in self.stored))
        strips = 1 if threads == 1 else threads * STRIPS_PER_THREAD
        self.output.split(y, strip, y, min(height, step * math.ceil(height / (strips * step))))
        if threads > 1:
            self.output.parallel(strip)
        if step > 1:
            self.output.split(y, y, row, step).reorder(row, x, y).unroll(row)
        self.output.vectorize(x, VECTORS_PER_STEP * lanes)
        for func in producers:
            func.store_at(self.output, strip).compute_at(self.output, y)
            if rows > 1:
                func.split(y, y, row, rows).reorder(row, x, y).unroll(row)
            func.align_storage(x, lanes).vectorize(x, VECTORS_PER_STEP * lanes)
            if self.clamps_rows:
                func.fold_storage(y, CLAMPED_RING_ROWS)

    def autoschedule(self, name: str, threads: int) -> None:
        """Let one of Halide's autoschedulers decide."""
        _load_autoscheduler(name)
        self.output.set_estimates([hl.Range(0, self.size.width), hl.Range(0, self.size.height)])
        options = hl.AutoschedulerParams(name, {"parallelism": str(threads)})
        self.pipeline.apply_autoscheduler(TARGET, options)

    def compile(self, workload: Workload) -> Callable[[], object]:
        """Return a call of the scheduled pipeline on the workload's arrays."""
        # Only now, since Mullapudi2016 refuses a Func that has bounds.
        self.output.bound(self.x, 0, self.size.width).bound(self.y, 0, self.size.height)
        _fix_layout(self.output.output_buffer(), self.size)
        compiled = self.pipeline.compile_to_callable([self.source], TARGET)
        source = hl.Buffer(workload.input_with_spare_rows)
        source.set_min([0, -SPARE_ROWS])
        return partial(compiled, source, hl.Buffer(workload.output))


def _fix_layout(image: hl.OutputImageParam, size: Size, spare_rows: int = 0) -> None:
    """Tell Halide all that TVM knows about a parameter."""
    image.set_host_alignment(ALIGNMENT)
    image.dim(0).set_bounds(0, size.width).set_estimate(0, size.width)
    image.dim(1).set_bounds(-spare_rows, size.height + spare_rows).set_estimate(0, size.height)
    image.dim(1).set_stride(size.width)


@cache
def _load_autoscheduler(name: str) -> None:
    plugin = next(Path(hl.__file__).parent.rglob(f"*autoschedule_{name.lower()}.*"))
    hl.load_plugin(str(plugin))
