"""Rolls programs near and past the limits, under a memory cap. Run as a script, by a test."""

import json
import resource
import sys

import tvm
from tvm import tirx

import tvm_rolling as tr
from tvm_rolling.ir import limits
from tvm_rolling.ir.notes import Notes

MEMORY_CAP = 4 << 30


def program(value, marked, loops=0):
    """Tiles of B = A, and Out[t, x] = value(B, t, x) under as many more `loops`."""
    a, b, out = (tirx.decl_buffer((64, 64), "int32", name) for name in ("A", "B", "Out"))
    t, r, c, x = (tirx.Var(name, "int32") for name in "trcx")

    def loop(var, extent, body):
        return tirx.For(var, 0, extent, tirx.ForKind.SERIAL, body)

    producer = loop(r, 31, loop(c, 64, tirx.BufferStore(b, a[t + r, c], [t + r, c])))
    consumer = loop(x, 34, tirx.BufferStore(out, value(b, t, x), [t, x]))
    for index in range(loops):
        consumer = loop(tirx.Var(f"i{index}", "int32"), 2, consumer)
    allocation = tirx.AllocBuffer(b, {"rolling_buffer_scope": marked})
    body = tirx.SeqStmt([allocation, loop(t, 34, tirx.SeqStmt([producer, consumer]))])
    return tvm.IRModule({"main": tirx.PrimFunc([a, out], body)})


def repeated(step, count):
    def value(b, t, x):
        total = b[t, x]
        for _ in range(count):
            total = step(total, b[t + 1, x])
        return total

    return value


def stencil(b, t, x):
    return sum(b[t + i, x + j] for i in range(31) for j in range(31))


def padded_stencil(b, t, x):
    def tap(y, c):
        return tirx.if_then_else(tirx.all(y >= 15, y < 49, c >= 15, c < 49), b[y, c], 0)

    return sum(tap(t + i, x + j) for i in range(31) for j in range(31))


def tangle(b, t, x):
    primes = (7, 11, 13, 17, 19, 23)
    return sum(b[t + (t * p + x * 5) % 29 % p, (x * p + t * 3) % 61 // 3] for p in primes)


PROGRAMS = {
    "stencil": (stencil, 0),
    "padded stencil": (padded_stencil, 0),
    "longest sum": (repeated(tirx.Add, limits.MAX_DEPTH - 20), 0),
    "deepest calls": (repeated(lambda a, b: tirx.if_then_else(b > 0, a, b), 150), 0),
    "deepest loops": (repeated(tirx.Add, 1), limits.MAX_NESTING - 10),
    "too long a sum": (repeated(tirx.Add, 2 * limits.MAX_DEPTH), 0),
    "too deep loops": (repeated(tirx.Add, 1), 3 * limits.MAX_NESTING),
    "too many nodes": (repeated(lambda a, _: tirx.Add(a, a), 16), 0),
    "too complex": (tangle, 0),
}


def outcome(name, marked):
    value, loops = PROGRAMS[name]
    try:
        notes = Notes(tr.InjectRollingBuffer(auto=True)(program(value, marked, loops))["main"])
    except tr.RollingError as error:
        return f"refused: {error}"
    return " ".join([*notes.remarks, *(r for n in notes.buffers.values() for r in n.reasons)])


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    limits.MAX_NODES = 100_000  # TVM itself takes long to build a function of millions
    for name in sys.argv[1:] or PROGRAMS:
        marks = (True, False) if name.startswith("too") else (True,)
        print(json.dumps([name, [outcome(name, marked) for marked in marks]]), flush=True)
