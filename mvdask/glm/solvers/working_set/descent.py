"""One segment of one elastic-net path, by proximal Newton on a working set of features held in memory.

Steps are found in float32 and added up in float64, so each corrects the rounding of the last. Shapes use m
coefficients, k lambdas and n rows, with their padding.
"""

from typing import NamedTuple

import numpy as np

from mvdask.glm.compiled import CompiledObjective, derivatives, held_out_loss, row_vectors, training_weights
from mvdask.glm.solvers.line_search import LEAST_CURVATURE, combine, step_length
from mvdask.glm.solvers.penalised import Penalties
from mvdask.glm.solvers.working_set.quadratic import Accuracy, newton_step
from mvdask.linalg.kernels import kernel, total

MAX_STEPS = 50
FORCING = 2e-2


class Path(NamedTuple):
    """A fit's solutions at falling lambdas. The first row is where it starts."""

    fit: int
    lambdas: np.ndarray  # (k,)
    coefficients: np.ndarray  # (k, m)
    slopes: np.ndarray  # (k, n), of the loss on each row
    losses: np.ndarray  # (k,), held out


@kernel
def follow(
    objective: CompiledObjective,
    design: np.ndarray,
    unit_penalties: Penalties,
    path: Path,
    first: int,
    tolerance: float,
) -> int:
    """Solve the rows of `path` from `first` on. Returns the first row that did not converge, or k.

    `design` is (m, n) in float32, and `unit_penalties` are those at lambda 1.
    """
    m, n = design.shape
    weights, eta, slope, curvature = row_vectors(n)
    training_weights(objective, path.fit, weights)
    penalties = Penalties(np.empty(m), np.empty(m), unit_penalties.positive)
    step = np.empty(m)
    eta_step = np.empty(n)
    for k in range(first, len(path.lambdas)):
        for a in range(m):
            penalties.l1[a] = path.lambdas[k] * unit_penalties.l1[a]
            penalties.l2[a] = path.lambdas[k] * unit_penalties.l2[a]
        b = _extrapolated(path, k, k > first)
        combine(design, b, eta)
        converged = False
        for _ in range(MAX_STEPS):
            derivatives(objective, eta, weights, slope, curvature)
            enough = tolerance * max(total(curvature), LEAST_CURVATURE)
            gain = newton_step(design, (slope, curvature), b, penalties, Accuracy(FORCING, enough), (step, eta_step))
            t = step_length(objective, weights, penalties, (b, eta), (step, eta_step))
            if not t * gain >= 0:
                break
            for a in range(m):
                b[a] += t * step[a]
            for i in range(n):
                eta[i] += t * eta_step[i]
            if gain <= enough:
                converged = True
                break
        if not converged:
            return k
        derivatives(objective, eta, weights, path.slopes[k], curvature)
        path.losses[k] = held_out_loss(objective, path.fit, eta)
    return len(path.lambdas)


@kernel
def _extrapolated(path: Path, k: int, has_two: bool) -> np.ndarray:
    """Start row k on the line through the last two solutions, with zero for a coefficient that would change sign."""
    lambdas = path.lambdas
    last = path.coefficients[k - 1]
    before = path.coefficients[k - 2 if has_two else k - 1]
    reach = min(np.log(lambdas[k - 1] / lambdas[k]) / np.log(lambdas[k - 2] / lambdas[k - 1]), 1.0) if has_two else 0.0
    b = path.coefficients[k]
    for a in range(len(b)):
        guess = last[a] + reach * (last[a] - before[a])
        b[a] = guess if guess * last[a] > 0 else 0.0
    return b
