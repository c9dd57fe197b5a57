"""A buffer that is hidden from compaction is not overwritten while it is read."""

import numpy as np
from support.running import apply_checked, parse, run_built

import tvm_rolling as tr
from tvm_rolling.workarounds.compaction import behind_views


def test_tvm_computes_no_result_in_place_of_a_hidden_buffer():
    mod = parse("""
    def main(A: T.Buffer((600,), "int32"), Out: T.Buffer((600,), "int32")):
        B = T.alloc_buffer((600,), "int32")
        C = T.alloc_buffer((600,), "int32")
        for i in range(600):
            B[i] = A[i] * 2
        for i in range(600):
            C[i] = B[599 - i] + 1
        for i in range(600):
            Out[i] = C[599 - i]
    """)
    mod["main"] = behind_views(mod["main"], [mod["main"].body.seq[0].buffer])
    a = np.arange(600, dtype="int32")
    np.testing.assert_array_equal(run_built(mod, [a, np.zeros_like(a)])[1], a * 2 + 1)


def test_a_ring_that_warms_up_does_not_share_with_the_buffer_that_it_feeds():
    """TVM takes any two symbolic sizes for equal."""
    mod = parse("""
    def main(A: T.Buffer((20, "w"), "int32"), Out: T.Buffer((16, w), "int32")):
        w = T.int32()
        B = T.alloc_buffer((20, w), "int32", annotations=MARK)
        C = T.alloc_buffer((18, w), "int32", annotations=MARK)
        D = T.alloc_buffer((16, w), "int32")
        for t in range(16):
            for r, x in T.grid(5, w):
                B[t + r, x] = A[t + r, x] * 2
            for r, x in T.grid(3, w):
                C[t + r, x] = B[t + r, x] + B[t + r + 2, x]
            for x in range(w):
                D[t, x] = C[t, x] + C[t + 2, x]
        for y, x in T.grid(16, w):
            Out[y, x] = D[15 - y, x]
    """)
    a = np.random.default_rng(0).integers(0, 99, (20, 40), "int32")
    result = apply_checked(tr.InjectRollingBuffer(), mod)
    _, out = run_built(result, [a, np.zeros((16, 40), "int32")])
    np.testing.assert_array_equal(out[::-1], 2 * (a[:-4] + 2 * a[2:-2] + a[4:]))
