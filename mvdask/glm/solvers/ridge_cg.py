"""Ridge GLMs by preconditioned non-linear conjugate gradients, all fits at once.

Each fit minimises mean(loss) + lambda / 2 * |b|^2. One iteration is a matrix product for the whole batch, in
float32, and a Newton step along each fit's direction, in float64. A state is [intercept, coefficients, eta].
"""

import numpy as np

from mvdask.errors import ConvergenceError
from mvdask.glm.batch import TIGHT, Batch, Terrain
from mvdask.glm.families import HELD_OUT, TRAIN, derivatives, total_loss
from mvdask.glm.solvers.designs import Basis, Design
from mvdask.glm.solvers.newton import Newton
from mvdask.glm.solvers.penalised import PenalisedSolver
from mvdask.linalg.kernels import dot, kernel, total

MAX_ITERATIONS = 300
RESCALE_EVERY = 12
FITS_AT_ONCE = 110  # enough that a product is not bound by reading the features
_PRODUCT, _GRADIENT = 0, 1  # what a fit remembers of its last iteration: g'z, and g for the intercept


class RidgeSolver:
    def __init__(self, design: Design, batch: Batch, terrain: Terrain) -> None:
        self.design, self.batch, self.terrain = design, batch, terrain

    def null(self, fits: np.ndarray) -> np.ndarray:
        states = self.batch.null_states(fits, 1 + self.design.width + len(self.batch.y))
        states[:, 1 + self.design.width :] = states[:, :1]
        return states

    def linear(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        return states[:, 1 + self.design.width :]

    def coefficients(self, state: np.ndarray) -> tuple[float, np.ndarray]:
        return state[0], state[1 : 1 + self.design.width]

    def solve(self, fits: np.ndarray, lambdas: np.ndarray, states: np.ndarray, tolerance: float) -> np.ndarray:
        batch, design = self.batch, self.design
        k, n, width = len(fits), len(batch.y), design.width
        problem = (batch.family.code, batch.y, batch.folds.roles, batch.n_train, fits)
        slopes, curvatures = np.empty((2, k, n), np.float32)
        old_gradients, old_metrics = np.zeros((2, k, width), np.float32)
        directions, memory, sums = np.zeros_like(states), np.zeros((k, 2)), np.empty((k, 2))
        scales = np.empty(0, np.float32)
        # Where only the penalty holds a direction, a small gradient can hide a large error in held-out rows.
        leverage = design.mean_variance / 100 if design.can_interpolate else 0.0
        active = np.arange(k)
        if tolerance <= TIGHT:  # eta is updated, not recomputed, so rounding has crept in along the path
            images = design.image(states[:, 1 : 1 + width].astype(np.float32))
            states[:, 1 + width :] = states[:, :1] + batch.deconfound(fits, images)
        _start(*problem, states, slopes, curvatures, sums)
        for iteration in range(MAX_ITERATIONS):
            if iteration % RESCALE_EVERY == 0:
                scales = design.scales(curvatures, lambdas)
            gradients = design.pull_back(batch.deconfound_adjoint(fits[active], slopes[: len(active)]))
            _add_penalty(gradients, states, lambdas, active)
            steps, metrics, images = design.descend(gradients, scales if len(active) == k else scales[active])
            images = batch.deconfound(fits[active], images)
            count = _advance(
                *problem, lambdas, active, tolerance * batch.unit, leverage, gradients, steps, metrics, images,
                states, directions, old_gradients, old_metrics, memory, slopes, curvatures, sums,
            )  # fmt: skip
            active = active[:count]
            if not count:
                break
        stragglers = np.union1d(active, np.flatnonzero(~np.isfinite(states.sum(axis=1))))
        if len(stragglers):
            states[stragglers] = self._finish(fits[stragglers], lambdas[stragglers], states[stragglers], tolerance)
        return _held_out_losses(*problem, states)

    def _finish(self, fits: np.ndarray, lambdas: np.ndarray, states: np.ndarray, tolerance: float) -> np.ndarray:
        """Solve by damped Newton in float64 what the iteration could not."""
        if not isinstance(self.design, Basis):
            raise ConvergenceError(f"the ridge solver did not converge at lambda {lambdas.max():.3g}")
        newton = PenalisedSolver(Newton(self.design.scores, self.batch))
        starts = np.where(np.isfinite(states).all(axis=1)[:, None], states, self.null(fits))
        solutions = np.ascontiguousarray(starts[:, : 1 + self.design.width])
        newton.solve(fits, lambdas, solutions, tolerance)
        return np.hstack([solutions, newton.linear(fits, solutions)])


def ridge_losses(scores: np.ndarray, batch: Batch, lambdas: np.ndarray) -> np.ndarray:
    """At each falling lambda, the held-out loss of all fits together, for features on their principal axes."""
    solver = RidgeSolver(Basis(batch.residualise(scores)), batch, Terrain(lambdas[0], lambdas[-1], 1, 0))
    fits, losses = np.arange(len(batch.folds.model)), []
    last = solver.null(fits)
    for some in np.array_split(lambdas, min(len(lambdas), -(-len(lambdas) * len(fits) // FITS_AT_ONCE))):
        states = np.tile(last, (len(some), 1))
        found = solver.solve(np.tile(fits, len(some)), some.repeat(len(fits)), states, TIGHT)
        losses.append(found.reshape(len(some), -1).sum(axis=1))
        last = states[-len(fits) :]
    return np.concatenate(losses)


@kernel
def _start(
    code: int, y: np.ndarray, roles: np.ndarray, n_train: np.ndarray, fits: np.ndarray,
    states: np.ndarray, slopes: np.ndarray, curvatures: np.ndarray, sums: np.ndarray,
) -> None:  # fmt: skip
    slope, curvature = np.empty(len(y)), np.empty(len(y))
    for j in range(len(fits)):
        derivatives(code, states[j, -len(y) :], y, roles[fits[j]], 1 / n_train[fits[j]], slope, curvature)
        _keep(slope, curvature, slopes[j], curvatures[j], sums[j])


@kernel
def _keep(
    slope: np.ndarray, curvature: np.ndarray, slopes: np.ndarray, curvatures: np.ndarray, sums: np.ndarray
) -> None:
    for i in range(len(slope)):
        slopes[i], curvatures[i] = slope[i], curvature[i]
    sums[0], sums[1] = total(slope), total(curvature)


@kernel
def _add_penalty(gradients: np.ndarray, states: np.ndarray, lambdas: np.ndarray, active: np.ndarray) -> None:
    for row in range(len(active)):
        gradient, coefficients, lam = gradients[row], states[active[row], 1:], lambdas[active[row]]
        for i in range(len(gradient)):
            gradient[i] += lam * coefficients[i]


@kernel
def _held_out_losses(
    code: int, y: np.ndarray, roles: np.ndarray, n_train: np.ndarray, fits: np.ndarray, states: np.ndarray
) -> np.ndarray:
    losses = np.empty(len(fits))
    for j in range(len(fits)):
        losses[j] = total_loss(code, states[j, -len(y) :], y, roles[fits[j]], HELD_OUT)
    return losses


@kernel
def _advance(
    code: int, y: np.ndarray, roles: np.ndarray, n_train: np.ndarray, fits: np.ndarray, lambdas: np.ndarray,
    active: np.ndarray, tolerance: float, leverage: float,
    gradients: np.ndarray, steps: np.ndarray, metrics: np.ndarray, images: np.ndarray,
    states: np.ndarray, directions: np.ndarray, old_gradients: np.ndarray, old_metrics: np.ndarray,
    memory: np.ndarray, slopes: np.ndarray, curvatures: np.ndarray, sums: np.ndarray,
) -> int:  # fmt: skip
    """Take one step in each active fit. Those that go on move to the front of `active` and `slopes`."""
    n, width, remaining = len(y), gradients.shape[1], 0
    slope, curvature = np.empty(n), np.empty(n)
    for row in range(len(active)):
        j = active[row]
        lam, role, state, direction = lambdas[j], roles[fits[j]], states[j], directions[j]
        gradient, step, metric, image = gradients[row], steps[row], metrics[row], images[row]
        old_gradient, moved_metric = old_gradients[j], old_metrics[j]
        coefficients, moved, eta, moved_eta = state[1:-n], direction[1:-n], state[-n:], direction[-n:]
        tilt, mean_curvature = sums[j, 0], sums[j, 1]
        shift = tilt / mean_curvature

        product, overlap, carried, size = tilt * shift, memory[j, _GRADIENT] * shift, tilt * direction[0], 0.0
        for i in range(width):
            g = np.float64(gradient[i])
            product += g * metric[i]
            overlap += np.float64(old_gradient[i]) * metric[i]
            carried += g * moved_metric[i]
            size += g * g
        if not product > 0:  # at the optimum if this is rounding; otherwise the caller must take over
            state[0] = state[0] if -product <= tolerance * mean_curvature else np.nan
            continue
        blend = max((product - overlap) / memory[j, _PRODUCT], 0.0) if memory[j, _PRODUCT] > 0 else 0.0
        if blend * carried > 0.5 * product:  # Polak-Ribiere would hardly descend, so start afresh
            blend = 0.0
        descent = product - blend * carried
        memory[j, _PRODUCT], memory[j, _GRADIENT] = product, tilt

        direction[0] = blend * direction[0] - shift
        length, cross, bend, reach, drift = 0.0, 0.0, 0.0, 0.0, 0.0
        for i in range(width):
            old_gradient[i] = gradient[i]
            moved[i] = blend * moved[i] - step[i]
            moved_metric[i] = blend * moved_metric[i] - metric[i]
            length += moved[i] * moved_metric[i]
            cross += coefficients[i] * moved_metric[i]
        weights = curvatures[j]
        for i in range(n):
            moved_eta[i] = blend * moved_eta[i] - image[i] - shift
            bend += weights[i] * moved_eta[i] ** 2
        t = descent / (bend + lam * max(length, 0.0))
        for i in range(n):
            reach += (abs(t * moved_eta[i]) > 1) & (role[i] == TRAIN)
            drift += (t * moved_eta[i]) ** 2 / n  # a held-out outlier feels an error that no training row does

        # Newton's step is safe while it moves no row far. Otherwise halve it until it stops short of the minimum.
        change = t
        for _ in range(60):
            for i in range(len(state)):
                state[i] += change * direction[i]
            derivatives(code, eta, y, role, 1 / n_train[fits[j]], slope, curvature)
            if not reach or dot(slope, moved_eta) + lam * (cross + t * length) <= 1e-3 * descent:
                break
            t /= 2
            change = -t

        error = max(max(product, t * descent) / mean_curvature, drift)
        if metrics.ctypes.data != steps.ctypes.data:  # dual coefficients: |g|^2 is c' K c, which we only estimate
            size *= abs(product - tilt * shift) / (abs(dot(gradient, step)) + 1e-300)
        hidden = leverage * size / lam**2
        _keep(slope, curvature, slopes[remaining], curvatures[j], sums[j])
        if error > tolerance or hidden > tolerance or reach:
            active[remaining] = j
            remaining += 1
    return remaining
