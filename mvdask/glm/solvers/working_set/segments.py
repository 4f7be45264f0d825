"""Segments of elastic-net paths, each solved on its candidate features."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mvdask.errors import ConvergenceError
from mvdask.glm.compiled import CompiledObjective, derivatives, training_weights
from mvdask.glm.objective import Objective
from mvdask.glm.shrinkage import RELAXED_RIDGE, Shrinkage
from mvdask.glm.solvers.newton import minimise_each
from mvdask.glm.solvers.penalised import Penalties
from mvdask.glm.solvers.working_set.descent import Path, follow
from mvdask.glm.solvers.working_set.quadratic import LANES
from mvdask.glm.solvers.working_set.screening import LOWEST_SCORE, KktCheck, KktQuery, room_for, uncertain

MOST_EXACT_FEATURES = 1500
COLUMNS_AT_ONCE = 256  # in building a design, to need no second copy of the whole


@dataclass(frozen=True)
class PenalisedObjective:
    """What all paths of a view share."""

    objective: Objective
    shrinkage: Shrinkage

    @cached_property
    def free_columns(self) -> np.ndarray:
        return self.objective.free_columns.astype(np.float32)

    def weight_row(self, fit: int) -> int:
        """The row of the penalty weights that a fit uses."""
        weights = self.shrinkage.weights
        return 0 if weights is None or len(weights) == 1 else int(self.objective.folds.model[fit])

    def weights(self, fit: int, features: np.ndarray) -> np.ndarray:
        weights = self.shrinkage.weights
        return np.ones(len(features)) if weights is None else weights[self.weight_row(fit), features]


@dataclass(frozen=True)
class SparseFit:
    """One fit at one lambda."""

    lam: float
    features: np.ndarray  # sorted; all others are zero
    values: np.ndarray  # of the free columns, then of `features`
    loss: float = np.nan  # summed over the held-out rows
    tolerance: float = np.inf  # infinite while it is not known to hold on all features

    @property
    def coef(self) -> np.ndarray:
        return self.values[len(self.values) - len(self.features) :]

    @property
    def free_values(self) -> np.ndarray:
        return self.values[: len(self.values) - len(self.features)]


@dataclass(frozen=True)
class Segment:
    """Some falling lambdas of one fit's path, to be solved on the same candidates."""

    fit: int
    l1_ratio: float
    start: SparseFit
    lambdas: np.ndarray
    candidates: np.ndarray  # sorted, and including the start's features
    tolerance: float
    screened: bool = True  # False where the candidates are all that may enter
    checks: tuple[KktCheck, ...] = ()  # whose features are among the candidates
    largest_norm: float = np.inf  # of any feature, over its weight
    lowest_score: float = LOWEST_SCORE
    relaxed: bool = False  # fit the candidates without the penalty


@dataclass(frozen=True)
class SolvedSegment:
    """A segment's solutions, one to a row."""

    features: np.ndarray
    values: np.ndarray
    losses: np.ndarray
    queried: np.ndarray  # the rows that only a pass over the view can vouch for
    query: KktQuery | None  # for those rows


def solve_segments(
    features: np.ndarray, table: np.ndarray, penalised: PenalisedObjective, segments: list[Segment]
) -> list[SolvedSegment]:
    """`table` has a row for each of the sorted `features`, which include every segment's candidates."""
    compiled = penalised.objective.compiled()
    solved = []
    for segment in segments:
        design = _design(table, np.searchsorted(features, segment.candidates), penalised, segment.fit)
        solved.append(_summarise(_solve(compiled, design, penalised, segment), penalised, segment))
    return solved


def _design(table: np.ndarray, places: np.ndarray, penalised: PenalisedObjective, fit: int) -> np.ndarray:
    """The free columns and then the candidates without their confounds, each as a padded row."""
    n_free, n = penalised.free_columns.shape
    design = np.empty((n_free + len(places), n + -n % LANES), np.float32)
    design[:, n:] = 0
    design[:n_free, :n] = penalised.free_columns
    confounds = penalised.objective.confound_regression
    for start in range(0, len(places), COLUMNS_AT_ONCE):
        columns = table[places[start : start + COLUMNS_AT_ONCE]]
        design[n_free + start : n_free + start + len(columns), :n] = confounds.remove(np.array([fit]), columns)
    return design


