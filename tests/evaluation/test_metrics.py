"""Metrics against scikit-learn, and their intervals against known variances."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit, logit
from scipy.stats import binomtest
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

from mvdask.evaluation.metrics import METRICS
from mvdask.evaluation.scoring import Scorer

KINDS = ["binary", "multiclass", "gaussian", "poisson"]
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
    """Folds count alike, and a subject's weight moves their fold's as it would move its number of trials."""

    def size(case, weights):
        return weights[case].sum() * weights[~case].sum() / weights.sum()

    def one_class(case, risk, weights, base):
        folds = [k == FOLD for k in range(3)]
        aucs = [auc(case[rows], risk[rows], sample_weight=weights[rows]) for rows in folds]
        shares = [size(case[rows], weights[rows]) / size(case[rows], base[rows]) for rows in folds]
        return np.average(aucs, weights=shares)

    def oracle(y, p, sample_weight, base):
        if p.ndim == 1:
            return one_class(y == 1, p, sample_weight, base)
        return np.mean([one_class(y == k, p[:, k], sample_weight, base) for k in range(3)])

    return oracle


def against_training_means(loss):
    def oracle(y, p, base, **w):
        means = np.array([np.average(y, weights=base * (k != FOLD)) for k in range(3)])
        return 1 - loss(y, p, **w) / loss(y, means[FOLD], **w)

    return oracle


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
    "npv": called(sk.precision_score, pos_label=0),
    "bias": lambda y, p, sample_weight: np.average(p - y, weights=sample_weight),
    "average_precision": sk.average_precision_score,
    "log_loss": sk.log_loss,
    "brier": sk.brier_score_loss,
    "calibration_slope": slope,
    "calibration_intercept": lambda y, p, sample_weight: brentq(
        lambda a: sample_weight @ (y - expit(a + logit(p))), -9, 9
    ),
    "r2": sk.r2_score,
    "fold_r2": against_training_means(sk.mean_squared_error),
    "fold_d2": against_training_means(sk.mean_poisson_deviance),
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


def scorer(kind, y, groups=None, repeats=1, folds=3, refitted=True):
    fold = np.arange(len(y)) % folds + folds * np.arange(repeats)[:, None]
    trained = np.array([fold[fit // folds] != fit for fit in range(folds * repeats)])
    return Scorer(kind, y, 1, fold, trained, np.arange(len(y)) if groups is None else groups, refitted)


def width(estimate):
    interval = estimate.interval()
    return interval.high - interval.low


@pytest.mark.parametrize(("kind", "metric"), [(kind, metric) for kind in KINDS for metric in METRICS[kind]])
@pytest.mark.parametrize("weights", [np.ones(N), np.random.default_rng(3).uniform(0.5, 3, N)], ids=["equal", "unequal"])
def test_value_and_influence_match_scikit_learn(kind, metric, weights):
    y, predicted = sample(kind)
    score = getattr(replace(scorer(kind, y), sample_weight=weights).case(predicted, np.arange(N)), metric)()

    def oracle(factors):
        p = predicted if kind == "multiclass" else predicted[:, -1]
        return ORACLES[metric](y, p, sample_weight=weights * factors, **({"base": weights} if "fold" in metric else {}))

    nudge = 1e-4 * np.random.default_rng(2).normal(size=N)
    assert score.value == pytest.approx(oracle(np.ones(N)), abs=1e-6)
    assert score.influence @ nudge == pytest.approx((oracle(1 + nudge) - oracle(1 - nudge)) / 2, rel=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_whole_weights_equal_repeated_rows_but_add_no_certainty(kind):
    y, predicted = sample(kind)
    counts = np.random.default_rng(4).integers(4, size=N)
    rows = np.repeat(np.arange(N), counts)
    plain = scorer(kind, y)
    weighted = replace(plain, sample_weight=counts, threshold="prevalence")
    copied = replace(
        plain, y=y[rows], fold=plain.fold[:, rows], trained=plain.trained[:, rows], groups=rows, threshold="prevalence"
    )
    expected = copied.score(predicted[None, rows], METRICS[kind])
    scaled = replace(weighted, sample_weight=1000 * counts).score(predicted[None], METRICS[kind])
    for metric, estimate in weighted.score(predicted[None], METRICS[kind]).items():
        assert estimate.mean == pytest.approx(expected[metric].mean, abs=1e-6), metric
        assert estimate.interval() == pytest.approx(scaled[metric].interval()), metric
        # Copies of a subject make the fits' scales look less alike, which is no matter of the weights.
        ours, theirs = (replace(each, drift=0.0) for each in (estimate, expected[metric]))
        assert width(ours) == pytest.approx(width(theirs), rel=0.1), metric


def test_a_test_cohort_gets_wilsons_interval_and_refitting_doubles_the_variance():
    y, predicted = sample("binary", 3000)
    fixed, refitted = (
        scorer("binary", y, folds=1, refitted=refitted).score(predicted[None], ["accuracy"])["accuracy"]
        for refitted in (False, True)
    )
    expected = binomtest(round(fixed.mean * len(y)), len(y)).proportion_ci(method="wilson")
    assert fixed.interval()[1:] == pytest.approx(tuple(expected), abs=5e-4)
    assert width(refitted) == pytest.approx(np.sqrt(2) * width(fixed), rel=0.01)


def test_fits_that_shrink_unequally_leave_the_final_fits_calibration_slope_in_doubt():
    y, predicted = sample("binary", 3000)
    factors = np.array([0.4, 1, 1.6])
    risk = expit(logit(predicted[:, 1]) * factors[np.arange(3000) % 3])
    steady, unsteady = (
        scorer("binary", y).score(each[None], ["calibration_slope"])["calibration_slope"]
        for each in (predicted, np.c_[1 - risk, risk])
    )
    _, low, high = unsteady.interval()
    assert low < (steady.mean / factors).min() and (steady.mean / factors).max() < high and width(steady) < 0.6


def test_the_calibration_slope_of_one_more_fit_is_covered_with_few_folds():
    """Each fit scales calibrated log-odds by a factor of its own, so the final one's slope is one over its factor."""
    rng = np.random.default_rng(0)
    log_odds = rng.normal(0, 1.5, 3000)
    y = (rng.random(3000) < expit(log_odds)).astype(int)
    judge = scorer("binary", y)
    held = []
    for *factors, final in rng.lognormal(0, 0.4, (200, 4)):
        risk = expit(log_odds * np.resize(factors, 3000))
        _, low, high = judge.score(np.c_[1 - risk, risk][None], ["calibration_slope"])["calibration_slope"].interval()
        held.append(low < 1 / final < high)
    assert np.mean(held) > 0.9


