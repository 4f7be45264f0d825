"""The directive `command-help`: a section for each command, with what its `--help` prints."""

import argparse
from functools import partial
from importlib import import_module

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from mvdask.cli import COMMANDS

WIDTH = 100


def help_text(name: str) -> str:
    parser = argparse.ArgumentParser(f"mvdask {name}", formatter_class=partial(argparse.HelpFormatter, width=WIDTH))
    import_module(f"mvdask.cli.{name}").add_arguments(parser)
    return parser.format_help()


class CommandHelp(SphinxDirective):
    def run(self) -> list[nodes.Node]:
        self.env.note_reread()
        return [
            nodes.section(
                "",
                nodes.title(text=name),
                nodes.paragraph(text=f"{summary[0].upper()}{summary[1:]}."),
                nodes.literal_block(text=help_text(name), language="text"),
                ids=[name],
            )
            for name, summary in COMMANDS.items()
        ]


def setup(app: Sphinx) -> None:
    app.add_directive("command-help", CommandHelp)
