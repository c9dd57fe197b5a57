"""Keeps TVM's simplifier from doing arithmetic on a scalar that a counter is compared with.

It turns ``t - 1 <= n`` into ``t <= n + 1``. That overflows when the caller passes the largest
integer to mean "no limit". Rolling makes such sums from plain tests: it moves loops' starts.
"""

from tvm import tirx

from ..ir.blocks import all_statements, map_nodes
from ..ir.compat import Expr, PrimFunc
from ..ir.nodes import declared_sizes, dtype_of, find_all
from .flattened_divisions import is_shielded, shielded

_COMPARING = (tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.EQ, tirx.NE, tirx.Min, tirx.Max)


def shield_scalar_limits(func: PrimFunc) -> PrimFunc:
    """`func`, with each index shielded that is compared with a scalar parameter."""
    shapes = [size for param in func.params if tirx.is_buffer_var(param) for size in param.shape]
    sizes = set(find_all([shapes, declared_sizes(func.body)], tirx.Var))
    scalars = {p for p in func.params if not tirx.is_buffer_var(p) and _is_index(p)} - sizes
    if not scalars:
        return func
    moving = set[Expr]()
    for stmt in all_statements(func.body):
        if isinstance(stmt, tirx.For):
            moving.add(stmt.loop_var)
        elif isinstance(stmt, tirx.Bind):  # TVM puts the value in the variable's place
            for variables in (scalars, moving):
                if _uses(stmt.value, variables):
                    variables.add(stmt.var)

    def shield(op: Expr) -> Expr:
        if not (_is_index(op.a) and _uses(op, scalars)):
            return op
        a, b = (shielded(e) if _uses(e, moving) and not is_shielded(e) else e for e in (op.a, op.b))
        return op if a.same_as(op.a) and b.same_as(op.b) else type(op)(a, b)

    body = map_nodes(func.body, _COMPARING, shield)
    return func if body.same_as(func.body) else func.with_body(body)


def _is_index(expr: Expr) -> bool:
    return dtype_of(expr) in ("int32", "int64")


def _uses(expr: Expr, variables: set[Expr]) -> bool:
    return not variables.isdisjoint(find_all(expr, tirx.Var))