def test_copies_of_a_subject_add_no_certainty():
    y, predicted = sample("binary")
    copies, tiled = np.tile(y, 4), np.tile(predicted, (4, 1))[None]
    once = width(scorer("binary", y, folds=1).headline(predicted[None]))
    grouped = scorer("binary", copies, np.tile(np.arange(N), 4), folds=1).headline(tiled)
    repeated = scorer("binary", y, repeats=4, folds=1).headline(np.array([predicted] * 4))
    assert (width(grouped), width(repeated)) == pytest.approx((once, once), rel=0.03)
    assert width(scorer("binary", copies, folds=1).headline(tiled)) == pytest.approx(once / 2, rel=0.1)


def test_a_perfect_score_keeps_a_width_that_grows_with_fewer_groups():
    y = np.arange(60) // 30
    perfect = np.eye(2)[y][None]
    subjects, groups = (scorer("binary", y, np.arange(60) // size).headline(perfect) for size in (1, 10))
    assert subjects.mean == subjects.interval().high == 1
    assert groups.interval().low < 0.6 < subjects.interval().low < 0.95
    other = scorer("binary", y).headline(perfect)
    assert subjects.minus(other).low < -0.05 and subjects.minus(subjects) == (0, 0, 0)


@pytest.mark.parametrize("folds", [7, 40, 60])
def test_a_model_that_learns_only_its_base_rate_scores_at_chance(folds):
    y = np.random.default_rng(0).permutation(60) // 45
    own = scorer("binary", y, folds=folds)
    rates = np.array([y[rows].mean() for rows in own.trained])[own.fold]
    scores = own.score(np.stack([1 - rates, rates], axis=-1), ["fold_auc", "auc"])
    assert scores["fold_auc"].mean == 0.5 and scores["auc"].mean < 0.45
    scores = scorer("gaussian", y.astype(float), folds=folds).score(rates[..., None], ["fold_r2", "r2"])
    assert scores["fold_r2"].mean == 0 > scores["r2"].mean


def test_a_clearly_negative_r2_has_an_interval_below_zero():
    y, predicted = sample("gaussian")
    assert scorer("gaussian", y).score(predicted[None] + 3, ["r2"])["r2"].interval().high < 0


def test_a_subgroup_with_few_subjects_in_each_fold_is_ranked_across_folds():
    y, predicted = sample("binary")
    own = replace(scorer("binary", y, folds=10), training_means=np.full((10, 2), 0.5))
    few, many = np.arange(N) < 30, np.arange(N) >= 30
    expected = sk.roc_auc_score(y[few], predicted[few, 1])
    assert own.for_subgroup(few).headline(predicted[None], few).mean == pytest.approx(expected)
    assert own.headline(predicted[None], few).mean != pytest.approx(expected) and own.for_subgroup(many) is own


def test_undefined_metrics_are_nan():
    y, flat = np.arange(N) % 2, np.tile([0.6, 0.4], (1, N, 1))
    scores = {m: e.row()["mean"] for m, e in scorer("binary", y).score(flat, METRICS["binary"]).items()}
    assert scores["auc"] == scores["fold_auc"] == 0.5
    assert [metric for metric, value in scores.items() if np.isnan(value)] == ["ppv", "calibration_slope"]
    assert np.isnan(scorer("binary", y).headline(flat, among=y == 1).row()["mean"])
