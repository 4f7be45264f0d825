"""What `evaluate`, `validate` and `scan` measure, and the files that they write of an evaluation."""

import argparse
from typing import TypedDict

import numpy as np

import mvdask
from mvdask.cli import outcomes
from mvdask.cli.notices import flag_subjects
from mvdask.cli.values import share
from mvdask.cohort.tables import write_table
from mvdask.errors import InputError
from mvdask.evaluation import Evaluation
from mvdask.evaluation.thresholds import ThresholdChoice


def add_arguments(parser: argparse.ArgumentParser, with_specificity: bool = True) -> None:
    group = parser.add_argument_group("how predictions are scored")
    group.add_argument("--by", nargs="+", metavar="NAME", help="subject variables to break the results down by")
    group.add_argument(
        "--threshold",
        type=_threshold,
        metavar="RISK",
        help="the risk above which someone counts as a case, or 'prevalence' for the training share of cases "
        "(default: 0.5, or the prevalence if a class is rare)",
    )
    if with_specificity:
        group.add_argument(
            "--specificity",
            nargs="+",
            type=share,
            metavar="SHARE",
            help="give the sensitivity at thresholds that had these specificities in training, such as 0.9",
        )
    outcomes.add_times(group)


def _threshold(text: str) -> float | str:
    return text if text in ("auto", "prevalence") else share(text)


class Scoring(TypedDict):
    """Keywords of `evaluate`, `validate` and `scan`."""

    by: list[str] | None
    threshold: ThresholdChoice
    times: list[float] | None
    random_state: int


def scoring(args: argparse.Namespace) -> Scoring:
    return Scoring(by=args.by, threshold=args.threshold or "auto", times=args.times, random_state=args.seed)


def check_scoring(args: argparse.Namespace, n_classes: int) -> None:
    """Refuse before the work what has no meaning for the outcome. Numbers and times have no classes."""
    for option in ("threshold", "specificity"):
        if getattr(args, option) and n_classes != 2:
            raise InputError(f"--{option} needs an outcome of two classes. Leave it out.")


def write_tables(result: Evaluation, out: str) -> None:
    """Write the tables that every kind of outcome has."""
    write_table(result.metrics(), f"{out}/metrics.csv")
    write_table(result.comparison(), f"{out}/comparison.csv")
    write_table(result.importance(), f"{out}/importance.csv")
    write_table(result.prediction_table(), f"{out}/predictions.csv")
    if len(result.tables["out_of_range"]):
        write_table(result.tables["out_of_range"].set_index("subject"), f"{out}/out_of_range.csv")


def write_results(result: Evaluation, out: str, args: argparse.Namespace) -> None:
    """Save an evaluation with all its tables."""
    result.save(out)
    write_tables(result, out)
    mvdask.write_features(result, f"{out}/features")
    if result.kind == "binary":
        points = result.operating_points(args.specificity) if args.specificity else result.operating_points()
        write_table(points, f"{out}/operating_points.csv")
    elif result.kind == "gaussian":
        write_table(result.gaps(), f"{out}/gaps.csv")
    elif result.kind == "survival":
        write_table(result.time_metrics(), f"{out}/time_metrics.csv")


def tell(result: Evaluation, url: str, typed: str, args: argparse.Namespace) -> None:
    """Print the result, and where it is. `typed` is that folder as the user would type it."""
    print(result.describe())
    if args.specificity:
        _tell_sensitivities(result, args.specificity)
    if result.kind == "gaussian" and result.is_validation:
        _tell_gap(result)
    print(f"\nThe results are in {url}. For the figures, run: mvdask report {typed}")
    flagged = result.tables["out_of_range"]["subject"].unique()
    flag_subjects(flagged, "far outside the training range", f"{url}/out_of_range.csv")


def _tell_gap(result: Evaluation) -> None:
    gap = result.gap_summary().loc["corrected_gap"]
    if np.isfinite(gap["mean"]):
        print(
            f"Predicted less true, without the training subjects' bias: {gap['mean']:+.3g} on average "
            f"({gap['low']:+.3g} to {gap['high']:+.3g}). Each subject's gap is in gaps.csv."
        )


def _tell_sensitivities(result: Evaluation, specificities: list[float]) -> None:
    points = result.operating_points(specificities)
    for specificity in specificities:
        rule = f"specificity {specificity:g}"
        if rule not in points.index:
            print(f"No threshold has the {rule}, since the model's predictions in training are not known.")
            continue
        found = points.loc[rule]
        estimates = (
            f"{name} {row['mean']:.3f} ({row['low']:.3f} to {row['high']:.3f})" for name, row in found.iterrows()
        )
        print(f"At the threshold for {rule} in training, {found['threshold'].iloc[0]:.3g}: {', '.join(estimates)}.")
