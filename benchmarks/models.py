"""Measures ONNX models: peak memory against TVM's "zero" pipeline, time against onnxruntime."""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import options
import tvm
from heap import first_call_bytes
from tables import kibibytes, print_table, ratio
from timing import median_milliseconds
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx
from tvm_schedules import host_target

import tvm_rolling as tr

TOLERANCE = 1e-4
"""Relative to an output's largest value."""


def load_model(path: Path) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """Return a model with its free dimensions set to 1, and random inputs for it."""
    model = onnx.load(path)
    weights = {weight.name for weight in model.graph.initializer}
    random, inputs = np.random.default_rng(0), {}
    for value in model.graph.input:
        if value.name in weights:
            continue
        tensor = value.type.tensor_type
        if tensor.elem_type != onnx.TensorProto.FLOAT:
            raise SystemExit(f"{path}: the input '{value.name}' is not float32")
        for dimension in tensor.shape.dim:
            dimension.dim_value = max(dimension.dim_value, 1)
        shape = [dimension.dim_value for dimension in tensor.shape.dim]
        inputs[value.name] = random.standard_normal(shape, np.float32)
    return model, inputs


def start_onnxruntime(model: onnx.ModelProto, threads: int) -> onnxruntime.InferenceSession:
    """Return a session with all of onnxruntime's optimizations."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.inter_op_num_threads = threads, 1
    return onnxruntime.InferenceSession(
        model.SerializeToString(), settings, providers=["CPUExecutionProvider"]
    )


def build(mod: tvm.IRModule, inputs: dict[str, np.ndarray]) -> Callable[[], object]:
    """Return a call of the module on the inputs."""
    machine = relax.VirtualMachine(tvm.compile(mod, host_target()), tvm.cpu(), memory_cfg="pooled")
    return partial(machine["main"], *map(tvm.runtime.tensor, inputs.values()))


def checked_error(name: str, run: Callable[..., tvm.Object], expected: list[np.ndarray]) -> float:
    """Return the largest relative error of the outputs, or exit if it is too large."""
    result = run()
    outputs = [result] if isinstance(result, tvm.runtime.Tensor) else list(result)
    errors = []
    for output, reference in zip(outputs, expected, strict=True):
        if tuple(output.shape) != reference.shape:
            raise SystemExit(f"{name}: an output's shape is {output.shape}, not {reference.shape}")
        wanted = reference.astype(np.float64)
        errors.append(np.abs(output.numpy() - wanted).max() / (np.abs(wanted).max() or 1))
    error = float(np.max(errors))
    if not error <= TOLERANCE:
        raise SystemExit(f"{name}: differs from onnxruntime by {error:.1e} of the largest value")
    return error


def measure(path: Path, arguments: argparse.Namespace) -> tuple[dict[str, object], ...]:
    """Return a model's cells for the memory table and for the time table, by column."""
    print(path.stem, file=sys.stderr)
    model, inputs = load_model(path)
    session = start_onnxruntime(model, arguments.threads)
    expected = session.run(None, inputs)
    mod = from_onnx(model)
    with host_target():
        zero = relax.get_pipeline("zero")(mod)
        started = time.perf_counter()
        optimized = tr.Optimize(goal=arguments.goal, threads=arguments.threads)(mod)
        optimize_seconds = time.perf_counter() - started
        zero_bytes, our_bytes = tr.report(zero).peak_bytes, tr.report(optimized).peak_bytes
    started = time.perf_counter()
    runs = {"ours": build(optimized, inputs)}
    build_seconds = time.perf_counter() - started

    memory: dict[str, object] = {
        "model": path.stem,
        "TVM zero": kibibytes(zero_bytes),
        "ours": kibibytes(our_bytes),
        "TVM zero / ours": ratio(zero_bytes / our_bytes) if our_bytes else "",
    }
    if arguments.mallinfo:
        memory["ours by mallinfo2, with outputs"] = kibibytes(first_call_bytes(runs["ours"]))
    if arguments.time_zero:
        runs["TVM zero"] = build(zero, inputs)
    errors = {
        name: checked_error(f"{name} on {path.stem}", run, expected) for name, run in runs.items()
    }
    runs["onnxruntime"] = partial(session.run, None, inputs)
    times = median_milliseconds(runs, arguments.rounds)
    return memory, {
        "model": path.stem,
        **{f"{name}, ms": value for name, value in times.items()},
        **{f"{name} / onnxruntime": ratio(times[name] / times["onnxruntime"]) for name in errors},
        "our error": f"{errors['ours']:.0e}",
        "optimize, s": optimize_seconds,
        "build, s": build_seconds,
    }


def main() -> None:
    """Print a table of memory and one of times."""
    parser = options.new_parser(__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="ONNX files with float32 inputs")
    parser.add_argument("--goal", choices=["memory", "speed"], default="memory", help="our goal")
    parser.add_argument("--threads", type=options.positive, default=1, help="for both runtimes")
    options.add_rounds(parser)
    parser.add_argument("--mallinfo", action="store_true", help="confirm our memory with glibc")
    parser.add_argument("--time-zero", action="store_true", help='also time the "zero" pipeline')
    arguments = parser.parse_args()
    if missing := [str(path) for path in arguments.models if not path.is_file()]:
        parser.error(f"no such file: {', '.join(missing)}")
    os.environ["TVM_NUM_THREADS"] = str(arguments.threads)

    setup = f'goal="{arguments.goal}", threads {arguments.threads}'
    titles = [
        f"Peak KiB of Relax storage plus workspace, without weights, input and output: {setup}",
        f"Median times: {setup}",
    ]
    tables = zip(*(measure(path, arguments) for path in arguments.models), strict=True)
    for title, rows in zip(titles, tables, strict=True):
        print_table(title, list(rows[0]), [list(row.values()) for row in rows])


if __name__ == "__main__":
    main()
