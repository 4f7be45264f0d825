"""`scan`: evaluate many outcomes on one cohort, which is staged once and has one Gram for each view."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, overload

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import clone, is_classifier

from mvdask.cohort.views import Data
from mvdask.engine.staging import staged
from mvdask.engine.workspace import fingerprints
from mvdask.errors import InputError, StoreError
from mvdask.evaluation.comparisons import Compare, is_stratified
from mvdask.evaluation.disclosure import SMALLEST_SHOWN
from mvdask.evaluation.nested import FOLDS, evaluate, read_part
from mvdask.evaluation.outer_folds import HoldOuts, OuterCV, checked_splits
from mvdask.evaluation.result import Evaluation
from mvdask.evaluation.scan.checks import obstacle
from mvdask.evaluation.scan.outcomes import Estimators, Outcome, OutcomeChoice, Outcomes, Time, suited_comparisons
from mvdask.evaluation.scan.result import Scan
from mvdask.evaluation.scan.saving import Failure
from mvdask.evaluation.scan.variables import TestCohort, Variables
from mvdask.evaluation.thresholds import ThresholdChoice, check_threshold
from mvdask.models import reading
from mvdask.models.analysis import Groups, is_splitter
from mvdask.models.base import CohortEstimator
from mvdask.models.matching import PerSubject
from mvdask.models.preparation import sharing_grams_of
from mvdask.models.provenance import table_digest
from mvdask.models.reading import CohortLike, ReadViews
from mvdask.runtime.checkpoint import digest
from mvdask.runtime.graph import has_checkpoint, resumed
from mvdask.runtime.progress import progress_bar
from mvdask.runtime.settings import current

CHECKPOINT = "outcome"
# What an outcome's values can cause, here or in a learner. A fault of the storage or the cluster stops the scan.
_FAULTS_OF_AN_OUTCOME = (ValueError, TypeError, ArithmeticError, RuntimeError)

Share = tuple[int, int] | None


@overload
def scan(
    model: CohortEstimator | Estimators,
    X: CohortLike,
    outcomes: Outcomes = ...,
    cv: OuterCV = ...,
    repeats: int = ...,
    *,
    part: None = ...,
    **options: Any,
) -> Scan: ...


@overload
def scan(*args: Any, part: Share, **options: Any) -> Scan | None: ...


def scan(  # type: ignore[misc]  # The overloads leave out the arguments that do not bear on what is returned.
    model: CohortEstimator | Estimators,
    X: CohortLike,
    outcomes: Outcomes = None,
    cv: OuterCV = FOLDS,
    repeats: int = 1,
    *,
    time: Time = None,
    groups: Groups = None,
    covariates: PerSubject | None = None,
    confounds: PerSubject | None = None,
    sample_weight: PerSubject | None = None,
    leave_out: PerSubject | None = None,
    test: CohortLike | None = None,
    compare: Compare = None,
    ablate: bool = False,
    by: PerSubject | None = None,
    threshold: ThresholdChoice = "auto",
    times: ArrayLike | None = None,
    permutations: int = 0,
    random_state: int = 0,
    part: Share = None,
) -> Scan | None:
    """Evaluate many outcomes, each on the subjects who have it.

    Parameters
    ----------
    model
        An estimator of mvdask. An outcome of another type gets its family's model for that type, with the same
        settings. Or a dict of name or pattern -> estimator, each of which is used as it is.
    X
        As for `model.fit`.
    outcomes
        Names or patterns of subject variables, such as "icd_*"; a DataFrame with a column for each outcome; or a dict
        of name or pattern -> estimator, in which None stands for `model`. Default: the keys of `model`.
    time
        Makes the outcomes event flags, for a survival model: the name of the time variable, or a pair (time, entry).
        "{}" in a name stands for the event's, as in "{}_years". Or a dict of name or pattern -> those, for only some
        outcomes. An event that the study file derived from dates needs none.
    cv, repeats, groups, sample_weight, leave_out, ablate, permutations, random_state
        As for `evaluate`. Positions, and values without ids, refer to all subjects of X.
    test
        A separate cohort with subject ids, to test on in place of `cv`. Each outcome is tested on those who have it.
    threshold, times
        As for `evaluate`, for the outcomes of two classes and for the survival outcomes.
    covariates, confounds, by
        As for `evaluate`. An outcome is left out of its own.
    compare
        As for `evaluate`. Each outcome gets the comparisons that suit it.
    part
        (i, n): only checkpoint the i-th of n shares of the work. A call without it combines them.

    Returns
    -------
    Scan
        Or None, with `part`. An outcome that cannot be fitted has a row with the reason.

    Examples
    --------
    >>> found = scan(StaPLRClassifier(), cohort, ["stroke", "icd_*"], cv=5, covariates=["age", "sex"])  # doctest: +SKIP
    >>> found.table().query("q < 0.05")  # doctest: +SKIP
    """
    choice = OutcomeChoice.of(model, outcomes, time)
    check_threshold(threshold)
    if part is not None:
        for estimator in choice.models:
            read_part(part, estimator)
    views = _read_views(X, choice.models)
    chosen = choice.on(views.data)
    tables = {"covariates": covariates, "confounds": confounds, "by": by}
    vectors = {"groups": groups, "leave_out": leave_out, "sample_weight": sample_weight}
    variables = Variables.of(views.data, tables, vectors)
    other = None if test is None else TestCohort.of(_read_views(test, choice.models), views, choice, tables, vectors)
    if isinstance(cv, Iterable) and not isinstance(cv, str) and not is_splitter(cv):
        cv = checked_splits(list(cv), len(views.data.subjects), None)
    options = {"repeats": repeats, "ablate": ablate, "permutations": permutations, "random_state": random_state}
    results: dict[str, Evaluation | Failure] = {}
    with staged(views.data) as data, _sharing_grams(data, chosen, other):
        shared = _SharedInputs(replace(views, data=data), variables, other, cv, compare, threshold, times, options)
        shares = _shares(chosen, part)
        with progress_bar("Outcomes", len(shares), "outcome") as bar:
            for outcome, share in shares:
                found = shared.attempt(outcome, share)
                if found is not None and part is None:
                    results[outcome.name] = found
                bar.update()
    if part is not None:
        return None
    _refuse_common_fault(list(results.values()))
    return Scan(results)


def _read_views(X: CohortLike, models: list[CohortEstimator]) -> ReadViews:
    """The views that any of the models needs."""
    if not reading.has_separate_views(X):
        if len({digest(np.asarray(model.views, object).tolist()) for model in models}) > 1:
            raise InputError("X is one matrix, so all estimators need the same `views`. Or pass a dict of views.")
        return ReadViews(*reading.training_data(X, models[0].views))
    data = reading.separate_views(X)
    needed = {path for model in models for path in reading.chosen(data, model.views).views}
    return ReadViews(data.only(list(needed)), None)


def _sharing_grams(
    data: Data, outcomes: list[Outcome], test: TestCohort | None
) -> contextlib.AbstractContextManager[None]:
    """One Gram for each view covers all who have any outcome. With a test cohort, each outcome has its own."""
    rows = np.unique(np.concatenate([outcome.rows for outcome in outcomes]))
    if len(rows) < SMALLEST_SHOWN or test is not None:
        return contextlib.nullcontext()
    return sharing_grams_of(data.take(rows), outcomes[0].model.screening_rule())


def _shares(outcomes: list[Outcome], part: Share) -> list[tuple[Outcome, Share]]:
    """A part takes whole outcomes. If there are more parts than outcomes, several share one outcome's work."""
    if part is None:
        return [(outcome, None) for outcome in outcomes]
    number, count = part
    if count <= len(outcomes):
        return [(outcome, None) for outcome in outcomes[number - 1 :: count]]
    turn, place = divmod(number - 1, len(outcomes))
    sharing = len(range(place, count, len(outcomes)))
    return [(outcomes[place], (turn + 1, sharing) if sharing > 1 else None)]


