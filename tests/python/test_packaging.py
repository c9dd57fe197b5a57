"""What a user meets on installing and importing the package."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def python(code, folder):
    return subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("version", ["0.14.0", "0.25.0.post1", "0.28.dev0"])
def test_an_unsupported_tvm_is_explained_at_import(version, tmp_path):
    # This TVM has nothing but its version, so any use of it before the check fails another way.
    (tmp_path / "tvm.py").write_text(f"__version__ = {version!r}\n")
    result = python(f"import sys; sys.path.insert(1, {str(ROOT)!r}); import tvm_rolling", tmp_path)
    message = result.stderr.splitlines()[-1]
    assert message.startswith("ImportError: tvm_rolling needs apache-tvm 0.26 or 0.27")
    assert version in message and "pip install" in message


def test_a_build_has_every_module_and_py_typed(tmp_path):
    sources = tmp_path / "tvm_rolling"
    shutil.copytree(ROOT / "tvm_rolling", sources, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    result = python(
        "import setuptools as s; s.setup(script_args=['build_py', '-d', 'out'])", tmp_path
    )
    assert result.returncode == 0, result.stderr
    built = tmp_path / "out" / "tvm_rolling"
    expected = {path.relative_to(sources) for path in sources.rglob("*.py")} | {Path("py.typed")}
    assert {path.relative_to(built) for path in built.rglob("*.*")} == expected
