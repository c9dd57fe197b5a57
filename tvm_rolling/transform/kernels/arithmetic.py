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
_COMPARING = (tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.EQ, tirx.NE)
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


def _reinterpret(dtype: str, value: Expr, lanes: int) -> Expr:
    return tvm.ir.Call("tirx.reinterpret", [value], ret_ty=vector_type(dtype, lanes))


def _other_sign(dtype: str) -> str:
    return dtype[1:] if dtype.startswith("u") else f"u{dtype}"


def _hidden(value: Expr, dtype: str, lanes: int) -> Expr:
    """`value`, such that TVM knows nothing of it. LLVM removes the disguise."""
    if dtype.startswith("float"):
        bits = dtype.replace("float", "int")
        return _reinterpret(dtype, _reinterpret(bits, value, lanes), lanes)
    # An integer that folds to zero cannot be reinterpreted: TVM takes it for a null pointer.
    one = _reinterpret(dtype, tirx.IntImm(_other_sign(dtype), 1), 1)
    return tirx.bitwise_xor(value, spread(tirx.Sub(one, tirx.IntImm(dtype, 1)), lanes))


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
        self._bits: dict[Expr, Expr] = {}

    def write(self, node: Value, args: Sequence[Expr], lanes: int) -> Expr:
        """`node`, given its arguments as expressions of `lanes` lanes."""
        op, dtype, args = node.op, vector_type(node.dtype, lanes), list(args)
        is_float = node.dtype.startswith("float")
        if op in _DIVIDING or (op is tirx.Mul and is_float):
            args = [
                _hidden(a, node.dtype, lanes) if _is_zero(v) else a
                for v, a in zip(node.args, args, strict=True)
            ]
        if op == "call":
            if lanes > 1 and not tvm.ir.Op.get(node.ref).get_attr("TVectorizable"):
                raise NotVectorizable
            if node.ref == "tirx.reinterpret" and "int" in node.args[0].dtype:
                args = [_hidden(args[0], node.args[0].dtype, lanes)]
            return tvm.ir.Call(node.ref, args, ret_ty=dtype)
        if op in _COMPARING or (op is tirx.Cast and not self._fits_cast(node)):
            # TVM solves tests as if numbers were exact, and refuses a literal that a cast changes.
            args = [
                a if v.dtype == "bool" else _hidden(a, v.dtype, lanes)
                for v, a in zip(node.args, args, strict=True)
            ]
        if op in _COMPARING and node.args[0].dtype.startswith("float"):
            # Operands that look alike would be taken as equal, though they may be NaN.
            args[0] = _hidden(args[0], node.args[0].dtype, lanes)
        if op is tirx.Cast and node.args[0].dtype == "bool" and lanes > 1:
            # TVM cannot generate code for a cast of a vector of truth values.
            return tirx.Select(args[0], *(spread(tirx.const(n, node.dtype), lanes) for n in (1, 0)))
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

    def _wrapping(self, node: Value, args: Sequence[Expr], lanes: int) -> Expr:
        """The operation on unsigned bits, behind a disguise that hides its range.

        A chain of them is disguised only at its end, so that a long sum nests no calls.
        """
        dtype, unsigned = node.dtype, f"u{node.dtype.lstrip('u')}"

        def bits_of(value: Value, expr: Expr) -> Expr:
            if dtype == unsigned or expr in self._bits:
                return self._bits.get(expr, expr)
            may_be_zero = _is_zero(value) if value.op == "const" else value.op != "load"
            safe = _hidden(expr, dtype, lanes) if may_be_zero else expr
            return _reinterpret(unsigned, safe, lanes)

        a, b = map(bits_of, node.args, args)
        if dtype == unsigned:
            # TVM refuses to fold a subtraction of unsigned literals that wraps.
            bits = node.op(a, _hidden(b, dtype, lanes) if node.op is tirx.Sub else b)
            result = _hidden(bits, dtype, lanes)
        else:
            bits = node.op(a, b)
            result = _reinterpret(dtype, _hidden(bits, unsigned, lanes), lanes)
        self._bits[result] = bits
        return result

    def _fits_cast(self, node: Value) -> bool:
        source = node.args[0]
        if source.op == "load" or node.dtype in ("bool", "float64"):
            return True
        if node.dtype.startswith("float"):
            return node.dtype == "float32" and source.dtype != "float64"
        return not source.dtype.startswith("float") and self._fits(node)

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
