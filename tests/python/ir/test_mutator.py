"""The mutator reaches every load, and keeps every statement."""

import tvm_ffi
from support.running import parse

from tvm_rolling.ir.compat import buffer_of, load_like
from tvm_rolling.ir.mutator import Editor, PyStmtExprMutator, mutator

TEXT = """
    def main(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32"), Out: T.Buffer((8,), "int32")):
        C = T.alloc_buffer((8,), "int32")
        V = T.decl_buffer((8,), "int32", data=C.data)
        assert {0}[0] > 0, "positive"
        v = T.bind({0}[{0}[1]])
        T.attr(0, "key", {0}[2])
        for i in T.serial({0}[3], 8, step=2, annotations={{"k": 1}}):
            while {0}[4] > Out[0]:
                if {0}[5] > 0:
                    V[{0}[6]] = T.if_then_else({0}[7] > 0, {0}[i], v)
                else:
                    T.call_extern("int32", "f", {0}[i])
"""


def test_a_hook_sees_the_loads_of_every_kind_of_statement():
    func = parse(TEXT.format("A"))["main"]
    a, b, _ = func.params

    @mutator
    class Swap(PyStmtExprMutator):
        def visit_buffer_load_(self, op):
            op = super().visit_buffer_load_(op)
            return load_like(op, b, list(op.indices)) if buffer_of(op).same_as(a) else op

    swapped = func.with_body(Swap().visit_stmt(func.body))
    assert tvm_ffi.structural_equal(swapped, parse(TEXT.format("B"))["main"])


def test_an_editor_sees_each_statement_after_its_children():
    seen = []

    @mutator
    class Record(Editor):
        def edit(self, original, rewritten):
            seen.append(type(original).__name__)
            return rewritten

    Record().visit_stmt(parse(TEXT.format("A"))["main"].body)
    assert seen == [
        *("AllocBuffer", "DeclBuffer", "AssertStmt", "Bind", "BufferStore", "Evaluate"),
        *("IfThenElse", "While", "For", "AttrStmt", "SeqStmt"),
    ]
