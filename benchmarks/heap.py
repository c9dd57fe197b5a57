"""Asks glibc how much memory a call really allocates."""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import tvm

_FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


class _Mallinfo2(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in _FIELDS.split())


def allocated_bytes() -> int:
    """Return the bytes that malloc has handed out. Needs glibc 2.33 or later."""
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = _Mallinfo2
    info = mallinfo2()
    return int(info.uordblks + info.hblkhd)


def first_call_bytes(run: Callable[[], object]) -> int:
    """Return what a Relax VM's first call allocates: TVM's pools keep it all after the call."""

    def growth() -> int:
        before = allocated_bytes()
        run()
        return allocated_bytes() - before

    gc.collect()
    # Earlier calls must leave nothing to reuse: empty the VM's pool, and take a new thread,
    # since the pool for workspaces belongs to the thread.
    tvm.get_global_func("vm.builtin.memory_manager.clear")()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(growth).result()
