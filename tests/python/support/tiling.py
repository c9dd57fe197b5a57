"""Small tiled programs for the tests of rolling."""

import tvm
from tvm import te, tirx

from .running import MARK, parse


def doubled(shape, dtype="int32"):
    """The input A, and the producer B = 2 * A."""
    shape = [tirx.IntImm(dtype, e) if isinstance(e, int) else e for e in shape]
    a = te.placeholder(shape, "int32", "A")
    return a, te.compute(shape, lambda *at: a[at] * 2, "B")


def padded(source, y, x):
    """An element of `source`, or zero outside it."""
    height, width = source.shape
    return tirx.if_then_else(tirx.all(y >= 0, y < height, x >= 0, x < width), source[y, x], 0)


def clamped(source, y, x):
    """An element of `source`, with its first and last rows repeated."""
    return source[tirx.max(tirx.min(y, source.shape[0] - 1), 0), x]


def window(source, name, rows=3, border=None):
    """A weighted sum of `rows` rows: centred if there is a `border`, and else without padding."""
    height, width = source.shape
    read, start = (border, -(rows // 2)) if border else (lambda s, y, x: s[y, x], 0)
    return te.compute(
        (height if border else height - rows + 1, width),
        lambda y, x: sum((-1) ** k * (k + 1) * read(source, y + start + k, x) for k in range(rows)),
        name,
    )


def tiled(tensors, producers, rows, columns=None, axis=0, inner=False, marked=None):
    """Tile the last of `tensors`, and compute the `producers` at its tiles.

    Returns the schedule and the loop over row tiles. With `inner`, they are computed at each row.
    """
    sch = tvm.s_tir.Schedule(te.create_prim_func(tensors))
    loops = sch.get_loops(sch.get_sblock(tensors[-1].op.name))
    outer, row = sch.split(loops[axis], [None, rows])
    at = row if inner else outer
    if columns:
        at = sch.split(loops[axis + 1], [None, columns])[0]
        sch.reorder(at, row)
    for name in reversed(producers):
        sch.compute_at(sch.get_sblock(name), at)
    for name in producers if marked is None else marked:
        sch.annotate(sch.get_sblock(name), MARK, 1)
    return sch, outer


def reading(shape, out_shape, read, rows, **options):
    """`tiled`, for ``Out[y, x] = read(B, y, x)``."""
    a, b = doubled(shape)
    out = te.compute(out_shape, lambda y, x: read(b, y, x), "Out")
    return tiled([a, out], ["B"], rows, **options)


def blur(height=20, width=6, rows=3, border=None, dtype="int32", **options):
    """`tiled`, for a three-row window over B."""
    a, b = doubled((height, width), dtype)
    return tiled([a, window(b, "Out", border=border)], ["B"], rows, **options)


def chain(length, height, rows, border=None):
    """`tiled`, for `length` three-row windows in a row, called s0, s1 and so on."""
    a = last = te.placeholder((height, 4), "int32", "A")
    for index in range(length):
        last = window(last, f"s{index}", border=border)
    return tiled([a, last], [f"s{index}" for index in range(length - 1)], rows)


def nest(body, loop="range(8)", before="", after="", buffers="B"):
    """A loop over `t` around `body`. The 1-D `buffers` are marked; A, Out and n are parameters."""
    lines = [
        'def main(A: T.Buffer((40,), "int32"), Out: T.Buffer((40,), "int32"), n: T.int32):',
        *(f' {name} = T.alloc_buffer((40,), "int32", annotations=MARK)' for name in buffers),
        *(f" {line}" for line in before.splitlines()),
        f" for t in {loop}:",
        *(f"  {line}" for line in body.splitlines()),
        *(f" {line}" for line in after.splitlines()),
    ]
    return parse("\n".join(lines))
