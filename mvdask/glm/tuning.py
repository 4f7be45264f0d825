"""Choose each model's lambda by cross-validation, with any solver.

The held-out loss is smooth in log lambda. So solve only some nodes of the grid, loosely, and draw a spline through
them. Where the spline leaves doubt about the best grid value, solve the rivals tightly and compare.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.stats import rankdata

from mvdask.errors import ConvergenceError
from mvdask.glm.batch import LOOSE, TIGHT, Solver, Terrain
from mvdask.glm.families import HELD_OUT
from mvdask.glm.penalty import Penalty

STEPS_PER_DECADE = 25
DECADES = 10
LEAST_GAIN = 1e-4  # in mean loss, over a decade
ROUGH = 1e-4
CLEAR_RISE = 1.03
MAX_RIVALS = 5
TIE = 1e-12


@dataclass(frozen=True)
class Tuned:
    lambdas: np.ndarray  # for each model
    states: np.ndarray
    scores: np.ndarray  # each model's cross-validated score at its lambda; NaN if there was no choice


def tune(solver: Solver, penalty: Penalty) -> Tuned:
    """Pick lambda for every model from its tuners, and solve the model there."""
    search = _Search(solver, penalty)
    search.scan()
    chosen, scores = search.choose()
    models = np.arange(len(chosen))
    # A model lies close to the mean of its tuners, which each left out a part of its rows.
    states = np.array([search.start(model, index).mean(axis=0) for model, index in enumerate(chosen)])
    solver.solve(models, search.grid[chosen], states, TIGHT / 10)
    return Tuned(search.grid[chosen], states, scores)


def lambda_grid(terrain: Terrain, given: object, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """The grid, falling, and the indices of the nodes to solve."""
    if given is None:
        top = terrain.stride * int(np.ceil(np.log10(terrain.top) * STEPS_PER_DECADE / terrain.stride))
        grid = 10.0 ** ((top - np.arange(DECADES * STEPS_PER_DECADE + 1)) / STEPS_PER_DECADE)
    else:
        grid = np.unique(np.asarray(given, float))[::-1]
    steps = -np.log10(grid) * STEPS_PER_DECADE
    nodes = [0]
    for i in range(1, len(grid)):
        if i == len(grid) - 1 or steps[i + 1] - steps[nodes[-1]] > stride + 1e-6:
            nodes.append(i)
    return grid, np.array(nodes)


class _Search:
    def __init__(self, solver: Solver, penalty: Penalty) -> None:
        self.solver, self.penalty, folds = solver, penalty, solver.batch.folds
        self.tuners = np.arange(folds.n_models, len(folds.model))
        self.model = folds.model[self.tuners]
        self.members = [np.flatnonzero(self.model == model) for model in range(folds.n_models)]
        self.sizes = solver.batch.n_held_out[self.tuners]
        self.model_sizes = np.bincount(self.model, self.sizes)
        # Ranks, counts and standard errors are not smooth, so those searches solve the whole grid.
        self.smooth = penalty.metric == "deviance" and penalty.rule == "min" and not penalty.relax
        self.grid, self.nodes = lambda_grid(solver.terrain, penalty.lambdas, solver.terrain.stride * self.smooth)
        self.logs = np.log10(self.grid)
        self.solved: dict[int, np.ndarray] = {}  # grid index -> tuners' states
        self.curve = np.empty((0, folds.n_models))  # pooled loss at each node
        self.scores: list[np.ndarray] = []  # each tuner's summed score at each node
        self.ends = np.full(folds.n_models, len(self.nodes))  # how many nodes each model's search covers

    def scan(self) -> None:
        """Walk down the nodes until every model has passed its optimum."""
        for count, index in enumerate(self.nodes, 1):
            states = self._blend(index, slice(None))
            lambdas = np.full(len(self.tuners), self.grid[index])
            try:
                losses = self.solver.solve(self.tuners, lambdas, states, self._tolerance())
            except ConvergenceError:
                # The last decades only make sure. Losing them is harmless once no model is still gaining.
                deep = self.penalty.lambdas is None and self.grid[index] < 1e-5 * self.grid[0]
                if not (deep and (self._stopped_gaining() | (self.ends < count)).all()):
                    raise
                self.ends = np.minimum(self.ends, count - 1)
                return
            self.curve = np.vstack([self.curve, self._pool(losses)])
            self.scores.append(losses if self.penalty.metric == "deviance" else self._class_scores(states))
            self.solved[index] = states
            self._forget(count)
            if self.penalty.lambdas is None:
                self.ends[self._passed_optimum(count) & (self.ends > count)] = count
            if self.ends.max() <= count:
                return

    def _tolerance(self) -> float:
        if not self.smooth:
            return TIGHT
        if len(self.curve) < 3:
            return LOOSE
        # Well past every optimum and still rising, a node only has to show that it is no better.
        clear = self.curve[-2] > self.curve.min(axis=0) + LEAST_GAIN * self.solver.batch.unit
        return ROUGH if (clear & (self.curve[-1] > self.curve[-2]) | (self.ends <= len(self.curve))).all() else LOOSE

    def _pool(self, sums: np.ndarray) -> np.ndarray:
        return np.bincount(self.model, sums) / self.model_sizes

    def _stopped_gaining(self) -> np.ndarray:
        """Whether each model gained next to nothing over the last decade."""
        logs = self.logs[self.nodes[: len(self.curve)]]
        if not len(logs) or not len(earlier := np.flatnonzero(logs >= logs[-1] + 0.95)):
            return np.zeros(len(self.ends), bool)
        return self.curve[earlier[-1]] - self.curve[-1] < LEAST_GAIN * self.solver.batch.unit

    def _passed_optimum(self, count: int) -> np.ndarray:
        # Above the middle, the loss may rise on strong noise directions before weaker ones bring the signal.
        depth = np.log10(self.solver.terrain.middle) - self.logs[self.nodes[count - 1]]
        loss, before = self.curve[-1], self.curve[max(count - 2, 0)]
        turned_up = (loss > CLEAR_RISE * self.curve.min(axis=0)) & (loss > before)
        return (turned_up & (depth >= 0)) | (self._stopped_gaining() & (depth >= 1))

    def _forget(self, count: int) -> None:
        """Keep only the states that can still serve as starts; at 40,000 subjects each node's take 70 MB."""
        bests = set(self.curve.argmin(axis=0))
        wanted = {place + step for place in bests for step in (-1, 0, 1)} | {count - 3, count - 2, count - 1}
        for place, index in enumerate(self.nodes[:count]):
            if place not in wanted:
                self.solved.pop(index, None)

    def start(self, model: int, index: int) -> np.ndarray:
        """Starting states for a model's tuners at a grid index."""
        return self._blend(index, self.members[model])

    def _blend(self, index: int, rows: np.ndarray | slice) -> np.ndarray:
        """Predict states from the three nearest solved nodes."""
        if not self.solved:
            return self.solver.null(self.tuners[rows])
        near = sorted(sorted(self.solved, key=lambda node: abs(node - index))[:3])
        states = [self.solved[node][rows] for node in near]
        if len(near) < 3 or np.ptp(self.logs[[*near, index]]) > 1.01:
            return states[int(np.argmin(np.abs(np.array(near) - index)))].copy()
        # Paths move like 1 / lambda, then log lambda, then lambda. Find the power, and fit a parabola in it.
        t = np.log(self.grid[[*near, index]] / self.grid[near[1]])
        speeds = [np.linalg.norm(states[i + 1][0] - states[i][0]) / (t[i] - t[i + 1]) + 1e-300 for i in (0, 1)]
        power = np.clip(2 * (np.log(speeds[1]) - np.log(speeds[0])) / (t[2] - t[0]), -1, 1)
        u = np.expm1(power * t) / power if abs(power) > 1e-6 else t
        blend = np.zeros_like(states[0])
        for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
            blend += states[i] * ((u[3] - u[j]) * (u[3] - u[k]) / ((u[i] - u[j]) * (u[i] - u[k])))
        return blend

    def _class_scores(self, states: np.ndarray) -> np.ndarray:
        """Each tuner's errors, or its 1 - AUC times its size, so that either pools like a loss."""
        batch = self.solver.batch
        scores: list[Any] = []
        for fit, eta in zip(self.tuners, self.solver.linear(self.tuners, states)):
            held_out = batch.folds.roles[fit] == HELD_OUT
            eta, case = eta[held_out], batch.y[held_out] == 1
            if self.penalty.metric == "error":
                scores.append(np.count_nonzero((eta > 0) != case))
            else:
                cases, pairs = case.sum(), case.sum() * (~case).sum()
                auc = (rankdata(eta)[case].sum() - cases * (cases + 1) / 2) / pairs if pairs else 0.5
                scores.append((1 - auc) * len(eta))
        return np.array(scores, float)

    def choose(self) -> tuple[np.ndarray, np.ndarray]:
        """Each model's grid index and its score. Ties go to the larger lambda."""
        if self.smooth and len(self.nodes) < len(self.grid):
            return self._settle(*self._rivals())
        sums = np.array(self.scores)
        picks = [self._pick(sums[:end, rows], self.sizes[rows]) for end, rows in zip(self.ends, self.members)]
        return np.array([index for index, _ in picks]), np.array([score for _, score in picks])

    def _pick(self, sums: np.ndarray, sizes: np.ndarray) -> tuple[int, float]:
        means = sums.sum(axis=1) / sizes.sum()
        best, slack = means.argmin(), TIE * self.solver.batch.unit
        if self.penalty.rule == "1se":
            spread = np.average((sums[best] / sizes - means[best]) ** 2, weights=sizes)
            slack += np.sqrt(spread / max(len(sizes) - 1, 1))
        index = int(np.argmax(means <= means[best] + slack))
        return index, means[index]

    def _rivals(self) -> tuple[list[np.ndarray], np.ndarray]:
        """For each model, the grid indices that the spline cannot rule out, and its lowest value."""
        rivals, scores = [np.empty(0, int)] * len(self.ends), np.empty(len(self.ends))
        for end in np.unique(self.ends):
            models, nodes = np.flatnonzero(self.ends == end), self.nodes[:end]
            x, values, grid = -self.logs[nodes], self.curve[:end, models], -self.logs[: nodes[-1] + 1]
            # On a log scale, so that one exploding node cannot make the spline ring.
            floor = TIE * self.solver.batch.unit
            curves = np.exp(make_interp_spline(x, np.log(np.maximum(values, floor)), min(3, end - 1))(grid))
            for model, curve, known in zip(models, curves.T, values.T):
                doubt = self.solver.terrain.roughness * np.abs(curve - np.interp(grid, x, known))
                best_node = nodes[np.argmax(known <= known.min() + floor)]
                suspects = np.union1d(np.argsort(curve, kind="stable")[:MAX_RIVALS], best_node)
                rivals[model] = suspects[(curve - doubt)[suspects] <= (curve + doubt).min() + floor]
                scores[model] = curve.min()
        return rivals, scores

    def _settle(self, rivals: list[np.ndarray], scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chosen = np.array([indices[0] for indices in rivals])
        trials = [(model, i) for model, indices in enumerate(rivals) if len(indices) > 1 for i in indices]
        scores[[model for model, _ in trials]] = np.inf
        for first in range(0, len(trials), len(rivals)):  # no wider than the scan, to need no more memory
            group = trials[first : first + len(rivals)]
            counts = [len(self.members[model]) for model, _ in group]
            fits = np.concatenate([self.tuners[self.members[model]] for model, _ in group])
            lambdas = np.repeat(self.grid[[index for _, index in group]], counts)
            losses = self.solver.solve(fits, lambdas, np.vstack([self.start(*trial) for trial in group]), TIGHT)
            for (model, index), part in zip(group, np.split(losses, np.cumsum(counts)[:-1])):
                if (loss := part.sum() / self.model_sizes[model]) < scores[model] - TIE * self.solver.batch.unit:
                    chosen[model], scores[model] = index, loss
        return chosen, scores
