"""The outcomes of a scan: which they are, who has each, and the estimator and comparisons that suit it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

import mvdask
from mvdask.cohort.inputs import as_text, check_ids
from mvdask.cohort.views import Data
from mvdask.errors import InputError, some
from mvdask.evaluation.comparisons import Compare, Comparison, is_evaluable
from mvdask.models import CLASSIFIERS
from mvdask.models.analysis import subject_table
from mvdask.models.base import CohortEstimator
from mvdask.models.classifier import CohortClassifier
from mvdask.models.codes import holds_whole_numbers, named_codes_as_levels

MOST_CODED_CLASSES = 5  # Whole numbers with more values than this are a quantity, unless declared otherwise.
SHARED_BY_ALL = ("views", "cv", "standardize", "random_state")

Estimators: TypeAlias = Mapping[str, CohortEstimator | None]  # By name or pattern.
Outcomes: TypeAlias = str | Sequence[str] | pd.DataFrame | Estimators | None


@dataclass(frozen=True)
class Outcome:
    """One outcome of a scan."""

    name: str
    rows: np.ndarray  # The positions of the subjects who have it.
    values: pd.Series  # Theirs.
    model: CohortEstimator


@dataclass(frozen=True)
class OutcomeChoice:
    """What `model` and `outcomes` ask for, whichever of the two holds the dict."""

    default: CohortEstimator | None
    estimators: Mapping[str, CohortEstimator]
    outcomes: list[str] | pd.DataFrame

    @staticmethod
    def of(model: CohortEstimator | Estimators, outcomes: Outcomes) -> "OutcomeChoice":
        given = {**(model if isinstance(model, Mapping) else {}), **(outcomes if isinstance(outcomes, Mapping) else {})}
        estimators = {name: estimator for name, estimator in given.items() if estimator is not None}
        default = None if isinstance(model, Mapping) else model
        choice = OutcomeChoice(default, estimators, _listed(list(given) if outcomes is None else outcomes))
        candidates: Sequence[object] = choice.models or [model]
        for estimator in candidates:
            if not is_evaluable(estimator):
                raise InputError(f"scan needs mvdask estimators, such as StaPLRClassifier(), not {estimator!r}.")
        return choice

    @property
    def models(self) -> list[CohortEstimator]:
        return [*([] if self.default is None else [self.default]), *self.estimators.values()]

    def on(self, data: Data) -> list[Outcome]:
        """Each outcome, with its subjects and its estimator."""
        if isinstance(self.outcomes, pd.DataFrame):
            table = _aligned(self.outcomes, data)
        else:
            table = data.variables[matching(self.outcomes, list(data.variables))]
        own = self._own_estimators(list(table))
        outcomes = []
        for name, column in table.items():
            rows = np.flatnonzero(column.notna())
            values = column.iloc[rows].infer_objects()
            if name in own:
                model = own[name]
            elif self.default is None:
                raise InputError(f"The dict gives no estimator for {name!r}. Add one, or the pattern '*'.")
            else:
                model = suited(self.default, values, data)
            outcomes.append(Outcome(name, rows, values, model))
        return outcomes

    def _own_estimators(self, names: list[str]) -> dict[str, CohortEstimator]:
        """An outcome's own name counts first, and then the first pattern that matches it."""
        own: dict[str, CohortEstimator] = {}
        for key in sorted(self.estimators, key=lambda key: key not in names):
            for name in matching([key], names):
                own.setdefault(name, self.estimators[key])
        return own


def _listed(outcomes: str | Iterable[str] | pd.DataFrame) -> list[str] | pd.DataFrame:
    if isinstance(outcomes, pd.DataFrame) and len(outcomes.columns):
        return outcomes
    names = list(outcomes) if isinstance(outcomes, Iterable) and not isinstance(outcomes, str) else [outcomes]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(
            "Give the outcomes as names or patterns of subject variables, such as ['stroke', 'icd_*'], "
            "or as a DataFrame with a column for each."
        )
    return names


def matching(patterns: Sequence[str], names: Sequence[str]) -> list[str]:
    """The names that each pattern matches, once each. A name such as "glucose [mg]" stands for itself alone."""
    found = []
    for pattern in patterns:
        matches = [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]
        if not matches:
            known = f"Choose from {some(names, 30)}." if names else "X has no variables, so pass a DataFrame of values."
            raise InputError(f"No outcome is called, or matches, {pattern!r}. {known}")
        found += matches
    return list(dict.fromkeys(found))


