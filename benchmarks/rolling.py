"""Compares `InjectRollingBuffer` with `Schedule.rolling_buffer` on the same tiled schedule."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from statistics import geometric_mean

import options
import tvm
from pipelines import PIPELINES, Size
from tables import kibibytes, print_table, ratio
from timing import median_milliseconds
from tvm.s_tir import ScheduleError
from tvm_schedules import TvmPipeline, host_target
from workload import Workload, WrongResultError

import tvm_rolling as tr

PRIMITIVE = "Schedule.rolling_buffer"
CONTENDERS = ("unscheduled", "tiled", PRIMITIVE, "ours")


def measure(
    name: str, size: Size, tile_rows: int, rounds: int
) -> tuple[dict[str, float], dict[str, int]]:
    """Return milliseconds and scratch bytes by contender, without the primitive if it fails."""
    pipeline = TvmPipeline(PIPELINES[name], size)
    workload = Workload(pipeline)
    runs: dict[str, Callable[[], object]] = {}
    scratch: dict[str, int] = {}

    def enter(contender: str, mod: tvm.IRModule) -> None:
        run = workload.compile(mod)
        workload.check(f"{contender} on {name}", run)
        runs[contender], scratch[contender] = run, tr.report(mod).workspace_bytes

    with host_target():
        enter("unscheduled", pipeline.unscheduled())
        enter("tiled", pipeline.tiled(tile_rows))
        enter("ours", tr.InjectRollingBuffer()(pipeline.tiled(tile_rows, "marked")))
        try:
            enter(PRIMITIVE, pipeline.tiled(tile_rows, "primitive"))
        except ScheduleError:
            print(f"{PRIMITIVE} refuses {name}", file=sys.stderr)
        except WrongResultError as error:
            print(error, file=sys.stderr)
    return median_milliseconds(runs, rounds), scratch


def print_figures(
    title: str, figures: Mapping[str, Mapping[str, float]], show: Callable[..., str]
) -> None:
    """Print each contender's figure, then each rival's over ours."""
    rivals = CONTENDERS[:-1]
    ratios = {
        rival: {name: row[rival] / row["ours"] for name, row in figures.items() if rival in row}
        for rival in rivals
    }
    rows = [
        [
            name,
            *(show(row[contender]) if contender in row else "fails" for contender in CONTENDERS),
            *(ratio(ratios[rival][name]) if rival in row else "" for rival in rivals),
        ]
        for name, row in figures.items()
    ]
    means = [ratio(geometric_mean(column.values())) if column else "" for column in ratios.values()]
    rows.append(["geometric mean", *[""] * len(CONTENDERS), *means])
    print_table(title, ["pipeline", *CONTENDERS, *(f"{rival} / ours" for rival in rivals)], rows)


def main() -> None:
    """Print a table of times and one of memory."""
    parser = options.new_parser(__doc__)
    options.add_selection(parser, "--pipelines", ["blur", "unsharp", "harris", "chain"])
    options.add_size(parser)
    options.add_rounds(parser)
    parser.add_argument("--tile-rows", type=options.positive, default=8, help="a tile's height")
    arguments = parser.parse_args()

    times, scratch = {}, {}
    for name in arguments.pipelines:
        print(name, file=sys.stderr)
        times[name], scratch[name] = measure(
            name, arguments.size, arguments.tile_rows, arguments.rounds
        )
    setup = f"size {arguments.size}, tiles of {arguments.tile_rows} rows, one thread"
    print_figures(f"Median ms: {setup}", times, "{:.2f}".format)
    print_figures(f"Scratch memory in KiB: {setup}", scratch, kibibytes)


if __name__ == "__main__":
    main()
