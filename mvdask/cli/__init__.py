"""The `mvdask` command. Each subcommand is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import gc
import re
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from mvdask import __version__
from mvdask.cli.terminal import prepare_streams, with_flags
from mvdask.errors import MvdaskError, is_s3_error

COMMANDS = {
    "demo": "simulate a study and analyse it",
    "check": "list every problem in a study's files",
    "ingest": "turn a study's files into a cohort store",
    "info": "describe a cohort store or a saved model",
    "plan": "show what a job would need, without reading the data",
    "fit": "fit a model to a cohort",
    "evaluate": "measure a model by repeated nested cross-validation",
    "scan": "evaluate many outcomes on one cohort",
    "validate": "measure a saved model on another cohort",
    "predict": "apply a saved model to a cohort, or to new people's files",
    "explain": "show each view's share of a person's prediction",
    "report": "write the HTML report of an evaluation, a validation or a scan",
}


def program() -> int:
    """The entry point. Start-up makes a million objects that live to the end, so the collector runs less often."""
    gc.set_threshold(200_000)
    prepare_streams()
    try:
        return main()
    finally:
        gc.freeze()


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    args = _parse(list(sys.argv[1:] if argv is None else argv))
    flags = vars(args).pop("flags")  # A run folder records every option that is left.

    def tell(label: str, message: object) -> None:
        print(f"{label}: {with_flags(str(message), flags)}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell("warning", message)
            return args.run(args) or 0
    except Exception as error:
        if not _explains_itself(error):
            raise
        tell("mvdask: error", error)
        return 1
    except KeyboardInterrupt:
        print("mvdask: interrupted. Run the same command again to resume.", file=sys.stderr)
        return 130


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="mvdask", description="Which data sources predict a disease, and how well.")
    parser.add_argument("--version", action="version", version=f"mvdask {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if argv[:1] == [name]:  # only this command's imports are paid for
            module = import_module(f"mvdask.cli.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run, flags=re.findall(r"--[a-z-]+", subparser.format_usage()))
    return parser.parse_args(argv)


def _explains_itself(error: Exception) -> bool:
    """Whether the error is about the user's input or storage. Any other is a fault, and keeps its traceback."""
    is_learners_parameter = type(error).__name__ == "InvalidParameterError"  # scikit-learn does not export it
    return isinstance(error, MvdaskError | OSError) or is_s3_error(error) or is_learners_parameter
