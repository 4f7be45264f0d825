"""A working set that no task can hold is solved on bands of rows, with the same result."""

import numpy as np
import pandas as pd
import pytest
from cohorts import make_views
from numpy.testing import assert_allclose

import mvdask
from mvdask import ElasticNetClassifier, Penalty, StaPLRRegressor
from mvdask.cohort.views import Reader
from mvdask.engine import spans

SMALL = "300kB"
AGE = np.arange(80.0) % 9


@pytest.fixture
def banded(monkeypatch):
    """The width of each working set that was solved on bands."""
    widths = []

    def counting(rows, features, *args, solve=spans.solve_in_passes):
        widths.append(len(features))
        return solve(rows, features, *args)

    monkeypatch.setattr(spans, "solve_in_passes", counting)
    return widths


def net():
    return ElasticNetClassifier(l1_ratios=[0.1, 1], n_lambdas=5, lambda_min_ratio=0.2, cv=3)


def assert_same_net(model, expected, view):
    assert (model.l1_ratio_, model.lambda_) == pytest.approx((expected.l1_ratio_, expected.lambda_), rel=1e-5)
    assert_allclose(model.cv_results_, expected.cv_results_, rtol=1e-3)
    assert expected.coefficients(view).any()
    assert_allclose(model.coefficients(view, True), expected.coefficients(view, True), atol=1e-4)


@pytest.mark.parametrize(
    "adjust", [{}, {"confounds": AGE, "covariates": np.sin(np.arange(80.0))}], ids=["plain", "adjusted"]
)
def test_an_elastic_net_is_unchanged(adjust, banded):
    views, y = make_views(80, {"x": 900})
    views["x"][::7, ::11] = np.nan
    expected = net().fit(views, y, **adjust)
    assert not banded
    with mvdask.settings(memory=SMALL, workers=1):
        model = net().fit(views, y, **adjust)
    assert 4 * 80 * max(banded) > 150_000
    assert_same_net(model, expected, "x")


@pytest.mark.parametrize(
    ("family", "penalty"),
    [
        ("gaussian", Penalty(positive=True, lambdas=[30, 10])),
        ("poisson", Penalty(0.1, weights=np.r_[0, np.resize([1, 3], 499)], lambdas=[3, 1.5])),
    ],
    ids=["positive ridge", "weighted"],
)
def test_a_stacked_view_is_unchanged(family, penalty, banded):
    views, y = make_views(80, {"x": 500}, family=family)
    expected = StaPLRRegressor(family=family, base=penalty, cv=2).fit(views, y)
    with mvdask.settings(memory=SMALL, workers=1):
        model = StaPLRRegressor(family=family, base=penalty, cv=2).fit(views, y)
    assert banded
    assert_allclose(model.cv_predictions_, expected.cv_predictions_, atol=1e-3 * y.std())
    assert_allclose(model.coefficients("x", True), expected.coefficients("x", True), atol=1e-4 * y.std())


def test_no_read_holds_the_whole_working_set(banded, monkeypatch):
    views, y = make_views(80, {"x": 900})
    sizes = []

    def counting(*args, read=Reader.read):
        block = read(*args)
        sizes.append(block.size if banded else 0)
        return block

    monkeypatch.setattr(Reader, "read", counting)
    with mvdask.settings(memory=SMALL, workers=1):
        ElasticNetClassifier(l1_ratios=0.1, lambdas=[1.0], cv=2).fit(views, y)
    assert 0 < max(sizes) < 80 * max(banded) / 2


def test_a_cluster_shares_the_bands(banded, on_cluster, tmp_path):
    views, y = make_views(80, {"x": 500})
    ids = pd.Index([f"s{i}" for i in range(80)])
    tables = {"x": pd.DataFrame(views["x"], ids).add_prefix("f")}
    cohort = mvdask.write_cohort(tmp_path / "c.zarr", tables, pd.DataFrame({"dx": y}, ids))
    model = ElasticNetClassifier(l1_ratios=0.2, n_lambdas=2, lambda_min_ratio=0.7, cv=2)
    expected = ElasticNetClassifier(**model.get_params()).fit(cohort, "dx")
    with on_cluster(), mvdask.settings(memory=SMALL):
        model.fit(cohort, "dx")
    assert banded
    assert_same_net(model, expected, "x")
