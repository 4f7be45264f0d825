"""The settings that a search chooses from, and the stops at which it solves on its way down."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import cast

import numpy as np
from scipy.interpolate import make_interp_spline

from mvdask.glm.penalty import Penalty, PenaltyGrid
from mvdask.glm.solvers.protocol import PathPoint, PathRange, SelectingSolver, Solver

STEPS_PER_DECADE = 25
DECADES = 10


@dataclass(frozen=True)
class Grid:
    """A row for each mixing value, and a column for each of its falling lambdas. All rows fall in the same ratios."""

    l1_ratios: np.ndarray  # falling
    lambdas: np.ndarray
    path_range: PathRange
    is_open: bool  # whether the search may end once it is past the optimum
    is_smooth: bool  # whether scores between the stops can be interpolated
    is_tabulated: bool  # whether every setting's score is wanted

    @staticmethod
    def of(penalty: Penalty, solver: Solver) -> "Grid":
        path_range = solver.path_range(penalty.l1_ratio)
        # Ranks, counts, standard errors and refits are not smooth in lambda, so those searches stop at every one.
        is_smooth = penalty.metric == "deviance" and penalty.rule == "min" and not penalty.relax
        if isinstance(penalty, PenaltyGrid):
            if penalty.lambdas is None:
                lambdas = penalty.lambdas_below(cast(SelectingSolver, solver).entry_lambdas()[0])
            else:
                lambdas = np.tile(penalty.lambdas, (len(penalty.l1_ratios), 1))
            return Grid(penalty.l1_ratios, lambdas, path_range, is_open=False, is_smooth=is_smooth, is_tabulated=True)
        is_open = penalty.lambdas is None
        lambdas = _default_lambdas(path_range) if is_open else np.unique(np.asarray(penalty.lambdas, float))[::-1]
        return Grid(np.array([penalty.l1_ratio], float), lambdas[None], path_range, is_open, is_smooth, False)

    @cached_property
    def logs(self) -> np.ndarray:
        """The first row's log lambdas, in decades."""
        return np.log10(self.lambdas[0])

    @cached_property
    def stops(self) -> np.ndarray:
        """The columns to solve on the way down: the first, the last, and enough between to be a stride apart."""
        stride = self.path_range.stride if self.is_smooth else 0
        if self.is_smooth and self.is_tabulated:
            stride = max(stride, self.path_range.table_stride)
        steps = (-self.logs * STEPS_PER_DECADE).tolist()
        stops = [0]
        for column in range(1, len(steps)):
            if column == len(steps) - 1 or steps[column + 1] - steps[stops[-1]] > stride + 1e-6:
                stops.append(column)
        return np.array(stops)

    def interpolators(self, n_stops: int) -> tuple[np.ndarray, np.ndarray]:
        """Matrices of shape (columns so far, stops), that draw a spline and straight lines through the first stops."""
        stops = self.stops[:n_stops]
        logs = self.logs[: stops[-1] + 1]
        return _interpolators(tuple((logs[0] - logs).round(12).tolist()), tuple(stops.tolist()))

    def point(self, fits: np.ndarray, row: int, column: int) -> PathPoint:
        return PathPoint(fits, float(self.l1_ratios[row]), float(self.lambdas[row, column]))


def _default_lambdas(path_range: PathRange) -> np.ndarray:
    """Powers of 10 ** (1 / 25), from a multiple of the stride, so that similar views stop at the same lambdas."""
    top = path_range.stride * int(np.ceil(np.log10(path_range.top) * STEPS_PER_DECADE / path_range.stride))
    return 10.0 ** ((top - np.arange(DECADES * STEPS_PER_DECADE + 1)) / STEPS_PER_DECADE)


@lru_cache(maxsize=128)
def _interpolators(depths: tuple[float, ...], stops: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Default grids all share a few of these."""
    knots = np.take(depths, stops)
    identity = np.eye(len(stops))
    cubic = make_interp_spline(knots, identity, min(3, len(stops) - 1))(depths)
    return cubic, make_interp_spline(knots, identity, min(1, len(stops) - 1))(depths)
