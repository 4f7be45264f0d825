"""`mvdask plan`: show what a job would need, without reading the data."""

import argparse

import mvdask
from mvdask.cli import modelling, where


def add_arguments(parser: argparse.ArgumentParser) -> None:
    modelling.add_arguments(parser)
    job = parser.add_argument_group("job (default: one fit)")
    job.add_argument("--folds", "--cv", type=int, metavar="K", help="plan an evaluation with K outer folds")
    job.add_argument("--repeats", type=int, default=1, metavar="N", help="repeat the outer folds N times (default: 1)")
    job.add_argument("--checkpoint", metavar="FOLDER", help="count the Gram tiles that would be kept there")
    where.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    with where.connected(args), mvdask.settings(checkpoint=args.checkpoint):
        request = modelling.prepare(args)
        print(mvdask.plan(request.model, request.cohort, request.outcome.y, cv=args.folds, repeats=args.repeats))
