"""Each solver against float64 Newton and optimality conditions, on the inputs that break a bare iteration."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.base import clone
from sklearn.preprocessing import scale

from mvdask import ConvergenceError, Penalty
from mvdask.glm import fitting as glm
from mvdask.glm import tuning
from mvdask.glm.batch import Batch
from mvdask.glm.families import FAMILIES, HELD_OUT, TRAIN
from mvdask.glm.folds import Splitter, plan_folds
from mvdask.glm.solvers import ridge_cg as ridge
from mvdask.glm.solvers import streaming
from mvdask.glm.solvers.proximal import tall_solver
from mvdask.glm.solvers.streaming import Passes
from mvdask.linalg.learn_scaling import learn_scaling


def hard_case(name):
    """(features, outcome, family, lambda)"""
    rng = np.random.default_rng(1)
    n, p = {"wide": (90, 400), "near square": (90, 70), "gaussian near square": (90, 70)}.get(name, (200, 12))
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    eta = X[:, 0] - X[:, 1]
    y = (rng.random(n) < expit(eta - 4 * (name == "rare"))).astype(float)
    match name:
        case "outlier":
            X[5] *= 1000
        case "separable":
            return X, (eta > 0).astype(float), "binomial", 1e-6
        case "near square" | "rare":
            return X, y, "binomial", 1e-5
        case "huge feature":
            X[:, 3] = 1e6 * (1 + rng.normal(size=n))
        case "low rank":
            X = X[:, :3] @ rng.normal(size=(3, p))
        case "counts":
            X = rng.poisson(np.exp(X + np.linspace(0, 12, p))).astype(float)
        case "gaussian offset":
            return X, 1e6 + eta + rng.normal(size=n), "gaussian", 0.01
        case "gaussian near square":
            return X, eta + rng.normal(size=n), "gaussian", 1e-5
        case "poisson":
            return X, rng.poisson(np.exp(2 + eta)).astype(float), "poisson", 0.01
    return X, y, "binomial", 0.05


def make_batch(y, family="binomial", k=4):
    return Batch(FAMILIES[family], y, plan_folds(Splitter(k, 0, family == "binomial"), y, None))


class RowsInMemory:
    def __init__(self, X, batch):
        self.X, self.batch = X.astype("f4"), batch

    def sums(self, fits, states):
        return streaming.pass_sums(self.X, self.batch.y, self.batch.folds.roles, self.batch.family.code, fits, states)

    def linear(self, states):
        return states[:, :1] + states[:, 1:] @ self.X.T


def fit(form, X, batch, penalty):
    X = X - X.mean(axis=0)
    if form == "features":
        return glm.fit_features(X, batch, penalty)
    if form == "rows":
        return glm.fit_with(
            lambda b: tall_solver(Passes(RowsInMemory(X, b), b, X.T @ X, None), penalty), batch, penalty
        )
    dtype = learn_scaling(X, False).dtype
    gram = (X.astype(dtype) @ X.astype(dtype).T).astype(float)
    if form == "gram":
        return glm.fit_gram(gram, X.shape[1], batch, penalty, dtype == np.float64)
    single = gram.astype("f4")
    return glm.fit_kernel(lambda v: v @ single, np.trace(gram), np.linalg.norm(gram), X.shape[1], batch, penalty)


CASES = ["plain", "wide", "outlier", "separable", "near square", "rare", "huge feature", "low rank", "counts"]
CASES += ["gaussian offset", "gaussian near square", "poisson"]
# The large forms have no float64 to fall back on. They may refuse these, but never answer wrongly.
MAY_REFUSE = {
    "products": ["separable", "rare", "huge feature", "counts", "gaussian near square"],
    "rows": ["gaussian near square"],
}


@pytest.mark.parametrize("form", ["features", "gram", "products", "rows"])
@pytest.mark.parametrize("name", CASES)
def test_ridge_matches_newton_or_refuses(name, form):
    X, y, family, lam = hard_case(name)
    batch = make_batch(y, family)
    try:
        result = fit(form, X, batch, Penalty(lambdas=[lam]))
    except ConvergenceError:
        assert name in MAY_REFUSE[form]
        return
    for roles in batch.folds.roles[1 : batch.folds.n_models]:
        eta = oracle.linear(lambda *a: oracle.ridge(*a, family), X, y, roles == TRAIN, lam)
        unit = 1 if family == "binomial" else y.std()
        expected = oracle.MEANS[family](eta[roles == HELD_OUT])
        assert_allclose(result.out_of_fold[roles == HELD_OUT], expected, atol=2e-3 * unit, rtol=0)


def test_products_serve_a_gram_of_very_low_rank():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 4)) @ rng.normal(size=(4, 900))
    batch = make_batch((rng.random(700) < expit(X[:, 0])).astype(float))
    assert_allclose(
        fit("products", X, batch, Penalty()).out_of_fold, fit("features", X, batch, Penalty()).out_of_fold, atol=5e-3
    )


@pytest.mark.parametrize("name", ["plain", "wide", "rare", "separable", "gaussian offset", "poisson"])
def test_default_search_finds_the_best_lambda_in_ten_decades(name):
    X, y, family, _ = hard_case(name)
    batch = make_batch(y, family)
    chosen = fit("features", X, batch, Penalty()).lam
    tuners = batch.folds.roles[batch.folds.n_models :][:4]

    def held_out_loss(lam):
        etas = (oracle.linear(lambda *a: oracle.ridge(*a, family), X, y, roles == TRAIN, lam) for roles in tuners)
        return sum(oracle.loss(family, eta, y)[roles == HELD_OUT].sum() for eta, roles in zip(etas, tuners)) / len(y)

    assert np.log10(chosen) * 25 == pytest.approx(round(np.log10(chosen) * 25))
    rivals = [*np.logspace(3, -7, 21), chosen * 10**0.04, chosen / 10**0.04]
    assert held_out_loss(chosen) <= min(map(held_out_loss, rivals)) + 1e-5


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("l1_ratio", "positive"), [(1, True), (1, False), (0.4, False), (0, True)])
@pytest.mark.parametrize("form", ["features", "rows"])
def test_penalised_fits_meet_the_optimality_conditions(form, family, l1_ratio, positive):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(150, 9)) * 0.2 + rng.normal(size=(150, 1))
    X = np.column_stack([X, X[:, 0], np.zeros(150)]) - np.r_[X.mean(axis=0), X[:, 0].mean(), 0]
    y = (rng.random(150) < expit(3 * X[:, 0] - 2 * X[:, 1])).astype(float)
    result = fit(form, X, make_batch(y, family), Penalty(l1_ratio, positive))
    residual = oracle.MEANS[family](result.intercept + X @ result.coef) - y
    gradient = X.T @ residual / len(y) + result.lam * (1 - l1_ratio) * result.coef
    active, bound, atol = result.coef != 0, result.lam * l1_ratio, {"features": 1e-7, "rows": 1e-6}[form]  # in float32
    assert active.any() and abs(residual.mean()) < atol
    assert_allclose(gradient[active], -bound * np.sign(result.coef[active]), atol=atol)
    assert ((-gradient if positive else abs(gradient))[~active] <= bound + atol).all()
    assert not positive or (result.coef >= 0).all()


@pytest.mark.parametrize("penalty", [Penalty(1), Penalty(0.5, True), Penalty(0, True)], ids=repr)
@pytest.mark.parametrize("name", [name for name in CASES if "wide" not in name and "square" not in name])
def test_sparse_penalties_by_rows_match_newton(name, penalty):
    X, y, family, lam = hard_case(name)
    batch, penalty = make_batch(y, family), clone(penalty).set_params(lambdas=[lam])
    found, exact = (fit(form, X, batch, penalty).out_of_fold for form in ("rows", "features"))
    assert_allclose(found, exact, atol=2e-3 * (1 if family == "binomial" else y.std()), rtol=0)


def test_a_missing_value_code_left_in_one_cell_does_not_fake_convergence():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(3000, 30)) + rng.normal(size=(3000, 1))
    batch = make_batch((rng.random(3000) < expit(X[:, 0] - X[:, 1])) * 1.0)
    X[5, 0] = 999_999
    found, exact = (fit(form, scale(X), batch, Penalty(1, lambdas=[1e-5])) for form in ("rows", "features"))
    assert_allclose(found.out_of_fold, exact.out_of_fold, atol=1e-3)


def test_a_stalled_iteration_is_finished_by_newton_or_reported(monkeypatch):
    X, y, _, lam = hard_case("plain")
    expected = fit("features", X, make_batch(y), Penalty(lambdas=[lam])).out_of_fold
    monkeypatch.setattr(ridge, "MAX_ITERATIONS", 1)
    assert_allclose(fit("features", X, make_batch(y), Penalty(lambdas=[lam])).out_of_fold, expected, atol=1e-4)
    with pytest.raises(ConvergenceError):
        fit("products", X, make_batch(y), Penalty(lambdas=[lam]))


def test_given_lambdas_are_never_extended_and_ties_go_to_the_larger():
    X, y, *_ = hard_case("plain")
    assert fit("features", X, make_batch(y), Penalty(lambdas=[30, 100, 50])).lam == 30
    assert fit("features", X, make_batch(y), Penalty(1, lambdas=[30, 100, 50])).lam == 100
    assert len(tuning.lambda_grid(None, [1, 2, 2, 3], 8)[0]) == 3


def test_scaling_survives_a_large_offset_and_zeroes_constants():
    rng = np.random.default_rng(3)
    X = np.column_stack([3e7 + rng.normal(size=50), np.full(50, 0.1), np.full(50, np.nan), rng.normal(size=50)])
    X[0, 3] = np.nan
    scaling = learn_scaling(X, True)
    varying = X[:, [0, 3]]
    expected = np.nan_to_num((varying - np.nanmean(varying, axis=0)) / np.nanstd(varying, axis=0))
    assert_allclose(scaling.apply(X)[:, [0, 3]], expected, atol=1e-6)
    assert not scaling.apply(X)[:, 1:3].any() and scaling.observed.tolist() == [50, 50, 0, 49]
