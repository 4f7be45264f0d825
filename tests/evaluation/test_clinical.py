"""Thresholds, decision curves and gaps: each is what its definition gives, and none has seen a test subject."""

import numpy as np
import pandas as pd
import pytest
from cohorts import make_views, rows_of
from sklearn import metrics as sk
from sklearn.model_selection import KFold

import mvdask
from mvdask.evaluation.thresholds import SPECIFICITIES, learn_cuts

N = 400
SPLITS = list(KFold(4).split(range(N)))
FIRST = SPLITS[0][1]
CLASSIFIER = mvdask.StaPLRClassifier(cv=3)
REGRESSOR = mvdask.StaPLRRegressor(cv=3)
SITE = pd.Series(np.resize(["site10", "site2", "site1"], N), name="site")


@pytest.fixture(scope="module")
def rare():
    rng = np.random.default_rng(0)
    y = (np.arange(N) % 20 == 0).astype(int)
    views = {"blood": rng.normal(size=(N, 3)) + 0.8 * y[:, None]}
    return views, y, mvdask.evaluate(CLASSIFIER, views, y, SPLITS)


@pytest.fixture(scope="module")
def brain_age():
    views, age = make_views(N, {"mri": 6, "blood": 3}, family="gaussian")
    return views, age, mvdask.evaluate(REGRESSOR, views, age, SPLITS, by=SITE)


def test_a_rare_class_is_called_at_its_training_prevalence(rare):
    views, y, result = rare
    called = result.predictions_of()[0, :, 1] > result.threshold.value
    assert (result.threshold.rule, result.threshold.value) == ("prevalence", pytest.approx(0.05, abs=1e-4))
    assert result.score(metric="sensitivity") == sk.recall_score(y, called) > 0.6
    assert result.confusion().to_numpy().tolist() == sk.confusion_matrix(y, called).tolist()
    assert "risk above 0.05" in result.describe() and result.record["threshold"] == pytest.approx(0.05, abs=1e-4)
    even = mvdask.evaluate(CLASSIFIER, views, y, SPLITS, threshold=0.5)
    assert even.score(metric="sensitivity") == sk.recall_score(y, even.predictions_of()[0, :, 1] > 0.5) < 0.4
    assert even.score() == result.score()


def test_a_threshold_is_for_the_positive_class_wherever_it_sorts(rare):
    views, y, result = rare
    model = mvdask.StaPLRClassifier(cv=3, pos_label="AD")
    named = mvdask.evaluate(model, views, np.where(y, "AD", "control"), SPLITS, threshold=0.1)
    assert named.score(metric="ppv") == sk.precision_score(y, named.predictions_of()[0, :, 0] > 0.1)
    assert list(named.operating_points([0.9]).index.unique("rule")) == [
        *("0.5", "0.1", "prevalence", "Youden", "specificity 0.9")
    ]


def test_the_specificity_that_training_fixed_holds_on_test_subjects(rare):
    points = rare[2].operating_points([0.8, 0.95])["mean"].unstack()
    assert list(points.loc[["specificity 0.8", "specificity 0.95"], "specificity"]) == pytest.approx(
        [0.8, 0.95], abs=0.04
    )
    assert points.at["specificity 0.8", "sensitivity"] > points.at["specificity 0.95", "sensitivity"]


def test_learnt_cuts_are_points_of_the_roc_curve():
    rng = np.random.default_rng(0)
    case = rng.random(300) < 0.3
    risk = np.clip(rng.normal(0.4 + 0.15 * case, 0.12), 0.01, 0.99).round(2)
    weight = rng.uniform(0.5, 2, 300)
    youden, cuts = learn_cuts(case, risk, weight)
    false_rate, true_rate, _ = sk.roc_curve(case, risk, sample_weight=weight, drop_intermediate=False)
    best = sk.balanced_accuracy_score(case, risk > youden, sample_weight=weight)
    assert 2 * best - 1 == pytest.approx((true_rate - false_rate).max())
    for wanted, cut in zip(SPECIFICITIES[::20], cuts[::20]):
        reached = np.average(risk <= cut, weights=weight * ~case)
        assert reached == pytest.approx((1 - false_rate)[1 - false_rate >= wanted].min())


