"""Stacking on the link scale: its accuracy, its bounds, and its minority report measure."""

import numpy as np
import pytest
from cohorts import make_views, rows_of
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import d2_tweedie_score, roc_auc_score
from sklearn.model_selection import KFold
from sklearn.tree import DecisionTreeRegressor

import mvdask
from mvdask import StaPLRClassifier, StaPLRRegressor
from mvdask.models.staplr.stack import usual_range

VIEWS, Y = make_views()


def counts(n, rng):
    views = {"a": rng.normal(size=(n, 10)), "b": rng.normal(size=(n, 10))}
    rates = np.exp(1 + 0.4 * views["a"][:, :4].sum(axis=1))
    return views, rng.poisson(rates), rates


def test_a_rare_outcome_under_two_levels_scores_like_one_logistic_regression():
    rng = np.random.default_rng(0)
    views = {path: rng.normal(size=(24_000, 5)) for path in ("mri/a", "mri/b", "blood/a", "blood/b")}
    age = rng.normal(size=24_000)
    truth = -4.4 + 0.5 * age + 0.3 * views["mri/a"].sum(axis=1) + 0.25 * views["blood/b"].sum(axis=1)
    y = rng.random(24_000) < expit(truth)
    train, test = slice(4000), slice(4000, None)
    model = StaPLRClassifier().fit(rows_of(views, train), y[train], covariates=age[train])
    auc = roc_auc_score(y[test], model.predict_proba(rows_of(views, test), covariates=age[test])[:, 1])
    assert 0.015 < y.mean() < 0.025
    joined = np.column_stack([*views.values(), age])
    plain = LogisticRegression().fit(joined[train], y[train]).decision_function(joined[test])
    assert auc > roc_auc_score(y[test], plain) - 0.02


def test_counts_score_near_the_truth():
    rng = np.random.default_rng(0)
    views, y, _ = counts(200, rng)
    new_views, new_y, rates = counts(2000, rng)
    predicted = StaPLRRegressor(family="poisson").fit(views, y).predict(new_views)
    assert d2_tweedie_score(new_y, predicted, power=1) > d2_tweedie_score(new_y, rates, power=1) - 0.02


@pytest.mark.parametrize("base", [None, DecisionTreeRegressor(min_samples_leaf=3)])
def test_no_input_makes_a_predicted_count_explode(base):
    views, y, rates = counts(200, np.random.default_rng(0))
    age = np.log(rates) + np.random.default_rng(1).normal(size=200)
    model = StaPLRRegressor(family="poisson", base=base, cv=3, standardize=True).fit(views, y, covariates=age)
    views["a"][:2] = [[40], [-40]]
    age[2] = 9999
    predicted = model.predict(views, covariates=age)
    assert predicted.min() > 0.01
    assert predicted.max() <= 4 * y.max()


def test_a_forests_0_and_1_lie_just_beyond_its_other_outputs():
    inputs = StaPLRClassifier(base=RandomForestClassifier(5), cv=3).fit({"a": VIEWS["blood"]}, Y).stack_.root.inputs
    assert_allclose(inputs(np.array([[0], [0.2], [1]]), None)[:, 0], [logit(0.2) - 1, logit(0.2), logit(0.8) + 1])


def test_the_mrm_spans_each_views_usual_outputs_in_fits_and_evaluations():
    model = StaPLRClassifier(cv=4).fit(VIEWS, Y)
    weights, intercepts = model.weights_, model.intercepts_

    def log_odds(node, given):
        if node in given:
            return logit(given[node])
        children = [path for path in weights.index if (path.rpartition("/")[0] or "/") == node]
        return intercepts[node] + sum(weights[child] * log_odds(child, given) for child in children)

    for view, outputs in model.cv_predictions_.items():
        ends = np.sort(outputs)[[3, -4]]  # 2.5% of 120 subjects lie beyond each
        low, high = (expit(log_odds("/", dict.fromkeys(VIEWS, Y.mean()) | {view: end})) for end in ends)
        assert model.mrm()[view] == pytest.approx(high - low)
    assert 0.2 < model.mrm().max() < 0.9

    train = slice(40, None)
    details = mvdask.evaluate(model, VIEWS, Y, cv=KFold(3)).details["model"]
    alone = StaPLRClassifier(cv=4).fit(rows_of(VIEWS, train), Y[train])
    assert_allclose(details["mrm"].iloc[0], alone.mrm(), atol=5e-3)
    assert_allclose(details["branch_mrm"].iloc[0], alone.mrm(depth=1), atol=5e-3)


@pytest.mark.parametrize("n", [10, 40, 1000])
def test_an_outlier_at_either_end_does_not_set_the_usual_range(n):
    outputs = np.r_[-1e9, np.linspace(0, 1, n), 1e9, np.nan]
    assert_allclose(usual_range(outputs), [0, 1], atol=0.03)
