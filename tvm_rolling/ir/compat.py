"""One name for each thing that TVM 0.26 and 0.27 name differently."""

from typing import Any, TypeAlias

import tvm
from tvm import s_tir, tirx

from . import RELEASE

# TVM ships no types; these say what a value is to the reader.
Buffer: TypeAlias = Any
Expr: TypeAlias = Any
IRModule: TypeAlias = Any
PrimFunc: TypeAlias = Any
Stmt: TypeAlias = Any
Target: TypeAlias = Any

HAS_NATIVE_MUTATOR = RELEASE == "0.26"

if HAS_NATIVE_MUTATOR:
    from tvm.arith import Analyzer
    from tvm.tirx import BufferLoad as Load
    from tvm.tirx import SBlock, SBlockRealize, StringImm
    from tvm.tirx.analysis import verify_well_formed
else:
    from tvm.ir import StringImm
    from tvm.ir import TensorLoad as Load
    from tvm.s_tir import SBlock, SBlockRealize
    from tvm.sym import Analyzer

    verify_well_formed = s_tir.analysis.verify_well_formed

__all__ = ["Analyzer", "Load", "SBlock", "SBlockRealize", "StringImm", "verify_well_formed"]

# Nodes in 0.27, calls in 0.26.
BIT_NODES: dict[type, str] = {
    getattr(tirx, node): call
    for node, call in {
        "LShift": "shift_left",
        "RShift": "shift_right",
        "BitwiseAnd": "bitwise_and",
        "BitwiseOr": "bitwise_or",
        "BitwiseXor": "bitwise_xor",
        "BitwiseNot": "bitwise_not",
    }.items()
    if not HAS_NATIVE_MUTATOR
}


def buffer_of(node: Any) -> Buffer:
    """The buffer of a load, a store or a region."""
    return node.buffer if HAS_NATIVE_MUTATOR or isinstance(node, tirx.BufferStore) else node.source


def mask_of(access: Any) -> Expr | None:
    """The lane mask of a load or a store."""
    return access.predicate if HAS_NATIVE_MUTATOR else None


def load_like(load: Expr, buffer: Buffer, indices: list[Expr]) -> Expr:
    """`load` at another place, with its mask."""
    mask = mask_of(load)
    return tirx.BufferLoad(buffer, indices, *([] if mask is None else [mask]))


def store_like(store: Stmt, buffer: Buffer, indices: list[Expr]) -> Stmt:
    """`store` at another place, with its value and mask."""
    mask = mask_of(store)
    return tirx.BufferStore(buffer, store.value, indices, *([] if mask is None else [mask]))


def op_name(node: Expr) -> str | None:
    """The name of the intrinsic that `node` calls, without its namespace."""
    if isinstance(node, tvm.ir.Call):
        return node.op.name.split(".", 1)[-1] if isinstance(node.op, tvm.ir.Op) else None
    return BIT_NODES.get(type(node))


def assert_stmt(condition: Expr, kind: str, message: str) -> Stmt:
    """A run-time check that raises the Python exception called `kind`."""
    # The Python signature names its first two arguments in the wrong order.
    return tirx.AssertStmt(condition, StringImm(kind), [StringImm(message)])
