"""The options that `fit`, `evaluate`, `scan` and `plan` share: a cohort, an outcome and a model."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypedDict

import pandas as pd
import xarray as xr

import mvdask
from mvdask.cli import outcomes, subjects
from mvdask.cli.outcomes import Outcome
from mvdask.cli.values import read_value
from mvdask.errors import InputError, some
from mvdask.models import CLASSIFIERS
from mvdask.models.base import CohortEstimator, Label

# Where each paper's method differs from the defaults.
PUBLISHED: dict[str, dict[str, object]] = {
    "staplr": {"standardize": True, "stack_on": "response"},
    "elastic-net": {"standardize": True},
    "camcco": {"standardize": True, "selection": "ranked", "routing": "hard"},
}
# The estimators for the families other than binomial, by --model.
_REGRESSORS = {"staplr": "StaPLRRegressor", "elastic-net": "ElasticNetRegressor"}
_SURVIVAL_MODELS = {"staplr": "StaPLRSurvival", "elastic-net": "ElasticNetSurvival"}
# The options that set one parameter each.
_PARAMETER_OF = {"views": "views", "inner_folds": "cv", "standardize": "standardize", "stack_on": "stack_on"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The options of a command that has one outcome."""
    group = outcomes.add_arguments(parser, required=True)
    group.add_argument("--positive", metavar="LABEL", help="the case class; needed for two classes given as text")
    add_all_but_outcome(parser)


