"""`domain_touched` gives the tightest range that it can prove, and never a smaller one."""

import pytest
from support.interpreter import evaluate
from support.running import parse
from support.tiling import blur, clamped, padded
from tvm import te, tirx

import tvm_rolling as tr
from tvm_rolling.ir.nodes import find_all

WHOLE = (0, 100)


def ends(region, values=None):
    """The first index and the end of each range."""
    return [tuple(evaluate(e, values or {}) for e in (r.min, r.min + r.extent)) for r in region]


def program(body):
    lines = "\n".join(f"  {line}" for line in body.splitlines())
    head = 'def main(A: T.Buffer((100,), "int32"), Out: T.Buffer((100,), "int32"), n: T.int32):'
    return parse(f"{head}\n for i in range(10):\n{lines}")["main"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("Out[i] = A[2 * i + 3] + A[40 - i]", (3, 41)),
        ("if 2 <= i and i < 7:\n Out[i] = A[i]", (2, 7)),
        ("if i < 2 or i > 6:\n Out[i] = 0\nelse:\n Out[i] = A[i]", (2, 7)),
        ("if not i != 4:\n Out[i] = A[i]", (4, 5)),
        ("c = T.bind(i % 4 == 3)\nif T.likely(c):\n Out[i] = A[i]", (3, 8)),
        ("Out[i] = T.if_then_else(i < 4, A[i + 10], A[i + 7])", (10, 17)),
        ("Out[i] = T.Select(i < 4, A[i + 10], 0)", (10, 20)),
        ("j = T.bind(3 * i)\nOut[i] = A[j + 1]", (1, 29)),
        ("Out[i] = A[T.min(T.max(i, 3), 5)]", (3, 6)),
        ("Out[i] = A[(i + 7) // 3]", (2, 6)),
        ("Out[i] = A[2 * i % 6 + 1]", (1, 6)),
        ("Out[i] = A[T.truncdiv(i - 5, 2) + 9]", (7, 12)),
        ("Out[i] = A[T.truncmod(i - 5, 3) + 9]", (7, 12)),
        ("Out[i] = A[(i + 1) // -3 + 9]", (5, 9)),
        ("Out[i] = A[i % -4 + 9]", (6, 10)),
        ("Out[i] = A[T.truncdiv(i - 7, -3) + 9]", (9, 12)),
        ("Out[i] = A[T.truncmod(i - 8, -4) + 9]", (6, 11)),
        ("Out[i] = A[(i << 2) + (i >> 1) + (i & 3)]", (0, 42)),
        ("Out[i] = A[T.Select(i < 5, i + 20, i)]", (5, 25)),
        ('Out[i] = A[T.Cast("int64", i) + T.int64(4)]', (4, 14)),
        ('Out[i] = A[T.Cast("int32", i > 3) + 4]', (4, 6)),
        ('Out[i] = A[T.Cast("int32", T.floor(T.Cast("float32", i) * T.float32(0.75)))]', (0, 7)),
        ("Out[T.Ramp(i, 1, 4)] = A[T.Ramp(i + 1, 2, 4)]", (1, 17)),
        ("for j in T.serial(i + 2, 20, step=5):\n Out[j] = A[j]", (2, 20)),
        ("for j in range(i):\n Out[j] = A[j + 1]", (1, 10)),
        (
            'V = T.decl_buffer((5, 8), "int32", data=A.data, elem_offset=4)\nOut[i] = V[2, 1]',
            (21, 22),
        ),
        ('V = T.decl_buffer((200,), "int16", data=A.data)\nOut[i] = V[i + 5]', (2, 8)),
        ('V = T.decl_buffer((50,), "int64", data=A.data)\nOut[i] = V[3] > 0', (6, 8)),
        (
            'with T.sblock("b"):\n V = T.match_buffer(A[i + 5 : i + 9], (4,), "int32", '
            "offset_factor=1)\n Out[i] = V[1]",
            (6, 16),
        ),
        (
            'with T.sblock("b"):\n T.where(i > 2)\n v = T.axis.spatial(100, 2 * i)\n Out[v] = A[v]',
            (6, 19),
        ),
        (
            'with T.sblock("b"):\n k = T.axis.reduce(10, i)\n with T.init():\n'
            "  Out[0] = A[k + 3]\n Out[0] += 1",
            (3, 4),
        ),
        ("if Out[i] > 0 and i > 4:\n Out[i] = A[i]", (5, 10)),
        ("if Out[i] > 0 and i > 4:\n Out[i] = 0\nelse:\n Out[i] = A[i]", (0, 10)),
        ("if Out[i] > 0 or i > 4:\n Out[i] = A[i]", (0, 10)),
        ("while Out[0] > 0:\n Out[0] = A[i]", (0, 10)),
        ("Out[i] = A[Out[i]]", WHOLE),
        ("Out[i] = A[i * i]", WHOLE),
        ("Out[i] = A[i & 5]", WHOLE),
        ("Out[i] = A[i * 1073741824 // 1073741824 + 2]", WHOLE),
        ('Out[i] = A[T.Cast("int32", T.Cast("int8", i * 30)) // 8 + 20]', WHOLE),
        (
            'Out[i] = A[T.Cast("int32", T.Cast("float32", i) * T.float32(0.7) * T.float32(10))]',
            WHOLE,
        ),
        ('Out[i] = T.call_extern("int32", "f", T.address_of(A[i]))', WHOLE),
        ('Out[i] = T.call_extern("int32", "f", A.access_ptr("r"))', WHOLE),
        ('Out[i] = T.call_extern("int32", "f", A.data)', WHOLE),
    ],
)
def test_the_range_that_is_loaded(body, expected):
    func = program(body)
    assert ends(tr.domain_touched(func.body, func.params[0], True, False)) == [expected]


