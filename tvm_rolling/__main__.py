"""``python -m tvm_rolling``, the same as ``tvm-rolling``."""

from .cli import main

raise SystemExit(main())
