"""Nests of quotients, remainders and offsets reach the elements that NumPy says they do."""

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st
from support.properties import fuzz
from support.running import parse, run_built

import tvm_rolling as tr

SIZE = 128
HEAD = f'def main(A: T.Buffer(({SIZE}, {SIZE}), "int32"), Out: T.Buffer((8, 24, 4), "int32")):\n'


def _grown(inner):
    forms = st.sampled_from(["({} // {})", "({} % {})", "({} + {})", "({} * {})", "(4{1} - {0})"])
    by_constant = st.builds(str.format, forms, inner, st.sampled_from([2, 3, 4, 7, 8]))
    return by_constant | st.builds("({} + {})".format, inner, inner)


indices = st.sampled_from(["i", "j", "(i * 4 + j)"])
for _ in range(4):
    indices = _grown(indices) | indices


@fuzz(10)
@given(st.lists(st.tuples(indices, indices), min_size=8, max_size=8))
def test_indices_keep_their_values(pairs):
    counters = dict(zip("ij", np.indices((24, 4)), strict=True))
    places = {pair: eval(", ".join(pair), counters) for pair in pairs}
    pairs = [pair for pair, at in places.items() if np.min(at) >= 0 and np.max(at) < SIZE]
    assume(pairs)
    loop = " for i, j in T.grid(24, 4):\n  Out[{}, i, j] = A[{}, {}]\n"
    mod = parse(HEAD + "".join(loop.format(k, *pair) for k, pair in enumerate(pairs)))
    data = np.arange(SIZE * SIZE, dtype="int32").reshape(SIZE, SIZE)
    result = tr.InjectRollingBuffer(auto=True)(mod)
    got = run_built(result, [data, np.zeros((8, 24, 4), "int32")])[1]
    np.testing.assert_array_equal(got[: len(pairs)], [data[places[pair]] for pair in pairs])
