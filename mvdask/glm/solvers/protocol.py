"""What the tuner asks of a solver. It names points on paths and gets handles, and never sees a solver's state."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from mvdask.glm.objective import Objective

# Tolerances on the linear predictor's mean squared error: for scanning a path, and for comparing results.
LOOSE = 1e-6
TIGHT = 1e-9


class PathPoint(NamedTuple):
    """Some fits, in rising order, at one setting of the penalty."""

    fits: np.ndarray
    l1_ratio: float
    lam: float


@dataclass(frozen=True, eq=False)
class Solution:
    """A handle to the solved fits of a point. Their solver keeps them until it is released."""

    point: PathPoint
    losses: np.ndarray  # of each fit, summed over its held-out rows


@dataclass(frozen=True)
class PathRange:
    """What the tuner needs to know of a path before walking it."""

    top: float  # the model is all but null at this lambda
    middle: float  # and clearly is not, at this one
    stride: int  # grid steps between the lambdas that are worth solving
    roughness: float  # doubt about a spline through those, as a share of its distance from straight lines
    lookahead: float = 1.0  # the ratio of lambdas that is best asked for in one call
    table_tolerance: float = LOOSE  # that is enough for the settings of a table that are not near its best
    table_stride: int = 0  # a longer stride that will do for those

    @staticmethod
    def of_ridge(objective: Objective, trace: float, frobenius: float, n_features: int) -> "PathRange":
        """From two norms of the Gram that every form of it can give, so that all forms walk the same grid.

        A direction with eigenvalue e is half fitted at lambda = curvature * e / n.
        """
        scale = objective.loss.curvature_bound(objective.target.mean) / objective.n_rows
        top = 100 * scale * frobenius
        middle = scale * trace / min(objective.n_rows, n_features)
        return PathRange(top or 1.0, middle or 1.0, stride=8, roughness=0.03)

    @staticmethod
    def of_lasso(objective: Objective, entry: float, stride: int, lookahead: float = 1.0) -> "PathRange":
        """From the lambda at which the first feature enters."""
        top = max(1e-12 * objective.unit, entry)
        return PathRange(top, top / 30, stride, roughness=1.0, lookahead=lookahead)


class Solver(Protocol):
    """Minimises mean(loss) + lam * sum(w * ((1 - l1_ratio) / 2 * b**2 + l1_ratio * |b|)) for the objective's fits."""

    objective: Objective

    def path_range(self, l1_ratio: float) -> PathRange: ...

    def solve(self, points: Sequence[PathPoint], tolerance: float) -> list[Solution]:
        """Solve the points together, starting from the nearest solutions that have not been released."""

    def release(self, solution: Solution) -> None: ...

    def linear(self, solutions: Sequence[Solution]) -> np.ndarray:
        """The linear predictor, without any offset, as (the solutions' fits, rows)."""

    def coefficients(self, solutions: Sequence[Solution]) -> np.ndarray:
        """Of the free columns and then the features, as (the solutions' fits, coefficients)."""


class SelectingSolver(Solver, Protocol):
    """A solver for penalties that set coefficients to zero."""

    def entry_lambdas(self) -> np.ndarray:
        """For each fit, the lasso's lambda at which the first penalised feature enters."""

    def n_selected(self, solution: Solution) -> np.ndarray:
        """How many features each fit has selected. An unpenalised feature always is."""

    def refit(self, solutions: Sequence[Solution], chosen: Sequence[np.ndarray], tolerance: float) -> list[Solution]:
        """The same, but that the fits in each mask are fitted again on their selected features, with no penalty."""


def fits_of(solutions: Sequence[Solution]) -> np.ndarray:
    return np.concatenate([solution.point.fits for solution in solutions])
