"""What the engine is asked, and what it answers."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mvdask.errors import ConvergenceError
from mvdask.glm.batch import Batch
from mvdask.glm.families import Family
from mvdask.glm.fitting import GlmFit
from mvdask.glm.folds import Folds, Splitter
from mvdask.glm.penalty import Penalty
from mvdask.linalg.scaling import HeavyTails, LearntScaling, Scaling, Standardize
from mvdask.runtime.checkpoint import digest
from mvdask.runtime.schemas import Fields, checkpointed, saved

# The numerics know nothing of storage, so their records are declared here.
saved("Penalty", "l1_ratio positive lambdas weights adaptive relax rule metric")(Penalty)
saved("HeavyTails", "features median spread")(HeavyTails)
saved("Scaling", "mean factor limit tails")(Scaling)
checkpointed(LearntScaling)
checkpointed(GlmFit)


@dataclass(frozen=True)
class Problem:
    """One training set, and the subjects to predict from it. Both are positions in the cohort."""

    train: np.ndarray
    test: np.ndarray
    family: Family
    y: np.ndarray  # of the training subjects only, so no task can see a test outcome
    groups: np.ndarray | None
    splitter: Splitter
    standardize: Standardize
    confounds: np.ndarray | None = None  # rows of `train`, then of `test`; opens with a column of ones
    covariates: np.ndarray | None = None  # rows of `train`, then of `test`
    keep_models: bool = True  # False where only the test predictions are wanted

    @cached_property
    def key(self) -> str:
        """Stands for everything that a view's fit depends on, apart from the view and its learner."""
        parts = (self.train, self.test, self.family, self.y, self.groups, self.splitter, self.confounds)
        return digest(*parts, self.standardize, self.keep_models)

    def on(self, present: np.ndarray) -> "Sample":
        return Sample(self, np.flatnonzero(present[self.train]), np.flatnonzero(present[self.test]))


@dataclass(frozen=True)
class Sample:
    """A problem, narrowed to the subjects who have a view."""

    problem: Problem
    in_train: np.ndarray  # places in `problem.train`
    in_test: np.ndarray

    @property
    def train(self) -> np.ndarray:
        return self.problem.train[self.in_train]

    @property
    def test(self) -> np.ndarray:
        return self.problem.test[self.in_test]

    @property
    def test_confounds(self) -> np.ndarray | None:
        confounds = self.problem.confounds
        return None if confounds is None else confounds[len(self.problem.train) + self.in_test]

    def batch(self, folds: Folds) -> Batch:
        problem = self.problem
        if len(self.in_train) < len(problem.train):
            folds = folds.restrict(self.in_train)
        confounds = None if problem.confounds is None else problem.confounds[self.in_train]
        return Batch(problem.family, problem.y[self.in_train], folds, confounds)

    def empty_cells(self, scaling: LearntScaling) -> int:
        return int(len(self.in_train) * len(scaling.observed) - scaling.observed.sum(dtype=np.int64))

    def result(self, out_of_fold: np.ndarray, test: np.ndarray, lam: float, empty_cells: int, model: Any) -> "ViewFit":
        """Spread predictions back over all subjects of the problem."""
        problem = self.problem
        spread = [np.full(len(problem.train), np.nan), np.full(len(problem.test), np.nan)]
        spread[0][self.in_train], spread[1][self.in_test] = out_of_fold, test
        return ViewFit(spread[0], spread[1], lam, empty_cells, model if problem.keep_models else None)

    def linear_result(self, fit: GlmFit, test_linear: np.ndarray, empty_cells: int, model: Any) -> "ViewFit":
        """`test_linear` is X @ coef on the test subjects."""
        test = linear_means(self.problem.family, fit, test_linear, self.test_confounds)
        return self.result(fit.out_of_fold, test, fit.lam, empty_cells, model)


@checkpointed
@dataclass(frozen=True)
class ViewFit:
    """Predicted means, NaN for subjects without the view."""

    out_of_fold: np.ndarray
    test: np.ndarray
    lam: float
    empty_cells: int
    model: Any  # a LinearView or EstimatorView; None if not wanted, or if no training subject has the view


def scaling_from_format_1(fields: Fields) -> Fields:
    """Format 1 kept a mean and a factor, and bounded nothing."""
    others = {name: value for name, value in fields.items() if name not in ("mean", "factor")}
    return others | {"scaling": Scaling(fields["mean"], fields["factor"])}


@saved("LinearView", "scaling coef intercept confound_slopes", from_format_1=scaling_from_format_1)
@dataclass(frozen=True)
class LinearView:
    """eta = intercept + Z @ coef - confounds @ confound_slopes, for the scaled view Z."""

    scaling: Scaling
    coef: np.ndarray
    intercept: float
    confound_slopes: np.ndarray | None

    @staticmethod
    def of(fit: GlmFit, scaling: LearntScaling, coef: np.ndarray) -> "LinearView":
        return LinearView(scaling.to_save(), coef, fit.intercept, fit.confound_slopes)


def linear_means(family: Family, fit: GlmFit | LinearView, linear: np.ndarray, confounds: np.ndarray | None) -> Any:
    if fit.confound_slopes is not None and confounds is not None:
        linear = linear - confounds @ fit.confound_slopes
    return family.mean(fit.intercept + linear)


def absent_view(problem: Problem) -> ViewFit:
    """The fit of a view that no training subject has."""
    return ViewFit(np.full(len(problem.train), np.nan), np.full(len(problem.test), np.nan), np.nan, 0, None)


def with_model(fit: ViewFit, model: Any) -> ViewFit:
    return replace(fit, model=model)


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Say which node a solver failed on."""
    try:
        yield
    except ConvergenceError as error:
        raise ConvergenceError(
            f"In {path!r}, {error}. Keep the default scaling, look for extreme outliers, or give larger lambdas."
        ) from None
