"""
Stream a corner detector without a schedule
===========================================

The Harris detector is a graph of stencils. Here it goes unscheduled into ``tvm.compile``, and a
``PassContext`` config turns it into one loop over rows.
"""

# %%
# The pipeline
# ------------
# Two gradients, their three products, a 3x3 sum of each, and the corner response.
import matplotlib.pyplot as plt
import numpy as np
import tvm
from skimage import data, feature
from tvm import te

import tvm_rolling as tr

photo = data.camera().astype("float32") / 255


def stencil(source, weights, name):
    """A 3x3 filter, without a border."""
    taps = [(i, j, float(weight)) for (i, j), weight in np.ndenumerate(weights) if weight]
    shape = [extent - 2 for extent in source.shape]
    return te.compute(shape, lambda y, x: sum(w * source[y + i, x + j] for i, j, w in taps), name)


def summed_product(a, b, name):
    product = te.compute(a.shape, lambda y, x: a[y, x] * b[y, x], name)
    return stencil(product, np.ones((3, 3)), f"sum_{name}")


sobel = np.outer([1, 2, 1], [-1, 0, 1]) / 8
image = te.placeholder(photo.shape, "float32", "image")
dx, dy = stencil(image, sobel, "dx"), stencil(image, sobel.T, "dy")
xx, xy, yy = (
    summed_product(dx, dx, "xx"),
    summed_product(dx, dy, "xy"),
    summed_product(dy, dy, "yy"),
)


def response_at(y, x):
    trace = xx[y, x] + yy[y, x]
    return xx[y, x] * yy[y, x] - xy[y, x] * xy[y, x] - 0.04 * trace * trace


response = te.compute(xx.shape, response_at, "response")
plain = tvm.IRModule.from_expr(te.create_prim_func([image, response]))

# %%
# Compile with a config
# ---------------------
# The ``with`` line is all that differs from a build without this package.
with tvm.transform.PassContext(config=tr.config(goal="memory")):
    streamed = tvm.compile(plain, "llvm")


def run(built):
    result = tvm.runtime.empty([int(extent) for extent in response.shape], "float32")
    built["main"](tvm.runtime.tensor(photo), result)
    return result.numpy()


strength = run(streamed)
np.testing.assert_allclose(strength, run(tvm.compile(plain, "llvm")), rtol=1e-4, atol=1e-7)

corners = feature.corner_peaks(strength, min_distance=6, threshold_rel=0.02) + 2
figure, axis = plt.subplots(figsize=(5.5, 5.7), layout="constrained")
axis.imshow(photo, cmap="gray")
axis.scatter(corners[:, 1], corners[:, 0], facecolors="none", edgecolors="#ff7f0e")
axis.set_title(f"{len(corners)} corners")
axis.set_axis_off()
plt.show()

# %%
# The memory saved
# ----------------
# The config ran :func:`~tvm_rolling.Optimize`. Call it yourself to see its result.
small = tr.Optimize(goal="memory")(plain)
before, after = tr.report(plain), tr.report(small)
print(after)
print(f"Before: {before.workspace_bytes:,} bytes")
assert after.workspace_bytes * 100 < before.workspace_bytes

# %%
# The generated loops
# -------------------
# In each step the gradients make one row, and the response follows two rows behind. The ``%``
# that finds a ring's slot is worked out once a row. Long lines are cut short here, and the
# vector loads are left out.
for line in small["main"].script().splitlines():
    if line.strip() and "func_attr" not in line and ": T.let[T.float32x" not in line:
        print(line if len(line) < 90 else line[:86] + " ...")
