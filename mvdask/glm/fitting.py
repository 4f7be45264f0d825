"""Fit one node's penalised GLM, tuned and cross-validated, from its features or from its Gram."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from mvdask.errors import ConvergenceError
from mvdask.glm.batch import Batch, Solver, ridge_terrain
from mvdask.glm.families import HELD_OUT
from mvdask.glm.penalty import Penalty
from mvdask.glm.solvers.designs import Basis, Kernel
from mvdask.glm.solvers.newton import Newton
from mvdask.glm.solvers.penalised import PenalisedSolver
from mvdask.glm.solvers.ridge_cg import RidgeSolver
from mvdask.glm.tuning import tune

LARGEST_EIGENPROBLEM = 600  # above this, a sketch of the Gram preconditions for less
FLOAT32_RESOLUTION, FLOAT64_RESOLUTION = 2e-7, 1e-14  # the smallest eigenvalue to trust, relative to the largest


@dataclass(frozen=True)
class GlmFit:
    """Model 0 predicts eta = intercept + X @ coef - confounds @ confound_slopes, for centred X."""

    lam: float
    intercept: float
    coef: np.ndarray  # from a Gram, these are dual: one for each row, with X' coef the features' coefficients
    out_of_fold: np.ndarray  # predicted means
    confound_slopes: np.ndarray | None = None


def fit_with(make_solver: Callable[[Batch], Solver], batch: Batch, penalty: Penalty) -> GlmFit:
    """Tune and solve every model that can be fitted. The others, such as folds with one class, predict a constant."""
    folds, n_models = batch.folds, batch.folds.n_models
    usable = batch.family.has_optimum(batch.y_total, batch.n_train)
    usable[n_models:] &= batch.n_held_out[n_models:] > 0
    usable[:n_models] &= np.bincount(folds.model[n_models:], usable[n_models:], n_models) > 0
    fit = constant_fit(batch)
    if not usable[0]:
        return fit
    solver = make_solver(batch if usable.all() else replace(batch, folds=folds.select(usable)))
    tuned = tune(solver, penalty)
    means = constant_means(batch)[:, None].repeat(len(batch.y), axis=1)
    means[usable[:n_models]] = batch.family.mean(solver.linear(np.arange(len(tuned.states)), tuned.states))
    intercept, coef = solver.coefficients(tuned.states[0])
    return GlmFit(float(tuned.lambdas[0]), float(intercept), coef.copy(), out_of_fold(batch, means))


def constant_fit(batch: Batch) -> GlmFit:
    """The fit without features. Its `coef` is empty."""
    means = constant_means(batch)
    return GlmFit(np.nan, float(batch.family.link(means[0])), np.zeros(0), out_of_fold(batch, means[:, None]))


def constant_means(batch: Batch) -> np.ndarray:
    total, count = batch.y_total[: batch.folds.n_models], batch.n_train[: batch.folds.n_models]
    return np.where(batch.family.has_optimum(total, count), total / np.maximum(count, 1), (total + 0.5) / (count + 1))


def out_of_fold(batch: Batch, means: np.ndarray) -> np.ndarray:
    """Each row's prediction by the models that held it out; NaN if none did."""
    held_out = batch.folds.roles[: batch.folds.n_models] == HELD_OUT
    with np.errstate(invalid="ignore"):
        return np.where(held_out, means, 0).sum(axis=0) / held_out.sum(axis=0)


def finished(fit: GlmFit, batch: Batch, coef: np.ndarray, linear: Callable[[np.ndarray], np.ndarray]) -> GlmFit:
    """The fit with its final coefficients, and the regression of `linear(coef)` on the confounds."""
    return replace(
        fit, coef=coef, confound_slopes=None if batch.confounds is None else batch.confound_slopes(linear(coef))
    )


