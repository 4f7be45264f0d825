"""Each solver against float64 Newton and optimality conditions, on the inputs that break a bare iteration."""

from functools import cache, partial

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.base import clone
from sklearn.model_selection import KFold
from sklearn.preprocessing import scale

import mvdask
from mvdask import ConvergenceError, Penalty, StaPLRClassifier, StaPLRRegressor
from mvdask.cohort.views import Reader
from mvdask.engine.bands import BandedRows
from mvdask.engine.plan import ViewPlan
from mvdask.glm import backends
from mvdask.glm.fitting import fit_glm
from mvdask.glm.folds import HELD_OUT, TRAIN, Splitter, plan_folds
from mvdask.glm.losses import FAMILIES
from mvdask.glm.objective import Objective
from mvdask.glm.solvers import ridge_cg
from mvdask.glm.solvers.designs import GramOperator
from mvdask.glm.solvers.working_set.wide_view import InMemory
from mvdask.glm.target import Target
from mvdask.linalg.learn_scaling import learn_scaling
from mvdask.linalg.scaling import Scaling
from mvdask.runtime.graph import Inline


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


def make_objective(y, family="binomial", k=4):
    return Objective(FAMILIES[family], Target(y), plan_folds(Splitter(k, 0, family == "binomial"), y, None))


def fit(form, X, objective, penalty):
    X = X - X.mean(axis=0)
    n, p = X.shape
    if form == "features":
        return backends.fit_features(X, objective, penalty)
    if form == "working sets":
        return fit_glm(backends.WorkingSets(InMemory(X)), objective, penalty)
    if form == "rows":
        view = (Reader("v", X, np.arange(n)), Scaling(np.zeros(p), np.ones(p)), np.arange(n))
        bands = partial(BandedRows, Inline, *view, ViewPlan(None, "tall", 0, rows=128))
        return fit_glm(backends.RowPasses(bands, X.any(axis=0), X.dot), objective, penalty)
    if form == "gram":
        dtype = learn_scaling(X, False).dtype
        gram = (X.astype(dtype) @ X.astype(dtype).T).astype(float)
        return backends.fit_gram(gram, p, objective, penalty, dtype == np.float64)
    dtype = {"products": np.float32, "precise products": np.float64}[form]
    gram = X.astype(dtype) @ X.astype(dtype).T
    operator = GramOperator(lambda v: v @ gram, gram.diagonal().astype(float), np.linalg.norm(gram.astype(float)), p)
    return fit_glm(backends.GramProducts(operator, dtype), objective, penalty)


CASES = ["plain", "wide", "outlier", "separable", "near square", "rare", "huge feature", "low rank", "counts"]
CASES += ["gaussian offset", "gaussian near square", "poisson"]


@cache
def newton_means(name, train):
    X, y, family, lam = hard_case(name)
    return oracle.MEANS[family](oracle.linear(partial(oracle.ridge, family=family), X, y, np.array(train), lam))


def assert_matches_newton(out_of_fold, name, folds, atol=2e-3):
    _, y, family, _ = hard_case(name)
    for roles in folds.roles[1 : folds.n_models]:
        unit = 1 if family == "binomial" else y.std()
        expected = newton_means(name, tuple(roles == TRAIN))[roles == HELD_OUT]
        assert_allclose(out_of_fold[roles == HELD_OUT], expected, atol=atol * unit, rtol=0)


@pytest.mark.parametrize("form", ["features", "gram", "precise products", "rows"])
@pytest.mark.parametrize("name", CASES)
def test_ridge_matches_newton(name, form):
    if (name, form) == ("gaussian near square", "rows"):
        pytest.skip("the planner sends a view by rows only if it has twice as many subjects as features")
    X, y, family, lam = hard_case(name)
    objective = make_objective(y, family)
    assert_matches_newton(fit(form, X, objective, Penalty(lambdas=[lam])).out_of_fold, name, objective.folds)


