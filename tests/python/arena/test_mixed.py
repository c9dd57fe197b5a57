import math
from itertools import combinations

import tvm
from hypothesis import given
from hypothesis import strategies as st
from support.fuzz_settings import fuzz
from support.memory_programs import DRAIN, checked, program

import tvm_rolling as tr
from tvm_rolling.arena.blocks import height
from tvm_rolling.arena.mixed import pack_mixed

items = st.tuples(
    st.integers(0, 6), st.integers(1, 5), st.integers(1, 200), st.sampled_from([1, 4, 12, 64])
)


@fuzz(60)
@given(st.lists(items, min_size=1, max_size=7))
def test_offsets_are_aligned_apart_and_no_higher_than_at_the_largest_alignment(listed):
    blocks = [(first, first + length, size) for first, length, size, _ in listed]
    alignments = [item[-1] for item in listed]
    offsets = pack_mixed(blocks, alignments)
    assert all(offset % n == 0 for offset, n in zip(offsets, alignments, strict=True))
    for (a, at), (b, other) in combinations(zip(blocks, offsets, strict=True), 2):
        assert a[1] <= b[0] or b[1] <= a[0] or at + a[2] <= other or other + b[2] <= at
    coarsest = math.lcm(*alignments)
    assert height(blocks, offsets) <= height(blocks, tr.pack(blocks, coarsest))


def test_plan_arena_pads_no_buffer_for_the_sake_of_another():
    body = f"""
for i in range(5):
 B[i] = T.Cast("int8", A[i])
for i in range(3):
 D[i] = T.Cast("int16", A[i + 5])
for i in range(16):
 C[i] = T.Cast("int32", B[i % 5]) + T.Cast("int32", D[i % 3])
{DRAIN}"""
    mod = program(body, B='(5,), "int8", align=1', C='(16,), "int32"', D='(3,), "int16", align=2')
    result, notes = checked(mod, tr.PlanArena())
    assert notes["C"].offset % 64 == 0 and notes["D"].offset % 2 == 0
    assert tr.report(result).workspace_bytes == 64 + 6 + 5


def test_exported_c_needs_only_words():
    body = f"for i in range(16):\n B[i % 5] = A[i]\nfor i in range(16):\n C[i] = B[i % 5]\n{DRAIN}"
    with tvm.target.Target({"kind": "c", "keys": ["cpu", "tvm_rolling_c"]}):
        result = tr.PlanArena(external=True)(program(body, B='(5,), "int32"', C='(17,), "int32"'))
    report = tr.report(result)
    assert (report.workspace_bytes, report.workspace_alignment) == (20 + 68, 4)
