"""Each model's best setting, from a finished walk. Ties go to the sparser model: the larger mixing value and lambda."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline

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
    trials = []
    for end in np.unique(walk.ends):
        places = np.argwhere(walk.ends == end)
        known = walk.curves[:end, places[:, 0], places[:, 1]]
        for (row, model), own, spline in zip(places, known.T, _splines(walk, known).T):
            rivals = _rivals(walk, own, spline)
            choices.columns[row, model] = rivals[0]
            choices.scores[row, model] = spline.min() if len(rivals) == 1 else np.inf
            trials += [(row, model, column) for column in rivals if len(rivals) > 1]
    _settle(walk, sorted(trials), choices)
    return choices


def _splines(walk: Walk, known: np.ndarray) -> np.ndarray:
    """Curves that are known at the first stops, (stops, curves), at every column down to the last of those."""
    stops = walk.stops[: len(known)]
    depths = -walk.grid.logs[: stops[-1] + 1]
    # On a log scale, so that one exploding stop cannot make the spline ring.
    logs = np.log(np.maximum(known, TIE * walk.solver.objective.unit))
    return np.exp(make_interp_spline(depths[stops], logs, min(3, len(stops) - 1))(depths))


def _rivals(walk: Walk, known: np.ndarray, spline: np.ndarray) -> np.ndarray:
    """The rising columns that one curve's spline cannot rule out."""
    stops = walk.stops[: len(known)]
    depths = -walk.grid.logs[: len(spline)]
    tie = TIE * walk.solver.objective.unit
    doubt = walk.roughness * np.abs(spline - np.interp(depths, depths[stops], known))
    suspects = np.union1d(np.argsort(spline, kind="stable")[:MAX_RIVALS], stops[first_best(known, tie)])
    return suspects[(spline - doubt)[suspects] <= (spline + doubt).min() + tie]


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
