"""A loss that no solver has heard of is one small class, and fits in every form."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.model_selection import KFold

import mvdask
from mvdask import Penalty
from mvdask.engine.runner import fit_views
from mvdask.engine.training import TrainingSet
from mvdask.engine.workspace import Request, Workspace
from mvdask.glm.folds import Splitter
from mvdask.glm.losses import Loss


class PseudoHuber(Loss):
    name = "pseudo-Huber"

    @staticmethod
    def value(eta, y, weights):
        return np.sum(weights * (np.sqrt(1 + (eta - y) ** 2) - 1))

    @staticmethod
    def derivatives(eta, y, weights, gradient, curvature):
        for i in range(len(eta)):
            root = np.sqrt(1 + (eta[i] - y[i]) ** 2)
            gradient[i] = weights[i] * (eta[i] - y[i]) / root
            curvature[i] = weights[i] / root**3


RNG = np.random.default_rng(0)
X = RNG.normal(size=(100, 8))
Y = X[:, 0] - X[:, 1] + RNG.standard_t(2, 100)
Z = (X - X[:80].mean(axis=0)) / X[:80].std(axis=0)
LAMBDAS = [1, 0.1, 0.01]


def minimised(rows, lam, l1_ratio):
    """Predictions for all rows. As a difference of two non-negative parts, the L1 penalty is smooth."""

    def objective(b):
        coef = b[1:9] - b[9:]
        penalty = l1_ratio * b[1:].sum() + (1 - l1_ratio) * coef @ coef / 2
        return PseudoHuber.value(b[0] + Z[rows] @ coef, Y[rows], 1 / len(rows)) + lam * penalty

    b = minimize(objective, np.zeros(17), bounds=[(None, None)] + [(0, None)] * 16, tol=1e-14).x
    return b[0] + Z @ (b[1:9] - b[9:])


@cache
def tuned(l1_ratio):
    """The lambda and the predictions of a model that trains on the first 80 rows."""
    train = np.arange(80)

    def held_out_loss(lam):
        return sum(PseudoHuber.value(minimised(a, lam, l1_ratio)[b], Y[b], 1) for a, b in KFold(2).split(train))

    lam = min(LAMBDAS, key=held_out_loss)
    return lam, minimised(train, lam, l1_ratio)


@pytest.mark.parametrize(
    ("form", "l1_ratio"),
    [(form, 0) for form in ("direct", "gram", "tiled", "tall", "working_set")]
    + [(form, 0.5) for form in ("direct", "tall", "working_set")],
)
def test_a_new_loss_fits_in_every_form(form, l1_ratio):
    train, test = np.arange(80), np.arange(80, 100)
    data = mvdask.StaPLRRegressor().read_analysis({"v": X}, Y).data
    training = TrainingSet(train, test, PseudoHuber(), Y[train], None, Splitter(KFold(2), 0, False), standardize=True)
    with mvdask.settings(form=form, workers=1):
        space = Workspace(data)
        request = Request.of(space, data.views["v"].reader, Penalty(l1_ratio, lambdas=LAMBDAS), training)
        [fit] = space.graph.compute(list(fit_views(space, [request]).values()))

    lam, predictions = tuned(l1_ratio)
    assert fit.lam == lam
    assert_allclose(fit.test, predictions[test], atol=1e-3)
