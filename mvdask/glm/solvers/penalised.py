"""Any `Penalty` on a view whose coefficients can all be held: its weights, its refit, and where its path starts."""

from functools import cached_property
from typing import Any, Protocol

import numpy as np

from mvdask.glm.batch import Batch, Terrain, ridge_terrain
from mvdask.glm.penalty import Penalty
from mvdask.glm.tuning import tune

RELAXED_RIDGE = 1e-9  # keeps an unpenalised refit finite on separable data
EXCLUDED = 1e100  # the penalty weight of a feature that must stay out


class Minimiser(Protocol):
    """Works on states of `width` numbers, [intercept, coefficients], for centred features."""

    batch: Batch
    width: int

    def minimise(
        self, fits: np.ndarray, l1: np.ndarray, l2: np.ndarray, positive: np.ndarray, states: np.ndarray,
        tolerance: float,
    ) -> np.ndarray:  # fmt: skip
        """As `Solver.solve`, for mean(loss) + sum(l1 * |b|) + sum(l2 * b^2) / 2, with the `positive` b at least 0."""

    def gradients(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Of each fit's mean loss."""

    def moments(self, multipliers: np.ndarray) -> np.ndarray:
        """Z'Z or ZZ', for Z = X * multipliers."""

    def linear(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray: ...


class PenalisedSolver:
    """A state is [intercept, coefficients], and with `relax` the same again for the unpenalised refit."""

    def __init__(
        self,
        minimiser: Minimiser,
        l1_ratio: float = 0.0,
        positive: np.ndarray | bool = False,
        weights: np.ndarray | float = 1.0,
        relax: bool = False,
    ) -> None:
        """`weights` may differ by feature and, as a matrix, by model."""
        self.minimiser, self.batch, self.width = minimiser, minimiser.batch, minimiser.width
        self.l1_ratio, self.relax = l1_ratio, relax
        self.positive = np.r_[False, np.broadcast_to(positive, self.width - 1)]
        self.weights = np.zeros((self.batch.folds.n_models, self.width))
        self.weights[:, 1:] = weights

    @staticmethod
    def of(minimiser: Minimiser, penalty: Penalty, weights: Any, n_free: int = 0) -> "PenalisedSolver":
        """The last `n_free` features are neither penalised nor constrained."""
        penalised = np.arange(1, minimiser.width) < minimiser.width - n_free
        positive = penalised & penalty.positive
        factors = np.zeros((minimiser.batch.folds.n_models, len(penalised)))
        factors[:, penalised] = 1 if weights is None else weights
        if penalty.adaptive:
            ridge = PenalisedSolver(minimiser, 0, positive, penalised.astype(float))
            factors = adaptive_weights(factors, tune(ridge, Penalty()).states[:, 1:])
        factors[:, penalised] = normalised_weights(factors[:, penalised])
        return PenalisedSolver(minimiser, penalty.l1_ratio, positive, factors, penalty.relax)

    @cached_property
    def terrain(self) -> Terrain:
        if self.l1_ratio:
            top = max(1e-12 * self.batch.unit, self.entry_lambdas().max() / self.l1_ratio)
            return Terrain(top, top / 30, stride=4, roughness=1.0)
        weights = self.weights.min(axis=0)[1:]
        moments = self.minimiser.moments(np.sqrt(_inverses(weights)))
        return ridge_terrain(self.batch, np.trace(moments), float(np.linalg.norm(moments)), np.sum(weights > 0) or 1)

    def entry_lambdas(self) -> np.ndarray:
        """For each fit, the lasso's lambda at which the first penalised feature enters."""
        fits, weights = np.arange(len(self.batch.folds.model)), self.weights[self.batch.folds.model]
        states = self.batch.null_states(fits, self.width)
        self.minimiser.minimise(fits, weights * EXCLUDED, np.zeros(states.shape), self.positive, states, 1e-8)
        return np.max(np.abs(self.minimiser.gradients(fits, states)) * _inverses(weights), axis=1)

    def null(self, fits: np.ndarray) -> np.ndarray:
        return np.tile(self.batch.null_states(fits, self.width), 1 + self.relax)

    def linear(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        return self.minimiser.linear(fits, states[:, -self.width :])

    def coefficients(self, state: np.ndarray) -> tuple[float, np.ndarray]:
        return state[-self.width], state[len(state) - self.width + 1 :]

    def solve(self, fits: np.ndarray, lambdas: np.ndarray, states: np.ndarray, tolerance: float) -> np.ndarray:
        strength = lambdas[:, None] * self.weights[self.batch.folds.model[fits]]
        solutions = np.where(self.positive, np.maximum(states[:, : self.width], 0), states[:, : self.width])
        l1, l2 = strength * self.l1_ratio, strength * (1 - self.l1_ratio)
        losses = self.minimiser.minimise(fits, l1, l2, self.positive, solutions, tolerance)
        states[:, : self.width] = solutions
        if self.relax:
            l1, l2 = ((solutions == 0) & (strength > 0)) * EXCLUDED, (strength > 0) * RELAXED_RIDGE
            losses = self.minimiser.minimise(fits, l1, l2, self.positive, solutions, tolerance)
            states[:, self.width :] = solutions
        return losses


def _inverses(weights: np.ndarray) -> np.ndarray:
    return np.divide(1, weights, out=np.zeros_like(weights), where=weights > 0)


def adaptive_weights(weights: np.ndarray, ridge_coefficients: np.ndarray) -> np.ndarray:
    """Infinite where ridge gave exactly zero."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(weights > 0, weights / np.abs(ridge_coefficients), 0)


def normalised_weights(weights: np.ndarray) -> np.ndarray:
    """Scale each row to a mean of 1. As in glmnet, an excluded feature counts as 1 in that mean."""
    finite = np.isfinite(weights)
    means = np.where(finite, weights, 1).sum(axis=-1, keepdims=True) / max(weights.shape[-1], 1)
    return np.where(finite, weights / np.where(means > 0, means, 1), EXCLUDED)
