"""Metrics against scikit-learn, and their intervals against a bootstrap that scores every resample afresh."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

from mvdask.evaluation.metrics import METRICS
from mvdask.evaluation.scoring import MOST_BLOCKS, Scorer

N = 150
FOLD = np.arange(N) % 3


def slope(y, p, sample_weight):
    glm = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    return glm.fit(logit(p)[:, None], y, sample_weight).coef_[0, 0]


def correlation(y, p, sample_weight):
    c = np.cov(y, p, aweights=sample_weight)
    return c[0, 1] / np.sqrt(c[0, 0] * c[1, 1])


def called(metric, **options):
    return lambda y, p, **w: metric(y, p > 0.5 if p.ndim == 1 else p.argmax(axis=1), **options, **w)


def within_folds(auc):
    return lambda y, p, sample_weight: np.mean(
        [auc(y[k == FOLD], p[k == FOLD], sample_weight=sample_weight[k == FOLD]) for k in range(3)]
    )


def ovr_auc(y, p, **w):
    return sk.roc_auc_score(y, p, multi_class="ovr", **w)


ORACLES = {
    "auc": ovr_auc,
    "fold_auc": within_folds(ovr_auc),
    "accuracy": called(sk.accuracy_score),
    "balanced_accuracy": called(sk.balanced_accuracy_score),
    "sensitivity": called(sk.recall_score),
    "specificity": called(sk.recall_score, pos_label=0),
    "ppv": called(sk.precision_score),
    "average_precision": sk.average_precision_score,
    "log_loss": sk.log_loss,
    "brier": sk.brier_score_loss,
    "calibration_slope": slope,
    "calibration_intercept": lambda y, p, sample_weight: brentq(
        lambda a: sample_weight @ (y - expit(a + logit(p))), -9, 9
    ),
    "r2": sk.r2_score,
    "rmse": sk.root_mean_squared_error,
    "mae": sk.mean_absolute_error,
    "correlation": correlation,
    "deviance": sk.mean_poisson_deviance,
    "d2": lambda y, p, **w: sk.d2_tweedie_score(y, p, power=1, **w),
}


def sample(kind, n=N):
    """An outcome and (subjects, labels) predictions, with ties among the binary ones."""
    rng = np.random.default_rng(1)
    if kind == "binary":
        y = (rng.random(n) < 0.35).astype(int)
        p = expit((rng.normal(size=n) + 1.3 * y - 1).round(1) + 0.05)
        return y, np.c_[1 - p, p]
    if kind == "multiclass":
        y = rng.integers(3, size=n)
        odds = np.exp(rng.normal(size=(n, 3)) + np.eye(3)[y])
        return y, odds / odds.sum(axis=1, keepdims=True)
    mean = np.exp(rng.normal(1, 0.5, n))
    return rng.poisson(mean).astype(float), mean[:, None]


def scorer(kind, y, groups=None, repeats=1):
    fold = np.tile(np.arange(len(y)) % 3, (repeats, 1))
    return Scorer(kind, y, 1, fold, np.arange(len(y)) if groups is None else groups, 0)


@pytest.mark.parametrize(("kind", "metric"), [(kind, metric) for kind in METRICS for metric in METRICS[kind]])
def test_value_and_influence_match_scikit_learn(kind, metric):
    y, predicted = sample(kind)
    score = getattr(scorer(kind, y)._case(predicted, np.arange(N), 0, np.arange(predicted.shape[1]), None), metric)()

    def oracle(weights):
        return ORACLES[metric](y, predicted if kind == "multiclass" else predicted[:, -1], sample_weight=weights)

    nudge = 1e-4 * np.random.default_rng(2).normal(size=N)
    assert score.value == pytest.approx(oracle(np.ones(N)), abs=1e-6)
    assert score.influence @ nudge == pytest.approx((oracle(1 + nudge) - oracle(1 - nudge)) / 2, rel=1e-3)


def test_interval_matches_the_plain_bootstrap():
    y, predicted = sample("binary")
    draws = np.random.default_rng(3).integers(N, size=(3000, N))
    wins = np.sign(predicted[:, None, 1] - predicted[None, :, 1]) / 2 + 0.5
    aucs = [wins[np.ix_(rows[y[rows] == 1], rows[y[rows] == 0])].mean() for rows in draws]
    row = scorer("binary", y).headline(predicted[None]).row()
    assert_allclose([row["low"], row["high"]], np.quantile(aucs, [0.025, 0.975]), atol=0.008)


def test_copies_of_a_subject_add_no_certainty():
    y, predicted = sample("binary")
    once = scorer("binary", y).headline(predicted[None]).row()
    copies, tiled = np.tile(y, 4), np.tile(predicted, (4, 1))[None]
    grouped = scorer("binary", copies, np.tile(np.arange(N), 4)).headline(tiled).row()
    repeated = scorer("binary", y, repeats=4).headline(np.array([predicted] * 4)).row()
    naive = scorer("binary", copies).headline(tiled).row()
    for row in (grouped, repeated):
        assert (row["low"], row["high"]) == pytest.approx((once["low"], once["high"]))
    assert naive["high"] - naive["low"] == pytest.approx((once["high"] - once["low"]) / 2, rel=0.1)


def test_resampling_in_blocks_keeps_the_binomial_error():
    y, predicted = sample("binary", 20 * MOST_BLOCKS)
    row = scorer("binary", y).score(predicted[None], ["accuracy"])["accuracy"].row()
    error = np.sqrt(row["mean"] * (1 - row["mean"]) / len(y))
    assert row["high"] - row["low"] == pytest.approx(2 * 1.96 * error, rel=0.1)


def test_undefined_metrics_are_nan():
    y, flat = np.arange(N) % 2, np.tile([0.6, 0.4], (1, N, 1))
    scores = {m: e.row()["mean"] for m, e in scorer("binary", y).score(flat, METRICS["binary"]).items()}
    assert scores["auc"] == 0.5
    assert [metric for metric, value in scores.items() if np.isnan(value)] == ["ppv", "calibration_slope"]
    assert np.isnan(scorer("binary", y).headline(flat, among=y == 1).row()["mean"])
