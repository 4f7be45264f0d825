"""Adjusted p-values, verdicts and the summary: they find what was planted, and next to nothing in noise."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binom, norm

from mvdask import InputError, StaPLRClassifier, evaluate
from mvdask.cohort.inputs import from_mapping
from mvdask.evaluation.signal import signal_table
from mvdask.models.analysis import make_analysis

MODEL = StaPLRClassifier(cv=3)


def p_values(views, y, kind="binary", sites=None, **roles):
    return signal_table(make_analysis(from_mapping(views), y, **roles), kind, True, sites, 0)["p"]


def noise(rng, n):
    return {f"branch{k % 2}/view{k}": rng.normal(size=(n, 1 + 3 * k)) for k in range(4)}


def rare_cases_and_skewed_features(rng):
    return p_values({path: np.exp(view) for path, view in noise(rng, 200).items()}, np.arange(200) < 5)


def a_covariate_behind_both(rng):
    age = rng.normal(size=120)
    y = rng.random(120) < expit(2 * age - 1)
    return p_values({path: view + 2 * age[:, None] for path, view in noise(rng, 120).items()}, y, covariates=age)


def sites_that_set_means_and_variances(rng):
    site = np.arange(120) % 3
    views = {
        path: (view + rng.normal(size=(3, 1))[site]) * (1 + site[:, None]) for path, view in noise(rng, 120).items()
    }
    return p_values(views, (site + rng.normal(size=120)) * (1 + site), "gaussian", site)


def repeat_visits(rng):
    person = np.repeat(np.arange(40), 1 + np.arange(40) % 4)
    views = {path: view[person] + 0.3 * rng.normal(size=(100, 1)) for path, view in noise(rng, 40).items()}
    return p_values(views, rng.integers(3, size=40)[person], "multiclass", groups=person)


def a_view_that_cases_lack(rng):
    y = rng.poisson(2, 100)
    views = noise(rng, 100)
    views["branch0/view2"][y + rng.normal(size=100) > 2] = np.nan
    return p_values(views, y, "poisson")


@pytest.mark.parametrize(
    "cohort",
    [
        rare_cases_and_skewed_features,
        a_covariate_behind_both,
        sites_that_set_means_and_variances,
        repeat_visits,
        a_view_that_cases_lack,
    ],
)
def test_few_cohorts_without_signal_yield_a_finding(cohort):
    smallest = np.array([cohort(np.random.default_rng(seed)).min() for seed in range(40)])
    assert np.sum(smallest < 0.05) <= binom.ppf(0.99, 40, 0.05)
    assert 0.3 < smallest.mean() < 0.75  # the smallest adjusted p-value is about uniform


def test_weak_views_pass_together_and_constant_ones_never():
    rng = np.random.default_rng(0)
    y = np.arange(200) % 2
    views = {f"weak/{k}": rng.normal(size=(200, 1)) for k in range(30)}
    for view in views.values():
        view += 0.27 * y[:, None] - view[y == 1].mean() * y[:, None] - view[y == 0].mean() * (1 - y[:, None])
    p = p_values(views | {"constant": np.ones((200, 2)), "noise": rng.normal(size=(200, 5))}, y)
    assert list(p.index[p < 0.05]) == ["weak"] and p["constant"] == 1


@pytest.fixture(scope="module")
def planted():
    """Age predicts, two views add to it, one only mirrors it, and cases mostly lack another."""
    rng = np.random.default_rng(0)
    y = np.arange(400) % 2
    age = rng.normal(size=400) + 0.8 * y
    views = {
        "mri/strong": rng.normal(size=(400, 3)) + 1.1 * y[:, None],
        "mri/mirror": rng.normal(size=(400, 3)) + age[:, None],
        "blood": rng.normal(size=(400, 3)) + 0.4 * y[:, None],
        "pet": np.where((rng.random(400) < 0.1 + 0.5 * y)[:, None], np.nan, rng.normal(size=(400, 3))),
    }
    return evaluate(MODEL, views, y, cv=5, covariates=pd.Series(age, name="age"), compare="views", ablate=True)


def test_only_views_with_signal_beyond_the_covariates_pass(planted):
    table = planted.importance()
    assert set(table.index[table["p"] < 0.05]) == {"mri", "mri/strong", "blood"}
    assert set(table.index[table["lost_low"] > 0]) == {"mri", "mri/strong"}
    assert table.at["mri/strong", "mrm_low"] > table.at["pet", "mrm_high"] > table.at["pet", "mrm_low"] == 0


def test_the_summary_leads_with_the_gain_and_cautions_on_absent_views(planted):
    lines = planted.describe().splitlines()
    assert lines[0].startswith(f"The views add {planted.score() - planted.score('covariates alone'):+.3f} of AUC")
    [carrying] = [line for line in lines if line.startswith("Carrying signal beyond age")]
    assert "mri/strong" in carrying and "blood" in carrying and "mirror" not in carrying
    assert any(line.startswith("Caution: which views are absent predicts") for line in lines)


def test_a_selected_view_that_fails_its_test_is_unconfirmed(planted, monkeypatch):
    monkeypatch.setitem(
        planted.tables, "signal", planted.tables["signal"].assign(p=lambda t: t["p"].mask(t.index == "blood", 0.2))
    )
    [line] = [line for line in planted.describe().splitlines() if "blood" in line]
    assert "unconfirmed" in line


def test_a_view_that_no_fit_selected_may_still_cost_a_little(planted):
    pet = planted.importance().loc["pet"]
    assert pet["selected"] == pet["lost"] == 0 and -0.03 < pet["lost_low"] < 0 < pet["lost_high"]


def test_verdicts_follow_the_metrics_direction(planted):
    for metric in (None, "log_loss"):
        verdicts = planted.comparison(metric)["verdict"]
        assert verdicts[["model", "only pet", "covariates alone"]].tolist() == ["", "worse", "worse"]


def test_compare_views_is_the_difference_in_score_lost(planted):
    gap = planted.compare_views("mri", "blood")
    lost = planted.importance()["lost"]
    assert gap["difference"] == pytest.approx(lost["mri"] - lost["blood"])
    assert 0 < gap["low"] < gap["difference"] < gap["high"]
    assert planted.compare_views("blood", "mri")["high"] == pytest.approx(-gap["low"])
    with pytest.raises(InputError, match="no view or branch 'fmri'"):
        planted.compare_views("fmri", "blood")


def test_intervals_hold_the_final_models_true_auc():
    """With one feature of shift d, a model that uses it has an AUC of Φ(d / √2), and any other has 0.5."""
    y = np.arange(80) % 2
    held = []
    for seed in range(25):
        x = np.random.default_rng(seed).normal(size=(80, 1)) + 0.6 * y[:, None]
        result = evaluate(MODEL, {"x": x}, y, cv=4)
        low, high = result.model.predict_proba({"x": np.array([[-1.0], [1.0]])})[:, 1]
        row = result.metrics().iloc[0]
        held.append(row["low"] <= norm.cdf(np.sign(high - low) * 0.6 / np.sqrt(2)) <= row["high"])
    assert np.mean(held) >= 0.9
