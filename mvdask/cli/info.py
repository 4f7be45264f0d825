import argparse

import mvdask
from mvdask.cli import where
from mvdask.models.display import describe_cohort
from mvdask.models.saving import is_model
from mvdask.runtime import files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a cohort store, a saved model or the run folder of `mvdask fit`")
    where.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if is_model(files.locate(args.path)):
        print(mvdask.load_model(args.path).describe())
        return
    with where.connected(args):
        print(describe_cohort(mvdask.open_cohort(args.path)))
