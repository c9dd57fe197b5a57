"""What the commands print, and how they time a build."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ..errors import RollingError

_MOST_CALLS, _SECONDS = 25, 0.5


class CommandError(Exception):
    """A failure whose message is all that the user needs."""


@contextmanager
def step(doing: str) -> Iterator[None]:
    """Show progress on standard error, and turn a failure into one message."""
    print(f"{doing} ...", end="", file=sys.stderr, flush=True)
    started, outcome = time.perf_counter(), "failed"
    try:
        yield
        outcome = f"{time.perf_counter() - started:.1f} s"
    except (CommandError, RollingError):
        raise
    except Exception as error:  # TVM and its importer raise every class there is.
        cause = " ".join(str(error).split())[:400] or type(error).__name__
        raise CommandError(f"{doing[0].lower()}{doing[1:]} failed: {cause}") from error
    finally:
        print(f" {outcome}", file=sys.stderr, flush=True)


@contextmanager
def quiet() -> Iterator[None]:
    """Discard what native code writes to standard error."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as sink:
            os.dup2(sink.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def milliseconds(run: Callable[[], object]) -> float:
    """The median time of `run`, after one call that warms it up."""
    run()
    samples: list[float] = []
    while len(samples) < _MOST_CALLS and sum(samples) < _SECONDS:
        started = time.perf_counter()
        run()
        samples.append(time.perf_counter() - started)
    return 1000 * statistics.median(samples)


def print_figures(memory: str, rows: Sequence[tuple[str, int, float | None]]) -> None:
    """A table of builds, each with its bytes and, if it was run, its milliseconds."""
    width = max(len(name) for name, _, _ in rows)
    print(f"{'':{width}}  {memory:>16}  {'time':>12}")
    for name, nbytes, duration in rows:
        shown = "not run" if duration is None else f"{duration:,.2f} ms"
        print(f"{name:{width}}  {f'{nbytes / 1024:,.1f} KiB':>16}  {shown:>12}")
