"""Segments of elastic-net paths, each solved on its candidate features."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from mvdask.errors import ConvergenceError
from mvdask.glm.compiled import CompiledObjective, derivatives, row_vectors, training_weights
from mvdask.glm.objective import Objective
from mvdask.glm.shrinkage import RELAXED_RIDGE, Shrinkage
from mvdask.glm.solvers.newton import minimise_each
from mvdask.glm.solvers.penalised import Penalties
from mvdask.glm.solvers.protocol import TIGHT
from mvdask.glm.solvers.working_set.columns import Design
from mvdask.glm.solvers.working_set.descent import Guide, Path, Stopping, follow
from mvdask.glm.solvers.working_set.quadratic import LANES
from mvdask.glm.solvers.working_set.screening import LOWEST_SCORE, KktCheck, KktQuery, room_for, uncertain, union
from mvdask.linalg.kernels import read_only

MOST_EXACT_FEATURES = 1500
COLUMNS_AT_ONCE = 256  # in removing confounds, to need no second copy of the whole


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


class SparseFit(NamedTuple):
    """One fit at one lambda. A grid makes ten thousand, and a tuple is the quickest record to make."""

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
    guess: SparseFit | None = None  # a rough solution at the last lambda, on some of the candidates
    screened: bool = True  # False where the candidates are all that may enter
    checks: tuple[KktCheck, ...] = ()  # whose features are among the candidates
    largest_norm: float = np.inf  # of any feature, over its weight
    lowest_score: float = LOWEST_SCORE
    relaxed: bool = False  # fit the candidates without the penalty

    @cached_property
    def chain(self) -> tuple[int, bytes]:
        """Equal for segments of one fit with the same L1 penalties, to within rounding."""
        if self.relaxed or not self.l1_ratio:
            return self.fit, self.candidates.tobytes() + self.lambdas.tobytes()
        return self.fit, (self.l1_ratio * np.append(self.start.lam, self.lambdas)).astype(np.float32).tobytes()


@dataclass(frozen=True)
class SolvedSegment:
    """A segment's solutions, one to a row."""

    features: np.ndarray
    values: np.ndarray
    losses: np.ndarray
    queried: np.ndarray  # the rows that only a pass over the view can vouch for
    query: KktQuery | None  # for those rows


def working_table(pieces: list[np.ndarray], penalised: PenalisedObjective) -> np.ndarray:
    """The free columns and then the pieces' features, each as a padded row. All segments of a round share it."""
    n = penalised.objective.n_rows
    rows = [penalised.free_columns, *pieces]
    table = np.empty((sum(map(len, rows)), n + -n % LANES), np.float32)
    table[:, n:] = 0
    np.concatenate(rows, out=table[:, :n])
    return table


def solve_segments(
    features: np.ndarray, table: np.ndarray, penalised: PenalisedObjective, segments: list[Segment]
) -> list[SolvedSegment]:
    """`table` is the `working_table` of the sorted `features`, which include every segment's candidates."""
    compiled = penalised.objective.compiled()
    n_free = penalised.objective.n_free
    solved = []
    for chain in chains(segments):
        last = None
        for segment in chain:
            if last is not None:
                segment = replace(segment, candidates=union([segment.candidates, last.features]))
            places = np.concatenate([np.arange(n_free), n_free + np.searchsorted(features, segment.candidates)])
            design = _without_confounds(Design(read_only(table), places), penalised.objective, segment.fit)
            path = _solve(compiled, design, penalised, segment, _guide(last, segment))
            solved.append(summarise(path, penalised, segment))
            used = _used(path, n_free)
            last = _Link(segment.candidates[used[n_free:]], path.coefficients[:, used], path.etas)
    return solved


def chains(segments: list[Segment]) -> list[list[Segment]]:
    """Runs of segments that differ only in their L2 penalty. Each is solved with the one before as its guide."""
    return [list(chain) for _, chain in groupby(segments, key=lambda segment: segment.chain)]


class _Link(NamedTuple):
    """What a chain's next segment needs of the last. The start is the first row."""

    features: np.ndarray
    values: np.ndarray
    etas: np.ndarray


def _guide(last: _Link | None, segment: Segment) -> Guide:
    if last is None:
        return Guide(np.zeros((0, 0)), np.zeros((0, 0)))
    n_free = len(segment.start.free_values)
    coefficients = np.zeros((len(last.values), n_free + len(segment.candidates)))
    coefficients[:, :n_free] = last.values[:, :n_free]
    coefficients[:, n_free + np.searchsorted(segment.candidates, last.features)] = last.values[:, n_free:]
    return Guide(coefficients, last.etas)


