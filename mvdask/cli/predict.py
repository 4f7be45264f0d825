"""`mvdask predict`: apply a saved model to a cohort, and say which predictions need care."""

import argparse

import mvdask
from mvdask.cli import applying, where
from mvdask.cli.notices import flag_subjects
from mvdask.cohort.tables import write_table
from mvdask.errors import StoreError, counted
from mvdask.runtime import files

# The columns of the prediction table that are false, or empty, for an ordinary subject.
_FLAGS = {
    "no_view": "with none of the model's views",
    "out_of_range": "far outside the training range, as after a failed scan or a slip in an entry",
    "unseen_level": "with a level of a covariate or confound that training did not have",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    applying.add_arguments(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="the CSV file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace that file")
    where.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    out = files.locate(args.out)
    if files.exists(out) and not args.overwrite:
        raise StoreError(f"{out} already exists. Choose another --out, or add --overwrite.")
    model = mvdask.load_model(args.model, args.trust or ())
    with where.connected(args), applying.people(args, model) as cohort:
        table = model.prediction_table(cohort)
    write_table(table, out)
    print(f"Wrote predictions for {counted(len(table), 'subject')} to {out}")
    for column, what in _FLAGS.items():
        flag_subjects(table.index[table[column].map(bool)], what, f"the column {column}")
