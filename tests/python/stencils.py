"""Small unscheduled pipelines, and a checked way to cascade them."""

import itertools
from dataclasses import dataclass

import tvm
from tvm import te, tirx

import tvm_rolling as tr
from tvm_rolling.ir.notes import Notes


def image(*shape, dtype="float32", name="image"):
    return te.placeholder(shape or (24, 21), dtype, name)


def zero(source, at):
    tests = (test for i, n in zip(at, source.shape, strict=True) for test in (i >= 0, i < n))
    return tirx.if_then_else(tirx.all(*tests), source[at], tirx.const(0, source.dtype))


def clamp(source, at):
    pairs = zip(at, source.shape, strict=True)
    return source[tuple(tirx.max(tirx.min(i, n - 1), 0) for i, n in pairs)]


def mirror(source, at):
    def reflect(i, n):
        return tirx.if_then_else(i < 0, -i, tirx.if_then_else(i >= n, 2 * n - 2 - i, i))

    return source[tuple(map(reflect, at, source.shape))]


def stencil(source, name, border=zero, radius=1, axes=(-2, -1)):
    """A weighted window. No two weights are equal, so a misplaced tap shows."""

    def element(*at):
        total = tirx.const(0, source.dtype)
        window = itertools.product(range(-radius, radius + 1), repeat=len(axes))
        for weight, offsets in enumerate(window, 2):
            place = list(at)
            for axis, offset in zip(axes, offsets, strict=True):
                place[axis] += offset
            total += border(source, tuple(place)) * tirx.const(weight, source.dtype)
        return total

    return te.compute(source.shape, element, name)


def chain(source, names="abc", **options):
    """One stencil after another, for each of `names`."""
    for name in names:
        source = stencil(source, name, **options)
    return source


def module(*tensors):
    return tvm.IRModule({"main": te.create_prim_func(list(tensors))})


def chain_module(*shape, names="abc", dtype="float32", **options):
    source = image(*shape, dtype=dtype)
    return module(source, chain(source, names, **options))


@dataclass
class Cascaded:
    """A result, with the notes on its buffers."""

    mod: tvm.IRModule
    notes: dict

    @property
    def rings(self):
        """The rows of each ring."""
        return {name: n.stored_shape[0] for name, n in self.notes.items() if n.outcome == "ring"}

    def why(self, name):
        return " ".join(self.notes[name].reasons)


def cascaded(mod, goal="memory", target="llvm", sizes=None, check=True, **options):
    """Cascade `mod`, and check its values against the unoptimized build."""
    with tvm.target.Target(target):
        result = tr.Cascade(goal, **options)(mod)
    if check:
        tr.compare(mod, result, target, sizes=sizes, rounds=1)
    return Cascaded(result, Notes(result["main"]).buffers)
