"""The folder that `fit` and `evaluate` write to, and resume from."""

import argparse
import contextlib
import json
import uuid
from collections.abc import Iterator
from typing import Any

from mvdask.errors import StoreError, some
from mvdask.runtime import files
from mvdask.runtime.settings import settings

FORMAT = 1
# These say where and how a command runs. The others say what it computes.
_INCIDENTAL = {
    "run",
    "out",
    "overwrite",
    "checkpoint",
    "no_checkpoint",
    "scheduler",
    "workers",
    "memory",
    "progress",
    "part",
}
_RESULTS = {
    *("model", "coefficients", "report.html", "summary.csv", "cv_predictions.csv"),
    *("evaluation.json", "evaluation.npz", "metrics.csv", "comparison.csv", "importance.csv", "predictions.csv"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("output")
    group.add_argument("--out", required=True, metavar="FOLDER", help="the run folder: a path or a URL")
    group.add_argument("--overwrite", action="store_true", help="replace the results of a different run there")
    group.add_argument("--checkpoint", metavar="FOLDER", help="seen by every worker (default: OUT/checkpoints)")
    group.add_argument("--no-checkpoint", action="store_true", help="keep nothing to resume from")


def _request(args: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(args).items() if name not in _INCIDENTAL}


@contextlib.contextmanager
def opened(args: argparse.Namespace) -> Iterator[str]:
    """The folder's URL, with checkpoints on. A different, finished run there is not replaced unasked."""
    url = files.locate(args.out)
    if files.exists(f"{url}/run.json") and not args.overwrite:
        before = json.loads(files.read_bytes(f"{url}/run.json")).get("request", {})
        if changed := [name for name, value in _request(args).items() if before.get(name) != value]:
            raise StoreError(
                f"{url} holds a finished run with another {changed[0].replace('_', '-')}. "
                "Choose a new --out, or add --overwrite."
            )
    elif not args.overwrite and (taken := sorted(_RESULTS.intersection(files.names_in(url)))):
        raise StoreError(f"{url} already holds {some(taken)}. Choose a new --out, or add --overwrite.")
    probe = f"{url}/.{uuid.uuid4().hex}"  # better to learn now than after hours that nothing can be written
    files.write_bytes(probe, b"")
    files.remove(probe)
    with settings(checkpoint=None if args.no_checkpoint else args.checkpoint or f"{url}/checkpoints"):
        yield url


def clear(url: str) -> None:
    """Remove an earlier run's results, so that none of them can pass for this run's."""
    if files.exists(f"{url}/run.json"):
        for name in _RESULTS.intersection(files.names_in(url)):
            files.remove(f"{url}/{name}")


def finish(url: str, args: argparse.Namespace, provenance: dict[str, Any]) -> None:
    """Record the run, last of all."""
    record = {"mvdask_run_format": FORMAT, "request": _request(args), **provenance}
    files.write_bytes(f"{url}/run.json", json.dumps(record, indent=1).encode())
