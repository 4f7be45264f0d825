"""`mvdask ingest`: turn a study's files into a cohort store."""

import argparse

import mvdask
from mvdask.cli import where
from mvdask.errors import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", help="the study file, such as study.toml")
    parser.add_argument("store", help="the cohort store to write, resume or update: a folder or a URL")
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="write every view anew, drop what the study no longer has, and take back those no longer excluded",
    )
    where.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from mvdask.study.findings import counts_as_lines

    with where.connected(args):
        cohort = mvdask.ingest(args.study, args.store, overwrite=args.overwrite)
    print(*counts_as_lines(cohort.attrs["ingested"]), sep="\n")
    n_subjects = cohort.sizes["subject"]
    n_views = len(cohort.attrs["views"])
    print(f"{args.store} holds {counted(n_subjects, 'subject')} and {counted(n_views, 'view')}.")
