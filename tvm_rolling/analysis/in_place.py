"""Finds results that can overwrite an operand: no write may land on what is still to be read."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import tvm_ffi
from tvm import tirx

from ..ir.compat import Buffer, buffer_of
from ..ir.nodes import is_dense, item_bytes, static_bytes
from . import polyhedra
from .accesses import flatten
from .lifetimes import Lifetime, enclosing, lifetime
from .model import Model, Use, footprint, precedes
from .polyhedra import IN, Map, TooComplex, bounded_effort
from .program import Site, shared_loops
from .terms import TRUE, Symbol

# Generated kernels have many copies of each statement; their pairs are not worth the time.
_MAX_STATEMENT_PAIRS = 64


class _Conflict(Exception):
    """Carries the reason why two buffers cannot share memory."""


@dataclass
class Sharing:
    """`chains` of buffers in which each overwrites the one before; only the last may be an
    output. `endangered` are results that TVM might wrongly compute in place."""

    chains: list[list[Buffer]] = field(default_factory=list)
    reasons: dict[Buffer, str] = field(default_factory=dict)
    endangered: list[Buffer] = field(default_factory=list)


def find_sharing(model: Model, settled: set[Buffer]) -> Sharing:
    """What may share memory, leaving out the buffers that are `settled` already."""
    return _Finder(model, settled).run()


def top_statement(site: Site, allocation: Site) -> Site:
    """The statement beside `allocation` that holds `site`."""
    while site.parent is not None and not _is_beside(site, allocation):
        site = site.parent
    return site


def outermost(site: Site) -> Site:
    """The statement of the function's body that holds `site`."""
    while site.parent is not None and not _is_body(site.parent):
        site = site.parent
    return site


def _is_body(site: Site) -> bool:
    return site.parent is None and isinstance(site.stmt, tirx.SeqStmt)


def _is_beside(site: Site, allocation: Site) -> bool:
    parent = site.parent
    while parent and parent is not allocation.parent and isinstance(parent.stmt, tirx.SeqStmt | tirx.AttrStmt):
        parent = parent.parent
    return parent is allocation.parent


