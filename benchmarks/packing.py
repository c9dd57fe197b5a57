"""Compares `pack` with largest-first first fit on a folder of allocation problems.

Each CSV file has the columns ``id,lower,upper,size``, for a buffer live in ``[lower, upper)``, as
in the benchmarks of google/minimalloc. Ratios are the arena's size over the peak of live bytes.

    python benchmarks/packing.py FOLDER
"""

from __future__ import annotations

import argparse
import csv
import time
from itertools import combinations
from pathlib import Path
from statistics import mean

from tvm_rolling.arena import pack, peak_live_bytes

Item = tuple[int, int, int]


def read_items(path: Path) -> list[Item]:
    """Return the buffers of one problem."""
    with path.open(newline="") as file:
        rows = csv.DictReader(file)
        return [(int(row["lower"]), int(row["upper"]), int(row["size"])) for row in rows]


def live_together(one: Item, other: Item) -> bool:
    """Tell whether two lifetimes intersect."""
    return max(one[0], other[0]) < min(one[1], other[1])


def first_fit(items: list[Item], alignment: int) -> list[int]:
    """Return the baseline's offsets: largest first, each into the lowest gap that holds it."""
    offsets: dict[int, int] = {}
    for index in sorted(range(len(items)), key=lambda index: -items[index][2]):
        obstacles = sorted(
            (start, start + items[other][2])
            for other, start in offsets.items()
            if live_together(items[index], items[other])
        )
        offset = 0
        for start, end in obstacles:
            if offset + items[index][2] <= start:
                break
            offset = max(offset, end + -end % alignment)
        offsets[index] = offset
    return [offsets[index] for index in range(len(items))]


def checked_ratio(items: list[Item], offsets: list[int], alignment: int) -> float:
    """Return the arena's size over the bound, or exit if the packing is invalid."""
    if any(offset < 0 or offset % alignment for offset in offsets):
        raise SystemExit("an offset is negative or misaligned")
    placed = list(zip(items, offsets, strict=True))
    for (one, start), (other, other_start) in combinations(placed, 2):
        shared = min(start + one[2], other_start + other[2]) - max(start, other_start)
        if shared > 0 and live_together(one, other):
            raise SystemExit(f"{one} at {start} overlaps {other} at {other_start}")
    top = max((start + size for (first, end, size), start in placed if first < end), default=0)
    bound = peak_live_bytes(items, alignment)
    return (top + -top % alignment) / bound if bound else 1.0


def main() -> None:
    """Print a row for each problem, and the means."""
    parser = argparse.ArgumentParser(description="Compare pack with first fit.")
    parser.add_argument("folder", type=Path, help="holds the problems as CSV files")
    parser.add_argument("--alignment", type=int, default=64)
    arguments = parser.parse_args()
    paths, alignment = sorted(arguments.folder.glob("*.csv")), arguments.alignment
    if not paths:
        parser.error(f"no CSV files in {arguments.folder}")

    row = "{:<16}{:>6}{:>11.3f}{:>8.3f}{:>9.2f}".format
    print(f"{'instance':<16}{'items':>6}{'first fit':>11}{'pack':>8}{'seconds':>9}")
    results = []
    for path in paths:
        items = read_items(path)
        baseline = checked_ratio(items, first_fit(items, alignment), alignment)
        started = time.perf_counter()
        offsets = pack(items, alignment)
        seconds = time.perf_counter() - started
        results.append((baseline, checked_ratio(items, offsets, alignment), seconds))
        print(row(path.stem, len(items), *results[-1]), flush=True)
    print(row("mean", "", *map(mean, zip(*results, strict=True))))


if __name__ == "__main__":
    main()
