"""The methods written out plainly in float64, sharing no code with the package."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, xlogy
from sklearn.model_selection import KFold

MEANS = {"binomial": expit, "gaussian": lambda eta: eta, "poisson": np.exp}
VARIANCES = {"binomial": lambda eta: expit(eta) * expit(-eta), "gaussian": np.ones_like, "poisson": np.exp}


def loss(family, eta, y):
    if family == "binomial":
        return np.logaddexp(0, eta) - y * eta
    return (eta - y) ** 2 / 2 if family == "gaussian" else np.exp(eta) - y * eta + xlogy(y, y) - y


def ridge(X, y, lam, family="binomial"):
    """[intercept, coefficients], by damped Newton on the principal axes."""
    centre = X.mean(axis=0)
    axes = np.linalg.svd(X - centre, full_matrices=False)[2].T
    design = np.column_stack([np.ones(len(y)), (X - centre) @ axes])
    strength, b = np.r_[0, np.full(axes.shape[1], lam)], np.zeros(design.shape[1])

    def objective(b):
        with np.errstate(over="ignore"):
            return loss(family, design @ b, y).mean() + strength @ b**2 / 2

    for _ in range(500):
        eta = design @ b
        gradient = design.T @ (MEANS[family](eta) - y) / len(y) + strength * b
        step = np.linalg.solve((design.T * VARIANCES[family](eta)) @ design / len(y) + np.diag(strength), gradient)
        while objective(b - step) > objective(b) * (1 + 1e-13):
            step /= 2
        b -= step
        if np.abs(design @ step).max() < 1e-8:
            coefficients = axes @ b[1:]
            return np.r_[b[0] - centre @ coefficients, coefficients]
    raise AssertionError("the oracle did not converge")


def positive_lasso(X, y, lam, family="binomial", n_free=0):
    """At or above zero the lasso penalty is linear, so a bounded smooth optimiser solves it."""
    design = np.column_stack([np.ones(len(y)), X - X.mean(axis=0)])
    penalised = np.r_[0, np.ones(X.shape[1] - n_free), np.zeros(n_free)]

    def objective(b):
        eta = design @ b
        gradient = design.T @ (MEANS[family](eta) - y) / len(y) + lam * penalised
        return loss(family, eta, y).mean() + lam * penalised @ b, gradient

    bounds = [(0 if flag else None, None) for flag in penalised]
    options = {"ftol": 1e-16, "gtol": 1e-11, "maxiter": 5000}
    b = minimize(objective, np.zeros(len(bounds)), jac=True, bounds=bounds, method="L-BFGS-B", options=options).x
    return np.r_[b[0] - X.mean(axis=0) @ b[1:], b[1:]]


def linear(solve, X, y, train, lam, confounds=None):
    """The linear predictor on all rows, from a fit on `train`."""
    if confounds is not None:
        design = np.column_stack([np.ones(len(X)), confounds])
        X = X - design @ np.linalg.lstsq(design[train], X[train])[0]
    b = solve(X[train], y[train], lam)
    return b[0] + X @ b[1:]


def tuned(solve, X, y, rows, lambdas, folds, family="binomial", confounds=None):
    """Predicted means on all rows, from a fit on `rows` at the best of the falling `lambdas`."""
    losses = np.zeros(len(lambdas))
    for train, held_out in folds:
        for i, lam in enumerate(lambdas):
            losses[i] += loss(family, linear(solve, X, y, train, lam, confounds)[held_out], y[held_out]).sum()
    best = lambdas[np.argmax(losses <= losses.min() + 1e-7)]
    return MEANS[family](linear(solve, X, y, rows, best, confounds))


def staplr(views, y, n, base_lambdas, meta_lambdas, k, family="binomial", confounds=None, covariates=None):
    """Fit on the first n rows with unshuffled folds. Returns each node's (out-of-fold, other rows') predictions."""
    results = {}

    def fit_node(path, solve, X, present, lambdas, confounds=None):
        def folds_of(rows):
            return [(rows[a], rows[b]) for a, b in KFold(k).split(rows)]

        def fit(rows):
            folds = [(a[present[a]], b[present[b]]) for a, b in folds_of(rows)]
            means = tuned(solve, X, y, rows[present[rows]], lambdas, folds, family, confounds)
            return np.where(present, means, np.nan)

        out_of_fold = np.full(n, np.nan)
        for train, held_out in folds_of(np.arange(n)) if path else []:
            out_of_fold[held_out] = fit(train)[held_out]
        results[path] = out_of_fold, fit(np.arange(n))[n:]

    def visit(path):
        if path in views:
            X = views[path]
            scaled = np.nan_to_num((X - np.nanmean(X[:n], axis=0)) / np.nanstd(X[:n], axis=0))
            present = ~np.isnan(X).all(axis=1)
            return fit_node(path, lambda *a: ridge(*a, family), scaled, present, base_lambdas, confounds)
        prefix = path + "/" if path else ""
        children = sorted({prefix + v.removeprefix(prefix).split("/")[0] for v in views if v.startswith(prefix)})
        for child in children:
            visit(child)
        X = np.column_stack([np.concatenate(results[child]) for child in children])
        present = ~np.isnan(X).all(axis=1) | (not path)
        X, n_free = np.where(np.isnan(X), np.nanmean(X[:n], axis=0), X), 0
        if not path and covariates is not None:
            X, n_free = np.column_stack([X, covariates]), covariates.shape[1]
        fit_node(path, lambda *a: positive_lasso(*a, family, n_free), X, present, meta_lambdas)

    visit("")
    return results
