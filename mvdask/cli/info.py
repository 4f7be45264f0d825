"""`mvdask info`: describe a cohort store or a saved model."""

import argparse

import mvdask
from mvdask.cli import where
from mvdask.models.display import describe_cohort
from mvdask.models.saving import is_model
from mvdask.runtime import files
from mvdask.runtime.cluster import on_worker


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a cohort store, a saved model or the run folder of `mvdask fit`")
    where.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    url = files.locate(args.path)
    with where.connected(args):
        if on_worker(is_model, url):
            print(on_worker(mvdask.load_model, url).describe())
        else:
            print(describe_cohort(mvdask.open_cohort(args.path)))
