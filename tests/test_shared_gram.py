"""An evaluation builds one Gram for each view, and still gives what the plain loop gives."""

import numpy as np
import pytest
from cohorts import make_messy
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import mvdask
from mvdask import Penalty, StaPLRClassifier, StaPLRRegressor
from mvdask.engine.scaled_view import ScaledView

N = 150
FIXED = {"base": Penalty(lambdas=[3.0]), "meta": Penalty(lambdas=[0.01]), "cv": 3}
IN_MEMORY, ON_DISK = {"form": "shared"}, {"form": "shared", "memory": "1.2MB"}


@pytest.fixture
def grams_built(monkeypatch):
    """How many of the view's Grams have been built, by the count of their cells."""
    cells, gram = [], ScaledView.gram

    def counted(view, dtype=np.float32, others=None, **options):
        cells.append(view.shape[0] * view.shape[1] * (view.shape[0] if others is None else 2 * len(others)))
        return gram(view, dtype, others, **options)

    monkeypatch.setattr(ScaledView, "gram", counted)
    return lambda X: sum(cells) / (np.count_nonzero(~np.isnan(X).all(axis=1)) ** 2 * X.shape[1])


def assert_equals_the_loop(result, model, X, y, atol, **extra):
    for train, test in result.splits():
        fitted = clone(model).fit({"v": X[train]}, y[train], **{name: value[train] for name, value in extra.items()})
        expected = fitted._apply({"v": X[test]}, **{name: value[test] for name, value in extra.items()})
        assert_allclose(result.predictions[0, test], expected, atol=atol, rtol=atol / 2)


@pytest.mark.parametrize("settings", [IN_MEMORY, ON_DISK], ids=["in memory", "on disk"])
@pytest.mark.parametrize("family", ["binomial", "gaussian", "poisson"])
def test_one_gram_serves_all_folds_and_equals_the_loop(family, settings, grams_built):
    X, y = make_messy(family)
    model = StaPLRClassifier(**FIXED) if family == "binomial" else StaPLRRegressor(family=family, **FIXED)
    age = np.arange(N) % 17 + 0.5
    with mvdask.settings(**settings):
        result = mvdask.evaluate(model, {"v": X}, y, cv=5, confounds=age)
    assert grams_built(X) == pytest.approx(1)
    assert_equals_the_loop(result, model, X, y, 1e-3 * (1 if family == "binomial" else y.std()), confounds=age)
    whole = clone(model).fit({"v": X}, y, confounds=age)
    assert_allclose(result.model.coefficients("v", True), whole.coefficients("v", True), atol=1e-5)


def test_the_default_search_stays_within_a_near_tie_of_the_loop():
    X, y = make_messy()
    with mvdask.settings(**IN_MEMORY):
        result = mvdask.evaluate(StaPLRClassifier(cv=3), {"v": X}, y, cv=5)
    assert_equals_the_loop(result, StaPLRClassifier(cv=3), X, y, 0.01)


def test_it_serves_repeats_permutations_and_later_runs(tmp_path, grams_built):
    X, y = make_messy()
    with mvdask.settings(checkpoint=tmp_path, **IN_MEMORY):
        first = mvdask.evaluate(StaPLRClassifier(**FIXED), {"v": X}, y, cv=5, repeats=2, permutations=2)
        mvdask.evaluate(StaPLRRegressor(**FIXED), {"v": X}, make_messy("gaussian")[1], cv=6)
        assert grams_built(X) == pytest.approx(1)
        again = mvdask.evaluate(StaPLRClassifier(**FIXED), {"v": X}, y, cv=5, repeats=2, permutations=2)
    assert_array_equal(again.predictions, first.predictions)
    assert_allclose(again.importance()["p"], first.importance()["p"])


def test_a_training_set_unlike_the_cohort_gets_its_own_gram(grams_built):
    """Plain standardising lets a few subjects set every feature's scale, but only in the folds that train on them."""
    X, y = make_messy()
    X[1:4] *= 3
    model = StaPLRClassifier(standardize=True, **FIXED)
    splits = [(np.arange(30, N), np.arange(30))]
    with mvdask.settings(**IN_MEMORY):
        result = mvdask.evaluate(model, {"v": X}, y, cv=splits)
    assert grams_built(X) == pytest.approx(2)
    assert_equals_the_loop(result, model, X, y, 1e-5)


def test_the_planner_shares_only_where_that_is_cheaper():
    def form(n, p, model=StaPLRClassifier(), **job):  # noqa: B008
        X = np.broadcast_to(np.float32(1), (n, p))
        return mvdask.plan(model, {"v": X}, np.arange(n) % 2, **job).views["form"].item()

    assert form(1000, 20_000, cv=10) == "shared"
    assert form(1000, 20_000) == form(100, 2000, cv=10) == "gram"
    assert form(1000, 20_000, StaPLRClassifier(standardize=False), cv=10, repeats=10) == "gram"