class _Finder:
    def __init__(self, model: Model, settled: set[Buffer]) -> None:
        self.model, self.program = model, model.program
        program = self.program
        left_out = settled | program.registers
        outputs = program.parameters if program.func.attrs.get("tirx.noalias") else []
        self.buffers = [
            buffer
            for buffer in (*program.allocations, *outputs)
            if program.users[buffer] and buffer not in left_out and is_dense(buffer)
        ]
        self.buffers.sort(key=lambda buffer: program.users[buffer][0].index)
        self.lifetimes: dict[Buffer, Lifetime] = {}
        self.chains: dict[Buffer, list[Buffer]] = {}
        self.found = Sharing()

    def life(self, buffer: Buffer) -> Lifetime:
        if buffer not in self.lifetimes:
            self.lifetimes[buffer] = lifetime(self.model, buffer)
        return self.lifetimes[buffer]

    def run(self) -> Sharing:
        program, dying = self.program, defaultdict(list)
        for buffer in self.buffers:
            if buffer in program.allocations:
                dying[outermost(program.users[buffer][-1])].append(buffer)
        taken: set[Buffer] = set()
        for result in self.buffers:
            first = program.users[result][0]
            operands = dying[outermost(first)]
            for operand in (b for b in operands if program.users[b][0].index < first.index):
                if operand not in taken and result not in self.chains and self._try(operand, result):
                    taken.add(operand)
                elif self._tempts_tvm(operand, result):
                    self.found.endangered.append(result)
        ends = (chain for buffer, chain in self.chains.items() if buffer not in taken)
        self.found.chains = [part for chain in ends for part in self._split_at_output(chain) if len(part) > 1]
        return self.found

    def _try(self, operand: Buffer, result: Buffer) -> bool:
        unit = self._handover(operand, result)
        if unit is None:
            return False
        try:
            with bounded_effort(f"cannot overwrite '{operand.name}'"):
                self._check(operand, result, *unit)
        except _Conflict as conflict:
            self.found.reasons[result] = f"cannot overwrite '{operand.name}': {conflict}"
            return False
        except TooComplex as error:
            self.found.reasons[result] = str(error)
            return False
        self.found.reasons.pop(result, None)
        self.chains[result] = [*self.chains.get(operand, [operand]), result]
        return True

    def _handover(self, operand: Buffer, result: Buffer) -> tuple[int, range] | None:
        """The depth and the statements in which `operand` is last read and `result` first written."""
        program, users = self.program, self.program.users
        depth = min(self.life(operand).depth, self.life(result).depth, len(shared_loops([*users[operand], *users[result]])))
        unit = range(*enclosing(users[result][0], depth))
        writers = [site for site in users[result] if site.index in unit]
        readers = [site for site in users[operand] if site.index in unit]
        if users[operand][-1].index not in unit or users[operand][0].index in unit:
            return None
        if operand.scope() != result.scope() or len(writers) * len(readers) > _MAX_STATEMENT_PAIRS:
            return None
        if {operand, result} & program.pinned and static_bytes(operand) != static_bytes(result):
            return None  # a cascade has planned for their sizes
        if result in program.allocations and users[result][-1].index in unit:
            return None
        stores = any(a.writes for a in self.model.accesses(result, program.sites[unit.start]))
        return (depth, unit) if stores else None

    def _check(self, operand: Buffer, result: Buffer, depth: int, unit: range) -> None:
        model, program = self.model, self.program
        earlier = self.chains.get(operand, [operand])
        if self.life(operand).escapes or self.life(result).escapes:
            raise _Conflict("an address escapes")
        if any(self.life(buffer).end > unit.start for buffer in earlier[:-1]):
            raise _Conflict("its memory is still in use")
        self._check_allocations(earlier, result)
        reads = [use for use in model.uses(operand) if use.site.index in unit]
        if any(use.writes for use in reads):
            raise _Conflict("it is written in the same loop")
        writes = [use for use in model.uses(result) if use.writes and use.site.index in unit]
        for write in writes:
            for read in reads:
                loops = shared_loops([write.site, read.site])
                written, needed = _comparable((result, write.footprint(len(loops))), (operand, read.footprint(len(loops))))
                after = precedes(loops, write.site.index < read.site.index, depth, maybe=True)
                if not written.apply_range(needed.reverse()).intersect(after).is_empty():
                    raise _Conflict("a write would land on an element that is still to be read")
        if result not in program.allocations and not model.is_self_contained(result, 0):
            raise _Conflict("its incoming value is read")

    def _check_allocations(self, earlier: Sequence[Buffer], result: Buffer) -> None:
        """The first allocation must be able to stand for all."""
        program = self.program
        home, own = program.allocations[earlier[0]], program.allocations.get(result)
        for site in filter(None, (home, own)):
            if site.stmt.annotations.get("volatile") or not all(map(program.translator.is_invariant, site.stmt.buffer.shape)):
                raise _Conflict("an allocation is volatile, or its shape is computed")
        concurrent = [{it for it in site.loops if not it.is_ordered} if site else set() for site in (home, own)]
        if concurrent[0] != concurrent[1] or (own and own.parent is not home.parent):
            raise _Conflict("they are allocated in different scopes")
        if own is not None and static_bytes(result) is None:
            sizes = zip(*(map(program.translator.term, b.shape) for b in (earlier[0], result)), strict=False)
            fits = all(a is not None and b is not None and (a - b).low >= 0 for a, b in sizes)
            if not fits or not _same_rows(earlier[0], result):
                raise _Conflict("their symbolic sizes cannot be compared")
        elif own is not None and static_bytes(earlier[0]) is None:
            raise _Conflict("their symbolic sizes cannot be compared")

    def _split_at_output(self, chain: list[Buffer]) -> list[list[Buffer]]:
        """Only buffers that lie within what is certainly overwritten can live in an output."""
        output, start = chain[-1], len(chain) - 1
        if output in self.program.allocations:
            return [chain]
        writes = [use for use in self.model.uses(output) if use.writes and use.certain]
        while start and writes and self._fits(chain[start - 1], output, writes):
            start -= 1
        return [chain[:start], chain[start:]]

    def _fits(self, buffer: Buffer, output: Buffer, writes: Sequence[Use]) -> bool:
        try:
            with bounded_effort():
                touched = footprint(self.model.uses(buffer), 0).intersect_range(self.model.elements(buffer))
                used, overwritten = _comparable((buffer, touched), (output, footprint(writes, 0)))
                return bool(used.is_subset(overwritten))
        except (_Conflict, TooComplex):
            return False

    def _tempts_tvm(self, operand: Buffer, result: Buffer) -> bool:
        """StorageRewrite shares two buffers whenever their indices look alike."""
        program = self.program
        if result not in program.allocations or result in program.pinned or operand.dtype != result.dtype:
            return False
        unit = top_statement(program.users[result][0], program.allocations[result])
        if not unit.contains(program.users[operand][-1]):
            return False
        for access in self.model.accesses(operand, unit):
            if access.writes or not hasattr(access.node, "indices") or buffer_of(access.node) in program.views:
                continue
            stores = [a for a in self.model.accesses(result, access.site) if a.writes]
            if not stores:
                return False
            offsets = flatten(access.indices, operand), flatten(stores[0].indices, result)
            if offsets[0] != offsets[1] and access.indices != stores[0].indices:
                return False
        return not any(not a.writes and buffer_of(a.node) not in program.views
                       for a in self.model.accesses(result, unit) if hasattr(a.node, "indices"))


def _same_rows(a: Buffer, b: Buffer) -> bool:
    """Whether equal indices mean equal addresses."""
    alike = item_bytes(a.dtype) == item_bytes(b.dtype) and len(a.shape) == len(b.shape)
    return alike and tvm_ffi.structural_equal(a.shape[1:], b.shape[1:])


def _comparable(*touched: tuple[Buffer, Map]) -> list[Map]:
    """The relations, with outputs that are equal where they mean the same memory."""
    if _same_rows(*(buffer for buffer, _ in touched)):
        return [relation for _, relation in touched]
    unit = min(item_bytes(buffer.dtype) for buffer, _ in touched)
    found = []
    for buffer, relation in touched:
        axes, size = [Symbol() for _ in buffer.shape], item_bytes(buffer.dtype)
        offset, part = flatten(tuple(axis.term for axis in axes), buffer), Symbol(0, size // unit - 1)
        if offset is None or size % unit:
            raise _Conflict("their symbolic sizes cannot be compared")
        address = polyhedra.relation([*axes, part], TRUE, [offset * (size // unit) + part.term])
        found.append(relation.apply_range(polyhedra.keep(address, IN, range(len(axes)))))
    return found
