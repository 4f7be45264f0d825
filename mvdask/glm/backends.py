"""The forms in which a view can be handed to `fit_glm`, and the solver that each one gets."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from mvdask.errors import ConvergenceError
from mvdask.glm.fitting import Backend, GlmFit, SolverFactory, fit_glm
from mvdask.glm.objective import Objective
from mvdask.glm.penalty import Penalty
from mvdask.glm.solvers.designs import Basis, GramOperator, Kernel
from mvdask.glm.solvers.dual_newton import DualNewtonSolver
from mvdask.glm.solvers.newton import Newton
from mvdask.glm.solvers.penalised import PenalisedSolver
from mvdask.glm.solvers.protocol import PathRange
from mvdask.glm.solvers.proximal import tall_solver
from mvdask.glm.solvers.ridge_cg import RidgeSolver
from mvdask.glm.solvers.streaming import Passes, Rows
from mvdask.glm.solvers.working_set.solver import wide_solver
from mvdask.glm.solvers.working_set.wide_view import WideView
from mvdask.linalg.eigen import FLOAT64_RESOLUTION, frobenius_norm, gram_axes, principal_axes

LARGEST_EIGENPROBLEM = 600  # above this, a sketch of the Gram preconditions for less


def fit_features(features: np.ndarray, objective: Objective, penalty: Penalty) -> GlmFit:
    """Fit float64 features of shape (rows, features), which are centred on their weighted means."""
    backend = FeatureAxes if penalty.is_plain_ridge else Features
    if objective.target.time is None:
        return fit_glm(backend(features), objective, penalty)
    order = objective.target.by_time(len(features))
    return fit_glm(backend(features[order]), objective.take(order), penalty).unsorted(order)


def fit_gram(gram: np.ndarray, n_features: int, objective: Objective, penalty: Penalty, precise: bool) -> GlmFit:
    """Fit a ridge from the Gram of centred features. A `precise` one would lose something in float32."""
    if not precise:
        weight = objective.target.relative_weight
        with contextlib.suppress(ConvergenceError):  # the eigenbasis is slower, but can fall back on Newton's method
            return fit_glm(fastest_for_gram(gram, n_features, weight), objective, penalty)
    return fit_glm(GramAxes(gram.astype(float, copy=False), n_features), objective, penalty)


def fastest_for_gram(gram: np.ndarray, n_features: int, weight: np.ndarray | None) -> Backend:
    """`weight` has the rows' relative weights."""
    if len(gram) > LARGEST_EIGENPROBLEM:
        return GramProducts(GramOperator.of(gram, n_features, weight), np.float32)
    return GramAxes(gram.astype(float, copy=False), n_features)


@dataclass(frozen=True)
class Features:
    """Features in memory, for any penalty, by Newton's method."""

    values: np.ndarray

    @property
    def varies(self) -> np.ndarray:
        return np.count_nonzero(self.values, axis=0) > 0

    def solvers(self, objective: Objective) -> SolverFactory | None:
        return partial(PenalisedSolver, Newton(self.values, objective))

    def matmul(self, coef: np.ndarray) -> np.ndarray:
        return self.values @ coef


class FeatureAxes(Features):
    """Features in memory, for a plain ridge, on their principal axes."""

    def solvers(self, objective: Objective) -> SolverFactory | None:
        n, p = self.values.shape
        adjusted = objective.confound_regression.remove_shared(self.values)
        axes = principal_axes(adjusted)
        weighted = objective.target.weighted(self.values)
        moments = weighted.T @ weighted if p < n else weighted @ weighted.T
        return _ridge_on_axes(adjusted @ axes, axes, moments, p, objective)


@dataclass(frozen=True)
class GramAxes:
    """A Gram in memory, for a plain ridge, on its eigenvectors."""

    gram: np.ndarray
    n_features: int

    @property
    def varies(self) -> np.ndarray:
        return np.full(len(self.gram), np.trace(self.gram) > 0)

    def solvers(self, objective: Objective) -> SolverFactory | None:
        remove = objective.confound_regression.remove_shared
        axes = gram_axes(remove(remove(self.gram).T), FLOAT64_RESOLUTION, frobenius_norm(self.gram))
        weighted = objective.target.weighted
        return _ridge_on_axes(axes.scores, axes.duals, weighted(weighted(self.gram).T), self.n_features, objective)

    def matmul(self, coef: np.ndarray) -> np.ndarray:
        return self.gram @ coef


def _ridge_on_axes(
    scores: np.ndarray, axes: np.ndarray, moments: np.ndarray, n_features: int, objective: Objective
) -> SolverFactory | None:
    """`moments` is X'X or X X', before any confounds were removed."""
    trace = float(np.trace(moments))
    if np.sum(scores**2) <= 1e-20 * trace:  # the confounds explain everything
        return None
    path_range = PathRange.of_ridge(objective, trace, frobenius_norm(moments), n_features)
    return lambda _: RidgeSolver(Basis(scores, axes), objective, path_range)


@dataclass(frozen=True)
class GramProducts:
    """A Gram that is only multiplied by, for a plain ridge. Float32 is fast; float64 also solves what that cannot."""

    gram: GramOperator
    dtype: type[np.floating]

    @property
    def varies(self) -> np.ndarray:
        return np.full(len(self.gram.diagonal), self.gram.trace > 0)

    def solvers(self, objective: Objective) -> SolverFactory | None:
        gram = self.gram
        trace = objective.n_rows * np.average(gram.diagonal, weights=objective.target.weight)
        path_range = PathRange.of_ridge(objective, trace, gram.frobenius, gram.n_features)
        if self.dtype is np.float64:
            return lambda _: DualNewtonSolver(gram, objective, path_range)
        return lambda _: RidgeSolver(Kernel(gram, objective.confound_regression), objective, path_range)

    def matmul(self, coef: np.ndarray) -> np.ndarray:
        return self.gram.multiply(coef[None].astype(self.dtype))[0]


@dataclass(frozen=True)
class RowPasses:
    """A tall view that is seen in passes over its rows, for any penalty."""

    rows: Callable[[Objective], Rows]
    varies: np.ndarray
    matmul: Callable[[np.ndarray], np.ndarray]

    def solvers(self, objective: Objective) -> SolverFactory | None:
        passes = Passes(self.rows(objective), objective, len(self.varies))
        return partial(tall_solver, passes, passes.moments())


@dataclass(frozen=True)
class WorkingSets:
    """A wide view that is seen in passes over its features, for any penalty."""

    view: WideView

    @property
    def varies(self) -> np.ndarray:
        return self.view.variances > 0

    def solvers(self, objective: Objective) -> SolverFactory | None:
        return partial(wide_solver, self.view, objective)

    def matmul(self, coef: np.ndarray) -> np.ndarray:
        return self.view.matmul(np.flatnonzero(coef), coef[None, coef != 0])[0]
