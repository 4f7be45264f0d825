"""Match the outcome, groups, covariates and confounds to the subjects, and check them before any heavy work."""

from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mvdask.cohort.inputs import as_text, check_ids
from mvdask.cohort.views import Data
from mvdask.errors import InputError, some
from mvdask.runtime.schemas import checkpointed

SMALLEST_CLASS = 3


@dataclass(frozen=True)
class Analysis:
    """All that `fit` was given, in the subjects' order."""

    data: Data
    y: np.ndarray  # the labels or numbers as given
    outcome: str = "y"
    groups: np.ndarray | None = None  # integer codes
    covariates: pd.DataFrame | None = None
    confounds: pd.DataFrame | None = None

    def take(self, positions: np.ndarray) -> "Analysis":
        groups = None if self.groups is None else self.groups[positions]
        covariates, confounds = (None if t is None else t.iloc[positions] for t in (self.covariates, self.confounds))
        return Analysis(self.data.take(positions), self.y[positions], self.outcome, groups, covariates, confounds)


@dataclass(frozen=True)
class OuterFold:
    """One outer fold. `y`, for all subjects, replaces the analysis's in a permutation test."""

    train: np.ndarray
    test: np.ndarray
    y: np.ndarray | None = None

    def of(self, analysis: Analysis) -> Analysis:
        return analysis if self.y is None else replace(analysis, y=self.y)


@checkpointed
@dataclass
class FoldResult:
    """Every prediction is (test subjects, classes), or (test subjects, 1) for a regressor."""

    predictions: np.ndarray
    comparisons: dict[str, np.ndarray] = field(default_factory=dict)  # rival models, by name
    without: dict[str, np.ndarray] = field(default_factory=dict)  # with this view or branch never collected
    leading: list[np.ndarray] = field(default_factory=list)  # from the 1, 2, ... views that led in training
    details: dict[str, pd.Series] = field(default_factory=dict)  # about the fit; each index's name is a dimension


def make_analysis(data: Data, y: Any, groups: Any = None, covariates: Any = None, confounds: Any = None) -> Analysis:
    if y is None:
        raise InputError("This model requires y to be passed, but the target y is None. Name or give the outcome.")
    outcome = vector(data, y, "y")
    name = str(outcome.name)
    if len(lacking := data.subjects[outcome.isna().to_numpy()]):
        raise InputError(
            f"The outcome {name!r} is missing (NaN) for {len(lacking)} of {len(outcome)} subjects: {some(lacking)}. "
            "Leave them out first, with cohort.sel(subject=...) or on the command line with --drop-missing."
        )
    codes = None
    if groups is not None:
        codes = pd.factorize(vector(data, groups, "groups"))[0]
        if len(lacking := data.subjects[codes < 0]):
            raise InputError(
                f"groups is missing for {len(lacking)} subjects: {some(lacking)}. Give each a group of their own."
            )
    values = outcome.astype(outcome.cat.categories.dtype) if outcome.dtype == "category" else outcome
    tables = subject_table(data, covariates, "covariates"), subject_table(data, confounds, "confounds")
    for role, table in zip(("covariates", "confounds"), tables):
        if table is not None and len(empty := table.columns[table.isna().all()]):
            raise InputError(f"{some(empty)} in {role} is missing for every subject. Fill it in, or leave it out.")
    return Analysis(data, values.infer_objects().to_numpy(), name, codes, *tables)


def vector(data: Data, value: Any, role: str) -> pd.Series:
    table = subject_table(
        data,
        value if isinstance(value, str) or not isinstance(value, list | tuple) else pd.array(value).to_numpy(),
        role,
    )
    if table is None or table.shape[1] != 1:
        raise InputError(f"{role} should be a 1d array, with one value for each subject.")
    return table.iloc[:, 0]


def subject_table(data: Data, value: Any, role: str) -> pd.DataFrame | None:
    """Names of subject variables, labelled values, or values in the subjects' order, as a table in that order."""
    if value is None or isinstance(value, list | tuple) and not value:
        return None
    if isinstance(value, str) or isinstance(value, list | tuple) and _are_names(data, value):
        names = [value] if isinstance(value, str) else list(dict.fromkeys(value))
        if unknown := [name for name in names if name not in data.variables]:
            known = f"The cohort has {some(data.variables, 30)}." if data.variables.size else "Pass its values."
            raise InputError(f"{role} names {some(unknown)}, but there is no such subject variable. {known}")
        return data.variables[names]
    if isinstance(value, xr.DataArray):
        value = value.to_pandas() if value.dims[0] in value.indexes else value.to_numpy()
    if isinstance(value, pd.Series):
        value = value.to_frame(role if value.name is None else value.name)
    if isinstance(value, pd.DataFrame) and len(twice := value.columns[value.columns.map(str).duplicated()]):
        raise InputError(f"{role} has several columns called {some(twice)}. Rename or drop them.")
    if isinstance(value, pd.DataFrame) and data.labelled:
        return _by_id(data, value, role)
    if not data.one_order:
        raise InputError(
            f"The views list different subjects, so {role} cannot be matched by position. "
            "Pass a pandas Series or DataFrame indexed by subject id."
        )
    table = value if isinstance(value, pd.DataFrame) else pd.DataFrame(np.asarray(value))
    if len(table) != len(data.subjects):
        raise InputError(
            f"Found inconsistent numbers of samples: {role} has {len(table)} rows, X has {len(data.subjects)}."
        )
    if table is not value:
        table.columns = pd.Index([role] if table.shape[1] == 1 else [f"{role}{i}" for i in range(table.shape[1])])
    return table


def _are_names(data: Data, items: Any) -> bool:
    """A list of text is names, unless it has a value for each subject."""
    return (
        all(isinstance(item, str) for item in items)
        and len(items) != len(data.subjects)
        or all(isinstance(item, str) and item in data.variables for item in items)
    )


def _by_id(data: Data, table: pd.DataFrame, role: str) -> pd.DataFrame:
    if table.index.equals(data.subjects):
        return table
    rows = check_ids(table.index, role).get_indexer(as_text(data.subjects))
    if len(lacking := data.subjects[rows < 0]):
        raise InputError(
            f"{role} is missing for {len(lacking)} of the {len(rows)} subjects: {some(lacking)}. Its index holds "
            f"{some(table.index, 2)}. Index it by the same ids as X, or leave those subjects out."
        )
    return table.iloc[rows]


def check_class_sizes(y: np.ndarray, outcome: str) -> None:
    labels, counts = np.unique(y, return_counts=True)
    if len(labels) < 2:
        raise InputError(f"The outcome {outcome!r} has only one class, {some(labels)}. Add subjects of another.")
    if counts.min() < SMALLEST_CLASS:
        raise InputError(
            f"Class {some([labels[counts.argmin()]])} of {outcome!r} has {counts.min()} training subjects, and nested "
            f"folds need at least {SMALLEST_CLASS}. Add subjects, or merge or drop that class."
        )


def check_cv(cv: Any) -> None:
    if not (cv >= 2 if isinstance(cv, Integral) else hasattr(cv, "split") and not isinstance(cv, str)):  # type: ignore
        raise InputError(f"cv must be a number of folds, at least 2, or a scikit-learn splitter; not {cv!r}.")