def _refuse_common_fault(results: list[Evaluation | Failure]) -> None:
    """One and the same error for several outcomes, and no success, is about the settings."""
    errors = [result.reason for result in results if isinstance(result, Failure) and not result.is_public]
    all_failed = all(isinstance(result, Failure) for result in results)
    if all_failed and len(errors) > 1 and len(set(errors)) == 1:
        raise InputError(errors[0])


@dataclass(frozen=True)
class _SharedInputs:
    """All that the outcomes of a scan share."""

    views: ReadViews  # Staged.
    variables: Variables
    test: TestCohort | None
    cv: OuterCV
    compare: Compare
    threshold: ThresholdChoice
    times: ArrayLike | None
    options: Mapping[str, Any]  # The keywords of `evaluate` that need no change.

    def attempt(self, outcome: Outcome, share: Share) -> Evaluation | Failure | None:
        """Evaluate one outcome, or with `share` leave some of its work in checkpoints."""
        views = replace(self.views, data=self.views.data.take(outcome.rows))
        keywords = self._keywords(outcome)
        known = obstacle(outcome, reading.training_data(views, outcome.model.views)[0], keywords)
        if self.test is not None and not known:
            known = self.test.obstacle(outcome)
        if known:
            return Failure(len(outcome.rows), known, is_public=True)
        try:
            if share is None and current().checkpoint:
                return self._resumed(outcome, views, keywords)
            return evaluate(outcome.model, views, outcome.y, test=self._test(outcome), part=share, **keywords)
        except _FAULTS_OF_AN_OUTCOME as error:
            reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            return Failure(len(outcome.rows), reason, is_public=False)

    def _keywords(self, outcome: Outcome) -> dict[str, Any]:
        variables = self.variables.for_outcome(outcome)
        if self.test is not None:
            variables = self.test.joined(variables, outcome)
        is_adjusted = "covariates" in variables or "confounds" in variables
        compare = suited_comparisons(self.compare, outcome, is_adjusted)
        keywords = {**self.options, **variables, "compare": compare, "cv": self._folds(outcome)}
        if outcome.times is not None:
            keywords["times"] = self.times
        elif is_classifier(outcome.model) and outcome.values.nunique() == 2:
            keywords["threshold"] = self.threshold
        return keywords

    def _test(self, outcome: Outcome) -> tuple[ReadViews, PerSubject] | None:
        return None if self.test is None else self.test.for_outcome(outcome)

    def _folds(self, outcome: Outcome) -> OuterCV:
        if isinstance(self.cv, HoldOuts):
            return replace(self.cv, stratify=is_stratified(outcome.model))
        if not isinstance(self.cv, list):
            return self.cv
        subjects = pd.Index(outcome.rows)
        splits = ([subjects.get_indexer(side) for side in split] for split in self.cv)
        return [(train[train >= 0], test[test >= 0]) for train, test in splits if (test >= 0).any()]

    def _resumed(self, outcome: Outcome, views: ReadViews, keywords: dict[str, Any]) -> Evaluation:
        """A finished outcome is kept whole, so that resuming does not repeat its tests or read its views."""

        def run() -> list[Any]:
            result = evaluate(outcome.model, views, outcome.y, test=self._test(outcome), **keywords)
            return [result.dataset.to_dict("array"), result.details, result.tables, result.record, result.model]

        asked = {name: _described(value) for name, value in keywords.items()}
        if self.test is not None:
            asked["test"] = _described(self.test.outcomes[outcome.name].y)
        key = digest(self._cohort_key, clone(outcome.model), outcome.rows, _described(outcome.y), asked)
        try:
            dataset, *others = resumed(CHECKPOINT, key, run)
        except StoreError:
            if not has_checkpoint(CHECKPOINT, key):
                raise
            # A custom learner is not trusted when it is read back. Its outer folds have checkpoints of their own.
            dataset, *others = run()
        return Evaluation(xr.Dataset.from_dict(dataset), *others)

    @cached_property
    def _cohort_key(self) -> str:
        return digest([_views_key(views) for views in (self.views, self.test and self.test.views) if views])


def _views_key(views: ReadViews) -> str:
    """Any variable may turn out to be a person's id, so all of them count."""
    data = views.data
    features = {path: (_described(view.features), view.space) for path, view in data.views.items()}
    variables = (_described(data.subjects), _described(data.variables), data.numeric, data.groups)
    return digest(fingerprints(data), features, variables, views.columns)


def _described(value: object) -> object:
    """A pandas object as what `digest` can take."""
    if not isinstance(value, pd.Index | pd.Series | pd.DataFrame):
        return value
    table = pd.DataFrame(value)
    return None if table.empty else (table_digest(table), list(map(str, table.dtypes)))
