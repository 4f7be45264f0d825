"""The outcomes of a scan: which they are, who has each, and the estimator and comparisons that suit it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TypeAlias, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

import mvdask
from mvdask.cohort.inputs import as_text, check_ids
from mvdask.cohort.views import Data
from mvdask.errors import InputError, some
from mvdask.evaluation.comparisons import RIVALS, Compare, Comparison, is_evaluable, role_of
from mvdask.models.base import CohortEstimator
from mvdask.models.classifier import CohortClassifier
from mvdask.models.codes import holds_whole_numbers, named_codes_as_levels
from mvdask.models.matching import subject_table

MOST_CODED_CLASSES = 5  # Whole numbers with more values than this are a quantity, unless declared otherwise.
SHARED_BY_ALL = ("views", "cv", "standardize", "random_state")
_NO_TIME = (
    "A survival model needs a time for {}. Name its variable, as in time='years', time='{{}}_years' or "
    "time={{'stroke': 'stroke_years'}}; or derive it from dates in the study file."
)

T = TypeVar("T")
Estimators: TypeAlias = Mapping[str, CohortEstimator | None]  # By name or pattern.
Outcomes: TypeAlias = str | Sequence[str] | pd.DataFrame | Estimators | None
TimeNames: TypeAlias = str | tuple[str, ...]  # The time, or the time and the entry. "{}" stands for the event's name.
Time: TypeAlias = TimeNames | Mapping[str, TimeNames] | None


@dataclass(frozen=True)
class Outcome:
    """One outcome of a scan."""

    name: str
    rows: np.ndarray  # The positions of the subjects who have it.
    values: pd.Series  # Theirs. For survival they are the event flags.
    model: CohortEstimator
    times: pd.DataFrame | None = None  # For survival, their time and any entry.

    @property
    def y(self) -> pd.Series | pd.DataFrame:
        """As `evaluate` takes it."""
        if self.times is None:
            return self.values
        return pd.concat([self.times.iloc[:, :1], self.values, self.times.iloc[:, 1:]], axis=1)

    @property
    def revealing(self) -> list[pd.Series]:
        """The variables that give it away. An entry, such as the age at baseline, does not."""
        return [self.values] if self.times is None else [self.values, self.times.iloc[:, 0]]


@dataclass(frozen=True)
class OutcomeChoice:
    """What `model` and `outcomes` ask for, whichever of the two holds the dict."""

    default: CohortEstimator | None
    estimators: Mapping[str, CohortEstimator]
    outcomes: list[str] | pd.DataFrame
    time: Time = None

    @staticmethod
    def of(model: CohortEstimator | Estimators, outcomes: Outcomes, time: Time = None) -> "OutcomeChoice":
        given = {**(model if isinstance(model, Mapping) else {}), **(outcomes if isinstance(outcomes, Mapping) else {})}
        estimators = {name: estimator for name, estimator in given.items() if estimator is not None}
        default = None if isinstance(model, Mapping) else model
        choice = OutcomeChoice(default, estimators, _listed(list(given) if outcomes is None else outcomes), time)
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
        times = self._time_names(list(table), data)
        variables = data.variables.set_axis(data.subjects) if data.variables.size else table
        known = dict(variables.items()) | dict(table.items())
        own = _by_outcome(self.estimators, list(table))
        outcomes = []
        for name in table.columns.drop(list(_flattened(times)), errors="ignore"):
            is_timed = name in times and (name not in own or role_of(own[name]) == "survival model")
            columns = pd.DataFrame({each: _column(known, each) for each in (name, *(times[name] if is_timed else ()))})
            rows = np.flatnonzero(columns.notna().all(axis=1))
            values = columns[name].iloc[rows].infer_objects()
            model = own[name] if name in own else self._suited(values, is_timed, data)
            if role_of(model) == "survival model" and not is_timed:
                raise InputError(_NO_TIME.format(repr(name)))
            outcomes.append(Outcome(name, rows, values, model, columns.iloc[rows, 1:] if is_timed else None))
        if not times and self.default is not None and role_of(self.default) == "survival model":
            raise InputError(_NO_TIME.format(some(table.columns)))
        return outcomes

    def _time_names(self, names: list[str], data: Data) -> dict[str, tuple[str, ...]]:
        """The time, and any entry, of each outcome that is an event: as given, or as the cohort declares them."""
        found: dict[str, tuple[str, ...]] = {
            name: (known.time,) if known.entry is None else (known.time, known.entry)
            for name, known in data.history.follow_up.items()
            if name in names
        }
        time = self.time or {}
        for name, given in _by_outcome(time if isinstance(time, Mapping) else {"*": time}, names).items():
            parts = (given,) if isinstance(given, str) else given
            if not isinstance(parts, tuple | list) or len(parts) > 2 or not all(isinstance(p, str) for p in parts):
                raise InputError(f"time must name a variable, or a pair of them, (time, entry); not {given!r}.")
            own = tuple(part.replace("{}", name) for part in parts)
            if own != found.get(name, ())[:1]:  # A declared time keeps its entry.
                found[name] = own
        # A pattern such as "icd_*" may match the times too.
        time_names = _flattened(found)
        return {name: own for name, own in found.items() if name not in time_names}

    def _suited(self, values: pd.Series, is_timed: bool, data: Data) -> CohortEstimator:
        if self.default is None:
            raise InputError(f"The dict gives no estimator for {values.name!r}. Add one, or the pattern '*'.")
        return in_role(self.default, "survival model") if is_timed else suited(self.default, values, data)


def _by_outcome(by_pattern: Mapping[str, T], names: list[str]) -> dict[str, T]:
    """An outcome's own name counts first, and then the first pattern that matches it."""
    own: dict[str, T] = {}
    for key in sorted(by_pattern, key=lambda key: key not in names):
        for name in matching([key], names):
            own.setdefault(name, by_pattern[key])
    return own


