"""`mvdask scan`: evaluate many outcomes on one cohort, and write the results to a run folder."""

import argparse
import contextlib
import sys

import xarray as xr
from sklearn.base import clone, is_classifier

import mvdask
from mvdask.cli import evaluate, modelling, outcomes, results, run_folder, subjects, where
from mvdask.cli.values import read_value
from mvdask.cohort.inputs import from_cohort
from mvdask.cohort.tables import write_table
from mvdask.errors import InputError, counted, some
from mvdask.evaluation.scan.outcomes import Outcome, OutcomeChoice, Time
from mvdask.evaluation.scan.result import Scan
from mvdask.evaluation.scan.saving import outcome_folders
from mvdask.models.base import CohortEstimator, Label
from mvdask.models.names import is_control

MOST_REASONS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("outcomes")
    group.add_argument(
        "--outcomes",
        "--outcome",
        nargs="+",
        action="extend",
        required=True,
        metavar="NAME",
        help="names, or patterns such as 'icd_*'",
    )
    group.add_argument(
        "--positive",
        nargs="+",
        action="extend",
        metavar="LABEL",
        help="case classes; each outcome takes the first that it has",
    )
    group.add_argument(
        "--estimator",
        nargs="+",
        action="extend",
        metavar="NAME=ESTIMATOR",
        help="for an outcome or a pattern, in place of the model: 'visits=StaPLRRegressor(family=poisson)'",
    )
    outcomes.add_time_arguments(group, "; {} stands for each outcome's name, as in '{}_years'")
    modelling.add_all_but_outcome(parser)
    evaluate.add_evaluation_arguments(parser, one_outcome=False)


def run(args: argparse.Namespace) -> int:
    with where.connected(args), run_folder.opened(args) as folder:
        cohort = _chosen(args.cohort, args)
        test = None if args.test is None else _chosen(args.test, args)
        model = modelling.build_model(args)
        time = outcomes.time_names(args) or None
        estimators = _estimators(args, model, cohort, time)
        options = {**modelling.adjustments(args), **evaluate.evaluation_options(args, model)}
        with evaluate.shared_grams(args, model, cohort):
            scan = mvdask.scan(estimators, cohort, time=time, test=test, part=args.part, **options)
        if scan is None:
            print(evaluate.PART_DONE.format(*args.part))
            return 0
        folder.publish(lambda out: _write_results(scan, out), {})
    print(f"{scan.describe()}\n\nThe results are in {folder.url}. For the figures, run: mvdask report {args.out}")
    _warn(scan, folder.url)
    return 0 if scan else 1


def _chosen(path: str, args: argparse.Namespace) -> xr.DataTree:
    cohort = subjects.open_declared(path, args)
    return subjects.select(cohort, subjects.meeting(cohort, args.where))


def _estimators(
    args: argparse.Namespace, model: CohortEstimator, cohort: xr.DataTree, time: Time
) -> dict[str, CohortEstimator]:
    """Each outcome's estimator, with its positive class."""
    asked = dict.fromkeys(args.outcomes) | dict(map(_own_estimator, args.estimator or []))
    chosen = OutcomeChoice.of(model, asked, time).on(from_cohort(cohort))
    estimators = {outcome.name: clone(outcome.model) for outcome in chosen}
    for text in args.positive or []:
        labels = _labels_called(text, chosen)
        if not labels:
            raise InputError(f"--positive names {text!r}, which is not a class of any outcome. Check its spelling.")
        for name, label in labels.items():
            if estimators[name].get_params()["pos_label"] is None:
                estimators[name].set_params(pos_label=label)
    return estimators


def _own_estimator(text: str) -> tuple[str, CohortEstimator]:
    # The estimator's own arguments hold equals signs too, and an outcome's name may hold brackets.
    for place in (place for place, letter in enumerate(text) if letter == "="):
        if text[place + 1 :].lstrip().partition("(")[0] in dir(mvdask):
            estimator = read_value(text[place + 1 :])
            if isinstance(estimator, CohortEstimator):
                return text[:place].strip(), estimator
    raise InputError(
        f"--estimator takes NAME=ESTIMATOR, such as 'visits=StaPLRRegressor(family=poisson)'; not {text!r}."
    )


def _labels_called(text: str, chosen: list[Outcome]) -> dict[str, Label]:
    """The class that a word names, for each outcome that has it."""
    labels = {}
    for outcome in chosen:
        if is_classifier(outcome.model):
            with contextlib.suppress(InputError):
                labels[outcome.name] = subjects.label_named(outcome.values, text)
    return labels


def _write_results(scan: Scan, out: str) -> None:
    scan.save(out)
    write_table(scan.table(), f"{out}/scan.csv")
    write_table(scan.importance(), f"{out}/views.csv")
    folders = outcome_folders(list(scan.table().index))
    for name, result in scan.items():
        results.write_tables(result, f"{out}/{folders[name]}")


def _warn(scan: Scan, url: str) -> None:
    warnings = [f"{name!r} was not fitted. {reason}" for name, reason in scan.table()["reason"].dropna().items()]
    if len(warnings) > MOST_REASONS:
        warnings[MOST_REASONS:] = [f"{url}/scan.csv gives the reasons for all {len(warnings):,}."]
    guessed = [
        name
        for name, result in scan.items()
        if result.kind == "binary"
        and isinstance(result.labels[0], str)
        and not result.record["parameters"]["pos_label"]
        and sum(map(is_control, result.labels)) != 1
    ]
    if guessed:
        warnings.append(f"The class that sorts last is the case class of {some(guessed)}. Choose it with --positive.")
    flagged = [name for name, result in scan.items() if len(result.tables["out_of_range"])]
    if flagged:
        warnings.append(
            f"Subjects lie far outside the training range, for {counted(len(flagged), 'outcome')}: {some(flagged)}. "
            f"See out_of_range.csv in their folders, under {url}/outcomes."
        )
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
