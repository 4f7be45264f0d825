"""Any `Penalty` on a view with many features: `Paths`, as the lambda search wants to see them."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import scipy.linalg

from mvdask.glm import fitting as glm
from mvdask.glm.batch import Batch, Terrain, ridge_terrain
from mvdask.glm.penalty import Penalty
from mvdask.glm.solvers.penalised import EXCLUDED, adaptive_weights, normalised_weights
from mvdask.glm.solvers.working_set.paths import InMemory, Key, Matrix, Paths
from mvdask.glm.solvers.working_set.screening import union
from mvdask.glm.solvers.working_set.segments import Job, Point, Setup
from mvdask.glm.tuning import lambda_grid, tune

LOOKAHEAD = 4  # how far below the lambda asked for to solve, as a ratio, so that passes over the view are shared
SPARE_ROWS = 3  # that an unpenalised refit must have beyond its features, as in glmnet


class SparseSolver:
    """A state is [fit, lambda]: it names a solution that `paths` keeps, and finds its own starts for."""

    def __init__(self, matrix: Matrix, setup: Setup, penalty: Penalty) -> None:
        self.paths, self.batch, self.penalty = Paths(matrix, setup), setup.batch, penalty
        self.terrain = self._terrain()
        self._grid = lambda_grid(self.terrain, penalty.lambdas, 0)[0]
        self._refits: dict[tuple[int, bytes], Point] = {}

    def _terrain(self) -> Terrain:
        if self.penalty.l1_ratio:
            top = max(1e-12 * self.batch.unit, *(null.lam / self.penalty.l1_ratio for null in self.paths.nulls))
            return Terrain(top, top / 30, stride=1, roughness=1.0)
        given, variances = self.paths.setup.weights, self.paths.matrix.variances
        weights = np.ones(len(variances)) if given is None else given[0]
        penalised = (weights > 0) & (weights < EXCLUDED)
        trace = len(self.batch.y) * float(np.sum(variances[penalised] / weights[penalised]))
        return ridge_terrain(self.batch, trace, trace, int(penalised.sum()) or 1)  # a trace bounds the norm

    def null(self, fits: np.ndarray) -> np.ndarray:
        return np.column_stack([fits, np.full(len(fits), np.inf)])

    def solve(self, fits: np.ndarray, lambdas: np.ndarray, states: np.ndarray, tolerance: float) -> np.ndarray:
        states[:, 0], states[:, 1] = fits, lambdas
        wanted: dict[Key, list[float]] = defaultdict(list)
        for fit, lam in zip(fits.tolist(), lambdas.tolist()):
            if self.paths.unsolved(key := (self.penalty.l1_ratio, fit), [lam], tolerance) or not key[0]:
                wanted[key] += [lam, *self._ahead(fit, lam)]
        self.paths.settle(wanted, tolerance)
        if self.penalty.relax:
            self._refit(states, tolerance)
        return np.array([point.loss for point in self._points(states)])

    def _ahead(self, fit: int, lam: float) -> list[float]:
        if fit < self.batch.folds.n_models or not self.penalty.l1_ratio:
            return []
        lowest = lam / LOOKAHEAD if self.penalty.lambdas is None else 0  # given lambdas are all wanted in the end
        return self._grid[(self._grid < lam) & (self._grid >= lowest)].tolist()

    def _selection(self, fit: int, lam: float) -> Point:
        """The penalised solution, with only the features that it selected."""
        point = self.paths.at((self.penalty.l1_ratio, fit), lam)
        kept = point.coef != 0
        if (weights := self.paths.setup.weights) is not None:
            kept |= weights[self.paths.setup.weight_row(fit), point.features] == 0
        return replace(point, features=point.features[kept], values=np.r_[point.free_values, point.coef[kept]])

    def _refit(self, states: np.ndarray, tolerance: float) -> None:
        """A selection too large for an unpenalised fit to be determined keeps its penalised one."""
        jobs = []
        for fit, lam in states:
            start, fit = self._selection(int(fit), lam), int(fit)
            determined = len(start.features) <= self.batch.n_train[fit] - SPARE_ROWS
            if determined and (fit, start.features.tobytes()) not in self._refits:
                jobs.append(Job(fit, 1.0, start, np.ones(1), start.features, tolerance, screened=False, relaxed=True))
        for job, found in zip(jobs, self.paths.matrix.run(self.paths.setup, jobs)[0] if jobs else []):
            self._refits[job.fit, job.candidates.tobytes()] = Point(0, found.features, found.values[0], found.losses[0])

    def _points(self, states: np.ndarray) -> list[Point]:
        if not self.penalty.relax:
            return [self.paths.at((self.penalty.l1_ratio, int(fit)), lam) for fit, lam in states.tolist()]
        selections = [(int(fit), self._selection(int(fit), lam)) for fit, lam in states.tolist()]
        return [self._refits.get((fit, point.features.tobytes()), point) for fit, point in selections]

    def linear(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        points = self._points(states)
        features = union(point.features for point in points)
        images = self.paths.matrix.image(features, spread(points, features))
        return np.array([point.values[:1] for point in points]) + self.batch.deconfound(fits, images)

    def coefficients(self, state: np.ndarray) -> tuple[float, np.ndarray]:
        return self._points(state[None])[0].values[0], self.coefficient_rows(state[None])[0]

    def coefficient_rows(self, states: np.ndarray) -> np.ndarray:
        return spread(self._points(states), np.arange(self.paths.matrix.n_features))


def spread(points: list[Point], features: np.ndarray) -> np.ndarray:
    """Each point's coefficients of these sorted features, which include its own."""
    rows = np.zeros((len(points), len(features)))
    for row, point in zip(rows, points):
        row[np.searchsorted(features, point.features)] = point.coef
    return rows


