"""What all models of a number or a count share."""

from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from mvdask.errors import InputError, some
from mvdask.models.analysis import SMALLEST_CLASS, Analysis
from mvdask.models.base import CohortEstimator, OutcomeKind
from mvdask.models.matching import PerSubject
from mvdask.models.reading import CohortLike

Family: TypeAlias = Literal["gaussian", "poisson"]


class CohortRegressor(RegressorMixin, CohortEstimator):
    """The base of all regressors, which have the further parameter `family`."""

    family: Family

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family == "poisson"
        return tags

    def predict(
        self, X: CohortLike, covariates: PerSubject | None = None, confounds: PerSubject | None = None
    ) -> np.ndarray:
        """Predict the outcome.

        Parameters
        ----------
        X
            The subjects, in any form that `fit` takes. Features are matched by name.
        covariates, confounds
            As in `fit`. A cohort supplies them by name.

        Returns
        -------
        numpy.ndarray
            The expected outcome of each subject.

        Examples
        --------
        >>> model.predict(new_cohort)  # doctest: +SKIP
        """
        return self._apply(X, covariates, confounds)[:, 0]

    def score(self, X: CohortLike, y: PerSubject, sample_weight: PerSubject | None = None) -> float:
        """Score the predictions.

        Parameters
        ----------
        X
            As for `predict`.
        y, sample_weight
            They are matched to the subjects as in `fit`.

        Returns
        -------
        float
            R squared.

        Examples
        --------
        >>> model.score(new_cohort, "age")  # doctest: +SKIP
        """
        new = self._read(self._expected().views(X), y, sample_weight=sample_weight)
        return super().score(X, new.y, new.weights)

    def outcome_kind(self, y: np.ndarray) -> OutcomeKind:
        if self.family not in ("gaussian", "poisson"):
            raise InputError(f"family must be 'gaussian' or 'poisson', not {self.family!r}.")
        return self.family

    def _check(self, analysis: Analysis) -> None:
        super()._check(analysis)
        self._check_new(analysis)
        y = analysis.y[analysis.counts].astype(float)
        if self.family == "poisson" and np.count_nonzero(y) < SMALLEST_CLASS <= len(y):
            raise _no_counts(analysis)
        if len(y) <= SMALLEST_CLASS:
            raise InputError(f"Nested folds need more than {SMALLEST_CLASS} subjects, and there is {len(y)} sample(s).")

    def _check_new(self, analysis: Analysis) -> None:
        y = pd.to_numeric(analysis.y, errors="coerce").astype(float)
        bad = analysis.y[~np.isfinite(y)]
        if len(bad):
            raise InputError(
                f"The outcome {analysis.outcome!r} must be finite numbers, not {some(bad, 3)}. "
                "For classes, use a classifier."
            )
        if self.outcome_kind(y) == "poisson" and y.min() < 0:
            raise _no_counts(analysis)

    def _about_outcome(self) -> str:
        return f"Family: {self.family}."


def _no_counts(analysis: Analysis) -> InputError:
    return InputError(
        f"A Poisson outcome needs counts: none negative, and {SMALLEST_CLASS} above zero. Check {analysis.outcome!r}."
    )
