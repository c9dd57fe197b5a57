"""The numerical check of an optimized module against its original."""

from .check import compare

__all__ = ["compare"]
