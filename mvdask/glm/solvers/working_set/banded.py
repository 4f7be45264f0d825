"""Segments whose candidates are too many for one task, solved by passes over bands of rows.

Nothing is held that grows with the square of the candidates, or with candidates times rows. Steps are limited-memory
BFGS on the coefficients that stay clear of zero (two-metric projection), and all segments share each pass. Shapes use
k segments and m coefficients.
"""

from functools import partial

import numpy as np

from mvdask.glm.solvers.penalised import Penalties
from mvdask.glm.solvers.protocol import TIGHT
from mvdask.glm.solvers.streaming import Iterate, Passes, Rows, lbfgs_product
from mvdask.glm.solvers.working_set.segments import (
    PenalisedObjective,
    Segment,
    SolvedSegment,
    slopes_at,
    summarise,
    unit_penalties,
    unsolved_path,
)

BARRED = 1e30  # the L1 penalty of a feature that is only another segment's candidate
MARGIN = 1e-2  # on the tolerance, since a short history underrates what is left to gain
FINEST_TOLERANCE = TIGHT / 100  # that sums in float32 can meet
MAX_HALVINGS = 30


def solve_in_passes(
    rows: Rows, features: np.ndarray, variances: np.ndarray, penalised: PenalisedObjective, segments: list[Segment]
) -> list[SolvedSegment]:
    """`rows` has the sorted `features`, which include every segment's candidates, and have these `variances`."""
    objective = penalised.objective
    n_free = objective.n_free
    passes = Passes(rows, objective, len(features))
    propose = partial(_projected_steps, np.concatenate([np.mean(objective.free_columns**2, axis=1), variances]))
    compiled = objective.compiled()
    paths = [unsolved_path(segment, objective.n_rows) for segment in segments]
    places = [np.r_[:n_free, n_free + np.searchsorted(features, segment.candidates)] for segment in segments]
    fits = np.array([segment.fit for segment in segments])
    tolerance = max(MARGIN * min(segment.tolerance for segment in segments), FINEST_TOLERANCE)

    states = np.zeros((len(segments), passes.width))
    l1 = np.full_like(states, BARRED)
    l2 = np.zeros_like(states)
    positive = (np.arange(passes.width) >= n_free) & penalised.shrinkage.positive
    for j, segment in enumerate(segments):
        states[j, places[j]] = paths[j].coefficients[0]
        l1[j, places[j]], l2[j, places[j]], _ = unit_penalties(segment, penalised)

    for row in range(1, max(len(path.lambdas) for path in paths)):
        going = [j for j, path in enumerate(paths) if row < len(path.lambdas)]
        lambdas = np.array([[paths[j].lambdas[row]] for j in going])
        moved = states[going]
        penalties = Penalties(lambdas * l1[going], lambdas * l2[going], positive)
        losses = passes.descend(fits[going], penalties, moved, tolerance, propose)
        states[going] = moved
        for j, loss in zip(going, losses):
            paths[j].coefficients[row] = states[j, places[j]]
            paths[j].losses[row] = loss
        if any(segments[j].screened for j in going):
            for j, eta in zip(going, passes.linear(fits[going], moved)):
                paths[j].slopes[row] = slopes_at(compiled, fits[j], eta)
    return [summarise(path, penalised, segment) for path, segment in zip(paths, segments)]


def _projected_steps(variances: np.ndarray, at: Iterate, penalties: Penalties, tolerance: float) -> np.ndarray:
    """A coefficient that would be zero if it moved alone goes to zero. The others take a quasi-Newton step."""
    l1, l2, positive = penalties
    b = at.states
    diagonal = at.curvatures[:, None] * variances + l2 + 1e-100
    gradient = at.gradients + l2 * b
    pull = diagonal * b - gradient
    signs = np.sign(pull)
    has_kink = (l1 > 0) | positive
    free = ~has_kink | ((np.abs(pull) > l1) & (signs * b >= 0) & ~(positive & (pull < 0)))
    gradient = np.where(free, gradient + l1 * signs, 0)
    direction = -_inverse_hessian_times(gradient, at.moves * free, (at.changes + l2 * at.moves) * free, diagonal)
    # Stopping coefficients at zero can turn a long step uphill, but never a short one.
    for _ in range(MAX_HALVINGS):
        steps = np.where(~free | (has_kink & ((b + direction) * signs < 0)), -b, direction)
        is_spoilt = np.vecdot(gradient, steps) > 0.1 * np.vecdot(gradient, direction)
        if not is_spoilt.any():
            break
        direction[is_spoilt] /= 2
    return steps


def _inverse_hessian_times(
    vector: np.ndarray, moves: np.ndarray, changes: np.ndarray, diagonal: np.ndarray
) -> np.ndarray:
    """By BFGS updates of a multiple of `diagonal`, (k, m), for the `moves` and gradient `changes`, (steps, k, m)."""
    scale = np.ones(len(vector))
    for move, change in zip(moves, changes):  # the latest step with any curvature sets the multiple
        curvature = np.vecdot(move, change)
        np.divide(curvature, np.vecdot(change, change / diagonal), out=scale, where=curvature > 0)
    return lbfgs_product(vector, moves, changes, lambda rest: scale[:, None] * rest / diagonal)