def _flattened(times: Mapping[str, tuple[str, ...]]) -> set[str]:
    return {name for names in times.values() for name in names}


def _column(known: Mapping[str, pd.Series], name: str) -> pd.Series:
    if name not in known:
        raise InputError(f"time names {name!r}, but there is no such variable. Choose from {some(known, 30)}.")
    return known[name]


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
    """The model, if it can predict such values; or else one of its family that can, with the same settings."""
    if not _holds_classes(values, model, data):
        regressor = in_role(model, "regressor")
        return clone(regressor).set_params(family="gaussian") if (values < 0).any() else regressor
    positive = getattr(model, "pos_label", None)
    labels = values.unique().tolist()
    return clone(in_role(model, "classifier")).set_params(pos_label=positive if positive in labels else None)


def in_role(model: CohortEstimator, role: str) -> CohortEstimator:
    """The model, or its family's estimator for another kind of outcome. CaMCCo has none, and gives way to StaPLR."""
    if role_of(model) == role:
        return model
    [family] = [name for name, kind in RIVALS[role_of(model)].items() if isinstance(model, getattr(mvdask, kind))]
    other = getattr(mvdask, RIVALS[role].get(family, RIVALS[role]["staplr"]))()
    given = model.get_params(deep=False)
    names = given.keys() & other.get_params(deep=False).keys() if family in RIVALS[role] else SHARED_BY_ALL
    return other.set_params(**{name: given[name] for name in names})


def _holds_classes(values: pd.Series, model: CohortEstimator, data: Data) -> bool:
    if values.name in data.numeric and pd.api.types.is_any_real_numeric_dtype(values):
        return False
    coded = named_codes_as_levels(values.to_frame(), data).iloc[:, 0]
    if not pd.api.types.is_any_real_numeric_dtype(coded):
        return True
    most = MOST_CODED_CLASSES if is_classifier(model) else 2
    return holds_whole_numbers(values) and values.nunique() <= most


def suited_comparisons(compare: Compare, outcome: Outcome, is_adjusted: bool) -> list[Comparison]:
    """The comparisons, less those that are meant for other kinds of outcome or model. A misspelt name stays."""
    offered = {name for kind in RIVALS["classifier"].values() for name in getattr(mvdask, kind).comparisons}
    unsuited = offered - set(outcome.model.comparisons)
    unsuited |= RIVALS["classifier"].keys() - RIVALS[role_of(outcome.model)].keys()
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
    return not is_evaluable(rival) or role_of(rival) == role_of(outcome.model)


def _as_rival(rival: CohortEstimator, outcome: Outcome) -> CohortEstimator:
    if isinstance(rival, CohortClassifier):
        return clone(rival).set_params(pos_label=outcome.model.get_params()["pos_label"])
    return rival
