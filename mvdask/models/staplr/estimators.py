"""Stacked penalised regression on a hierarchy of views (van Loon et al., 2022)."""

from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags

from mvdask.errors import InputError, some
from mvdask.glm.losses import BINOMIAL, FAMILIES, POISSON, Loss
from mvdask.linalg.scaling import Standardize
from mvdask.models.analysis import SMALLEST_CLASS, Analysis, PerSubject, make_analysis
from mvdask.models.base import FITTED, Folding, Label, OutcomeKind, Seed
from mvdask.models.classifier import FITTED_CLASSIFIER, CohortClassifier
from mvdask.models.reading import CohortLike, ViewChoice
from mvdask.models.staplr.learners import BaseChoice, MetaChoice
from mvdask.models.staplr.model import StackOn, StaPLRModel
from mvdask.runtime.schemas import saved

# `cv_predictions_` is left out, since it holds a value for each subject.
_FITTED = "covariates_ confounds_ stack_ view_models_ nodes_"


@saved(
    "StaPLRClassifier",
    "views base meta cv standardize stack_on imputer random_state pos_label",
    f"{FITTED_CLASSIFIER} {_FITTED}",
)
class StaPLRClassifier(StaPLRModel, CohortClassifier):
    """Hierarchical StaPLR for two classes: ridge in each view, stacked by the non-negative lasso.

    Parameters
    ----------
    views
        For one matrix X, each column's view path. For a cohort or a dict, the views or branches to use.
    base
        The views' learner: a `Penalty`, any scikit-learn estimator, a list of those, or "flexible" for ridge, an
        elastic net, trees and a Gaussian kernel. A dict sets it by path or depth. Default: ridge.
    meta
        The branches' learner: a `Penalty`, any scikit-learn estimator, or a dict of those by path or depth.
        Default: the non-negative lasso.
    cv
        A number of folds or a scikit-learn splitter, for stacking and for choosing lambda.
    standardize
        How each feature is scaled, on the rows given to `fit`. "robust" squashes heavy tails and bounds extreme
        cells before it standardises. True only standardises, as published. False only centres.
    stack_on
        What a branch gets from its children: "link", their log-odds; or "response", their probabilities, as published.
    imputer
        A scikit-learn imputer for the outputs of absent views. Default: their training mean.
    random_state
        Seeds the folds, and any learner that has no seed.
    pos_label
        The case class. Default: the second of `classes_`.

    Attributes
    ----------
    classes_, pos_label_
        The two labels, sorted, and the one that is the case class.
    selected_views_ : list of str
        The views that reach the prediction.
    weights_, lambdas_, intercepts_ : pandas.Series
        Each node's weight in its parent, its lambda and its intercept, by path.
    covariate_weights_ : pandas.Series
        Each covariate's coefficient, per unit.
    learner_shares_ : pandas.DataFrame
        For each view that has several learners, each one's share of its output.
    cv_predictions_ : pandas.DataFrame
        Each view's out-of-fold prediction for each training subject. It is not saved.
    inputs_, failed_scans_
        How the inputs were read, and for each view the ids of the subjects who were treated as lacking it.

    Examples
    --------
    >>> model = StaPLRClassifier(pos_label="AD").fit(cohort, "diagnosis", confounds="site")  # doctest: +SKIP
    >>> model.mrm().nlargest(5)  # doctest: +SKIP
    """

    binary_only = True

    def __init__(
        self,
        views: ViewChoice = None,
        *,
        base: BaseChoice = None,
        meta: MetaChoice = None,
        cv: Folding = 10,
        standardize: Standardize = "robust",
        stack_on: StackOn = "link",
        imputer: BaseEstimator | None = None,
        random_state: Seed = 0,
        pos_label: Label | None = None,
    ) -> None:
        self.views = views
        self.base = base
        self.meta = meta
        self.cv = cv
        self.standardize = standardize
        self.stack_on = stack_on
        self.imputer = imputer
        self.random_state = random_state
        self.pos_label = pos_label

    def _family(self) -> Loss:
        return BINOMIAL

    def _response(self, y: np.ndarray) -> np.ndarray:
        classes = np.sort(pd.unique(y))
        return (y == classes[self.positive_place(classes)]).astype(float)

    def _columns_of(self, means: np.ndarray, y: np.ndarray | None = None) -> np.ndarray:
        positive = self.positive_place(self.classes_ if y is None else np.sort(pd.unique(y)))
        return np.column_stack([1 - means, means] if positive else [means, 1 - means])

    def _about_outcome(self) -> str:
        return f"Positive class: {self.pos_label_!r} ({self.stack_.base_rate:.1%})."


