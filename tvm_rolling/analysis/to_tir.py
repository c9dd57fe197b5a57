"""Turns terms and conditions back into TIR."""

from collections.abc import Mapping
from functools import reduce

from tvm import tirx

from ..ir.build import cast
from ..ir.compat import Expr
from .terms import Atom, Condition, Symbol, Term

_ATOMS = {"div": tirx.FloorDiv, "mod": tirx.FloorMod, "min": tirx.Min, "max": tirx.Max}


class TermWriter:
    """Writes terms as expressions of `dtype`. `names` stands in for atoms that are bound."""

    def __init__(self, dtype: str, names: Mapping[Atom, Expr] | None = None) -> None:
        self.dtype = dtype
        self._names = {} if names is None else names

    def term(self, term: Term | int) -> Expr:
        if isinstance(term, int):
            return tirx.IntImm(self.dtype, term)
        added = [self._times(atom, factor) for atom, factor in term.parts if factor > 0]
        taken = [self._times(atom, -factor) for atom, factor in term.parts if factor < 0]
        if term.const > 0 or not added:
            added.append(self.term(term.const))
        elif term.const < 0:
            taken.append(self.term(-term.const))
        return reduce(tirx.Sub, taken, reduce(tirx.Add, added))

    def condition(self, condition: Condition) -> Expr:
        if condition.op == ">=":
            term = condition.args[0]
            left = Term(tuple(part for part in term.parts if part[1] > 0), 0)
            if not left.parts:
                return tirx.LE(self.term((term - term.const) * -1), self.term(term.const))
            return tirx.GE(self.term(left), self.term(left - term))
        if not condition.args:
            return tirx.IntImm("bool", condition.op == "all")
        join = tirx.And if condition.op == "all" else tirx.Or
        return reduce(join, map(self.condition, condition.args))

    def _times(self, atom: Atom, factor: int) -> Expr:
        return self._atom(atom) if factor == 1 else tirx.Mul(self._atom(atom), self.term(factor))

    def _atom(self, atom: Atom) -> Expr:
        if atom in self._names:
            return self._names[atom]
        if isinstance(atom, Symbol):
            return cast(atom.expr, self.dtype)
        if atom.op == "select":
            return tirx.Select(self.condition(atom.args[0]), *map(self.term, atom.args[1:]))
        return _ATOMS[atom.op](*map(self.term, atom.args))


class IndexWriter(TermWriter):
    """Writes terms that end up in indices.

    TVM's FlattenBuffer miscompiles some nests of ``//`` and ``%``: it takes
    ``((i + 1) // 2 + t + 1) % 3`` for ``((i + 1) // 2 + t) % 3``. It leaves alone an index with
    an operation that it does not know, and LLVM removes ``| 0``.
    """

    def _atom(self, atom: Atom) -> Expr:
        value = super()._atom(atom)
        if atom.op not in ("div", "mod") or atom in self._names or not self._is_risky(atom):
            return value
        return tirx.bitwise_or(value, self.term(0))

    def _is_risky(self, atom: Atom) -> bool:
        return any(part.op != "symbol" for part, _ in atom.args[0].parts)
