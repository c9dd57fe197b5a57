"""Interleaved colours, row pitches, transposes, signals and lone stages are vector code."""

import re

import numpy as np
import pytest
import tvm
import tvm_ffi
from loop_programs import checked, noise, planned, program, summed, window_sum

IMAGE = noise(26, 40)
BLURS = window_sum("B", "A", 24, 40) + window_sum("Out", "B", 22, 40)


@pytest.mark.parametrize(
    "column", ["x", "x // 2", "T.max(T.min(x - 1, 39), 0)"], ids=["plain", "upsampled", "clamped"]
)
def test_pixels_and_colours_share_a_vector(column):
    image, x = noise(26, 40, 3, dtype="uint8"), np.arange(40)
    body = f"""{window_sum("B", "A", 24, 40, 3)}
for y, x, c in T.grid(23, 40, 3):
    Out[y, x, c] = B[y, {column}, c] - B[y + 1, x, c]"""
    b, columns = summed(image), {"x": x, "x // 2": x // 2}.get(column, (x - 1).clip(0))
    result = checked(body, {"A": image}, {"Out": b[:-1, columns] - b[1:]}, {"B": b})
    assert np.prod(result.rings["B"]) == 2 * 40 * 3
    assert result.lanes == {"B": 16, "Out": 16}


def strided(shape, strides):
    """A view of 64-byte aligned memory that holds -1, and that memory."""
    block = np.from_dlpack(tvm.runtime.tensor(np.full(2000, -1, "int32")))
    return np.ndarray(shape, "int32", block, 0, [4 * stride for stride in strides]), block


def pitched(source, target):
    """Two blurs, whose arguments have the strides in the texts `source` and `target`."""
    head = "".join(f"{name} = T.int32()\n" for name in "pqr" if name in source + target)
    head += f'A = T.match_buffer(a, (26, 40), "int32", strides=({source}))\n'
    head += f'Out = T.match_buffer(out, (22, 40), "int32", strides=({target}))\n'
    return program(head + BLURS, {"a": "T.handle", "out": "T.handle"}, B=summed(IMAGE))


def run_pitched(mod, source, target):
    (a, _), (out, block) = strided((26, 40), source), strided((22, 40), target)
    a[...] = IMAGE
    tvm.compile(mod, "llvm")["main"](*map(tvm_ffi.from_dlpack, (a, out)))
    return out, block


@pytest.mark.parametrize(("source", "target"), [("48, 1", "43, 1"), ("p, 1", "q, 1")])
def test_arguments_with_a_row_pitch_stream(source, target):
    result = planned(pitched(source, target), "speed", threads=2)
    assert set(result.rings) == {"B"} and result.lanes == {"B": 4, "Out": 4}
    out, block = run_pitched(result.mod, (48, 1), (43, 1))
    np.testing.assert_array_equal(out, summed(summed(IMAGE)))
    out[...] = -1
    assert (block == -1).all()


def test_an_output_may_be_in_column_order():
    out, _ = run_pitched(planned(pitched("48, 1", "q, r")).mod, (48, 1), (1, 22))
    np.testing.assert_array_equal(out, summed(summed(IMAGE)))


def test_an_output_whose_rows_overlap_keeps_its_order_of_stores():
    mod = pitched("48, 1", "30, 1")
    result = planned(mod, "speed", threads=2)
    assert "Out" not in result.kernels
    got, wanted = (run_pitched(each, (48, 1), (30, 1))[1] for each in (result.mod, mod))
    np.testing.assert_array_equal(got, wanted)


def test_a_symbolic_pitch_that_makes_rows_overlap_is_refused_when_the_code_runs():
    with pytest.raises(ValueError, match="the rows of 'Out' must not overlap"):
        run_pitched(planned(pitched("48, 1", "q, 1")).mod, (48, 1), (39, 1))


@pytest.mark.parametrize("dtype", ["int32", "uint8"])
def test_a_transpose_turns_tiles_round_in_registers(dtype):
    image = noise(37, 50, dtype=dtype)
    body = "for y, x in T.grid(50, 37):\n    Out[y, x] = A[x, y]"
    result = checked(body, {"A": image}, {"Out": image.T.copy()}, goal="speed")
    assert result.lanes["Out"] == 16 // image.itemsize
    assert re.search(r"A\[[^\]]*(:|Ramp)", result.mod.script()), "its loads are vectors too"


@pytest.mark.parametrize("goal", ["memory", "speed"])
def test_a_signal_slides_without_a_modulo(goal):
    signal = noise(5004)
    body = window_sum("B", "A", 5002) + window_sum("Out", "B", 5000)
    arrays = {"A": signal}, {"Out": summed(summed(signal))}, {"B": summed(signal)}
    result = checked(body, *arrays, goal=goal)
    assert result.rings["B"][0] < (32 if goal == "memory" else 1100)
    assert result.lanes == {"B": 4, "Out": 4} and not re.search("%|truncmod", result.mod.script())


def test_a_long_filter_takes_one_vector_a_step_when_memory_is_the_goal():
    signal, taps = noise(5033, dtype="int32") % 9, noise(32, dtype="int32") % 9
    body = """
for x in range(5002):
    B[x] = 0
    for k in range(32):
        B[x] = B[x] + A[x + k] * Taps[k]
for x in range(5000):
    Out[x] = B[x] + B[x + 1] + B[x + 2]"""
    b = np.correlate(signal, taps)
    result = checked(body, {"A": signal, "Taps": taps}, {"Out": summed(b)}, {"B": b}, goal="memory")
    assert result.lanes["B"] == 4 and result.rings["B"][0] <= 2 + 2 * 4


@pytest.mark.parametrize(("dtype", "vectors"), [("float32", 4), ("int32", 1)])
def test_only_a_long_sum_of_floats_takes_several_vectors_together(dtype, vectors):
    image, window = noise(12, 133, dtype=dtype), list(np.ndindex(5, 6))
    terms = " + ".join(f"A[y + {i}, x + {j}]" for i, j in window)
    body = f"for y, x in T.grid(8, 128):\n    Out[y, x] = {terms}"
    expected = sum(image[i : i + 8, j : j + 128] for i, j in window)
    result = checked(body, {"A": image}, {"Out": expected}, goal="memory")
    assert len(re.findall(r"Out\w*\[.*\] = ", result.mod.script())) == vectors


def test_a_lone_stage_is_vectorized_and_gets_threads():
    body = window_sum("Out", "A", 24, 40)
    result = checked(body, {"A": IMAGE}, {"Out": summed(IMAGE)}, goal="speed", threads=2)
    assert result.lanes == {"Out": 4} and "T.parallel" in result.mod.script()
