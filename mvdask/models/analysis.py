"""Match the outcome, groups, covariates and confounds to the subjects, and check them before any heavy work."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from mvdask.cohort.inputs import as_text, check_ids
from mvdask.cohort.views import Data
from mvdask.engine.feature_tally import FeatureTally
from mvdask.errors import InputError, counted, some
from mvdask.models.baseline import Baseline
from mvdask.models.survival import ROLES, checked_outcome, in_role_order, is_survival
from mvdask.runtime.schemas import checkpointed

SMALLEST_CLASS = 3

# Names of subject variables, values labelled by subject id, or values in the subjects' order.
PerSubject: TypeAlias = str | Sequence[str] | pd.Series | pd.DataFrame | xr.DataArray | ArrayLike
Groups: TypeAlias = PerSubject | Literal[False] | None


@dataclass(frozen=True)
class Grouping:
    """Where an analysis's groups come from."""

    source: Literal["given", "cohort", "found", "off"] = "found"
    variables: tuple[str, ...] = ()
    duplicates: int = 0  # The number of subjects whose rows are near-identical to another's.


@dataclass(frozen=True)
class Columns:
    """How the columns of one matrix were dealt to views."""

    paths: np.ndarray
    names: np.ndarray | None


@dataclass(frozen=True)
class Analysis:
    """All that `fit` was given, in the subjects' order."""

    data: Data
    y: np.ndarray  # The labels or numbers, as given; or a `survival_outcome`.
    outcome: str = "y"  # For survival, the name of the event flag.
    groups: np.ndarray | None = None  # Integer codes.
    covariates: pd.DataFrame | None = None
    confounds: pd.DataFrame | None = None
    grouping: Grouping = Grouping()
    columns: Columns | None = None  # Only if X was one matrix.
    weights: np.ndarray | None = None
    weights_name: str | None = None
    time_names: tuple[str, ...] = ()  # For survival, the names of the time and of any entry.

    @property
    def outcome_names(self) -> tuple[str, ...]:
        """The outcome's variables. For survival they are (time, event), or (time, event, entry)."""
        return (*self.time_names[:1], self.outcome, *self.time_names[1:])

    @property
    def strata(self) -> np.ndarray:
        """What folds are stratified by: the outcome, or for survival the event flag."""
        return self.y["event"] if is_survival(self.y) else self.y

    @property
    def adjusted_for(self) -> dict[str, pd.DataFrame]:
        """The tables of covariates and of confounds that there are, by role."""
        tables = {"covariates": self.covariates, "confounds": self.confounds}
        return {role: table for role, table in tables.items() if table is not None}

    @property
    def counts(self) -> np.ndarray:
        """A mask of the subjects whose weight is above zero."""
        return np.ones(len(self.y), bool) if self.weights is None else self.weights > 0

    def take(self, positions: np.ndarray) -> "Analysis":
        """The same analysis, of the subjects at these positions."""
        return replace(
            self,
            data=self.data.take(positions),
            y=self.y[positions],
            groups=None if self.groups is None else self.groups[positions],
            covariates=None if self.covariates is None else self.covariates.iloc[positions],
            confounds=None if self.confounds is None else self.confounds.iloc[positions],
            weights=None if self.weights is None else self.weights[positions],
        )


@dataclass(frozen=True)
class OuterFold:
    """The positions of one fit's training and test subjects. `y`, for all subjects, replaces the analysis's."""

    train: np.ndarray
    test: np.ndarray
    y: np.ndarray | None = None

    @staticmethod
    def whole(analysis: Analysis) -> "OuterFold":
        """The fold that trains on everyone."""
        everyone = np.arange(len(analysis.y))
        return OuterFold(everyone, everyone[:0])

    def of(self, analysis: Analysis) -> Analysis:
        """The analysis with this fold's outcome."""
        return analysis if self.y is None else replace(analysis, y=self.y)


@checkpointed
@dataclass
class FoldResult:
    """What one outer fit gives.

    Every prediction is (test subjects, classes) probabilities, or (test subjects, 1) means or log relative hazards.
    """

    predictions: np.ndarray
    comparisons: dict[str, np.ndarray] = field(default_factory=dict)  # From rival models, by name.
    without: dict[str, np.ndarray] = field(default_factory=dict)  # With this view or branch never collected.
    leading: list[np.ndarray] = field(default_factory=list)  # From the 1, 2, ... views that led in training.
    details: dict[str, pd.Series] = field(default_factory=dict)  # About the fit. Each index's name is a dimension.
    by_class: list[dict[str, pd.Series]] = field(default_factory=list)  # For three or more, each one's own details.
    training: np.ndarray | None = None  # If asked for, cross-validated predictions of the training subjects.
    baseline: Baseline | None = None  # Of a survival model.
    baselines: dict[str, Baseline] = field(default_factory=dict)  # Likewise of each of the comparisons.
    # If asked for, a batch's first result has each linear view's tallies over the batch, one for each response.
    features: dict[str, list[FeatureTally]] = field(default_factory=dict)


