"""Any penalty on a tall view, by the passes of `streaming.py` and proximal quasi-Newton steps.

A fit's Hessian is modelled as curvature * F F'. F starts as a square root of X'X / n, and each step of the fit's
history corrects it by rank one (BFGS in product form). So the quadratic model is a least-squares problem on about as
many rows as features, whatever the cohort's size, and coordinate descent solves it.
"""

import numpy as np

from mvdask.glm.compiled import NO_COUPLING, Coupling
from mvdask.glm.shrinkage import Shrinkage
from mvdask.glm.solvers.penalised import PenalisedSolver, Penalties
from mvdask.glm.solvers.protocol import Solver
from mvdask.glm.solvers.streaming import Iterate, Passes, SecondMoments, StreamingRidgeSolver
from mvdask.glm.solvers.working_set.columns import Design
from mvdask.glm.solvers.working_set.quadratic import LANES, Accuracy, minimise, model_at
from mvdask.linalg.kernels import kernel, read_only, subroutine

LEAST_EIGENVALUE = 1e-6  # of the correlations, below which their float32 sums are rounding
FORCING = 1e-4  # a pass costs far more than a model, so each model is solved closely


def tall_solver(passes: Passes, moments: SecondMoments, shrinkage: Shrinkage) -> Solver:
    if shrinkage.is_plain_ridge:
        return StreamingRidgeSolver(passes, moments)
    return PenalisedSolver(ProximalPasses(passes, moments), shrinkage)


class ProximalPasses:
    """A `Minimiser`."""

    def __init__(self, passes: Passes, moments: SecondMoments) -> None:
        self.passes = passes
        self._feature_moments = moments.features
        self.objective = passes.objective
        self.width = passes.width
        spreads = np.sqrt(np.maximum(np.diag(moments.covariances), 0))
        spreads[spreads == 0] = spreads.max() or 1
        eigenvalues, axes = np.linalg.eigh(moments.covariances / np.outer(spreads, spreads))
        self._root = np.zeros((self.width, LANES * (self.width // LANES + 1)), np.float32)
        self._root[0, 0] = 1
        self._root[1:, 1 : self.width] = spreads[:, None] * axes * np.sqrt(np.maximum(eigenvalues, LEAST_EIGENVALUE))

    def moments(self, multipliers: np.ndarray) -> np.ndarray:
        return self._feature_moments * np.outer(multipliers, multipliers)

    def gradients(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        return self.passes.evaluate(fits, states).gradients

    def linear(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        return self.passes.linear(fits, states)

    def minimise(self, fits: np.ndarray, penalties: Penalties, states: np.ndarray, tolerance: float) -> np.ndarray:
        return self.passes.descend(fits, penalties, states, tolerance, self._propose)

    def _propose(self, at: Iterate, penalties: Penalties, tolerance: float) -> np.ndarray:
        room = np.empty_like(self._root)
        design = Design(read_only(room), np.arange(self.width))
        return _proximal_steps((self._root, room), design, at, penalties, tolerance, NO_COUPLING)


@kernel
def _proximal_steps(
    roots: tuple[np.ndarray, np.ndarray],
    design: Design,
    at: Iterate,
    penalties: Penalties,
    tolerance: float,
    coupling: Coupling,
) -> np.ndarray:
    """Each fit's step, as (k, width).

    `roots` holds the starting F, (width, n), whose last column is spare, and room for a fit's own. `design` reads that.
    """
    start, root = roots
    width, n = root.shape
    steps = np.empty(at.states.shape)
    slope = np.empty(n)
    curvature = np.empty(n)
    for j in range(len(steps)):
        for a in range(width):
            for i in range(n):
                root[a, i] = start[a, i]
        for h in range(len(at.moves)):
            _bfgs_update(root, at.moves[h, j], at.changes[h, j], at.curvatures[j])
        # The spare last row has a slope but no curvature, and so carries the gradient.
        for i in range(n):
            slope[i] = i == n - 1
            curvature[i] = at.curvatures[j] * (i < n - 1)
        for a in range(width):
            root[a, n - 1] = at.gradients[j, a]
        own = Penalties(penalties.l1[j], penalties.l2[j], penalties.positive)
        model = model_at(design, (slope, curvature, coupling), at.states[j], own, True)
        minimise(model, own, Accuracy(FORCING, tolerance * at.curvatures[j]))
        for a in range(width):
            steps[j, a] = model.target[a] - at.states[j, a]
    return steps


@subroutine
def _bfgs_update(root: np.ndarray, move: np.ndarray, change: np.ndarray, curvature: float) -> None:
    """With v = F's and c = sqrt(y's / v'v), F + (y - c F v) v' / (c v'v) is a root of the BFGS update for (s, y).

    Shapes: `root` (width, n); the move s and the gradient's change y (width,).
    """
    width, n = root.shape
    v = np.zeros(n, np.float32)
    observed = 0.0
    for a in range(width):
        observed += move[a] * change[a] / curvature
        for i in range(n):
            v[i] += np.float32(move[a]) * root[a, i]
    modelled = 0.0
    for i in range(n):
        modelled += np.float64(v[i]) ** 2
    if not (observed > 0 and modelled > 0):  # a step that was not taken, or that rounding swamped
        return
    c = np.sqrt(observed / modelled)
    for a in range(width):
        product = np.float32(0)
        for i in range(n):
            product += root[a, i] * v[i]
        multiple = np.float32((change[a] / curvature - c * product) / (c * modelled))
        for i in range(n):
            root[a, i] += multiple * v[i]
