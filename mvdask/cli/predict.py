"""`mvdask predict`: apply a saved model to some people, and say which predictions need care."""

import argparse
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

import mvdask
from mvdask.cli import applying, outcomes, subjects, where
from mvdask.cli.notices import flag_subjects
from mvdask.cli.values import share
from mvdask.cohort.tables import write_table
from mvdask.errors import InputError, StoreError, counted
from mvdask.models.base import CohortEstimator
from mvdask.models.classifier import CohortClassifier
from mvdask.models.survival_model import CohortSurvival
from mvdask.runtime import files

if TYPE_CHECKING:
    from mvdask.evaluation import Evaluation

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
    parser.add_argument(
        "--threshold",
        type=share,
        metavar="RISK",
        help="of two classes, call someone a case above this risk (default: the evaluation's threshold, or else 0.5)",
    )
    risk = parser.add_argument_group("absolute risk, from a survival model")
    outcomes.add_times(risk)
    risk.add_argument(
        "--entry", metavar="NAME", help="a variable, such as age now, that the times count from (default: the model's)"
    )
    where.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    out = files.locate(args.out)
    if files.exists(out) and not args.overwrite:
        raise StoreError(f"{out} already exists. Choose another --out, or add --overwrite.")
    model = mvdask.load_model(args.model, args.trust or ())
    _check_options(args, model)
    record = applying.evaluation_record(args)
    # Opening an evaluation takes longer than a small prediction, so it is done only for what its record lacks.
    is_needed = record.get("validation") or (record.get("kind") == "survival" and not args.times)
    result = mvdask.load_evaluation(args.model, args.trust or ()) if is_needed else None
    recalibration = result if record.get("recalibrated") else None
    with where.connected(args), applying.people(args, model) as everyone:
        cohort = subjects.select(everyone, subjects.meeting(everyone, args.where))
        if isinstance(model, CohortSurvival):
            table = _risks(model, cohort, args, result, recalibration)
        else:
            table = model.prediction_table(cohort)
    if recalibration is not None:
        print(f"The predictions are recalibrated, as in {args.model}.")
        if not isinstance(model, CohortSurvival):
            table = _recalibrated(table, model, recalibration)
    threshold = args.threshold or (result.threshold.value if result and result.threshold else record.get("threshold"))
    if threshold is not None and isinstance(model, CohortClassifier):
        table = _called_at(table, model, threshold)
    write_table(table, out)
    print(f"Wrote predictions for {counted(len(table), 'subject')} to {out}")
    for column, what in _FLAGS.items():
        flag_subjects(table.index[table[column].map(bool)], what, f"the column {column}")


def _check_options(args: argparse.Namespace, model: CohortEstimator) -> None:
    if (args.times or args.entry) and not isinstance(model, CohortSurvival):
        raise InputError(f"--times and --entry need a survival model, and {args.model} is none. Leave them out.")
    if args.threshold and len(getattr(model, "classes_", ())) != 2:
        raise InputError("--threshold needs a model of two classes. Leave it out.")


def _risks(
    model: CohortSurvival,
    cohort: xr.DataTree,
    args: argparse.Namespace,
    result: "Evaluation | None",
    recalibration: "Evaluation | None",
) -> pd.DataFrame:
    times = args.times or (result.times if result else None)
    if times is None:
        print("These are log relative hazards. For absolute risks, add such as --times 5 10.")
    if recalibration is not None and not set(times or ()) <= set(recalibration.times):
        known = " ".join(f"{time:g}" for time in recalibration.times)
        raise InputError(f"{args.model} was recalibrated for --times {known}. Choose among those, or validate again.")
    table = model.prediction_table(cohort, times=times, entry=args.entry)
    if recalibration is not None:
        _, _, *own_entry = model.outcome_names_
        entry = args.entry or next(iter(own_entry), None)
        risks = recalibration.recalibrated(table["prediction"], entry and subjects.variable(cohort, entry))
        for time, risk in zip(recalibration.times, risks.T):
            if f"risk_{time:g}" in table:
                table[f"risk_{time:g}"] = np.where(table[f"risk_{time:g}"].isna(), np.nan, risk)
    return table


def _recalibrated(table: pd.DataFrame, model: CohortEstimator, result: "Evaluation") -> pd.DataFrame:
    if not isinstance(model, CohortClassifier):
        return table.assign(prediction=result.recalibrated(table["prediction"]))
    names = [f"p_{label}" for label in model.classes_]
    probabilities = result.recalibrated(table[names])
    return table.assign(prediction=model.classes_[probabilities.argmax(axis=1)], **dict(zip(names, probabilities.T)))


def _called_at(table: pd.DataFrame, model: CohortClassifier, threshold: float) -> pd.DataFrame:
    place = model.positive_place(model.classes_)
    case = model.classes_[place]
    print(f"The prediction is {case} at a risk above {threshold:.3g}.")
    return table.assign(prediction=np.where(table[f"p_{case}"] > threshold, case, model.classes_[1 - place]))
