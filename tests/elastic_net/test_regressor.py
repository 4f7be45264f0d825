"""The elastic net for numbers and counts."""

import numpy as np
import pytest
from cohorts import make_views, waived_checks
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import ElasticNet, PoissonRegressor
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import check_estimator

import mvdask
from mvdask import ElasticNetRegressor

WIDTHS = {"a": 100, "b": 5}


@pytest.mark.parametrize(
    ("family", "l1_ratio", "oracle"),
    [
        ("gaussian", 0.5, ElasticNet(alpha=0.3, l1_ratio=0.5, tol=1e-10)),
        ("poisson", 0, PoissonRegressor(alpha=0.3, tol=1e-10, solver="newton-cholesky")),
    ],
    ids=["gaussian", "poisson"],
)
def test_one_setting_gives_scikit_learns_fit(family, l1_ratio, oracle, tmp_path):
    views, y = make_views(80, WIDTHS, family=family)
    model = ElasticNetRegressor(family=family, l1_ratios=[l1_ratio], lambdas=[0.3], cv=3, standardize=True).fit(
        views, y
    )
    scaled = scale(np.hstack(list(views.values())))
    assert_allclose(model.predict(views), oracle.fit(scaled, y).predict(scaled), rtol=3e-3)
    assert_allclose(model.coefficients("b", standardized=True), oracle.coef_[100:], atol=3e-3)
    model.save(tmp_path)
    assert_array_equal(mvdask.load_model(tmp_path).predict(views), model.predict(views))


def test_scikit_learn_contract():
    model = ElasticNetRegressor(l1_ratios=[0.5], n_lambdas=5, cv=2)
    results = check_estimator(model, expected_failed_checks=waived_checks(model), on_fail=None, on_skip=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
