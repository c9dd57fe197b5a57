"""A division that occurs twice stays behind the tests that guard it."""

import numpy as np
import pytest
from support.running import apply_checked, parse, run_built, same_code

import tvm_rolling as tr

SCHEDULED = """
def main(A: T.Buffer((8,), "{0}"), B: T.Buffer((8,), "{0}"), m: T.{0}):
    for i in T.unroll(8):
        A[i] = T.if_then_else(T.Cast("float32", m) != 0, T.{0}(70) {1} m, T.{0}(2))
    for i in T.parallel(8):
        if T.Cast("float32", m) != 0:
            B[i] = T.{0}(70) {1} m
"""
FUSED = """
def main(A: T.Buffer(("h", "w"), "int32"), B: T.Buffer(("h", "w"), "int32")):
    h, w = T.int32(), T.int32()
    for i in T.parallel(h * w):
        B[i // w, i % w] = A[i // w, i % w] // w
"""


@pytest.mark.parametrize("dtype", ["int32", "uint8", "int64"])
@pytest.mark.parametrize("operator", ["//", "%"])
def test_a_zero_divisor_is_not_divided_by(dtype, operator):
    result = apply_checked(tr.Optimize(), parse(SCHEDULED.format(dtype, operator)))
    for m in (0, 9) if dtype == "uint8" else (0, 9, -9):
        a, b = run_built(result, [np.ones(8, dtype), np.ones(8, dtype), m])[:2]
        divided = m and (70 // m if operator == "//" else 70 % m)
        np.testing.assert_array_equal(a, divided if m else 2)
        np.testing.assert_array_equal(b, divided if m else 1)


def test_indices_and_divisions_of_loads_stay_as_they_are():
    mod = parse(FUSED)
    assert same_code(tr.InjectRollingBuffer(auto=True)(mod), mod)
