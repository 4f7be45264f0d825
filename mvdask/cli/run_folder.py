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
FINISHED, UNFINISHED = "run.json", "run.unfinished.json"  # the second claims the results while they are being written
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


def _record_in(url: str) -> str | None:
    return next(filter(files.exists, (f"{url}/{name}" for name in (FINISHED, UNFINISHED))), None)


@contextlib.contextmanager
def opened(args: argparse.Namespace) -> Iterator[str]:
    """The folder's URL, with checkpoints on. A different run's results there are not replaced unasked."""
    url = files.locate(args.out)
    if (record := _record_in(url)) and not args.overwrite:
        before = json.loads(files.read_bytes(record)).get("request", {})
        if changed := [name for name, value in _request(args).items() if before.get(name) != value]:
            raise StoreError(
                f"{url} holds a run with another {changed[0].replace('_', '-')}. "
                "Choose a new --out, or add --overwrite."
            )
    elif not args.overwrite and (taken := sorted(_RESULTS.intersection(files.names_in(url)))):
        raise StoreError(f"{url} already holds {some(taken)}. Choose a new --out, or add --overwrite.")
    probe = f"{url}/.{uuid.uuid4().hex}"  # better to learn now than after hours that nothing can be written
    files.write_bytes(probe, b"")
    files.remove(probe)
    with settings(checkpoint=None if args.no_checkpoint else args.checkpoint or f"{url}/checkpoints"):
        yield url


@contextlib.contextmanager
def replacing(url: str, args: argparse.Namespace, provenance: dict[str, Any]) -> Iterator[None]:
    """Clear an earlier run's results for the block to write this one's, and record the run last of all."""
    record = json.dumps({"mvdask_run_format": FORMAT, "request": _request(args), **provenance}, indent=1).encode()
    earlier = _RESULTS.intersection(files.names_in(url)) if _record_in(url) else set()
    files.write_bytes(f"{url}/{UNFINISHED}", record)
    for name in (FINISHED, *earlier):
        files.remove(f"{url}/{name}")
    yield
    files.write_bytes(f"{url}/{FINISHED}", record)
    files.remove(f"{url}/{UNFINISHED}")
