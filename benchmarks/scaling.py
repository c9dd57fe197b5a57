"""Shows how scratch memory grows with an image's height, and pass time with a chain's length."""

from __future__ import annotations

import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from statistics import median

import options
import tvm
from pipelines import PIPELINES, Size, chain
from tables import kibibytes, print_table, ratio
from tvm_schedules import TvmPipeline, host_target
from workload import Workload

import tvm_rolling as tr

TALLER = 10
TILE_ROWS = 3
CHECKED_SIZE = Size(192, 256)
HUGE_SIZE = Size(30720, 32768)
"""4 GB a stage: optimized, but never run."""


def scratch_cells(name: str, size: Size) -> list[str]:
    """Return the scratch memory of plain TVM, ours, and their ratio."""
    print(f"{name}, {size}", file=sys.stderr)
    pipeline = TvmPipeline(PIPELINES[name], size)
    optimized = tr.Optimize(goal="memory")(pipeline.unscheduled())
    workload = Workload(pipeline)
    workload.check(f"ours on {name} at {size}", workload.compile(optimized))
    plain, ours = (tr.report(mod).workspace_bytes for mod in (pipeline.unscheduled(), optimized))
    return [kibibytes(plain), kibibytes(ours), ratio(plain / ours) if ours else "no scratch"]


def print_scratch(names: list[str], size: Size) -> None:
    """Print each pipeline's scratch memory at two heights."""
    sizes = [size, Size(TALLER * size.height, size.width)]
    header = [f"{column}, {at}" for at in sizes for column in ("plain TVM", "ours", "ratio")]
    rows = [[name, *(cell for at in sizes for cell in scratch_cells(name, at))] for name in names]
    print_table('Scratch memory in KiB, goal="memory"', ["pipeline", *header], rows)


def pass_runs(pipeline: TvmPipeline) -> dict[str, Callable[[], tvm.IRModule]]:
    """Return a call of each pass, with its input built beforehand."""
    return {
        "Optimize": partial(tr.Optimize(), pipeline.unscheduled()),
        "InjectRollingBuffer": partial(
            tr.InjectRollingBuffer(), pipeline.tiled(TILE_ROWS, "marked")
        ),
    }


def seconds(run: Callable[[], object]) -> float:
    """Return the time of one call."""
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def peak_python_mebibytes(run: Callable[[], object]) -> float:
    """Return the peak of Python's heap during a call, which tracing makes too slow to time."""
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def pass_rows(stages: int, rounds: int) -> list[list[object]]:
    """Return a row of seconds and memory for each pass on one chain."""
    print(f"{stages} stages", file=sys.stderr)
    small, huge = (TvmPipeline(partial(chain, stages=stages), s) for s in (CHECKED_SIZE, HUGE_SIZE))
    by_size = [pass_runs(small), pass_runs(huge)]
    workload = Workload(small)
    for name, run in by_size[0].items():
        result = run()
        # CommonSubexprElim takes quadratic time, and this build is only for the check.
        with tvm.transform.PassContext(config={"tirx.disable_cse_tir": True}):
            workload.check(f"{name} on {stages} stages", workload.compile(result))
    runs = {(name, index): run for index, row in enumerate(by_size) for name, run in row.items()}
    samples = [{key: seconds(run) for key, run in runs.items()} for _ in range(rounds)]
    cells = {
        key: (median(sample[key] for sample in samples), peak_python_mebibytes(run))
        for key, run in runs.items()
    }
    return [[name, stages, *cells[name, 0], *cells[name, 1]] for name in by_size[0]]


def print_passes(lengths: list[int], rounds: int) -> None:
    """Print the cost of our passes on chains of each length."""
    header = [f"{unit}, {at}" for at in (CHECKED_SIZE, HUGE_SIZE) for unit in ("seconds", "MiB")]
    print_table(
        "Median time in our passes on a chain of 3x3 stages, and the peak of Python's heap "
        "(without what isl and TVM allocate)",
        ["pass", "stages", *header],
        [row for stages in lengths for row in pass_rows(stages, rounds)],
    )


def main() -> None:
    """Print the chosen tables."""
    parser = options.new_parser(__doc__)
    options.add_selection(parser, "--tables", ["scratch", "passes"])
    options.add_selection(parser, "--pipelines", PIPELINES)
    options.add_size(parser)
    options.add_rounds(parser, default=3)
    parser.add_argument(
        "--stages", nargs="+", type=options.positive, default=[30, 50, 500], help="chain lengths"
    )
    arguments = parser.parse_args()
    with host_target():
        if "scratch" in arguments.tables:
            print_scratch(arguments.pipelines, arguments.size)
        if "passes" in arguments.tables:
            print_passes(arguments.stages, arguments.rounds)


if __name__ == "__main__":
    main()
