"""`mvdask report`: write the HTML report of a saved evaluation or scan."""

import argparse

import mvdask
from mvdask.evaluation.scan.saving import is_scan
from mvdask.report import write_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("evaluation", help="the run folder of `mvdask evaluate` or `mvdask scan`, or one saved")
    parser.add_argument("--out", metavar="PATH", help="an .html file or a folder (default: the run folder)")
    parser.add_argument("--overwrite", action="store_true", help="replace edited figures, or a file that is no report")
    parser.add_argument("--trust", nargs="+", default=[], metavar="CLASS", help="classes of a custom learner")


def run(args: argparse.Namespace) -> None:
    load = mvdask.load_scan if is_scan(args.evaluation) else mvdask.load_evaluation
    result = load(args.evaluation, args.trust)
    page = write_report(result, args.out or args.evaluation, overwrite=args.overwrite)
    print(f"The report is {page}")
