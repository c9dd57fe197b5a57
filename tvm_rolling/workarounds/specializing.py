"""Gives a function's parameters fixed values where TVM's own `specialize` fails.

With ``B = T.alloc_buffer((n + 4,))`` in its body, ``func.specialize({n: 12})`` fails on TVM 0.26,
saying that ``B`` was used without a declaration. So those buffers get their new shapes first.

Both releases also fail on a division by a parameter that is given as zero, even where a test keeps
it from running. So such a division is taken out.
"""

from collections.abc import Mapping

import tvm_ffi
from tvm import tirx

from ..ir.build import buffer_like, cast
from ..ir.compat import Analyzer, Expr, PrimFunc
from ..ir.nodes import DIVISIONS, constant, dtype_of, find_all, static_shape
from ..ir.redirect import replace_buffers


def specialized(func: PrimFunc, given: Mapping[Expr, Expr]) -> PrimFunc:
    """As ``func.specialize(given)``: each parameter gets a constant, or a buffer of fixed shape."""
    values: dict[Expr, Expr] = {}
    for param, new in given.items():
        is_buffer = tirx.is_buffer_var(param)
        values.update(zip(param.shape, new.shape, strict=True) if is_buffer else [(param, new)])

    def known(var: Expr) -> Expr:
        return cast(values[var], dtype_of(var)) if var in values else var

    def fixed(extent: Expr) -> Expr:
        return Analyzer().simplify(tvm_ffi.structural_map(extent, (tirx.Var, known)))

    def without_zero_divisor(node: Expr) -> Expr:
        is_given = "int" in dtype_of(node) and any(v in values for v in find_all(node.b, tirx.Var))
        return node.a if is_given and constant(fixed(node.b)) == 0 else node

    rules = [(kind, without_zero_divisor) for kind in DIVISIONS]
    func = func.with_body(tvm_ffi.structural_map(func.body, rules))
    allocated = (stmt.buffer for stmt in find_all(func.body, tirx.AllocBuffer))
    symbolic = (buffer for buffer in allocated if static_shape(buffer.shape) is None)
    targets = {old: buffer_like(old, list(map(fixed, old.shape))) for old in symbolic}
    if targets:
        func = func.with_body(replace_buffers(func.body, targets))
    return func.specialize(dict(given))
