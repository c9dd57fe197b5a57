"""Checks on arguments, shared by `pack` and `SymbolTable`."""

from __future__ import annotations

import operator
from typing import Any


def as_int(value: Any, what: str, minimum: int | None = None) -> int:
    """Return any kind of integer as a Python int, or raise an error that names ``what``."""
    if isinstance(value, bool):
        raise TypeError(f"{what} must be an integer, got {value!r}")
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an integer, got {value!r}") from None
    if minimum is not None and number < minimum:
        raise ValueError(f"{what} must be at least {minimum}, got {number}")
    return number


def as_key(key: Any) -> tuple[str, int, int]:
    """Return a checked ``(scope, start, end)``."""
    if not isinstance(key, tuple | list) or len(key) != 3 or not isinstance(key[0], str):
        raise TypeError(f"a key must be (scope, start, end) with a string as scope, got {key!r}")
    start = as_int(key[1], f"the start of {key}", 0)
    return str(key[0]), start, as_int(key[2], f"the end of {key}", start)


def as_shape(shape: Any, what: str) -> tuple[int | str, ...]:
    """Return a checked tuple of extents, in which strings stand for symbolic sizes."""
    if isinstance(shape, str):
        raise TypeError(f"{what} must be a sequence of extents, got {shape!r}")
    return tuple(
        extent if isinstance(extent, str) else as_int(extent, f"an extent in {what}", 0)
        for extent in shape
    )