@pytest.mark.parametrize("name", CASES)
def test_the_tiled_form_fits_every_hard_case(name):
    """Float32 products must either be right or give way to float64."""
    X, y, family, lam = hard_case(name)
    settings = {"base": Penalty(lambdas=[lam]), "meta": Penalty(lambdas=[1]), "cv": KFold(3), "standardize": False}
    model = StaPLRClassifier(**settings) if family == "binomial" else StaPLRRegressor(family=family, **settings)
    with mvdask.settings(form="tiled", workers=1):
        model.fit({"v": X}, y, groups=False)
    folds = plan_folds(Splitter(KFold(3), 0, False), y, None)
    atol = 7e-3 if name in ("rare", "poisson") else 2e-3  # their large coefficients magnify float32's rounding
    assert_matches_newton(model.cv_predictions_["v"].to_numpy(), name, folds, atol)


@pytest.mark.parametrize("form", ["features", "gram", "products", "precise products", "rows", "working sets"])
def test_weights_offsets_covariates_and_rare_confound_levels(form):
    """Against Newton's method on repeated rows. One subject alone has the last confound."""
    X, y, _, lam = hard_case("plain")
    rng = np.random.default_rng(0)
    weight, offset, covariate = rng.integers(1, 4, 200), rng.normal(size=200), rng.normal(size=200) + y - y.mean()
    confounds = np.column_stack([np.ones(200), scale(np.column_stack([X[:, 2] + covariate, np.arange(200) == 7]))])
    folds = make_objective(y).folds
    objective = Objective(FAMILIES["binomial"], Target(y, 1.0 * weight, offset), folds, confounds, covariate[:, None])
    found = fit(form, X, objective, Penalty(lambdas=[lam])).out_of_fold
    X = X - X.mean(axis=0)
    for roles in folds.roles[1 : folds.n_models]:
        rows = np.repeat(np.arange(200), weight * (roles == TRAIN))
        design = np.column_stack(
            [np.ones(200), covariate, X - confounds @ np.linalg.lstsq(confounds[rows], X[rows])[0]]
        )
        strength, b = np.diag(np.r_[0, 0, np.full(12, lam)]), np.zeros(14)
        for _ in range(30):
            mean = expit(design[rows] @ b + offset[rows])
            hessian = (design[rows].T * mean * (1 - mean)) @ design[rows] / len(rows) + strength
            b -= np.linalg.solve(hessian, design[rows].T @ (mean - y[rows]) / len(rows) + strength @ b)
        assert_allclose(found[roles == HELD_OUT], expit(design @ b + offset)[roles == HELD_OUT], atol=2e-4)


@pytest.mark.parametrize("unit", [1e-9, 1e5, 1e10])
@pytest.mark.parametrize("name", ["plain", "wide"])
def test_float32_products_serve_an_outcome_in_any_unit(name, unit):
    X = hard_case(name)[0]
    y = X[:, 0] - X[:, 1] + np.random.default_rng(0).normal(size=len(X))
    expected = fit("features", X, make_objective(y, "gaussian", 2), Penalty()).out_of_fold
    found = fit("products", X, make_objective(unit * y, "gaussian", 2), Penalty()).out_of_fold
    assert_allclose(found / unit, expected, atol=1e-2)


def test_products_serve_a_gram_of_very_low_rank():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 4)) @ rng.normal(size=(4, 900))
    objective = make_objective((rng.random(700) < expit(X[:, 0])).astype(float))
    assert_allclose(
        fit("products", X, objective, Penalty()).out_of_fold,
        fit("features", X, objective, Penalty()).out_of_fold,
        atol=5e-3,
    )


@pytest.mark.parametrize("name", ["plain", "wide", "rare", "separable", "gaussian offset", "poisson"])
def test_default_search_finds_the_best_lambda_in_ten_decades(name):
    X, y, family, _ = hard_case(name)
    objective = make_objective(y, family)
    chosen = fit("features", X, objective, Penalty()).lam
    tuners = objective.folds.roles[objective.folds.n_models :][:4]

    def held_out_loss(lam):
        etas = (oracle.linear(lambda *a: oracle.ridge(*a, family), X, y, roles == TRAIN, lam) for roles in tuners)
        return sum(oracle.loss(family, eta, y)[roles == HELD_OUT].sum() for eta, roles in zip(etas, tuners)) / len(y)

    assert np.log10(chosen) * 25 == pytest.approx(round(np.log10(chosen) * 25))
    rivals = [*np.logspace(3, -7, 21), chosen * 10**0.04, chosen / 10**0.04]
    assert held_out_loss(chosen) <= min(map(held_out_loss, rivals)) + 1e-5


