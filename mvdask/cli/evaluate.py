"""`mvdask evaluate`: measure a model by nested cross-validation, and write the results to a run folder."""

import argparse
import contextlib
import io
import re
from typing import Any

import pandas as pd
import xarray as xr
from sklearn.base import is_classifier, is_regressor

import mvdask
from mvdask.cli import modelling, outcomes, results, run_folder, subjects, where
from mvdask.cli.values import read_value
from mvdask.cohort.inputs import from_cohort
from mvdask.errors import InputError
from mvdask.evaluation import Evaluation
from mvdask.evaluation.outer_folds import HoldOuts
from mvdask.models.base import CohortEstimator
from mvdask.models.preparation import sharing_grams_of

APPLIED = "applied"  # The folder, within the run's, of the results for --apply-to.
SHARED_GRAM_SUBJECTS = 2 / 3  # For a smaller share of the store, products with its whole Gram cost too much.
PART_DONE = "Part {} of {} is done. When all are, run the same command without --part."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    modelling.add_arguments(parser)
    add_evaluation_arguments(parser, one_outcome=True)


def add_evaluation_arguments(parser: argparse.ArgumentParser, one_outcome: bool) -> None:
    """The options that `scan` shares. It ablates only when asked."""
    _add_fold_arguments(parser)
    _add_extra_arguments(parser, one_outcome)
    results.add_arguments(parser, with_specificity=one_outcome)
    run_folder.add_arguments(parser)
    where.add_arguments(parser)
    parser.add_argument("--part", type=_part, metavar="I/N", help="checkpoint one share of the work, as in a job array")


def _add_fold_arguments(parser: argparse.ArgumentParser) -> None:
    folds = parser.add_argument_group("outer folds")
    design = folds.add_mutually_exclusive_group()
    design.add_argument("--folds", "--cv", type=int, metavar="K", help="the number of outer folds (default: 10)")
    design.add_argument(
        "--holdout", type=float, metavar="SHARE", help="test on this share of the subjects, such as 0.6"
    )
    design.add_argument("--leave-out", metavar="NAME", help="a subject variable, such as site: a fold for each value")
    design.add_argument("--test", metavar="COHORT", help="a separate cohort store to test on")
    folds.add_argument(
        "--repeats", type=int, default=1, metavar="N", help="repeat --folds or --holdout N times (default: 1)"
    )


def _add_extra_arguments(parser: argparse.ArgumentParser, one_outcome: bool) -> None:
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
        "--ablate", action=argparse.BooleanOptionalAction, default=one_outcome, help="refit StaPLR without each view"
    )
    if one_outcome:
        extras.add_argument(
            "--apply-to",
            nargs="*",
            metavar="CONDITION",
            help="then apply the model to those whom --where left out, or to those of them who meet each condition: "
            "to patients, say, after training on controls",
        )
    extras.add_argument(
        "--permutations", type=int, default=0, metavar="N", help="shuffles of the outcome, for a p-value"
    )


def _part(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"give I/N with I from 1 to N, such as 2/8; not {text!r}")
    return int(match[1]), int(match[2])


def run(args: argparse.Namespace) -> None:
    with where.connected(args):
        call = modelling.prepare(args)
        n_classes = subjects.variable(call.cohort, args.outcome).nunique() if is_classifier(call.model) else 0
        results.check_scoring(args, n_classes)
        test = None
        if args.test is not None:
            test = modelling.chosen_subjects(subjects.open_declared(args.test, args), call.outcome, args)
        others = None if args.apply_to is None else _others(args, call.outcome)
        options = {**call.options, **evaluation_options(args, call.model)}
        with run_folder.opened(args) as folder:
            with shared_grams(args, call.model, call.cohort):
                result = mvdask.evaluate(call.model, call.cohort, call.outcome.y, test=test, part=args.part, **options)
            if result is None:
                print(PART_DONE.format(*args.part))
                return
            applied = None
            if others is not None:
                sampling = {"groups": args.groups, "sample_weight": args.sample_weight}
                applied = mvdask.validate(result, others, call.outcome.y, **sampling, **results.scoring(args))
            folder.publish(lambda out: _write_results(result, applied, out, args), result.record)
    results.tell(result, folder.url, args.out, args)
    if applied is not None:
        print("\nApplied to the others:")
        results.tell(applied, f"{folder.url}/{APPLIED}", f"{args.out}/{APPLIED}", args)


def shared_grams(
    args: argparse.Namespace, model: CohortEstimator, chosen: xr.DataTree
) -> contextlib.AbstractContextManager[None]:
    """Keep the whole store's Grams in a named checkpoint folder, where commands on other subjects find them."""
    if args.checkpoint is None or args.no_checkpoint or args.test is not None:
        return contextlib.nullcontext()
    whole = from_cohort(mvdask.open_cohort(args.cohort))
    if chosen.sizes["subject"] < SHARED_GRAM_SUBJECTS * len(whole.subjects):
        return contextlib.nullcontext()
    return sharing_grams_of(whole, model.screening_rule())


def evaluation_options(args: argparse.Namespace, model: CohortEstimator) -> dict[str, Any]:
    """The keywords of `evaluate` and `scan` that set the outer folds, and what else to find out."""
    return {
        **_outer_folds(args, model),
        "compare": [_comparison(text, model) for text in args.compare or []],
        "ablate": args.ablate,
        "permutations": args.permutations,
        **results.scoring(args),
    }


def _others(args: argparse.Namespace, outcome: outcomes.Outcome) -> xr.DataTree:
    """The subjects that --apply-to names, among those whom --where keeps from training."""
    if not args.where:
        raise InputError("--apply-to needs --where, which picks those to train on, as in --where diagnosis=control.")
    cohort = subjects.open_declared(args.cohort, args)
    is_trained_on = pd.DataFrame(subjects.meeting(cohort, args.where)).all(axis=1)
    # A gap in their outcome would otherwise be refused only after the whole evaluation.
    criteria = {"used for training": ~is_trained_on} | outcome.criteria(cohort, args.classes, drop_missing=True)
    with contextlib.redirect_stdout(io.StringIO()):  # Its result says how many they are.
        return subjects.select(cohort, criteria | subjects.meeting(cohort, args.apply_to), outcome.name)


def _write_results(result: Evaluation, applied: Evaluation | None, out: str, args: argparse.Namespace) -> None:
    results.write_results(result, out, args)
    if hasattr(result.model, "write_coefficients"):
        result.model.write_coefficients(f"{out}/coefficients")
    if applied is not None:
        results.write_results(applied, f"{out}/{APPLIED}", args)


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
        return {"cv": HoldOuts(args.repeats, args.holdout, stratify=not is_regressor(model))}
    folds = 10 if args.folds is None else args.folds
    return {"cv": folds, "repeats": args.repeats, "leave_out": args.leave_out}
