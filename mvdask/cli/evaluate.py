"""`mvdask evaluate`: measure a model by nested cross-validation, and write the results to a run folder."""

import argparse
import re
from typing import Any

from sklearn.base import is_classifier

import mvdask
from mvdask.cli import modelling, run_folder, subjects, where
from mvdask.cli.notices import flag_subjects
from mvdask.cli.values import read_value
from mvdask.cohort.tables import write_table
from mvdask.errors import InputError
from mvdask.evaluation import Evaluation
from mvdask.evaluation.outer_folds import HoldOuts
from mvdask.models.base import CohortEstimator

PART_DONE = "Part {} of {} is done. When all are, run the same command without --part."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    modelling.add_arguments(parser)
    add_evaluation_arguments(parser, one_outcome=True)


def add_evaluation_arguments(parser: argparse.ArgumentParser, one_outcome: bool) -> None:
    """The options that `scan` shares. It has no test cohort, and ablates only when asked."""
    _add_fold_arguments(parser, with_test=one_outcome)
    _add_extra_arguments(parser, ablates=one_outcome)
    run_folder.add_arguments(parser)
    where.add_arguments(parser)
    parser.add_argument("--part", type=_part, metavar="I/N", help="checkpoint one share of the work, as in a job array")


def _add_fold_arguments(parser: argparse.ArgumentParser, with_test: bool) -> None:
    folds = parser.add_argument_group("outer folds")
    design = folds.add_mutually_exclusive_group()
    design.add_argument("--folds", "--cv", type=int, metavar="K", help="default: 10")
    design.add_argument(
        "--holdout", type=float, metavar="SHARE", help="test on this share of the subjects, such as 0.6"
    )
    design.add_argument("--leave-out", metavar="NAME", help="a subject variable, such as site: a fold for each value")
    if with_test:
        design.add_argument("--test", metavar="COHORT", help="a separate cohort store to test on")
    folds.add_argument("--repeats", type=int, default=1, metavar="N", help="of --folds or --holdout (default: 1)")


def _add_extra_arguments(parser: argparse.ArgumentParser, ablates: bool) -> None:
    extras = parser.add_argument_group("what else to find out")
    extras.add_argument(
        "--compare",
        nargs="+",
        metavar="NAME",
        help="all, views, covariates, availability or another --model; for StaPLR, flat; "
        "for CaMCCo, all-modalities, pca, one-vs-all, one-shot or binary; "
        "or an estimator, such as 'lasso=StaPLRClassifier(base=Penalty(l1_ratio=1))'",
    )
    extras.add_argument(
        "--ablate", action=argparse.BooleanOptionalAction, default=ablates, help="refit StaPLR without each view"
    )
    extras.add_argument("--by", nargs="+", metavar="NAME", help="subject variables to break the results down by")
    extras.add_argument(
        "--permutations", type=int, default=0, metavar="N", help="shuffles of the outcome, for a p-value"
    )


def _part(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"give I/N with I from 1 to N, such as 2/8; not {text!r}")
    return int(match[1]), int(match[2])


def run(args: argparse.Namespace) -> None:
    with where.connected(args), run_folder.opened(args) as folder:
        call = modelling.prepare(args)
        test = None if args.test is None else subjects.open_subjects(args.test, args)
        options = evaluation_options(args, call.model)
        result = mvdask.evaluate(
            call.model, call.cohort, call.outcome, test=test, part=args.part, **call.options, **options
        )
        if result is None:
            print(PART_DONE.format(*args.part))
            return
        folder.publish(lambda out: _write_results(result, out), result.record)
    print(f"{result.describe()}\n\nThe results are in {folder.url}. For the figures, run: mvdask report {args.out}")
    flagged = result.tables["out_of_range"]["subject"].unique()
    flag_subjects(flagged, "far outside the training range", f"{folder.url}/out_of_range.csv")


def evaluation_options(args: argparse.Namespace, model: CohortEstimator) -> dict[str, Any]:
    """The keywords of `evaluate` and `scan` that set the outer folds, and what else to find out."""
    return {
        **_outer_folds(args, model),
        "compare": [_comparison(text, model) for text in args.compare or []],
        "ablate": args.ablate,
        "by": args.by,
        "permutations": args.permutations,
        "random_state": args.seed,
    }


def _write_results(result: Evaluation, out: str) -> None:
    result.save(out)
    write_tables(result, out)
    if hasattr(result.model, "write_coefficients"):
        result.model.write_coefficients(f"{out}/coefficients")


def write_tables(result: Evaluation, out: str) -> None:
    write_table(result.metrics(), f"{out}/metrics.csv")
    write_table(result.comparison(), f"{out}/comparison.csv")
    write_table(result.importance(), f"{out}/importance.csv")
    write_table(result.prediction_table(), f"{out}/predictions.csv")
    if len(result.tables["out_of_range"]):
        write_table(result.tables["out_of_range"].set_index("subject"), f"{out}/out_of_range.csv")


def _comparison(text: str, model: CohortEstimator) -> object:
    """A comparison's name, or a rival estimator under its name. A rival takes the model's positive class."""
    if "(" not in text:
        return text
    head, _, _ = text.partition("(")
    name, _, class_name = head.rpartition("=")
    rival = read_value(text.removeprefix(f"{name}="))
    if isinstance(rival, CohortEstimator) and is_classifier(rival) and is_classifier(model):
        rival.set_params(pos_label=model.get_params()["pos_label"])
    return {name or class_name: rival}


def _outer_folds(args: argparse.Namespace, model: CohortEstimator) -> dict[str, Any]:
    if args.holdout is not None:
        if not 0 < args.holdout < 1 or args.repeats < 1:
            raise InputError("--holdout must lie between 0 and 1, and --repeats must be at least 1.")
        return {"cv": HoldOuts(args.repeats, args.holdout, stratify=is_classifier(model))}
    folds = 10 if args.folds is None else args.folds
    return {"cv": folds, "repeats": args.repeats, "leave_out": args.leave_out}
