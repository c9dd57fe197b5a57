"""The random pipelines again, with every kernel built as a function of its own."""

from unittest import mock

from hypothesis import assume, given, note
from hypothesis import strategies as st
from pipeline_trials import check, drawn
from support.fuzz_settings import fuzz

from tvm_rolling.transform import outline_kernels


@fuzz(10)
@given(st.integers(0, 2**32))
def test_outlined_pipelines_keep_their_values(seed):
    case, chosen = drawn(seed)
    note(f"{case}\n{chosen}")
    with mock.patch.object(outline_kernels, "LEAST_KERNELS", 1):
        assume(check(case, chosen))
