"""Writes single operations so that TVM's simplifier keeps their meaning.

An inlined stage hands over an expression where the original handed over a stored value, and
TVM would take liberties with that: cancel float terms, or assume that integers never wrap.
"""

from collections.abc import Sequence

import tvm
from tvm import tirx

from ...analysis.values import Value
from ...ir.compat import Expr
from ...ir.nodes import item_bytes
from .memory import NotVectorizable

_WRAPPING = (tirx.Add, tirx.Sub, tirx.Mul)
_DIVIDING = (tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod)

Interval = tuple[int, int]


def vector_type(dtype: str, lanes: int) -> str:
    return dtype if lanes == 1 else f"{dtype}x{lanes}"


def spread(scalar: Expr, lanes: int) -> Expr:
    return scalar if lanes == 1 else tirx.Broadcast(scalar, lanes)


def literal(node: Value) -> Expr:
    if node.dtype.startswith("float"):
        return tirx.FloatImm(node.dtype, float(node.ref))
    return tirx.const(int(node.ref), node.dtype)


def _opaque_zero(dtype: str, lanes: int) -> Expr:
    """A zero that the simplifier cannot multiply out, or refuse to divide by."""
    if dtype.startswith("float"):
        return spread(tvm.ir.Call("tirx.fabs", [tirx.FloatImm(dtype, 0)], ret_ty=dtype), lanes)
    bits = f"{'int' if dtype.startswith('uint') else 'uint'}{8 * item_bytes(dtype)}"
    return spread(tvm.ir.Call("tirx.reinterpret", [tirx.IntImm(bits, 0)], ret_ty=dtype), lanes)


def _is_zero(node: Value) -> bool:
    while node.op is tirx.Cast:
        node = node.args[0]
    if node.op == "index":
        return node.terms[0].value == 0
    return node.op == "const" and float(node.ref) == 0


class Arithmetic:
    """Writes the operations of one kernel."""

    def __init__(self) -> None:
        self._intervals: dict[Value, Interval] = {}

    def write(self, node: Value, args: Sequence[Expr], lanes: int) -> Expr:
        """`node`, given its arguments as expressions of `lanes` lanes."""
        op, dtype, args = node.op, vector_type(node.dtype, lanes), list(args)
        is_float = node.dtype.startswith("float")
        if op in _DIVIDING or (op is tirx.Mul and is_float):
            args = [
                _opaque_zero(node.dtype, lanes) if _is_zero(v) else a
                for v, a in zip(node.args, args, strict=True)
            ]
        if op == "call":
            if lanes > 1 and not tvm.ir.Op.get(node.ref).get_attr("TVectorizable"):
                raise NotVectorizable
            return tvm.ir.Call(node.ref, args, ret_ty=dtype)
        if op is tirx.Cast:
            return tirx.Cast(dtype, args[0])
        if op is tirx.Sub and is_float and _may_cancel(*node.args):
            # The same in IEEE arithmetic, and LLVM turns it back into a subtraction.
            return tirx.Add(
                args[0], tirx.Mul(args[1], spread(tirx.FloatImm(node.dtype, -1), lanes))
            )
        if op in _WRAPPING and "int" in node.dtype and not self._fits(node):
            return self._wrapping(node, args, lanes)
        return op(*args)

    @staticmethod
    def _wrapping(node: Value, args: Sequence[Expr], lanes: int) -> Expr:
        """The operation on unsigned bits, behind a reinterpretation that hides its range."""
        signed, unsigned = (vector_type(sign + node.dtype.lstrip("u"), lanes) for sign in ("", "u"))

        def as_type(dtype: str, value: Expr) -> Expr:
            return tvm.ir.Call("tirx.reinterpret", [value], ret_ty=dtype)

        if node.dtype.startswith("u"):
            return as_type(unsigned, as_type(signed, node.op(*args)))
        return as_type(signed, node.op(*(as_type(unsigned, arg) for arg in args)))

    def _fits(self, node: Value) -> bool:
        low, high = self._unwrapped(node)
        least, most = _range_of(node.dtype)
        return least <= low and high <= most

    def _interval(self, node: Value) -> Interval:
        """Bounds on an integer. Arguments are written before their users, so this is shallow."""
        if node not in self._intervals:
            low, high = self._unwrapped(node)
            least, most = _range_of(node.dtype)
            self._intervals[node] = (low, high) if least <= low and high <= most else (least, most)
        return self._intervals[node]

    def _unwrapped(self, node: Value) -> Interval:
        if node.op == "const":
            return int(node.ref), int(node.ref)
        if node.op is tirx.Cast and not node.args[0].dtype.startswith("float"):
            return self._interval(node.args[0])
        if node.op not in (*_WRAPPING, tirx.Min, tirx.Max):
            return _range_of(node.dtype)
        (a, b), (c, d) = map(self._interval, node.args)
        if node.op is tirx.Mul:
            products = (a * c, a * d, b * c, b * d)
            return min(products), max(products)
        if node.op in (tirx.Min, tirx.Max):
            pick = min if node.op is tirx.Min else max
            return pick(a, c), pick(b, d)
        return (a + c, b + d) if node.op is tirx.Add else (a - d, b - c)


def _range_of(dtype: str) -> Interval:
    bits = 1 if dtype == "bool" else 8 * item_bytes(dtype)
    return (
        (-(1 << bits - 1), (1 << bits - 1) - 1) if dtype.startswith("int") else (0, (1 << bits) - 1)
    )


def _may_cancel(a: Value, b: Value) -> bool:
    """False only if TVM cannot find `a` or `b` in the other, even once it has resolved branches."""
    plain = ("load", "const", "given")
    if a.op in plain and b.op in plain:
        return a.ref is b.ref and all(
            (x - y).value in (None, 0) for x, y in zip(a.terms, b.terms, strict=True)
        )
    return True
