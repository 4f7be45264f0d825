"""What a solver minimises, less the penalty: the mean loss of each fit on its own training rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mvdask.glm.compiled import CompiledObjective, compile_objective
from mvdask.glm.folds import HELD_OUT, TRAIN, Folds
from mvdask.glm.losses import Loss
from mvdask.glm.target import Target
from mvdask.linalg.confounds import ConfoundRegression
from mvdask.linalg.kernels import kernel, read_only


@dataclass(frozen=True, eq=False)
class Objective:
    """All the fits of one node, on the subjects who have it.

    A fit's linear predictor is intercept + covariates @ g + (I - H) X b, where H regresses on the confounds in its
    training rows. Only b is penalised. The intercept and the covariates are the *free* columns.
    """

    loss: Loss
    target: Target
    folds: Folds
    confounds: np.ndarray | None = None  # (rows, 1 + q), opening with a column of ones
    covariates: np.ndarray | None = None  # (rows, c), centred

    @property
    def y(self) -> np.ndarray:
        return self.target.y

    @property
    def n_rows(self) -> int:
        return len(self.target.y)

    @property
    def n_free(self) -> int:
        return 1 if self.covariates is None else 1 + self.covariates.shape[1]

    @property
    def free_columns(self) -> np.ndarray:
        """Of shape (n_free, rows)."""
        ones = np.ones((1, self.n_rows))
        return ones if self.covariates is None else np.vstack([ones, self.covariates.T])

    @cached_property
    def n_train(self) -> np.ndarray:
        """The total weight of each fit's training rows."""
        return self._totals(self.target.weight, TRAIN)

    @cached_property
    def n_held_out(self) -> np.ndarray:
        return self._totals(self.target.weight, HELD_OUT)

    @cached_property
    def y_total(self) -> np.ndarray:
        return self._totals(self.y * self.target.weight_or_ones, TRAIN)

    @cached_property
    def unit(self) -> float:
        return self.loss.unit(self.y)

    @cached_property
    def confound_regression(self) -> ConfoundRegression:
        trains = None if self.confounds is None else self.folds.roles == TRAIN
        return ConfoundRegression(self.confounds, trains, self.target.weight)

    @cached_property
    def _outcome(self) -> np.ndarray:
        return self.loss.outcome(self.target)

    def compiled(self) -> CompiledObjective:
        return compile_objective(self.loss, self.target, self._outcome, self.folds.roles, self.n_train)

    def null_states(self, fits: np.ndarray, width: int) -> np.ndarray:
        """Rows of `width` numbers that are zero but for the first, which is near the null model's intercept."""
        states = np.zeros((len(fits), width))
        if self.loss.has_intercept:
            states[:, 0] = self.loss.link(self.y_total[fits] / self.n_train[fits])
        return states

    def centred(self, fits: np.ndarray, linear: np.ndarray) -> np.ndarray:
        """The fits' linear predictors, (k, rows). Without an intercept, each is centred on its training rows."""
        if self.loss.has_intercept:
            return linear
        weight = self.target.weight_or_ones
        totals = [eta @ (weight * (self.folds.roles[fit] == TRAIN)) for fit, eta in zip(fits, linear)]
        return linear - (totals / self.n_train[fits])[:, None]

    def can_be_fitted(self) -> np.ndarray:
        """For each fit. A fit needs a finite optimum, a tuning fit some held-out rows, and a model a tuning fit."""
        n_models = self.folds.n_models
        usable = self.loss.has_optimum(self.y_total, self.n_train)
        usable[n_models:] &= self.n_held_out[n_models:] > 0
        usable[:n_models] &= np.bincount(self.folds.model[n_models:], usable[n_models:], n_models) > 0
        return usable

    def take(self, rows: np.ndarray) -> "Objective":
        """The same fits on these rows, in this order."""
        tables = (None if table is None else table[rows] for table in (self.confounds, self.covariates))
        return Objective(self.loss, self.target.take(rows), self.folds.restrict(rows), *tables)

    def select(self, fits: np.ndarray) -> "Objective":
        """Only these fits, as a mask."""
        return self if fits.all() else replace(self, folds=self.folds.select(fits))

    def _totals(self, values: np.ndarray | None, role: int) -> np.ndarray:
        values = np.ones(self.n_rows) if values is None else np.ascontiguousarray(values, float)
        return _role_totals(read_only(np.ascontiguousarray(self.folds.roles)), role, read_only(values))


@kernel
def _role_totals(roles: np.ndarray, role: int, values: np.ndarray) -> np.ndarray:
    """(roles == role) @ values, for `roles` of shape (fits, rows), which for a biobank would be gigabytes as floats."""
    totals = np.empty(len(roles))
    for fit in range(len(roles)):
        total = 0.0
        for i in range(len(values)):
            total += values[i] * (roles[fit, i] == role)
        totals[fit] = total
    return totals
