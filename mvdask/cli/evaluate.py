import argparse
import re
from typing import Any

from sklearn.base import is_classifier
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit, StratifiedShuffleSplit

import mvdask
from mvdask.cli import modelling, run_folder, where
from mvdask.cohort.tables import write_table
from mvdask.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    modelling.add_arguments(parser)
    folds = parser.add_argument_group("outer folds")
    design = folds.add_mutually_exclusive_group()
    design.add_argument("--folds", "--cv", type=int, metavar="K", help="default: 10")
    design.add_argument(
        "--holdout", type=float, metavar="SHARE", help="test on this share of the subjects, such as 0.6"
    )
    design.add_argument("--leave-out", metavar="NAME", help="a subject variable, such as site: a fold for each value")
    design.add_argument("--test", metavar="COHORT", help="a separate cohort store to test on")
    folds.add_argument("--repeats", type=int, default=1, metavar="N", help="of --folds or --holdout (default: 1)")
    extras = parser.add_argument_group("what else to find out")
    extras.add_argument(
        "--compare",
        nargs="+",
        metavar="NAME",
        help="all, views, covariates, availability or another --model; for StaPLR, flat; "
        "for CaMCCo, all-modalities, pca, one-vs-all, one-shot or binary",
    )
    extras.add_argument(
        "--ablate", action=argparse.BooleanOptionalAction, default=True, help="refit StaPLR without each view"
    )
    extras.add_argument("--by", nargs="+", metavar="NAME", help="subject variables to break the results down by")
    extras.add_argument(
        "--permutations", type=int, default=0, metavar="N", help="shuffles of the outcome, for a p-value"
    )
    run_folder.add_arguments(parser)
    where.add_arguments(parser)
    parser.add_argument("--part", type=_part, metavar="I/N", help="checkpoint one share of the work, as in a job array")


def _part(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"give I/N with I from 1 to N, such as 2/8; not {text!r}")
    return int(match[1]), int(match[2])


def run(args: argparse.Namespace) -> None:
    with where.connected(args), run_folder.opened(args) as folder:
        request = modelling.prepare(args)
        result = mvdask.evaluate(
            request.model,
            request.cohort,
            request.outcome,
            **request.options,
            **_outer_folds(args, request.model),
            compare=args.compare,
            ablate=args.ablate,
            by=args.by,
            permutations=args.permutations,
            random_state=args.seed,
            part=args.part,
        )
        if result is None:
            print("Part {} of {} is done. When all are, run the same command without --part.".format(*args.part))
            return
        folder.publish(lambda out: _write_results(result, out), result.record)
    print(f"{result.describe()}\n\nThe results are in {folder.url}. For the figures, run: mvdask report {args.out}")


def _write_results(result: Any, out: str) -> None:
    result.save(out)
    write_table(result.metrics(), f"{out}/metrics.csv")
    write_table(result.comparison(), f"{out}/comparison.csv")
    write_table(result.importance(), f"{out}/importance.csv")
    write_table(result.prediction_table(), f"{out}/predictions.csv")
    if hasattr(result.model, "write_coefficients"):
        result.model.write_coefficients(f"{out}/coefficients")


def _outer_folds(args: argparse.Namespace, model: Any) -> dict[str, Any]:
    if args.holdout is not None:
        if not 0 < args.holdout < 1 or args.repeats < 1:
            raise InputError("--holdout must lie between 0 and 1, and --repeats must be at least 1.")
        kind = GroupShuffleSplit if args.groups else StratifiedShuffleSplit if is_classifier(model) else ShuffleSplit
        return {"cv": kind(args.repeats, test_size=args.holdout, random_state=args.seed)}
    test = args.test and modelling.prepare(argparse.Namespace(**vars(args) | {"cohort": args.test})).cohort
    folds = 10 if args.folds is None else args.folds
    return {"cv": folds, "repeats": args.repeats, "leave_out": args.leave_out, "test": test}