def _aligned(table: pd.DataFrame, data: Data) -> pd.DataFrame:
    """A table of outcomes in the subjects' order. A subject whom it does not list has none of them."""
    if data.labelled:
        ids = check_ids(table.index, "outcomes")
        if ids.isin(as_text(data.subjects)).any():
            table = table.set_axis(ids).reindex(as_text(data.subjects))
    aligned = subject_table(data, table, "outcomes")
    assert aligned is not None
    return aligned.set_axis(data.subjects).rename(columns=str).replace("", np.nan)


def suited(model: CohortEstimator, values: pd.Series, data: Data) -> CohortEstimator:
    """The model, if it can predict such values; or else a StaPLR model that can, with the same settings."""
    if not _holds_classes(values, model, data):
        if is_classifier(model):
            return _with_settings_of(model, mvdask.StaPLRRegressor())
        return clone(model).set_params(family="gaussian") if (values < 0).any() else model
    labels = values.unique().tolist()
    classifier = model if is_classifier(model) else _with_settings_of(model, mvdask.StaPLRClassifier())
    if len(labels) > 2 and not _takes_many_classes(classifier):
        classifier = _with_settings_of(model, mvdask.CaMCCoClassifier(fusion="staplr"))
    positive = getattr(model, "pos_label", None)
    return clone(classifier).set_params(pos_label=positive if positive in labels else None)


def _holds_classes(values: pd.Series, model: CohortEstimator, data: Data) -> bool:
    if values.name in data.numeric and pd.api.types.is_any_real_numeric_dtype(values):
        return False
    coded = named_codes_as_levels(values.to_frame(), data).iloc[:, 0]
    if not pd.api.types.is_any_real_numeric_dtype(coded):
        return True
    most = MOST_CODED_CLASSES if _takes_many_classes(model) else 2
    return holds_whole_numbers(values) and values.nunique() <= most


def _takes_many_classes(model: CohortEstimator) -> bool:
    return isinstance(model, mvdask.CaMCCoClassifier)


def _with_settings_of(model: CohortEstimator, other: CohortEstimator) -> CohortEstimator:
    given = model.get_params(deep=False)
    both_staplr = all(isinstance(each, mvdask.StaPLRClassifier | mvdask.StaPLRRegressor) for each in (model, other))
    names = given.keys() & other.get_params(deep=False).keys() if both_staplr else SHARED_BY_ALL
    return other.set_params(**{name: given[name] for name in names})


def suited_comparisons(compare: Compare, outcome: Outcome, is_adjusted: bool) -> list[Comparison]:
    """The comparisons, less those that are meant for other kinds of outcome or model. A misspelt name stays."""
    offered = {name for kind in CLASSIFIERS.values() for name in getattr(mvdask, kind).comparisons}
    unsuited = offered - set(outcome.model.comparisons)
    unsuited |= {name for name, kind in CLASSIFIERS.items() if not _can_rival(getattr(mvdask, kind)(), outcome)}
    if not is_adjusted:
        unsuited.add("covariates")
    kept: list[Comparison] = []
    for item in _one_by_one(compare):
        if isinstance(item, Mapping):
            kept.append({name: _as_rival(rival, outcome) for name, rival in item.items() if _can_rival(rival, outcome)})
        elif not (isinstance(item, str) and item in unsuited):
            kept.append(item)
    return kept


def _one_by_one(compare: Compare) -> Iterator[Comparison]:
    items = compare if isinstance(compare, Sequence) and not isinstance(compare, str) else [compare]
    for item in items:
        yield {type(item).__name__: item} if isinstance(item, CohortEstimator) else item


def _can_rival(rival: CohortEstimator, outcome: Outcome) -> bool:
    """Anything but an estimator passes, so that `evaluate` says what is wrong with it."""
    if not is_evaluable(rival):
        return True
    if is_classifier(rival) != is_classifier(outcome.model):
        return False
    return not is_classifier(rival) or _takes_many_classes(rival) or outcome.values.nunique() <= 2


def _as_rival(rival: CohortEstimator, outcome: Outcome) -> CohortEstimator:
    if isinstance(rival, CohortClassifier):
        return clone(rival).set_params(pos_label=outcome.model.get_params()["pos_label"])
    return rival
