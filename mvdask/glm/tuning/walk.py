"""The one walk down a grid: every tuning fit at every mixing value, a stop at a time."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import maximum_filter1d

from mvdask.errors import ConvergenceError
from mvdask.glm.folds import HELD_OUT
from mvdask.glm.solvers.protocol import LOOSE, TIGHT, Solution, Solver
from mvdask.glm.tuning.grid import Grid
from mvdask.linalg.auc import auc

LEAST_GAIN = 1e-4  # in mean loss, over a decade
ROUGH = 1e-4  # the tolerance for a stop that only has to show that it is no better
CLEAR_RISE = 0.03  # as a share of the lowest loss
NEAR_BEST = 1.001  # a ratio of scores, beyond the error of a rough table
MOST_BEND = 1e-3  # as a share of the score, between a spline and a straight line
BEND_COLUMNS = 5
FITS_AT_ONCE = 110  # enough that a product is not bound by reading the features


class Walk:
    """Solves the grid, and keeps what `choice` needs.

    Attributes
    ----------
    stops
        The grid's columns that are solved on the way down.
    curves
        At each stop so far, each model's mean held-out loss, as (stops, mixing values, models).
    ends
        How many stops each of those curves covers, as (mixing values, models).
    scores
        For each solved column, each tuning fit's score summed over its held-out rows, as (mixing values, fits).
    """

    def __init__(self, solver: Solver, grid: Grid, metric: str, n_models: int | None = None) -> None:
        """By default it serves all the objective's models, and otherwise only the first so many."""
        self.solver = solver
        self.grid = grid
        self.metric = metric
        folds = solver.objective.folds
        n_models = n_models or folds.n_models
        self.fits = folds.tuning_fits[folds.model[folds.tuning_fits] < n_models]
        self.sizes = solver.objective.n_held_out[self.fits]
        self.serves = folds.model[self.fits] == np.arange(n_models)[:, None]  # (models, fits)
        self.stops = grid.stops
        self.curves = np.empty((0, len(grid.l1_ratios), n_models))
        self.ends = np.full(self.curves.shape[1:], len(self.stops))
        self.scores: dict[int, np.ndarray] = {}
        self._logs = grid.logs[self.stops]
        self._least_gain = LEAST_GAIN * solver.objective.unit
        self._typical_loss = solver.objective.loss.typical_value(solver.objective.target.mean)
        self._held: dict[int, list[Solution]] = {}  # by stop

    def run(self) -> None:
        """Walk down until every curve has passed its optimum; then, for a table, fill in the columns between."""
        while len(self.curves) < self.ends.max():
            stops = self._next_stops()
            try:
                solved = self._solve(self.stops[stops], self._tolerance())
            except ConvergenceError:
                if not self._can_end_early():
                    raise
                self.ends = np.minimum(self.ends, len(self.curves))
                return
            for stop, solutions in zip(stops, solved):
                self._record(stop, solutions)
        if self.grid.is_tabulated and self.grid.path_range.table_tolerance <= LOOSE:
            self._fill_in()
        elif self.grid.is_tabulated:
            self._interpolate()
            self._sharpen()

    @property
    def roughness(self) -> float:
        """The doubt about a spline through the curves, as a share of its distance from straight lines."""
        return self.grid.path_range.roughness

    def mean_scores(self, model: int) -> np.ndarray:
        """A model's mean score, as (mixing values, the solved columns in their order)."""
        sums = np.array([self.scores[column] for column in sorted(self.scores)])
        return self.pooled(sums, self.serves, self.sizes)[:, :, model].T

    @staticmethod
    def pooled(sums: np.ndarray, serves: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Each model's mean, as (..., models), from sums over its tuning fits' held-out rows, (..., fits)."""
        return np.where(serves, sums[..., None, :], 0).sum(axis=-1) / (serves @ sizes)

    def _next_stops(self) -> range:
        first = len(self.curves)
        lookahead = self.grid.path_range.lookahead
        if lookahead > 1 and not self.grid.is_open:  # they are all wanted in the end
            return range(first, len(self.stops))
        return range(first, first + np.count_nonzero(self._logs[first:] >= self._logs[first] - np.log10(lookahead)))

    def _solve(self, columns: Sequence[int] | np.ndarray, tolerance: float) -> list[list[Solution]]:
        """For each column, a solution for each mixing value."""
        n_rows = len(self.grid.l1_ratios)
        points = [self.grid.point(self.fits, row, column) for column in columns for row in range(n_rows)]
        solutions = self.solver.solve(points, tolerance)
        by_column = [solutions[first : first + n_rows] for first in range(0, len(solutions), n_rows)]
        for column, own in zip(columns, by_column):
            self.scores[int(column)] = np.array([self._scores_of(solution) for solution in own])
        return by_column

    def _record(self, stop: int, solutions: list[Solution]) -> None:
        losses = np.array([solution.losses for solution in solutions])
        self.curves = np.concatenate([self.curves, self.pooled(losses, self.serves, self.sizes)[None]])
        self._held[stop] = solutions
        if self.grid.is_open:
            self.ends[self._passed_optimum() & (self.ends > stop + 1)] = stop + 1
        if not self.grid.is_tabulated:
            self._release_far_stops()

    def _fill_in(self) -> None:
        """Starts that lie between solved stops are so close that these columns cost little."""
        columns = [column for column in range(self.grid.lambdas.shape[1]) if column not in self.scores]
        count = max(1, FITS_AT_ONCE // (len(self.fits) * len(self.grid.l1_ratios)))
        for first in range(0, len(columns), count):
            for solutions in self._solve(columns[first : first + count], LOOSE):
                for solution in solutions:
                    self.solver.release(solution)

    def _interpolate(self) -> None:
        """Read a rough table's other columns off splines, and solve only the settings where its curves bend."""
        columns = np.setdiff1d(np.arange(self.grid.lambdas.shape[1]), self.stops)
        if not len(columns):
            return
        known = np.array([self.scores[stop] for stop in self.stops.tolist()])
        cubic, straight = self.grid.interpolators(len(self.stops))
        scores = np.tensordot(cubic, known, 1)
        means = self.pooled(scores, self.serves, self.sizes)[..., 0]
        lines = self.pooled(np.tensordot(straight, known, 1), self.serves, self.sizes)[..., 0]
        self.scores |= zip(columns.tolist(), scores[columns])
        # A spline can meet the straight line by chance, so the bends on either side count too.
        bends = maximum_filter1d(np.abs(means - lines), BEND_COLUMNS, axis=0)
        is_doubtful = ~(bends <= MOST_BEND * means) | (len(self.stops) < 4)
        is_doubtful[self.stops] = False
        self._solve_again(np.argwhere(is_doubtful.T), self.grid.path_range.table_tolerance)

    def _sharpen(self) -> None:
        """Solve again, more closely, the settings of a rough table that might be its best."""
        means = self.mean_scores(model=0)
        self._solve_again(np.argwhere(means <= NEAR_BEST * means.min()), LOOSE)

    def _solve_again(self, settings: np.ndarray, tolerance: float) -> None:
        """Replace the scores of these settings, each a row and a column of the grid."""
        points = [self.grid.point(self.fits, row, column) for row, column in settings.tolist()]
        for (row, column), solution in zip(settings.tolist(), self.solver.solve(points, tolerance)):
            self.scores[column][row] = self._scores_of(solution)
            self.solver.release(solution)

    def _tolerance(self) -> float:
        if not self.grid.is_smooth:
            return TIGHT
        if self.grid.is_tabulated:
            return self.grid.path_range.table_tolerance
        if len(self.curves) < 3:
            return LOOSE
        is_clear = self.curves[-2] > self.curves.min(axis=0) + self._least_gain
        is_past = is_clear & (self.curves[-1] > self.curves[-2])
        return ROUGH if (is_past | (self.ends <= len(self.curves))).all() else LOOSE

    def _can_end_early(self) -> bool:
        """The last decades only make sure. Losing them is harmless once no model is still gaining."""
        is_deep = self.grid.is_open and self._logs[len(self.curves)] < self._logs[0] - 5
        return bool(is_deep and (self._stopped_gaining() | (self.ends <= len(self.curves))).all())

    def _stopped_gaining(self) -> np.ndarray:
        """Whether each curve gained next to nothing over the last decade."""
        logs = self._logs[: len(self.curves)]
        earlier = np.flatnonzero(logs >= logs[-1] + 0.95)
        if not len(earlier):
            return np.zeros(self.ends.shape, bool)
        return self.curves[earlier[-1]] - self.curves[-1] < self._least_gain

    def _passed_optimum(self) -> np.ndarray:
        # Above the middle, the loss may rise on strong noise directions before weaker ones bring the signal.
        depth = np.log10(self.grid.path_range.middle) - self._logs[len(self.curves) - 1]
        loss = self.curves[-1]
        before = self.curves[max(len(self.curves) - 2, 0)]
        lowest = self.curves.min(axis=0)
        turned_up = (loss > lowest + CLEAR_RISE * np.minimum(lowest, self._typical_loss)) & (loss > before)
        return (turned_up & (depth >= 0)) | (self._stopped_gaining() & (depth >= 1))

    def _release_far_stops(self) -> None:
        """Keep only the solutions that can still serve as starts; at 40,000 subjects each stop's take 70 MB."""
        count = len(self.curves)
        bests = set(self.curves.argmin(axis=0).ravel().tolist())
        wanted = {best + step for best in bests for step in (-1, 0, 1)} | {count - 3, count - 2, count - 1}
        for stop in self._held.keys() - wanted:
            for solution in self._held.pop(stop):
                self.solver.release(solution)

    def _scores_of(self, solution: Solution) -> np.ndarray:
        """Each fit's loss, its errors, or its 1 - AUC times its size, so that all three pool alike."""
        if self.metric == "deviance":
            return solution.losses
        objective = self.solver.objective
        weights = objective.target.weight_or_ones
        scores = np.empty(len(self.fits))
        for j, eta in enumerate(self.solver.linear([solution])):
            held_out = objective.folds.roles[self.fits[j]] == HELD_OUT
            case = objective.y[held_out] == 1
            if self.metric == "error":
                scores[j] = weights[held_out] @ ((eta[held_out] > 0) != case)
            else:
                area = np.nan_to_num(auc(eta[held_out], case, weight=weights[held_out]), nan=0.5)
                scores[j] = (1 - area) * self.sizes[j]
        return scores
