"""Fit one node's penalised GLM, tuned and cross-validated, with whatever solver its form provides."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol, cast

import numpy as np

from mvdask.glm.folds import HELD_OUT
from mvdask.glm.objective import Objective
from mvdask.glm.penalty import Penalty, PenaltyGrid
from mvdask.glm.shrinkage import Shrinkage, adaptive_weights, normalised_weights
from mvdask.glm.solvers.newton import Newton
from mvdask.glm.solvers.penalised import PenalisedSolver
from mvdask.glm.solvers.protocol import LOOSE, SelectingSolver, Solver
from mvdask.glm.solvers.relaxed import RelaxedSolver
from mvdask.glm.tuning import DevianceTable, tune

SolverFactory = Callable[[Shrinkage], Solver]


class Backend(Protocol):
    """A view's centred features X, in some form that solvers can work on."""

    @property
    def varies(self) -> np.ndarray:
        """A mask of the coefficients that can be other than zero. From a Gram there is one for each row."""

    def solvers(self, objective: Objective) -> SolverFactory | None:
        """What makes the objective's solvers; None if it finds that the features hold nothing to fit."""

    def matmul(self, coef: np.ndarray) -> np.ndarray:
        """X @ coef."""


@dataclass(frozen=True)
class GlmFit:
    """Model 0 predicts eta = intercept + covariates @ covariate_weights + X @ coef - confounds @ confound_slopes."""

    lam: float
    intercept: float
    covariate_weights: np.ndarray
    coef: np.ndarray  # from a Gram, these are dual: one for each row, with X' coef the features' coefficients
    out_of_fold: np.ndarray  # predicted means
    confound_slopes: np.ndarray | None = None
    table: DevianceTable | None = None
    pattern_duals: np.ndarray = field(default_factory=lambda: np.zeros(0))  # X' times these is cov(X, X @ coef)
    spread: float = 0.0  # the standard deviation of X @ coef; both are without the confounds

    def unsorted(self, order: np.ndarray) -> "GlmFit":
        """Of a fit with primal coefficients, whose rows were taken in this order: the same on the original rows."""
        places = np.argsort(order)
        return replace(self, out_of_fold=self.out_of_fold[places], pattern_duals=self.pattern_duals[places])


@dataclass(frozen=True)
class Models:
    """The tuned models of an objective that can be fitted, with a row for each."""

    lambdas: np.ndarray
    coefficients: np.ndarray  # of the free columns, and then the backend's own
    linear: np.ndarray  # the linear predictor on each row, without any offset; empty if only model 0 exists
    table: DevianceTable | None
    tuning_linear: np.ndarray | None = None  # likewise of a lone model's tuning fits, if the penalty asks for a table


def fit_glm(backend: Backend, objective: Objective, penalty: Penalty) -> GlmFit:
    """Tune and solve every model that can be fitted. The others, such as folds with one class, predict a constant."""
    models = tune_models(backend, objective, penalty)
    if models is None:
        fit = replace(_fit_without_features(objective, penalty), coef=np.zeros(len(backend.varies)))
    else:
        fit = summarise(models, objective)
        fit = replace(fit, coef=np.where(backend.varies, fit.coef, 0))
    return with_effects(fit, objective, backend.matmul(fit.coef))


def tune_models(backend: Backend, objective: Objective, penalty: Penalty) -> Models | None:
    """None if the features, or the outcome, hold nothing to fit."""
    usable = objective.can_be_fitted()
    solvers = backend.solvers(objective.select(usable)) if usable[0] and backend.varies.any() else None
    return None if solvers is None else _tuned_models(_solver_for(penalty, solvers), penalty)


def with_effects(fit: GlmFit, objective: Objective, effects: np.ndarray) -> GlmFit:
    """Add what follows from `effects`, which is X @ coef."""
    confounds = objective.confound_regression
    [adjusted] = confounds.remove(np.zeros(1, int), effects[None])
    # These residuals are orthogonal to the confounds, so X covaries with them as the deconfounded X does.
    weight = objective.target.weight_or_ones
    duals = adjusted * weight / weight.sum()
    return replace(
        fit, confound_slopes=confounds.slopes(0, effects), pattern_duals=duals, spread=np.sqrt(duals @ adjusted)
    )


