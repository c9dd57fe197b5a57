"""``tvm-rolling compile``: from an ONNX file to a checked library."""

from pathlib import Path
from typing import Any

import tvm
from tvm import relax

from ..compare.check import compare, sample_inputs
from ..compare.host import why_not_runnable
from ..ir.compat import IRModule, Target
from ..pipeline import Optimize
from ..report import Report, report
from ..report.files import check_writable, replacing
from ..report.picture import check_can_draw
from ..report.summary import PEAK_MEANS
from ..report.text import quantity
from .console import CommandError, milliseconds, print_figures, quiet, step
from .onnx_import import Shapes, read_model, to_relax

_SUFFIXES = (".so", ".dylib", ".dll", ".tar")
# Differences in rounding add up over the layers of a deep network.
_FLOAT32_TOLERANCE = 1e-4


def compile_model(
    model: Path,
    output: Path,
    budget: int | None,
    goal: str,
    target: Target,
    shapes: Shapes,
    plot: Path | None,
) -> None:
    """Optimize, check, measure and write a model. Nothing is written unless all of it works."""
    _check_outputs(output, plot)
    proto = read_model(model, shapes)
    with step(f"Importing {model}"):
        mod = to_relax(proto)
    with step("Optimizing"), target:
        optimized = Optimize(goal=goal, memory_budget=budget)(mod)
    with step("Measuring memory"), target:
        stock = relax.get_pipeline("zero")(mod)
        before, after = report(stock), report(optimized)
    if budget is not None and after.peak_bytes > budget:
        raise CommandError(
            f"the model needs {quantity(after.peak_bytes)}, over the budget of {quantity(budget)}"
        )
    with step("Building"):
        built = tvm.compile(optimized, target)
    inputs, obstacle = _inputs(mod, target)
    times: list[float | None] = [None, None]
    if obstacle is None:
        with step("Checking against the unoptimized build"):
            compare(mod, optimized, target, rtol=_tolerance(mod), rounds=2)
        with step("Timing"):
            times = [_time(each, inputs) for each in (tvm.compile(stock, target), built)]
    with step(f"Writing {output}"):
        _write(built, output, after, plot)
    rows = [("before", before.peak_bytes, times[0]), ("after", after.peak_bytes, times[1])]
    print_figures("peak memory", rows)
    print(f'Before is TVM\'s "zero" pipeline.\nPeak memory is {PEAK_MEANS}.')
    if budget is not None:
        print(f"The budget is {quantity(budget)}.")
    if after.symbolic:
        print(f"Not counted, as their size depends on the data: {', '.join(after.symbolic)}.")
    print(f"Not checked: {obstacle}" if obstacle else "The results match the unoptimized build's.")


def _check_outputs(output: Path, plot: Path | None) -> None:
    if output.suffix not in _SUFFIXES:
        raise CommandError(f"cannot write {output}: its suffix must be {', '.join(_SUFFIXES)}")
    check_writable(output)
    if plot is not None:
        check_writable(plot)
        try:
            check_can_draw(plot)
        except (ImportError, ValueError) as error:
            raise CommandError(str(error)) from error


def _inputs(mod: IRModule, target: Target) -> tuple[list[Any], str | None]:
    """Data to run the model on, or else why it cannot be run."""
    if obstacle := why_not_runnable(target):
        return [], f"{obstacle}."
    try:
        return [tvm.runtime.tensor(array) for array in sample_inputs(mod)], None
    except ValueError:
        return [], "random integers are not safe inputs. Call tvm_rolling.compare with your own."


def _tolerance(mod: IRModule) -> float | None:
    """None leaves types that are coarser than float32 their own, wider tolerance."""
    return None if "float16" in str(mod["main"].ty) else _FLOAT32_TOLERANCE


def _time(built: Any, inputs: list[Any]) -> float:
    run = relax.VirtualMachine(built, tvm.cpu())["main"]
    return milliseconds(lambda: run(*inputs))


def _write(built: Any, output: Path, memory: Report, plot: Path | None) -> None:
    with replacing(output) as draft:
        try:
            with quiet():  # TVM logs an empty warning for each constant that it saves.
                built.export_library(str(draft))
        except (RuntimeError, ValueError, FileNotFoundError) as error:
            # The linker's own message is between a heading and the command line.
            lines = str(error).strip().splitlines()
            cause = (lines[1:2] or lines or ["no reason given"])[0].rpartition(": ")[2]
            raise CommandError(
                f"cannot link {output} ({cause}). Set CXX to a C++ compiler for the target, "
                "or write a .tar of object files."
            ) from error
        if plot is not None:
            memory.plot(plot)
