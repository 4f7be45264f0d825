"""The tiled and tall forms, forced on small data by a small memory limit."""

import numpy as np
import oracle
import pytest
from cohorts import make_views
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone
from sklearn.model_selection import KFold
from sklearn.preprocessing import scale

import mvdask
from mvdask import Penalty, StaPLRClassifier, StaPLRRegressor
from mvdask.engine import plan, tiled, view_fits
from mvdask.models.analysis import OuterFold
from mvdask.models.cross_fitting import run_folds
from mvdask.models.elastic_net import search as sparse_net
from mvdask.runtime.cluster import Resources

GRID = {"base": Penalty(lambdas=[100, 10, 1, 0.1, 0.01]), "meta": Penalty(1, True, [0.01]), "cv": 3}
SHAPES = {"tiled": (400, 500), "tall": (3000, 30)}


def data(form, family="binomial", gaps=True):
    n, p = SHAPES[form]
    views, y = make_views(n, {"v": p}, family=family)
    if gaps:
        views["v"][::17], views["v"][3::5, 2] = np.nan, np.nan
    return views, y


def forms(model, views, y):
    return mvdask.plan(model, views, y).views["form"].tolist()


@pytest.mark.parametrize("form", SHAPES)
@pytest.mark.parametrize("family", ["binomial", "gaussian", "poisson"])
@pytest.mark.parametrize("confounded", [False, True])
def test_large_forms_match_the_dense_result(form, family, confounded):
    views, y = data(form, family)
    extra = {"confounds": np.random.default_rng(0).normal(size=(len(y), 2)) + y[:, None] / 9} if confounded else {}
    model = StaPLRClassifier(**GRID) if family == "binomial" else StaPLRRegressor(family=family, **GRID)

    def outputs():
        model.fit(views, y, **extra)
        return model.cv_predictions_["v"], model._apply(views, **extra), model.coefficients("v")

    assert forms(model, views, y) != [form]
    dense = outputs()
    with mvdask.settings(memory="2MB"):
        assert forms(model, views, y) == [form]
        for large, small in zip(outputs(), dense):
            assert_allclose(large, small, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("form", SHAPES)
def test_default_search_agrees_and_where_blocks_live_does_not_matter(form, on_cluster, monkeypatch):
    views, y = data(form)
    dense = StaPLRClassifier(cv=3).fit(views, y)
    planned = plan.plan_view(plan.Shape("v", *views["v"].shape, 8), Resources(2, 2_000_000, True))
    results = []
    for in_memory in (True, False):
        forced = plan.ViewPlan(planned.shape, form, 10**12, planned.rows, planned.kept_bytes, in_memory)
        monkeypatch.setattr(view_fits, "plan_view", lambda *_, forced=forced: forced)
        results.append(StaPLRClassifier(cv=3).fit(views, y))
    with on_cluster():
        results.append(StaPLRClassifier(cv=3).fit(views, y))
    assert results[0].lambdas_["v"] == dense.lambdas_["v"]
    assert_allclose(results[0].cv_predictions_, dense.cv_predictions_, atol=5e-3)
    for other in results[1:]:
        assert_array_equal(other.cv_predictions_, results[0].cv_predictions_)


@pytest.mark.parametrize(("form", "standardize"), [("tiled", True), ("tiled", False), ("tall", True)])
def test_outer_folds_in_the_large_forms(form, standardize, monkeypatch):
    views, y = data(form, gaps=standardize)
    model, rows = StaPLRClassifier(standardize=standardize, **GRID), np.random.default_rng(0).permutation(len(y))
    analysis, folds = (
        model.read_analysis(views, y),
        [OuterFold(rows[100:], rows[:100]), OuterFold(rows[:-100], rows[-100:])],
    )
    dense, built, build = run_folds(model, analysis, folds), [], tiled.build
    monkeypatch.setattr(tiled, "build", lambda space, grams: (built.extend(grams), build(space, grams)))
    with mvdask.settings(memory="2MB"):
        for large, small in zip(run_folds(model, analysis, folds), dense):
            assert_allclose(large.predictions, small.predictions, atol=1e-3)
    assert len(built) == (0 if form == "tall" else 2 if standardize else 1)


@pytest.mark.parametrize(
    "options",
    [{}, {"l1_ratio": 0.3, "positive": True}, {"adaptive": True}, {"relax": True}, {"weights": [0, 3, *[1] * 28]}],
    ids=str,
)
def test_sparse_penalties_on_a_tall_view_match_newton(options, monkeypatch):
    views, y = data("tall")
    confounds = np.random.default_rng(0).normal(size=(len(y), 2)) + y[:, None] / 9
    base = Penalty(**{"l1_ratio": 1, "lambdas": [0.1, 0.02, 0.004]} | options)
    exact = StaPLRClassifier(**GRID | {"base": base}).fit(views, y, confounds=confounds)
    monkeypatch.setattr(view_fits.learners, "route", None)  # so that no other route can serve
    with mvdask.settings(memory="2MB"):
        tall = clone(exact).fit(views, y, confounds=confounds)
    assert_allclose(tall.cv_predictions_, exact.cv_predictions_, atol=1e-3)
    assert_array_equal(tall.coefficients("v") == 0, exact.coefficients("v") == 0)
    assert 0 < np.count_nonzero(tall.coefficients("v")) < 30


def test_relaxed_fit_of_separable_classes_on_a_view_that_is_only_just_tall():
    X = np.random.default_rng(0).normal(size=(1400, 65))
    y = X[:, 0] - X[:, 1] + X[:, 2] / 3 > 0
    model = StaPLRClassifier(base=Penalty(1, relax=True, lambdas=[0.03, 1e-3]), cv=3).fit({"v": X}, y)
    assert model.score({"v": X}, y) > 0.99


def test_elastic_net_on_a_tall_cohort_matches_its_working_sets(on_cluster, monkeypatch):
    views, y = make_views(3000, {"a": 25, "b": 10})
    views["a"][::17], views["b"][3::5, 2] = np.nan, np.nan
    noise = np.random.default_rng(0).normal(size=(len(y), 3)) + y[:, None] / 4
    extra = {"covariates": noise[:, :1] + noise[:, 1:2], "confounds": noise[:, 1:]}
    model = mvdask.ElasticNetClassifier(l1_ratios=[0, 0.5, 1], n_lambdas=8, lambda_min_ratio=1e-3, cv=3)
    held = clone(model).fit(views, y, **extra)
    monkeypatch.setattr(sparse_net, "Paths", None)
    with mvdask.settings(memory="1MB"):
        tall = clone(model).fit(views, y, **extra)
        with on_cluster():
            assert_array_equal(model.fit(views, y, **extra).cv_results_, tall.cv_results_)
    assert_allclose(tall.cv_results_, held.cv_results_, rtol=2e-4)
    assert_allclose(tall.predict_proba(views, **extra), held.predict_proba(views, **extra), atol=1e-4)
    assert tall.summary()["nonzero"].equals(held.summary()["nonzero"])


def test_a_job_that_cannot_fit_is_refused_before_any_read(tmp_path):
    views, y = make_views(50, {"v": 9000})
    cohort = mvdask.write_cohort(tmp_path / "c", views)
    (tmp_path / "c/views/v/X/c/0/0").unlink()
    with mvdask.settings(memory="100kB"), pytest.raises(mvdask.InputError, match="'v' .* needs .* for one task"):
        StaPLRClassifier().fit(cohort, y)


@pytest.mark.parametrize("standardize", [True, False])
def test_one_corrupt_scan_is_fitted_exactly_or_refused_by_row(standardize):
    views, y = data("tiled", gaps=False)
    views["v"][7] *= 1e4
    model = StaPLRClassifier(base=Penalty(lambdas=[1e-4 if standardize else 1]), cv=KFold(3), standardize=standardize)
    X = scale(views["v"]) if standardize else views["v"]
    train, test = list(KFold(3).split(X))[-1]
    expected = expit(oracle.linear(oracle.ridge, X, y, train, model.base.lambdas[0])[test])
    assert_allclose(model.fit(views, y).cv_predictions_["v"][test], expected, atol=1e-3)
    with mvdask.settings(memory="2MB"), pytest.raises(mvdask.InputError, match="row 8 holds nearly all"):
        model.fit(views, y)


def test_a_job_whose_tiles_exceed_the_disk_is_refused_at_once(tmp_path, monkeypatch):
    views, y = data("tiled")
    monkeypatch.setattr("mvdask.runtime.files.free_bytes", lambda _: 10**6)  # room for two of the five Grams
    with mvdask.settings(memory="2MB", checkpoint=tmp_path), pytest.raises(mvdask.InputError, match="Gram tiles take"):
        mvdask.evaluate(StaPLRClassifier(), views, y, cv=5)
    assert not list(tmp_path.iterdir())


def test_tiles_refuse_features_that_float32_would_lose():
    views, y = data("tiled")
    views["v"][:, 0] *= 1e6
    with mvdask.settings(memory="2MB"), pytest.raises(mvdask.InputError, match="standardize=True"):
        StaPLRClassifier(standardize=False).fit(views, y)