def test_no_threshold_sees_a_test_subject(rare):
    views, y, before = rare
    blood = views["blood"].copy()
    blood[FIRST] += 1
    after = mvdask.evaluate(CLASSIFIER, {"blood": blood}, np.where(np.arange(N) < 15, 1, y), SPLITS)
    for cuts in (lambda r: r.scorer.cuts, lambda r: r.dataset["youden_cut"], lambda r: r.dataset["specificity_cuts"]):
        np.testing.assert_allclose(cuts(after)[0], cuts(before)[0], atol=1e-6)
        assert np.abs(cuts(after)[1] - cuts(before)[1]).max() > 1e-3


def test_the_decision_curve_is_the_net_benefit(rare):
    _, y, result = rare
    risk = result.predictions_of()[0, :, 1]
    curve = result.decision_curve([0.02, 0.1])
    for threshold, row in curve.iterrows():
        odds = threshold / (1 - threshold)
        _, false, _, true = sk.confusion_matrix(y, risk > threshold).ravel()
        assert row["net_benefit"] == pytest.approx((true - odds * false) / N)
        assert row["treat_all"] == pytest.approx(0.05 - odds * 0.95)
        assert row["low"] < row["net_benefit"] < row["high"]
    for threshold, benefit in result.decision_curve(hide_small=True)["net_benefit"].items():
        counts = sk.confusion_matrix(y, risk > threshold)
        assert np.isnan(benefit) == ((counts > 0) & (counts < 5)).any()


def test_errors_by_site_are_in_natural_order(brain_age):
    _, age, result = brain_age
    error = pd.Series(result.predictions_of()[0, :, 0] - age)
    table = result.errors("site")
    assert list(table.index) == list(result.breakdown("site").index) == ["site1", "site2", "site10"]
    assert dict(table["mae"]) == pytest.approx(dict(error.abs().groupby(SITE).mean()))
    assert dict(table["bias"]) == pytest.approx(dict(error.groupby(SITE).mean()))


def test_the_corrected_gap_has_lost_its_age_bias(brain_age):
    _, age, result = brain_age
    gaps = result.gaps()
    summary = result.gap_summary()
    np.testing.assert_allclose(gaps["gap"], result.predictions_of()[0, :, 0] - age)
    assert summary.at["gap", "correlation"] == pytest.approx(gaps["gap"].corr(gaps["outcome"]))
    assert summary.at["gap", "correlation"] < -0.3 and abs(summary.at["corrected_gap", "correlation"]) < 0.05


def test_no_correction_sees_a_test_subject(brain_age):
    views, age, before = brain_age
    older = age.copy()
    older[FIRST[1:]] += 10
    after = mvdask.evaluate(REGRESSOR, views, older, SPLITS)
    change = after.gaps()["corrected_gap"] - before.gaps()["corrected_gap"]
    assert abs(change[FIRST[0]]) < 1e-6 and change.drop(FIRST).abs().mean() > 0.1


def test_patients_get_the_correction_of_the_controls(brain_age):
    _, age, controls = brain_age
    views, looks = make_views(N, {"mri": 6, "blood": 3}, family="gaussian")
    patients = rows_of(views, slice(100))
    gaps = mvdask.validate(controls, patients, looks[:100] - 3).gaps()
    line = np.polyfit(age, controls.gaps()["gap"], 1)
    np.testing.assert_allclose(gaps["corrected_gap"], gaps["gap"] - np.polyval(line, gaps["outcome"]), atol=1e-8)
    assert mvdask.validate(controls.model, patients, looks[:100]).gaps()["corrected_gap"].isna().all()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (CLASSIFIER, {"threshold": 50}, "between 0 and 1"),
        (CLASSIFIER, {"threshold": "youden"}, "between 0 and 1"),
        (REGRESSOR, {"threshold": 0.1}, "two classes"),
        (CLASSIFIER, {"times": [5]}, "survival model"),
    ],
)
def test_an_option_that_does_not_suit_is_refused(rare, model, options, message):
    with pytest.raises(mvdask.InputError, match=message):
        mvdask.evaluate(model, *rare[:2], **options)


def test_a_table_that_does_not_suit_is_refused(rare, brain_age):
    for table in (rare[2].gaps, rare[2].errors, rare[2].kaplan_meier, brain_age[2].decision_curve):
        with pytest.raises(mvdask.InputError, match="need"):
            table()
