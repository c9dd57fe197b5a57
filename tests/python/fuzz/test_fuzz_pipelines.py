"""Cascade and Optimize on random unscheduled pipelines, against NumPy."""

import re
from itertools import combinations
from typing import NamedTuple

import numpy as np
import tvm
from hypothesis import assume, given
from hypothesis import strategies as st
from random_pipelines import Pipeline, cases
from support.properties import fuzz
from support.running import apply_checked

import tvm_rolling as tr
from tvm_rolling.ir.notes import Notes
from tvm_rolling.ir.target import host_target


class Options(NamedTuple):
    goal: str = "speed"
    threads: int = 1
    host: bool = False
    order: str = "Cascade"
    budget: int | None = None


ORDERS = (
    *("Cascade", "Optimize", "Optimize", "Cascade PlanArena", "Cascade ReuseInPlace PlanArena"),
    *("ReuseInPlace Cascade", "PlanArena Cascade", "InjectRollingBuffer Optimize"),
)
options = st.builds(
    Options,
    st.sampled_from(["speed", "memory"]),
    st.sampled_from([1, 2, 3, 5]),
    st.booleans(),
    st.sampled_from(ORDERS),
    st.sampled_from([None] * 6 + [0, 3000]),
)


def optimize(mod, chosen):
    """Apply the passes one by one. A refused budget is replaced by the least that it states."""
    for name in chosen.order.split():
        if name not in ("Cascade", "Optimize"):
            mod = getattr(tr, name)()(mod)
            continue
        make = getattr(tr, name)
        try:
            mod = apply_checked(make(chosen.goal, chosen.budget, chosen.threads), mod)
            budget = chosen.budget
        except tr.RollingError as error:
            assert chosen.budget is not None
            budget = int(re.search(r"the least that would is (\d+) bytes", str(error))[1])
            mod = make(chosen.goal, budget, chosen.threads)(mod)
        assert budget is None or tr.report(mod).workspace_bytes <= budget
    return mod


def differences(pipeline, mod, target):
    """The names of the inputs that `mod` changes, and of the outputs that it gets wrong."""
    built, wrong = tvm.compile(mod, target)["main"], []
    for run in range(len(pipeline.runs)):
        arrays = [node.arrays[run] for node in pipeline.inputs]
        arrays += [np.full_like(node.arrays[run], 77) for node in pipeline.outputs]
        tensors = list(map(tvm.runtime.tensor, arrays))
        built(*tensors)
        pairs = zip(pipeline.inputs + pipeline.outputs, tensors, strict=True)
        wrong += [n.tensor.name for n, t in pairs if not np.array_equal(n.arrays[run], t.numpy())]
    return wrong


def check_arena(notes):
    placed = [n for n in notes if n.offset is not None and n.lifetime and not n.shares]
    for a, b in combinations(placed, 2):
        if a.lifetime[0] < b.lifetime[1] and b.lifetime[0] < a.lifetime[1]:
            assert a.offset + a.size <= b.offset or b.offset + b.size <= a.offset


def check(case, chosen):
    """Whether the pipeline could be judged: TVM by itself gets a few wrong."""
    pipeline = Pipeline(case)
    target = host_target() if chosen.host else tvm.target.Target("llvm")
    if len(pipeline.runs) > 1:
        chosen = chosen._replace(budget=None)
    with target:
        result = optimize(pipeline.mod, chosen)
    check_arena(Notes(result["main"]).buffers.values())
    wrong = differences(pipeline, result, target)
    if wrong and differences(pipeline, pipeline.mod, target):
        return False
    assert not wrong
    return True


@fuzz(20)
@given(cases, options)
def test_pipelines_keep_their_values(case, chosen):
    assume(check(case, chosen))
