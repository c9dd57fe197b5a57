"""What calls read and write through the pointers that they are given."""

from collections.abc import Iterator
from dataclasses import dataclass

import tvm
from tvm import tirx

from ..ir.compat import Buffer, Expr, Load, buffer_of, op_name
from ..ir.functor import IRFunctor
from ..ir.nodes import call_name, dtype_of

call_effects = IRFunctor("call_effects", key=call_name)
"""Where to declare what an extern call or an intrinsic touches, keyed on its name.

A handler takes the call and returns ``{"reads": [...], "writes": [...]}``. Each entry is a
pair: one of the call's pointer arguments, and how many consecutive elements are touched from
there. The call must write all that it declares, keep no pointer, and touch nothing else.
"""


@dataclass(frozen=True)
class Pointer:
    """A place in `buffer`: `indices`, or else `offset` elements from the start of its data."""

    buffer: Buffer
    indices: tuple[Expr, ...] | None
    offset: Expr | None = None


def pointer_of(expr: Expr) -> Pointer | None:
    """Where `expr` points, if it is an address taken from a buffer."""
    name = op_name(expr)
    if name == "address_of" and isinstance(expr.args[0], Load):
        return Pointer(buffer_of(expr.args[0]), tuple(expr.args[0].indices))
    if name == "buffer_data":
        return Pointer(expr.args[0], None, tirx.IntImm("int32", 0))
    if name == "tvm_access_ptr" and op_name(expr.args[1]) == "buffer_data":
        buffer = expr.args[1].args[0]
        if dtype_of(expr.args[0]) == str(buffer.dtype):
            return Pointer(buffer, None, expr.args[2])
    return None


def declared_effects(call: Expr) -> Iterator[tuple[Expr, Expr, bool]]:
    """Each pointer argument that `call` is declared to use, its count, and whether it writes."""
    declared = call_effects(call)
    name = call_name(call)
    if not isinstance(declared, dict) or not set(declared) <= {"reads", "writes"}:
        raise TypeError(
            f"the call_effects handler for {name!r} must return a dict with the keys "
            f"'reads' and 'writes', not {declared!r}"
        )
    for key, entries in declared.items():
        for pointer, count in entries:
            if not any(argument.same_as(pointer) for argument in call.args):
                raise ValueError(
                    f"the call_effects handler for {name!r} lists {pointer}, "
                    "which is not one of the call's arguments"
                )
            size = count if isinstance(count, tvm.ir.Expr) else tirx.IntImm("int64", int(count))
            yield pointer, size, key == "writes"
