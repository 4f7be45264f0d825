"""The calls that a release accepts. `python interface.py NAME` records those that the installed one documents."""

import argparse
import inspect
import json
import re
import sys
from importlib import import_module
from pathlib import Path

import mvdask
import mvdask.report
from mvdask.cli import COMMANDS
from mvdask.evaluation import Evaluation


def parameters(member):
    """Names in order, with * before one that is given only by keyword, and = after one that may be left out."""
    if not callable(member) or inspect.isclass(member) and issubclass(member, Exception):
        return []
    return [
        "*" * (item.kind == item.KEYWORD_ONLY) + name + "=" * (item.default is not item.empty)
        for name, item in inspect.signature(member).parameters.items()
        if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)
    ]


def is_own(cls, name):
    return any(name in vars(base) for base in cls.__mro__ if base.__module__.startswith("mvdask"))


def calls():
    found = {name: getattr(mvdask, name) for name in mvdask.__all__}
    classes = {name: cls for name, cls in (found | {"Evaluation": Evaluation}).items() if inspect.isclass(cls)}
    for owner, cls in classes.items():
        names = [name for name in dir(cls) if not name.startswith(("_", "set_")) and is_own(cls, name)]
        found |= {f"{owner}.{name}": getattr(cls, name) for name in names}
    found |= {f"report.{name}": getattr(mvdask.report, name) for name in mvdask.report.__all__}
    return {name: " ".join(parameters(member)) for name, member in found.items()}


def options(command):
    parser = argparse.ArgumentParser()
    import_module(f"mvdask.cli.{command}").add_arguments(parser)
    return " ".join(text for action in parser._actions for text in action.option_strings or [action.dest])


if __name__ == "__main__":
    root = Path(mvdask.__file__).parents[1]
    words = {
        word for page in [root / "README.md", *root.glob("docs/*.md")] for word in re.split(r"\W", page.read_text())
    }
    documented = {name: call for name, call in calls().items() if name.rpartition(".")[2] in words}
    record = {"calls": documented, "commands": {command: options(command) for command in COMMANDS}}
    Path(__file__).with_name(f"{sys.argv[1]}.json").write_text(json.dumps(record, indent=1) + "\n")
