"""
C code that allocates nothing
=============================

Firmware often has no heap. Here a pipeline becomes one C file and one header, and runs from a
small C program on a static array whose size the header states. You need a C compiler, ``cc``.
"""

# %%
# The pipeline
# ------------
# Three 3x3 stages. On small whole numbers they are exact, so every build must give the same result.

import numpy as np
import tvm
from tvm import te

import tvm_rolling as tr


def stage(source, name, combine):
    def element(y, x):
        return combine([source[y + dy, x + dx] for dy in range(3) for dx in range(3)])

    return te.compute([extent - 2 for extent in source.shape], element, name)


pixels = te.placeholder((48, 66), "float32", "pixels")
smooth = stage(pixels, "smooth", sum)
contrast = stage(smooth, "contrast", lambda near: 9 * near[4] - sum(near))
energy = stage(contrast, "energy", lambda near: sum(value * value for value in near))
func = te.create_prim_func([pixels, energy]).with_attr("global_symbol", "edges")
mod = tvm.IRModule({"edges": func})

# %%
# Plan the memory
# ---------------
# ``external=True`` adds a last parameter, the workspace, which holds every ring. Optimize under
# the ``c`` target, so that the loops stay scalar and the C compiler is free to vectorize them.

with tvm.target.Target("c"):
    small = tr.Optimize(goal="memory", external=True)(mod)
report = tr.report(small)
print(report)

# %%
# The kernel and its header
# -------------------------
# The header has the size and alignment of the workspace, and a typed view of each ring.

kernel = tvm.compile(small, "c").mod.inspect_source()
header = report.to_c_header("edges")
print(header)

# %%
# The caller
# ----------
# The kernel takes its arguments as ``DLTensor`` structures, and checks them. If one is wrong,
# such as a workspace that is too small or misaligned, it reports through one function, which you
# supply, and returns -1. So it needs TVM's headers, but none of its libraries.

MAIN = r"""
#include <stdio.h>
#include <tvm/ffi/c_api.h>
#include "edges.h"

int32_t __tvm_ffi_edges(void *self, void *args, int32_t count, void *result);

void TVMFFIErrorSetRaisedFromCStrParts(const char *kind, const char **parts, int32_t count) {
  fprintf(stderr, "%s: ", kind);
  for (int32_t i = 0; i < count; ++i) fputs(parts[i], stderr);
}

static _Alignas(EDGES_WORKSPACE_ALIGNMENT) uint8_t workspace[EDGES_WORKSPACE_SIZE];
static _Alignas(64) float pixels[48][66];
static _Alignas(64) float energy[42][60];

int main(void) {
  int64_t shapes[3][2] = {{48, 66}, {42, 60}, {EDGES_WORKSPACE_SIZE}};
  DLTensor tensors[3] = {
      {pixels, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shapes[0], NULL, 0},
      {energy, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shapes[1], NULL, 0},
      {workspace, {kDLCPU, 0}, 1, {kDLUInt, 8, 1}, shapes[2], NULL, 0},
  };
  TVMFFIAny args[3] = {0}, result = {0};
  for (int i = 0; i < 3; ++i) {
    args[i].type_index = kTVMFFIDLTensorPtr;
    args[i].v_ptr = &tensors[i];
  }
  if (fread(pixels, sizeof pixels, 1, stdin) != 1) return 1;
  if (__tvm_ffi_edges(NULL, args, 3, &result) != 0) return 1;
  return fwrite(energy, sizeof energy, 1, stdout) != 1;
}
"""

# %%
# Compile and run
# ---------------
# Buffers of different types may take turns in the same bytes, hence ``-fno-strict-aliasing``.
# TVM's argument checks leave some variables unused.

import subprocess
import tempfile
from pathlib import Path

import tvm_ffi.libinfo

includes = [*tvm_ffi.libinfo.include_paths(), Path(tvm.__file__).parent / "include"]
COMPILE = ["cc", "-O2", "-Wall", "-Werror", "-Wno-unused-variable", "-fno-strict-aliasing"]
COMPILE += [*(f"-isystem{path}" for path in includes), "main.c", "edges.c", "-o", "edges"]
image = np.random.default_rng(0).integers(0, 16, (48, 66)).astype("float32")


def run_in_c(folder, flags=()):
    for name, text in {"edges.c": kernel, "edges.h": header, "main.c": MAIN}.items():
        (folder / name).write_text(text)
    subprocess.run([*COMPILE, *flags], cwd=folder, check=True)
    output = subprocess.check_output(["./edges"], cwd=folder, input=image.tobytes())
    return np.frombuffer(output, "float32").reshape(42, 60)


with tempfile.TemporaryDirectory() as folder:
    from_c = run_in_c(Path(folder))

# %%
# The numbers are those of the llvm build of the original. To check the memory accesses too, pass
# ``["-fsanitize=address,undefined"]`` as ``flags``.

result = tvm.runtime.empty((42, 60), "float32")
tvm.compile(mod, "llvm")["edges"](tvm.runtime.tensor(image), result)
expected = result.numpy()
np.testing.assert_array_equal(from_c, expected)
print(f"Equal, with {report.workspace_bytes} bytes instead of {tr.report(mod).workspace_bytes}.")
