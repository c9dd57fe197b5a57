"""Gathers the report of a module."""

from dataclasses import dataclass

from ..ir.compat import IRModule, PrimFunc
from ..ir.lowering import Scratch, as_module, lowered_scratch, prim_funcs
from ..ir.notes import BufferNote, Notes


@dataclass(frozen=True)
class Report:
    """What became of each buffer, and why. Print it."""

    buffers: tuple[BufferNote, ...]
    remarks: tuple[str, ...]
    workspace_bytes: int


def report(mod: IRModule | PrimFunc) -> Report:
    """The report of `mod`."""
    mod = as_module(mod)
    notes = [Notes(func) for func in prim_funcs(mod).values()]
    scratch: list[Scratch] = list(lowered_scratch(mod).values())
    return Report(
        tuple(note for n in notes for note in n.buffers.values()),
        tuple(remark for n in notes for remark in n.remarks),
        max((s.nbytes for s in scratch), default=0),
    )