def make_analysis(
    data: Data,
    y: PerSubject | None,
    groups: Groups = None,
    covariates: PerSubject | None = None,
    confounds: PerSubject | None = None,
    sample_weight: PerSubject | None = None,
    survival: bool = False,
) -> Analysis:
    """Match the inputs to the subjects of `data`. No view is read.

    Those who were never at risk of an event that the cohort derived from dates are left out.
    """
    if y is None:
        raise InputError("This model requires y to be passed, but the target y is None. Name or give the outcome.")
    table = _survival_table(data, y) if survival else _plain_outcome(data, y)
    names = [str(name) for name in table]
    outcome = names.pop(1 if survival else 0)
    is_derived = survival and outcome in data.history.follow_up
    rows = np.flatnonzero(table.iloc[:, 1].notna()) if is_derived else slice(None)
    subjects = data.subjects[rows]
    table = table.iloc[rows]
    _check_complete(table, subjects)
    codes, grouping = _groups(data, groups, rows)
    weights = None if sample_weight is None else vector(data, sample_weight, "sample_weight").iloc[rows]
    return Analysis(
        data=data if isinstance(rows, slice) else data.take(rows),
        y=checked_outcome(table, subjects) if survival else _values(table.iloc[:, 0]),
        outcome=outcome,
        groups=codes,
        covariates=_adjustment(data, covariates, "covariates", rows),
        confounds=_adjustment(data, confounds, "confounds", rows),
        grouping=grouping,
        weights=None if weights is None else _checked_weights(weights, subjects),
        weights_name=None if weights is None else str(weights.name),
        time_names=tuple(names),
    )


def _plain_outcome(data: Data, y: PerSubject) -> pd.DataFrame:
    if isinstance(y, np.ndarray) and is_survival(y) or isinstance(y, tuple) and len(y) > 1 and _are_names(data, y):
        raise InputError("y has several variables, as a time and an event do. Give one, or use StaPLRSurvival.")
    return vector(data, y, "y").to_frame()


def _survival_table(data: Data, y: PerSubject) -> pd.DataFrame:
    """The time, the event and any entry, in that order and under their own names."""
    if isinstance(y, np.ndarray) and is_survival(y):
        fields = pd.DataFrame(y)
        event, *times = fields.columns
        return in_role_order(_by_position(data, fields[[*times[:1], event, *times[1:]]], "y"))
    if isinstance(y, tuple) and len(y) in (2, 3) and all(np.ndim(part) == 1 for part in y):
        return pd.DataFrame({role: vector(data, part, role).array for role, part in zip(ROLES, y)})
    table = subject_table(data, _with_follow_up(data, y), "y")
    return in_role_order(pd.DataFrame() if table is None else table)


def _with_follow_up(data: Data, y: PerSubject) -> PerSubject:
    """An event that the cohort derived from dates brings its time. Ages without their entry would bias the model."""
    given = [y] if isinstance(y, str) else y
    if isinstance(given, list | tuple) and all(isinstance(name, str) for name in given):
        for event, known in data.history.follow_up.items():
            if list(given) in ([event], [known.time, event]):
                return [known.time, event] if known.entry is None else [known.time, event, known.entry]
    return y


def _check_complete(outcome: pd.DataFrame, subjects: pd.Index) -> None:
    for name, column in outcome.items():
        lacking = subjects[column.isna().to_numpy()]
        if len(lacking):
            raise InputError(
                f"The outcome {str(name)!r} is missing (NaN) for {len(lacking)} of {len(subjects)} subjects: "
                f"{some(lacking)}. "
                "Leave them out first, with cohort.sel(subject=...) or on the command line with --drop-missing."
            )


def _values(column: pd.Series) -> np.ndarray:
    plain = column.astype(column.cat.categories.dtype) if column.dtype == "category" else column
    return plain.infer_objects().to_numpy()


def _checked_weights(column: pd.Series, subjects: pd.Index) -> np.ndarray:
    owner = "sample_weight" if column.name == "sample_weight" else f"The sample weight {str(column.name)!r}"
    lacking = subjects[column.isna().to_numpy()]
    if len(lacking):
        raise InputError(
            f"{owner} is missing for {counted(len(lacking), 'subject')}: {some(lacking)}. "
            "Give them a weight, or leave them out."
        )
    weights = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    if column.dtype.kind in "mM" or not np.isfinite(weights).all():
        bad = column if column.dtype.kind in "mM" else column[~np.isfinite(weights)]
        raise InputError(f"{owner} must be finite numbers, not {some(bad, 3)}. Correct or leave out those.")
    negative = subjects[weights < 0]
    if len(negative):
        raise InputError(
            f"{owner} is negative for {counted(len(negative), 'subject')}: {some(negative)}. A weight says how many "
            "people a subject stands for. Correct them, or if this is a code for a missing weight, leave them out."
        )
    if not weights.any():
        raise InputError(f"{owner} is zero for every subject. Give at least some a weight above zero.")
    return weights


