"""Random pipelines run as C programs under AddressSanitizer: no access is out of bounds."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tvm
import tvm_ffi.libinfo
from hypothesis import given, reject
from hypothesis import strategies as st
from random_pipelines import Case, Pipeline, Step, cases
from support.fuzz_settings import fuzz

import tvm_rolling as tr

pytestmark = pytest.mark.skipif(shutil.which("cc") is None, reason="needs a C compiler")

INCLUDES = [*tvm_ffi.libinfo.include_paths(), Path(tvm.__file__).parent / "include"]
COMPILE = ["cc", "-w", "-fwrapv", "-fsanitize=address", *(f"-I{path}" for path in INCLUDES)]
# Every tensor and every scratch buffer is a heap block of its exact size.
CALLER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <tvm/ffi/c_api.h>

int32_t __tvm_ffi_main(void *self, void *args, int32_t count, void *result);

void TVMFFIErrorSetRaisedFromCStrParts(const char *kind, const char **parts, int32_t count) {
  for (int32_t i = 0; i < count; ++i) fputs(parts[i], stderr);
}

void *TVMBackendAllocWorkspace(int device, int id, uint64_t bytes, int code, int bits) {
  void *block;
  return posix_memalign(&block, 64, bytes) ? NULL : block;
}

int TVMBackendFreeWorkspace(int device, int id, void *block) {
  free(block);
  return 0;
}

static DLTensor tensors[] = {TENSORS};
static size_t bytes[] = {BYTES};
enum { count = sizeof bytes / sizeof *bytes };

int main(void) {
  TVMFFIAny args[count] = {0}, result = {0};
  for (int i = 0; i < count; ++i) {
    tensors[i].data = TVMBackendAllocWorkspace(0, 0, bytes[i], 0, 0);
    fread(tensors[i].data, 1, bytes[i], stdin);
    args[i].type_index = kTVMFFIDLTensorPtr;
    args[i].v_ptr = &tensors[i];
  }
  if (__tvm_ffi_main(NULL, args, count, &result)) return 1;
  for (int i = 0; i < count; ++i) fwrite(tensors[i].data, 1, bytes[i], stdout);
  return 0;
}
"""


def caller(arrays):
    def tensor(array):
        code = {"i": "kDLInt", "u": "kDLUInt", "f": "kDLFloat"}[array.dtype.kind]
        dtype, shape = f"{{{code}, {8 * array.itemsize}, 1}}", ", ".join(map(str, array.shape))
        return f"{{NULL, {{kDLCPU, 0}}, {array.ndim}, {dtype}, (int64_t[]){{{shape}}}}}"

    text = CALLER.replace("TENSORS", ", ".join(map(tensor, arrays)))
    return text.replace("BYTES", ", ".join(str(array.nbytes) for array in arrays))


def run_in_c(kernel, arrays):
    """The finished process. It prints the final bytes of all `arrays`."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.c").write_text(kernel)
        Path(folder, "main.c").write_text(caller(arrays))
        subprocess.run([*COMPILE, "main.c", "kernel.c", "-lm"], cwd=folder, check=True)
        data = b"".join(array.tobytes() for array in arrays)
        return subprocess.run(["./a.out"], cwd=folder, input=data, capture_output=True)


def c_source(mod, a_pass):
    with tvm.target.Target("c"):
        mod = a_pass(mod)
    return tvm.compile(mod, "c").mod.inspect_source()


def arguments(pipeline):
    inputs = [node.arrays[-1] for node in pipeline.inputs]
    return inputs + [np.full_like(node.arrays[-1], 77) for node in pipeline.outputs]


# Cascade alone leaves each ring a block of its own; an arena would hide a step into the next.
@fuzz(6)
@given(
    cases,
    st.sampled_from([tr.Cascade, tr.Cascade, tr.Optimize]),
    st.sampled_from(["speed", "memory"]),
    st.integers(1, 3),
)
def test_pipelines_stay_in_bounds(case, make, goal, threads):
    pipeline = Pipeline(case)
    try:
        ran = run_in_c(c_source(pipeline.mod, make(goal, threads=threads)), arguments(pipeline))
    except subprocess.CalledProcessError:
        # By itself, TVM writes invalid C for some symbolic sizes.
        with pytest.raises(subprocess.CalledProcessError):
            run_in_c(c_source(pipeline.mod, lambda mod: mod), arguments(pipeline))
        reject()
    assert ran.returncode == 0, ran.stderr.decode()
    nodes = pipeline.inputs + pipeline.outputs
    sizes = np.cumsum([node.arrays[-1].nbytes for node in nodes])
    for node, data in zip(nodes, np.split(np.frombuffer(ran.stdout, "uint8"), sizes), strict=False):
        np.testing.assert_array_equal(data.view(node.dtype), node.arrays[-1].ravel())


def test_the_sanitizer_sees_a_block_that_is_too_small():
    pipeline = Pipeline(Case("hw", {"h": 8, "w": 16}, "int32", [Step("flip"), Step("flip")]))
    kernel = c_source(pipeline.mod, tr.Cascade())
    shifted = kernel.replace("x0[", "x0[1 + ")
    assert run_in_c(kernel, arguments(pipeline)).returncode == 0
    assert b"heap-buffer-overflow" in run_in_c(shifted, arguments(pipeline)).stderr
