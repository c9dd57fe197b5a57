"""Tries the random pipeline that a seed stands for. As a script, it tries a long row of seeds:

    PYTHONPATH=.:tests/python python tests/python/fuzz/pipeline_trials.py FIRST COUNT

The values are checked through the public API alone, so with --values-only it runs on any release.
"""

import argparse
import multiprocessing
import os
import random
import re
import signal
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import combinations
from typing import NamedTuple

import numpy as np
import tvm
import tvm_ffi
from random_pipelines import Pipeline, pitched_strides, random_case
from tvm import tirx

import tvm_rolling as tr

# By `code_size`, Cascade's output is at most this many times as large as its input.
CASCADED_SIZE_MULTIPLE = 400
# A program that takes more CPU time than this is reported as a hang.
_MOST_SECONDS = 40
_UNWRITTEN = 77
_ORDERS = (
    *("Cascade", "Cascade", "Optimize", "Optimize", "Optimize", "Cascade PlanArena"),
    *("Cascade ReuseInPlace PlanArena", "ReuseInPlace Cascade", "PlanArena Cascade"),
    "InjectRollingBuffer Optimize",
)


class Options(NamedTuple):
    goal: str = "speed"
    threads: int = 1
    target: str = "llvm"
    order: str = "Cascade"
    budget: int | None = None


def drawn(seed):
    """The case and the options for `seed`."""
    chance = random.Random(seed)
    case, pick = random_case(chance), chance.choice
    return case, Options(
        pick(["speed", "speed", "memory"]),
        pick([1, 1, 2, 3, 4, 5, 6, 7]),
        pick(["llvm"] * 6 + ["haswell"] * 6 + ["host"] * 7 + ["c"]),
        pick(_ORDERS),
        None if case.symbolic else pick([None] * 12 + [0, 3000]),
    )


def target_for(name):
    """Code for Haswell is tried only on a host that can run it."""
    host = {"kind": "llvm", "mcpu": str(tvm.target.codegen.llvm_get_system_cpu())}
    if name == "haswell" and tvm.target.codegen.target_has_features(
        "avx2", tvm.target.Target(host)
    ):
        return tvm.target.Target({"kind": "llvm", "mcpu": name})
    return tvm.target.Target(name if name in ("llvm", "c") else host)


def optimize(mod, chosen, apply):
    """Apply the passes one by one. A refused budget is replaced by the least that it states."""
    for name in chosen.order.split():
        make, budget = getattr(tr, name), chosen.budget
        if name not in ("Cascade", "Optimize"):
            mod = make()(mod)
            continue
        try:
            mod = apply(make(chosen.goal, budget, chosen.threads), mod)
        except tr.RollingError as error:
            if not (least := re.search(r"the least that would is (\d+) bytes", str(error))):
                raise
            budget = int(least[1])
            mod = make(chosen.goal, budget, chosen.threads)(mod)
        assert budget is None or tr.report(mod).workspace_bytes <= budget
    return mod


def _argument(parameter, array):
    """What to pass for `array`, and a function that gives its values after the call."""
    if not tirx.is_buffer_var(parameter):
        return array.item(), lambda: array
    if not len(parameter.strides):
        tensor = tvm.runtime.tensor(array)
        return tensor, tensor.numpy
    strides = pitched_strides(array.shape)
    block = np.from_dlpack(tvm.runtime.tensor(np.full(len(array) * strides[0], 55, array.dtype)))
    view = np.ndarray(array.shape, array.dtype, block, 0, [n * array.itemsize for n in strides])
    view[...] = array

    def values():
        found = view.copy()
        view[...] = 55
        assert (block == 55).all(), "the gap between two rows was written"
        return found

    return tvm_ffi.from_dlpack(view), values


def results(pipeline, built):
    """For each run and argument: its name, what `built` leaves in it, and what is right."""
    function, nodes = built.jit()["main"], pipeline.inputs + pipeline.outputs
    for run in range(len(pipeline.runs)):
        arrays = [node.initial[run] for node in pipeline.inputs]
        arrays += [np.full_like(node.arrays[run], _UNWRITTEN) for node in pipeline.outputs]
        passed = list(map(_argument, pipeline.mod["main"].params, arrays))
        function(*(argument for argument, _ in passed))
        for node, (_, values) in zip(nodes, passed, strict=True):
            yield node.tensor.name, values(), node.arrays[run]


def differences(pipeline, built):
    """The arguments that `built` gets wrong. NaN equals NaN, and zeros must have the same sign."""
    wrong = []
    for name, got, wanted in results(pipeline, built):
        if "float" in str(got.dtype):
            got, wanted = (
                np.where(a != a, np.nan, a.astype("float64")).view("int64") for a in (got, wanted)
            )
        wrong += [] if np.array_equal(got, wanted) else [name]
    return wrong


