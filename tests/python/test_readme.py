"""What the README shows is true."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_example_makes_the_ring_that_it_promises(capsys):
    (example,) = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    exec(example, {})
    assert re.search(r"rows +float32\[1080, 1916\] +ring +\[5, 1916\]", capsys.readouterr().out)


@pytest.mark.parametrize("path", sorted(set(re.findall(r"\]\((?!https?:)([^)#]+)", README))))
def test_a_link_leads_to_a_file(path):
    assert (ROOT / path).exists()


def test_every_page_of_the_manual_is_listed():
    index = (ROOT / "docs" / "index.rst").read_text(encoding="utf-8")
    pages = re.findall(r"^   (\w+)$", index, re.MULTILINE)
    assert pages
    assert [page for page in pages if f"(docs/{page}.rst)" not in README] == []
