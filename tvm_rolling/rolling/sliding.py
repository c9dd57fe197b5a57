"""Chooses the iterations of a producer that still run once its tiles stop repeating each other.

A store may be skipped if an earlier tile has stored the same value, which `recomputation` proves.
It is just as right to skip fewer: the rest store what they always stored. Rings are sized
afterwards, for the iterations that are kept, so all the rows that those read are still held.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..affine import polyhedra
from ..affine.polyhedra import IN, Set
from ..analysis.model import AccessModel, Use, footprint
from ..analysis.program import Loop, Site
from ..analysis.size_caps import small_condition
from ..ir.compat import Buffer

_MIXED_VECTOR = "a vector store mixes new elements with held ones"
_TOO_INTRICATE = "the bounds that would skip them are too intricate, or could overflow"


@dataclass(frozen=True)
class Slide:
    """The iterations that each store of a buffer keeps.

    Attributes
    ----------
    kept : empty if the buffer does not slide, and then `why_not` says why
    skips : whether any iteration is left out
    repeats_in : the outermost loop, if any, whose iterations still compute what they share
    """

    kept: dict[Site, Set] = field(default_factory=dict)
    skips: bool = False
    repeats_in: Loop | None = None
    why_not: str | None = None


def slide(model: AccessModel, buffer: Buffer, tiles: Sequence[Loop], depth: int) -> Slide:
    """Skip as many stores to `buffer` as small guards can, from the loop at `depth` inwards."""
    writes = [use for use in model.uses(buffer) if use.writes]
    # Each loop that is left out takes its first and last tiles out of the guards.
    for end in range(len(tiles), depth, -1):
        kept = _first_writes(writes, tiles[:end], depth)
        if kept is None:
            return Slide(why_not=_MIXED_VECTOR)
        everything = {use.site: use.relation.domain() for use in writes}
        if all(has_small_guard(model, site, kept[site], everything[site]) for site in kept):
            skips = not all(everything[site].is_subset(kept[site]) for site in kept)
            return Slide(kept, skips, tiles[end] if end < len(tiles) else None)
    return Slide(why_not=_TOO_INTRICATE)


def has_small_guard(model: AccessModel, site: Site, kept: Set, reached: Set) -> bool:
    """Whether a small condition picks the `kept` iterations of `site` from those `reached`."""
    return small_condition(model.reader(site.dims), kept.gist(reached)) is not None


def _first_writes(
    writes: Sequence[Use], tiles: Sequence[Loop], depth: int
) -> dict[Site, Set] | None:
    """The iterations of each store that lie in the first tile to write their element."""
    # The loops above `depth` enclose the ring, so each of their iterations starts afresh.
    outer = [loop.symbol for loop in tiles[:depth]]
    # tile -> the elements that it writes, and then those that no earlier tile writes
    written = polyhedra.as_parameters(footprint(writes, len(tiles)), outer)
    fresh = polyhedra.as_inputs(written.reverse().lexmin().reverse(), outer).coalesce()
    kept = {}
    for use in writes:
        # iteration of the store -> the fresh elements of its tile
        new = fresh.add_dims(IN, len(use.site.loops) - len(tiles))
        kept[use.site] = use.relation.intersect(new).domain().coalesce()
        # A held element must go through all of the stores again, or through none.
        if len(writes) > 1 and not use.relation.intersect_domain(kept[use.site]).is_subset(new):
            return None
    return kept
