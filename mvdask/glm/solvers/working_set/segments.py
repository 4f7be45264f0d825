"""Stretches of elastic-net paths, each solved on its candidate features."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mvdask.errors import ConvergenceError
from mvdask.glm.batch import Batch
from mvdask.glm.families import derivatives
from mvdask.glm.solvers.newton import minimise_all
from mvdask.glm.solvers.penalised import RELAXED_RIDGE
from mvdask.glm.solvers.working_set.descent import LANES, walk
from mvdask.glm.solvers.working_set.screening import LOWEST_SCORE, Probe, Survey, room_for, uncertain

MOST_EXACT_FEATURES = 1500


@dataclass(frozen=True)
class Setup:
    """What all paths of a view share."""

    batch: Batch
    weights: np.ndarray | None = None  # of the penalty: (models, features), or one row for all models
    positive: bool = False
    covariates: np.ndarray | None = None  # (rows, q), neither penalised nor constrained

    @cached_property
    def free(self) -> np.ndarray:
        """The rows that open every design: the intercept's and the covariates'."""
        ones = np.ones((1, len(self.batch.y)), np.float32)
        return ones if self.covariates is None else np.vstack([ones, self.covariates.T], dtype=np.float32)

    def weight_row(self, fit: int) -> int:
        return 0 if self.weights is None or len(self.weights) == 1 else int(self.batch.folds.model[fit])


@dataclass(frozen=True)
class Point:
    """A solution at one lambda."""

    lam: float
    features: np.ndarray  # sorted; all others are zero
    values: np.ndarray  # of the intercept, the covariates, then `features`
    loss: float = np.nan  # summed over the held-out rows
    tolerance: float = np.inf  # infinite while it is not known to hold on all features

    @property
    def coef(self) -> np.ndarray:
        return self.values[len(self.values) - len(self.features) :]

    @property
    def free_values(self) -> np.ndarray:
        return self.values[: len(self.values) - len(self.features)]


@dataclass(frozen=True)
class Job:
    fit: int
    l1_ratio: float
    start: Point
    lambdas: np.ndarray
    candidates: np.ndarray  # sorted, and including the start's features
    tolerance: float
    screened: bool = True  # False where the candidates are all that may enter
    surveys: tuple[Survey, ...] = ()  # whose features are among the candidates
    reach: float = np.inf  # the largest norm of any feature, over its weight
    lowest_score: float = LOWEST_SCORE
    relaxed: bool = False  # fit the candidates without the penalty


@dataclass(frozen=True)
class Stretch:
    """A job's solutions, one to a row."""

    features: np.ndarray
    values: np.ndarray
    losses: np.ndarray
    probed: np.ndarray  # the rows that only a pass over the view can vouch for


def solve_jobs(
    features: np.ndarray, table: np.ndarray, setup: Setup, jobs: list[Job]
) -> tuple[list[Stretch], list[Probe]]:
    """`table` has a row for each of the sorted `features`. Only stretches with rows to probe leave one."""
    results = [_solve(table, np.searchsorted(features, job.candidates), setup, job) for job in jobs]
    return [stretch for stretch, _ in results], [probe for _, probe in results if probe is not None]


def _solve(table: np.ndarray, places: np.ndarray, setup: Setup, job: Job) -> tuple[Stretch, Probe | None]:
    batch, n_free = setup.batch, len(setup.free)
    design = _design(table, places, setup, job.fit)
    weights = np.zeros(len(design))
    weights[n_free:] = 1 if setup.weights is None else setup.weights[setup.weight_row(job.fit), job.candidates]
    path = np.zeros((1 + len(job.lambdas), len(design)))
    path[0, :n_free] = job.start.free_values
    path[0, n_free + np.searchsorted(job.candidates, job.start.features)] = job.start.coef
    slopes, losses = _follow(design, weights, setup, job, path)
    used = np.count_nonzero(path[1:], axis=0) > 0
    used[:n_free] = True
    features, probed, probe = job.candidates[used[n_free:]], np.zeros(0, int), None
    if job.screened:
        slopes = batch.deconfound_adjoint(np.array([job.fit]), slopes) / (job.l1_ratio * job.lambdas[:, None])
        if len(probed := uncertain(slopes, job.surveys, job.reach)):
            room = room_for(len(features))
            probe = Probe(slopes[probed].astype(np.float32), setup.weight_row(job.fit), room, job.lowest_score)
    return Stretch(features, path[1:, used], losses, probed), probe


def _design(table: np.ndarray, places: np.ndarray, setup: Setup, fit: int) -> np.ndarray:
    n_free, n = setup.free.shape
    design = np.empty((n_free + len(places), n + -n % LANES), np.float32)
    design[:, n:] = 0
    design[:n_free, :n] = setup.free
    for start in range(0, len(places), 256):  # in pieces, to need no second copy of the whole
        columns = table[places[start : start + 256]]
        design[n_free + start : n_free + start + 256, :n] = setup.batch.deconfound(np.array([fit]), columns)
    return design


def _follow(
    design: np.ndarray, weights: np.ndarray, setup: Setup, job: Job, path: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fill in `path`. Returns each solution's slope on each row, and its held-out loss."""
    batch, n = setup.batch, len(setup.batch.y)
    y, role = np.zeros(design.shape[1]), np.zeros(design.shape[1], np.int8)
    y[:n], role[:n] = batch.y, batch.folds.roles[job.fit]
    code, scale, tolerance = batch.family.code, 1 / batch.n_train[job.fit], job.tolerance * batch.unit
    positive = (np.arange(len(design)) >= len(setup.free)) & setup.positive
    lambdas, slopes, losses = np.r_[job.start.lam, job.lambdas], np.empty((len(path), len(y))), np.empty(len(path))
    done = 0
    while done + 1 < len(path):
        rest = (lambdas[done:], tolerance, path[done:], slopes[done:], losses[done:])
        done += 1 if job.relaxed else walk(code, design, y, role, scale, weights, positive, job.l1_ratio, *rest)
        if done == len(path):
            break
        # Exact Newton steps in float64 cost far more, but no conditioning troubles them.
        if np.count_nonzero(path[done - 1]) > MOST_EXACT_FEATURES and not job.relaxed:
            raise ConvergenceError(f"the elastic net did not converge at lambda {lambdas[done]:.3g}")
        l1, l2 = np.outer([job.l1_ratio, 1 - job.l1_ratio], lambdas[done] * weights)
        if job.relaxed:
            l1, l2 = 0 * l1, RELAXED_RIDGE * (weights > 0)
        path[done], precise, one = path[done - 1], design.astype(float), slice(done, done + 1)
        minimise_all(
            code, precise, y, role[None], np.array([1 / scale]), np.zeros(1, int), l1[None], l2[None], positive,
            tolerance, path[one], losses[one],
        )  # fmt: skip
        if np.isnan(losses[done]):
            raise ConvergenceError(f"the elastic net did not converge at lambda {lambdas[done]:.3g}")
        derivatives(code, path[done] @ precise, y, role, scale, slopes[done], np.empty(len(y)))
    return slopes[1:, :n], losses[1:]
