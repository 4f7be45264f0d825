"""`mvdask predict`: apply a saved model to a cohort, and say which predictions need care."""

import argparse
import sys

import mvdask
from mvdask.cli import where
from mvdask.cohort.tables import write_table
from mvdask.errors import StoreError
from mvdask.runtime import files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a saved model, or the run folder of `mvdask fit`")
    parser.add_argument("cohort", help="a cohort store: a folder or a URL")
    parser.add_argument("--out", required=True, metavar="FILE", help="the CSV file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace that file")
    parser.add_argument("--trust", nargs="+", default=[], metavar="CLASS", help="classes of a custom learner")
    where.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    out = files.locate(args.out)
    if files.exists(out) and not args.overwrite:
        raise StoreError(f"{out} already exists. Choose another --out, or add --overwrite.")
    model = mvdask.load_model(args.model, args.trust)
    with where.connected(args):
        cohort = mvdask.open_cohort(args.cohort)
        table = model.prediction_table(cohort)
    write_table(table, out)
    print(f"Wrote predictions for {len(table):,} subjects to {out}")
    if lacking := table["no_view"].sum():
        print(f"{lacking:,} of them have none of the model's views; see the column no_view.", file=sys.stderr)
