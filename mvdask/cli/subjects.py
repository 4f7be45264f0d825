"""The options that say which of a cohort's subjects a command takes, and how their variables are read."""

import argparse
import operator
import re

import numpy as np
import pandas as pd
import xarray as xr

import mvdask
from mvdask.cohort.variables import CATEGORICAL, CODING, NUMERIC
from mvdask.errors import InputError, some
from mvdask.models.base import Label

_CONDITION = re.compile(r"\s*(.+?)\s*(==|!=|<=|>=|=|<|>)\s*(.+?)\s*")
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("subjects and their variables")
    group.add_argument(
        "--where",
        nargs="+",
        action="extend",
        metavar="CONDITION",
        help="keep only the subjects who meet each, such as 'age>=60', 'sex=F' or 'site!=a,b'",
    )
    group.add_argument("--categorical", nargs="+", metavar="NAME", help="variables whose numbers are codes for levels")
    group.add_argument("--numeric", nargs="+", metavar="NAME", help="variables whose numbers are quantities")


def open_subjects(path: str, args: argparse.Namespace) -> xr.DataTree:
    """Open a cohort, and keep the subjects that the options ask for."""
    cohort = mvdask.open_cohort(path)
    _declare_codings(cohort, args)
    kept = _by_outcome(cohort, args)
    for condition in args.where or []:
        kept &= _meets(cohort, condition)
    if not kept.any():
        raise InputError(f"No subject of {path} is left. Check --where, --classes and --drop-missing.")
    if kept.all():
        return cohort
    print(f"Leaving out {(~kept).sum():,} of {len(kept):,} subjects.")
    return cohort.isel(subject=np.flatnonzero(kept))


def _by_outcome(cohort: xr.DataTree, args: argparse.Namespace) -> pd.Series:
    """Whether each subject's outcome lets them stay. A scan has many outcomes, each with subjects of its own."""
    if "outcome" not in args:
        return pd.Series(True, cohort.indexes["subject"])
    outcome = variable(cohort, args.outcome)
    if args.classes:
        return outcome.isin([label_named(outcome, text) for text in args.classes])
    return outcome.notna() | (not args.drop_missing)


def variable(cohort: xr.DataTree, name: str) -> pd.Series:
    """A subject variable, with NaN where it is missing."""
    if name not in cohort.data_vars:
        raise InputError(f"There is no subject variable {name!r}. The cohort has {some(cohort.data_vars, 30)}.")
    return cohort.dataset[name].to_series().replace("", np.nan)


def label_named(values: pd.Series, text: str) -> Label:
    """The class, or the level, that a word on the command line names."""
    labels = sorted(values.dropna().unique().tolist())
    for label in labels:
        if text == str(label) or (isinstance(label, float) and text == str(label).removesuffix(".0")):
            return label
    raise InputError(f"{text!r} is not a class of {values.name!r}. Its classes are {some(labels, 20)}.")


def _declare_codings(cohort: xr.DataTree, args: argparse.Namespace) -> None:
    both = set(args.categorical or []) & set(args.numeric or [])
    if both:
        raise InputError(f"{some(both)} is in both --categorical and --numeric. Choose one.")
    for coding, names in ((CATEGORICAL, args.categorical), (NUMERIC, args.numeric)):
        for name in names or []:
            if not pd.api.types.is_numeric_dtype(variable(cohort, name)) and coding == NUMERIC:
                raise InputError(f"{name!r} holds text, so it cannot be numeric. Correct it, and ingest it again.")
            cohort[name].attrs[CODING] = coding


def _meets(cohort: xr.DataTree, condition: str) -> pd.Series:
    """Whether each subject meets the condition. One whose value is missing meets none."""
    match = _CONDITION.fullmatch(condition)
    if match is None:
        raise InputError(f"Cannot read the condition {condition!r}. Write it as 'age>=60' or 'sex=F', in quotes.")
    name, relation, wanted = match.groups()
    values = variable(cohort, name)
    if relation in _ORDERINGS:
        bound = pd.to_numeric(wanted, errors="coerce")
        if np.isnan(bound) or not pd.api.types.is_numeric_dtype(values):
            raise InputError(f"{condition!r} must compare a variable of numbers with a number. For text, use = or !=.")
        return _ORDERINGS[relation](values, bound)
    texts = [wanted] if values.isin([wanted]).any() else wanted.split(",")
    is_listed = values.isin([label_named(values, text.strip()) for text in texts])
    return values.notna() & ~is_listed if relation == "!=" else is_listed
