"""The part of a conjugate-gradient iteration that each fit does alone, between two products with the view.

Shapes use k fits, n rows, f free columns and w coefficients. docs/derivations.md has the symbols.
"""

from typing import NamedTuple

import numpy as np

from mvdask.glm.compiled import (
    CompiledObjective,
    coupled,
    coupling_at,
    derivatives,
    held_out_loss,
    row_vectors,
    training_weights,
)
from mvdask.glm.solvers.designs import Preconditioned
from mvdask.glm.solvers.warm_starts import Settings
from mvdask.linalg.kernels import dot, kernel, subroutine

MAX_HALVINGS = 60
LEAST_SHARE = 1e-5  # of a float32 bound on the curvature, that is more than its rounding


class Descent(NamedTuple):
    """Where the fits of one solve stand, and what each remembers of its last iteration."""

    fits: np.ndarray  # (k,)
    lambdas: np.ndarray  # (k,)
    free_columns: np.ndarray  # (f, n)
    states: np.ndarray  # (k, f + w + n)
    directions: np.ndarray  # (k, f + w + n), laid out as the states are
    direction_metrics: np.ndarray  # (k, w), M d
    slopes: np.ndarray  # (k, n), the loss's gradient on each row; only for the active fits, in their order
    curvatures: np.ndarray  # (k, n)
    free_gradients: np.ndarray  # (k, f)
    free_curvatures: np.ndarray  # (k, f)
    last_gradients: np.ndarray  # (k, w)
    last_free_gradients: np.ndarray  # (k, f)
    last_products: np.ndarray  # (k,), g' z

    @staticmethod
    def starting(settings: Settings, states: np.ndarray, free_columns: np.ndarray, width: int) -> "Descent":
        k = len(states)
        n_free, n = free_columns.shape
        return Descent(
            settings.fits,
            settings.lambdas,
            free_columns,
            states,
            directions=np.zeros_like(states),
            direction_metrics=np.zeros((k, width), np.float32),
            slopes=np.empty((k, n), np.float32),
            curvatures=np.empty((k, n), np.float32),
            free_gradients=np.empty((k, n_free)),
            free_curvatures=np.empty((k, n_free)),
            last_gradients=np.zeros((k, width), np.float32),
            last_free_gradients=np.zeros((k, n_free)),
            last_products=np.zeros(k),
        )


class Stopping(NamedTuple):
    tolerance: float
    reach: float  # the most that a row may move in a step that is safe: one unit of the linear predictor
    leverage: float  # how far a held-out row lies along the directions that only the penalty holds, squared
    is_dual: bool
    is_careful: bool  # whether steps allow for the coupling of a loss that is not separable


@subroutine
def _keep_derivatives(descent: Descent, j: int, place: int, slope: np.ndarray, curvature: np.ndarray) -> None:
    """Keep fit j's derivatives, each (n,), for the next product, with its slope in row `place`."""
    for i in range(len(slope)):
        descent.slopes[place, i] = slope[i]
        descent.curvatures[j, i] = curvature[i]
    for a in range(len(descent.free_columns)):
        gradient = 0.0
        squares = 1e-300
        for i in range(len(slope)):
            gradient += descent.free_columns[a, i] * slope[i]
            squares += descent.free_columns[a, i] ** 2 * curvature[i]
        descent.free_gradients[j, a] = gradient
        descent.free_curvatures[j, a] = squares


@kernel
def start(objective: CompiledObjective, descent: Descent) -> None:
    """Take each fit's derivatives at its starting state."""
    n = len(objective.y)
    weights, _, slope, curvature = row_vectors(n)
    for j in range(len(descent.fits)):
        training_weights(objective, descent.fits[j], weights)
        derivatives(objective, descent.states[j, -n:], weights, slope, curvature)
        _keep_derivatives(descent, j, j, slope, curvature)


@kernel
def add_penalty(descent: Descent, active: np.ndarray, gradients: np.ndarray) -> None:
    """Add lambda times the coefficients to `gradients`, (active fits, w)."""
    for row in range(len(active)):
        gradient = gradients[row]
        coefficients = descent.states[active[row], len(descent.free_columns) :]
        lam = descent.lambdas[active[row]]
        for i in range(len(gradient)):
            gradient[i] += lam * coefficients[i]


