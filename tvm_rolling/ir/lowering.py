"""Runs TVM's own lowering, to read what a module will really allocate."""

import math
from dataclasses import dataclass

import tvm
from tvm import tirx

from .build import is_register
from .compat import IRModule, PrimFunc, Stmt, Target
from .nodes import bodies, constant, static_bytes
from .target import runtime_threads, target_of

WORKSPACE_BYTES = "tvm_rolling.workspace_bytes"
WORKSPACE_ALIGNMENT = "tvm_rolling.workspace_alignment"


@dataclass(frozen=True)
class Scratch:
    """The memory that a function needs. `symbolic` names the buffers left out of `nbytes`."""

    nbytes: int
    symbolic: tuple[str, ...] = ()


def as_module(program: IRModule | PrimFunc) -> IRModule:
    """`program` as an IRModule."""
    if isinstance(program, tvm.IRModule):
        return program
    if isinstance(program, tirx.PrimFunc):
        return tvm.IRModule.from_expr(program)
    raise TypeError(f"expected an IRModule or a PrimFunc, not {type(program).__name__}")


def prim_funcs(mod: IRModule) -> dict[str, PrimFunc]:
    """The PrimFuncs of `mod`, by name."""
    found = {v.name_hint: f for v, f in mod.functions.items() if isinstance(f, tirx.PrimFunc)}
    return dict(sorted(found.items()))


def lowered_scratch(mod: IRModule) -> dict[str, Scratch]:
    """The scratch memory of each PrimFunc after all of TVM's passes."""
    funcs = {v: f for v, f in mod.functions.items() if isinstance(f, tirx.PrimFunc)}
    if not funcs:
        return {}
    target = _with_host(target_of(next(iter(funcs.values()))))
    with tvm.transform.PassContext():
        pipeline = tirx.get_tir_pipeline("s_tir")[0]
        lowered = prim_funcs(pipeline(tirx.transform.BindTarget(target)(tvm.IRModule(funcs))))
    return {name: scratch_of(lowered[name]) for name in prim_funcs(mod) if name in lowered}


def _with_host(target: Target) -> Target:
    return (
        target
        if target.host
        else target.with_host(target if target.kind.name in ("llvm", "c") else "llvm")
    )


def scratch_of(func: PrimFunc) -> Scratch:
    """The most that a block-free `func` has allocated at once, plus its workspace parameter."""
    symbolic: list[str] = []

    def peak(stmt: Stmt) -> int:
        if isinstance(stmt, tirx.AllocBuffer) and not is_register(stmt.buffer):
            size = static_bytes(stmt.buffer)
            symbolic.extend([stmt.buffer.name] if size is None else [])
            return size or 0
        held = most = 0
        for body in bodies(stmt):
            if isinstance(body, tirx.AllocBuffer):
                held += peak(body)
                most = max(most, held)
            else:
                most = max(most, held + peak(body))
        if most and isinstance(stmt, tirx.For) and stmt.kind == tirx.ForKind.PARALLEL:
            return most * int(min(constant(stmt.extent) or math.inf, runtime_threads()))
        return most

    return Scratch(peak(func.body) + int(func.attrs.get(WORKSPACE_BYTES, 0)), tuple(symbolic))
