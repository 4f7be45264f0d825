"""Every form fits the Cox model that a general optimiser finds."""

from functools import cache

import numpy as np
import pytest
from engines import fit_in
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.model_selection import KFold
from test_solvers import fit

from mvdask import Penalty
from mvdask.engine.training import TrainingSet
from mvdask.glm.backends import Features, WorkingSets
from mvdask.glm.fitting import fit_glm
from mvdask.glm.folds import Splitter, plan_folds
from mvdask.glm.losses import COX
from mvdask.glm.objective import Objective
from mvdask.glm.shrinkage import Shrinkage
from mvdask.glm.solvers.working_set.wide_view import InMemory
from mvdask.glm.target import Target
from mvdask.glm.tuning import tune

N, P = 90, 8
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N + 20, P))
ENTRY = np.round(RNG.random(N), 1)
TIME = ENTRY + np.ceil(10 * RNG.exponential(np.exp(X[:N, 1] - X[:N, 0]))) / 10
EVENT = 1.0 * (RNG.random(N) < 0.7)
AT_RISK = (TIME[:, None] > ENTRY) & (TIME[:, None] <= TIME)  # (at each subject's time, subjects)
Z = (X - X[:N].mean(axis=0)) / X[:N].std(axis=0)
LAMBDAS = [1, 0.1, 0.01]


def partial_likelihood(eta, rows):
    """The negative log, of these training rows, and its gradient."""
    risks = AT_RISK[np.ix_(rows, rows)] * np.exp(eta[rows])
    totals = risks.sum(axis=1)
    return EVENT[rows] @ (np.log(totals) - eta[rows]), (EVENT[rows] / totals) @ risks - EVENT[rows]


def minimised(rows, lam, l1_ratio):
    """Centred predictions for all rows. As a difference of two non-negative parts, the L1 penalty is smooth."""

    def objective(parts):
        coef = parts[:P] - parts[P:]
        loss, slopes = partial_likelihood(Z @ coef, rows)
        gradient = slopes @ Z[rows] / len(rows) + lam * (1 - l1_ratio) * coef
        penalty = l1_ratio * parts.sum() + (1 - l1_ratio) * coef @ coef / 2
        return loss / len(rows) + lam * penalty, np.r_[gradient, -gradient] + lam * l1_ratio

    parts = minimize(objective, np.zeros(2 * P), jac=True, bounds=[(0, None)] * 2 * P, tol=1e-14).x
    eta = Z @ (parts[:P] - parts[P:])
    return eta - eta[rows].mean()


@cache
def tuned(first_row, l1_ratio):
    """The lambda and the predictions of a model that trains on the rows from this one on."""
    rows = np.arange(first_row, N)

    def cross_validated(lam):
        fits = [(rows[train], minimised(rows[train], lam, l1_ratio)) for train, _ in KFold(3).split(rows)]
        return sum(partial_likelihood(eta, rows)[0] - partial_likelihood(eta, train)[0] for train, eta in fits)

    lam = min(LAMBDAS, key=cross_validated)
    return lam, minimised(rows, lam, l1_ratio)


@pytest.mark.parametrize(
    ("form", "l1_ratio"),
    [(form, 0) for form in ("direct", "gram", "tiled", "tall", "working_set")]
    + [(form, 0.5) for form in ("direct", "tall", "working_set")],
)
def test_cox_in_every_form(form, l1_ratio):
    train, test = np.arange(N), np.arange(N, len(X))
    training = TrainingSet(train, test, COX, EVENT, None, Splitter(KFold(3), 0, False), True, time=TIME, entry=ENTRY)
    [found] = fit_in(form, X, Penalty(l1_ratio, lambdas=LAMBDAS), [training])

    lam, eta = tuned(0, l1_ratio)
    assert found.lam == lam
    assert_allclose(found.test, eta[test], atol=1e-3)
    assert_allclose(found.out_of_fold[: N // 3], tuned(N // 3, l1_ratio)[1][: N // 3], atol=1e-3)


def hard_case(name):
    """Features, and an objective whose Hessian lies far below its diagonal bound."""
    rng = np.random.default_rng(0)
    n, p = (60, 80) if name == "saturated" else (200, 8)
    values = rng.normal(size=(n, p))
    onset = rng.exponential(np.exp(-values[:, 0] * (8 if name == "strong" else 1)))
    end = np.quantile(onset, 0.7)
    target = Target(1.0 * (onset < end), time=np.minimum(onset, end))
    covariates = None
    if name == "age":  # age at entry hardly varies within a risk set
        entry = rng.uniform(40, 70, n)
        target = Target(target.y, time=entry + 3 * target.time / end, entry=entry)
        values[:, 1] = (entry - 55) / 9 + rng.normal(size=n) / 10
        covariates = (entry - entry.mean())[:, None]
    if name == "outlier":  # its risk is beyond float64
        values[np.argmin(values[:, 0])] *= 300
    folds = plan_folds(Splitter(2, 0, True), target.y, None)
    return values - values.mean(axis=0), Objective(COX, target, folds, None, covariates)


@pytest.mark.parametrize(
    ("name", "form"),
    [(name, form) for name in ("strong", "age") for form in ("products", "precise products", "rows", "working sets")]
    + [("saturated", "products"), ("saturated", "working sets"), ("outlier", "gram"), ("outlier", "working sets")],
)
def test_hard_cases_match_exact_newton_steps(name, form):
    values, objective = hard_case(name)
    penalty = Penalty(lambdas=[0.003])
    expected = fit_glm(Features(values), objective, penalty).out_of_fold
    assert_allclose(fit(form, values, objective, penalty).out_of_fold, expected, atol=3e-3, rtol=1e-3)


@pytest.mark.parametrize("backend", [Features, lambda values: WorkingSets(InMemory(values))], ids=["Newton", "sets"])
def test_the_idle_intercept_does_not_drift_along_a_path(backend):
    """It once grew until every risk was out of range, which made each step thirty times slower."""
    values, objective = hard_case("strong")
    solver = backend(values).solvers(objective)(Shrinkage(is_ridge=False))
    assert np.abs(solver.coefficients(tune(solver, Penalty(1)).solutions)[:, 0]).max() < 1