def _solve(compiled: CompiledObjective, design: np.ndarray, penalised: PenalisedObjective, segment: Segment) -> Path:
    n_free = penalised.objective.n_free
    lambdas = np.concatenate([[segment.start.lam], segment.lambdas])
    k = len(lambdas)
    path = Path(segment.fit, lambdas, np.zeros((k, len(design))), np.zeros((k, design.shape[1])), np.empty(k))
    path.coefficients[0, :n_free] = segment.start.free_values
    path.coefficients[0, n_free + np.searchsorted(segment.candidates, segment.start.features)] = segment.start.coef

    weights = np.concatenate([np.zeros(n_free), penalised.weights(segment.fit, segment.candidates)])
    positive = (np.arange(len(design)) >= n_free) & penalised.shrinkage.positive
    tolerance = segment.tolerance * penalised.objective.unit
    if segment.relaxed:
        _solve_exactly(
            compiled, design, Penalties(0 * weights, RELAXED_RIDGE * (weights > 0), positive), path, 1, tolerance
        )
        return path
    unit = Penalties(segment.l1_ratio * weights, (1 - segment.l1_ratio) * weights, positive)
    row = follow(compiled, design, unit, path, 1, tolerance)
    while row < k:
        if np.count_nonzero(path.coefficients[row - 1]) > MOST_EXACT_FEATURES:
            raise ConvergenceError(f"the elastic net did not converge at lambda {lambdas[row]:.3g}")
        penalties = Penalties(lambdas[row] * unit.l1, lambdas[row] * unit.l2, positive)
        _solve_exactly(compiled, design, penalties, path, row, tolerance)
        row = follow(compiled, design, unit, path, row + 1, tolerance)
    return path


def _solve_exactly(
    compiled: CompiledObjective, design: np.ndarray, penalties: Penalties, path: Path, row: int, tolerance: float
) -> None:
    """Solve one row of the path by exact Newton steps in float64. They cost far more, but mind no conditioning."""
    n = len(compiled.y)
    columns = design[:, :n].astype(float)
    state = path.coefficients[row : row + 1]
    state[0] = path.coefficients[row - 1]
    as_rows = Penalties(penalties.l1[None], penalties.l2[None], penalties.positive)
    [path.losses[row]] = minimise_each(compiled, columns, np.array([path.fit]), as_rows, state, tolerance)
    if np.isnan(path.losses[row]):
        raise ConvergenceError(f"the elastic net did not converge at lambda {path.lambdas[row]:.3g}")
    weights = np.empty(n)
    training_weights(compiled, path.fit, weights)
    derivatives(compiled, state[0] @ columns, weights, path.slopes[row], np.empty(n))


def _summarise(path: Path, penalised: PenalisedObjective, segment: Segment) -> SolvedSegment:
    """Keep the features that any solution uses, and ask for a KKT check where the earlier ones leave doubt."""
    objective = penalised.objective
    used = np.count_nonzero(path.coefficients[1:], axis=0) > 0
    used[: objective.n_free] = True
    features = segment.candidates[used[objective.n_free :]]
    queried = np.zeros(0, int)
    query = None
    if segment.screened:
        slopes = objective.confound_regression.remove_adjoint(
            np.array([segment.fit]), path.slopes[1:, : objective.n_rows]
        )
        slopes = slopes / (segment.l1_ratio * segment.lambdas[:, None])
        queried = uncertain(slopes, segment.checks, segment.largest_norm)
        if len(queried):
            weight_row = penalised.weight_row(segment.fit)
            query = KktQuery(
                slopes[queried].astype(np.float32), weight_row, room_for(len(features)), segment.lowest_score
            )
    return SolvedSegment(features, path.coefficients[1:, used], path.losses[1:], queried, query)
