"""Lowers blocks to plain loops, leaving every buffer at its full size and in its place."""

from collections.abc import Iterator
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from ..errors import RollingError
from .compat import PrimFunc, Stmt
from .mutator import PyStmtExprMutator, mutator
from .nodes import bodies


def all_statements(root: Stmt) -> Iterator[Stmt]:
    """Every statement under `root`, parents first. Never recurses."""
    pending = [root]
    while pending:
        stmt = pending.pop()
        yield stmt
        pending.extend(reversed(bodies(stmt)))


def lower_blocks(func: PrimFunc) -> PrimFunc:
    """`func` with no blocks, every loop from zero by one, and no node or variable used twice.

    TVM's allocation planning and compaction are left out: they erase the overlap between tiles.
    """
    passes = [
        s_tir.transform.CanonicalizeLoop(),
        s_tir.transform.LowerInitBlock(),
        s_tir.transform.ConvertBlocksToOpaque(),
        s_tir.transform.LowerMatchBuffer(),
        s_tir.transform.LowerOpaqueBlock(),
        tirx.transform.ConvertSSA(),
    ]
    mod = tvm.IRModule({"main": func})
    try:
        # A context of its own keeps these steps from the user's instruments and disabled_pass.
        with tvm.transform.PassContext():
            body = tvm.transform.Sequential(passes)(mod)["main"].body
    except (RuntimeError, ValueError) as error:
        cause = str(error).strip().splitlines()[-1]
        raise RollingError(f"TVM cannot lower the function's blocks ({cause}).") from error
    return func.with_body(_Unshare().visit_stmt(body))


def without_pipelining(annotations: Any) -> dict[str, Any]:
    """Loop annotations without the software pipeline's, which name blocks by position."""
    return {k: v for k, v in annotations.items() if not k.startswith("software_pipeline_")}


@mutator
class _Unshare(PyStmtExprMutator):
    def visit_for_(self, op: Stmt) -> Stmt:
        body, annotations = self.visit_stmt(op.body), without_pipelining(op.annotations)
        return tirx.For(
            op.loop_var, op.min, op.extent, op.kind, body, op.thread_binding, annotations
        )


def map_nodes(root: Any, kind: type, rewrite: Any) -> Any:
    """`root` with `rewrite` applied to each node of `kind`. Works on IR with blocks."""
    return tvm_ffi.structural_map(root, [(kind, rewrite)])
