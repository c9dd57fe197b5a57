"""A long chain of selects builds, in a loop whose length makes LLVM look for a CRC."""

import multiprocessing

import numpy as np
import pytest
import tvm
from support.instruction_sets import can_run
from support.running import parse, run_built

import tvm_rolling as tr

TARGET = tvm.target.Target({"kind": "llvm", "mcpu": "haswell"})
LARGEST = """
def main(A: T.Buffer(({rows}, 33), "float32"), B: T.Buffer((1, 1), "float32")):
    B[0, 0] = T.float32(-3.0)
    for y, x in T.grid({rows}, 33):
        B[0, 0] = T.max(B[0, 0], A[y, x])
"""


def _find_largest():
    for rows in (8, 24, 256):
        with TARGET:
            mod = tr.Optimize()(parse(LARGEST.format(rows=rows)))
        for place in [(0, 0), (rows - 1, 32)]:
            a = np.zeros((rows, 33), "float32")
            a[place] = 7
            assert run_built(mod, [a, np.zeros((1, 1), "float32")], TARGET)[1] == 7


@pytest.mark.skipif(not can_run(TARGET), reason="needs AVX2")
def test_a_maximum_over_two_short_axes_builds():
    # LLVM cannot be interrupted, so only a child process can fail in place of hanging.
    child = multiprocessing.get_context("spawn").Process(target=_find_largest)
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0
