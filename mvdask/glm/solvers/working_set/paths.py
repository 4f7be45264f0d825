"""Many elastic-net paths on a view that is only ever seen in passes (batch screening; Qian et al., 2020).

In each round every path sends a *scout*, a rough solution some way further down. It also solves the segment that its
last scout crossed, on the features that scored well at either end. One pass over the view then checks the scouts, and
any solution that the checks at its segment's ends cannot vouch for.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from mvdask.errors import ConvergenceError
from mvdask.glm.shrinkage import EXCLUDED
from mvdask.glm.solvers.protocol import TIGHT
from mvdask.glm.solvers.working_set.descent import RUN_REACH
from mvdask.glm.solvers.working_set.screening import NO_FEATURES, KktCheck, union
from mvdask.glm.solvers.working_set.segments import PenalisedObjective, Segment, SolvedSegment, SparseFit
from mvdask.glm.solvers.working_set.wide_view import WideView

SCOUT_REACH = RUN_REACH  # so that a segment is one run
SCOUT_TOLERANCE = 1e-3
LARGEST_VARIANCE = 1e30  # whose sums float32 can hold
FEW_FEATURES = 600  # all of which are always candidates

PathKey = tuple[float, int]  # a mixing value and a fit


class Paths:
    """Solves paths at the lambdas asked for, and remembers the solutions."""

    def __init__(self, view: WideView, penalised: PenalisedObjective) -> None:
        if not view.variances.max(initial=0) < LARGEST_VARIANCE:
            raise ConvergenceError("some features are too large for the elastic net's solver")
        self.view = view
        self.penalised = penalised
        weights = penalised.shrinkage.weights
        weights = np.ones((1, view.n_features), np.int8) if weights is None else weights
        # The variances are weighted. This bounds each feature's plain norm over the rows that count.
        row_weights = penalised.objective.target.weight_or_ones
        norms = np.sqrt(row_weights.sum() / row_weights[row_weights > 0].min() * view.variances)
        self._allowed = [np.flatnonzero(row < np.float64(EXCLUDED)).astype(np.int32) for row in weights]
        self._unpenalised = [np.flatnonzero(row == 0).astype(np.int32) for row in weights]
        self._largest_norms = [float(np.max(norms[row > 0] / row[row > 0], initial=0)) for row in weights]
        self._solved: dict[PathKey, dict[float, SparseFit]] = defaultdict(dict)
        self._checks: dict[PathKey, dict[float, KktCheck]] = defaultdict(dict)
        self.nulls, self._null_checks = self._solve_nulls()

    def at(self, key: PathKey, lam: float) -> SparseFit:
        """A solution that `settle` has found. It keeps none where the fit is null."""
        return self._solved[key].get(lam, self.nulls[key[1]])

    def settle(self, wanted: dict[PathKey, list[float]], tolerance: float) -> None:
        """Solve each path at its lambdas."""
        most_kept = max(FEW_FEATURES, 2 * self.penalised.objective.n_rows)
        todo = {key: self._not_null(key, lambdas) for key, lambdas in wanted.items()}
        while True:
            todo = {key: self._unsolved(key, lambdas, tolerance) for key, lambdas in todo.items()}
            segments: list[Segment] = []
            for key, left in todo.items():
                if left:
                    segments += self._next_segments(key, left, tolerance)
            if not segments:
                return
            segments.sort(key=lambda segment: (segment.chain, -segment.l1_ratio))
            solved, checks = self.view.run(self.penalised, segments)
            answers = iter(checks)
            for segment, found in zip(segments, solved):
                self._record(segment, found, next(answers) if len(found.queried) else None)
                if not segment.l1_ratio and len(segment.candidates) > most_kept:
                    # A ridge's solutions are dense: too large to keep, and easily found again.
                    key = (segment.l1_ratio, segment.fit)
                    self._solved[key] = {lam: self._solved[key][lam] for lam in wanted[key]}

    def _solve_nulls(self) -> tuple[list[SparseFit], list[KktCheck]]:
        """Each fit without penalised features. Its `lam` is the lasso's lambda where the first of them enters."""
        objective = self.penalised.objective
        fits = np.arange(len(objective.folds.model))
        segments = []
        for fit, state in zip(fits.tolist(), objective.null_states(fits, objective.n_free)):
            candidates = self._unpenalised[self.penalised.weight_row(fit)]
            start = SparseFit(2.0, NO_FEATURES, state)
            segments.append(Segment(fit, 1.0, start, np.ones(1), candidates, TIGHT, lowest_score=0))
        solved, checks = self.view.run(self.penalised, segments)
        nulls = [
            SparseFit(float(check.scores.max(initial=0)), found.features, found.values[0], found.losses[0], 0)
            for found, check in zip(solved, checks)
        ]
        return nulls, checks

    def _record(self, segment: Segment, solved: SolvedSegment, check: KktCheck | None) -> None:
        key = (segment.l1_ratio, segment.fit)
        tolerances = np.full(len(segment.lambdas), segment.tolerance)
        if check is not None:
            violators = check.features[check.scores > 1 + 1e-5]
            was_tried = np.zeros(self.view.n_features, bool)
            was_tried[segment.candidates] = True
            was_tried[solved.features] = True
            if not was_tried[violators].all():
                # Candidates only grow while a segment fails, so that it must succeed in the end.
                check = replace(check, features=union([check.features, segment.candidates]))
                tolerances[solved.queried] = np.inf
            self._checks[key][float(segment.lambdas[solved.queried[-1]])] = check
        rows = zip(segment.lambdas.tolist(), solved.values, solved.losses.tolist(), tolerances.tolist())
        for lam, values, loss, tolerance in rows:
            self._solved[key][lam] = SparseFit(lam, solved.features, values, loss, tolerance)

    def _unsolved(self, key: PathKey, lambdas: Iterable[float], tolerance: float) -> list[float]:
        """Those of the lambdas that need work."""
        known = self._solved[key]
        return [lam for lam in lambdas if lam not in known or known[lam].tolerance > tolerance]

    def _not_null(self, key: PathKey, lambdas: list[float]) -> list[float]:
        """The distinct lambdas at which some feature has entered, falling."""
        l1_ratio, fit = key
        entry = self.nulls[fit].lam
        return sorted({lam for lam in lambdas if lam * l1_ratio < entry}, reverse=True)

    def _next_segments(self, key: PathKey, todo: list[float], tolerance: float) -> list[Segment]:
        """One round's work on a path."""
        l1_ratio, fit = key
        row = self.penalised.weight_row(fit)
        top = self.nulls[fit]._replace(lam=self.nulls[fit].lam / l1_ratio if l1_ratio else np.inf)
        known = self._solved[key] | {top.lam: top}
        known_lambdas = sorted(known)

        def start_above(lam: float) -> SparseFit:
            return known[known_lambdas[min(bisect_right(known_lambdas, lam), len(known) - 1)]]

        if not l1_ratio or len(self._allowed[row]) <= FEW_FEATURES:
            start = start_above(todo[0])
            lambdas = _in_small_steps(start.lam, todo)
            return [Segment(fit, l1_ratio, start, lambdas, self._allowed[row], tolerance, screened=False)]

        checks = self._checks[key] | {top.lam: self._null_checks[fit]}
        checked = sorted(checks)

        def segment(run: list[float], tolerance: float) -> Segment:
            start = start_above(run[0])
            below = max(bisect_right(checked, run[-1]) - 1, 0)
            around = tuple(checks[lam] for lam in checked[below : bisect_right(checked, run[0]) + 1])
            guess = self._solved[key].get(run[-1])
            used = [start.features, NO_FEATURES if guess is None else guess.features]
            candidates = union([self._unpenalised[row], *used, *(check.features for check in around)])
            bounds = around if run[-1] >= checked[0] else ()  # a scout is always checked, to leave a check there
            norm = self._largest_norms[row]
            lambdas = np.array(run)
            return Segment(
                fit, l1_ratio, start, lambdas, candidates, tolerance, guess, checks=bounds, largest_norm=norm
            )

        lowest = known_lambdas[0]
        segments = [segment(run, tolerance) for run in _runs([lam for lam in todo if lam >= lowest])]
        beyond = [lam for lam in todo if lam < lowest]
        if beyond:
            within = [lam for lam in beyond if lam >= lowest / SCOUT_REACH] or [lowest / SCOUT_REACH]
            segments.append(segment(within[-1:], tolerance if within == beyond[:1] else SCOUT_TOLERANCE))
        return segments


def _runs(lambdas: list[float]) -> list[list[float]]:
    """The falling lambdas, in runs that each lie within a scout's reach."""
    runs: list[list[float]] = []
    for lam in lambdas:
        if not runs or lam < runs[-1][0] / SCOUT_REACH:
            runs.append([])
        runs[-1].append(lam)
    return runs


def _in_small_steps(start: float, lambdas: list[float]) -> np.ndarray:
    """The falling lambdas, with more between any two that lie too far apart for one to start the other."""
    steps = [start]
    for lam in lambdas:
        while lam < steps[-1] / 3 < np.inf:
            steps.append(steps[-1] / 2)
        steps.append(lam)
    return np.array(steps[1:])
