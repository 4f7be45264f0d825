"""Every form fits the Cox model that a general optimiser finds."""

import numpy as np
import pytest
from engines import fit_in
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.model_selection import KFold

from mvdask import Penalty
from mvdask.engine.training import TrainingSet
from mvdask.glm.folds import Splitter
from mvdask.glm.losses import COX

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


def tuned(rows, l1_ratio):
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
    [fit] = fit_in(form, X, Penalty(l1_ratio, lambdas=LAMBDAS), [training])

    lam, eta = tuned(train, l1_ratio)
    assert fit.lam == lam
    assert_allclose(fit.test, eta[test], atol=1e-3)
    rows, held_out = next(KFold(3).split(train))
    assert_allclose(fit.out_of_fold[held_out], tuned(rows, l1_ratio)[1][held_out], atol=1e-3)
