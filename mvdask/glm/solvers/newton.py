"""Any penalty on few features, by proximal Newton in float64: the stacking stages, and narrow views.

Each fit minimises mean(loss) + sum(l1 * |b|) + sum(l2 * b^2) / 2, with some b kept at or above zero. Each quadratic
model is solved exactly by an active set, since stacked predictions are too correlated for coordinate descent.
"""

import numpy as np

from mvdask.errors import ConvergenceError
from mvdask.glm.batch import Batch
from mvdask.glm.families import HELD_OUT, TRAIN, derivatives, total_loss
from mvdask.linalg.kernels import dot, kernel, total

MAX_ITERATIONS = 200
LEAST_CURVATURE = 1e-4  # ends fits that separate the classes on unpenalised columns, whose optimum is infinite


class Newton:
    """A `Minimiser`, of centred features."""

    def __init__(self, features: np.ndarray, batch: Batch) -> None:
        self.batch, self.width = batch, 1 + features.shape[1]
        self.columns = np.vstack([np.ones(len(features)), features.T])

    def moments(self, multipliers: np.ndarray) -> np.ndarray:
        scaled = self.columns[1:] * multipliers[:, None]
        return scaled @ scaled.T if len(scaled) < len(self.batch.y) else scaled.T @ scaled

    def gradients(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        batch, gradients = self.batch, np.empty_like(states)
        for j, (fit, state) in enumerate(zip(fits, states)):
            design = self._design(fit)
            gradients[j] = design @ ((batch.family.mean(state @ design) - batch.y) * (batch.folds.roles[fit] == TRAIN))
        return gradients / batch.n_train[fits, None]

    def linear(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        return states[:, :1] + self.batch.deconfound(fits, states[:, 1:] @ self.columns[1:])

    def _design(self, fit: int) -> np.ndarray:
        if self.batch.confounds is None:
            return self.columns
        return np.vstack([self.columns[0], self.batch.deconfound(np.full(self.width - 1, fit), self.columns[1:])])

    def minimise(
        self, fits: np.ndarray, l1: np.ndarray, l2: np.ndarray, positive: np.ndarray, states: np.ndarray,
        tolerance: float,
    ) -> np.ndarray:  # fmt: skip
        batch, losses = self.batch, np.empty(len(fits))
        # Confounds give each fit a design of its own.
        for part in [slice(0, None)] if batch.confounds is None else [slice(j, j + 1) for j in range(len(fits))]:
            minimise_all(
                batch.family.code, self._design(fits[part.start]), batch.y, batch.folds.roles, batch.n_train,
                fits[part], l1[part], l2[part], positive, tolerance * batch.unit, states[part], losses[part],
            )  # fmt: skip
        if np.isnan(losses).any():
            raise ConvergenceError(f"Newton's method did not converge in {MAX_ITERATIONS} steps")
        return losses


@kernel
def minimise_all(
    code: int, columns: np.ndarray, y: np.ndarray, roles: np.ndarray, n_train: np.ndarray, fits: np.ndarray,
    all_l1: np.ndarray, all_l2: np.ndarray, positive: np.ndarray, tolerance: float,
    states: np.ndarray, losses: np.ndarray,
) -> None:  # fmt: skip
    """Solve each fit in turn, and give its held-out loss, or NaN if it did not converge."""
    p, n = columns.shape
    eta, moved, slope, curvature = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    gradient, step, working = np.empty(p), np.empty(p), np.empty(p, np.int64)
    for j in range(len(fits)):
        b, l1, l2, role, scale = states[j], all_l1[j], all_l2[j], roles[fits[j]], 1 / n_train[fits[j]]
        combine(columns, b, eta)
        losses[j] = np.nan
        for _ in range(MAX_ITERATIONS):
            derivatives(code, eta, y, role, scale, slope, curvature)
            size = 0
            for a in range(p):
                gradient[a], step[a] = dot(columns[a], slope) + l2[a] * b[a], 0.0
                if a == 0 or b[a] != 0 or (-gradient[a] if positive[a] else abs(gradient[a])) > l1[a]:
                    working[size] = a
                    size += 1
            hessian = _hessian(columns, curvature, l2, working[:size])
            gain = _solve_quadratic(hessian, gradient, b, l1, positive, working[:size], step, 1e-12 * tolerance)
            combine(columns, step, moved)
            t = step_length(code, y, role, scale, eta, moved, b, step, l1, l2)
            for a in range(p):
                b[a] += t * step[a]
            for i in range(n):
                eta[i] += t * moved[i]
            if gain <= tolerance * max(total(curvature), LEAST_CURVATURE) and t == 1 or t == 0:
                losses[j] = total_loss(code, eta, y, role, HELD_OUT)
                break


@kernel
def combine(columns: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = 0.0
    for a in range(len(b)):
        column, weight = columns[a], b[a]
        if weight != 0:
            for i in range(len(out)):
                out[i] += weight * column[i]


@kernel
def _hessian(columns: np.ndarray, curvature: np.ndarray, l2: np.ndarray, working: np.ndarray) -> np.ndarray:
    """The lower triangle, summed over stretches of rows that stay in the cache."""
    size, stretch = len(working), 512
    hessian, weighted = np.zeros((size, size)), np.empty(stretch)
    for start in range(0, len(curvature), stretch):
        weights = curvature[start : start + stretch]
        for a in range(size):
            column = columns[working[a], start : start + stretch]
            for i in range(len(weights)):
                weighted[i] = weights[i] * column[i]
            for c in range(a + 1):
                hessian[a, c] += dot(columns[working[c], start : start + stretch], weighted)
    for a in range(size):
        hessian[a, a] = hessian[a, a] * (1 + 1e-12) + l2[working[a]] + 1e-200  # collinear columns stay solvable
    return hessian


@kernel
def step_length(
    code: int, y: np.ndarray, role: np.ndarray, scale: float, eta: np.ndarray, moved: np.ndarray,
    b: np.ndarray, step: np.ndarray, l1: np.ndarray, l2: np.ndarray,
) -> float:  # fmt: skip
    """1 while the step moves no row far; otherwise halve it until the objective falls. NaN if it never does."""
    far = 0
    for i in range(len(y)):
        far += (abs(moved[i]) > 1) & (role[i] == TRAIN)
    if not far:
        return 1.0
    trial, t, start = np.empty(len(y)), 0.0, 0.0
    for attempt in range(200):
        for i in range(len(y)):
            trial[i] = eta[i] + t * moved[i]
        objective = scale * total_loss(code, trial, y, role, TRAIN)
        for a in range(len(b)):
            objective += l1[a] * abs(b[a] + t * step[a]) + l2[a] * (b[a] + t * step[a]) ** 2 / 2
        if attempt and objective <= start * (1 + 1e-14):
            return t
        start, t = (start, t / 2) if attempt else (objective, 1.0)
    return np.nan


@kernel
def _solve_quadratic(
    hessian: np.ndarray, gradient: np.ndarray, b: np.ndarray, l1: np.ndarray, positive: np.ndarray,
    working: np.ndarray, step: np.ndarray, least_gain: float,
) -> float:  # fmt: skip
    """Minimise g's + s'Hs / 2 + sum(l1 |b + s|) over the working set. Fills in `step`, and returns s'Hs."""
    size = len(working)
    sign, slope, move = np.empty(size), np.empty(size), np.empty(size)
    free, factor = np.empty(size, np.int64), np.empty((size, size))
    for a in range(size):
        w = working[a]
        slope[a] = gradient[w]
        smooth = l1[w] == 0 and not positive[w]
        sign[a] = 1.0 if smooth or b[w] > 0 else -1.0 if b[w] < 0 else 0.0
    for _ in range(20 * size):
        count = 0
        for a in range(size):
            if sign[a] != 0:
                free[count], move[count] = a, -slope[a] - sign[a] * l1[working[a]]
                count += 1
        _cholesky_solve(hessian, free[:count], factor, move)
        # Go as far as the first coefficient that reaches zero, and fix it there.
        t, blocker = 1.0, -1
        for f in range(count):
            w = working[free[f]]
            if (l1[w] > 0 or positive[w]) and sign[free[f]] * (b[w] + step[w] + t * move[f]) < 0:
                t, blocker = -(b[w] + step[w]) / move[f], free[f]
        for f in range(count):
            step[working[free[f]]] += t * move[f]
            for a in range(size):
                slope[a] += t * move[f] * hessian[max(a, free[f]), min(a, free[f])]
        if blocker >= 0:
            sign[blocker], step[working[blocker]] = 0.0, -b[working[blocker]]
            continue
        # Otherwise free the zero coefficient that would gain the most.
        best, entrant = least_gain * hessian[0, 0], -1
        for a in range(size):
            excess = (-slope[a] if positive[working[a]] else abs(slope[a])) - l1[working[a]] * (1 + 1e-9)
            if sign[a] == 0 and excess > 0 and excess**2 / hessian[a, a] > best:
                best, entrant = excess**2 / hessian[a, a], a
        if entrant < 0:
            break
        sign[entrant] = 1.0 if slope[entrant] < 0 else -1.0
    gain = 0.0
    for a in range(size):
        gain += step[working[a]] * (slope[a] - gradient[working[a]])
    return gain


@kernel
def _cholesky_solve(hessian: np.ndarray, free: np.ndarray, factor: np.ndarray, x: np.ndarray) -> None:
    """Overwrite x with H[free, free]^-1 x."""
    for a in range(len(free)):
        for c in range(a):
            factor[a, c] = (hessian[free[a], free[c]] - dot(factor[a, :c], factor[c, :c])) / factor[c, c]
        diagonal = hessian[free[a], free[a]]
        factor[a, a] = np.sqrt(max(diagonal - dot(factor[a, :a], factor[a, :a]), 1e-13 * diagonal))
        x[a] = (x[a] - dot(factor[a, :a], x[:a])) / factor[a, a]
    for a in range(len(free) - 1, -1, -1):
        x[a] /= factor[a, a]
        for c in range(a):
            x[c] -= factor[a, c] * x[a]