def add_all_but_outcome(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cohort", help="a cohort store: a folder or a URL")
    _add_data_arguments(parser)
    subjects.add_arguments(parser)
    _add_model_arguments(parser)


def _add_data_arguments(parser: argparse.ArgumentParser) -> None:
    data = parser.add_argument_group("data")
    data.add_argument("--views", nargs="+", metavar="PATH", help="the views or branches to use (default: all)")
    data.add_argument("--covariates", nargs="+", metavar="NAME", help="variables that enter the model unpenalised")
    data.add_argument("--confounds", nargs="+", metavar="NAME", help="variables to regress out of the features")
    add_sampling_arguments(data)


def add_sampling_arguments(data: argparse._ActionsContainer) -> None:
    """The options that say how the subjects were sampled."""
    data.add_argument(
        "--sample-weight",
        "--weights",
        metavar="NAME",
        help="a variable that says how many people each subject stands for",
    )
    groups = data.add_mutually_exclusive_group()
    groups.add_argument(
        "--groups", metavar="NAME", help="a variable, such as family, that no split parts (default: the cohort's own)"
    )
    groups.add_argument(
        "--no-groups", dest="groups", action="store_const", const=False, help="treat all subjects as unrelated"
    )


def _add_model_arguments(parser: argparse.ArgumentParser) -> None:
    model = parser.add_argument_group("model")
    model.add_argument("--model", choices=CLASSIFIERS, default="staplr", help="the method (default: staplr)")
    model.add_argument("--as-published", action="store_const", const=True, help="the paper's exact method")
    model.add_argument(
        "--family",
        choices=["binomial", "gaussian", "poisson", "cox"],
        help="for classes, numbers, counts or times (default: cox if the outcome has a time, else binomial)",
    )
    model.add_argument(
        "--base", metavar="LEARNER", help="each view's learner in StaPLR: flexible, or such as 'Penalty(l1_ratio=1)'"
    )
    model.add_argument("--stack-on", choices=["link", "response"], help="what StaPLR stacks (default: link)")
    model.add_argument("--inner-folds", type=int, metavar="K", help="folds for stacking and tuning")
    model.add_argument(
        "--standardize",
        action=argparse.BooleanOptionalAction,
        help="scale by mean and SD, or not at all (default: scale robustly)",
    )
    model.add_argument("--seed", type=int, default=0, help="the random seed for the folds (default: 0)")
    model.add_argument(
        "--set",
        nargs="+",
        action="extend",
        metavar="NAME=VALUE",
        help="any parameter of the model, as in Python: selection=forward, 'imputer=KNNImputer(n_neighbors=3)'",
    )


class Adjustments(TypedDict):
    """Keywords of `fit` and `evaluate`."""

    groups: str | Literal[False] | None
    covariates: list[str] | None
    confounds: list[str] | None
    sample_weight: str | None


@dataclass(frozen=True)
class FitArguments:
    model: CohortEstimator
    cohort: xr.DataTree
    outcome: Outcome
    options: Adjustments


def prepare(args: argparse.Namespace) -> FitArguments:
    """Open the cohort, keep the subjects asked for, and build the model. Call it once connected.

    It settles `args.family`, so that a run folder knows the same run whether or not the family was spelt out.
    """
    cohort = subjects.open_declared(args.cohort, args)
    outcome = outcomes.named(args)
    has_time = args.time or outcome.is_derived(cohort)
    args.family = args.family or ("cox" if has_time else "binomial")
    if args.family == "cox" and not has_time:
        raise InputError("--family cox needs --time, the variable with the time to the event or to censoring.")
    cohort = chosen_subjects(cohort, outcome, args)
    model = build_model(args, _positive(args, subjects.variable(cohort, args.outcome).dropna()))
    return FitArguments(model, cohort, outcome, adjustments(args))


def chosen_subjects(cohort: xr.DataTree, outcome: Outcome, args: argparse.Namespace) -> xr.DataTree:
    """Keep those whom --classes, --drop-missing and --where ask for."""
    criteria = outcome.criteria(cohort, args.classes, args.drop_missing) | subjects.meeting(cohort, args.where)
    return subjects.select(cohort, criteria, outcome.name)


def adjustments(args: argparse.Namespace) -> Adjustments:
    return Adjustments(
        groups=args.groups, covariates=args.covariates, confounds=args.confounds, sample_weight=args.sample_weight
    )


def build_model(args: argparse.Namespace, positive: Label | None = None) -> CohortEstimator:
    family = args.family or ("cox" if args.time else "binomial")
    if args.time and family != "cox":
        raise InputError(f"--time makes a survival model, which --family {family} is not. Leave one out.")
    if args.as_published and family == "cox":
        raise InputError("Neither paper has a survival model, so --as-published has no meaning here. Leave it out.")
    if family == "binomial":
        model = getattr(mvdask, CLASSIFIERS[args.model])(pos_label=positive)
    elif args.model == "camcco":
        what = "the time to an event" if family == "cox" else f"--family {family}"
        raise InputError(f"CaMCCo predicts only classes. For {what}, use --model staplr or --model elastic-net.")
    elif family == "cox":
        model = getattr(mvdask, _SURVIVAL_MODELS[args.model])()
    else:
        model = getattr(mvdask, _REGRESSORS[args.model])(family=family)
    return model.set_params(**{"random_state": args.seed, **_parameters(args, model)})


def _positive(args: argparse.Namespace, outcome: pd.Series) -> Label | None:
    if args.family != "binomial":
        if args.positive is not None:
            how = "Code the event as 1, and censoring as 0" if args.family == "cox" else "Leave it out"
            raise InputError(f"--positive names a class, and --family {args.family} has none. {how}.")
        return None
    classes = sorted(outcome.unique())
    if args.positive is None and len(classes) == 2 and isinstance(classes[0], str):
        raise InputError(
            f"The outcome {args.outcome!r} has the classes {some(classes)}. Name the cases with --positive."
        )
    return None if args.positive is None else subjects.label_named(outcome, args.positive)


def _parameters(args: argparse.Namespace, model: CohortEstimator) -> dict[str, object]:
    """The parameters that the options set. Two options may not set one differently."""
    known = model.get_params(deep=False)
    parameters: dict[str, object] = {}
    set_by: dict[str, str] = {}
    for option, name, value in _settings(args):
        if name not in known:
            raise InputError(
                f"{option} sets {name!r}, which --model {args.model} does not have. It has {some(known, 30)}."
            )
        if parameters.setdefault(name, value) != value:
            raise InputError(f"{set_by[name]} and {option} set {name} differently. Leave one out.")
        set_by[name] = option
    return parameters


def _settings(args: argparse.Namespace) -> Iterator[tuple[str, str, object]]:
    """Each option that sets a parameter, with that parameter and its value."""
    if args.as_published:
        yield from (("--as-published", name, value) for name, value in PUBLISHED[args.model].items())
    for option, name in _PARAMETER_OF.items():
        if getattr(args, option) is not None:
            yield f"--{option.replace('_', '-')}", name, getattr(args, option)
    if args.base is not None:
        yield "--base", "base", read_value(args.base)
    for setting in args.set or []:
        name, _, text = setting.partition("=")
        if not text:
            raise InputError(f"--set takes NAME=VALUE, such as selection=forward; not {setting!r}.")
        yield "--set", name.strip().replace("-", "_"), read_value(text)
