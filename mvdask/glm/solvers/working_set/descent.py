"""One segment of one elastic-net path, by proximal Newton on a working set of features held in memory.

The lambdas are taken in runs. A run's last lambda is solved first, and then the middle of each gap, from the line
between the gap's ends. Most solutions thus start close enough for a sweep or two, and on the right features.
Closer still with a *guide*: the path at the next mixing value, where features enter at nearly the same L1 penalties.

Steps are found in float32 and added up in float64, so each corrects the rounding of the last. Shapes use m
coefficients, k lambdas and n rows, with their padding.
"""

from typing import NamedTuple

import numpy as np

from mvdask.glm.compiled import CompiledObjective, coupling_at, derivatives, held_out_loss, training_weights
from mvdask.glm.solvers.line_search import LEAST_CURVATURE, step_length
from mvdask.glm.solvers.penalised import Penalties
from mvdask.glm.solvers.working_set.columns import Design, add_four, four_places, zero_gradients
from mvdask.glm.solvers.working_set.quadratic import SWEEP_SHARE, Accuracy, minimise, model_at, read_step
from mvdask.linalg.kernels import kernel, subroutine, total

MAX_STEPS = 50
FORCING = 2e-2
RUN_REACH = 1.5  # as a ratio of lambdas
MODEL_SHARE = 0.05  # of the tolerance, that the error of the last step's quadratic model may take


class Path(NamedTuple):
    """A fit's solutions at falling lambdas. The first row is where it starts."""

    fit: int
    lambdas: np.ndarray  # (k,)
    coefficients: np.ndarray  # (k, m)
    etas: np.ndarray  # (k, n), the linear predictors
    slopes: np.ndarray  # (k, n) in float32, of the loss on each row
    losses: np.ndarray  # (k,), held out
    has_guess: bool  # whether the last row already holds a rough solution


class Guide(NamedTuple):
    """The same fit's path at the same L1 penalties, but another mixing value. Without one, both arrays have no rows."""

    coefficients: np.ndarray  # (k, m)
    etas: np.ndarray  # (k, n)


class Stopping(NamedTuple):
    """When a solution is close enough."""

    tolerance: float  # on the linear predictor's mean squared error
    confirms: bool  # whether a last step must show it, where otherwise an estimate of that step will do


class _Problem(NamedTuple):
    objective: CompiledObjective
    design: Design
    unit_penalties: Penalties  # at lambda 1
    weights: np.ndarray  # (n,)
    stopping: Stopping


@kernel
def follow(
    objective: CompiledObjective,
    design: Design,
    unit_penalties: Penalties,
    paths: tuple[Path, Guide],
    first: int,
    stopping: Stopping,
) -> int:
    """Solve the rows of the path from `first` on. Returns the first row that is not solved, or k."""
    path, guide = paths
    k = len(path.lambdas)
    problem = _Problem(objective, design, unit_penalties, np.zeros(design.table.shape[1]), stopping)
    training_weights(objective, path.fit, problem.weights)
    top = first - 1
    before = top
    _predict(design, path, top)
    while top < k - 1:
        end = top + 1
        while end < k - 1 and path.lambdas[end + 1] * RUN_REACH >= path.lambdas[top]:
            end += 1
        if end < k - 1 or not path.has_guess:
            _extrapolate(path, guide, before, top, end)
        _predict(design, path, end)
        if not _solve_run(problem, path, guide, top, end):
            for a in range(len(design.places)):
                path.coefficients[end, a] = path.coefficients[top, a]  # it must not serve as a guess
            return top + 1
        for row in range(top + 1, end + 1):
            path.losses[row] = held_out_loss(objective, path.fit, path.etas[row])
        before = top if top >= first else end
        top = end
    return k


@subroutine
def _extrapolate(path: Path, guide: Guide, before: int, top: int, row: int) -> None:
    """Start a row by moving from `top` as the guide does, or else as the path did. No coefficient changes sign."""
    lambdas = path.lambdas
    reach = 0.0
    if before < top:
        reach = min(np.log(lambdas[top] / lambdas[row]) / np.log(lambdas[before] / lambdas[top]), 1.0)
    b = path.coefficients
    for a in range(b.shape[1]):
        guess = b[top, a] + reach * (b[top, a] - b[before, a])
        sign = b[top, a]
        if len(guide.coefficients):
            guess = b[top, a] + guide.coefficients[row, a] - guide.coefficients[top, a]
            sign += guide.coefficients[row, a]
        b[row, a] = guess if guess * sign > 0 else 0.0


@subroutine
def _predict(design: Design, path: Path, row: int) -> None:
    """Fill in a row's linear predictor, in float64."""
    table, places = design
    b = path.coefficients[row]
    eta = path.etas[row]
    for i in range(len(eta)):
        eta[i] = 0
    used = np.empty(len(b), np.int64)
    count = 0
    for a in range(len(b)):
        used[count] = a
        count += b[a] != 0
    used = used[:count]
    multiples = np.empty(4)
    for first in range(0, count, 4):
        for j in range(4):
            multiples[j] = b[used[first + j]] if first + j < count else 0.0
        add_four(table, four_places(places, used, first), multiples, eta)


