"""Reads an ONNX file as a Relax module whose inputs have static shapes."""

import contextlib
import importlib.util
import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..ir.compat import IRModule
from .console import CommandError
from .options import last_line

Shapes = Sequence[tuple[str, tuple[int, ...]]]


def read_model(path: Path, shapes: Shapes) -> Any:
    """The checked ONNX model in `path`, with `shapes` written into its inputs."""
    if not path.is_file():
        raise CommandError(f"{path} is not a file" if path.exists() else f"no such file: {path}")
    if importlib.util.find_spec("onnx") is None:
        raise CommandError("reading a model needs onnx. Run: pip install 'tvm-rolling[onnx]'")
    import onnx

    try:
        model = onnx.load(path)
    except Exception as error:  # protobuf and onnx have no base class in common.
        raise CommandError(f"cannot read {path} as an ONNX model: {last_line(error)}") from error
    if not model.graph.output:
        raise CommandError(f"cannot read {path} as an ONNX model: it has no graph with outputs")
    _fix_shapes(model.graph, shapes)
    return model


def to_relax(model: Any) -> IRModule:
    """`model` through TVM's importer, which prints and warns of what it then raises."""
    from tvm.relax.frontend.onnx import from_onnx

    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        return from_onnx(model)


def _fix_shapes(graph: Any, shapes: Shapes) -> None:
    weights = {weight.name for weight in graph.initializer}
    inputs = {value.name: value.type for value in graph.input if value.name not in weights}
    for name, kind in inputs.items():
        if not kind.HasField("tensor_type"):
            raise CommandError(f"the input {name!r} is not a tensor")
    named: dict[str, int] = {}
    for name, extents in shapes:
        if name not in inputs:
            raise CommandError(f"the model has no input {name!r}; it has {', '.join(inputs)}")
        _set_shape(name, inputs[name].tensor_type, extents, named)
    for name, kind in inputs.items():
        dims = kind.tensor_type.shape.dim
        for dim in dims:
            if dim.dim_param in named:
                dim.dim_value = named[dim.dim_param]
        if not kind.tensor_type.HasField("shape") or any(dim.dim_value < 1 for dim in dims):
            raise CommandError(
                f"the input {name!r} has a dimension that is not fixed. "
                f"Pass --shape {name}={_shown(dims) or '...'} with a number for each."
            )


def _set_shape(name: str, tensor: Any, extents: tuple[int, ...], named: dict[str, int]) -> None:
    """Fix the free dimensions of an input, and note in `named` those that others may share."""
    if not tensor.HasField("shape"):
        for _ in extents:
            tensor.shape.dim.add()
    dims = tensor.shape.dim
    pairs = list(zip(dims, extents, strict=False))
    if len(dims) != len(extents) or any(0 < dim.dim_value != n for dim, n in pairs):
        given = ",".join(map(str, extents))
        raise CommandError(f"the input {name!r} has the shape {_shown(dims)}, not {given}")
    for dim, extent in pairs:
        if dim.dim_param.isidentifier() and named.setdefault(dim.dim_param, extent) != extent:
            raise CommandError(
                f"the dimension {dim.dim_param!r} is given as {named[dim.dim_param]} and {extent}"
            )
        dim.dim_value = extent


def _shown(dims: Any) -> str:
    return ",".join(str(d.dim_value) if d.dim_value > 0 else d.dim_param or "?" for d in dims)
