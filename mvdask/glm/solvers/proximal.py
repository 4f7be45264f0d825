"""Any penalty on a tall view, by the passes of `streaming.py` and proximal quasi-Newton steps.

A fit's Hessian is modelled as curvature * F F'. F starts as a square root of X'X / n, and each step of the fit's
history corrects it by rank one (BFGS in product form). So the quadratic model is a least-squares problem on about as
many rows as features, whatever the cohort's size, and `sparse_descent` solves it.
"""

from collections.abc import Callable

import numpy as np

from mvdask.glm.batch import LOOSE, Solver
from mvdask.glm.penalty import Penalty
from mvdask.glm.solvers.penalised import PenalisedSolver
from mvdask.glm.solvers.streaming import Iterate, Passes, StreamingSolver
from mvdask.glm.solvers.working_set.descent import LANES, newton_step
from mvdask.linalg.kernels import kernel

LEAST_EIGENVALUE = 1e-6  # of the correlations, below which their float32 sums are rounding
FORCING = 1e-4  # a pass costs far more than a model, so each model is solved closely


class ProximalPasses:
    """A `Minimiser`."""

    def __init__(self, passes: Passes) -> None:
        self.passes, self.batch, self.width, self.linear = passes, passes.batch, passes.width, passes.linear
        spreads = np.sqrt(np.maximum(np.diag(passes.covariances), 0))
        spreads[spreads == 0] = spreads.max() or 1
        eigenvalues, axes = np.linalg.eigh(passes.covariances / np.outer(spreads, spreads))
        self.root = np.zeros((self.width, LANES * (self.width // LANES + 1)), np.float32)
        self.root[0, 0] = 1
        self.root[1:, 1 : self.width] = spreads[:, None] * axes * np.sqrt(np.maximum(eigenvalues, LEAST_EIGENVALUE))

    def moments(self, multipliers: np.ndarray) -> np.ndarray:
        return self.passes.moments * np.outer(multipliers, multipliers)

    def gradients(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        return self.passes.evaluate(fits, states)[2]

    def minimise(
        self, fits: np.ndarray, l1: np.ndarray, l2: np.ndarray, positive: np.ndarray, states: np.ndarray,
        tolerance: float,
    ) -> np.ndarray:  # fmt: skip
        def propose(at: Iterate, enough: float) -> np.ndarray:
            _proximal_steps(self.root, positive, enough, *at, steps := np.empty_like(at.states))
            return steps

        return self.passes.descend(fits, l1, l2, states, tolerance, propose)


def tall_solver(passes: Passes, penalty: Penalty) -> Solver:
    if penalty.is_plain_ridge:
        return StreamingSolver(passes)
    return PenalisedSolver.of(ProximalPasses(passes), penalty, penalty.weights)


def walk_together(
    minimiser: ProximalPasses,
    weights: np.ndarray,
    ratios: np.ndarray,
    lambdas: np.ndarray,
    report: Callable[[], object],
) -> tuple[np.ndarray, np.ndarray]:
    """Walk every fit down each mixing value's row of `lambdas`, sharing the passes.

    For each mixing value and lambda, returns the held-out loss summed over the fits, and the state of fit 0.
    """
    batch, count = minimiser.batch, len(minimiser.batch.folds.model)
    fits, mixing = np.tile(np.arange(count), len(ratios)), ratios.repeat(count)[:, None]
    states = before = batch.null_states(fits, minimiser.width)
    gaps = np.diff(np.log(lambdas[0]))  # the same in every row
    losses, solutions = np.empty(lambdas.shape), np.empty((*lambdas.shape, minimiser.width))
    for k, column in enumerate(lambdas.T):
        guess = states + (min(gaps[k - 1] / gaps[k - 2], 1) if k > 1 else 0) * (states - before)
        before, states = states, np.where(guess * states > 0, guess, 0)
        strength, free = np.outer(column.repeat(count), np.r_[0, weights]), np.zeros(minimiser.width, bool)
        found = minimiser.minimise(fits, strength * mixing, strength * (1 - mixing), free, states, LOOSE / 10)
        losses[:, k], solutions[:, k] = found.reshape(-1, count).sum(axis=1), states[::count]
        report()
    return losses, solutions


@kernel
def _proximal_steps(
    root: np.ndarray, positive: np.ndarray, tolerance: float, states: np.ndarray, gradients: np.ndarray,
    curvatures: np.ndarray, l1: np.ndarray, l2: np.ndarray, moves: np.ndarray, changes: np.ndarray, steps: np.ndarray,
) -> None:  # fmt: skip
    m, n = root.shape
    design, slope, curvature, unused = np.empty((m, n), np.float32), np.empty(n), np.empty(n), np.empty(n)
    for j in range(len(states)):
        for a in range(m):
            for i in range(n):
                design[a, i] = root[a, i]
        for h in range(len(moves)):
            _correct(design, moves[h, j], changes[h, j], curvatures[j])
        # The spare last row has a slope but no curvature, and so carries the gradient.
        for i in range(n):
            slope[i], curvature[i] = i == n - 1, curvatures[j] * (i < n - 1)
        for a in range(m):
            design[a, n - 1] = gradients[j, a]
        enough = tolerance * curvatures[j]
        newton_step(design, slope, curvature, states[j], l1[j], l2[j], positive, FORCING, enough, steps[j], unused)


@kernel
def _correct(root: np.ndarray, move: np.ndarray, change: np.ndarray, curvature: float) -> None:
    """With v = F's and c = sqrt(y's / v'v), F + (y - c F v) v' / (c v'v) is a root of the BFGS update for (s, y)."""
    m, n = root.shape
    image, bend, length = np.empty(n, np.float32), 0.0, 0.0
    for i in range(n):
        image[i] = 0
    for a in range(m):
        bend += move[a] * change[a] / curvature
        for i in range(n):
            image[i] += np.float32(move[a]) * root[a, i]
    for i in range(n):
        length += np.float64(image[i]) ** 2
    if not (bend > 0 and length > 0):  # a step that was not taken, or that rounding swamped
        return
    stretch = np.sqrt(bend / length)
    for a in range(m):
        product = np.float32(0)
        for i in range(n):
            product += root[a, i] * image[i]
        multiple = np.float32((change[a] / curvature - stretch * product) / (stretch * length))
        for i in range(n):
            root[a, i] += multiple * image[i]
