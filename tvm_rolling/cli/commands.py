"""Parses the command line, and turns each failure into one message and an exit status."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from ..errors import RollingError
from . import options
from .compile_model import compile_model
from .console import CommandError
from .demo import demo

_PROGRAM = "tvm-rolling"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{_PROGRAM}: error: {message} (see '{self.prog} --help')\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``tvm-rolling``.

    Parameters
    ----------
    argv : list of str, optional
        The arguments; by default, those of the process.

    Returns
    -------
    int
        0 on success, 1 on a failure and 130 if interrupted. Bad arguments exit with 2.
    """
    arguments = vars(_parser().parse_args(_join_units(sys.argv[1:] if argv is None else argv)))
    try:
        if arguments.pop("command") == "demo":
            demo()
        else:
            compile_model(**arguments)
    except (CommandError, RollingError, OSError) as error:
        print(f"{_PROGRAM}: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"{_PROGRAM}: interrupted", file=sys.stderr)
        return 130
    return 0


def _join_units(words: Sequence[str]) -> list[str]:
    """The shell makes two words of an unquoted ``1.5 MB``."""
    joined: list[str] = []
    for word in words:
        follows = joined[-2:-1] == ["--budget"] or "".join(joined[-1:]).startswith("--budget=")
        if follows and options.is_unit(word):
            joined[-1] += word
        else:
            joined.append(word)
    return joined


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog=_PROGRAM, description="Run pipelines and networks in less memory.")
    commands = parser.add_subparsers(dest="command", required=True)
    about = "roll a padded image pipeline, check it, and print memory and time"
    commands.add_parser("demo", help=about, description=about)
    about = "optimize an ONNX model and build it for TVM's Relax VM"
    add = commands.add_parser("compile", help=about, description=about).add_argument
    add("model", type=Path, help="an ONNX file")
    add(
        "-o",
        "--output",
        type=Path,
        required=True,
        help="a shared library, or a .tar of object files to link elsewhere",
    )
    add(
        "--budget",
        type=options.size,
        metavar="SIZE",
        help="the most memory to use, without weights, input and output: "
        "512k or 512KiB (1024s), 1.5 MB (1000s), or bytes",
    )
    add("--goal", choices=["memory", "speed"], default="memory", help="default: memory")
    add(
        "--target",
        type=options.target,
        default="host",
        help="such as 'llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a53', a TVM tag or JSON; "
        "default: this machine's CPU",
    )
    add(
        "--shape",
        type=options.shape,
        action="append",
        default=[],
        dest="shapes",
        metavar="NAME=1,3,224,224",
        help="fix the shape of an input; may be repeated",
    )
    add("--plot", type=Path, metavar="FILE", help="draw the memory map, as .png, .svg or .pdf")
    return parser
