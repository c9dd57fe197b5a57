"""Nests of quotients, remainders and offsets reach the elements that NumPy says they do."""

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st
from support.fuzz_settings import fuzz
from support.properties import check_size
from support.running import parse, run_built

import tvm_rolling as tr

SIZE = 128
HEAD = (
    f'def main(A: T.Buffer(({SIZE}, {SIZE}), "int32"), Out: T.Buffer((8, 24, 4), "int32"), '
    "n: T.int32):\n"
)
# Indices whose products need 64 bits.
LEAVES = {
    "hashed": 'T.Cast("int32", T.Cast("int64", i) * 1103515245 // 1000000007)',
    "scaled": 'T.Cast("int32", T.Cast("int64", j + n) * 2000000011 % 13)',
}


def _grown(inner):
    forms = ["({} // {})", "({} % {})", "({} + {})", "({} * {})", "(4{1} - {0})"]
    forms += ["({} // -{} * -1)", "({} % -{} * -1)"]
    by_constant = st.builds(
        str.format, st.sampled_from(forms), inner, st.sampled_from([2, 3, 4, 7, 8])
    )
    return by_constant | st.builds("({} + {})".format, inner, inner)


indices = st.sampled_from(["i", "j", "(i * 4 + j)", "(i + n)", *LEAVES])
for _ in range(4):
    indices = _grown(indices) | indices


@fuzz(10)
@given(st.lists(st.tuples(indices, indices), min_size=8, max_size=8))
def test_indices_keep_their_values(pairs):
    i, j = np.indices((24, 4), "int64")
    counters = {"i": i, "j": j, "n": 5}
    counters |= {"hashed": i * 1103515245 // 1000000007, "scaled": (j + 5) * 2000000011 % 13}
    places = {pair: eval(", ".join(pair), counters) for pair in pairs}
    pairs = [pair for pair, at in places.items() if np.min(at) >= 0 and np.max(at) < SIZE]
    assume(pairs)
    loop = " for i, j in T.grid(24, 4):\n  Out[{}, i, j] = A[{}, {}]\n"
    body = "".join(loop.format(k, *pair) for k, pair in enumerate(pairs))
    for name, text in LEAVES.items():
        body = body.replace(name, text)
    mod = parse(HEAD + body)
    data = np.arange(SIZE * SIZE, dtype="int32").reshape(SIZE, SIZE)
    result = tr.InjectRollingBuffer(auto=True)(mod)
    check_size(result, mod, 3)
    got = run_built(result, [data, np.zeros((8, 24, 4), "int32"), 5])[1]
    np.testing.assert_array_equal(got[: len(pairs)], [data[places[pair]] for pair in pairs])
