"""The checked inputs of a fit or an evaluation, an outer fold of them, and what that fold gives."""

from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from mvdask.cohort.views import Data
from mvdask.engine.feature_tally import FeatureTally
from mvdask.errors import InputError, some
from mvdask.models.baseline import Baseline
from mvdask.models.matching import PerSubject, subject_table, vector
from mvdask.models.outcomes import check_complete, checked_weights, plain_outcome, plain_values, survival_table
from mvdask.models.survival import checked_outcome, is_survival
from mvdask.runtime.schemas import checkpointed

SMALLEST_CLASS = 3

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
    table = survival_table(data, y) if survival else plain_outcome(data, y)
    names = [str(name) for name in table]
    outcome = names.pop(1 if survival else 0)
    is_derived = survival and outcome in data.history.follow_up
    rows = np.flatnonzero(table.iloc[:, 1].notna()) if is_derived else slice(None)
    subjects = data.subjects[rows]
    table = table.iloc[rows]
    check_complete(table, subjects)
    codes, grouping = _groups(data, groups, rows)
    weights = None if sample_weight is None else vector(data, sample_weight, "sample_weight").iloc[rows]
    return Analysis(
        data=data if isinstance(rows, slice) else data.take(rows),
        y=checked_outcome(table, subjects) if survival else plain_values(table.iloc[:, 0]),
        outcome=outcome,
        groups=codes,
        covariates=_adjustment(data, covariates, "covariates", rows),
        confounds=_adjustment(data, confounds, "confounds", rows),
        grouping=grouping,
        weights=None if weights is None else checked_weights(weights, subjects),
        weights_name=None if weights is None else str(weights.name),
        time_names=tuple(names),
    )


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
