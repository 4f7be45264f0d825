"""The survival metrics against scikit-survival, against counting every pair, and against their own derivatives."""

from dataclasses import replace

import numpy as np
import pytest
from sksurv import metrics as sk
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.nonparametric import kaplan_meier_estimator

from mvdask.evaluation.metrics import METRICS, TIME_METRICS
from mvdask.evaluation.metrics.risk_sets import RiskSets, cox_regression
from mvdask.evaluation.scoring import Scorer
from mvdask.linalg.concordance import concordance
from mvdask.models.survival import survival_outcome

N = 180
HORIZON = 1.0


def sample(delayed=False):
    """An outcome and its predictions, with ties among times, entries and scores."""
    rng = np.random.default_rng(0)
    log_hazard = rng.normal(size=N).round(1)
    onset = rng.exponential(np.exp(-log_hazard))
    end = rng.uniform(0, 3, N)
    tenths = np.ceil(10 * np.minimum(onset, end))
    entry = rng.integers(8, size=N) if delayed else np.zeros(N)
    y = survival_outcome((entry + tenths) / 10, onset < end, entry / 10 if delayed else None)
    return y, np.c_[log_hazard, 1 - np.exp(-0.8 * np.exp(log_hazard))]


def scorer(y, folds=1, **options):
    fold = np.arange(len(y))[None] % folds
    trained = fold != np.arange(folds)[:, None]
    return Scorer("survival", y, 0, fold, trained, np.arange(len(y)), horizon=HORIZON, **options)


def values(own, predicted):
    return {name: each.mean for name, each in own.score(predicted[None], METRICS["survival"]).items()}


def test_the_metrics_match_scikit_survival():
    y, predicted = sample()
    log_hazard, risk = predicted.T
    times, survival = kaplan_meier_estimator(y["event"], y["time"])
    harrell = sk.concordance_index_censored(y["event"], y["time"], log_hazard)[0]
    expected = {
        "fold_c": harrell,
        "c": harrell,
        "uno_c": sk.concordance_index_ipcw(y, y, log_hazard, tau=HORIZON)[0],
        "time_auc": sk.cumulative_dynamic_auc(y, y, log_hazard, HORIZON)[1],
        "time_brier": sk.brier_score(y, y, 1 - risk, HORIZON)[1][0],
        "calibration_slope": CoxPHSurvivalAnalysis().fit(predicted[:, :1], y).coef_[0],
        "observed_to_expected": (1 - survival[times <= HORIZON][-1]) / risk.mean(),
    }
    assert values(scorer(y), predicted) == pytest.approx(expected, abs=1e-6)


def test_a_study_that_ends_at_the_horizon_is_scored_there():
    y, predicted = sample()
    y["time"][~y["event"]] += 0.01  # No one is censored at the horizon but by the study's end.
    ended = survival_outcome(np.minimum(y["time"], HORIZON), y["event"] & (y["time"] <= HORIZON))
    whole, cut = (values(scorer(each), predicted) for each in (y, ended))
    for metric in TIME_METRICS:
        assert cut[metric] == pytest.approx(whole[metric])


def test_with_delayed_entry_only_those_at_risk_together_are_compared():
    y, predicted = sample(delayed=True)
    score = predicted[:, 0]
    weight = np.random.default_rng(1).uniform(0.2, 3, N)
    time = y["time"][:, None]
    outlasts = (y["time"] > time) | (y["time"] == time) & ~y["event"]
    pairs = y["event"][:, None] * outlasts * (y["entry"] < time) * np.outer(weight, weight)
    wins = (np.sign(score[:, None] - score) + 1) / 2
    assert concordance(y["time"], y["event"], score, y["entry"], weight) == pytest.approx(
        np.average(wins, weights=pairs)
    )
    fold = np.arange(N) % 3
    within = pairs * (fold[:, None] == fold) / np.bincount(fold, weight)[fold]
    found = values(scorer(y, 3, sample_weight=weight), predicted)
    assert found["fold_c"] == pytest.approx(np.average(wins, weights=within))


@pytest.mark.parametrize("delayed", [False, True])
def test_kaplan_meier_allows_for_entry_and_has_greenwoods_variance(delayed):
    y, _ = sample(delayed)
    entry = y["entry"] if delayed else 0
    at_risk = np.array([((entry < t) & (t <= y["time"])).sum() for t in np.arange(1, 11) / 10])
    events = np.array([(y["event"] & (y["time"] == t)).sum() for t in np.arange(1, 11) / 10])
    survival = np.prod(1 - events / at_risk)
    greenwood = survival**2 * np.sum(events / at_risk / (at_risk - events))
    risk = RiskSets.of(y).risk_by(1.0)
    assert risk.value == pytest.approx(1 - survival)
    assert risk.influence @ risk.influence == pytest.approx(greenwood, rel=0.3 if delayed else 1e-9)


def test_the_cox_regression_matches_scikit_survival():
    y, predicted = sample()
    columns = np.c_[predicted[:, 0], np.random.default_rng(2).normal(size=(N, 2))]
    fit = cox_regression(RiskSets.of(y), columns - columns.mean(axis=0), ridge=3.0)
    assert fit.coef == pytest.approx(CoxPHSurvivalAnalysis(alpha=3.0).fit(columns, y).coef_, abs=1e-6)
    assert fit.expected.sum() == pytest.approx(y["event"].sum())


@pytest.mark.parametrize("delayed", [False, True])
@pytest.mark.parametrize("metric", METRICS["survival"])
def test_an_influence_is_the_derivative_by_a_subjects_weight(metric, delayed):
    y, predicted = sample(delayed)
    if metric in ("uno_c", "time_auc", "time_brier"):  # Their influences take the chance of censoring as known.
        y["event"] = True
    rng = np.random.default_rng(3)
    weight = rng.uniform(0.5, 2, N)
    nudge = 1e-4 * rng.normal(size=N)

    def score(factors):
        return getattr(scorer(y, 3, sample_weight=weight * factors).case(predicted, np.arange(N)), metric)()

    slope = (score(1 + nudge).value - score(1 - nudge).value) / 2
    assert score(1).influence @ nudge == pytest.approx(slope, rel=1e-3)


@pytest.mark.parametrize("delayed", [False, True])
def test_whole_weights_equal_repeated_rows(delayed):
    y, predicted = sample(delayed)
    counts = np.random.default_rng(4).integers(4, size=N)
    rows = np.repeat(np.arange(N), counts)
    weighted = scorer(y, 3, sample_weight=counts)
    copied = replace(scorer(y[rows], 3), fold=weighted.fold[:, rows])
    assert values(weighted, predicted) == pytest.approx(values(copied, predicted[rows]))


@pytest.mark.parametrize("folds", [5, N])
def test_equal_predictions_score_at_chance_with_an_interval(folds):
    y, predicted = sample()
    interval = scorer(y, folds).headline(np.zeros_like(predicted)[None]).interval()
    assert interval.mean == 0.5 and interval.low < 0.45


def test_without_events_only_the_brier_score_is_defined():
    y, predicted = sample()
    y["event"] = False
    defined = [name for name, value in values(scorer(y, 3), predicted).items() if not np.isnan(value)]
    assert defined == ["time_brier"]
