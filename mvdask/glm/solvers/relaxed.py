"""The relaxed fit: what the penalty selects is fitted again without it."""

from collections.abc import Sequence

import numpy as np

from mvdask.glm.folds import TRAIN
from mvdask.glm.solvers.protocol import PathPoint, PathRange, SelectingSolver, Solution

SPARE_ROWS = 3  # that an unpenalised refit must have beyond its features, as in glmnet


class RelaxedSolver:
    """Any selecting solver, relaxed. A selection too large to determine an unpenalised fit keeps its penalised one."""

    def __init__(self, solver: SelectingSolver) -> None:
        self.objective = solver.objective
        self._solver = solver
        counts = self.objective.target.weight_or_ones > 0
        n_rows = [np.count_nonzero(counts & (roles == TRAIN)) for roles in self.objective.folds.roles]
        self._room = np.array(n_rows) - SPARE_ROWS
        self._penalised: dict[Solution, Solution] = {}

    def path_range(self, l1_ratio: float) -> PathRange:
        return self._solver.path_range(l1_ratio)

    def solve(self, points: Sequence[PathPoint], tolerance: float) -> list[Solution]:
        penalised = self._solver.solve(points, tolerance)
        determined = [self._solver.n_selected(solution) <= self._room[solution.point.fits] for solution in penalised]
        refits = self._solver.refit(penalised, determined, tolerance)
        self._penalised.update(zip(refits, penalised))
        return refits

    def release(self, solution: Solution) -> None:
        self._solver.release(self._penalised.pop(solution))
        self._solver.release(solution)

    def linear(self, solutions: Sequence[Solution]) -> np.ndarray:
        return self._solver.linear(solutions)

    def coefficients(self, solutions: Sequence[Solution]) -> np.ndarray:
        return self._solver.coefficients(solutions)