@kernel
def held_out_losses(objective: CompiledObjective, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Of states, (k, any), that end with their linear predictor."""
    losses = np.empty(len(fits))
    for j in range(len(fits)):
        losses[j] = held_out_loss(objective, fits[j], states[j, -len(objective.y) :])
    return losses


@subroutine
def _inner_products(
    descent: Descent, j: int, gradient: np.ndarray, metric: np.ndarray
) -> tuple[float, float, float, float]:
    """Fit j's g' z over the free columns; and over all columns its g' z, the last g times z, and g' d."""
    free_product = 0.0
    overlap = 0.0
    carried = 0.0
    for a in range(len(descent.free_columns)):
        step = descent.free_gradients[j, a] / descent.free_curvatures[j, a]
        free_product += descent.free_gradients[j, a] * step
        overlap += descent.last_free_gradients[j, a] * step
        carried += descent.free_gradients[j, a] * descent.directions[j, a]
    product = free_product
    for i in range(len(gradient)):
        product += np.float64(gradient[i]) * metric[i]
        overlap += np.float64(descent.last_gradients[j, i]) * metric[i]
        carried += np.float64(gradient[i]) * descent.direction_metrics[j, i]
    return free_product, product, overlap, carried


@subroutine
def _turn(descent: Descent, j: int, beta: float, steps: Preconditioned, row: int) -> tuple[float, float, float]:
    """Set fit j's direction to d = beta * d - z. Returns d' M d, c' M d and the loss's curvature along d."""
    n_free, n = descent.free_columns.shape
    coefficients = descent.states[j, n_free:-n]
    direction = descent.directions[j, n_free:-n]
    metric = descent.direction_metrics[j]
    squared_norm = 0.0
    cross = 0.0
    for i in range(len(direction)):
        direction[i] = beta * direction[i] - steps.steps[row, i]
        metric[i] = beta * metric[i] - steps.metrics[row, i]
        squared_norm += direction[i] * metric[i]
        cross += coefficients[i] * metric[i]
    effect = descent.directions[j, -n:]
    for i in range(n):
        effect[i] = beta * effect[i] - steps.effects[row, i]
    for a in range(n_free):
        step = descent.free_gradients[j, a] / descent.free_curvatures[j, a]
        descent.directions[j, a] = beta * descent.directions[j, a] - step
        for i in range(n):
            effect[i] -= step * descent.free_columns[a, i]
    curvature = 0.0
    for i in range(n):
        curvature += descent.curvatures[j, i] * effect[i] ** 2
    return squared_norm, cross, curvature


@subroutine
def _coupled_curvature(
    objective: CompiledObjective, descent: Descent, j: int, weights: np.ndarray, bound: float, is_careful: bool
) -> float:
    """A closer bound on the curvature along fit j's direction, or if `is_careful` the curvature itself."""
    n = len(weights)
    effect = descent.directions[j, -n:]
    along = bound
    if not objective.has_intercept:
        along -= dot(effect, descent.curvatures[j]) ** 2 / descent.free_curvatures[j, 0]
    if is_careful:
        coupling = coupling_at(objective, descent.states[j, -n:], weights)
        along -= dot(effect, coupled(coupling, effect.reshape(1, n))[0])
    return max(along, LEAST_SHARE * bound)


@kernel
def advance(
    objective: CompiledObjective,
    descent: Descent,
    active: np.ndarray,
    gradients: np.ndarray,
    steps: Preconditioned,
    stopping: Stopping,
) -> int:
    """Take one step in each active fit. Those that go on move to the front of `active`; returns how many do.

    `gradients` and `steps` have a row for each active fit.
    """
    n = len(objective.y)
    weights, _, slope, curvature = row_vectors(n)
    remaining = 0
    for row in range(len(active)):
        j = active[row]
        lam = descent.lambdas[j]
        state = descent.states[j]
        gradient = gradients[row]
        mean_curvature = descent.free_curvatures[j, 0]
        free_product, product, overlap, carried = _inner_products(descent, j, gradient, steps.metrics[row])
        if not product > 0:  # at the optimum if this is rounding; otherwise the caller must take over
            state[0] = state[0] if -product <= stopping.tolerance * mean_curvature else np.nan
            continue

        # Polak and Ribiere's beta, unless the direction would then hardly descend.
        beta = max((product - overlap) / descent.last_products[j], 0.0) if descent.last_products[j] > 0 else 0.0
        if beta * carried > 0.5 * product:
            beta = 0.0
        rate = product - beta * carried
        squared_gradient = _remember(descent, j, gradient, product)
        squared_norm, cross, along = _turn(descent, j, beta, steps, row)

        # Newton's step is safe while it moves no row far. Otherwise halve it until it stops short of the minimum.
        direction = descent.directions[j]
        effect = direction[-n:]
        training_weights(objective, descent.fits[j], weights)
        if not objective.separable:
            along = _coupled_curvature(objective, descent, j, weights, along, stopping.is_careful)
        t = rate / (along + lam * max(squared_norm, 0.0))
        far = 0
        drift = 0.0  # a held-out outlier feels an error that no training row does
        for i in range(n):
            far += (abs(t * effect[i]) > stopping.reach) & (weights[i] > 0)
            drift += (t * effect[i]) ** 2 / n
        change = t
        for _ in range(MAX_HALVINGS):
            for i in range(len(state)):
                state[i] += change * direction[i]
            derivatives(objective, state[-n:], weights, slope, curvature)
            if not far or dot(slope, effect) + lam * (cross + t * squared_norm) <= 1e-3 * rate:
                break
            t /= 2
            change = -t

        if stopping.is_dual:  # the features' squared gradient is g' K g, which z' K g only estimates
            squared_gradient *= abs(product - free_product) / (abs(dot(gradient, steps.steps[row])) + 1e-300)
        hidden = stopping.leverage * squared_gradient / lam**2
        error = max(max(product, t * rate) / mean_curvature, drift, hidden)
        _keep_derivatives(descent, j, remaining, slope, curvature)
        if error > stopping.tolerance or far:
            active[remaining] = j
            remaining += 1
    return remaining


@subroutine
def _remember(descent: Descent, j: int, gradient: np.ndarray, product: float) -> float:
    """Keep fit j's gradient, (w,), and its g' z for the next iteration. Returns the gradient's squared norm."""
    descent.last_products[j] = product
    for a in range(len(descent.free_columns)):
        descent.last_free_gradients[j, a] = descent.free_gradients[j, a]
    squared_norm = 0.0
    for i in range(len(gradient)):
        descent.last_gradients[j, i] = gradient[i]
        squared_norm += np.float64(gradient[i]) ** 2
    return squared_norm
