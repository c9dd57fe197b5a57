"""Reads sizes, shapes and targets as people type them."""

import json
import re
from argparse import ArgumentTypeError
from fractions import Fraction
from typing import Any

import tvm

from ..ir.compat import Target
from ..ir.target import host_target

_UNITS = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmg", 1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_SIZE = re.compile(r"([0-9]{1,3}(?:[,_][0-9]{3})+|[0-9]+\.?[0-9]*|\.[0-9]+)\s*([a-z]*)")


def is_unit(word: str) -> bool:
    """Whether `word` is a unit of size."""
    return bool(word) and word.lower() in _UNITS


def size(text: str) -> int:
    """Bytes. ``k`` and ``KiB`` are 1024 and ``kB`` is 1000, and so on for M and G."""
    match = _SIZE.fullmatch(text.strip().lower())
    if match is None or match[2] not in _UNITS:
        raise ArgumentTypeError(f"{text!r} is not a size such as 512k, 512KiB, 1.5 MB or 65536")
    nbytes = Fraction(re.sub("[,_]", "", match[1])) * _UNITS[match[2]]
    if _UNITS[match[2]] == 1 and nbytes.denominator != 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number of bytes; is a unit missing?")
    return int(nbytes)


def shape(text: str) -> tuple[str, tuple[int, ...]]:
    """An input's name and extents."""
    match = re.fullmatch(r"(.+)=\s*([0-9]{1,18}(?:\s*[,x]\s*[0-9]{1,18})*)\s*", text)
    extents = tuple(map(int, re.split("[,x]", match[2]))) if match else ()
    if match is None or 0 in extents:
        raise ArgumentTypeError(f"{text!r} is not a name and a shape, such as image=1,3,224,224")
    return match[1], extents


def target(text: str) -> Target:
    """An llvm target: "host", a TVM tag, JSON, or ``llvm -mtriple=... -mcpu=... -mattr=...``."""
    if text in ("host", "native"):
        return host_target()
    try:
        parsed = tvm.target.Target(_described(text.strip()))
    except (RuntimeError, TypeError, ValueError) as error:
        raise ArgumentTypeError(f"{text!r} is not a target: {last_line(error)}") from None
    if parsed.kind.name != "llvm":
        raise ArgumentTypeError(f"the target must be an llvm one, not {parsed.kind.name}")
    return parsed


def _described(text: str) -> Any:
    kind, *flags = text.split() or [""]
    if text.startswith("{"):
        config = json.loads(text)
    elif flags:
        config = {"kind": kind}
        for flag in flags:
            name, _, value = flag.lstrip("-").partition("=")
            config[name] = value.split(",") if name == "mattr" else value
    else:
        return text
    if config.get("kind") == "llvm":
        # LLVM takes a CPU that it does not know for a generic one.
        bare = tvm.target.Target({k: config[k] for k in ("kind", "mtriple") if k in config})
        cpus = tvm.get_global_func("target.llvm_get_cpu_archlist")(bare)
        if config.get("mcpu", "generic") not in ("generic", *cpus):
            raise ValueError(f"LLVM knows no CPU {config['mcpu']!r} of that architecture")
    return config


def last_line(error: BaseException) -> str:
    """The end of a message, where TVM and compilers put the cause."""
    return (str(error).strip().splitlines() or [type(error).__name__])[-1].strip()