class Axes:
    """A view on its principal axes, where a ridge has the same fit and at most one feature for each row."""

    def __init__(self, gram: np.ndarray, resolution: float) -> None:
        eigenvalues, vectors = scipy.linalg.eigh(gram.astype(float, copy=False), driver="evd")
        kept = glm.above_rounding(eigenvalues, resolution * eigenvalues[-1])
        self.energies, self.scores = eigenvalues[kept], vectors[:, kept] * np.sqrt(eigenvalues[kept])

    def dual(self, coef: np.ndarray) -> np.ndarray:
        """c, such that X' c are the features' coefficients."""
        return self.scores @ (coef / self.energies)


class RotatedSolver(SparseSolver):
    """A weighted ridge on a wide view: a plain ridge on the axes of X / sqrt(weights).

    Each row of the weights has axes of its own. They stand side by side, and a model is kept from the others'.
    """

    def __init__(self, matrix: Matrix, setup: Setup, penalty: Penalty) -> None:
        weights = np.ones((1, matrix.n_features)) if setup.weights is None else setup.weights
        self.view, self.unpenalised = matrix, np.flatnonzero(weights[0] == 0)
        self.inverses = np.divide(1, weights, out=np.zeros_like(weights), where=(weights > 0) & (weights < EXCLUDED))
        self.axes = [Axes(matrix.gram(np.sqrt(row)), 100 * glm.FLOAT64_RESOLUTION) for row in self.inverses]
        free = matrix.image(self.unpenalised, np.eye(len(self.unpenalised))).T
        values = np.hstack([*(axes.scores for axes in self.axes), free], dtype=np.float32)
        self.owners = np.repeat([*range(len(weights)), -1], [*(len(a.energies) for a in self.axes), free.shape[1]])
        own = np.where(self.owners == np.arange(len(weights))[:, None], 1, EXCLUDED) * (self.owners >= 0)
        super().__init__(InMemory(values), replace(setup, weights=own), penalty)

    def coefficient_rows(self, states: np.ndarray) -> np.ndarray:
        rotated, rows = super().coefficient_rows(states), [self.paths.setup.weight_row(int(f)) for f in states[:, 0]]
        duals = np.array([self.axes[row].dual(coef[self.owners == row]) for row, coef in zip(rows, rotated)])
        coefficients = self.view.pull_back(duals) * self.inverses[rows]
        coefficients[:, self.unpenalised] = rotated[:, self.owners < 0]
        return coefficients


def _solver(matrix: Matrix, setup: Setup, penalty: Penalty) -> SparseSolver:
    n_axes = len(setup.batch.y) * (1 if setup.weights is None else len(setup.weights))
    if not penalty.l1_ratio and not penalty.positive and 2 * n_axes <= min(matrix.n_features, matrix.capacity):
        return RotatedSolver(matrix, setup, penalty)
    return SparseSolver(matrix, setup, penalty)


def fit_sparse(matrix: Matrix, batch: Batch, penalty: Penalty) -> glm.GlmFit:
    """Tune and fit a view of centred features."""

    def make_solver(usable: Batch) -> SparseSolver:
        weights = None if penalty.weights is None else np.asarray(penalty.weights, float)[None]
        if penalty.adaptive:
            pilot = Penalty(positive=penalty.positive)
            ridge = _solver(matrix, Setup(usable, None, pilot.positive), pilot)
            coefficients = ridge.coefficient_rows(tune(ridge, pilot).states)
            weights = adaptive_weights(np.ones((1, 1)) if weights is None else weights, coefficients)
        weights = None if weights is None else normalised_weights(weights)
        return _solver(matrix, Setup(usable, weights, bool(penalty.positive)), penalty)

    def linear(coef: np.ndarray) -> np.ndarray:
        return matrix.image(np.flatnonzero(coef), coef[None, coef != 0])[0]

    varies = matrix.variances > 0
    fit = glm.fit_with(make_solver, batch, penalty) if varies.any() else glm.constant_fit(batch)
    return glm.finished(fit, batch, fit.coef * varies if len(fit.coef) else np.zeros(len(varies)), linear)
