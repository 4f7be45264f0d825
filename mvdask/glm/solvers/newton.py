"""Any penalty on few features, by proximal Newton in float64: the stacking stages, and narrow views.

Each quadratic model is solved exactly by an active set, since stacked predictions are too correlated for coordinate
descent.
"""

from collections.abc import Iterator

import numpy as np

from mvdask.errors import ConvergenceError
from mvdask.glm.compiled import (
    CompiledObjective,
    Coupling,
    coupled,
    coupling_at,
    derivatives,
    held_out_loss,
    row_vectors,
    training_weights,
)
from mvdask.glm.objective import Objective
from mvdask.glm.solvers.active_set import solve_quadratic
from mvdask.glm.solvers.line_search import LEAST_CURVATURE, combine, step_length
from mvdask.glm.solvers.penalised import Penalties
from mvdask.linalg.kernels import dot, kernel, subroutine, total

MAX_ITERATIONS = 200
ROWS_IN_CACHE = 512
COUPLED_AT_ONCE = 16  # columns


class Newton:
    """A `Minimiser`, of centred features of shape (rows, features)."""

    def __init__(self, features: np.ndarray, objective: Objective) -> None:
        self.objective = objective
        self.width = objective.n_free + features.shape[1]
        self._columns = np.ascontiguousarray(np.vstack([objective.free_columns, features.T]))
        self._free, self._features = np.split(self._columns, [objective.n_free])
        self._compiled = objective.compiled()

    def moments(self, multipliers: np.ndarray) -> np.ndarray:
        scaled = self.objective.target.weighted(self._features.T * multipliers).T
        return scaled @ scaled.T if len(scaled) < self.objective.n_rows else scaled.T @ scaled

    def gradients(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        gradients = np.empty_like(states)
        for rows, design in self._designs(fits):
            _gradients(self._compiled, design, fits[rows], states[rows], gradients[rows])
        return gradients

    def linear(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        free, coefficients = np.split(states, [len(self._free)], axis=1)
        return free @ self._free + self.objective.confound_regression.remove(fits, coefficients @ self._features)

    def minimise(self, fits: np.ndarray, penalties: Penalties, states: np.ndarray, tolerance: float) -> np.ndarray:
        losses = np.empty(len(fits))
        tolerance *= self.objective.unit
        for rows, design in self._designs(fits):
            own = Penalties(penalties.l1[rows], penalties.l2[rows], penalties.positive)
            losses[rows] = minimise_each(self._compiled, design, fits[rows], own, states[rows], tolerance)
        if np.isnan(losses).any():
            raise ConvergenceError(f"Newton's method did not converge in {MAX_ITERATIONS} steps")
        return losses

    def _designs(self, fits: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of the fits, with their columns. Confounds give each fit columns of its own."""
        if self.objective.confounds is None:
            yield slice(None), self._columns
            return
        for j in range(len(fits)):
            features = self.objective.confound_regression.remove(fits[j : j + 1], self._features)
            yield slice(j, j + 1), np.ascontiguousarray(np.vstack([self._free, features]))


@kernel
def _gradients(
    objective: CompiledObjective, columns: np.ndarray, fits: np.ndarray, states: np.ndarray, gradients: np.ndarray
) -> None:
    """Shapes: `columns` (width, rows); `states` and `gradients` (fits, width)."""
    weights, eta, slope, curvature = row_vectors(columns.shape[1])
    for j in range(len(fits)):
        training_weights(objective, fits[j], weights)
        combine(columns, states[j], eta)
        derivatives(objective, eta, weights, slope, curvature)
        for a in range(len(columns)):
            gradients[j, a] = dot(columns[a], slope)


@kernel
def minimise_each(
    objective: CompiledObjective,
    columns: np.ndarray,
    fits: np.ndarray,
    penalties: Penalties,
    states: np.ndarray,
    tolerance: float,
) -> np.ndarray:
    """Solve each fit in turn. Returns its held-out loss, or NaN if it did not converge.

    Shapes: `columns` (width, rows), with the intercept's first; `states` (fits, width).
    """
    width, n = columns.shape
    weights, eta, slope, curvature = row_vectors(n)
    eta_step = np.empty(n)
    gradient = np.empty(width)
    step = np.empty(width)
    working = np.empty(width, np.int64)
    losses = np.full(len(fits), np.nan)
    for j in range(len(fits)):
        b = states[j]
        own = Penalties(penalties.l1[j], penalties.l2[j], penalties.positive)
        training_weights(objective, fits[j], weights)
        combine(columns, b, eta)
        for _ in range(MAX_ITERATIONS):
            derivatives(objective, eta, weights, slope, curvature)
            size = 0
            for a in range(width):
                gradient[a] = dot(columns[a], slope) + own.l2[a] * b[a]
                step[a] = 0.0
                violation = -gradient[a] if own.positive[a] else abs(gradient[a])
                if a == 0 or b[a] != 0 or violation > own.l1[a]:
                    working[size] = a
                    size += 1
            hessian = _hessian(columns, curvature, own.l2, working[:size])
            if not objective.separable:
                _subtract_coupling(coupling_at(objective, eta, weights), columns, working[:size], hessian)
            gain = solve_quadratic(hessian, gradient, b, own, working[:size], step, 1e-12 * tolerance)
            combine(columns, step, eta_step)
            t = step_length(objective, weights, own, (b, eta), (step, eta_step))
            for a in range(width):
                b[a] += t * step[a]
            for i in range(n):
                eta[i] += t * eta_step[i]
            is_small = gain <= tolerance * max(total(curvature), LEAST_CURVATURE)
            if (is_small and t == 1) or t == 0:
                losses[j] = held_out_loss(objective, fits[j], eta)
                break
    return losses


@subroutine
def _subtract_coupling(coupling: Coupling, columns: np.ndarray, working: np.ndarray, hessian: np.ndarray) -> None:
    """Make `hessian` exact where the curvature only bounds it. The intercept's column has no coupling."""
    for first in range(1, len(working), COUPLED_AT_ONCE):
        run = working[first : first + COUPLED_AT_ONCE]
        directions = np.empty((len(run), columns.shape[1]))
        for a in range(len(run)):
            for i in range(columns.shape[1]):
                directions[a, i] = columns[run[a], i]
        products = coupled(coupling, directions)
        for a in range(first, first + len(run)):
            for c in range(1, a + 1):
                hessian[a, c] -= dot(columns[working[c]], products[a - first])


@subroutine
def _hessian(columns: np.ndarray, curvature: np.ndarray, l2: np.ndarray, working: np.ndarray) -> np.ndarray:
    """The lower triangle for the working columns, (size, size), summed over runs of rows that stay in the cache."""
    size = len(working)
    hessian = np.zeros((size, size))
    weighted = np.empty(ROWS_IN_CACHE)
    for start in range(0, len(curvature), ROWS_IN_CACHE):
        stop = start + ROWS_IN_CACHE
        weights = curvature[start:stop]
        for a in range(size):
            column = columns[working[a], start:stop]
            for i in range(len(weights)):
                weighted[i] = weights[i] * column[i]
            for c in range(a + 1):
                hessian[a, c] += dot(columns[working[c], start:stop], weighted)
    for a in range(size):
        hessian[a, a] = hessian[a, a] * (1 + 1e-12) + l2[working[a]] + 1e-200  # collinear columns stay solvable
    return hessian
