"""What the passes need to know about the machine that a function is built for."""

from dataclasses import dataclass

import tvm

from .compat import PrimFunc, Target

_PORTABLE_VECTOR_BYTES = 16


@dataclass(frozen=True)
class Machine:
    """A CPU. `vector_bytes` is zero where vector code cannot be compiled."""

    vector_bytes: int
    registers: int


def target_of(func: PrimFunc) -> Target:
    """The function's own target, else the current one, else portable llvm."""
    return func.attrs.get("target") or tvm.target.Target.current() or tvm.target.Target("llvm")


def is_cpu(target: Target) -> bool:
    """Whether `target` is one that the passes generate code for."""
    return target.kind.name in ("llvm", "c")


def machine_of(target: Target) -> Machine:
    """The vector unit of a CPU `target`."""
    config = tvm.transform.PassContext.current().config
    if target.kind.name == "c" or config.get("tirx.disable_vectorize", False):
        return Machine(0, 16)
    features = tvm.get_global_func("target.llvm_get_cpu_features")(target)
    if "avx512f" in features:
        return Machine(64, 32)
    triple = str(target.attrs.get("mtriple", "") or _system("triple"))
    if triple.startswith(("aarch64", "arm64")):
        return Machine(_PORTABLE_VECTOR_BYTES, 32)
    return Machine(32 if "avx" in features else _PORTABLE_VECTOR_BYTES, 16)


def _system(what: str) -> str:
    return str(tvm.get_global_func(f"target.llvm_get_system_{what}")())


def host_target() -> Target:
    """llvm, for the CPU that this process runs on."""
    return tvm.target.Target({"kind": "llvm", "mcpu": _system("cpu")})


def runtime_threads() -> int:
    """The size of TVM's thread pool."""
    return int(tvm.get_global_func("runtime.NumThreads")())
