"""The options that say which of a cohort's subjects a command takes, and how their variables are read."""

import argparse
import operator
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

import mvdask
from mvdask.cohort.history import SELECTION, History
from mvdask.cohort.variables import CATEGORICAL, CODING, NUMERIC
from mvdask.errors import InputError, some
from mvdask.models.base import Label

Criteria = dict[str, pd.Series]  # Who may stay, by the reason for which the others may not.
_CONDITION = re.compile(r"\s*(.+?)\s*(==|!=|<=|>=|=|<|>)\s*(.+?)\s*")
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("subjects and their variables")
    add_where(group)
    group.add_argument("--categorical", nargs="+", metavar="NAME", help="variables whose numbers are codes for levels")
    group.add_argument("--numeric", nargs="+", metavar="NAME", help="variables whose numbers are quantities")


def add_where(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--where",
        nargs="+",
        action="extend",
        metavar="CONDITION",
        help="keep only the subjects who meet each, such as 'age>=60', 'sex=F' or 'site!=a,b'",
    )


def open_declared(path: str, args: argparse.Namespace) -> xr.DataTree:
    """Open a cohort, with its variables read as the options say."""
    cohort = mvdask.open_cohort(path)
    _declare_codings(cohort, args)
    return cohort


def meeting(cohort: xr.DataTree, conditions: Sequence[str] | None) -> Criteria:
    return {f"not meeting {condition}": _meets(cohort, condition) for condition in conditions or []}


def select(cohort: xr.DataTree, criteria: Criteria, event: str | None = None) -> xr.DataTree:
    """Keep the subjects who meet all criteria, and count the others for the report's flow chart.

    If the cohort derived `event` from dates, those who were never at risk go first. The cohort has their counts.
    """
    follow_up = History.of(cohort.attrs).follow_up
    kept = np.ones(cohort.sizes["subject"], bool)
    uncounted = {}
    if event in follow_up:
        kept = variable(cohort, event).notna().to_numpy()
        uncounted = follow_up[event].left_out
    counts = {}
    for reason, meets in criteria.items():
        counts[reason] = int((kept & ~meets).sum())
        kept = kept & meets.to_numpy()
    if kept.all():
        return cohort
    reasons = "; ".join(f"{count:,} {reason}" for reason, count in (uncounted | counts).items() if count)
    if not kept.any():
        raise InputError(f"No subject is left: {reasons}. Check --where, and the outcome.")
    print(f"Leaving out {(~kept).sum():,} of {len(kept):,} subjects. Why: {reasons}.")
    selected = cohort.isel(subject=np.flatnonzero(kept))
    # Each of a scan's events has other subjects at risk, so no one count would fit them all.
    if event is not None or not follow_up:
        selected.attrs = {**cohort.attrs, SELECTION: counts}
    return selected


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
