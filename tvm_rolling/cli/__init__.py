"""The ``tvm-rolling`` command."""

from .commands import main

__all__ = ["main"]
