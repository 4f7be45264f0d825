"""What the engine is asked: a training set, and its rows in one view."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mvdask.glm.folds import Folds, Splitter, plan_folds
from mvdask.glm.losses import Loss
from mvdask.glm.objective import Objective
from mvdask.glm.target import Target
from mvdask.linalg.scaling import Standardize
from mvdask.runtime.checkpoint import digest

Weight = np.ndarray | None  # of some training subjects, in their order; None if each counts once


def scaling_key(train: np.ndarray, weight: Weight) -> tuple[bytes, bytes]:
    """Equal for training sets that differ only in their outcome, as classes do. Those share a scaling and a Gram."""
    return train.tobytes(), b"" if weight is None else weight.tobytes()


@dataclass(frozen=True)
class TrainingSet:
    """The subjects to train on, and those to predict from them. Both are positions in the cohort."""

    train: np.ndarray
    test: np.ndarray
    loss: Loss
    y: np.ndarray  # of the training subjects only, so no task can see a test outcome
    groups: np.ndarray | None
    splitter: Splitter
    standardize: Standardize
    confounds: np.ndarray | None = None  # rows of `train`, then of `test`; opens with a column of ones
    covariates: np.ndarray | None = None  # rows of `train`, then of `test`
    keep_models: bool = True  # False where only the test predictions are wanted
    is_stacked: bool = True  # whether views feed a stack, which wants their out-of-fold values and takes the covariates
    # Like `y`, these are of the training subjects only. With a time, `y` is 1 where the event was seen.
    weight: Weight = None  # a subject of weight 2 counts as two
    time: np.ndarray | None = None
    entry: np.ndarray | None = None

    @cached_property
    def key(self) -> str:
        """Stands for everything that a view's fit depends on, apart from the view and its learner."""
        rows = (self.train, self.test, self.target, self.groups, self.confounds, self.view_covariates)
        return digest(*rows, self.loss, self.splitter, self.standardize, self.keep_models, self.is_stacked)

    @property
    def target(self) -> Target:
        return Target(self.y, self.weight, time=self.time, entry=self.entry)

    @property
    def view_covariates(self) -> np.ndarray | None:
        return None if self.is_stacked else self.covariates

    @cached_property
    def _n_folds(self) -> int:
        return self.splitter.count(self.y, self.groups)

    @property
    def n_fits(self) -> int:
        """How many fits a view's learner makes at each lambda: each model, and each model's tuning fits."""
        per_model = 1 + self._n_folds
        return per_model**2 if self.is_stacked else per_model

    @property
    def tuning_share(self) -> float:
        """About what share of the training subjects a tuning fit keeps. A lone split is taken to keep half."""
        kept = 1 - 1 / max(self._n_folds, 2)
        return kept**2 if self.is_stacked else kept

    def folds(self) -> Folds:
        return plan_folds(self.splitter, self.y, self.groups, self.is_stacked)

    def on(self, present: np.ndarray) -> "ViewRows":
        return ViewRows(self, np.flatnonzero(present[self.train]), np.flatnonzero(present[self.test]))


@dataclass(frozen=True)
class ViewRows:
    """A training set, narrowed to the subjects who have a view."""

    training: TrainingSet
    in_train: np.ndarray  # places in `training.train`
    in_test: np.ndarray

    @property
    def train(self) -> np.ndarray:
        return self.training.train[self.in_train]

    @property
    def test(self) -> np.ndarray:
        return self.training.test[self.in_test]

    @property
    def weight(self) -> Weight:
        return self._train_rows(self.training.weight)

    @property
    def test_confounds(self) -> np.ndarray | None:
        return self._test_rows(self.training.confounds)

    @property
    def test_covariates(self) -> np.ndarray | None:
        return self._test_rows(self.training.view_covariates)

    def objective(self, folds: Folds) -> Objective:
        training = self.training
        if len(self.in_train) < len(training.train):
            folds = folds.restrict(self.in_train)
        confounds = self._train_rows(training.confounds)
        covariates = self._train_rows(training.view_covariates)
        return Objective(training.loss, training.target.take(self.in_train), folds, confounds, covariates)

    def _train_rows(self, table: np.ndarray | None) -> np.ndarray | None:
        return None if table is None else table[self.in_train]

    def _test_rows(self, table: np.ndarray | None) -> np.ndarray | None:
        return None if table is None else table[len(self.training.train) + self.in_test]
