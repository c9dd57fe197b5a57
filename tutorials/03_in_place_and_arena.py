"""
Reuse memory in place, and pack the rest
========================================

Some stages need a whole tensor, so no ring helps. :class:`~tvm_rolling.ReuseInPlace` and
:class:`~tvm_rolling.PlanArena` make such tensors share memory.
"""

# %%
# The pipeline
# ------------
# Transposes stand between its other stages.
import tempfile

import matplotlib.pyplot as plt
import tvm
from tvm import te

import tvm_rolling as tr

n = 256
image = te.placeholder((n, n), "uint8", "image")
scaled = te.compute((n, n), lambda y, x: image[y, x].astype("float32") / 255, "scaled")
smooth = te.compute((n, n - 1), lambda y, x: scaled[y, x] + scaled[y, x + 1], "smooth")
narrow = te.compute((n, n // 2), lambda y, x: smooth[y, 2 * x], "narrow")
turned = te.compute((n // 2, n), lambda y, x: narrow[x, y], "turned")
half = te.compute((n // 2, n // 2), lambda y, x: turned[y, 2 * x] + turned[y, 2 * x + 1], "half")
back = te.compute(half.shape, lambda y, x: half[x, y], "back")
flipped = te.compute(half.shape, lambda y, x: back[n // 2 - 1 - y, x], "flipped")
result = te.compute(half.shape, lambda y, x: te.abs(back[y, x] - flipped[x, y]), "result")
plain = tvm.IRModule.from_expr(te.create_prim_func([image, result]))

# %%
# In place
# --------
# A result may overwrite an operand if no write lands on an element that is still to be read.
# That holds for a stencil that looks ahead and for downsampling, but not for a transpose.
# Buffers that share memory have the same virtual id.
reused = tr.ReuseInPlace()(plain)
print(tr.report(reused))

ids = {note.name: note.virtual_id for note in tr.report(reused).buffers}
assert ids["scaled"] == ids["smooth"] == ids["narrow"] != ids["turned"] == ids["half"]

# %%
# One arena
# ---------
# What is left gets byte ranges in one allocation. Buffers that are never live together may
# overlap.
packed = tr.PlanArena()(reused)
tr.compare(plain, packed)

before, after = tr.report(plain), tr.report(packed)
print(f"TVM alone:  {before.workspace_bytes:,} bytes")
print(f"Our passes: {after.workspace_bytes:,} bytes")
assert after.workspace_bytes < before.workspace_bytes

# %%
# The memory map
# --------------
# Each box is a range of addresses, for the statements over which it is live.
with tempfile.TemporaryDirectory() as folder:
    after.plot(f"{folder}/map.png")
    picture = plt.imread(f"{folder}/map.png")

plt.figure(figsize=(10, 10 * picture.shape[0] / picture.shape[1])).add_axes((0, 0, 1, 1))
plt.imshow(picture)
plt.axis("off")
plt.show()
