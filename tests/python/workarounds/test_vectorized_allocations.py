"""Each lane of a vectorized loop has its own values in a buffer that the loop allocates."""

import numpy as np
import pytest
import tvm
from support.running import MARK, apply_checked, parse, run_built
from tvm import te

import tvm_rolling as tr

ALLOCATING = """
def main(A: T.Buffer((9,), "int32"), Out: T.Buffer((8,), "int32")):
    for i in T.vectorized(8):
        B = T.alloc_buffer((2,), "int32")
        for k in range(2):
            B[k] = A[i + k] + 1
        Out[i] = B[0] * B[1]
"""


def scheduled(is_marked, lanes_overlap=True):
    a = te.placeholder((9,), "int32")
    b = te.compute((9,), lambda i: a[i] + 1, "B")
    c = te.compute((8,), lambda i: b[i] * (b[i + 1] if lanes_overlap else a[i + 1] + 1), "C")
    out = te.compute((8,), lambda i: c[i], "Out")
    sch = tvm.s_tir.Schedule(te.create_prim_func([a, out]))
    tile, _ = sch.split(sch.get_loops("Out")[0], [2, 4])
    sch.compute_at("C", tile)
    sch.compute_at("B", lanes := sch.get_loops("C")[-1])
    sch.vectorize(lanes)
    if is_marked:
        sch.annotate(sch.get_sblock("C"), MARK, 1)
    return sch.mod


@pytest.mark.parametrize("make", [tr.Optimize, tr.PlanArena, tr.ReuseInPlace])
@pytest.mark.parametrize("mod", [parse(ALLOCATING), scheduled(False)])
def test_lanes_keep_their_own_values(make, mod):
    check(apply_checked(make(), mod))


def test_an_unmarked_producer_of_a_rolled_buffer_does_too():
    check(apply_checked(tr.InjectRollingBuffer(), scheduled(True)))


@pytest.mark.parametrize("make", [tr.Optimize, tr.PlanArena, tr.ReuseInPlace])
def test_lanes_that_touch_different_elements_stay_vectorized(make):
    result = apply_checked(make(), scheduled(False, lanes_overlap=False))
    assert "T.vectorized" in result.script()
    check(result)


def check(result):
    data = np.arange(9, dtype="int32")
    got = run_built(result, [data, np.zeros(8, "int32")])[1]
    np.testing.assert_array_equal(got, (data[:-1] + 1) * (data[1:] + 1))