def fit_features(
    features: np.ndarray, batch: Batch, penalty: Penalty, weights: np.ndarray | None = None, n_free: int = 0
) -> GlmFit:
    """Fit centred float64 features. The last `n_free` are neither penalised nor constrained."""
    p = features.shape[1]
    if penalty.is_plain_ridge and not n_free:
        axes = _principal_axes(batch.residualise(features))
        moments = features.T @ features if p < len(features) else features @ features.T
        fit = _fit_basis(batch.residualise(features @ axes), moments, p, batch, penalty)
        coef = axes @ fit.coef if len(fit.coef) else np.zeros(p)
    else:
        fit = fit_with(lambda b: PenalisedSolver.of(Newton(features, b), penalty, weights, n_free), batch, penalty)
        coef = fit.coef if len(fit.coef) else np.zeros(p)
    return finished(fit, batch, np.where(features.any(axis=0), coef, 0), features.dot)


def _principal_axes(features: np.ndarray) -> np.ndarray:
    """Orthonormal axes that span the rows."""
    n, p = features.shape
    norms = np.einsum("ij,ij->j", features, features)
    if p <= n and norms.max() < 1e4 * norms[norms > 0].min(initial=np.inf):
        eigenvalues, axes = np.linalg.eigh(features.T @ features)
        return axes[:, eigenvalues > FLOAT64_RESOLUTION * eigenvalues[-1]]
    singular_values, axes = np.linalg.svd(features, full_matrices=False)[1:]  # squaring would lose small features
    return axes[singular_values > FLOAT64_RESOLUTION * singular_values[0]].T


def _fit_basis(scores: np.ndarray, moments: np.ndarray, n_features: int, batch: Batch, penalty: Penalty) -> GlmFit:
    size = float(np.sqrt(np.mean(scores**2))) if scores.size else 0.0
    if size**2 * scores.size <= 1e-20 * np.trace(moments):  # constant, or explained by the confounds
        return constant_fit(batch)
    terrain = ridge_terrain(batch, np.trace(moments), float(np.linalg.norm(moments)), n_features)
    design = Basis(scores)
    return fit_with(lambda usable: RidgeSolver(design, usable, terrain), batch, penalty)


def fit_gram(gram: np.ndarray, n_features: int, batch: Batch, penalty: Penalty, precise: bool) -> GlmFit:
    """Fit a ridge from the Gram of centred features. A `precise` one would lose something in float32."""
    trace = float(np.trace(gram))
    if len(gram) > LARGEST_EIGENPROBLEM and not precise:
        single = gram.astype(np.float32, copy=False)
        try:
            return fit_kernel(lambda block: block @ single, trace, frobenius_norm(gram), n_features, batch, penalty)
        except ConvergenceError:
            pass  # the eigenbasis is slower, but it has Newton's method to fall back on
    gram = gram.astype(float, copy=False)
    eigenvalues, vectors = scipy.linalg.eigh(batch.residualise(batch.residualise(gram).T), driver="evd")
    kept = above_rounding(eigenvalues, FLOAT64_RESOLUTION * frobenius_norm(gram))
    roots, vectors = np.sqrt(eigenvalues[kept]), vectors[:, kept]
    fit = _fit_basis(vectors * roots, gram, n_features, batch, penalty)
    return finished(fit, batch, vectors @ (fit.coef / roots) if len(fit.coef) else np.zeros(len(gram)), gram.dot)


def above_rounding(eigenvalues: np.ndarray, floor: float) -> np.ndarray:
    """Which of a Gram's rising eigenvalues to trust. Only rounding makes one negative, so the first shows its reach."""
    return eigenvalues > max(-2 * eigenvalues[0], floor, 0)


def frobenius_norm(matrix: np.ndarray) -> float:
    return float(np.sqrt(np.einsum("ij,ij->", matrix, matrix, dtype=float)))


def fit_kernel(
    multiply: Callable[[np.ndarray], np.ndarray],
    trace: float,
    frobenius: float,
    n_features: int,
    batch: Batch,
    penalty: Penalty,
) -> GlmFit:
    """Fit a ridge from products `block @ K` with the Gram of centred features."""
    terrain = ridge_terrain(batch, trace, frobenius, n_features)

    def make_solver(usable: Batch) -> Solver:
        return RidgeSolver(Kernel(multiply, trace, n_features, usable), usable, terrain)

    fit = fit_with(make_solver, batch, penalty) if trace > 0 else constant_fit(batch)
    coef = fit.coef if len(fit.coef) else np.zeros(len(batch.y))
    return finished(fit, batch, coef, lambda dual: multiply(dual[None].astype(np.float32))[0])
