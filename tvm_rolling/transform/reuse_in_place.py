"""The pass that lets a result overwrite an operand."""

from collections import defaultdict
from collections.abc import Sequence

import tvm_ffi
from tvm import tirx

from ..analysis.in_place import find_sharing, top_statement
from ..analysis.program import Program
from ..ir.build import buffer_like, cast, is_arena, narrowest, nothing, pin, sequence
from ..ir.compat import Buffer, IRModule, PrimFunc, Stmt
from ..ir.mutator import mutator
from ..ir.nodes import item_bytes, static_bytes
from ..ir.notes import Notes
from .base import FunctionPass
from .normalize import Normal
from .redirect import Redirect


@tirx.transform.prim_func_pass(opt_level=0, name="tvm_rolling.ReuseInPlace")
class ReuseInPlace(FunctionPass):
    """Compute a result in the memory of an operand that is not needed afterward.

    That is done exactly when no write lands on an element that is still to be read. Inputs are
    never written. In a ``noalias`` function, a chain that ends in an output works inside it.
    """

    def rewrite(self, normal: Normal, notes: Notes, mod: IRModule) -> PrimFunc | None:
        program = normal.model.program
        numbered = {n.name: n.virtual_id for n in notes.buffers.values() if n.virtual_id is not None}
        buffers = (*program.allocations, *program.parameters)
        settled = {b for b in buffers if b.name in numbered or is_arena(b)}
        sharing = find_sharing(normal.model, settled)
        for buffer, reason in sharing.reasons.items():
            if buffer in program.allocations:
                notes.record(buffer, reason)
        for number, chain in enumerate(sharing.chains, max(numbered.values(), default=-1) + 1):
            owner = chain[0] if chain[-1] in program.allocations else chain[-1]
            for before, buffer in zip([None, *chain], chain, strict=False):
                reason = "" if before is None else f"overwrites '{before.name}'"
                notes.record(buffer, reason, virtual_id=number, shares=None if buffer.same_as(owner) else owner.name)
        chained = {buffer for chain in sharing.chains for buffer in chain}
        endangered = [b for b in dict.fromkeys(sharing.endangered) if b not in chained]
        if not sharing.chains and not endangered:
            return None
        return normal.func.with_body(_Share(program, sharing.chains, endangered).visit_stmt(normal.func.body))


@mutator
class _Share(Redirect):
    def __init__(self, program: Program, chains: Sequence[Sequence[Buffer]], endangered: Sequence[Buffer]) -> None:
        super().__init__({}, {})
        self.program = program
        self.allocations: dict[Buffer, list[Stmt]] = {}
        self.pins: dict[Stmt, list[Stmt]] = defaultdict(list)
        for chain in chains:
            self._merge(chain)
        for buffer in endangered:
            self._pin_before_use(buffer, buffer)

    def _pin_before_use(self, buffer: Buffer, memory: Buffer) -> None:
        first = top_statement(self.program.users[buffer][0], self.program.allocations[buffer])
        self.pins[first.stmt].append(pin(memory))

    def _merge(self, chain: Sequence[Buffer]) -> None:
        allocations = self.program.allocations
        members = [buffer for buffer in chain if buffer in allocations]
        memory, head = chain[-1], []
        if memory in allocations:
            memory = _memory_for(members)
            head = [tirx.AllocBuffer(memory, allocations[chain[0]].stmt.annotations)]
            self._pin_before_use(chain[0], memory)
        for buffer in members:
            self.allocations[buffer] = []
            if buffer.dtype == memory.dtype and tvm_ffi.structural_equal(buffer.shape, memory.shape):
                self.targets[buffer] = memory
                continue
            view = self.targets[buffer] = buffer_like(buffer, data_alignment=memory.data_alignment)
            self.homes[view] = memory
            self.allocations[buffer] = [tirx.DeclBuffer(view, data=memory.data)]
        # The memory must be there before any member is declared.
        earliest = min(members, key=lambda buffer: allocations[buffer].index)
        self.allocations[earliest][:0] = head

    def edit(self, original: Stmt, rewritten: Stmt) -> Stmt:
        if isinstance(original, tirx.AllocBuffer) and original.buffer in self.allocations:
            return sequence(self.allocations[original.buffer] or [nothing()])
        rewritten = super().edit(original, rewritten)
        return sequence([*self.pins[original], rewritten]) if original in self.pins else rewritten


def _memory_for(members: Sequence[Buffer]) -> Buffer:
    """An allocation that holds any of `members`, under the name of the first."""
    first, sizes = members[0], [size for size in map(static_bytes, members) if size is not None]
    alignment = max(buffer.data_alignment for buffer in members)
    dtype = narrowest(members)
    if len(sizes) < len(members) or (sizes[0] == max(sizes) and dtype == str(first.dtype)):
        return buffer_like(first, data_alignment=alignment)
    return buffer_like(first, [cast(max(sizes) // item_bytes(dtype), "int64")], dtype=dtype, data_alignment=alignment)