def _groups(data: Data, groups: Groups, rows: slice | np.ndarray) -> tuple[np.ndarray | None, Grouping]:
    if groups is False:
        return None, Grouping("off")
    if groups is None:
        if data.groups not in data.variables:
            return None, Grouping()
        return group_codes(data.variables[data.groups].iloc[rows]), Grouping("cohort", (str(data.groups),))
    values = vector(data, groups, "groups").iloc[rows]
    lacking = data.subjects[rows][values.isna().to_numpy()]
    if len(lacking):
        raise InputError(
            f"groups is missing for {len(lacking)} subjects: {some(lacking)}. Give each a group of their own."
        )
    return group_codes(values), Grouping("given", (str(values.name),))


def group_codes(values: pd.Series) -> np.ndarray:
    """A number for each group. A subject without a value is a group of their own."""
    codes, names = pd.factorize(values)
    alone = codes < 0
    codes[alone] = len(names) + np.arange(alone.sum())
    return codes


def _adjustment(data: Data, value: PerSubject | None, role: str, rows: slice | np.ndarray) -> pd.DataFrame | None:
    table = subject_table(data, value, role)
    if table is None:
        return None
    table = table.iloc[rows]
    empty = table.columns[table.isna().all()]
    if len(empty):
        raise InputError(f"{some(empty)} in {role} is missing for every subject. Fill it in, or leave it out.")
    return table


def vector(data: Data, value: PerSubject, role: str) -> pd.Series:
    """One value for each subject, in their order."""
    if isinstance(value, list | tuple):
        value = pd.array(value).to_numpy()
    table = subject_table(data, value, role)
    if table is None or table.shape[1] != 1:
        raise InputError(f"{role} should be a 1d array, with one value for each subject.")
    return table.iloc[:, 0]


def subject_table(data: Data, value: PerSubject | None, role: str) -> pd.DataFrame | None:
    """A row of values for each subject, in their order."""
    if value is None or isinstance(value, list | tuple) and not value:
        return None
    if isinstance(value, str):
        return _by_name(data, [value], role)
    if isinstance(value, list | tuple) and _are_names(data, value):
        return _by_name(data, list(dict.fromkeys(value)), role)
    if isinstance(value, xr.DataArray):
        value = value.to_pandas() if value.dims[0] in value.indexes else value.to_numpy()
    if isinstance(value, pd.Series):
        value = value.to_frame(role if value.name is None else value.name)
    if not isinstance(value, pd.DataFrame):
        return _by_position(data, _unnamed(value, role), role)
    twice = [name for name, count in Counter(map(str, value.columns)).items() if count > 1]
    if twice:
        raise InputError(f"{role} has several columns called {some(twice)}. Rename or drop them.")
    return _by_id(data, value, role) if data.labelled else _by_position(data, value, role)


def _are_names(data: Data, items: Sequence[object]) -> bool:
    """A list of text is names, unless it has a value for each subject."""
    if not all(isinstance(item, str) for item in items):
        return False
    return len(items) != len(data.subjects) or all(item in data.variables for item in items)


def _by_name(data: Data, names: list[str], role: str) -> pd.DataFrame:
    unknown = [name for name in names if name not in data.variables]
    if unknown:
        known = f"The cohort has {some(data.variables, 30)}." if data.variables.size else "Pass its values."
        raise InputError(f"{role} names {some(unknown)}, but there is no such subject variable. {known}")
    return data.variables[names]


def _unnamed(values: PerSubject, role: str) -> pd.DataFrame:
    table = pd.DataFrame(values if isinstance(values, pd.Categorical) else np.asarray(values))
    names = [role] if table.shape[1] == 1 else [f"{role}{i}" for i in range(table.shape[1])]
    return table.set_axis(names, axis=1)


def _by_position(data: Data, table: pd.DataFrame, role: str) -> pd.DataFrame:
    if not data.one_order:
        raise InputError(
            f"The views list different subjects, so {role} cannot be matched by position. "
            "Pass a pandas Series or DataFrame indexed by subject id."
        )
    if len(table) != len(data.subjects):
        raise InputError(
            f"Found inconsistent numbers of samples: {role} has {len(table)} rows, X has {len(data.subjects)}."
        )
    return table


def _by_id(data: Data, table: pd.DataFrame, role: str) -> pd.DataFrame:
    if table.index.equals(data.subjects):
        return table
    rows = check_ids(table.index, role).get_indexer(as_text(data.subjects))
    lacking = data.subjects[rows < 0]
    if len(lacking):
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


def check_cv(cv: object) -> None:
    is_count = isinstance(cv, Integral) and int(cv) >= 2
    if not (is_count or is_splitter(cv)):
        raise InputError(f"cv must be a number of folds, at least 2, or a scikit-learn splitter; not {cv!r}.")


def is_splitter(cv: object) -> bool:
    return hasattr(cv, "split") and not isinstance(cv, str)
