"""Everything that differs between TVM versions, and small tools to read and build TIR."""

import tvm

RELEASE = ".".join(tvm.__version__.split(".")[:2])
if RELEASE not in ("0.26", "0.27"):
    raise ImportError(
        f"tvm_rolling needs apache-tvm 0.26 or 0.27, but {tvm.__version__} is installed. "
        "Run: pip install 'apache-tvm>=0.26,<0.28'"
    )
