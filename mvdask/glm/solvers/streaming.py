"""GLMs on views with far more subjects than features, by passes over the rows.

Nothing the size of the cohort is kept between passes. With so many rows, every fit's Hessian is close to
curvature * X'X / n plus the penalty's, so limited-memory BFGS started from that needs about four passes a lambda.
A state is [intercept, coefficients].
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from mvdask.errors import ConvergenceError
from mvdask.glm.batch import TIGHT, Batch, ridge_terrain
from mvdask.glm.families import HELD_OUT, TRAIN, derivatives, total_loss
from mvdask.glm.solvers.newton import LEAST_CURVATURE
from mvdask.linalg.kernels import kernel, total

MAX_PASSES = 400
HISTORY = 12
# Fits aim below their tolerance, for some extra passes, since float32 may not get there. A loss is taken before the
# last step; and a fit that lacks a rare feature's few carriers is far flatter along it than its model, hiding an error.
MARGIN, FINAL_MARGIN, MAX_EXTRA_PASSES = 0.1, 1e-4, 12
ROWS_IN_CACHE = 2048


class Rows(Protocol):
    """The scaled view with any covariates, then the confounds, as further columns, wherever its rows are kept."""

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


class Iterate(NamedTuple):
    """Where some fits stand, one to a row. Gradients are of the loss alone."""

    states: np.ndarray
    gradients: np.ndarray
    curvatures: np.ndarray
    l1: np.ndarray
    l2: np.ndarray
    moves: np.ndarray  # (steps, fits, width), oldest first; zero where a fit did not move
    changes: np.ndarray  # of the gradient, over those


class Passes:
    """The loss of a batch of fits, and a line search on it along whatever steps a caller proposes."""

    def __init__(
        self, rows: Rows, batch: Batch, moments: np.ndarray, confounded: np.ndarray | None, n_covariates: int = 0
    ) -> None:
        """`moments` is X'X, and `confounded` is `confound_sums` over all rows."""
        self.rows, self.batch, self.moments, self.width = rows, batch, moments, 1 + len(moments)
        self.slopes = None  # each fit's regression of the features on the confounds: (fits, confounds, features)
        if confounded is not None and batch.confounds is not None:
            self.slopes = batch.confound_inverses @ confounded
            self.slopes[:, :, len(moments) - n_covariates :] = 0
            shared, fitted = confounded[0].T @ self.slopes[0], batch.confounds.T @ batch.confounds @ self.slopes[0]
            moments = moments - shared - shared.T + self.slopes[0].T @ fitted
        self.covariances = moments / len(batch.y)

    def linear(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        return self.rows.linear(self._with_confounds(fits, states))

    def _with_confounds(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        if self.slopes is None:
            return states
        return np.hstack([states, -np.einsum("kqp,kp->kq", self.slopes[fits], states[:, 1:])])

    def evaluate(self, fits: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, ...]:
        """Held-out losses, mean curvatures and gradients."""
        sums = self.rows.sums(fits, self._with_confounds(fits, states))
        means = sums[:, 1:] / self.batch.n_train[fits, None]
        gradients = means[:, 1 : 1 + self.width].copy()
        if self.slopes is not None:
            gradients[:, 1:] -= np.einsum("kqp,kq->kp", self.slopes[fits], means[:, 1 + self.width :])
        return sums[:, 0].copy(), means[:, 0].copy(), gradients

    def descend(
        self, fits: np.ndarray, l1: np.ndarray, l2: np.ndarray, states: np.ndarray, tolerance: float,
        propose: Callable[[Iterate, float], np.ndarray],
    ) -> np.ndarray:  # fmt: skip
        """As `Minimiser.minimise`. `propose` gives the step to the minimum of each fit's quadratic model."""
        losses, curvatures, gradients = self.evaluate(fits, states)
        enough, extra_passes = tolerance * self.batch.unit, np.zeros(len(fits), int)
        fine = enough * (FINAL_MARGIN if tolerance < TIGHT else MARGIN)
        active, reach, history = np.arange(len(fits)), np.ones(len(fits)), np.zeros((2, 0, *states.shape))
        for _ in range(MAX_PASSES):
            b, g, c, own_l1, own_l2 = (part[active] for part in (states, gradients, curvatures, l1, l2))
            steps = propose(Iterate(b, g, c, own_l1, own_l2, *history), fine)
            descent = -np.sum((g + own_l2 * b) * steps + own_l1 * (np.abs(b + steps) - np.abs(b)), axis=1)
            error = np.abs(descent) / np.maximum(c, LEAST_CURVATURE)
            extra_passes[active] += error <= enough
            going = ~(error <= fine) & (extra_passes[active] <= MAX_EXTRA_PASSES)
            states[active[~going]] += steps[~going]  # it costs no pass, and makes the zeros exact
            active, steps, descent = active[going], steps[going], descent[going]
            if not len(active):
                return losses
            moves = reach[active, None] * steps
            trial = self.evaluate(fits[active], states[active] + moves)
            changes = trial[2] - gradients[active]
            # By the trapezoid rule, the objective fell unless the slope is now steeply uphill.
            fell = np.sum((changes + l2[active] * moves) * steps, axis=1) <= 1.5 * descent
            reach[active] = np.where(fell, np.minimum(2 * reach[active], 1), reach[active] / 4)
            states[taken := active[fell]] += moves[fell]
            losses[taken], curvatures[taken], gradients[taken] = (part[fell] for part in trial)
            latest = np.where(fell[:, None], [moves, changes], 0)[:, None]
            history = np.ascontiguousarray(np.concatenate([history[:, 1 - HISTORY :, going], latest], axis=1))
        raise ConvergenceError(f"the solver did not converge in {MAX_PASSES} passes over the subjects")


class StreamingSolver:
    """Plain ridge, whose starting Hessians all have the axes of X'X."""

    def __init__(self, passes: Passes) -> None:
        self.passes, self.batch, self.linear, moments = passes, passes.batch, passes.linear, passes.moments
        self.terrain = ridge_terrain(self.batch, np.trace(moments), float(np.linalg.norm(moments)), len(moments))
        eigenvalues, self.axes = np.linalg.eigh(passes.covariances)
        self.variances = np.maximum(eigenvalues, 0)

    def null(self, fits: np.ndarray) -> np.ndarray:
        return self.batch.null_states(fits, self.passes.width)

    def coefficients(self, state: np.ndarray) -> tuple[float, np.ndarray]:
        return state[0], state[1:]

    def solve(self, fits: np.ndarray, lambdas: np.ndarray, states: np.ndarray, tolerance: float) -> np.ndarray:
        l2 = np.outer(lambdas, np.arange(self.passes.width) > 0)
        return self.passes.descend(fits, np.zeros_like(l2), l2, states, tolerance, self._two_loops)

    def _two_loops(self, at: Iterate, _: float) -> np.ndarray:
        step, pending = -(at.gradients + at.l2 * at.states), []
        for moved, change in zip(at.moves[::-1], (at.changes + at.l2 * at.moves)[::-1]):
            bend = np.sum(moved * change, axis=1, keepdims=True)
            inverse = np.divide(1, bend, out=np.zeros_like(bend), where=bend > 0)
            share = inverse * np.sum(moved * step, axis=1, keepdims=True)
            step = step - share * change
            pending.append((moved, change, inverse, share))
        step[:, 0] /= at.curvatures
        diagonal = at.curvatures[:, None] * self.variances + at.l2[:, 1:]
        step[:, 1:] = (step[:, 1:] @ self.axes / diagonal) @ self.axes.T
        for moved, change, inverse, share in reversed(pending):
            step += moved * (share - inverse * np.sum(change * step, axis=1, keepdims=True))
        return step
