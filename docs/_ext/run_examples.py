"""Runs each code block of the class ``run``, and shows what it prints below it.

The blocks of one page share their variables. A block that raises fails the build.
"""

import io
import linecache
import sys
from contextlib import redirect_stdout
from types import ModuleType

from docutils import nodes


def run_blocks(app, doctree):
    page = ModuleType(f"examples_of_{app.env.docname}")
    sys.modules[page.__name__] = page
    for block in list(doctree.findall(nodes.literal_block)):
        if "run" not in block["classes"]:
            continue
        source, name = block.astext() + "\n", f"<{app.env.docname}.rst, line {block.line}>"
        # TVMScript reads the source of the functions that it decorates.
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(source, name, "exec"), vars(page))
        if text := printed.getvalue().strip("\n"):
            language = "python" if "T.prim_func" in text else "text"
            output = nodes.literal_block(text, text, language=language, classes=["printed"])
            block.parent.insert(block.parent.index(block) + 1, output)


def setup(app):
    app.connect("doctree-read", run_blocks)
