"""`mvdask info`: describe a cohort store or a saved model."""

import argparse

import mvdask
from mvdask.cli import where
from mvdask.cohort.history import History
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
            cohort = mvdask.open_cohort(args.path)
            print(describe_cohort(cohort))
            _describe_follow_up(History.of(cohort.attrs))


def _describe_follow_up(history: History) -> None:
    if history.follow_up:
        print("\nOutcomes from dates:")
    for event, follow_up in history.follow_up.items():
        scale = f"age, from {follow_up.entry}" if follow_up.entry else "years from baseline"
        left_out = "".join(f"; {count:,} {reason}" for reason, count in follow_up.left_out.items())
        print(f"  {event}, at {follow_up.time} ({scale}){left_out}")
