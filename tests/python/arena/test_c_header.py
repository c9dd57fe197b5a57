"""The header of a `SymbolTable` compiles cleanly and points at the right bytes."""

import re
import shutil
import subprocess

import pytest

from tvm_rolling.arena import SymbolTable

AWKWARD_NAMES = [
    "", "_", "__x__", "int", "class", "uint8_t", "3d", "é", "e", "卷积", "\u202e", "\ud800", "a.b",
    "a_b", "A_B", "a_b_1", "*/ x", "/*", "*", "??/", "???/\n", "x\\", "*\\\n/", "\0", "\r#error",
    "workspace", "WORKSPACE_H", "global", "GLOBAL", "int8_1", "x" * 99 + "a", "x" * 99 + "b",
]  # fmt: skip


@pytest.fixture(params=[("gcc", "c", "c99"), ("g++", "c++", "c++11")], ids=["c", "c++"])
def run(request, tmp_path):
    """Compile a body of `main` against a header that is included twice, and return its output."""
    compiler, language, standard = request.param
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")

    def compile_and_run(header, body):
        (tmp_path / "layout.h").write_text(header, encoding="ascii")
        includes = '#include <stdio.h>\n#include "layout.h"\n#include "layout.h"\n'
        (tmp_path / "main.c").write_text(f"{includes}int main(void) {{\n{body}\nreturn 0;\n}}\n")
        flags = ["-Wall", "-Wextra", "-pedantic", "-Werror", f"-std={standard}", "-x", language]
        subprocess.run([compiler, *flags, "main.c", "-o", "main"], cwd=tmp_path, check=True)
        output = subprocess.check_output([tmp_path / "main"], text=True)
        return [int(word) for word in output.split()]

    return compile_and_run


def show(*expressions):
    return "\n".join(f'printf("%ld\\n", (long)({expression}));' for expression in expressions)


def test_sizes_offsets_and_views(run):
    table = SymbolTable(32, {"global": 2048})
    table.bind("blur.x", ("global", 64, 1024))
    table.bind("tile", ("global.vtcm", 0, 96))
    table.add_view("blur.x", "loop", "float32", ("n*2", 64), (3, 64), offset=128)
    body = "static float memory[NET_WORKSPACE_SIZE / 4];\n(*net_blur_x_view(memory))[2][5] = 7;\n"
    body += show(
        "NET_WORKSPACE_SIZE",
        "NET_WORKSPACE_ALIGNMENT",
        "NET_GLOBAL_VTCM_WORKSPACE_SIZE",
        "NET_BLUR_X_OFFSET",
        "NET_BLUR_X_BYTES",
        "sizeof(net_float32_3x64_type)",
        "memory[(64 + 128) / 4 + 2 * 64 + 5]",
    )
    assert run(table.to_c_header("net"), body) == [2048, 32, 96, 64, 960, 768, 7]


def test_an_empty_table(run):
    assert run(SymbolTable().to_c_header(), show("ARENA_WORKSPACE_SIZE")) == [0]


def test_c_agrees_on_the_size_of_every_type(run):
    table = SymbolTable()
    table.bind("a", ("global", 0, 4096))
    dtypes = ["bool", "uint8", "int64", "float16", "bfloat16", "float64", "float32x4", "int4"]
    views = [
        table.add_view("a", (dtype, shape), dtype, shape)
        for dtype in [*dtypes, "float8_e4m3fn", "handle"]
        for shape in [(), (3, 5), (0, 2)]
    ]
    views = [view for view in views if view.type.nbytes]
    body = show(*(f"sizeof(*arena_{view.name}_view(0))" for view in views))
    assert run(table.to_c_header(), body) == [view.type.nbytes for view in views]


def test_awkward_buffer_scope_and_size_names(run):
    table, offsets = SymbolTable(), []
    for start, name in enumerate(AWKWARD_NAMES):
        symbol, _ = table.bind(name, (name, start, start + 1))
        view = table.add_view(name, "s", "int8", [name], [1])
        offsets += [
            f"ARENA_{symbol.upper()}_OFFSET",
            f"(char *)arena_{view.name}_view(memory) - memory",
        ]
    header = table.to_c_header()
    macros = re.findall(r"^#define (\w+)", header, re.MULTILINE)
    assert len(set(macros)) == len(macros) == 1 + 4 * len(AWKWARD_NAMES)
    expected = [start for start in range(len(AWKWARD_NAMES)) for _ in range(2)]
    assert run(header, "static char memory[64];\n" + show(*offsets)) == expected


def test_awkward_prefixes(run):
    table = SymbolTable()
    table.bind("a", ("global", 0, 8))
    table.add_view("a", "s", "int8", [8])
    header = "".join(table.to_c_header(prefix) for prefix in AWKWARD_NAMES)
    assert run(header, show("ARENA_3D_WORKSPACE_SIZE", "INT_A_BYTES", "X_A_BYTES")) == [8, 8, 8]
