"""Any penalty on a view with many features: `Paths`, as the tuner wants to see them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mvdask.glm.objective import Objective
from mvdask.glm.shrinkage import EXCLUDED, Shrinkage, inverse_weights
from mvdask.glm.solvers.protocol import PathPoint, PathRange, Solution, fits_of
from mvdask.glm.solvers.working_set.paths import PathKey, Paths
from mvdask.glm.solvers.working_set.screening import union
from mvdask.glm.solvers.working_set.segments import PenalisedObjective, Segment, SparseFit
from mvdask.glm.solvers.working_set.wide_view import InMemory, WideView
from mvdask.linalg.eigen import FLOAT64_RESOLUTION, gram_axes

LOOKAHEAD = 4  # lambdas within this ratio share their passes over the view
# The held-out rows' errors average out, so this keeps a mean deviance within about 1 part in 1,000 at any size.
TABLE_TOLERANCE_PER_ROW = 3e-7
ROUGHEST_TABLE = 1e-3
TABLE_STRIDE = 2
LEAST_SMOOTH_ROWS = 400  # with fewer, each feature that enters puts a kink in the held-out loss


def wide_solver(view: WideView, objective: Objective, shrinkage: Shrinkage) -> "WorkingSetSolver":
    n_axes = objective.n_rows * (1 if shrinkage.weights is None else len(shrinkage.weights))
    if shrinkage.is_ridge and not shrinkage.positive and 2 * n_axes <= min(view.n_features, view.capacity):
        return RotatedSolver(view, objective, shrinkage)
    return WorkingSetSolver(view, objective, shrinkage)


class WorkingSetSolver:
    """A `SelectingSolver`. `Paths` keeps every sparse solution, and finds its own starts among them."""

    def __init__(self, view: WideView, objective: Objective, shrinkage: Shrinkage) -> None:
        self.objective = objective
        self._view = view
        self._penalised = PenalisedObjective(objective, shrinkage)
        self._paths = Paths(view, self._penalised)
        self._fits: dict[Solution, list[SparseFit]] = {}
        self._refits: dict[tuple[int, bytes], SparseFit] = {}  # by fit and selection, which many lambdas share

    def path_range(self, l1_ratio: float) -> PathRange:
        if l1_ratio:
            path_range = PathRange.of_lasso(self.objective, self.entry_lambdas().max() / l1_ratio, 1, LOOKAHEAD)
            tolerance = min(TABLE_TOLERANCE_PER_ROW * self.objective.n_rows, ROUGHEST_TABLE)
            stride = TABLE_STRIDE if self.objective.n_rows >= LEAST_SMOOTH_ROWS else 0
            return replace(path_range, table_tolerance=tolerance, table_stride=stride)
        inverses = inverse_weights(self._penalised.weights(0, np.arange(self._view.n_features)))
        trace = self.objective.n_rows * float(self._view.variances @ inverses)
        # The trace stands in for the Frobenius norm, which it bounds.
        return PathRange.of_ridge(self.objective, trace, trace, int(np.count_nonzero(inverses)) or 1)

    def entry_lambdas(self) -> np.ndarray:
        return np.array([null.lam for null in self._paths.nulls])

    def solve(self, points: Sequence[PathPoint], tolerance: float) -> list[Solution]:
        wanted: dict[PathKey, list[float]] = defaultdict(list)
        for point in points:
            for fit in point.fits.tolist():
                wanted[point.l1_ratio, fit].append(point.lam)
        self._paths.settle(wanted, tolerance)
        return [
            self._keep(point, [self._paths.at((point.l1_ratio, fit), point.lam) for fit in point.fits.tolist()])
            for point in points
        ]

    def release(self, solution: Solution) -> None:
        del self._fits[solution]

    def n_selected(self, solution: Solution) -> np.ndarray:
        return np.array([len(selection.features) for selection in self._selections(solution)])

    def refit(self, solutions: Sequence[Solution], chosen: Sequence[np.ndarray], tolerance: float) -> list[Solution]:
        selections = [self._selections(solution) for solution in solutions]
        segments = {}
        for solution, starts, mask in zip(solutions, selections, chosen):
            for fit, start, is_chosen in zip(solution.point.fits.tolist(), starts, mask):
                key = (fit, start.features.tobytes())
                if is_chosen and key not in self._refits:
                    features = start.features
                    segments[key] = Segment(
                        fit, 1.0, start, np.ones(1), features, tolerance, screened=False, relaxed=True
                    )
        if segments:
            for key, found in zip(segments, self._view.run(self._penalised, list(segments.values()))[0]):
                self._refits[key] = SparseFit(0, found.features, found.values[0], found.losses[0])
        refitted = []
        for solution, starts in zip(solutions, selections):
            fits = solution.point.fits.tolist()
            found_fits = [self._refits.get((fit, start.features.tobytes()), start) for fit, start in zip(fits, starts)]
            refitted.append(self._keep(solution.point, found_fits))
        return refitted

    def linear(self, solutions: Sequence[Solution]) -> np.ndarray:
        fits = self._sparse_fits(solutions)
        features = union(fit.features for fit in fits)
        effects = self._view.matmul(features, dense_rows(fits, features))
        free = np.array([fit.free_values for fit in fits]) @ self.objective.free_columns
        return free + self.objective.confound_regression.remove(fits_of(solutions), effects)

    def coefficients(self, solutions: Sequence[Solution]) -> np.ndarray:
        fits = self._sparse_fits(solutions)
        return np.hstack([[fit.free_values for fit in fits], dense_rows(fits, np.arange(self._view.n_features))])

    def _keep(self, point: PathPoint, fits: list[SparseFit]) -> Solution:
        solution = Solution(point, np.array([fit.loss for fit in fits]))
        self._fits[solution] = fits
        return solution

    def _sparse_fits(self, solutions: Sequence[Solution]) -> list[SparseFit]:
        return [fit for solution in solutions for fit in self._fits[solution]]

    def _selections(self, solution: Solution) -> list[SparseFit]:
        """The fits, with only the features that they selected."""
        selections = []
        for number, fit in zip(solution.point.fits.tolist(), self._fits[solution]):
            kept = (fit.coef != 0) | (self._penalised.weights(number, fit.features) == 0)
            selections.append(fit._replace(features=fit.features[kept], values=np.r_[fit.free_values, fit.coef[kept]]))
        return selections


def dense_rows(fits: list[SparseFit], features: np.ndarray) -> np.ndarray:
    """Each fit's coefficients of these sorted features, which include its own."""
    rows = np.zeros((len(fits), len(features)))
    for row, fit in zip(rows, fits):
        row[np.searchsorted(features, fit.features)] = fit.coef
    return rows


