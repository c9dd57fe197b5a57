"""Prints figures as Markdown tables."""

from __future__ import annotations

from collections.abc import Sequence


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a table with labels on the left and figures on the right; short rows end in blanks."""
    lines = [[*map(_cell, row), *[""] * (len(header) - len(row))] for row in [header, *rows]]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    print(f"\n{title}\n")
    for label, *figures in lines:
        cells = [label.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]
        print(f"| {' | '.join(cells)} |", flush=True)


def ratio(value: float) -> str:
    """Format a ratio."""
    return f"{value:.2f}x" if value < 100 else f"{value:.0f}x"


def kibibytes(size: int) -> str:
    """Format a number of bytes in KiB."""
    return f"{size / 1024:.0f}" if size >= 100 * 1024 else f"{size / 1024:.1f}"


def _cell(value: object) -> str:
    return f"{value:.2f}" if isinstance(value, float) else str(value)
