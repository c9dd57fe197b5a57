"""`pack` gives valid, tight and repeatable offsets."""

import random
from itertools import combinations, permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tvm_rolling.arena import pack, packing, peak_live_bytes
from tvm_rolling.arena.blocks import height, renumber_time
from tvm_rolling.arena.greedy import first_fit
from tvm_rolling.arena.search import Search


def arena_size(items, offsets, alignment=1):
    """Check the packing, and return its size rounded up to the alignment."""
    assert all(type(offset) is int and offset >= 0 for offset in offsets)
    assert all(offset % alignment == 0 for offset in offsets)
    live, top = [], 0
    for (first, end, size), offset in sorted(zip(items, offsets, strict=True)):
        if size and first < end:
            live = [other for other in live if other[0] > first]
            assert all(high <= offset or offset + size <= low for _, low, high in live)
            live.append((end, offset, offset + size))
            top = max(top, offset + size)
    return top + -top % alignment


def smallest_arena(items):
    """Drop the items onto each other in every order, one of which is optimal."""

    def drop(order):
        tops = []
        for first, end, size in order:
            below = [top for a, b, top in tops if a < end and first < b]
            tops.append((first, end, max(below, default=0) + size))
        return max(top for _, _, top in tops)

    return min(map(drop, permutations(items)))


def network(count, longest_skip, seed=0):
    """Tensors that the next layer reads, and now and then a later one."""
    rng = random.Random(seed)
    skips = [rng.choice([1, rng.randint(1, longest_skip)]) for _ in range(count)]
    return [(at, at + 1 + skip, rng.randint(1000, 10**6)) for at, skip in enumerate(skips)]


def jigsaw(count, seed):
    """Cut a full arena of 4096 bytes into pieces, so that a perfect packing exists."""
    rng = random.Random(seed)
    pieces = [(0, 1000, 4096)]
    while len(pieces) < count:
        first, end, size = pieces.pop(rng.randrange(len(pieces)))
        if rng.random() < 0.5 and end - first > 1:
            cut = rng.randrange(first + 1, end)
            pieces += [(first, cut, size), (cut, end, size)]
        else:
            cut = rng.randint(0, size)
            pieces += [(first, end, cut), (first, end, size - cut)]
    return pieces


# At most 4 bytes are live at once, but no packing fits in 4.
BOUND_OUT_OF_REACH = [
    (0, 1, 2), (0, 2, 2), (1, 3, 1), (1, 4, 1), (2, 4, 1), (2, 3, 1), (3, 5, 2), (4, 5, 2),
]  # fmt: skip


def test_items_share_bytes_only_when_their_lifetimes_are_apart():
    assert pack([(0, 2, 100), (1, 3, 64), (2, 4, 100)]) == [64, 0, 64]
    assert pack([(0, 1, 10), (1, 2, 10)]) == [0, 0]
    assert pack([(0, 1, 10), (0, 1, 10)], alignment=3) == [0, 12]


def test_items_that_need_no_room_get_offset_zero():
    assert pack([]) == []
    assert pack([(0, 5, 0), (2, 2, 999), (0, 5, 64), (0, 5, 1)]) == [0, 0, 0, 64]
    assert peak_live_bytes([]) == peak_live_bytes([(2, 2, 999)]) == 0


def test_the_bound_rounds_each_size_up():
    items = [(0, 2, 1), (1, 3, 65), (2, 4, 1)]
    assert peak_live_bytes(items) == 192
    assert peak_live_bytes(items, 1) == 66


def test_numpy_arrays_and_generators():
    items = network(30, 4)
    assert pack(np.array(items, "int32"), np.int8(64)) == pack(items)
    assert pack(iter(item) for item in items) == pack(items)


def test_numbers_beyond_64_bits():
    items = [(a - 10**30, b - 10**30, size * 10**20 + 1) for a, b, size in network(40, 4)]
    assert arena_size(items, pack(items, 1)) == peak_live_bytes(items, 1)


