"""Many elastic-net paths on a view that is only ever seen in passes (batch screening; Qian et al., 2020).

In each round every path sends a scout some way further down, and solves the stretch that its last scout crossed, on the
features that scored well at either end. One pass over the view then screens the scouts, and any solution that the
surveys at its stretch's ends cannot vouch for.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Protocol

import numpy as np

from mvdask.errors import ConvergenceError
from mvdask.glm.batch import TIGHT
from mvdask.glm.solvers.penalised import EXCLUDED
from mvdask.glm.solvers.working_set.screening import NO_FEATURES, Survey, screen, union
from mvdask.glm.solvers.working_set.segments import Job, Point, Setup, Stretch, solve_jobs

SCOUT_REACH = 1.5  # as a ratio of lambdas
SCOUT_TOLERANCE = 1e-3
LARGEST_VARIANCE = 1e30  # whose sums float32 can hold
FEW_FEATURES = 600  # all of which are always candidates

Key = tuple[float, int]  # a path: its mixing value and its fit


class Matrix(Protocol):
    """The scaled view, wherever it is kept."""

    n_features: int
    variances: np.ndarray
    capacity: int  # features that a task can hold

    def run(self, setup: Setup, jobs: list[Job]) -> tuple[list[Stretch], list[Survey]]:
        """Each job's solutions, and a survey for each job that has rows to probe."""

    def image(self, features: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """coefficients @ X[:, features]'"""

    def pull_back(self, duals: np.ndarray) -> np.ndarray:
        """duals @ X"""

    def gram(self, multipliers: np.ndarray) -> np.ndarray:
        """The Gram of X * multipliers."""


class InMemory:
    def __init__(self, values: np.ndarray) -> None:
        self.table = np.ascontiguousarray(values.T, np.float32)
        self.n_features = self.capacity = len(self.table)
        self.variances = np.einsum("ij,ij->i", self.table, self.table, dtype=float) / len(values)

    def run(self, setup: Setup, jobs: list[Job]) -> tuple[list[Stretch], list[Survey]]:
        stretches, probes = solve_jobs(np.arange(self.n_features), self.table, setup, jobs)
        lists = screen([(0, self.table.T)], probes, setup.weights, setup.positive)
        return stretches, [Survey.of(probe, [found]) for probe, found in zip(probes, lists)]

    def image(self, features: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        return coefficients @ self.table[features]

    def pull_back(self, duals: np.ndarray) -> np.ndarray:
        return duals @ self.table.T

    def gram(self, multipliers: np.ndarray) -> np.ndarray:
        weighted = self.table * multipliers[:, None]
        return weighted.T @ weighted


class Paths:
    """Solves paths at the lambdas asked for, and remembers the solutions."""

    def __init__(self, matrix: Matrix, setup: Setup) -> None:
        if not matrix.variances.max(initial=0) < LARGEST_VARIANCE:
            raise ConvergenceError("some features are too large for the elastic net's solver")
        self.matrix, self.setup = matrix, setup
        weights = np.ones((1, matrix.n_features), np.int8) if setup.weights is None else setup.weights
        self._allowed = [np.flatnonzero(row < np.float64(EXCLUDED)).astype(np.int32) for row in weights]
        self._unpenalised = [np.flatnonzero(row == 0).astype(np.int32) for row in weights]
        norms = np.sqrt(len(setup.batch.y) * matrix.variances)
        self._reach = [float(np.max(norms[row > 0] / row[row > 0], initial=0)) for row in weights]
        self._points: dict[Key, dict[float, Point]] = defaultdict(dict)
        self._surveys: dict[Key, dict[float, Survey]] = defaultdict(dict)
        self.nulls, self._null_surveys = self._solve_nulls()

    def _solve_nulls(self) -> tuple[list[Point], list[Survey]]:
        """Each fit without penalised features. Its `lam` is the lasso's lambda where the first of them enters."""
        batch, fits = self.setup.batch, np.arange(len(self.setup.batch.folds.model))
        jobs = []
        for fit, state in zip(fits.tolist(), batch.null_states(fits, len(self.setup.free))):
            candidates = self._unpenalised[self.setup.weight_row(fit)]
            jobs.append(Job(fit, 1.0, Point(2.0, NO_FEATURES, state), np.ones(1), candidates, TIGHT, lowest_score=0))
        stretches, surveys = self.matrix.run(self.setup, jobs)
        tops = [float(survey.scores.max(initial=0)) for survey in surveys]
        return [Point(top, s.features, s.values[0], s.losses[0], 0) for top, s in zip(tops, stretches)], surveys

    def at(self, key: Key, lam: float) -> Point:
        """A solution that `settle` has found."""
        return self.nulls[key[1]] if self._is_null(key, lam) else self._points[key][lam]

    def settle(self, wanted: dict[Key, list[float]], tolerance: float, report: Callable[[int], object] = int) -> None:
        """Solve each path at its lambdas. `report` is told how many remain before each round."""
        while todo := {
            key: left for key, lambdas in wanted.items() if (left := self.unsolved(key, lambdas, tolerance))
        }:
            report(sum(map(len, todo.values())))
            jobs = [job for key, lambdas in todo.items() for job in self._plan(key, lambdas, tolerance)]
            stretches, surveys = self.matrix.run(self.setup, jobs)
            found = iter(surveys)
            for job, stretch in zip(jobs, stretches):
                self._record(job, stretch, next(found) if len(stretch.probed) else None)
                if not job.l1_ratio and len(job.candidates) > max(FEW_FEATURES, 2 * len(self.setup.batch.y)):
                    known = self._points[0, job.fit]  # dense: too large to keep, and easily found again
                    self._points[0, job.fit] = {lam: known[lam] for lam in wanted[0, job.fit]}

    def _record(self, job: Job, stretch: Stretch, survey: Survey | None) -> None:
        key, tolerances = (job.l1_ratio, job.fit), np.full(len(job.lambdas), job.tolerance)
        if survey is not None:
            if not np.isin(survey.features[survey.scores > 1 + 1e-5], job.candidates, assume_unique=True).all():
                # Candidates only grow while a stretch fails, so that it must succeed in the end.
                survey = replace(survey, features=union([survey.features, job.candidates]))
                tolerances[stretch.probed] = np.inf
            self._surveys[key][float(job.lambdas[stretch.probed[-1]])] = survey
        for lam, *rest in zip(job.lambdas.tolist(), stretch.values, stretch.losses.tolist(), tolerances.tolist()):
            self._points[key][lam] = Point(lam, stretch.features, *rest)

    def unsolved(self, key: Key, lambdas: Iterable[float], tolerance: float) -> list[float]:
        """Those of the lambdas that need work, falling."""
        known = self._points[key]
        lacking = {lam for lam in lambdas if lam not in known or known[lam].tolerance > tolerance}
        return sorted((lam for lam in lacking if not self._is_null(key, lam)), reverse=True)

    def _is_null(self, key: Key, lam: float) -> bool:
        return lam == np.inf or lam * key[0] >= self.nulls[key[1]].lam

    def _plan(self, key: Key, todo: list[float], tolerance: float) -> list[Job]:
        (l1_ratio, fit), known = key, self._points[key]
        null, allowed = self.nulls[fit], self._allowed[self.setup.weight_row(fit)]
        top = replace(null, lam=null.lam / l1_ratio if l1_ratio else np.inf)
        points = [*(known[lam] for lam in sorted(known)), top]
        marks = [point.lam for point in points]
        if not l1_ratio or len(allowed) <= FEW_FEATURES:
            start = points[min(bisect_right(marks, todo[0]), len(marks) - 1)]
            return [Job(fit, l1_ratio, start, _in_small_steps(start.lam, todo), allowed, tolerance, screened=False)]

        surveys = self._surveys[key] | {top.lam: self._null_surveys[fit]}
        surveyed, row = sorted(surveys), self.setup.weight_row(fit)

        def job(run: list[float], tolerance: float) -> Job:
            start = points[min(bisect_right(marks, run[0]), len(marks) - 1)]
            below, above = max(bisect_right(surveyed, run[-1]) - 1, 0), bisect_right(surveyed, run[0])
            around = tuple(surveys[lam] for lam in surveyed[below : above + 1])
            candidates = union([self._unpenalised[row], start.features, *(survey.features for survey in around)])
            bounds = around if run[-1] >= surveyed[0] else ()  # a scout is always screened, to leave a survey
            return Job(fit, l1_ratio, start, np.array(run), candidates, tolerance, True, bounds, self._reach[row])

        jobs = [job(run, tolerance) for run in _runs([lam for lam in todo if lam >= marks[0]])]
        if beyond := [lam for lam in todo if lam < marks[0]]:
            within = [lam for lam in beyond if lam >= marks[0] / SCOUT_REACH] or [marks[0] / SCOUT_REACH]
            jobs.append(job(within[-1:], tolerance if within == beyond[:1] else SCOUT_TOLERANCE))
        return jobs


def _runs(lambdas: list[float]) -> list[list[float]]:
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
