"""The options that `fit`, `evaluate` and `plan` share: a cohort, an outcome and a model."""

import argparse
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import mvdask
from mvdask.errors import InputError, some
from mvdask.models import CLASSIFIERS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names: dict[str, Any] = {"nargs": "+", "metavar": "NAME"}
    parser.add_argument("cohort", help="a cohort store: a folder or a URL")
    data = parser.add_argument_group("data")
    data.add_argument("--outcome", required=True, metavar="NAME", help="the subject variable to predict")
    data.add_argument("--positive", metavar="LABEL", help="the case class; needed for two classes given as text")
    data.add_argument("--classes", nargs="+", metavar="LABEL", help="keep only the subjects of these classes")
    data.add_argument("--drop-missing", action="store_true", help="leave out the subjects who have no outcome")
    data.add_argument("--views", nargs="+", metavar="PATH", help="the views or branches to use (default: all)")
    data.add_argument("--groups", metavar="NAME", help="a subject variable, such as family, that no split parts")
    data.add_argument("--covariates", **names, help="subject variables that enter the model unpenalised")
    data.add_argument("--confounds", **names, help="subject variables to regress out of the features")
    model = parser.add_argument_group("model")
    model.add_argument("--model", choices=CLASSIFIERS, default="staplr")
    model.add_argument("--family", choices=["binomial", "gaussian", "poisson"], default="binomial", help="for StaPLR")
    model.add_argument("--inner-folds", type=int, metavar="K", help="folds for stacking and tuning")
    model.add_argument("--standardize", action=argparse.BooleanOptionalAction, default="robust")
    model.add_argument("--seed", type=int, default=0)


@dataclass(frozen=True)
class Request:
    model: Any
    cohort: Any
    outcome: str
    options: dict[str, Any]  # groups, covariates and confounds, for `fit` and `evaluate`


def prepare(args: argparse.Namespace) -> Request:
    """Open the cohort, keep the subjects asked for, and build the model. Call it once connected."""
    cohort = mvdask.open_cohort(args.cohort)
    if args.outcome not in cohort.data_vars:
        raise InputError(f"There is no subject variable {args.outcome!r}. The cohort has {some(cohort.data_vars, 30)}.")
    outcome = cohort[args.outcome].to_pandas().replace("", np.nan)
    kept = outcome.notna() | (not args.drop_missing)
    if args.classes:
        kept = outcome.isin([_label(outcome, text) for text in args.classes])
    if not kept.all():
        print(f"Leaving out {(~kept).sum():,} of {len(kept):,} subjects.")
        cohort = cohort.isel(subject=np.flatnonzero(kept))
    options = {"groups": args.groups, "covariates": args.covariates, "confounds": args.confounds}
    return Request(_model(args, outcome[kept].dropna()), cohort, args.outcome, options)


def _model(args: argparse.Namespace, outcome: pd.Series) -> Any:
    parameters = {"views": args.views, "standardize": args.standardize, "random_state": args.seed}
    if args.inner_folds is not None:
        parameters["cv"] = args.inner_folds
    if args.family != "binomial":
        if args.model != "staplr" or args.positive is not None:
            raise InputError(f"--family {args.family} goes only with --model staplr, and without --positive.")
        return mvdask.StaPLRRegressor(family=args.family, **parameters)
    classes = sorted(outcome.unique())
    if args.positive is None and len(classes) == 2 and isinstance(classes[0], str):
        raise InputError(
            f"The outcome {args.outcome!r} has the classes {some(classes)}. Name the cases with --positive."
        )
    positive = None if args.positive is None else _label(outcome, args.positive)
    return getattr(mvdask, CLASSIFIERS[args.model])(pos_label=positive, **parameters)


def _label(outcome: pd.Series, text: str) -> Any:
    """The class that a word on the command line names."""
    classes = sorted(outcome.dropna().unique().tolist())
    for label in classes:
        if text == str(label) or text == str(label).removesuffix(".0") and isinstance(label, float):
            return label
    raise InputError(f"{text!r} is not a class of {outcome.name!r}. Its classes are {some(classes, 20)}.")