def _wrong_without_us(pipeline, target):
    """The arguments that plain TVM gets wrong; all, if it cannot build or run the pipeline."""
    try:
        return set(differences(pipeline, tvm.compile(pipeline.mod, target)))
    except (RuntimeError, TypeError, ValueError):
        return {node.tensor.name for node in pipeline.inputs + pipeline.outputs}


def _check_arena(notes):
    placed = [n for n in notes if n.offset is not None and n.lifetime and not n.shares]
    for a, b in combinations(placed, 2):
        if a.lifetime[0] < b.lifetime[1] and b.lifetime[0] < a.lifetime[1]:
            assert a.offset + a.size <= b.offset or b.offset + b.size <= a.offset


def check(case, chosen, apply=lambda a_pass, mod: a_pass(mod), values_only=False):
    """Whether the pipeline could be judged: TVM by itself fails on a few, or gets them wrong."""
    pipeline, target = Pipeline(case, chosen.target), target_for(chosen.target)
    with target:
        result = optimize(pipeline.mod, chosen, apply)
    if values_only:
        build = tvm.compile
    else:
        from support import properties  # it uses the package's insides

        properties.check_size(result, pipeline.mod, CASCADED_SIZE_MULTIPLE)
        _check_arena(tr.report(result).buffers if "Arena" in chosen.order else ())

        def build(result, target):
            return properties.check_builds(result, pipeline.mod, target)

    try:
        built = build(result, target)
        if built is None:
            return False
        wrong = set(differences(pipeline, built))
    except RuntimeError:
        if _wrong_without_us(pipeline, target):
            return False
        raise
    assert not wrong or wrong <= _wrong_without_us(pipeline, target), f"wrong values in {wrong}"
    return not wrong


def _end_the_process_on_a_hang():
    signal.setitimer(signal.ITIMER_PROF, _MOST_SECONDS)
    signal.alarm(5 * _MOST_SECONDS)  # a deadlock takes no CPU time


def _new_worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("fork"))


def _plain_trial(seed):
    _end_the_process_on_a_hang()
    case, chosen = drawn(seed)
    return not _wrong_without_us(Pipeline(case, chosen.target), target_for(chosen.target))


def _works_without_us(seed):
    """Asked after a crash, as TVM by itself drops some tests that guard a load or a division."""
    with _new_worker() as worker:
        try:
            return worker.submit(_plain_trial, seed).result()
        except BrokenProcessPool:
            return False


def _trial(seed, values_only):
    """The outcome, the CPU seconds, and what went wrong."""
    _end_the_process_on_a_hang()
    start, outcome, detail = time.process_time(), "failed", ""
    try:
        outcome = "passed" if check(*drawn(seed), values_only=values_only) else "not judged"
    except Exception as error:
        error = error.__cause__ or error
        place = traceback.extract_tb(error.__traceback__)[-1]
        detail = f"{type(error).__name__}: {str(error)[-200:]} ({place.filename}:{place.lineno})"
    signal.setitimer(signal.ITIMER_PROF, 0)
    signal.alarm(0)
    return outcome, time.process_time() - start, " ".join(detail.split())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1)
    parser.add_argument("--values-only", action="store_true", help="check no other property")
    arguments = parser.parse_args()
    # Strips run side by side on any machine, and idle threads do not spin.
    os.environ.update(TVM_NUM_THREADS="3", TVM_BIND_THREADS="0", TVM_THREAD_POOL_SPIN_COUNT="0")
    counts, seconds, in_a_row, worker = Counter(), 0.0, 0, None
    for done, seed in enumerate(range(arguments.first, arguments.first + arguments.count), 1):
        worker = worker or _new_worker()
        try:
            outcome, spent, detail = worker.submit(_trial, seed, arguments.values_only).result()
        except BrokenProcessPool:
            outcome = "failed" if _works_without_us(seed) else "not judged"
            spent, detail = 0, "it crashed or hung"
        counts[outcome] += 1
        seconds += spent
        in_a_row = 0 if outcome == "failed" else in_a_row + (outcome == "passed")
        if outcome != "passed":
            # Wrong code may have written outside its buffers, and the next seed would pay for it.
            worker.shutdown()
            worker = None
            case, chosen = drawn(seed)
            kinds = " ".join(step.kind for step in case.steps)
            print(
                f"seed {seed} {outcome} [{case.dtype} {chosen.target}: {kinds}] {detail}",
                flush=True,
            )
        if done % 50 == 0 or done == arguments.count:
            rate = f"{seconds / done:.2f} CPU s each"
            print(f"to seed {seed}: {dict(counts)}, {in_a_row} passed in a row, {rate}", flush=True)
    return bool(counts["failed"])


if __name__ == "__main__":
    raise SystemExit(main())
