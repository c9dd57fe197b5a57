"""Command-line options that several benchmarks share."""

from __future__ import annotations

import argparse
from collections.abc import Iterable

from pipelines import Size


def new_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser whose help shows the defaults."""
    return argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )


def positive(text: str) -> int:
    """Parse a count."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def image_size(text: str) -> Size:
    """Parse HEIGHTxWIDTH."""
    return Size(*map(positive, text.split("x")))


def add_selection(parser: argparse.ArgumentParser, flag: str, names: Iterable[str]) -> None:
    """Add an option that picks some of the names, by default all."""
    choices = list(names)
    parser.add_argument(flag, nargs="+", choices=choices, default=choices, help="which to run")


def add_size(parser: argparse.ArgumentParser) -> None:
    """Add the size of the pipelines' output."""
    parser.add_argument("--size", type=image_size, default="2048x3072", help="HEIGHTxWIDTH")


def add_rounds(parser: argparse.ArgumentParser, default: int = 11) -> None:
    """Add the number of interleaved rounds."""
    parser.add_argument("--rounds", type=positive, default=default, help="rounds of timing")