def test_scalar_parameters_stay_in_the_range():
    func = program("if i < n:\n Out[i] = A[i + n]")
    region = tr.domain_touched(func.body, func.params[0])
    assert [ends(region, {func.params[2]: n}) for n in (3, 20)] == [[(3, 6)], [(20, 30)]]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("border", [padded, clamped])
def test_a_loops_body_gives_one_tiles_window(border, dtype):
    height = te.var("h", dtype)
    sch, outer = blur(height, 6, 3, border, dtype)
    loop, func = sch.get(outer), sch.mod["main"]
    region = tr.domain_touched(loop.body, func.body.block.alloc_buffers[0], True, False)
    rows = [ends(region, {func.params[0].shape[0]: 8, loop.loop_var: t}) for t in range(3)]
    assert rows == [[window, (0, 6)] for window in [(0, 4), (2, 7), (5, 8)]]


def test_a_view_that_is_asked_about_is_covered():
    func = program('V = T.decl_buffer((5, 8), "int32", data=A.data)\nOut[i] = V[2, 1] + A[0]')
    (declaration,) = find_all(func.body, tirx.DeclBuffer)
    assert ends(tr.domain_touched(func.body, declaration.buffer)) == [(0, 5), (0, 8)]


def test_an_untouched_buffer_gives_no_ranges():
    func = program("if i > 20:\n Out[i] = A[i]")
    assert tr.domain_touched(func.body, func.params[0]) == []
    func = program("Out[i] = 0")
    assert tr.domain_touched(func.body, func.params[0]) == []
    assert tr.domain_touched(func.body, func.params[1], consider_stores=False) == []


def test_bad_arguments():
    func = program("Out[i] = 0")
    with pytest.raises(ValueError, match="at least one"):
        tr.domain_touched(func.body, func.params[0], False, False)
    with pytest.raises(TypeError, match="a statement and a buffer"):
        tr.domain_touched(func.body, func.params[2])
    with pytest.raises(TypeError, match="takes a PrimFunc"):
        tr.domain_touched_access_map(func.body)


def test_the_access_map_has_loads_stores_and_both_for_each_buffer():
    func = program("Out[i + 20] = Out[i] + A[n]")
    a, out, n = func.params
    found = {
        b: [ends(r, {n: 4}) for r in rs] for b, rs in tr.domain_touched_access_map(func).items()
    }
    assert found == {a: [[(4, 5)], [], [(4, 5)]], out: [[(0, 10)], [(20, 30)], [(0, 30)]]}


@pytest.mark.parametrize("big", [-5, 2**33 + 1, 2**40])
def test_a_range_that_would_overflow_gives_way_to_the_whole_axis(big):
    func = parse("""
    def main(A: T.Buffer((100,), "int32"), Out: T.Buffer((100,), "int32"), big: T.int64):
        for t, q in T.grid(6, 2):
            y = T.bind(25 + 3 * t - q)
            if T.Cast("int64", y) * 400000000 > big:
                Out[y] = A[y]
    """)["main"]
    [(first, end)] = ends(tr.domain_touched(func.body, func.params[0]), {func.params[2]: big})
    read = [y for y in range(24, 41) if y % 3 != 2 and y * 400000000 > big]
    assert all(first <= y < end for y in read)
