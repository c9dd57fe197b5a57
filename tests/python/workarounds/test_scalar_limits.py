"""A scalar parameter that limits a counter may be the largest or the smallest of its type."""

import numpy as np
import pytest
import tvm
from support.running import apply_checked, parse, rolled, run_function

import tvm_rolling as tr
from tvm_rolling.ir.notes import Notes

ROWS = 24
IMAGE = np.random.default_rng(0).integers(-9, 9, (ROWS + 6, 8)).astype("int32")
# What each stage computes from the sum `v` of its window, in TIR and in NumPy.
FORMULAS = {
    "at most": ("T.if_then_else({row} <= n, {v}, 7)", lambda row, n, v: np.where(row <= n, v, 7)),
    "at least": ("T.Select({row} >= n, {v}, 7)", lambda row, n, v: np.where(row >= n, v, 7)),
    "above": ("T.if_then_else({row} > n, {v}, 7)", lambda row, n, v: np.where(row > n, v, 7)),
    "clamped": (
        '{v} + T.Cast("int32", T.max(T.min({row}, n), 0))',
        lambda row, n, v: v + np.maximum(np.minimum(row, n), 0),
    ),
}


def chain(formula, dtype, tiled):
    """Three stages that each read three rows."""
    lines = [f'{name} = T.alloc_buffer(({ROWS + 4}, 8), "int32")' for name in "BC"]
    lines += [f"for t in range({ROWS}):"] * tiled
    for source, target, halo in [("A", "B", 4), ("B", "C", 2), ("C", "Out", 0)]:
        y, rows = ("t + r", 1 + halo) if tiled else ("r", ROWS + halo)
        window = " + ".join(f"{source}[{y} + {k}, x]" for k in range(3))
        value = formula.format(row=f'T.Cast("{dtype}", {y})', v=window)
        nest = [f"for r, x in T.grid({rows}, 8):", f" {target}[{y}, x] = {value}"]
        lines += [" " * tiled + line for line in nest]
    buffers = f'A: T.Buffer({IMAGE.shape}, "int32"), Out: T.Buffer(({ROWS}, 8), "int32")'
    return parse("\n ".join([f"def main({buffers}, n: T.{dtype}):", *lines]))


def limits(dtype):
    ends = np.iinfo(dtype)
    return [ends.min, ends.min + 1, -1, 11, ends.max - 1, ends.max]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("tiled", [False, True], ids=["cascaded", "rolled"])
@pytest.mark.parametrize("name", FORMULAS)
def test_a_chain_with_a_limit_gets_rings_and_keeps_its_values(name, tiled, dtype):
    text, formula = FORMULAS[name]
    engine = tr.InjectRollingBuffer(auto=True) if tiled else tr.Cascade("memory")
    result = apply_checked(engine, chain(text, dtype, tiled))
    assert "ring" in {note.outcome for note in Notes(result["main"]).buffers.values()}
    built = tvm.compile(result, "llvm")
    for n in limits(dtype):
        expected = IMAGE
        for _ in range(3):
            window = expected[:-2] + expected[1:-1] + expected[2:]
            expected = formula(np.arange(len(window))[:, None], n, window)
        _, out = run_function(built, [IMAGE, np.zeros((ROWS, 8), "int32"), n])
        np.testing.assert_array_equal(out, expected, f"n = {n}")


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_function_with_nothing_to_optimize_is_repaired(dtype):
    mod = parse(f"""
    def main(Out: T.Buffer((8,), "int32"), n: T.{dtype}):
        for i in range(T.{dtype}(8)):
            Out[i] = T.if_then_else(i - 3 <= n, 1, 2) + T.if_then_else(i + 3 >= n, 10, 20)
    """)
    built, i = tvm.compile(apply_checked(tr.Optimize(), mod), "llvm"), np.arange(8)
    for n in limits(dtype):
        (out,) = run_function(built, [np.zeros(8, "int32"), n])
        expected = np.where(i - 3 <= n, 1, 2) + np.where(i + 3 >= n, 10, 20)
        np.testing.assert_array_equal(out, expected, f"n = {n}")


def test_a_loop_whose_extent_clamps_a_wide_scalar_is_no_stage():
    mod = parse("""
    def main(A: T.Buffer((32,), "int32"), Out: T.Buffer((30,), "int32"), n: T.int64):
        B = T.alloc_buffer((32,), "int32")
        for i in range(32):
            B[i] = A[i] * 2
        for i in range(T.min(n, T.int64(30))):
            Out[i] = B[i] + B[i + 2]
    """)
    result = tr.Optimize()(mod)
    assert "a 64-bit scalar limits a loop" in str(tr.report(result))
    built, a = tvm.compile(result, "llvm"), np.arange(32, dtype="int32")
    for n in (-1, 11, 2**32 + 3, 2**63 - 1):
        _, out = run_function(built, [a, np.zeros(30, "int32"), n])
        np.testing.assert_array_equal(out, np.where(np.arange(30) < n, 2 * (a[:30] + a[2:]), 0))


def test_a_wide_scalar_can_count_the_tiles_of_a_sliding_ring():
    mod = parse("""
    def main(A: T.Buffer((40,), "int32"), Out: T.Buffer((38,), "int32"), n: T.int64):
        B = T.alloc_buffer((40,), "int32", annotations=MARK)
        for t in range(n):
            for r in range(T.int64(3)):
                B[t + r] = A[t + r] * 2
            Out[t] = B[t] - B[t + 2]
    """)
    result = rolled(mod, n=20)
    assert result.stores["B"] == 22 and result.shapes["B"] == (3,)


@pytest.mark.parametrize("test", ["t >= n", "t > n", "t + 2 <= n", "t != n"])
def test_a_ring_slides_under_a_wide_limit_on_its_tiles(test):
    mod = parse(f"""
    def main(A: T.Buffer((22,), "int32"), Out: T.Buffer((20,), "int32"), n: T.int64):
        B = T.alloc_buffer((22,), "int32", annotations=MARK)
        for t in range(T.int64(20)):
            if {test}:
                for r in range(T.int64(3)):
                    B[t + r] = A[t + r] * 2
                Out[t] = B[t] - B[t + 2]
    """)
    for n in limits("int64"):
        assert rolled(mod, n=n).stores.get("B", 0) <= 22