def _without_confounds(design: Design, objective: Objective, fit: int) -> Design:
    """Each fit removes the confounds in its own way, and so needs its own copy of the features."""
    if objective.confounds is None:
        return design
    table = design.table[design.places]
    for start in range(objective.n_free, len(table), COLUMNS_AT_ONCE):
        columns = table[start : start + COLUMNS_AT_ONCE, : objective.n_rows]
        columns[:] = objective.confound_regression.remove(np.array([fit]), columns)
    return Design(read_only(table), np.arange(len(table)))


def unsolved_path(segment: Segment, n: int) -> Path:
    """Room for a segment's solutions on n rows, holding its start and its guess."""
    n_free = len(segment.start.free_values)
    lambdas = np.concatenate([[segment.start.lam], segment.lambdas])
    k = len(lambdas)
    coefficients = np.zeros((k, n_free + len(segment.candidates)))
    for row, known in ((0, segment.start), (-1, segment.guess)):
        if known is not None:
            coefficients[row, :n_free] = known.free_values
            coefficients[row, n_free + np.searchsorted(segment.candidates, known.features)] = known.coef
    slopes = np.zeros((k, n), np.float32)
    return Path(segment.fit, lambdas, coefficients, np.empty((k, n)), slopes, np.empty(k), segment.guess is not None)


def unit_penalties(segment: Segment, penalised: PenalisedObjective) -> Penalties:
    """Of the free columns and the candidates, at lambda 1."""
    n_free = penalised.objective.n_free
    weights = np.concatenate([np.zeros(n_free), penalised.weights(segment.fit, segment.candidates)])
    positive = (np.arange(len(weights)) >= n_free) & penalised.shrinkage.positive
    if segment.relaxed:
        return Penalties(0 * weights, RELAXED_RIDGE * (weights > 0), positive)
    return Penalties(segment.l1_ratio * weights, (1 - segment.l1_ratio) * weights, positive)


def _solve(
    compiled: CompiledObjective, design: Design, penalised: PenalisedObjective, segment: Segment, guide: Guide
) -> Path:
    path = unsolved_path(segment, design.table.shape[1])
    unit = unit_penalties(segment, penalised)
    tolerance = segment.tolerance * penalised.objective.unit
    if segment.relaxed:
        _solve_exactly(compiled, design, unit, path, 1, tolerance)
        return path
    # A wide ridge has directions that hardly move its training rows, and an estimate of a step overlooks them.
    stopping = Stopping(tolerance, confirms=segment.tolerance <= TIGHT or not segment.l1_ratio)
    row = follow(compiled, design, unit, (path, guide), 1, stopping)
    while row < len(path.lambdas):
        lam = path.lambdas[row]
        if np.count_nonzero(path.coefficients[row - 1]) > MOST_EXACT_FEATURES:
            raise ConvergenceError(f"the elastic net did not converge at lambda {lam:.3g}")
        _solve_exactly(compiled, design, Penalties(lam * unit.l1, lam * unit.l2, unit.positive), path, row, tolerance)
        row = follow(compiled, design, unit, (path, guide), row + 1, stopping)
    return path


def _solve_exactly(
    compiled: CompiledObjective, design: Design, penalties: Penalties, path: Path, row: int, tolerance: float
) -> None:
    """Solve one row of the path by exact Newton steps in float64. They cost far more, but mind no conditioning."""
    n = len(compiled.y)
    columns = design.table[design.places, :n].astype(float)
    state = path.coefficients[row : row + 1]
    state[0] = path.coefficients[row - 1]
    as_rows = Penalties(penalties.l1[None], penalties.l2[None], penalties.positive)
    [path.losses[row]] = minimise_each(compiled, columns, np.array([path.fit]), as_rows, state, tolerance)
    if np.isnan(path.losses[row]):
        raise ConvergenceError(f"the elastic net did not converge at lambda {path.lambdas[row]:.3g}")
    path.slopes[row, :n] = slopes_at(compiled, path.fit, state[0] @ columns)


def slopes_at(compiled: CompiledObjective, fit: int, eta: np.ndarray) -> np.ndarray:
    """The slope of a fit's mean loss on each row."""
    weights, _, slopes, curvatures = row_vectors(len(eta))
    training_weights(compiled, fit, weights)
    derivatives(compiled, eta, weights, slopes, curvatures)
    return slopes


def _used(path: Path, n_free: int) -> np.ndarray:
    """A mask of the free columns, and of the candidates that any row uses."""
    used = np.count_nonzero(path.coefficients, axis=0) > 0
    used[:n_free] = True
    return used


def summarise(path: Path, penalised: PenalisedObjective, segment: Segment) -> SolvedSegment:
    """Keep the features that any solution uses, and ask for a KKT check where the earlier ones leave doubt."""
    objective = penalised.objective
    used = _used(path, objective.n_free)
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
