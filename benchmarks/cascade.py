"""Times `Optimize()` on unscheduled image pipelines against Halide, plain TVM and a memcpy."""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import options
import tvm
from pipelines import PIPELINES, Pipeline, Size
from tables import print_table, ratio
from timing import median_milliseconds
from tvm_schedules import TvmPipeline, host_target
from workload import Workload

import tvm_rolling as tr

TILE_ROWS = 32
TITLES = {
    "plain": "plain TVM",
    "tiled": f"TVM, {TILE_ROWS}-row tiles",
    "hand": "Halide by hand",
    "adams": "Adams2019",
    "mullapudi": "Mullapudi2016",
    "hand2": "Halide by hand, 2 rows",
    "ours": "ours",
    "memcpy": "memcpy",
}
HAND_ROWS = {"hand": 1, "hand2": 2}
HALIDE = ("hand", "adams", "mullapudi")

Figures = dict[str, dict[str, float]]
"""Milliseconds by pipeline and contender."""


def copier(workload: Workload, threads: int) -> Callable[[], object]:
    """Return a call that fills the output from the input, with a share for each thread."""
    target = workload.output.reshape(-1)
    source = workload.input.reshape(-1)[: target.size]
    own, *others = zip(*(np.array_split(a, threads) for a in (target, source)), strict=True)
    pool = ThreadPoolExecutor(threads)

    def run() -> None:
        pending = [pool.submit(np.copyto, *share) for share in others]
        np.copyto(*own)
        for copy in pending:
            copy.result()

    return run


def build(
    contender: str, pipeline: Pipeline, size: Size, workload: Workload, threads: int
) -> Callable[[], object]:
    """Return a call of one contender on the workload."""
    if contender == "memcpy":
        return copier(workload, threads)
    if contender == "plain":
        return workload.run_unscheduled
    if contender == "tiled":
        return workload.compile(TvmPipeline(pipeline, size).tiled(TILE_ROWS, threads=threads))
    if contender == "ours":
        with host_target():
            optimized = tr.Optimize()(TvmPipeline(pipeline, size).unscheduled())
        return workload.compile(optimized)

    from halide_schedules import HalidePipeline  # The other contenders run without Halide.

    halide = HalidePipeline(pipeline, size)
    if contender in HAND_ROWS:
        halide.schedule_line_buffers(threads, HAND_ROWS[contender])
    else:
        halide.autoschedule(TITLES[contender], threads)
    return halide.compile(workload)


def measure(arguments: argparse.Namespace, threads: int) -> Figures:
    """Check and time the chosen contenders on the chosen pipelines."""
    if (available := tvm.runtime.num_threads()) != threads:
        raise RuntimeError(f"TVM runs {available} threads, not {threads}")
    figures = {}
    for name in arguments.pipelines:
        print(f"{name}, threads: {threads}", file=sys.stderr)
        workload = Workload(TvmPipeline(PIPELINES[name], arguments.size))
        runs = {}
        for contender in arguments.contenders:
            runs[contender] = build(contender, PIPELINES[name], arguments.size, workload, threads)
            if contender != "memcpy":
                workload.check(f"{TITLES[contender]} on {name}", runs[contender])
        figures[name] = median_milliseconds(runs, arguments.rounds)
    return figures


def measure_in_new_process(arguments: argparse.Namespace, threads: int) -> Figures:
    """Measure in a process of its own, since each runtime sizes its thread pool once."""
    os.environ.update(TVM_NUM_THREADS=str(threads), HL_NUM_THREADS=str(threads))
    # TVM keeps its scratch memory between calls. Make glibc keep Halide's, or it pays page faults.
    os.environ.update(MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(2**30))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, arguments, threads).result()


def baselines(contenders: list[str]) -> dict[str, list[str]]:
    """Return the groups of contenders whose fastest we are compared with, by label."""
    halide = [name for name in HALIDE if name in contenders]
    groups = {
        "best Halide": halide,
        "best Halide with 2 rows": [*halide, "hand2"] if "hand2" in contenders else [],
        "plain TVM": ["plain"] if "plain" in contenders else [],
    }
    return {label: group for label, group in groups.items() if group and "ours" in contenders}


def print_figures(title: str, figures: Figures, contenders: list[str]) -> None:
    """Print the times, and our speed-up over each baseline that ran."""
    speedups = {
        f"{label} / ours": [
            min(times[rival] for rival in rivals) / times["ours"] for times in figures.values()
        ]
        for label, rivals in baselines(contenders).items()
    }
    rows: list[list[object]] = [
        [name, *map(times.get, contenders), *(ratio(column[index]) for column in speedups.values())]
        for index, (name, times) in enumerate(figures.items())
    ]
    if speedups:
        blanks = [""] * len(contenders)
        rows.append(
            ["geometric mean", *blanks, *map(ratio, map(geometric_mean, speedups.values()))]
        )
        rows.append(["least", *blanks, *map(ratio, map(min, speedups.values()))])
    print_table(title, ["pipeline", *(TITLES[name] for name in contenders), *speedups], rows)


def main() -> None:
    """Print a table for each thread count."""
    parser = options.new_parser(__doc__)
    options.add_selection(parser, "--pipelines", PIPELINES)
    options.add_selection(parser, "--contenders", TITLES)
    options.add_size(parser)
    options.add_rounds(parser)
    parser.add_argument(
        "--threads", nargs="+", type=options.positive, default=[1, 2], help="thread counts"
    )
    parser.add_argument("--json", type=Path, help="also save the figures to this file")
    arguments = parser.parse_args()

    setup = {
        "size": str(arguments.size),
        "cpu": host_target().attrs["mcpu"],
        "tvm": tvm.__version__,
    }
    by_threads = {}
    for threads in arguments.threads:
        by_threads[threads] = measure_in_new_process(arguments, threads)
        described = ", ".join(f"{key} {value}" for key, value in setup.items())
        title = f"Median ms: threads {threads}, {described}"
        print_figures(title, by_threads[threads], arguments.contenders)
        if arguments.json:
            saved = {**setup, "rounds": arguments.rounds, "milliseconds_by_threads": by_threads}
            arguments.json.write_text(json.dumps(saved, indent=2) + "\n")


if __name__ == "__main__":
    main()
