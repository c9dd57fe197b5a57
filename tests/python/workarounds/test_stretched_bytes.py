"""Products of upsampled bytes build for AVX-512, and keep every bit."""

import numpy as np
import pytest
import tvm
from support.running import apply_checked, run_function
from tvm import te

import tvm_rolling as tr

AVX512 = tvm.target.Target({"kind": "llvm", "mcpu": "skylake-avx512"})
HOST = tvm.target.Target({"kind": "llvm", "mcpu": str(tvm.target.codegen.llvm_get_system_cpu())})


@pytest.mark.parametrize(("dtype", "factor"), [("uint8", 2), ("int8", 4)])
def test_an_upsampled_filter_builds(dtype, factor):
    a = te.placeholder((8, 168 // factor + 4), dtype)

    def filtered(row, x, weight=lambda n: te.const(n, dtype)):
        return (
            row(x // factor) + row(x // factor + 2) * weight(2) + row(x // factor + 4) * weight(3)
        )

    out = te.compute((8, 168), lambda y, x: filtered(lambda i: a[y, i], x))
    with AVX512:
        result = apply_checked(tr.Optimize(), tvm.IRModule({"main": te.create_prim_func([a, out])}))
    assert "float32x16" in result.script()
    built = tvm.compile(result, AVX512)
    assert "zmm" in built.mod.inspect_source("asm")
    if tvm.target.codegen.target_has_features("avx512bw", HOST):
        # Many groups of four of these bytes are NaN, if they are read as a float.
        data = (
            np.random.default_rng(0)
            .choice([0x7F, 0xFF, 0x80, 1], list(map(int, a.shape)))
            .astype(dtype)
        )
        got = run_function(built, [data, np.zeros((8, 168), dtype)])[1]
        np.testing.assert_array_equal(got, filtered(lambda i: data[:, i], np.arange(168), int))
