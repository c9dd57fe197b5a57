"""The TIR passes, applied by themselves to a module that also has Relax functions."""

import pytest
import tvm
import tvm_ffi
from tvm import relax
from tvm.script import relax as R

import tvm_rolling as tr


def legalized_network():
    @R.function
    def main(x: R.Tensor((1, 4, 12, 12), "float32"), w: R.Tensor((4, 4, 3, 3), "float32")):
        with R.dataflow():
            first = R.nn.conv2d(x, w, padding=1)
            second = R.nn.conv2d(R.nn.relu(first), w, padding=1)
            R.output(second)
        return second

    return relax.transform.LegalizeOps()(tvm.IRModule({"main": main}))


@pytest.mark.parametrize("make_pass", [tr.Cascade, tr.PlanArena])
def test_the_result_builds_with_plain_compile(make_pass):
    plain = legalized_network()
    once = make_pass()(plain)
    assert not tvm_ffi.structural_equal(once["conv2d"].body, plain["conv2d"].body)
    tr.compare(plain, once)
    assert tvm_ffi.structural_equal(make_pass()(once), once)