@pytest.mark.parametrize("family", oracle.MEANS)
@pytest.mark.parametrize(("l1_ratio", "positive"), [(1, True), (1, False), (0.4, False), (0, True)])
@pytest.mark.parametrize("form", ["features", "rows"])
def test_penalised_fits_meet_the_optimality_conditions(form, family, l1_ratio, positive):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(150, 9)) * 0.2 + rng.normal(size=(150, 1))
    X = np.column_stack([X, X[:, 0], np.zeros(150)]) - np.r_[X.mean(axis=0), X[:, 0].mean(), 0]
    y = (rng.random(150) < expit(3 * X[:, 0] - 2 * X[:, 1])).astype(float)
    result = fit(form, X, make_objective(y, family), Penalty(l1_ratio, positive))
    residual = oracle.MEANS[family](result.intercept + X @ result.coef) - y
    gradient = X.T @ residual / len(y) + result.lam * (1 - l1_ratio) * result.coef
    active, bound, atol = result.coef != 0, result.lam * l1_ratio, {"features": 1e-7, "rows": 1e-5}[form]  # in float32
    assert active.any() and abs(residual.mean()) < atol
    assert_allclose(gradient[active], -bound * np.sign(result.coef[active]), atol=atol)
    assert ((-gradient if positive else abs(gradient))[~active] <= bound + atol).all()
    assert not positive or (result.coef >= 0).all()


@pytest.mark.parametrize("penalty", [Penalty(1), Penalty(0.5, True), Penalty(0, True)], ids=repr)
@pytest.mark.parametrize("name", [name for name in CASES if "wide" not in name and "square" not in name])
def test_sparse_penalties_by_rows_match_newton(name, penalty):
    X, y, family, lam = hard_case(name)
    objective, penalty = make_objective(y, family), clone(penalty).set_params(lambdas=[lam])
    found, exact = (fit(form, X, objective, penalty).out_of_fold for form in ("rows", "features"))
    assert_allclose(found, exact, atol=2e-3 * (1 if family == "binomial" else y.std()), rtol=0)


def test_a_missing_value_code_left_in_one_cell_does_not_fake_convergence():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(3000, 30)) + rng.normal(size=(3000, 1))
    objective = make_objective((rng.random(3000) < expit(X[:, 0] - X[:, 1])) * 1.0)
    X[5, 0] = 999_999
    found, exact = (fit(form, scale(X), objective, Penalty(1, lambdas=[1e-5])) for form in ("rows", "features"))
    assert_allclose(found.out_of_fold, exact.out_of_fold, atol=1e-3)


def test_a_stalled_iteration_is_finished_by_newton_or_reported(monkeypatch):
    X, y, _, lam = hard_case("plain")
    expected = fit("features", X, make_objective(y), Penalty(lambdas=[lam])).out_of_fold
    monkeypatch.setattr(ridge_cg, "MAX_ITERATIONS", 1)
    assert_allclose(fit("features", X, make_objective(y), Penalty(lambdas=[lam])).out_of_fold, expected, atol=1e-4)
    with pytest.raises(ConvergenceError):
        fit("products", X, make_objective(y), Penalty(lambdas=[lam]))


def test_given_lambdas_are_never_extended_and_ties_go_to_the_larger():
    X, y, *_ = hard_case("plain")
    assert fit("features", X, make_objective(y), Penalty(lambdas=[30, 100, 50, 30])).lam == 30
    assert fit("features", X, make_objective(y), Penalty(1, lambdas=[30, 100, 50])).lam == 100


def test_scaling_survives_a_large_offset_and_zeroes_constants():
    rng = np.random.default_rng(3)
    X = np.column_stack([3e7 + rng.normal(size=50), np.full(50, 0.1), np.full(50, np.nan), rng.normal(size=50)])
    X[0, 3] = np.nan
    scaling = learn_scaling(X, True)
    varying = X[:, [0, 3]]
    expected = np.nan_to_num((varying - np.nanmean(varying, axis=0)) / np.nanstd(varying, axis=0))
    assert_allclose(scaling.apply(X)[:, [0, 3]], expected, atol=1e-6)
    assert not scaling.apply(X)[:, 1:3].any() and scaling.observed.tolist() == [50, 50, 0, 49]
