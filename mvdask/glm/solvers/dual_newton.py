"""Ridge GLMs from float64 products with the Gram, for what conjugate gradients in float32 cannot solve.

Each Newton step solves (S K S + lambda I) v + S F e = -(g + lambda a) / S, with F' S v = 0, on a fit's training rows.
There a holds the dual coefficients, g the loss's gradient, S the roots of its curvature and F the free columns. The
step is S v in a, and e in the free coefficients. Unlike the fast solver's, this preconditioner follows each row's own
curvature. A state is [intercept, covariates, a, linear predictor].
"""

from collections.abc import Sequence

import numpy as np
import scipy.linalg

from mvdask.errors import ConvergenceError
from mvdask.glm.compiled import coupled, coupling_at, derivatives, training_weights
from mvdask.glm.objective import Objective
from mvdask.glm.solvers.cg_step import held_out_losses
from mvdask.glm.solvers.designs import SKETCH_RANK, GramOperator
from mvdask.glm.solvers.line_search import LEAST_CURVATURE, step_length
from mvdask.glm.solvers.penalised import Penalties
from mvdask.glm.solvers.protocol import PathRange, Solution, fits_of
from mvdask.glm.solvers.warm_starts import RidgePathSolver, Settings

MAX_STEPS = 100
MAX_COUPLED_STEPS = 500  # where the curvature is only a bound
MAX_CONJUGATE_STEPS = 2000
MOST_OVERSHOOT = 100  # of a step in the duals, over the size that they have at the optimum
FORCING = 1e-3  # the squared error that a Newton step may keep, as a share of its own squared size


