"""The tiled and tall forms, forced on small data by a small memory limit."""

from dataclasses import replace
from functools import partial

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
from mvdask.cohort.views import Reader
from mvdask.engine import runner, tiles
from mvdask.linalg.scaling import Scaling
from mvdask.models.analysis import OuterFold
from mvdask.models.cross_fitting import run_folds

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
    results, plan_views = [], runner.plan_views

    def laid_out(in_memory, workloads, resources):
        small = replace(resources, threads=2, task_bytes=2_000_000)
        return [replace(plan, in_memory=in_memory) for plan in plan_views(workloads, small)]

    for in_memory in (True, False):
        monkeypatch.setattr(runner, "plan_views", partial(laid_out, in_memory))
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
    dense, built, build = run_folds(model, analysis, folds), [], tiles.TiledGram.measure
    monkeypatch.setattr(tiles.TiledGram, "measure", lambda gram: (built.append(gram), build(gram)))
    with mvdask.settings(memory="2MB"):
        for large, small in zip(run_folds(model, analysis, folds), dense):
            assert_allclose(large.predictions, small.predictions, atol=1e-3)
    assert len(built) == (0 if form == "tall" else 2)


@pytest.mark.parametrize(
    "options",
    [{}, {"l1_ratio": 0.3, "positive": True}, {"adaptive": True}, {"relax": True}, {"weights": [0, 3, *[1] * 28]}],
    ids=str,
)
def test_sparse_penalties_on_a_tall_view_match_newton(options):
    views, y = data("tall")
    confounds = np.random.default_rng(0).normal(size=(len(y), 2)) + y[:, None] / 9
    base = Penalty(**{"l1_ratio": 1, "lambdas": [0.1, 0.02, 0.004]} | options)
    exact = StaPLRClassifier(**GRID | {"base": base}).fit(views, y, confounds=confounds)
    with mvdask.settings(memory="2MB"):
        assert forms(exact, views, y) == ["tall"]
        tall = clone(exact).fit(views, y, confounds=confounds)
    assert_allclose(tall.cv_predictions_, exact.cv_predictions_, atol=1e-3)
    assert_array_equal(tall.coefficients("v") == 0, exact.coefficients("v") == 0)
    assert 0 < np.count_nonzero(tall.coefficients("v")) < 30


def test_a_ridge_whose_tuning_fits_can_interpolate_is_not_fitted_in_passes():
    rng = np.random.default_rng(0)
    views = {"v": rng.normal(size=(410, 200))}
    y = views["v"] @ rng.normal(size=200) + 0.01 * rng.normal(size=410)
    model = StaPLRRegressor(base=Penalty(lambdas=[1e-5]), cv=2)
    dense = model.fit(views, y).cv_predictions_
    with mvdask.settings(memory="3MB", workers=1):
        assert forms(StaPLRRegressor(cv=4), views, y) == ["tall"]
        assert forms(model, views, y) == ["tiled"]
        assert_allclose(model.fit(views, y).cv_predictions_, dense, atol=5e-3 * y.std())


def test_relaxed_fit_of_separable_classes_on_a_view_that_is_only_just_tall():
    X = np.random.default_rng(0).normal(size=(1400, 65))
    y = X[:, 0] - X[:, 1] + X[:, 2] / 3 > 0
    model = StaPLRClassifier(base=Penalty(1, relax=True, lambdas=[0.03, 1e-3]), cv=3).fit({"v": X}, y)
    assert model.score({"v": X}, y) > 0.99


