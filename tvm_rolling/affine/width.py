"""Finds how many bits every step of a term needs, and writes it in that many.

A term has no type. It may come from 64-bit arithmetic on 32-bit counters, and isl may scale it.
"""

import math

from ..ir.build import cast
from ..ir.compat import Expr
from ..ir.nodes import dtype_of
from ..workarounds.wide_divisors import shield_wide_divisors
from .terms import Condition, Symbol, Term, WideScalar, reach_of
from .to_tir import TermWriter

_INT32_MAX = 2**31 - 1
_INT64_MAX = 2**63 - 1
# No axis is longer than this, and no loop that ends takes more steps.
MAX_COUNT = 2**40


def fits_int32(formula: Term | Condition, unknown: int = _INT32_MAX) -> bool:
    """Whether every partial result of `formula` fits in 32 bits.

    A 32-bit variable of no known range is taken to be as large as `unknown`.
    """

    def unbounded(symbol: Symbol) -> float:
        return math.inf if symbol.expr is None or dtype_of(symbol.expr) == "int64" else unknown

    return reach_of(formula, unbounded) <= _INT32_MAX


def fits_int64(formula: Term | Condition, scalar: float = math.inf) -> bool:
    """Whether every partial result of `formula` fits in 64 bits.

    A `WideScalar` is taken to be as large as `scalar`. By default no formula with one fits.
    """

    def unbounded(symbol: Symbol) -> float:
        if symbol.expr is not None and dtype_of(symbol.expr) == "int32":
            return _INT32_MAX + 1
        return scalar if isinstance(symbol, WideScalar) else MAX_COUNT

    return reach_of(formula, unbounded) <= _INT64_MAX


def is_safe_to_rearrange(formula: Term | Condition) -> bool:
    """Whether `formula` can be shifted and solved for a counter, and still not overflow.

    A `WideScalar` can be a plain summand of an index or a count: its use keeps it small.
    """
    if isinstance(formula, Term):
        rest = tuple(part for part in formula.parts if not isinstance(part[0], WideScalar))
        return not any(isinstance(symbol, WideScalar) for symbol in Term(rest, 0).symbols)
    return fits_int64(formula)


def write_term(term: Term, dtype: str, unknown: int = _INT32_MAX) -> Expr:
    """`term`, whose value fits `dtype`, computed in as many bits as its steps need."""
    narrow = dtype != "int64" and fits_int32(term, unknown)
    value = TermWriter("int32" if narrow else "int64").term(term)
    return cast(value if narrow else shield_wide_divisors(value), dtype)
