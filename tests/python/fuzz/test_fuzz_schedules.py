"""Random pipelines under random schedules keep their values."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pytest
import tvm
from hypothesis import assume, example, given, note, reject
from hypothesis import strategies as st
from support.fuzz_settings import fuzz
from support.interpreter import Fault, evaluate, interpret
from support.properties import check_domains, check_passes
from support.running import (
    MARK,
    apply_checked,
    assert_same_values,
    random_arguments,
    rolled,
    run_built,
)
from tvm import te, tirx

import tvm_rolling as tr
from tvm_rolling.ir.blocks import lower_blocks
from tvm_rolling.ir.notes import Notes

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
SPECIAL = [np.nan, np.inf, -np.inf, -0.0, 0.0]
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
    shape: tuple
    symbolic: tuple
    dtype: str
    stages: list
    tile: tuple
    levels: list
    steps: list
    marks: list
    values: str = "int32"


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
    return te.create_prim_func([tensors[0], tensors[-1], *scalars]), known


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


def check(case):
    # compute_at takes time exponential in the length of a chain of clamps.
    assume(sum(stage.border in ("clamp", "mirror") for stage in case.stages[1:]) < 3)
    # TVM by itself lifts a division that two stages share out of its guard, and crashes.
    assume(sum(stage.extra == "quotient" for stage in case.stages) < 2)
    func, sizes = pipeline(case)
    unmarked, mod = schedule(case, func)
    note(mod.script())
    arguments = random_arguments(func, dict(zip("hw", case.shape, strict=True)) | SCALARS)
    try:
        original = interpret(mod["main"], arguments, max_stores=6000)
        lower_blocks(mod["main"])
    except (Fault, tr.RollingError):
        original = None
    # Some of TVM's schedules are wrong, and some recompute too much to check.
    assume(original and np.array_equal(original.arrays[1], interpret(func, arguments).arrays[1]))
    exact = not sizes and all(stage.motion != "gather" for stage in case.stages)
    exact = exact and all(step[0] != "fuse" for step in case.steps)
    # Together, these can take isl past its limit; the answer is then the whole buffer.
    features = {word for stage in case.stages for word in (stage.border, stage.motion)}
    exact = exact and not {"wrap", "two thirds"} <= features
    check_domains(mod["main"], original, sizes, exact)
    special = _special_run(unmarked, arguments) if "float" in case.values else None
    check_passes(mod, lambda: unmarked, arguments, original, exact, special)


def _special_run(mod, arguments):
    """Arguments with NaN, infinities and signed zeros, and what plain TVM makes of them.

    The interpreter cannot judge these, since NaN is its mark for memory that was never written.
    """
    data, random = arguments[0].copy(), np.random.default_rng(1)
    data[: len(data) // 3] = -0.0
    data.flat[random.integers(0, data.size, len(SPECIAL))] = SPECIAL
    arguments = [data, *arguments[1:]]
    try:
        return arguments, run_built(mod, arguments)
    except (RuntimeError, ValueError):
        return None


# TVM by itself overflows int32 when it compacts the first of these.
OVERFLOWING = [
    Stage([(0, 0), (2, 0)], "zero", "same", False, False),
    Stage([(0, 0), (-1, -1)], "zero", "two thirds", False, False),
    Stage([(0, 0), (-1, -1)], "valid", "transpose", False, True),
    Stage([(0, 0), (2, 0)], "valid", "same", True, False),
]
# Only stores that are skipped read round the edge.
WRAPPING = [
    Stage([(0, 0), (1, 0)], "valid", "same", True, False),
    Stage([(0, 0), (1, 0)], "wrap", "same", False, False),
    Stage([(0, 0), (2, 0)], "valid", "same", False, False),
]


@fuzz(5)
@given(cases)
@example(Case((7, 4), (False, False), "int32", WRAPPING, (3, 0, 2), [0, 0, 0], [], [True] * 3))
@example(Case((7, 8), (True, True), "int32", OVERFLOWING, (2, 0, 1), [0, 0, 1], [], [False] * 3))
def test_scheduled_pipelines_keep_their_values(case):
    check(case)


# TVM's compaction takes the largest int32 for each extent of the second, which is not marked.
UNBOUNDED_TILE = Case(
    (8, 13), (True, True), "int32",
    [
        Stage([(0, 0)], "valid", "same", True, False),
        Stage([(0, 0), (-1, 0)], "valid", "same", False, False),
        Stage([(0, 0), (-1, 0)], "clamp", "stride both", False, False),
        Stage([(0, 0)], "valid", "stride both", True, False),
    ],
    (2, 3, 0), [1, 1, 1], [], [True, False, True],
)  # fmt: skip


@fuzz(1)
@given(clamped_cases)
@example(UNBOUNDED_TILE)
def test_clamped_tiles_of_symbolic_size_stay_small(case):
    check(case)


# The block bindings of these mix int32 with int64.
MIXED_TYPES = [
    Case(
        (16, 1), (False, False), "int64",
        [
            Stage([(0, 0), (-2, 0)], "mirror", "same", False, False),
            Stage([(0, 0)], "mirror", "two thirds", True, True),
            Stage([(0, 0)], "zero", "up2", True, False),
        ],
        (1, 2, 2), [1, 0], [], [],
    ),
    Case(
        (3, 1), (True, False), "int64",
        [
            Stage([(0, 0), (0, 0)], "mirror", "same", True, True),
            Stage([(0, 0), (-1, -1)], "zero", "same", True, False),
            Stage([(0, 0), (-2, 0), (0, 0)], "valid", "same", True, False),
            Stage([(0, 0), (2, 0)], "mirror", "flip", False, False),
        ],
        (4, 3, 2), [1, 2, 0], [("local", 3, 0, 3), ("decompose", 4, 2, 2)], [],
    ),
]  # fmt: skip


@pytest.mark.parametrize("case", MIXED_TYPES)
def test_blocks_that_mix_index_types_are_lowered(case):
    unmarked, _ = schedule(case, pipeline(case)[0])
    notes = Notes(apply_checked(tr.InjectRollingBuffer(auto=True), unmarked)["main"])
    assert notes.buffers and not notes.remarks


def test_auto_rolls_every_mark_that_rolls_without_it():
    # If the unmarked s1 rolls first, the analysis of s0 runs past its limit.
    stages = [
        Stage([(0, 0), (-2 if motion == "stride 3" else 1, 0)], "valid", motion, False, False)
        for motion in ("same", "stride 3", "flip", "same")
    ]
    case = Case(
        (12, 4), (True, True), "int32", stages, (2, 0, 0), [2, 0, 0], [], [True, False, True]
    )
    _, marked = schedule(case, pipeline(case)[0])
    result = rolled(marked, auto=True, h=25, w=4, **SCALARS)
    assert "kept" not in (result.notes["s0"].outcome, result.notes["s2"].outcome)


def test_a_schedule_whose_tile_loop_vanishes_is_not_cascaded_by_a_second_run():
    stages = [Stage([(0, 0), (2, 0)], "wrap", "same", False, False)] * 3
    case = Case((1, 10), (False, False), "int32", stages, (4, 0, 0), [0, 0, 0], [], [False, True])
    _, marked = schedule(case, pipeline(case)[0])
    result = apply_checked(tr.Optimize(), marked)
    arguments = random_arguments(marked["main"], SCALARS)
    assert_same_values(run_built(result, arguments), interpret(marked["main"], arguments).arrays)
