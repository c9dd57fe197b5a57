"""Keeps LLVM from searching a loop for a CRC, which can take for ever.

LLVM 22 searches each loop that counts from zero to a multiple of 8, up to 256, and carries the
result of a select from one step to the next. It follows every path back from that select. Here it
has first unrolled the inner loop, and each of the 33 maxima doubles the number of paths::

    for y, x in grid(24, 33):
        B[0] = max(B[0], A[y, x])

It does not search a loop that counts from one. TVM makes every loop count from zero, so this
rewrite is for a function that is already lowered.
"""

from tvm import tirx

from ..ir.blocks import is_from_zero, map_nodes
from ..ir.build import cast, sequence
from ..ir.compat import PrimFunc, Stmt
from ..ir.nodes import constant, dtype_of

_SEARCHED_LENGTHS = range(8, 257, 8)


def without_checksum_search(func: PrimFunc) -> PrimFunc:
    """The lowered `func`, in which each loop that LLVM may search counts from one."""
    return func.with_body(map_nodes(func.body, tirx.For, _unsearched))


def _unsearched(op: Stmt) -> Stmt:
    is_plain = op.kind == tirx.ForKind.SERIAL and is_from_zero(op)
    if not is_plain or constant(op.extent) not in _SEARCHED_LENGTHS:
        return op
    counter = tirx.Var(f"{op.loop_var.name}_from_one", dtype_of(op.loop_var))
    one = cast(1, dtype_of(counter))
    body = sequence([tirx.Bind(op.loop_var, counter - one), op.body])
    return tirx.For(counter, one, op.extent, op.kind, body, None, op.annotations)