def _solver_for(penalty: Penalty, solvers: SolverFactory) -> Solver:
    """The solver with the penalty's weights, adapted to a pilot ridge and relaxed if the penalty asks."""
    positive = bool(penalty.positive)
    weights = None if penalty.weights is None else np.asarray(penalty.weights, float)[None]
    if penalty.adaptive:
        pilot = solvers(Shrinkage(positive=positive))
        coefficients = pilot.coefficients(tune(pilot, Penalty()).solutions)[:, pilot.objective.n_free :]
        weights = adaptive_weights(np.ones((1, 1)) if weights is None else weights, coefficients)
    solver = solvers(
        Shrinkage(not penalty.l1_ratio, positive, None if weights is None else normalised_weights(weights))
    )
    return RelaxedSolver(cast(SelectingSolver, solver)) if penalty.relax else solver


def _tuned_models(solver: Solver, penalty: Penalty) -> Models:
    tuned = tune(solver, penalty)
    lambdas = np.array([solution.point.lam for solution in tuned.solutions])
    linear = solver.linear(tuned.solutions) if len(lambdas) > 1 else np.zeros((1, 0))
    models = Models(lambdas, solver.coefficients(tuned.solutions), linear, tuned.table)
    if tuned.table is None or len(lambdas) > 1:
        return models
    point = tuned.solutions[0].point._replace(fits=solver.objective.folds.tuning_fits)
    return replace(models, tuning_linear=solver.linear(solver.solve([point], LOOSE)))


def summarise(models: Models, objective: Objective) -> GlmFit:
    """Model 0, and the out-of-fold predictions of the others, or else of its tuning fits if those were kept."""
    folds = objective.folds
    linear = models.linear if models.tuning_linear is None else models.tuning_linear
    fits = np.arange(folds.n_models) if models.tuning_linear is None else folds.tuning_fits
    means = constant_means(objective)[fits, None].repeat(objective.n_rows, axis=1)
    if linear.size:
        offset = 0 if objective.target.offset is None else objective.target.offset
        usable = objective.can_be_fitted()[fits]
        means[usable] = objective.loss.mean(objective.centred(fits[usable], linear) + offset)
    values = models.coefficients[0].copy()
    if not objective.loss.has_intercept:  # the features are centred on model 0's rows already
        free = values[: objective.n_free] @ objective.free_columns
        values[0] -= np.average(free, weights=objective.target.weight)
    return GlmFit(
        lam=float(models.lambdas[0]),
        intercept=float(values[0]),
        covariate_weights=values[1 : objective.n_free].copy(),
        coef=values[objective.n_free :].copy(),
        out_of_fold=out_of_fold(folds.roles[fits], means),
        table=models.table,
    )


def _fit_without_features(objective: Objective, penalty: Penalty) -> GlmFit:
    """The intercept and any covariates alone."""
    usable = objective.can_be_fitted()
    is_constant = objective.covariates is None and objective.target.offset is None
    if usable[0] and (not is_constant or isinstance(penalty, PenaltyGrid)):
        solver = PenalisedSolver(Newton(np.zeros((objective.n_rows, 1)), objective.select(usable)), Shrinkage(False))
        return summarise(_tuned_models(solver, penalty), objective)
    n_models = objective.folds.n_models
    means = constant_means(objective)[:n_models]
    intercept = float(objective.loss.link(means[0]))
    covariate_weights = np.zeros(objective.n_free - 1)
    predictions = out_of_fold(objective.folds.roles[:n_models], means[:, None])
    return GlmFit(np.nan, intercept, covariate_weights, np.zeros(0), predictions)


def constant_means(objective: Objective) -> np.ndarray:
    """Each fit's mean outcome, moved off the boundary where that has no finite link."""
    if not objective.loss.has_intercept:
        return objective.loss.mean(np.zeros(len(objective.folds.model)))
    total = objective.y_total
    count = objective.n_train
    exact = total / np.where(count > 0, count, 1)
    return np.where(objective.loss.has_optimum(total, count), exact, (total + 0.5) / (count + 1))


def out_of_fold(roles: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Each row's prediction by the fits that held it out, from `roles` and `means`, (fits, rows); NaN if none did."""
    held_out = roles == HELD_OUT
    with np.errstate(invalid="ignore"):
        return np.where(held_out, means, 0).sum(axis=0) / held_out.sum(axis=0)
