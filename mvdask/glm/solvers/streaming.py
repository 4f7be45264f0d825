"""GLMs on views with far more subjects than features, by passes over the rows.

Nothing the size of the cohort is kept between passes. With so many rows, every fit's Hessian is close to
curvature * X'X / n plus the penalty's, so limited-memory BFGS started from that needs about four passes a lambda.
A state is [intercept, covariates, features].
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mvdask.errors import ConvergenceError
from mvdask.glm.objective import Objective
from mvdask.glm.solvers.line_search import LEAST_CURVATURE
from mvdask.glm.solvers.penalised import Penalties
from mvdask.glm.solvers.protocol import TIGHT, PathRange, Solution, fits_of
from mvdask.glm.solvers.row_sums import CURVATURE, GRADIENT, LOSS
from mvdask.glm.solvers.warm_starts import Settings, WarmStartedSolver

MAX_PASSES = 400
HISTORY = 12
# Fits aim below their tolerance, for some extra passes, since float32 may not get there. A loss is taken before the
# last step; and a fit that lacks a rare feature's few carriers is far flatter along it than its model, hiding an error.
MARGIN = 0.1
FINAL_MARGIN = 1e-4
MAX_EXTRA_PASSES = 12


class Rows(Protocol):
    """The covariates, the scaled features and the confounds, side by side, wherever their rows are kept."""

    def moments(self) -> np.ndarray:
        """X'WX, for the covariates and the features."""

    def confound_sums(self) -> np.ndarray:
        """`row_sums.confound_sums`, added up over all rows."""

    def loss_sums(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        """`row_sums.loss_sums`, added up over all rows."""

    def linear(self, states: np.ndarray) -> np.ndarray:
        """The linear predictors, (k, rows), of states with an intercept and a coefficient for every column."""


class Evaluated(NamedTuple):
    """What one pass finds for k fits."""

    losses: np.ndarray  # (k,), held out
    curvatures: np.ndarray  # (k,), the mean over the training rows
    gradients: np.ndarray  # (k, width), of the mean loss


class SecondMoments(NamedTuple):
    features: np.ndarray  # X'WX, for the relative weights
    covariances: np.ndarray  # of the covariates and then the features, without the confounds


class Iterate(NamedTuple):
    """Where k fits stand. Gradients are of the loss alone."""

    states: np.ndarray  # (k, width)
    gradients: np.ndarray  # (k, width)
    curvatures: np.ndarray  # (k,)
    moves: np.ndarray  # (steps, k, width), oldest first; zero where a fit did not move
    changes: np.ndarray  # of the gradient, over those


# The step to the minimum of each fit's quadratic model, to within a tolerance.
Proposer = Callable[[Iterate, Penalties, float], np.ndarray]


class Passes:
    """An objective on streamed rows, and a line search on it along whatever steps a caller proposes."""

    def __init__(self, rows: Rows, objective: Objective, n_features: int) -> None:
        self.rows = rows
        self.objective = objective
        self.width = objective.n_free + n_features
        self._slopes = None  # each fit's regression of the columns on the confounds: (fits, confounds, width - 1)
        if objective.confounds is not None:
            sums = rows.confound_sums()
            self._confound_sums = sums[0].copy()
            self._slopes = objective.confound_regression.inverses @ sums
            self._slopes[:, :, : objective.n_free - 1] = 0  # covariates keep their confounds

    def moments(self) -> SecondMoments:
        """They take a pass, and room for the square of the columns."""
        products = self.rows.moments()
        features = slice(self.objective.n_free - 1, None)
        weight = self.objective.target.weight_or_ones
        adjusted = products
        confounds = self.objective.confounds
        if self._slopes is not None and confounds is not None:
            slopes = self._slopes[0]
            shared = self._confound_sums.T @ slopes
            adjusted = products - shared - shared.T + slopes.T @ ((confounds.T * weight) @ confounds) @ slopes
        return SecondMoments(products[features, features] / weight.mean(), adjusted / weight.sum())

    def linear(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        return self.rows.linear(self._with_confounds(fits, states))

    def evaluate(self, fits: np.ndarray, states: np.ndarray) -> Evaluated:
        sums = self.rows.loss_sums(fits, self._with_confounds(fits, states))
        means = sums / self.objective.n_train[fits, None]
        gradients = means[:, GRADIENT : GRADIENT + self.width].copy()
        if self._slopes is not None:
            gradients[:, 1:] -= np.einsum("kqp,kq->kp", self._slopes[fits], means[:, GRADIENT + self.width :])
        return Evaluated(sums[:, LOSS].copy(), means[:, CURVATURE].copy(), gradients)

    def descend(
        self, fits: np.ndarray, penalties: Penalties, states: np.ndarray, tolerance: float, propose: Proposer
    ) -> np.ndarray:
        """As `Minimiser.minimise`."""
        now = self.evaluate(fits, states)
        enough = tolerance * self.objective.unit
        aim = enough * (FINAL_MARGIN if tolerance < TIGHT else MARGIN)
        extra_passes = np.zeros(len(fits), int)
        lengths = np.ones(len(fits))
        history = np.zeros((2, 0, *states.shape))
        active = np.arange(len(fits))
        for _ in range(MAX_PASSES):
            at = Iterate(states[active], now.gradients[active], now.curvatures[active], *history)
            own = Penalties(penalties.l1[active], penalties.l2[active], penalties.positive)
            steps = propose(at, own, aim)
            gains = _predicted_gains(at, own, steps)
            errors = np.abs(gains) / np.maximum(at.curvatures, LEAST_CURVATURE)
            extra_passes[active] += errors <= enough
            going = ~(errors <= aim) & (extra_passes[active] <= MAX_EXTRA_PASSES)
            states[active[~going]] += steps[~going]  # it costs no pass, and makes the zeros exact
            active = active[going]
            if not len(active):
                return now.losses

            moves = lengths[active, None] * steps[going]
            trial = self.evaluate(fits[active], states[active] + moves)
            changes = trial.gradients - now.gradients[active]
            # By the trapezoid rule, the objective fell unless the slope is now steeply uphill.
            fell = np.sum((changes + own.l2[going] * moves) * steps[going], axis=1) <= 1.5 * gains[going]
            lengths[active] = np.where(fell, np.minimum(2 * lengths[active], 1), lengths[active] / 4)
            states[active[fell]] += moves[fell]
            for kept, found in zip(now, trial):
                kept[active[fell]] = found[fell]
            latest = np.where(fell[:, None], [moves, changes], 0)[:, None]
            history = np.ascontiguousarray(np.concatenate([history[:, 1 - HISTORY :, going], latest], axis=1))
        raise ConvergenceError(f"the solver did not converge in {MAX_PASSES} passes over the subjects")

    def _with_confounds(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        if self._slopes is None:
            return states
        return np.hstack([states, -np.einsum("kqp,kp->kq", self._slopes[fits], states[:, 1:])])


def _predicted_gains(at: Iterate, penalties: Penalties, steps: np.ndarray) -> np.ndarray:
    """How far each objective would fall over its step, if its smooth part were linear."""
    smooth = (at.gradients + penalties.l2 * at.states) * steps
    return -np.sum(smooth + penalties.l1 * (np.abs(at.states + steps) - np.abs(at.states)), axis=1)


class StreamingRidgeSolver(WarmStartedSolver):
    """Plain ridge, whose starting Hessians all have the axes of X'X."""

    def __init__(self, passes: Passes, moments: SecondMoments) -> None:
        super().__init__(passes.objective)
        self.passes = passes
        self._moments = moments
        n_covariates = self.objective.n_free - 1
        eigenvalues, self._axes = np.linalg.eigh(moments.covariances[n_covariates:, n_covariates:])
        self._variances = np.maximum(eigenvalues, 0)
        self._free_variances = np.r_[1, moments.covariances.diagonal()[:n_covariates] + 1e-300]

    def path_range(self, l1_ratio: float) -> PathRange:
        moments = self._moments.features
        return PathRange.of_ridge(self.objective, np.trace(moments), float(np.linalg.norm(moments)), len(moments))

    def null_states(self, fits: np.ndarray) -> np.ndarray:
        return self.objective.null_states(fits, self.passes.width)

    def linear(self, solutions: Sequence[Solution]) -> np.ndarray:
        return self.passes.linear(fits_of(solutions), self.states_of(solutions))

    def coefficients(self, solutions: Sequence[Solution]) -> np.ndarray:
        return self.states_of(solutions)

    def minimise(self, settings: Settings, states: np.ndarray, tolerance: float) -> np.ndarray:
        l2 = np.outer(settings.lambdas, np.arange(self.passes.width) >= self.objective.n_free)
        penalties = Penalties(np.zeros_like(l2), l2, np.zeros(self.passes.width, bool))
        return self.passes.descend(settings.fits, penalties, states, tolerance, self._lbfgs_steps)

    def _lbfgs_steps(self, at: Iterate, penalties: Penalties, tolerance: float) -> np.ndarray:
        n_free = self.objective.n_free
        curvatures = at.curvatures[:, None]

        def initial(vector: np.ndarray) -> np.ndarray:
            free = vector[:, :n_free] / (curvatures * self._free_variances)
            diagonal = curvatures * self._variances + penalties.l2[:, n_free:]
            return np.hstack([free, (vector[:, n_free:] @ self._axes / diagonal) @ self._axes.T])

        gradients = at.gradients + penalties.l2 * at.states
        return -lbfgs_product(gradients, at.moves, at.changes + penalties.l2 * at.moves, initial)


def lbfgs_product(
    vector: np.ndarray, moves: np.ndarray, changes: np.ndarray, initial: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Each fit's inverse Hessian times its row of `vector`, (k, width), by the two-loop recursion.

    `initial` is that product before any update. `moves` and the gradient's `changes` are (steps, k, width).
    """
    curvatures = np.vecdot(moves, changes)[..., None]
    rho = np.divide(1, curvatures, out=np.zeros_like(curvatures), where=curvatures > 0)
    alpha = np.empty_like(curvatures)
    for h in reversed(range(len(moves))):
        alpha[h] = rho[h] * np.vecdot(moves[h], vector)[:, None]
        vector = vector - alpha[h] * changes[h]
    vector = initial(vector)
    for h in range(len(moves)):
        vector += (alpha[h] - rho[h] * np.vecdot(changes[h], vector)[:, None]) * moves[h]
    return vector
