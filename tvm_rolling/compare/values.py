"""Makes test data, and finds where two results differ."""

import numpy as np
import tvm

from ..ir.compat import Buffer

Interval = tuple[int, int]

_RTOL_BY_BYTES = {1: 0.25, 2: 1e-2, 4: 1e-5, 8: 1e-12}
# NaNs that no operation produces, so they tell an element that was never written.
_POISON_BITS = {2: 0x7FDA, 4: 0x7FC5A5A5, 8: 0x7FF85A5A5A5A5A5A}


def is_float(dtype: object) -> bool:
    """Whether `dtype`, of TVM or NumPy, is a floating-point type."""
    return "float" in str(dtype)


def usual_interval(dtype: str) -> Interval:
    """The least and the greatest random integer of `dtype`, if nothing restricts it."""
    if dtype == "bool":
        return 0, 1
    if np.dtype(dtype).itemsize == 1:
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return (0, 1000) if dtype.startswith("u") else (-100, 100)


def random_array(
    rng: np.random.Generator,
    shape: tuple[int, ...],
    dtype: str,
    positive: bool,
    interval: Interval | None = None,
) -> np.ndarray:
    """Random data. `positive` floats keep a root or a logarithm from being NaN throughout."""
    if is_float(dtype):
        return np.asarray(rng.uniform(0.1 if positive else -1, 1, shape)).astype(dtype)
    low, high = interval or usual_interval(dtype)
    return np.asarray(rng.integers(low, high, shape, endpoint=True)).astype(dtype)


def poison(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """What an output holds before the call."""
    size = np.dtype(dtype).itemsize
    if is_float(dtype) and size in _POISON_BITS:
        return np.full(shape, _POISON_BITS[size], f"uint{8 * size}").view(dtype)
    if dtype == "bool":
        return random_array(rng, shape, dtype, False)
    return np.asarray(rng.integers(0, 1 << 8 * size, shape, f"uint{8 * size}")).view(dtype)


def decoy(rng: np.random.Generator, array: np.ndarray) -> np.ndarray:
    """Other data like `array`. Integers may be indices, so they are only shuffled."""
    shuffled = rng.permutation(array.ravel()).reshape(array.shape)
    if is_float(array.dtype):
        return np.asarray(shuffled * rng.uniform(0.5, 1, array.shape)).astype(array.dtype)
    return shuffled


def to_tensor(array: np.ndarray, dtype: str) -> Buffer:
    """A copy of `array`, whose last axis holds the lanes if `dtype` is a vector."""
    shape = array.shape[:-1] if "x" in dtype else array.shape
    return tvm.runtime.empty(shape, dtype).copyfrom(array)


def same_bits(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Where two arrays of one type are identical."""
    return _bits(a) == _bits(b)


def _bits(array: np.ndarray) -> np.ndarray:
    return array.view(f"uint{8 * array.itemsize}")


def _is_poison(array: np.ndarray) -> np.ndarray:
    if is_float(array.dtype) and array.itemsize in _POISON_BITS:
        return _bits(array) == _POISON_BITS[array.itemsize]
    return np.zeros(array.shape, bool)


def assert_unchanged(what: str, before: np.ndarray, after: np.ndarray) -> None:
    """Raise AssertionError if an input has been written."""
    _assert_all(same_bits(before, after), f"{what} was overwritten", before, after)


def assert_close(
    what: str, expected: np.ndarray, actual: np.ndarray, rtol: float | None, atol: float | None
) -> None:
    """Raise AssertionError if a result differs from the reference's."""
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        raise AssertionError(
            f"{what} is {actual.dtype}{list(actual.shape)}, "
            f"but the reference gives {expected.dtype}{list(expected.shape)}"
        )
    equal = same_bits(expected, actual)
    if is_float(expected.dtype) and not equal.all():
        with np.errstate(all="ignore"):
            wanted, got = expected.astype(np.float64), actual.astype(np.float64)
            rtol = _RTOL_BY_BYTES[expected.itemsize] if rtol is None else rtol
            if atol is None:
                magnitudes = np.abs(wanted[np.isfinite(wanted) & (wanted != 0)])
                atol = rtol * float(np.quantile(magnitudes, 0.9)) if magnitudes.size else 0.0
            close = np.isclose(got, wanted, rtol, atol, equal_nan=True)
        equal |= close & ~_is_poison(expected) & ~_is_poison(actual)
    _assert_all(equal, f"{what} differs from the reference", expected, actual)


def _assert_all(equal: np.ndarray, problem: str, expected: np.ndarray, actual: np.ndarray) -> None:
    if equal.all():
        return
    index = tuple(int(i) for i in np.unravel_index(np.argmin(equal), equal.shape))
    wanted, got = (
        "nothing written" if _is_poison(array)[index] else str(array[index])
        for array in (expected, actual)
    )
    raise AssertionError(
        f"{problem} in {equal.size - np.count_nonzero(equal)} of {equal.size} elements, "
        f"first at {list(index)}: expected {wanted}, got {got}"
    )
