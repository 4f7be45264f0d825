"""The options that `predict`, `explain` and `validate` share: a saved model, and the people to apply it to."""

import argparse
import contextlib
import uuid
from collections.abc import Iterator
from typing import Any

import xarray as xr

import mvdask
from mvdask.cli import subjects
from mvdask.cli.run_folder import TRAINED_ON
from mvdask.cohort.store import root_attrs
from mvdask.errors import InputError, StoreError
from mvdask.models.base import CohortEstimator
from mvdask.runtime import files
from mvdask.runtime.cluster import on_worker
from mvdask.runtime.headers import read_header
from mvdask.runtime.records import DamageError

_FILE_OPTIONS = ("subjects", "folder", "without")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a saved model, or the run folder of `mvdask fit` or `mvdask evaluate`")
    parser.add_argument("cohort", help="a cohort store, or a study file that says where the people's files are")
    parser.add_argument("--trust", nargs="+", metavar="CLASS", help="classes of a custom learner")
    subjects.add_where(parser)
    group = parser.add_argument_group("new people's files, read by the study file that made the cohort")
    group.add_argument("--subjects", metavar="TABLE", help="their subject table, in place of the study's")
    group.add_argument(
        "--folder", help="holds their tables and images, laid out as the study's are; masks and atlases stay"
    )
    group.add_argument("--without", nargs="+", metavar="PATH", help="views or branches that none of them has")


def evaluation_record(args: argparse.Namespace) -> dict[str, Any]:
    """The record of the evaluation that the model belongs to. It is empty if the folder holds only a model."""
    return _header(args, "evaluation.json", "evaluation", record=dict).get("record", {})


def training_ids(args: argparse.Namespace) -> list[str] | None:
    """Who the model was trained on, if it lies in the run folder of `fit`."""
    return _header(args, TRAINED_ON, "run", subjects=list).get("subjects")


def _header(args: argparse.Namespace, name: str, kind: str, **expected: type) -> dict[str, Any]:
    url = f"{files.locate(args.model)}/{name}"
    try:
        return read_header(url, kind, **expected) if files.exists(url) else {}
    except DamageError as error:
        raise StoreError(f"The {kind} in {args.model} is damaged ({error}). Restore it, or run it again.") from None


@contextlib.contextmanager
def people(args: argparse.Namespace, model: CohortEstimator, with_outcome: bool = False) -> Iterator[xr.DataTree]:
    """Open the cohort for the block. A study file's people are ingested beside --out, and removed afterwards."""
    if not args.cohort.lower().endswith(".toml"):
        for option in _FILE_OPTIONS:
            if getattr(args, option):
                raise InputError(f"--{option} goes with a study file. Give the study.toml in place of {args.cohort}.")
        url = files.locate(args.cohort)
        if files.exists(url) and on_worker(root_attrs, url) is None:
            raise InputError(
                f"{args.cohort} is neither a cohort store nor a study file. Give the study.toml that made the "
                "cohort, with --folder for new people's files or --subjects for their table."
            )
        yield mvdask.open_cohort(args.cohort)
        return
    from mvdask.study.build import ingest_newcomers
    from mvdask.study.newcomers import Newcomers

    selected = getattr(model, "selected_views_", None)
    needed = selected if selected and not with_outcome else model.features_
    newcomers = Newcomers(
        features={path: model.features_[path].names for path in needed},
        unknown=None if with_outcome else model.outcome_,
        folder=args.folder and files.locate(args.folder),
        table=args.subjects and files.locate(args.subjects),
        without=tuple(args.without or ()),
    )
    store = f"{files.locate(args.out)}.{uuid.uuid4().hex[:8]}.zarr"
    try:
        yield ingest_newcomers(files.locate(args.cohort), store, newcomers)
    finally:
        on_worker(files.remove, store)