class RotatedSolver(WorkingSetSolver):
    """A weighted ridge on a wide view: a plain ridge on the principal axes of X / sqrt(weights).

    Each row of the weights has axes of its own. They stand side by side, and a model is kept from the others'.
    """

    def __init__(self, view: WideView, objective: Objective, shrinkage: Shrinkage) -> None:
        weights = np.ones((1, view.n_features)) if shrinkage.weights is None else shrinkage.weights
        self._original = view
        self._inverses = inverse_weights(weights)
        self._unpenalised = np.flatnonzero(weights[0] == 0)
        self._axes = [gram_axes(view.gram(np.sqrt(row)), 100 * FLOAT64_RESOLUTION) for row in self._inverses]
        unpenalised = view.matmul(self._unpenalised, np.eye(len(self._unpenalised))).T
        columns = np.hstack([*(axes.scores for axes in self._axes), unpenalised], dtype=np.float32)
        widths = [*(axes.scores.shape[1] for axes in self._axes), unpenalised.shape[1]]
        self._owners = np.repeat([*range(len(weights)), -1], widths)  # each column's row of the weights
        rotated_weights = np.where(self._owners == np.arange(len(weights))[:, None], 1, EXCLUDED) * (self._owners >= 0)
        super().__init__(
            InMemory(columns, objective.target.weight), objective, replace(shrinkage, weights=rotated_weights)
        )

    def coefficients(self, solutions: Sequence[Solution]) -> np.ndarray:
        free, rotated = np.split(super().coefficients(solutions), [self.objective.n_free], axis=1)
        rows = [self._penalised.weight_row(fit) for fit in fits_of(solutions)]
        duals = np.array([self._axes[row].duals @ coef[self._owners == row] for row, coef in zip(rows, rotated)])
        coefficients = self._original.rmatmul(duals) * self._inverses[rows]
        coefficients[:, self._unpenalised] = rotated[:, self._owners < 0]
        return np.hstack([free, coefficients])
