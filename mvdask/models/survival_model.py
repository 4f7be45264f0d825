"""What all Cox models share: relative hazards, absolute risks and the concordance."""

import warnings
from numbers import Real
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mvdask.cohort.views import Data
from mvdask.errors import InputError, counted, some
from mvdask.glm.penalty import as_numbers
from mvdask.linalg.concordance import concordance
from mvdask.models.analysis import SMALLEST_CLASS, Analysis
from mvdask.models.base import FITTED, CohortEstimator, OutcomeKind
from mvdask.models.baseline import Baseline
from mvdask.models.matching import PerSubject, vector
from mvdask.models.new_subjects import Prediction
from mvdask.models.reading import CohortLike
from mvdask.models.survival import checked_times, entry_of

FITTED_SURVIVAL = f"{FITTED} baseline_ n_events_ _time_names"


class CohortSurvival(CohortEstimator):
    """The base of all models of the time to an event. A subclass's `_fit` sets `baseline_`."""

    baseline_: Baseline
    _takes_survival: ClassVar[bool] = True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def predict(
        self, X: CohortLike, covariates: PerSubject | None = None, confounds: PerSubject | None = None
    ) -> np.ndarray:
        """Predict each subject's log relative hazard. Higher means sooner.

        Parameters
        ----------
        X
            The subjects, in any form that `fit` takes. Features are matched by name.
        covariates, confounds
            As in `fit`. A cohort supplies them by name.

        Returns
        -------
        numpy.ndarray of shape (subjects,)
            Zero is about the average training subject.

        Examples
        --------
        >>> hazard_ratios = np.exp(model.predict(new_cohort))  # doctest: +SKIP
        """
        return self._apply(X, covariates, confounds)[:, 0]

    def predict_survival(
        self,
        X: CohortLike,
        times: ArrayLike,
        *,
        entry: PerSubject | None = None,
        covariates: PerSubject | None = None,
        confounds: PerSubject | None = None,
    ) -> np.ndarray:
        """Predict each subject's chance of having no event within given times. The absolute risk is 1 less that.

        Parameters
        ----------
        X, covariates, confounds
            As for `predict`.
        times
            One or more, in the outcome's unit, and counted from each subject's entry.
        entry
            When each subject is known to be free of the event, such as their age now: a variable's name, a value for
            each, or one number for all. Default: the cohort's variable, if the model was fitted with an entry; else 0.

        Returns
        -------
        numpy.ndarray of shape (subjects, times)
            It is NaN where a subject's span reaches outside the training subjects' follow-up.

        Examples
        --------
        >>> risks = 1 - model.predict_survival(new_cohort, times=[5, 10])  # doctest: +SKIP
        """
        spans = self._spans(times)
        found = self.prediction(X, covariates, confounds)
        found.flags.warn(stacklevel=3)
        return self._survival(found, spans, entry)

    def prediction_table(
        self,
        X: CohortLike,
        covariates: PerSubject | None = None,
        confounds: PerSubject | None = None,
        *,
        times: ArrayLike | None = None,
        entry: PerSubject | None = None,
    ) -> pd.DataFrame:
        """Predict, and say for each subject what the prediction rests on.

        Parameters
        ----------
        X, covariates, confounds, times, entry
            As for `predict_survival`.

        Returns
        -------
        pandas.DataFrame
            By subject: `prediction`, the log relative hazard; the absolute risk within each time, such as `risk_5`;
            the columns of `coverage`; and the flags `out_of_range` and `unseen_level`.

        Examples
        --------
        >>> model.prediction_table(new_cohort, times=[5]).nlargest(10, "risk_5")  # doctest: +SKIP
        """
        spans = None if times is None else self._spans(times)
        found = self.prediction(X, covariates, confounds)
        columns = self._prediction_columns(found.values)
        if spans is not None:
            risks = 1 - self._survival(found, spans, entry)
            columns |= {f"risk_{span:g}": risk for span, risk in zip(spans, risks.T)}
        return self._expected().table(found, columns)

    def score(self, X: CohortLike, y: PerSubject, sample_weight: PerSubject | None = None) -> float:
        """Measure Harrell's C: how often, of two subjects at risk, the one who has the event ranks higher.

        Parameters
        ----------
        X
            As for `predict`.
        y, sample_weight
            They are matched to the subjects as in `fit`.

        Returns
        -------
        float

        Examples
        --------
        >>> model.score(new_cohort, ("years", "dementia"))  # doctest: +SKIP
        """
        data = self._expected().views(X)
        new = self._read(data, y, sample_weight=sample_weight)
        log_hazard = self.predict(X)[data.subjects.isin(new.data.subjects)]
        return concordance(new.y["time"], new.y["event"], log_hazard, entry_of(new.y), new.weights)

    @property
    def outcome_names_(self) -> tuple[str, ...]:
        """The names of the time, the event flag and any entry."""
        check_is_fitted(self)
        return (self._time_names[0], self.outcome_, *self._time_names[1:])

    def outcome_kind(self, y: np.ndarray) -> OutcomeKind:
        return "survival"

    def _check(self, analysis: Analysis) -> None:
        super()._check(analysis)
        y = analysis.y[analysis.counts]
        name = analysis.outcome
        who = "subjects" if analysis.counts.all() else "subjects whose weight is above zero"
        if not y["event"].any():
            raise InputError(
                f"There are no events: {name!r} marks all {len(y):,} {who} as censored. "
                "Code the event as 1 or True, or add subjects who had it."
            )
        if y["event"].sum() < SMALLEST_CLASS:
            raise InputError(
                f"Too few events for the folds: {name!r} has {y['event'].sum()} among the training {who}, and nested "
                f"folds need at least {SMALLEST_CLASS}. Add subjects, or follow them for longer."
            )

    def _own_outcome(self, data: Data) -> PerSubject:
        return self.outcome_ if self.outcome_ in data.history.follow_up else self.outcome_names_

    def _check_new(self, analysis: Analysis) -> None:
        """The baseline hazard holds only on the model's own time scale."""
        had_entry = len(self._time_names) > 1
        has_entry = entry_of(analysis.y) is not None
        if analysis.outcome in analysis.data.history.follow_up and has_entry != had_entry:
            scales = {False: "counts the time from baseline", True: "has age as its time scale"}
            raise InputError(
                f"The model {scales[had_entry]}, but for {analysis.outcome!r} this cohort {scales[has_entry]}. Ingest "
                f"it {'with' if had_entry else 'without'} `birth` or `age` in its follow-up, or fit the model again "
                "on the cohort's scale."
            )
        if not has_entry and self.baseline_.start > 0:
            raise InputError(
                f"The model was fitted with the entry {self._time_names[1]!r}, and knows no hazard before "
                f"{self.baseline_.start:g}. Give y as (time, event, entry), on that scale."
            )

    def _note_inputs(self, analysis: Analysis) -> None:
        super()._note_inputs(analysis)
        self._time_names = analysis.time_names
        self.n_events_ = int(analysis.y["event"].sum())

    def _about_outcome(self) -> str:
        entry = f", from {self._time_names[1]!r}" if len(self._time_names) > 1 else ""
        return f"{counted(self.n_events_, 'event')}. Time: {self._time_names[0]!r}{entry}."

    def _spans(self, times: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        spans = np.atleast_1d(as_numbers(times))
        if spans.ndim != 1 or not len(spans) or not (spans >= 0).all():
            raise InputError(f"times must be one or more numbers, none negative, such as [5, 10]; not {times!r}.")
        longest = self.baseline_.end - self.baseline_.start
        if spans.max() > longest:
            raise InputError(
                f"times holds {spans.max():g}, but the follow-up in {self._time_names[0]!r} spans {longest:g} at most. "
                "Give shorter times, in that variable's unit and counted from each subject's entry."
            )
        return spans

    def _survival(self, found: Prediction, spans: np.ndarray, entry: PerSubject | None) -> np.ndarray:
        baseline = self.baseline_
        start = self._entry(found.data, entry)
        survival = baseline.survival(found.values[:, 0], spans, start)
        unknown = (start[:, None] < baseline.start) | (start[:, None] + spans > baseline.end)
        if unknown.any():
            who = found.data.subjects[unknown.any(axis=1)]
            warnings.warn(
                f"The model knows the hazard from {baseline.start:g} to {baseline.end:g} only, so some risks of "
                f"{counted(len(who), 'subject')} are NaN: {some(who)}.",
                stacklevel=3,
            )
        return np.where(unknown, np.nan, survival)

    def _entry(self, data: Data, given: PerSubject | None) -> np.ndarray:
        """(subjects,), with NaN where it is missing."""
        if given is None:
            given = self._time_names[1] if len(self._time_names) > 1 else 0
            if isinstance(given, str) and given not in data.variables:
                raise InputError(f"The model was fitted with the entry {given!r}. Pass it as entry=.")
        column = vector(data, np.full(len(data.subjects), given) if isinstance(given, Real) else given, "entry")
        is_known = column.notna().to_numpy()
        start = np.full(len(column), np.nan)
        start[is_known] = checked_times(column[is_known], data.subjects[is_known])
        return start
