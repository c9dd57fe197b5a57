"""What a user meets on installing and importing the package."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def python(code, folder):
    return subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)


def assert_explained(version, prepare, folder):
    code = f"import sys; sys.path.insert(1, {str(ROOT)!r}); {prepare}; import tvm_rolling"
    message = python(code, folder).stderr.splitlines()[-1]
    assert message.startswith("ImportError: tvm_rolling needs apache-tvm 0.26 or 0.27")
    assert version in message and "pip install" in message


def test_a_newer_tvm_is_explained_at_import(tmp_path):
    assert_explained("0.28.dev0", "import tvm; tvm.__version__ = '0.28.dev0'", tmp_path)


def test_an_older_tvm_is_explained_before_any_of_it_is_used(tmp_path):
    (tmp_path / "tvm.py").write_text("__version__ = '0.14.0'\n")
    assert_explained("0.14.0", "import tvm", tmp_path)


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
