"""The rewrites that a function needs for TVM to build it as it is written."""

from ..ir.compat import PrimFunc
from .flattened_divisions import shield_divisions
from .guarded_divisions import anchor_divisions
from .hoisted_branches import close_branches


def repaired(func: PrimFunc) -> PrimFunc:
    """`func` with the same meaning, out of reach of TVM's faults; itself if it is already."""
    return close_branches(anchor_divisions(shield_divisions(func)))
