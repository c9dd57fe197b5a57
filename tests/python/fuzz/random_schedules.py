"""Random pipelines of stencils, and random schedules for them."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import tvm
from hypothesis import reject
from hypothesis import strategies as st
from support.interpreter import evaluate
from support.running import MARK
from tvm import te, tirx

BORDERS = ["valid", "zero", "clamp", "mirror", "wrap"]
MOTIONS = ["same"] * 5 + ["stride", "up2", "up3", "two thirds", "flip", "transpose", "gather"]
MOTIONS += ["stride 3", "stride both"]
# What a stage adds, from the row and two scalars: `m` is zero and `big` needs 64 bits.
EXTRAS = {
    "quotient": lambda y, m, big: tirx.if_then_else(m > 0, 7 // m, 2),
    "wide scalar": lambda y, m, big: (big + y.astype("int64")) // 2**33,
    "hash": lambda y, m, big: y.astype("int64") * 1103515245 // 2**31,
}
SCALARS = {"m": 0, "big": 3 * 2**33 - 5}
STEPS = [
    *("split", "reorder", "fuse", "parallel", "vectorize", "unroll"),
    *("decompose", "transpose", "pack", "local"),
]


@dataclass(frozen=True)
class Stage:
    """A weighted sum of `taps` of the stage before, and maybe of the one before that.

    If it `reduces`, the taps are a whole `window` instead. `extra` is a key of EXTRAS.
    """

    taps: list
    border: str
    motion: str
    reduces: bool
    skips: bool
    window: tuple = (3, 1)
    extra: str | None = None


@dataclass(frozen=True)
class Case:
    """If `is_followed`, the tiled stage fills a temporary, which a last stage turns upside down."""

    shape: tuple
    symbolic: tuple
    dtype: str
    stages: list
    tile: tuple
    levels: list
    steps: list
    marks: list
    values: str = "int32"
    is_followed: bool = False


small = st.integers(0, 5)
taps = st.tuples(st.sampled_from([1, -1, 0, 2, -2]), st.sampled_from([0, 0, 0, 1, -1]))
stages = st.builds(
    Stage,
    st.lists(taps, min_size=1, max_size=2).map(lambda others: [(0, 0), *others]),
    st.sampled_from(["valid", "zero", "zero", *BORDERS]),
    st.sampled_from(MOTIONS),
    st.sampled_from([False, False, True]),
    st.sampled_from([False, False, True]),
    st.sampled_from([(3, 1), (3, 1), (2, 2), (5, 2), (3, 3)]),
    st.sampled_from([None] * 6 + list(EXTRAS)),
)
cases = st.builds(
    Case,
    st.tuples(st.sampled_from([12, 13, 16, 19, 7, 3, 1]), st.sampled_from([4, 5, 8, 1])),
    st.sampled_from([(False, False)] * 4 + [(True, False), (True, True)]),
    st.sampled_from(["int32", "int64"]),
    st.lists(stages, min_size=2, max_size=4),
    st.tuples(st.sampled_from([2, 1, 3, 4]), st.sampled_from([0, 0, 2, 3]), st.integers(0, 2)),
    st.lists(st.sampled_from([0, 0, 0, 1, 1, 2, 3]), min_size=3, max_size=3),
    st.lists(st.tuples(st.sampled_from(STEPS), small, small, st.integers(2, 4)), max_size=4),
    st.lists(st.sampled_from([True, True, False]), min_size=3, max_size=3),
    st.sampled_from(["int32", "int32", "int64", "float32", "float64"]),
    st.sampled_from([False, False, True]),
)
# Where exact bounds have the most pieces: clamps, on symbolic sizes, in tiles of two dimensions.
clamped_stages = st.builds(
    replace,
    stages,
    border=st.sampled_from(["clamp", "valid"]),
    motion=st.sampled_from(["same", "same", "stride", "stride 3", "stride both", "up2"]),
    reduces=st.booleans(),
    skips=st.just(False),
)
clamped_cases = st.builds(
    replace,
    cases,
    shape=st.tuples(st.sampled_from([25, 19, 8]), st.sampled_from([9, 13])),
    symbolic=st.sampled_from([(True, False), (True, False), (True, True)]),
    stages=st.lists(clamped_stages, min_size=3, max_size=4),
    tile=st.tuples(st.sampled_from([1, 2]), st.sampled_from([4, 3]), st.just(0)),
    levels=st.just([1, 1, 1]),
    steps=st.just([]),
)


def _read(source, at, border):
    inside, indices = [], []
    for index, size in zip(at, source.shape, strict=True):
        inside += [index >= 0, index < size]
        if border == "clamp":
            index = tirx.max(tirx.min(index, size - 1), 0)
        elif border == "mirror":
            index = tirx.max(index, -1 - index)
            index = tirx.max(tirx.min(index, 2 * size - 1 - index), 0)
        elif border == "wrap":
            index = index % size
        indices.append(index)
    value = source[tuple(indices)]
    return (
        tirx.if_then_else(tirx.all(*inside), value, tirx.const(0, source.dtype))
        if border == "zero"
        else value
    )


def _add_stage(stage, tensors, scalars):
    source, (height, width) = tensors[-1], tensors[-1].shape
    rows, columns = stage.window
    whole = [(dy - rows // 2, dx - columns // 2) for dy, dx in np.ndindex(rows, columns)]
    offsets = whole if stage.reduces else stage.taps
    if stage.border == "valid":
        offsets = np.array(offsets) - np.min(offsets, axis=0)
        height, width = height - int(offsets[:, 0].max()), width - int(offsets[:, 1].max())
    if isinstance(height, tirx.IntImm) and int(height) < 1:
        reject()
    shape, place = {
        "same": ((height, width), lambda y, x: (y, x)),
        "stride": (((height + 1) // 2, width), lambda y, x: (2 * y, x)),
        "stride 3": (((height + 2) // 3, width), lambda y, x: (3 * y, x)),
        "stride both": (((height + 1) // 2, (width + 1) // 2), lambda y, x: (2 * y, 2 * x)),
        "up2": ((height * 2, width), lambda y, x: (y // 2, x)),
        "up3": ((height * 3 - 1, width), lambda y, x: (y // 3, x)),
        "two thirds": ((height * 3 // 2, width), lambda y, x: (y * 2 // 3, x)),
        "flip": ((height, width), lambda y, x: (height - 1 - y, x)),
        "transpose": ((width, height), lambda y, x: (x, y)),
        "gather": (
            (height, width),
            lambda y, x: ((y + (tensors[0][0, 0] > 0).astype("int32")) % height, x),
        ),
    }[stage.motion]

    def value(y, x):
        row, column = place(y, x)
        if stage.reduces:
            k, j = te.reduce_axis((0, rows), "k"), te.reduce_axis((0, columns), "j")
            row, column = row + k + int(offsets[0][0]), column + int(offsets[0][1])
            tap = _read(source, (row, column + j if columns > 1 else column), stage.border)
            weight = (k.var.astype("int32") + 1).astype(source.dtype)
            return te.sum(tap * weight, axis=[k, j] if columns > 1 else k)
        # Negative zero adds nothing, and leaves a sum of negative zeros its sign.
        total = tirx.const(-0.0 if "float" in str(source.dtype) else 1, source.dtype)
        if stage.skips and len(tensors) > 1:
            total = _read(tensors[-2], (y, x), "zero")
        if stage.extra:
            total += EXTRAS[stage.extra](y, *scalars).astype(source.dtype)
        for weight, (dy, dx) in enumerate(offsets, 1):
            total += weight * _read(source, (row + int(dy), column + int(dx)), stage.border)
        return total

    return te.compute(shape, value, f"s{len(tensors) - 1}")


def pipeline(case):
    """The unscheduled function."""
    shape = [
        te.var(name, case.dtype) if symbolic else tirx.IntImm(case.dtype, size)
        for name, size, symbolic in zip("hw", case.shape, case.symbolic, strict=True)
    ]
    tensors = [te.placeholder(shape, case.values, "A")]
    scalars = [te.var("m", "int32"), te.var("big", "int64")]
    for stage in case.stages:
        tensors.append(_add_stage(stage, tensors, scalars))
        known = {v: n for v, n in zip(shape, case.shape, strict=True) if isinstance(v, tirx.Var)}
        if not all(0 < evaluate(extent, known) < 60 for extent in tensors[-1].shape):
            reject()
    last = tiled = tensors[-1]
    if case.is_followed:
        last = te.compute(tiled.shape, lambda y, x: tiled[tiled.shape[0] - 1 - y, x], "flipped")
    return te.create_prim_func([tensors[0], last, *scalars]), known


def _take_step(sch, names, step, which, where, factor):
    block = sch.get_sblock(names[-1 - which % len(names)])
    loops = sch.get_loops(block)
    loop, following = loops[where % len(loops)], loops[(where + 1) % len(loops)]
    layouts = {"transpose": lambda y, x: (x, y), "pack": lambda y, x: (y // 2, x, y % 2)}
    if step == "split":
        sch.split(loop, [None, factor])
    elif step in ("reorder", "fuse"):
        sch.reorder(following, loop) if step == "reorder" else sch.fuse(loop, following)
    elif step == "parallel" and "T.parallel" not in sch.mod.script():  # TVM cannot nest them
        sch.parallel(loop)
    elif step in ("vectorize", "unroll"):
        loop = loops[-1] if step == "vectorize" else loop
        if isinstance(sch.get(loop).extent, tirx.IntImm) and sch.get(loop).extent <= 8:
            getattr(sch, step)(loop)
    elif step == "decompose":
        name = sch.get(block).name_hint
        sch.decompose_reduction(block, loop)
        names[names.index(name)] = f"{name}_update"
    elif which % len(names) and step == "local":
        sch.set_scope(block, 0, "local")
    elif which % len(names) and step in layouts and len(sch.get(block).writes[0].region) == 2:
        sch.transform_layout(block, ("write", 0), layouts[step])


def schedule(case, func):
    """The scheduled module without marks and with them. Steps that TVM rejects are left out."""
    sch = tvm.s_tir.Schedule(func, error_render_level="none")
    names = [f"s{index}" for index in range(len(case.stages))]
    rows, columns, strips = case.tile
    y, x, *_ = sch.get_loops(sch.get_sblock(names[-1]))
    y_outer, y_inner = sch.split(y, [None, rows])
    if columns:
        sch.reorder(sch.split(x, [None, columns])[0], y_inner)
    if strips == 2:
        sch.parallel(sch.split(y_outer, [None, 3])[0])
    rejected = (tvm.s_tir.ScheduleError, RuntimeError, TypeError, ValueError)
    for name, user, level in reversed(list(zip(names, names[1:], case.levels, strict=False))):
        loops = sch.get_loops(sch.get_sblock(user))
        with suppress(*rejected):
            sch.compute_at(sch.get_sblock(name), loops[(level + (strips == 2)) % len(loops)])
    for step in case.steps:
        before = sch.copy()
        try:
            _take_step(sch, names, *step)
        except rejected:
            sch = before
    unmarked = sch.mod
    for name, marked in zip(names[:-1], case.marks, strict=False):
        if marked:
            sch.annotate(sch.get_sblock(name), MARK, 1)
    return unmarked, sch.mod
