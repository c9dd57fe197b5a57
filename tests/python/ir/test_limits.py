"""Programs within the limits roll. Past them comes a refusal or a reason, never a crash."""

import json
import subprocess
import sys

import pytest
from support import oversized
from support.tiling import blur

import tvm_rolling as tr


@pytest.fixture(scope="module")
def outcomes():
    command = [sys.executable, oversized.__file__]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=600, check=True)
    return dict(map(json.loads, output.stdout.splitlines()))


@pytest.mark.parametrize("name", [n for n in oversized.PROGRAMS if not n.startswith("too")])
def test_a_program_within_the_limits_rolls(outcomes, name):
    assert outcomes[name] == ["rolls over 't', holding 31 rows of axis 0"]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("too long a sum", "an expression more than 1500 deep"),
        ("too deep loops", "more than 160 deep"),
        ("too many nodes", "more than 100000 nodes"),
        ("too complex", "within the effort limit"),
    ],
)
def test_past_a_limit_only_a_mark_is_refused(outcomes, name, reason):
    marked, unmarked = outcomes[name]
    assert marked.startswith("refused") and reason in marked
    assert not unmarked.startswith("refused") and reason in unmarked


def test_the_recursion_limit_is_put_back():
    before = sys.getrecursionlimit()
    tr.InjectRollingBuffer()(blur()[0].mod)
    assert sys.getrecursionlimit() == before
