"""Each model's best setting, from a finished walk. Ties go to the sparser model: the larger mixing value and lambda."""

from typing import NamedTuple

import numpy as np

from mvdask.glm.solvers.protocol import TIGHT
from mvdask.glm.tuning.walk import Walk

MAX_RIVALS = 5
TIE = 1e-12


class Choices(NamedTuple):
    """For each mixing value and model, the chosen column of the grid, and its score."""

    columns: np.ndarray
    scores: np.ndarray


def choose(walk: Walk, rule: str) -> tuple[np.ndarray, np.ndarray]:
    """Each model's row and column of the grid."""
    has_gaps = len(walk.stops) < walk.grid.lambdas.shape[1] and not walk.grid.is_tabulated
    choices = _choose_by_spline(walk) if has_gaps else _choose_from_scores(walk, rule)
    rows = first_best(choices.scores, TIE * walk.solver.objective.unit)
    return rows, choices.columns[rows, np.arange(len(rows))]


def first_best(scores: np.ndarray, slack: float) -> np.ndarray:
    """The first place along the first axis whose score is within `slack` of the lowest."""
    return np.argmax(scores <= scores.min(axis=0) + slack, axis=0)


def _choose_from_scores(walk: Walk, rule: str) -> Choices:
    """Where every column has been solved."""
    choices = Choices(np.empty(walk.ends.shape, int), np.empty(walk.ends.shape))
    all_sums = np.array([walk.scores[column] for column in sorted(walk.scores)])
    for (row, model), end in np.ndenumerate(walk.ends):
        sizes = walk.sizes[walk.serves[model]]
        sums = all_sums[: walk.stops[end - 1] + 1, row, walk.serves[model]]
        means = sums.sum(axis=1) / sizes.sum()
        slack = TIE * walk.solver.objective.unit
        if rule == "1se":
            best = means.argmin()
            variance = np.average((sums[best] / sizes - means[best]) ** 2, weights=sizes)
            slack += np.sqrt(variance / max(len(sizes) - 1, 1))
        column = first_best(means, slack)
        choices.columns[row, model] = column
        choices.scores[row, model] = means[column]
    return choices


def _choose_by_spline(walk: Walk) -> Choices:
    choices = Choices(np.empty(walk.ends.shape, int), np.empty(walk.ends.shape))
    trials: list[tuple[int, int, int]] = []
    for end in np.unique(walk.ends):
        rows, models = np.nonzero(walk.ends == end)
        splines, is_rival = _rivals(walk, walk.curves[:end, rows, models])
        is_tied = is_rival.sum(axis=0) > 1
        choices.columns[rows, models] = is_rival.argmax(axis=0)
        choices.scores[rows, models] = np.where(is_tied, np.inf, splines.min(axis=0))
        columns, curves = np.nonzero(is_rival & is_tied)
        trials += zip(rows[curves].tolist(), models[curves].tolist(), columns.tolist())
    _settle(walk, sorted(trials), choices)
    return choices


def _rivals(walk: Walk, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Splines through curves that are known at the first stops, (stops, curves), and the columns that each leaves open.

    Both results have shape (columns down to the last of those stops, curves).
    """
    stops = walk.stops[: len(known)]
    cubic, straight = walk.grid.interpolators(len(stops))
    tie = TIE * walk.solver.objective.unit
    # On a log scale, so that one exploding stop cannot make the spline ring.
    splines = np.exp(cubic @ np.log(np.maximum(known, tie)))
    doubt = walk.roughness * np.abs(splines - straight @ known)
    curves = np.arange(known.shape[1])
    is_suspect = np.zeros(splines.shape, bool)
    is_suspect[splines.argsort(axis=0, kind="stable")[:MAX_RIVALS], curves] = True
    is_suspect[stops[first_best(known, tie)], curves] = True
    return splines, is_suspect & (splines - doubt <= (splines + doubt).min(axis=0) + tie)


def _settle(walk: Walk, trials: list[tuple[int, int, int]], choices: Choices) -> None:
    """Solve each (row, model, column) tightly, and keep the best of each model's in `choices`."""
    tie = TIE * walk.solver.objective.unit
    at_once = walk.ends.size  # no wider than the walk, to need no more memory
    for first in range(0, len(trials), at_once):
        group = trials[first : first + at_once]
        points = [walk.grid.point(walk.fits[walk.serves[model]], row, column) for row, model, column in group]
        for (row, model, column), solution in zip(group, walk.solver.solve(points, TIGHT)):
            loss = solution.losses.sum() / walk.sizes[walk.serves[model]].sum()
            if loss < choices.scores[row, model] - tie:
                choices.columns[row, model] = column
                choices.scores[row, model] = loss
            walk.solver.release(solution)
