"""What runs in each page's kernel before its first block."""

import os
import runpy
import shlex
from contextlib import ExitStack

import pandas
from IPython import get_ipython
from matplotlib.axes import Axes
from matplotlib_inline.backend_inline import set_matplotlib_formats

import mvdask
from mvdask.cli import main


def run_commands(block: str) -> None:
    """Run a block of commands in this process, which spares each of them its imports."""
    for line in block.replace("\\\n", " ").splitlines():
        match shlex.split(line, comments=True):
            case ["cd", folder]:
                os.chdir(folder)
            case ["mvdask", *arguments]:
                if main(arguments):
                    raise RuntimeError(f"This command failed: {line}")
            case ["python", script]:
                runpy.run_path(script, run_name="__main__")
            case _:
                raise ValueError(f"The site cannot run {line!r}. Put <!-- not run --> above its block.")


pandas.set_option("display.float_format", "{:.3f}".format, "display.width", 100, "display.max_columns", 12)
set_matplotlib_formats("retina")
whole_page = ExitStack()
whole_page.enter_context(mvdask.settings(progress=False))
# A block that ends by drawing shows the figure, and not also the name of its axes.
get_ipython().display_formatter.ipython_display_formatter.for_type(Axes, lambda axes: None)
