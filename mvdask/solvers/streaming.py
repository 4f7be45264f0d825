"""Ridge GLMs on views with far more subjects than features, by passes over the rows.

Nothing the size of the cohort is kept between passes. With so many rows, every fit's Hessian is close to
curvature * X'X / n + lambda, so limited-memory BFGS started from that needs about three passes a lambda.
A state is [intercept, coefficients].
"""

from typing import Protocol

import numpy as np

from mvdask.errors import ConvergenceError
from mvdask.solvers.batch import Batch, ridge_terrain
from mvdask.solvers.families import HELD_OUT, TRAIN, derivatives, kernel, total, total_loss

MAX_PASSES = 400
HISTORY = 12
ROWS_IN_CACHE = 2048


class Rows(Protocol):
    """The scaled view with the confounds as further columns, wherever its rows are kept."""

    def sums(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        """`pass_sums`, added up over all rows."""

    def linear(self, states: np.ndarray) -> np.ndarray: ...


def pass_sums(
    rows: np.ndarray, y: np.ndarray, roles: np.ndarray, code: int, fits: np.ndarray, states: np.ndarray
) -> np.ndarray:
    """For each fit: [held-out loss, curvature, gradient of the intercept and of each column], summed over rows."""
    sums = np.zeros((len(fits), 3 + rows.shape[1]))
    intercepts, coefficients = states[:, 0].copy(), states[:, 1:].astype(np.float32)
    for start in range(0, len(rows), ROWS_IN_CACHE):
        part = slice(start, start + ROWS_IN_CACHE)
        values = coefficients @ rows[part].T
        _to_slopes(code, values, intercepts, y[part].copy(), np.ascontiguousarray(roles[fits, part]), sums)
        sums[:, 3:] += values @ rows[part]
    return sums


def confound_sums(rows: np.ndarray, roles: np.ndarray, n_confounds: int) -> np.ndarray:
    """C' W X for each fit, from rows whose last columns are C."""
    trained = (roles == TRAIN).astype(np.float32)
    return np.stack(
        [(trained * column) @ rows[:, :-n_confounds] for column in rows[:, -n_confounds:].T], 1, dtype=float
    )


@kernel
def _to_slopes(
    code: int, values: np.ndarray, intercepts: np.ndarray, y: np.ndarray, roles: np.ndarray, sums: np.ndarray
) -> None:
    eta, slope, curvature = np.empty(len(y)), np.empty(len(y)), np.empty(len(y))
    for j in range(len(values)):
        row = values[j]
        for i in range(len(y)):
            eta[i] = row[i] + intercepts[j]
        derivatives(code, eta, y, roles[j], 1.0, slope, curvature)
        sums[j, 0] += total_loss(code, eta, y, roles[j], HELD_OUT)
        sums[j, 1] += total(curvature)
        sums[j, 2] += total(slope)
        for i in range(len(y)):
            row[i] = slope[i]


class StreamingSolver:
    def __init__(self, rows: Rows, batch: Batch, moments: np.ndarray, confounded: np.ndarray | None) -> None:
        """`moments` is X'X, and `confounded` is `confound_sums` over all rows."""
        self.rows, self.batch, self.width = rows, batch, len(moments)
        self.terrain = ridge_terrain(batch, np.trace(moments), float(np.linalg.norm(moments)), self.width)
        # Each fit's regression of the features on the confounds: (fits, confounds, features).
        self.slopes = None if confounded is None else batch.confound_inverses @ confounded
        if confounded is not None and self.slopes is not None:
            moments = moments - confounded[0].T @ self.slopes[0]
        eigenvalues, self.axes = np.linalg.eigh(moments)
        self.variances = np.maximum(eigenvalues, 0) / len(batch.y)

    def null(self, fits: np.ndarray) -> np.ndarray:
        return self.batch.null_states(fits, 1 + self.width)

    def linear(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        return self.rows.linear(self._with_confounds(fits, states))

    def coefficients(self, state: np.ndarray) -> tuple[float, np.ndarray]:
        return state[0], state[1:]

    def solve(self, fits: np.ndarray, lambdas: np.ndarray, states: np.ndarray, tolerance: float) -> np.ndarray:
        losses, curvatures, gradients = self._evaluate(fits, lambdas, states)
        history: list[tuple[np.ndarray, ...]] = []
        reach = np.ones(len(fits))
        for _ in range(MAX_PASSES):
            directions = self._direction(gradients, curvatures, lambdas, history)
            descent = -np.sum(gradients * directions, axis=1)
            active = np.flatnonzero(~(descent <= tolerance * self.batch.unit * curvatures))
            if not len(active):
                return losses
            steps = reach[active, None] * directions[active]
            trial = self._evaluate(fits[active], lambdas[active], states[active] + steps)
            # By the trapezoid rule, the objective fell unless the slope is now steeply uphill.
            fell = np.sum(trial[2] * directions[active], axis=1) <= 0.5 * descent[active]
            reach[active] = np.where(fell, np.minimum(2 * reach[active], 1), reach[active] / 4)
            moved, change, taken = np.zeros_like(states), np.zeros_like(states), active[fell]
            moved[taken], change[taken] = steps[fell], trial[2][fell] - gradients[taken]
            states += moved
            losses[taken], curvatures[taken], gradients[taken] = (part[fell] for part in trial)
            history = [*history[1 - HISTORY :], (moved, change)]
        raise ConvergenceError(f"the ridge solver did not converge at lambda {lambdas.max():.3g}")

    def _with_confounds(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        if self.slopes is None:
            return states
        return np.hstack([states, -np.einsum("kqp,kp->kq", self.slopes[fits], states[:, 1:])])

    def _evaluate(self, fits: np.ndarray, lambdas: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, ...]:
        """Held-out losses, mean curvatures and gradients."""
        sums = self.rows.sums(fits, self._with_confounds(fits, states))
        means = sums[:, 1:] / self.batch.n_train[fits, None]
        gradients = means[:, 1 : 2 + self.width].copy()
        if self.slopes is not None:
            gradients[:, 1:] -= np.einsum("kqp,kq->kp", self.slopes[fits], means[:, 2 + self.width :])
        gradients[:, 1:] += lambdas[:, None] * states[:, 1:]
        return sums[:, 0].copy(), means[:, 0], gradients

    def _direction(
        self, gradients: np.ndarray, curvatures: np.ndarray, lambdas: np.ndarray, history: list[tuple[np.ndarray, ...]]
    ) -> np.ndarray:
        """The two-loop recursion. A pair of zeros, from a fit that did not move, changes nothing."""
        direction, pending = -gradients, []
        for moved, change in reversed(history):
            bend = np.sum(moved * change, axis=1, keepdims=True)
            inverse = np.divide(1, bend, out=np.zeros_like(bend), where=bend > 0)
            share = inverse * np.sum(moved * direction, axis=1, keepdims=True)
            direction = direction - share * change
            pending.append((moved, change, inverse, share))
        direction[:, 0] /= curvatures
        diagonal = curvatures[:, None] * self.variances + lambdas[:, None]
        direction[:, 1:] = (direction[:, 1:] @ self.axes / diagonal) @ self.axes.T
        for moved, change, inverse, share in reversed(pending):
            direction += moved * (share - inverse * np.sum(change * direction, axis=1, keepdims=True))
        return direction