@pytest.mark.parametrize("function", [pack, peak_live_bytes])
@pytest.mark.parametrize(
    ("items", "alignment", "error", "message"),
    [
        ([(0, 1, 1), (0, 1, -1)], 64, ValueError, "size of item 1 must be at least 0, got -1"),
        ([(3, 2, 1)], 64, ValueError, "end of item 0 must be at least 3, got 2"),
        ([(0, 1, 1.5)], 64, TypeError, "size of item 0 must be an integer, got 1.5"),
        ([(0, 1)], 64, TypeError, r"item 0 must be \(first, end, size\), got \(0, 1\)"),
        ([7], 64, TypeError, "item 0 must be"),
        ([], 0, ValueError, "alignment must be at least 1"),
        ([], True, TypeError, "alignment must be an integer"),
    ],
)
def test_bad_input(function, items, alignment, error, message):
    with pytest.raises(error, match=message):
        function(items, alignment)


@settings(deadline=None, derandomize=True, database=None, max_examples=200)
@given(
    st.lists(st.tuples(st.integers(-5, 12), st.integers(0, 8), st.integers(0, 300)), max_size=20),
    st.sampled_from([1, 3, 64]),
)
def test_any_input_gets_a_valid_packing(spans, alignment):
    items = [(first, first + length, size) for first, length, size in spans]
    assert arena_size(items, pack(items, alignment), alignment) >= peak_live_bytes(items, alignment)


def test_a_chain_reaches_the_bound_without_a_search(monkeypatch):
    monkeypatch.setattr(packing, "Search", None)
    items = [*network(5000, 1), (0, 6000, 777)]
    assert arena_size(items, pack(items), 64) == peak_live_bytes(items)


def test_rings_that_are_all_live_together_are_stacked():
    items = [(0, 1, 64 * size) for size in range(1, 2001)]
    offsets = sorted(zip(pack(items), items, strict=True))
    assert [offset + item[2] for offset, item in offsets] == [
        *(offset for offset, _ in offsets[1:]),
        peak_live_bytes(items),
    ]


@pytest.mark.parametrize(("count", "longest_skip"), [(60, 3), (300, 8), (2000, 4)])
def test_networks_come_within_two_percent(count, longest_skip):
    items = network(count, longest_skip)
    assert arena_size(items, pack(items), 64) <= 1.02 * peak_live_bytes(items)


def test_search_work_is_linear_in_the_length_of_a_network():
    def work(count):
        blocks = renumber_time(network(count, 4))
        search = Search(blocks)
        assert search.try_capacity(2 * peak_live_bytes(blocks, 1), 10**9)
        return search.work

    assert work(4000) < 5 * work(1000)


def test_perfect_packings_that_first_fit_misses_are_found():
    missed = 0
    for seed in range(10):
        items = jigsaw(80, seed)
        assert arena_size(items, pack(items, 1)) == 4096
        blocks = renumber_time(sorted(item for item in items if item[2]))
        missed += height(blocks, first_fit(blocks)) > 4096
    assert missed >= 5


def test_an_unreachable_bound_ends_the_search_early(monkeypatch):
    searches = []
    monkeypatch.setattr(packing, "Search", lambda b: searches.append(Search(b)) or searches[-1])
    assert peak_live_bytes(BOUND_OUT_OF_REACH, 1) == 4
    assert arena_size(BOUND_OUT_OF_REACH, pack(BOUND_OUT_OF_REACH, 1)) == 5
    assert 0 < sum(search.work for search in searches) < 100_000


def test_small_inputs_are_packed_optimally():
    rng = random.Random(0)
    for _ in range(40):
        items = [(*span, rng.randint(1, 9)) for span in rng.sample([*combinations(range(7), 2)], 6)]
        assert arena_size(items, pack(items, 1)) == smallest_arena(items)


def test_running_out_of_work_leaves_a_valid_packing(monkeypatch):
    monkeypatch.setattr(packing, "_WORK_BY_EXCESS", ((0.0, 1000),))
    items = jigsaw(300, 0)
    assert arena_size(items, pack(items, 1)) > 4096


def test_the_result_ignores_and_keeps_the_global_random_state():
    items = network(200, 6)
    random.seed(1)
    state = random.getstate()
    offsets = pack(items)
    assert random.getstate() == state
    random.seed(2)
    assert pack(items) == offsets
