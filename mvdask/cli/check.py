"""`mvdask check`: list every problem in a study's files."""

import argparse

import mvdask
from mvdask.cli import where


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", help="the study file, such as study.toml")
    where.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    with where.connected(args):
        findings = mvdask.check(args.study)
    print(findings)
    return 0 if findings.ok else 1
