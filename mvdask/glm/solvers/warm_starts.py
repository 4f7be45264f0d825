"""The state of solvers that keep a row of numbers for each fit, and how they predict the next row from the last."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mvdask.glm.objective import Objective
from mvdask.glm.solvers.protocol import PathPoint, PathRange, Solution

WIDEST_PARABOLA = 1.01 * math.log(10)  # in log lambda


class Settings(NamedTuple):
    """The fits of several points, one after another. Each array has shape (k,)."""

    fits: np.ndarray
    l1_ratios: np.ndarray
    lambdas: np.ndarray

    @staticmethod
    def of(points: Sequence[PathPoint]) -> "Settings":
        counts = [len(point.fits) for point in points]
        return Settings(
            np.concatenate([point.fits for point in points]),
            np.repeat([float(point.l1_ratio) for point in points], counts),
            np.repeat([float(point.lam) for point in points], counts),
        )


class WarmStartedSolver(ABC):
    """A solver whose states can be interpolated: a weighted sum of a fit's states is a state of that fit."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self._states: dict[Solution, np.ndarray] = {}
        self._starts: dict[Solution, frozenset[int]] = {}  # those that lie on a path, with their fits

    @abstractmethod
    def null_states(self, fits: np.ndarray) -> np.ndarray:
        """The states without any feature, as (k, state)."""

    @abstractmethod
    def minimise(self, settings: Settings, states: np.ndarray, tolerance: float) -> np.ndarray:
        """Improve the states, (k, state), in place. Returns each fit's loss, summed over its held-out rows."""

    def solve(self, points: Sequence[PathPoint], tolerance: float) -> list[Solution]:
        starts = [self._start(point) for point in points]
        states = starts[0] if len(starts) == 1 else np.vstack(starts)
        del starts
        losses = self.minimise(Settings.of(points), states, tolerance)
        solutions = self._keep(points, states, losses)
        self._starts |= {solution: frozenset(solution.point.fits.tolist()) for solution in solutions}
        return solutions

    def release(self, solution: Solution) -> None:
        del self._states[solution]
        self._starts.pop(solution, None)

    def states_of(self, solutions: Sequence[Solution]) -> np.ndarray:
        return np.vstack([self._states[solution] for solution in solutions])

    def _keep(self, points: Sequence[PathPoint], states: np.ndarray, losses: np.ndarray) -> list[Solution]:
        """Hand out a handle to each point's rows."""
        solutions = []
        first = 0
        for point in points:
            rows = slice(first, first + len(point.fits))
            solutions.append(Solution(point, losses[rows]))
            self._states[solutions[-1]] = states[rows]
            first = rows.stop
        return solutions

    def _start(self, point: PathPoint) -> np.ndarray:
        folds = self.objective.folds
        states = self._predict(point)
        if states is None and len(point.fits) == 1 and point.fits[0] < folds.n_models:
            # A model lies close to the mean of its tuning fits, which each left out a part of its rows.
            tuned = self._predict(point._replace(fits=folds.tuning_fits_of(point.fits[0])))
            states = None if tuned is None else tuned.mean(axis=0, keepdims=True)
        return self.null_states(point.fits) if states is None else states

    def _predict(self, point: PathPoint) -> np.ndarray | None:
        """From the three nearest solutions on the point's path, or from the nearest if they lie badly."""
        wanted = frozenset(point.fits.tolist())
        on_path = {
            math.log(solution.point.lam / point.lam): solution
            for solution, fits in self._starts.items()
            if solution.point.l1_ratio == point.l1_ratio and wanted <= fits
        }
        if not on_path:
            return None
        logs = sorted(on_path, key=abs)[:3]
        nearest = self._rows(on_path[logs[0]], point.fits)
        if len(logs) < 3 or not _can_extrapolate(logs):
            return nearest.copy()
        logs.sort(reverse=True)
        predicted = _parabola(logs, [self._rows(on_path[log], point.fits) for log in logs])
        if point.l1_ratio:  # a coefficient that reaches zero stays there
            predicted[predicted * nearest <= 0] = 0
        return predicted

    def _rows(self, solution: Solution, fits: np.ndarray) -> np.ndarray:
        states = self._states[solution]
        return states if len(fits) == len(states) else states[np.searchsorted(solution.point.fits, fits)]


class RidgePathSolver(WarmStartedSolver):
    """A state holds the free coefficients, `width` penalised ones, and then the linear predictor of every row."""

    def __init__(self, objective: Objective, path_range: PathRange, width: int) -> None:
        super().__init__(objective)
        self._path_range = path_range
        self._eta = slice(objective.n_free + width, None)

    def path_range(self, l1_ratio: float) -> PathRange:
        return self._path_range

    def null_states(self, fits: np.ndarray) -> np.ndarray:
        states = self.objective.null_states(fits, self._eta.start + self.objective.n_rows)
        states[:, self._eta] = states[:, :1]
        return states

    def linear(self, solutions: Sequence[Solution]) -> np.ndarray:
        return self.states_of(solutions)[:, self._eta]


def _can_extrapolate(logs: list[float]) -> bool:
    """Whether a parabola through these log lambdas can be trusted at 0. The nearest comes first."""
    span = max(logs) - min(logs)
    return max(*logs, 0) - min(*logs, 0) <= WIDEST_PARABOLA and abs(logs[0]) <= span


def _parabola(logs: list[float], states: list[np.ndarray]) -> np.ndarray:
    """The state at log lambda 0, from those at three falling log lambdas.

    Paths move like 1 / lambda, then like log lambda, then like lambda. So find the power, and interpolate in that.
    """
    speeds = [np.linalg.norm(states[i + 1][0] - states[i][0]) / (logs[i] - logs[i + 1]) + 1e-300 for i in (0, 1)]
    power = 2 * (math.log(speeds[1]) - math.log(speeds[0])) / (logs[2] - logs[0])
    power = min(max(power, -1), 1)
    u = [math.expm1(power * log) / power for log in logs] if abs(power) > 1e-6 else logs
    predicted = np.zeros_like(states[0])
    for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        predicted += states[i] * (u[j] * u[k] / ((u[i] - u[j]) * (u[i] - u[k])))
    return predicted
