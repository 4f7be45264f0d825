"""Read a page as a notebook, so that it is plain Markdown in the repository and shows its results on the site.

A page's `python` and `sh` blocks run in order, in an empty folder. A comment on the line above a block can say
`<!-- not run -->` or `<!-- output not shown -->`.
"""

import re
from pathlib import Path

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

BLOCK = re.compile(r"(?<!<!-- not run -->\n)^```(python|sh)\n(.*?)\n```$", re.MULTILINE | re.DOTALL)
QUIET = "<!-- output not shown -->\n"
KERNEL = {"name": "python3", "display_name": "Python", "language": "python"}
PRELUDE = Path(__file__).with_name("prelude.py")


def read(page: str) -> NotebookNode:
    """Split a page into its prose and the blocks to run."""
    cells = []
    position = 0
    for block in BLOCK.finditer(page):
        language, code = block.groups()
        if not cells:
            cells.append(new_code_cell(f"%run {str(PRELUDE)!r}", metadata={"tags": ["remove-cell"]}))
        tags = ["remove-output"] if page.endswith(QUIET, 0, block.start()) else []
        if language == "python":
            cells += [new_markdown_cell(page[position : block.start()]), new_code_cell(code, metadata={"tags": tags})]
        else:
            commands = new_code_cell(f"run_commands({code!r})", metadata={"tags": ["remove-input", *tags]})
            cells += [new_markdown_cell(page[position : block.end()]), commands]
        position = block.end()
    cells.append(new_markdown_cell(page[position:]))
    return new_notebook(cells=cells, metadata={"kernelspec": KERNEL})
