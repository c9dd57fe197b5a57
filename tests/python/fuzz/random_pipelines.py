"""Random unscheduled pipelines, each as a PrimFunc and as the arrays that NumPy computes.

A stage is one formula, which is evaluated on TIR variables and on grids of indices. Floats hold
small whole numbers, so every result is exact whichever multiplies and adds are fused.
"""

import itertools
import operator
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
import tvm
from hypothesis import strategies as st
from tvm import te, tirx

BORDERS = ("zero", "clamp", "valid", "mirror", "fill", "wrap")
DTYPES = ("float32", "int32", "uint8", "int16", "int8", "float64", "uint32", "int64")
LAYOUTS = ("hw", "chw", "hwc", "nchw", "nhwc", "w", "cw", "dhw")
_LARGEST_FLOAT = 1000


class Step(NamedTuple):
    """`kind` names a method of `Pipeline`, which takes its details from the digits of `seed`."""

    kind: str
    back: int = 0
    seed: int = 0
    is_output: bool = False


class Case(NamedTuple):
    """The axes named in `symbolic` have a symbolic size, and are run at two sizes."""

    layout: str
    sizes: dict
    dtype: str
    steps: list
    symbolic: str = ""
    index: str = "int32"


_KINDS = (
    *("window", "window", "window", "reduce_window", "reduce_window", "convolve", "convolve"),
    *("combine", "combine", "pointwise", "cast", "upsample", "flip", "transpose", "gather"),
    *("crop", "pad", "concatenate", "total", "second_input"),
)
_steps = st.builds(
    Step,
    st.sampled_from(_KINDS),
    st.sampled_from([0, 0, 0, 0, 1, 2]),
    st.integers(0, 10**6),
    st.sampled_from([False] * 5 + [True]),
)
_sizes = {
    "n": st.integers(1, 2),
    "c": st.sampled_from([3, 1, 2, 4, 8, 9, 16]),
    "d": st.integers(1, 7),
    "h": st.sampled_from([12, 1, 2, 3, 5, 8, 17, 24, 33]),
    "w": st.sampled_from([16, 1, 2, 3, 7, 9, 21, 32, 45, 70]),
}
cases = st.builds(
    Case,
    st.sampled_from(("hw", "hw", *LAYOUTS)),
    st.fixed_dictionaries(_sizes),
    st.sampled_from(("float32", "float32", *DTYPES)),
    st.lists(_steps, min_size=2, max_size=6),
    st.sampled_from(["", "", "", "", "", "h", "w", "hw", "nc"]),
    st.sampled_from(["int32", "int64"]),
)


@dataclass
class Node:
    """A tensor, and its values at each size."""

    tensor: te.Tensor
    arrays: list

    @property
    def dtype(self):
        return str(self.arrays[0].dtype)


class _InTir:
    where = staticmethod(tirx.if_then_else)
    select = staticmethod(tirx.Select)
    minimum = staticmethod(tirx.min)
    maximum = staticmethod(tirx.max)
    all = staticmethod(tirx.all)
    const = staticmethod(tirx.const)

    def __init__(self, index):
        self.index = index

    def shape(self, node):
        return [int(e) if isinstance(e, tirx.IntImm) else e for e in node.tensor.shape]

    def extent(self, size):
        return tirx.const(size, self.index) if isinstance(size, int) else size

    def load(self, node, indices):
        return node.tensor[tuple(indices)]

    def cast(self, value, dtype):
        return self.extent(value).astype(dtype)

    def reduce(self, kind, extents, body):
        steps = [te.reduce_axis((self.extent(0), self.extent(e)), "k") for e in extents]
        return getattr(te, kind)(body(*(step.var for step in steps)), axis=steps)


class _InNumPy:
    where = select = staticmethod(np.where)
    minimum = staticmethod(np.minimum)
    maximum = staticmethod(np.maximum)

    def __init__(self, run):
        self.run = run

    def all(self, *tests):
        return reduce(operator.and_, tests)

    def const(self, value, dtype):
        return np.array(value, dtype)

    def shape(self, node):
        return list(node.arrays[self.run].shape)

    def load(self, node, indices):
        """Both arms of a test are evaluated here, so indices are kept in bounds."""
        pairs = zip(indices, self.shape(node), strict=True)
        return node.arrays[self.run][tuple(np.clip(i, 0, n - 1) for i, n in pairs)]

    def cast(self, value, dtype):
        return np.asarray(value).astype(dtype)

    def reduce(self, kind, extents, body):
        combine = {"sum": np.add, "max": np.maximum, "min": np.minimum}[kind]
        return reduce(combine, itertools.starmap(body, itertools.product(*map(range, extents))))