def test_elastic_net_on_a_tall_cohort_matches_its_working_sets(on_cluster):
    views, y = make_views(3000, {"a": 25, "b": 10})
    views["a"][::17], views["b"][3::5, 2] = np.nan, np.nan
    noise = np.random.default_rng(0).normal(size=(len(y), 3)) + y[:, None] / 4
    extra = {"covariates": noise[:, :1] + noise[:, 1:2], "confounds": noise[:, 1:]}
    model = mvdask.ElasticNetClassifier(l1_ratios=[0, 0.5, 1], n_lambdas=8, lambda_min_ratio=1e-3, cv=3)
    held = clone(model).fit(views, y, **extra)
    with mvdask.settings(memory="1MB"):
        assert forms(model, views, y) == ["tall", "tall"]
        tall = clone(model).fit(views, y, **extra)
        with on_cluster():
            assert_array_equal(model.fit(views, y, **extra).cv_results_, tall.cv_results_)
    # Deviances that cannot be the best are only solved to the documented 1 part in 1,000.
    assert_allclose(tall.cv_results_, held.cv_results_, rtol=1e-3)
    assert_allclose(tall.cv_results_.iloc[:, -1].min(), held.cv_results_.iloc[:, -1].min(), rtol=2e-4)
    assert_allclose(tall.predict_proba(views, **extra), held.predict_proba(views, **extra), atol=1e-4)
    assert tall.summary()["nonzero"].equals(held.summary()["nonzero"])


def test_a_job_that_cannot_fit_is_refused_after_reading_only_a_sample(tmp_path):
    views, y = make_views(50, {"v": 13_000})
    cohort = mvdask.write_cohort(tmp_path / "c", views)
    (tmp_path / "c/views/v/X/c/0/0").unlink()
    with mvdask.settings(memory="100kB"), pytest.raises(mvdask.InputError, match="'v' .* needs .* for one task"):
        StaPLRClassifier().fit(cohort, y)


@pytest.mark.parametrize("standardize", [True, False])
def test_one_corrupt_scan_is_fitted_exactly(standardize):
    views, y = data("tiled", gaps=False)
    views["v"][7] *= 1e4
    model = StaPLRClassifier(base=Penalty(lambdas=[1e-4 if standardize else 1]), cv=KFold(3), standardize=standardize)
    X = scale(views["v"]) if standardize else views["v"]
    train, test = list(KFold(3).split(X))[-1]
    expected = expit(oracle.linear(oracle.ridge, X, y, train, model.base.lambdas[0])[test])
    assert_allclose(model.fit(views, y).cv_predictions_["v"][test], expected, atol=1e-3)
    with mvdask.settings(form="tiled"):
        assert_allclose(model.fit(views, y).cv_predictions_["v"][test], expected, atol=1e-3)


def test_a_job_whose_tiles_exceed_the_disk_is_refused_at_once(tmp_path, monkeypatch):
    views, y = data("tiled")
    monkeypatch.setattr("mvdask.runtime.files.free_bytes", lambda _: 10**6)  # room for two of the five Grams
    with mvdask.settings(memory="2MB", checkpoint=tmp_path), pytest.raises(mvdask.InputError, match="Gram tiles take"):
        mvdask.evaluate(StaPLRClassifier(), views, y, cv=5)
    assert not list(tmp_path.iterdir())


def test_tiles_keep_features_that_float32_would_lose():
    views, y = data("tiled")
    views["v"][:, 0] *= 1e6
    model = StaPLRClassifier(standardize=False, **GRID)
    dense = model.fit(views, y).cv_predictions_
    with mvdask.settings(memory="2MB"):
        assert_allclose(model.fit(views, y).cv_predictions_, dense, atol=1e-3)


def test_tiles_fit_counts_with_a_heavy_tail():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(300, 400))
    y = rng.negative_binomial(1, expit(-1 - 1.5 * X[:, :5].sum(axis=1) / np.sqrt(5)))
    model = StaPLRRegressor(family="poisson", cv=3, standardize=True)
    dense = model.fit({"v": np.exp(1.5 * X)}, y).cv_predictions_
    with mvdask.settings(form="tiled", workers=1):
        assert_allclose(model.fit({"v": np.exp(1.5 * X)}, y).cv_predictions_, dense, rtol=0.01)


def test_tiles_are_summed_in_float64():
    """One block of features dwarfs the rest, which a float32 sum would drop one by one."""
    X = np.full((2, 4096 * 60), 2.0**-14, np.float32)
    X[:, :4096] = 1
    view = (Reader("v", X, np.arange(2)), np.arange(2), Scaling(np.zeros(X.shape[1]), np.ones(X.shape[1])))
    [tile] = tiles.gram_tiles(*view, [(slice(1), slice(1, 2), None)], np.float32, True)
    assert tile.values[0, 0] == np.float32(4096 + 59 * 2.0**-16) > 4096
