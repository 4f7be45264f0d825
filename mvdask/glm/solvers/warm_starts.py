"""The state of solvers that keep a row of numbers for each fit, and how they predict the next row from the last."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mvdask.glm.objective import Objective
from mvdask.glm.solvers.protocol import PathPoint, PathRange, Solution
from mvdask.linalg.kernels import kernel

WIDEST_PARABOLA = 1.01 * math.log(10)  # in log lambda


class Settings(NamedTuple):
    """The fits of several points, one after another. Each array has shape (k,)."""

    fits: np.ndarray
    l1_ratios: np.ndarray
    lambdas: np.ndarray

    @staticmethod
    def of(points: Sequence[PathPoint]) -> "Settings":
        counts = np.array([len(point.fits) for point in points])
        return Settings(
            np.concatenate([point.fits for point in points]),
            np.array([point.l1_ratio for point in points], float).repeat(counts),
            np.array([point.lam for point in points], float).repeat(counts),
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
        if not self.objective.loss.has_intercept:
            self._drop_intercepts(states)
        solutions = self._keep(points, states, losses)
        self._starts |= {solution: frozenset(solution.point.fits.tolist()) for solution in solutions}
        return solutions

    def release(self, solution: Solution) -> None:
        del self._states[solution]
        self._starts.pop(solution, None)

    def states_of(self, solutions: Sequence[Solution]) -> np.ndarray:
        return np.vstack([self._states[solution] for solution in solutions])

    def _drop_intercepts(self, states: np.ndarray) -> None:
        """Steps move an intercept that the loss cannot see, and extrapolating those moves would run away."""
        states[:, 0] = 0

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
        upper, middle, lower = (self._rows(on_path[log], point.fits) for log in logs)
        predicted = _parabola((logs[0], logs[1], logs[2]), (upper, middle, lower))
        if point.l1_ratio:  # a coefficient that reaches zero stays there
            predicted[predicted * nearest <= 0] = 0
        return predicted

    def _rows(self, solution: Solution, fits: np.ndarray) -> np.ndarray:
        states = self._states[solution]
        return states if len(fits) == len(states) else states[solution.point.fits.searchsorted(fits)]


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

    def _drop_intercepts(self, states: np.ndarray) -> None:
        states[:, self._eta] -= states[:, :1]
        super()._drop_intercepts(states)


def _can_extrapolate(logs: list[float]) -> bool:
    """Whether a parabola through these log lambdas can be trusted at 0. The nearest comes first."""
    span = max(logs) - min(logs)
    return max(*logs, 0) - min(*logs, 0) <= WIDEST_PARABOLA and abs(logs[0]) <= span


@kernel
def _parabola(logs: tuple[float, float, float], states: tuple[np.ndarray, np.ndarray, np.ndarray]) -> np.ndarray:
    """The states at log lambda 0, (k, state), from those at three falling log lambdas.

    Paths move like 1 / lambda, then like log lambda, then like lambda. So find the power, and interpolate in that.
    """
    upper, middle, lower = states
    first_move = 0.0
    second_move = 0.0
    for i in range(upper.shape[1]):
        first_move += (middle[0, i] - upper[0, i]) ** 2
        second_move += (lower[0, i] - middle[0, i]) ** 2
    first_speed = math.sqrt(first_move) / (logs[0] - logs[1]) + 1e-300
    second_speed = math.sqrt(second_move) / (logs[1] - logs[2]) + 1e-300
    power = 2 * (math.log(second_speed) - math.log(first_speed)) / (logs[2] - logs[0])
    power = min(max(power, -1.0), 1.0)
    a, b, c = logs
    if abs(power) > 1e-6:
        a = math.expm1(power * a) / power
        b = math.expm1(power * b) / power
        c = math.expm1(power * c) / power
    of_upper = b * c / ((a - b) * (a - c))
    of_middle = c * a / ((b - c) * (b - a))
    of_lower = a * b / ((c - a) * (c - b))
    predicted = np.empty(upper.shape)
    for j in range(len(predicted)):
        for i in range(upper.shape[1]):
            predicted[j, i] = of_upper * upper[j, i] + of_middle * middle[j, i] + of_lower * lower[j, i]
    return predicted