@subroutine
def _solve_run(problem: _Problem, path: Path, guide: Guide, top: int, end: int) -> bool:
    """Solve the rows after `top`, down to `end`. Returns whether all converged."""
    curvatures = np.empty(end - top)  # of each row's loss, in all
    gap = 1
    while gap < end - top:
        gap *= 2
    widest = gap
    while gap:
        for row in range(min(top + gap, end), end + (gap == widest), 2 * gap):
            if row < end:
                _interpolate(path, guide, row - gap, row, min(row + gap, end))
            curvatures[row - top - 1] = _solve_row(problem, path, row, row == end)
            if np.isnan(curvatures[row - top - 1]):
                return False
        gap //= 2
    # Between the ends, only features that a neighbour uses were tried.
    for _ in range(MAX_STEPS):
        gains = _gains_from_zeros(problem, path, top + 1, curvatures)
        is_solved = True
        for j in range(len(gains)):
            if gains[j] > MODEL_SHARE * problem.stopping.tolerance * curvatures[j]:
                is_solved = False
                if np.isnan(_solve_row(problem, path, top + 1 + j, True)):
                    return False
        if is_solved:
            return True
    return False


@subroutine
def _interpolate(path: Path, guide: Guide, above: int, row: int, below: int) -> None:
    """Start a row on the line between two solutions, bent as the guide is. Its linear predictor follows for free."""
    share = np.log(path.lambdas[above] / path.lambdas[row]) / np.log(path.lambdas[above] / path.lambdas[below])
    for values, guiding in ((path.coefficients, guide.coefficients), (path.etas, guide.etas)):
        for j in range(values.shape[1]):
            values[row, j] = (1 - share) * values[above, j] + share * values[below, j]
        if len(guiding):
            for j in range(values.shape[1]):
                values[row, j] += guiding[row, j] - (1 - share) * guiding[above, j] - share * guiding[below, j]


@subroutine
def _solve_row(problem: _Problem, path: Path, row: int, may_enter: bool) -> float:
    """Take Newton steps from where the row stands. Returns the loss's total curvature, or NaN if they failed."""
    objective, design, unit, weights, (tolerance, confirms) = problem
    b = path.coefficients[row]
    eta = path.etas[row]
    penalties = Penalties(np.empty(len(b)), np.empty(len(b)), unit.positive)
    for a in range(len(b)):
        penalties.l1[a] = path.lambdas[row] * unit.l1[a]
        penalties.l2[a] = path.lambdas[row] * unit.l2[a]
    step = np.empty(len(b))
    eta_step = np.empty(len(eta))
    slope = np.zeros(len(eta))
    curvature = np.zeros(len(eta))
    derivatives(objective, eta, weights, slope, curvature)
    for _ in range(MAX_STEPS):
        enough = tolerance * max(total(curvature), LEAST_CURVATURE)
        model = model_at(design, (slope, curvature, coupling_at(objective, eta, weights)), b, penalties, may_enter)
        last_change = minimise(model, penalties, Accuracy(FORCING, enough))
        gain = read_step(model, b, penalties, (step, eta_step))
        t = step_length(objective, weights, penalties, (b, eta), (step, eta_step))
        if not t * gain * last_change >= 0:
            break
        for a in range(len(b)):
            b[a] += t * step[a]
        for i in range(len(eta)):
            eta[i] += t * eta_step[i]
        if not objective.has_intercept:  # the step needed one, but extrapolating it would run away
            for i in range(len(objective.y)):
                eta[i] -= b[0]
            b[0] = 0.0
        derivatives(objective, eta, weights, slope, curvature)
        # Where the model's slopes are out by e, a further step could gain at most sum(e**2 / curvature).
        model_error = 0.0
        for i in range(len(eta)):
            error = slope[i] - model.slope[i] - model.curvature[i] * eta_step[i]
            model_error += error * error / (curvature[i] + 1e-200)
            path.slopes[row, i] = slope[i]
        is_exact = t == 1 and last_change <= SWEEP_SHARE * enough and model_error <= MODEL_SHARE * enough
        if gain <= enough or (is_exact and not confirms):
            return max(total(curvature), LEAST_CURVATURE)
    return np.nan


@subroutine
def _gains_from_zeros(problem: _Problem, path: Path, first: int, curvatures: np.ndarray) -> np.ndarray:
    """About what each of these rows would gain from moving its zero coefficients. `curvatures` has one for each."""
    table, places = problem.design
    l1, l2, positive = problem.unit_penalties
    rows = slice(first, first + len(curvatures))
    b = path.coefficients[rows]
    gradients = np.zeros(b.shape)
    zero_gradients(problem.design, b, path.slopes[rows], gradients)
    gains = np.zeros(len(b))
    for j, lam in enumerate(path.lambdas[rows]):
        for a in range(len(places)):
            excess = (-gradients[j, a] if positive[a] else abs(gradients[j, a])) - lam * l1[a]
            if excess > 0 and b[j, a] == 0:
                mean_square = 0.0
                for i in range(table.shape[1]):
                    mean_square += problem.weights[i] * table[places[a], i] ** 2
                gains[j] += excess**2 / (curvatures[j] * mean_square + lam * l2[a] + 1e-200)
    return gains