@saved("StaPLRRegressor", "views family base meta cv standardize stack_on imputer random_state", f"{FITTED} {_FITTED}")
class StaPLRRegressor(RegressorMixin, StaPLRModel):
    """Hierarchical StaPLR for a number or a count: ridge in each view, stacked by the non-negative lasso.

    Parameters
    ----------
    views
        For one matrix X, each column's view path. For a cohort or a dict, the views or branches to use.
    family
        "gaussian" for a number, or "poisson" for a count.
    base
        The views' learner: a `Penalty`, any scikit-learn estimator, a list of those, or "flexible" for ridge, an
        elastic net, trees and a Gaussian kernel. A dict sets it by path or depth. Default: ridge.
    meta
        The branches' learner: a `Penalty`, any scikit-learn estimator, or a dict of those by path or depth.
        Default: the non-negative lasso.
    cv
        A number of folds or a scikit-learn splitter, for stacking and for choosing lambda.
    standardize
        How each feature is scaled, on the rows given to `fit`. "robust" squashes heavy tails and bounds extreme
        cells before it standardises. True only standardises, as published. False only centres.
    stack_on
        What a branch gets from its children: "link", log rates for counts; or "response", means, as published.
    imputer
        A scikit-learn imputer for the outputs of absent views. Default: their training mean.
    random_state
        Seeds the folds, and any learner that has no seed.

    Attributes
    ----------
    selected_views_ : list of str
        The views that reach the prediction.
    weights_, lambdas_, intercepts_ : pandas.Series
        Each node's weight in its parent, its lambda and its intercept, by path.
    covariate_weights_ : pandas.Series
        Each covariate's coefficient, per unit.
    learner_shares_ : pandas.DataFrame
        For each view that has several learners, each one's share of its output.
    cv_predictions_ : pandas.DataFrame
        Each view's out-of-fold prediction for each training subject. It is not saved.
    inputs_, failed_scans_
        How the inputs were read, and for each view the ids of the subjects who were treated as lacking it.

    Examples
    --------
    >>> model = StaPLRRegressor().fit(cohort, "age")  # doctest: +SKIP
    >>> model.predict(new_cohort)  # doctest: +SKIP
    """

    def __init__(
        self,
        views: ViewChoice = None,
        *,
        family: Literal["gaussian", "poisson"] = "gaussian",
        base: BaseChoice = None,
        meta: MetaChoice = None,
        cv: Folding = 10,
        standardize: Standardize = "robust",
        stack_on: StackOn = "link",
        imputer: BaseEstimator | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.views = views
        self.family = family
        self.base = base
        self.meta = meta
        self.cv = cv
        self.standardize = standardize
        self.stack_on = stack_on
        self.imputer = imputer
        self.random_state = random_state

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

    def score(self, X: CohortLike, y: PerSubject, sample_weight: ArrayLike | None = None) -> float:
        """Score the predictions.

        Parameters
        ----------
        X
            As for `predict`.
        y
            The outcome, which is matched to the subjects as in `fit`.
        sample_weight
            A weight for each subject.

        Returns
        -------
        float
            R squared.

        Examples
        --------
        >>> model.score(new_cohort, "age")  # doctest: +SKIP
        """
        return super().score(X, make_analysis(self._prediction_data(X), y).y, sample_weight)

    def outcome_kind(self, y: np.ndarray) -> OutcomeKind:
        return self.family

    def _family(self) -> Loss:
        if self.family not in ("gaussian", "poisson"):
            raise InputError(f"family must be 'gaussian' or 'poisson', not {self.family!r}.")
        return FAMILIES[self.family]

    def _check(self, analysis: Analysis) -> None:
        super()._check(analysis)
        name = analysis.outcome
        y = pd.to_numeric(analysis.y, errors="coerce").astype(float)
        bad = analysis.y[~np.isfinite(y)]
        if len(bad):
            raise InputError(
                f"The outcome {name!r} must be finite numbers, not {some(bad, 3)}. For classes, use a classifier."
            )
        if self._family() == POISSON and (y.min() < 0 or np.count_nonzero(y) < SMALLEST_CLASS <= len(y)):
            raise InputError(
                f"A Poisson outcome needs counts: none negative, and {SMALLEST_CLASS} above zero. Check {name!r}."
            )
        if len(y) <= SMALLEST_CLASS:
            raise InputError(f"Nested folds need more than {SMALLEST_CLASS} subjects, and there is {len(y)} sample(s).")
