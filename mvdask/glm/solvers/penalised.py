"""Any penalty on a view whose coefficients can all be held. A state is [intercept, covariates, features]."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mvdask.glm.objective import Objective
from mvdask.glm.shrinkage import EXCLUDED, RELAXED_RIDGE, Shrinkage, inverse_weights
from mvdask.glm.solvers.protocol import PathRange, Solution, fits_of
from mvdask.glm.solvers.warm_starts import Settings, WarmStartedSolver


class Penalties(NamedTuple):
    """sum(l1 * |b|) + sum(l2 * b**2) / 2, with the `positive` coefficients kept at or above zero.

    `l1` and `l2` have a row for each fit, or in a kernel for one fit they are that row.
    """

    l1: np.ndarray
    l2: np.ndarray
    positive: np.ndarray  # (width,)


class Minimiser(Protocol):
    """Minimises each fit's mean loss plus given penalties, over states of `width` numbers, for centred features."""

    objective: Objective
    width: int

    def minimise(self, fits: np.ndarray, penalties: Penalties, states: np.ndarray, tolerance: float) -> np.ndarray:
        """Improve the states, (k, width), in place. Returns each fit's loss, summed over its held-out rows."""

    def gradients(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        """The gradient of each fit's mean loss, as (k, width)."""

    def moments(self, multipliers: np.ndarray) -> np.ndarray:
        """Z'Z or ZZ', for the features times `multipliers`."""

    def linear(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        """The linear predictors, as (k, rows)."""


class PenalisedSolver(WarmStartedSolver):
    """A `SelectingSolver` made of a `Minimiser`."""

    def __init__(self, minimiser: Minimiser, shrinkage: Shrinkage) -> None:
        super().__init__(minimiser.objective)
        self.minimiser = minimiser
        self._features = slice(self.objective.n_free, None)
        self._positive = np.zeros(minimiser.width, bool)
        self._positive[self._features] = shrinkage.positive
        self._weights = np.zeros((self.objective.folds.n_models, minimiser.width))
        self._weights[:, self._features] = 1 if shrinkage.weights is None else shrinkage.weights

    def path_range(self, l1_ratio: float) -> PathRange:
        if l1_ratio:
            return PathRange.of_lasso(self.objective, self.entry_lambdas().max() / l1_ratio, stride=4)
        weights = self._weights[:, self._features].min(axis=0)
        moments = self.minimiser.moments(np.sqrt(inverse_weights(weights)))
        n_penalised = int(np.sum(weights > 0)) or 1
        return PathRange.of_ridge(self.objective, np.trace(moments), float(np.linalg.norm(moments)), n_penalised)

    def entry_lambdas(self) -> np.ndarray:
        fits = np.arange(len(self.objective.folds.model))
        weights = self._weights_of(fits)
        states = self.null_states(fits)
        only_unpenalised = Penalties(weights * EXCLUDED, np.zeros(states.shape), self._positive)
        self.minimiser.minimise(fits, only_unpenalised, states, 1e-8)
        return np.max(np.abs(self.minimiser.gradients(fits, states)) * inverse_weights(weights), axis=1)

    def null_states(self, fits: np.ndarray) -> np.ndarray:
        return self.objective.null_states(fits, self.minimiser.width)

    def minimise(self, settings: Settings, states: np.ndarray, tolerance: float) -> np.ndarray:
        strength = settings.lambdas[:, None] * self._weights_of(settings.fits)
        mixing = settings.l1_ratios[:, None]
        np.maximum(states, 0, out=states, where=self._positive)
        penalties = Penalties(strength * mixing, strength * (1 - mixing), self._positive)
        return self.minimiser.minimise(settings.fits, penalties, states, tolerance)

    def n_selected(self, solution: Solution) -> np.ndarray:
        selected = (self.states_of([solution]) != 0) | (self._weights_of(solution.point.fits) == 0)
        return selected[:, self._features].sum(axis=1)

    def refit(self, solutions: Sequence[Solution], chosen: Sequence[np.ndarray], tolerance: float) -> list[Solution]:
        states = self.states_of(solutions)
        losses = np.concatenate([solution.losses for solution in solutions])
        rows = np.flatnonzero(np.concatenate(chosen))
        if len(rows):
            fits = fits_of(solutions)[rows]
            refitted = states[rows]
            penalised = self._weights_of(fits) > 0
            penalties = Penalties((penalised & (refitted == 0)) * EXCLUDED, penalised * RELAXED_RIDGE, self._positive)
            losses[rows] = self.minimiser.minimise(fits, penalties, refitted, tolerance)
            states[rows] = refitted
        return self._keep([solution.point for solution in solutions], states, losses)

    def linear(self, solutions: Sequence[Solution]) -> np.ndarray:
        return self.minimiser.linear(fits_of(solutions), self.states_of(solutions))

    def coefficients(self, solutions: Sequence[Solution]) -> np.ndarray:
        return self.states_of(solutions)

    def _weights_of(self, fits: np.ndarray) -> np.ndarray:
        return self._weights[self.objective.folds.model[fits]]