def _put(values, changes):
    return [changes.get(axis, value) for axis, value in enumerate(values)]


def _read(ops, node, indices, axes, border):
    """An element that may be outside `node` on `axes`."""
    shape, indices = ops.shape(node), list(indices)
    if border in ("zero", "fill"):
        inside = ops.all(*(t for a in axes for t in (indices[a] >= 0, indices[a] < shape[a])))
        fill = ops.const(3 * (border == "fill"), node.dtype)
        return ops.where(inside, ops.load(node, indices), fill)
    for axis in axes:
        i, n = indices[axis], shape[axis]
        if border == "clamp":
            indices[axis] = ops.maximum(ops.minimum(i, n - 1), 0)
        elif border == "mirror":
            indices[axis] = ops.where(i < 0, -i, ops.where(i >= n, 2 * n - 2 - i, i))
        elif border == "wrap":
            indices[axis] = i % n
    return ops.load(node, indices)


class Pipeline:
    """`mod` takes `inputs` and then `outputs`."""

    def __init__(self, case):
        self.layout, self.index = case.layout, case.index
        self.random, self.inputs, self.count = np.random.default_rng(0), [], 0
        self.read = set()
        self.spatial = [axis for axis, name in enumerate(case.layout) if name in "dhw"]
        shapes = [[case.sizes[name] for name in case.layout]]
        declared = list(shapes[0])
        symbolic = [axis for axis, name in enumerate(case.layout) if name in case.symbolic]
        if symbolic:
            shapes.append(_put(declared, {axis: 2 * declared[axis] + 3 for axis in symbolic}))
            declared = _put(declared, {a: te.var(case.layout[a], case.index) for a in symbolic})
        self.tir, self.runs = _InTir(case.index), [_InNumPy(i) for i in range(len(shapes))]
        self.nodes, wanted = [self._placeholder(declared, shapes, case.dtype)], []
        for step in case.steps:
            self.choices = np.random.default_rng(step.seed)
            source = self.nodes[max(len(self.nodes) - 1 - step.back, 0)]
            self.nodes.append(self._tamed(getattr(self, step.kind)(source)))
            wanted.append(step.is_output)
        pairs = zip(self.nodes[1:], wanted, strict=True)
        self.outputs = [node for node, keep in pairs if keep or node.tensor.name not in self.read]
        func = te.create_prim_func([node.tensor for node in self.inputs + self.outputs])
        self.mod = tvm.IRModule({"main": func})

    def _pick(self, *options):
        return options[self.choices.integers(len(options))]

    def _some_axes(self):
        return self._pick(self.spatial[-2:], self.spatial, [self._pick(*self.spatial)])

    def _least(self, node, axis):
        return node.arrays[0].shape[axis]

    def _placeholder(self, declared, shapes, dtype):
        tensor = te.placeholder(list(map(self.tir.extent, declared)), dtype, f"x{len(self.inputs)}")
        reach = 4 if "float" in dtype else 128
        arrays = [self.random.integers(-reach, reach, shape).astype(dtype) for shape in shapes]
        self.inputs.append(Node(tensor, arrays))
        return self.inputs[-1]

    def _input(self, shape, dtype):
        return self._placeholder(shape(self.tir), [shape(ops) for ops in self.runs], dtype)

    def _compute(self, source, formula, resize=lambda shape: {}):
        """A stage with the shape of `source`, but for the axes that `resize` changes."""

        def shape(ops):
            return _put(ops.shape(source), resize(ops.shape(source)))

        self.count += 1
        extents = list(map(self.tir.extent, shape(self.tir)))
        tensor = te.compute(extents, lambda *at: formula(self.tir, list(at)), f"s{self.count}")
        self.read.update(each.name for each in tensor.op.input_tensors)
        with np.errstate(all="ignore"):
            values = [formula(ops, list(np.indices(shape(ops)))) for ops in self.runs]
        assert str(values[0].dtype) == str(tensor.dtype)
        pairs = zip(values, self.runs, strict=True)
        return Node(tensor, [np.broadcast_to(value, shape(ops)).copy() for value, ops in pairs])

    def _tamed(self, node):
        if "float" not in node.dtype or max(abs(a).max() for a in node.arrays) <= _LARGEST_FLOAT:
            return node
        return self._compute(
            node, lambda ops, at: ops.cast(ops.cast(ops.load(node, at), "int32") % 17, node.dtype)
        )

    def _window(self, source):
        """The source, the window's extents, how it resizes, and how it reads one tap."""
        axes, border = self._some_axes(), self._pick(*BORDERS[:2], *BORDERS)
        sizes = (1, 2, 3, 3, 3, 5) if len(axes) < 3 else (1, 2, 3)
        extents = [self._pick(*sizes) for _ in axes]
        stride, dilation = self._pick(1, 1, 1, 1, 2, 2, 3), self._pick(1, 1, 1, 2, 3)
        spans = {axis: (k - 1) * dilation for axis, k in zip(axes, extents, strict=True)}
        if border in ("valid", "mirror") and any(self._least(source, a) <= spans[a] for a in axes):
            border = "zero"
        shift = self._pick(1, 1, 1, 0, 2) * (border != "valid")
        before = {axis: span * shift // 2 for axis, span in spans.items()}
        if border != "valid" and self._pick(False, True):
            inner, inner_border, offsets = source, border, before

            def padded(ops, at):
                moved = _put(at, {axis: at[axis] - offsets[axis] for axis in axes})
                return _read(ops, inner, moved, axes, inner_border)

            source = self._compute(inner, padded, lambda s: {a: s[a] + spans[a] for a in axes})
            border, before = "valid", dict.fromkeys(axes, 0)

        def resize(shape):
            return {a: (shape[a] - 1 - spans[a] * (border == "valid")) // stride + 1 for a in axes}

        def tap(ops, at, steps):
            pairs = zip(axes, steps, strict=True)
            moved = {axis: at[axis] * stride + k * dilation - before[axis] for axis, k in pairs}
            return _read(ops, source, _put(at, moved), axes, border)

        return source, extents, resize, tap

    def window(self, source):
        """A stencil that is written out."""
        source, extents, resize, tap = self._window(source)
        points = list(itertools.product(*map(range, extents)))
        points = points if len(points) < 7 else points[:: len(points) // 4]

        def formula(ops, at):
            weights = (ops.const(1 + i % 3, source.dtype) for i in itertools.count())
            return reduce(operator.add, (tap(ops, at, p) * next(weights) for p in points))

        return self._compute(source, formula, resize)

    def reduce_window(self, source):
        source, extents, resize, tap = self._window(source)
        kind = self._pick("sum", "sum", "max", "min")
        return self._compute(
            source, lambda ops, at: ops.reduce(kind, extents, lambda *k: tap(ops, at, k)), resize
        )

    def convolve(self, source):
        """Dense or grouped where there are channels. Narrow integers accumulate in int32."""
        source, extents, resize, tap = self._window(source)
        dtype = "int32" if source.dtype in ("int8", "uint8") else source.dtype
        axis = self.layout.find("c")
        channels = self.tir.shape(source)[axis]
        is_mixed = axis >= 0 and isinstance(channels, int)
        groups = self._pick(1, 1, channels, 2 - channels % 2) if is_mixed else 1
        depth = channels // groups if is_mixed else 1
        each = self._pick(1, 2) if groups > 2 else self._pick(1, 3, 4, 8, 10)
        weights = self._input(lambda ops: [groups * each, depth, *extents], source.dtype)

        def formula(ops, at):
            def product(c, *k):
                place = _put(at, {axis: at[axis] // each * depth + c}) if is_mixed else at
                weight = ops.load(weights, [at[axis] if is_mixed else 0, c, *k])
                return ops.cast(tap(ops, place, k), dtype) * ops.cast(weight, dtype)

            return ops.reduce("sum", [depth, *extents], product)

        return self._compute(
            source, formula, lambda s: resize(s) | ({axis: groups * each} if is_mixed else {})
        )

    def _like(self, ops, other, source, at):
        """The element of `other` at `at`, or the nearest one, in the type of `source`."""
        shapes = zip(self.tir.shape(other), self.tir.shape(source), strict=True)
        axes = [axis for axis, (a, b) in enumerate(shapes) if str(a) != str(b)]
        return _converted(ops, _read(ops, other, at, axes, "clamp"), other.dtype, source.dtype)

    def combine(self, source, other=None):
        other = other or self._pick(*self.nodes)
        how = self._pick("add", "sub", "mul", "max", "select", "if", "divide", "mask")

        def formula(ops, at):
            a, b = ops.load(source, at), self._like(ops, other, source, at)
            one = ops.const(1, source.dtype)
            if how in ("select", "if"):
                return (ops.select if how == "select" else ops.where)(a < b, a + one, b - a)
            if how == "mask":
                return ops.cast(ops.all(a >= b, ops.cast(b, "bool")), source.dtype)
            if how == "divide" and "int" in source.dtype:
                return ops.where(b > one, a // b, a)
            return getattr(operator, how)(a, b) if hasattr(operator, how) else ops.maximum(a, b)

        return self._compute(source, formula)

    def second_input(self, source):
        return self.combine(source, self._input(lambda ops: ops.shape(source), source.dtype))

    def pointwise(self, source):
        how, axis = self._pick(*range(6)), self._pick(*self.spatial)

        def formula(ops, at):
            a, (three, many) = ops.load(source, at), (ops.const(n, source.dtype) for n in (3, 100))
            if how == 0:
                return ops.maximum(a, three)
            if how == 1:
                return a + _converted(ops, at[axis] * 2 + at[-1], self.index, source.dtype)
            if how == 2:
                return ops.where(at[axis] % 3 == 1, a, a * three)
            if how == 3 and "int" in source.dtype:
                return a // three + a % three
            return a * three + many if how == 4 else many - a

        return self._compute(source, formula)

    def cast(self, source):
        dtype = self._pick(*DTYPES)
        return self._compute(
            source, lambda ops, at: _converted(ops, ops.load(source, at), source.dtype, dtype)
        )

    def upsample(self, source):
        axes, blend = self._some_axes(), self._pick(False, True)
        up, down = self._pick((2, 1), (2, 1), (3, 1), (3, 2), (2, 3))
        up = down if source.arrays[0].size > 10_000 else up

        def formula(ops, at):
            near = ops.load(source, _put(at, {a: at[a] * down // up for a in axes}))
            far = _put(at, {a: (at[a] * down + 1) // up for a in axes})
            return near + _read(ops, source, far, axes, "clamp") if blend else near

        return self._compute(
            source, formula, lambda s: {a: (s[a] * up - 1) // down + 1 for a in axes}
        )

    def flip(self, source):
        axes = self._some_axes()

        def formula(ops, at):
            return ops.load(source, _put(at, {a: ops.shape(source)[a] - 1 - at[a] for a in axes}))

        return self._compute(source, formula)

    def transpose(self, source):
        a, b = self._pick(*range(len(self.layout))), self.spatial[-1]
        return self._compute(
            source,
            lambda ops, at: ops.load(source, _put(at, {a: at[b], b: at[a]})),
            lambda shape: {a: shape[b], b: shape[a]},
        )

    def gather(self, source):
        axis = self._pick(*self.spatial)
        table = self._input(lambda ops: [ops.shape(source)[axis]], self.index)

        def formula(ops, at):
            place = _put(at, {axis: ops.load(table, [at[axis]])})
            return _read(ops, source, place, [axis], "wrap")

        return self._compute(source, formula)

    def crop(self, source):
        cut = {a: min(self._pick(1, 2, 7), self._least(source, a) - 1) for a in self._some_axes()}
        start = {axis: self._pick(0, n, n // 2) for axis, n in cut.items()}
        return self._compute(
            source,
            lambda ops, at: ops.load(source, _put(at, {a: at[a] + start[a] for a in cut})),
            lambda shape: {axis: shape[axis] - n for axis, n in cut.items()},
        )

    def pad(self, source):
        axes, border = self._some_axes(), self._pick("zero", "fill", "clamp", "wrap")
        before, after = self._pick(0, 1, 4), self._pick(0, 1, 5)

        def formula(ops, at):
            return _read(ops, source, _put(at, {a: at[a] - before for a in axes}), axes, border)

        return self._compute(source, formula, lambda s: {a: s[a] + before + after for a in axes})

    def concatenate(self, source):
        axis, other = self._pick(*range(len(self.layout))), self._pick(*self.nodes)

        def formula(ops, at):
            size = ops.shape(source)[axis]
            second = self._like(ops, other, source, _put(at, {axis: at[axis] - size}))
            return ops.where(at[axis] < size, ops.load(source, at), second)

        return self._compute(source, formula, lambda shape: {axis: shape[axis] * 2})

    def total(self, source):
        """A reduction over whole axes, which keep a size of one."""
        axes, kind = self._some_axes(), self._pick("sum", "sum", "max")

        def formula(ops, at):
            def element(*steps):
                return ops.load(source, _put(at, dict(zip(axes, steps, strict=True))))

            return ops.reduce(kind, [ops.shape(source)[axis] for axis in axes], element)

        return self._compute(source, formula, lambda shape: dict.fromkeys(axes, 1))


def _converted(ops, value, source, dtype):
    """A cast that is defined for every value."""
    if "float" in source and "int" in dtype:
        value = ops.cast(value, "int32")
    if "int" in source and "float" in dtype:
        value = ops.cast(value, "int8")
    return ops.cast(value, dtype)
