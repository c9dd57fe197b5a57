"""Chooses random integers that are safe as indices, divisors and shift counts."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm
from tvm import relax, tirx

from ..ir.blocks import lower_blocks, map_nodes
from ..ir.build import cast
from ..ir.compat import Analyzer, Buffer, Expr, IRModule, Load, PrimFunc, Stmt, buffer_of, op_name
from ..ir.limits import stack_headroom
from ..ir.modules import evaluate
from ..ir.nodes import DIVISIONS, bodies, dtype_of, find_all, item_bytes, operands
from ..ir.relax_nodes import all_bindings, is_call
from .values import Interval, usual_interval


@dataclass(frozen=True)
class _Hazard:
    """Under `guards`, `value` must be in ``[0, limit)``, or not zero if there is no limit."""

    value: Expr
    limit: Expr | int | None
    guards: tuple[Expr, ...]


def safe_intervals(
    func: PrimFunc, random: Collection[Buffer], sizes: Mapping[str, Any]
) -> dict[Buffer, Interval]:
    """Bounds on the `random` parameters. Raises ValueError if none can be proved safe."""
    if not random:
        return {}
    with stack_headroom():
        flow = _Flow(lower_blocks(func), random, sizes)
    chosen = {p: usual_interval(_scalar(p)) for p in random}
    for hazard in flow.hazards:
        culprits = flow.sources_of(hazard.value)
        for low, high in _candidates(hazard, sizes):
            narrowed = {p: (max(low, chosen[p][0]), min(high, chosen[p][1])) for p in culprits}
            if all(a <= b for a, b in narrowed.values()) and flow.proves(hazard, chosen | narrowed):
                chosen |= narrowed
                break
        else:
            names = ", ".join(sorted(f"'{p.name}'" for p in culprits))
            role = "a divisor" if hazard.limit is None else "an index"
            raise ValueError(
                f"random values of {names} may be unsafe, as {hazard.value} is {role}. "
                "Pass your own in `inputs`."
            )
    return {p: bounds for p, bounds in chosen.items() if bounds != usual_interval(_scalar(p))}


def safe_relax_intervals(
    mod: IRModule, name: str, random: Collection[Expr], sizes: Mapping[str, Any]
) -> dict[Expr, Interval]:
    """Bounds on the `random` parameters of a Relax function, from the kernels that they reach."""
    if not random:
        return {}
    with tvm.transform.PassContext():
        mod = relax.transform.LegalizeOps()(mod)
    chosen: dict[Expr, Interval] = {}
    sources: dict[Expr, set[Expr]] = defaultdict(set, {var: {var} for var in random})

    def sources_of(expr: Expr) -> set[Expr]:
        return set().union(*(sources[var] for var in relax.analysis.free_vars(expr)))

    for binding in all_bindings(mod[name].body):
        call = binding.value
        sources[binding.var] = sources_of(call)
        if not is_call(call, "relax.call_tir"):
            continue
        func = mod[call.args[0]]
        pairs = zip(func.params, call.args[1].fields, strict=False)
        fed = {p: sources_of(a) for p, a in pairs if tirx.is_buffer_var(p) and "int" in _scalar(p)}
        for p, (low, high) in safe_intervals(func, [p for p in fed if fed[p]], sizes).items():
            for var in fed[p]:
                before = chosen.get(var, (low, high))
                chosen[var] = (max(low, before[0]), min(high, before[1]))
    return chosen


def _scalar(buffer: Buffer) -> str:
    return str(buffer.dtype).partition("x")[0]


def _candidates(hazard: _Hazard, sizes: Mapping[str, Any]) -> Iterator[Interval]:
    yield -(2**31), 2**31
    if hazard.limit is None:
        yield from ((1, 100), (0, 100), (1, 1))
        return
    limit = evaluate(hazard.limit, sizes) or 101
    for high in (limit - 1, limit, 100, 32, 16, 8, 4, 2, 1, 0):
        yield from ((0, high), (1, high))


class _Flow:
    """Where the values of the `random` parameters of a block-free function go."""

    def __init__(self, func: PrimFunc, random: Collection[Buffer], sizes: Mapping[str, Any]):
        self.sources: dict[Expr, set[Buffer]] = defaultdict(set, {p: {p} for p in random})
        self.definitions: list[Stmt] = []
        self.hazards: list[_Hazard] = []
        free = set(find_all(func.body, tirx.Var)).union(
            *(find_all(e, tirx.Var) for p in func.params if tirx.is_buffer_var(p) for e in p.shape)
        )
        self.sizes = {v: sizes[v.name] for v in free if v.name in sizes and "int" in dtype_of(v)}
        self._statement(func.body, ())

    def sources_of(self, expr: Expr) -> set[Buffer]:
        """The random parameters on which `expr` depends."""
        nodes = [*find_all(expr, tirx.Var), *map(buffer_of, find_all(expr, Load))]
        return set().union(*(self.sources[node] for node in nodes))

    def _statement(self, stmt: Stmt, guards: tuple[Expr, ...]) -> None:
        pending = [(stmt, guards)]
        while pending:
            node, known = pending.pop()
            for value, limit in requirements(node):
                if self.sources_of(value):
                    self.hazards.append(_Hazard(value, limit, known))
            if isinstance(node, tvm.ir.Call) and op_name(node) == "if_then_else":
                test, yes, no = node.args
                pending += [(test, known), (yes, (*known, test)), (no, (*known, tirx.Not(test)))]
            else:
                pending += [(operand, known) for operand in operands(node)]
        if isinstance(stmt, tirx.BufferStore | tirx.Bind | tirx.For):
            self.definitions.append(stmt)
            defined, value = _definition(stmt)
            if "int" in dtype_of(value):
                self.sources[defined] |= self.sources_of(value)
        for position, body in enumerate(bodies(stmt)):
            if isinstance(stmt, tirx.IfThenElse):
                test = tirx.Not(stmt.condition) if position else stmt.condition
                self._statement(body, (*guards, test))
            else:
                self._statement(body, guards)

    def proves(self, hazard: _Hazard, intervals: Mapping[Buffer, Interval]) -> bool:
        """Whether `hazard` is harmless while the parameters are within `intervals`."""
        try:
            return self._proves(hazard, intervals)
        except tvm.error.InternalError:  # How the analyzer reports a divisor that must be zero.
            return False

    def _proves(self, hazard: _Hazard, intervals: Mapping[Buffer, Interval]) -> bool:
        analyzer, held, stand_ins = Analyzer(), dict(intervals), dict[str, Expr]()
        for var, size in self.sizes.items():
            analyzer.bind(var, tirx.IntImm(dtype_of(var), size))

        def stand_in(load: Expr) -> Expr:
            dtype, bounds = dtype_of(load), held.get(buffer_of(load))
            if bounds is None or dtype != _scalar(buffer_of(load)):
                return load
            key = f"{load} in {bounds}"
            if key not in stand_ins:
                stand_ins[key] = tirx.Var(f"loaded{len(stand_ins)}", "int64")
                low, high = (cast(bound, "int64") for bound in bounds)
                analyzer.bind(stand_ins[key], tvm.ir.Range(low, high + 1))
            return cast(stand_ins[key], dtype)

        def abstract(expr: Expr) -> Expr:
            return map_nodes(expr, Load, stand_in)

        for stmt in self.definitions:
            defined, value = _definition(stmt)
            if isinstance(stmt, tirx.For):
                analyzer.bind(defined, tvm.ir.Range(cast(0, dtype_of(value)), abstract(value)))
            elif "int" not in dtype_of(value) or "x" in dtype_of(value):
                continue
            elif isinstance(stmt, tirx.Bind):
                analyzer.bind(defined, abstract(value))
            else:
                info, found = np.iinfo(dtype_of(value)), analyzer.const_int_bound(abstract(value))
                low, high = found.min_value, found.max_value
                if any(buffer_of(load).same_as(defined) for load in find_all(value, Load)):
                    low, high = info.min, info.max
                before = held.get(defined, (low, high))
                held[defined] = max(min(low, before[0]), -(2**40)), min(max(high, before[1]), 2**40)
        value = cast(abstract(hazard.value), "int64")
        with ExitStack() as stack:
            for guard in hazard.guards:
                stack.enter_context(analyzer.constraint_scope(analyzer.simplify(abstract(guard))))
            if hazard.limit is None:
                nonzero = abstract(hazard.value != 0)
                return any(map(analyzer.can_prove, (nonzero, value > 0, value < 0)))
            inside = (value >= 0, value < cast(hazard.limit, "int64"))
            return all(map(analyzer.can_prove, inside))


def _definition(stmt: Stmt) -> tuple[Expr, Expr]:
    if isinstance(stmt, tirx.For):
        return stmt.loop_var, stmt.extent
    return (stmt.var if isinstance(stmt, tirx.Bind) else stmt.buffer), stmt.value


def requirements(node: Any) -> list[tuple[Expr, Expr | int | None]]:
    """The operands of `node` that must lie in ``[0, limit)``, or with no limit, not be zero."""
    found: list[tuple[Expr, Expr | int | None]] = []
    if isinstance(node, Load | tirx.BufferStore):
        found = list(zip(node.indices, buffer_of(node).shape, strict=True))
    elif isinstance(node, DIVISIONS) and "int" in dtype_of(node):
        found = [(node.b, None)]
    elif op_name(node) in ("shift_left", "shift_right"):
        found = [(operands(node)[1], 8 * item_bytes(dtype_of(node)))]
    return [(value, limit) for value, limit in found if "x" not in dtype_of(value)]