class DualNewtonSolver(RidgePathSolver):
    def __init__(self, gram: GramOperator, objective: Objective, path_range: PathRange) -> None:
        super().__init__(objective, path_range, objective.n_rows)
        self.gram = gram
        self.factor = _nystrom_factor(gram)
        self.rest = np.maximum(gram.diagonal - np.sum(self.factor**2, axis=0), 0)
        self._compiled = objective.compiled()
        self._dual = slice(objective.n_free, objective.n_free + objective.n_rows)

    def coefficients(self, solutions: Sequence[Solution]) -> np.ndarray:
        states = self.states_of(solutions)
        duals = self.objective.confound_regression.remove_adjoint(fits_of(solutions), states[:, self._dual])
        return np.hstack([states[:, : self._dual.start], duals])

    def multiply(self, fits: np.ndarray, duals: np.ndarray) -> np.ndarray:
        """Each fit's own Gram, without its confounds, times its row of `duals`."""
        confounds = self.objective.confound_regression
        return confounds.remove(fits, self.gram.multiply(confounds.remove_adjoint(fits, duals)))

    def minimise(self, settings: Settings, states: np.ndarray, tolerance: float) -> np.ndarray:
        if settings.fits[0] < self.objective.folds.n_models and self.objective.confounds is not None:
            # A model starts from its tuning fits' duals, which mean something else under its own regression.
            states[:] = self.null_states(settings.fits)
        active = np.arange(len(states))
        last = None
        for _ in range(MAX_STEPS if self.objective.loss.separable else MAX_COUPLED_STEPS):
            moved = states[active]
            converged, steps = self._step(settings.fits[active], settings.lambdas[active], moved, last, tolerance)
            last = None if self.objective.loss.separable else steps[~converged]
            states[active] = moved
            active = active[~converged]
            if not len(active):
                return held_out_losses(self._compiled, settings.fits, states)
        raise ConvergenceError(f"the ridge solver did not converge at lambda {settings.lambdas[active].max():.3g}")

    def _step(
        self, fits: np.ndarray, lambdas: np.ndarray, states: np.ndarray, last: np.ndarray | None, tolerance: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take one damped Newton step in place. Returns which fits have converged, and the changes of state."""
        tolerance *= self.objective.unit
        duals = states[:, self._dual]
        weights, slopes, curvatures = np.zeros((3, *duals.shape))
        for j, fit in enumerate(fits):
            training_weights(self._compiled, fit, weights[j])
            derivatives(self._compiled, states[j, self._eta], weights[j], slopes[j], curvatures[j])
        enough = tolerance * np.maximum(curvatures.sum(axis=1), LEAST_CURVATURE)
        # A row that the fit gets badly wrong has a slope but next to no curvature, and would swamp the system.
        floor = np.maximum(1e-4 * np.abs(slopes) / np.sqrt(self.objective.unit), 1e-12 * weights)
        system = _NewtonSystem(self, fits, lambdas, np.sqrt(np.maximum(curvatures, floor)))
        free_steps, dual_steps = system.solve(slopes + lambdas[:, None] * duals, FORCING * enough)

        effects = self.multiply(fits, dual_steps)
        steps = np.hstack([free_steps, dual_steps, effects + free_steps @ self.objective.free_columns])
        eta_steps = steps[:, self._eta]
        if not self.objective.loss.separable:
            for j, lam in enumerate(lambdas):
                directions = steps[j : j + 1] if last is None else np.array([steps[j], last[j]])
                steps[j] = self._step_within(directions, states[j], lam, weights[j])
            dual_steps = steps[:, self._dual]
            effects = self._effects(steps)
        squared_norms = np.maximum(_dots(dual_steps, effects), 1e-300)
        gains = _dots(curvatures, eta_steps**2) + lambdas * squared_norms
        lengths = np.empty(len(fits))
        for j, along in enumerate(_dots(duals, effects) / squared_norms):
            # Along the step, the penalty is that of a single coefficient, up to a constant.
            penalty = Penalties(np.zeros(1), lambdas[j : j + 1] * squared_norms[j], np.zeros(1, bool))
            position = (np.array([along]), states[j, self._eta])
            lengths[j] = step_length(self._compiled, weights[j], penalty, position, (np.ones(1), eta_steps[j]))
        if np.isnan(lengths).any():
            raise ConvergenceError(f"the ridge solver found no descent at lambda {lambdas.max():.3g}")
        states += lengths[:, None] * steps
        return (gains <= enough) & (np.mean(eta_steps**2, axis=1) <= 100 * tolerance), steps

    def _step_within(self, directions: np.ndarray, state: np.ndarray, lam: float, weights: np.ndarray) -> np.ndarray:
        """Newton's step within the span of the directions, under the exact Hessian.

        A step on a bound on the curvature falls short. Combined with the last one, it makes conjugate gradients.
        """
        slope, curvature = np.zeros((2, len(weights)))
        derivatives(self._compiled, state[self._eta], weights, slope, curvature)
        etas = np.ascontiguousarray(directions[:, self._eta])
        effects = self._effects(directions)
        products = curvature * etas - coupled(coupling_at(self._compiled, state[self._eta], weights), etas)
        hessian = products @ etas.T + lam * directions[:, self._dual] @ effects.T
        gradient = etas @ slope + lam * effects @ state[self._dual]
        sizes = np.sqrt(np.abs(hessian.diagonal())) + 1e-150
        shares = np.linalg.pinv(hessian / np.outer(sizes, sizes), rtol=1e-8) @ (gradient / sizes) / sizes
        step = -shares @ directions
        # A stretched step overshoots in the Gram's null space, and rounding would take over. A plain step undoes that.
        return step if lam * np.abs(step[self._dual]).max() <= MOST_OVERSHOOT * np.abs(slope).max() else directions[0]

    def _effects(self, steps: np.ndarray) -> np.ndarray:
        """The features' part of each step's linear predictor."""
        return steps[:, self._eta] - steps[:, : self._dual.start] @ self.objective.free_columns


class _NewtonSystem:
    """The linear systems of one Newton step, with a row of `roots`, (k, rows), for each fit."""

    def __init__(self, solver: DualNewtonSolver, fits: np.ndarray, lambdas: np.ndarray, roots: np.ndarray) -> None:
        self._solver = solver
        self._fits = fits
        self._lambdas = lambdas[:, None]
        self._roots = roots
        self._free = solver.objective.free_columns
        self._confounds = solver.objective.confound_regression
        self._diagonal = self._lambdas + roots**2 * solver.rest
        self._free_inverses = np.linalg.pinv([(self._free * own**2) @ self._free.T for own in roots], hermitian=True)
        # By Woodbury's identity, with no prior on the free columns, which keeps each step clear of them.
        self._inner_inverses = np.array([self._inner_inverse(j) for j in range(len(fits))])

    def solve(self, residuals: np.ndarray, enough: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The steps in the free and the dual coefficients, by preconditioned conjugate gradients."""
        wanted = -np.divide(residuals, self._roots, out=np.zeros_like(residuals), where=self._roots > 0)
        free_steps, remainder = self._split(wanted)
        solution = np.zeros_like(wanted)
        direction = np.zeros_like(wanted)
        last_product = np.ones(len(wanted))
        for _ in range(MAX_CONJUGATE_STEPS):
            # The remainder's norm bounds the step's error, in the norm that the step's gain is measured in.
            effect = wanted - remainder - self._lambdas * solution
            gain = _dots(effect, effect + self._lambdas * solution)
            going = _dots(remainder, remainder) > np.maximum(FORCING * gain, enough)
            if not going.any():
                return free_steps, self._roots * solution
            step = self._precondition(remainder)
            product = _dots(remainder, step)
            going &= product > 0
            direction = step + (going * product / last_product)[:, None] * direction
            last_product = np.where(going, product, 1)
            effects = self._solver.multiply(self._fits[going], (self._roots * direction)[going])
            multiplied = self._lambdas * direction
            multiplied[going] += self._roots[going] * effects
            length = np.divide(product, _dots(direction, multiplied), out=np.zeros_like(product), where=going)[:, None]
            solution += length * direction
            shift, remainder = self._split(remainder - length * multiplied)
            free_steps += shift
        raise ConvergenceError(f"the ridge solver did not converge at lambda {self._lambdas.max():.3g}")

    def _split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's least-squares coefficients on the weighted free columns, and what those leave."""
        coefficients = np.einsum("kab,kb->ka", self._free_inverses, (self._roots * values) @ self._free.T)
        return coefficients, values - self._roots * (coefficients @ self._free)

    def _inner_inverse(self, j: int) -> np.ndarray:
        factor = self._confounds.remove(self._fits[j : j + 1], self._solver.factor)
        columns = np.vstack([self._free, factor]) * (self._roots[j] / np.sqrt(self._diagonal[j]))
        inner = columns @ columns.T + np.diag(np.arange(len(columns)) >= len(self._free))
        sizes = np.sqrt(inner.diagonal()) + 1e-150
        return np.linalg.pinv(inner / np.outer(sizes, sizes), rtol=1e-14, hermitian=True) / np.outer(sizes, sizes)

    def _precondition(self, remainder: np.ndarray) -> np.ndarray:
        factor = self._solver.factor
        scaled = remainder / self._diagonal
        weighted = self._roots * scaled
        sums = np.hstack([weighted @ self._free.T, self._confounds.remove_adjoint(self._fits, weighted) @ factor.T])
        free, leading = np.split(np.einsum("kab,kb->ka", self._inner_inverses, sums), [len(self._free)], axis=1)
        fitted = free @ self._free + self._confounds.remove(self._fits, leading @ factor)
        return self._split(scaled - self._roots * fitted / self._diagonal)[1]


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ki,ki->k", a, b)


def _nystrom_factor(gram: GramOperator) -> np.ndarray:
    """U, of shape (rank, rows) and with orthogonal rows, such that U' U is the leading part of K."""
    n = len(gram.diagonal)
    noise = np.random.default_rng(0).standard_normal((min(SKETCH_RANK, n), n))
    probes = np.linalg.qr(gram.multiply(noise).T)[0].T
    shift = 1e-14 * gram.trace  # keeps the small matrix positive under rounding
    products = gram.multiply(probes) + shift * probes
    factor = scipy.linalg.solve_triangular(np.linalg.cholesky(products @ probes.T), products, lower=True)
    _, sizes, axes = np.linalg.svd(factor, full_matrices=False)
    return np.sqrt(np.maximum(sizes**2 - shift, 0))[:, None] * axes
