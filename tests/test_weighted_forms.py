"""In every form, whole-number weights give what repeated rows give, and patterns are covariances."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from engines import fit_in, requests_on
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsRegressor

import mvdask
from mvdask import Penalty
from mvdask.cohort.views import Reader
from mvdask.engine import feature_tally
from mvdask.engine.feature_tally import tally_features
from mvdask.engine.scaled_view import ScaledView, learn
from mvdask.engine.training import TrainingSet
from mvdask.glm.folds import Splitter
from mvdask.glm.losses import BINOMIAL, COX, GAUSSIAN
from mvdask.linalg.auc import auc

N, N_TEST = 90, 10
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N + N_TEST, 12))
SIGNAL = (X[:, 0] - X[:, 1])[:N]
X[:, 2] = np.exp(2 * X[:, 2])
X[::7, 3] = np.nan
X[:, 4] = RNG.random(len(X)) < 0.1
CONFOUNDS = np.column_stack([np.ones(len(X)), X[:, 0] + RNG.normal(size=len(X))])
WEIGHT = 1.0 * RNG.choice([0, 1, 2, 5], N)
TIME = np.ceil(5 * RNG.exponential(np.exp(-SIGNAL)))
OUTCOMES = {BINOMIAL: 1.0 * (SIGNAL + RNG.normal(size=N) > 0), COX: 1.0 * (RNG.random(N) < 0.7), GAUSSIAN: SIGNAL}
COPIES = np.repeat(np.arange(N), WEIGHT.astype(int))


class ByPerson:
    """Folds that a subject's copies share."""

    def split(self, X, y, groups):
        fold = groups % 3 if len(set(groups % 3)) == 3 else groups // 3 % 3
        return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(3)]


def training_set(people, loss, weight=None, confounded=False):
    """On a view whose rows are these people's, and then the test subjects'."""
    everyone = np.r_[people, N : N + N_TEST]
    return TrainingSet(
        *np.split(np.arange(len(everyone)), [len(people)]),
        loss,
        OUTCOMES[loss][people],
        people,
        Splitter(ByPerson(), 0, False),
        "robust",
        confounds=CONFOUNDS[everyone] if confounded else None,
        weight=weight,
        time=TIME[people] if loss == COX else None,
    )


RIDGE_FORMS = ["direct", "gram", "tiled", "tall", "working_set"]
CASES = [(form, Penalty(), BINOMIAL, False) for form in RIDGE_FORMS]
CASES += [(form, Penalty(lambdas=[0.3, 0.03]), COX, True) for form in RIDGE_FORMS]
CASES += [(form, Penalty(1, lambdas=[0.1, 0.03]), COX, False) for form in ("direct", "tall", "working_set")]


@pytest.mark.parametrize(("form", "penalty", "loss", "confounded"), CASES)
def test_weights_are_repeated_rows(form, penalty, loss, confounded):
    [weighted] = fit_in(form, X, penalty, [training_set(np.arange(N), loss, WEIGHT, confounded)])
    values = np.vstack([X[COPIES], X[N:]])
    training = training_set(COPIES, loss, None, confounded)
    [repeated] = fit_in("direct", values, penalty, [training])

    assert weighted.lam == pytest.approx(repeated.lam)
    assert_allclose(weighted.test, repeated.test, atol=3e-3)
    assert_allclose(weighted.out_of_fold[COPIES], repeated.out_of_fold, atol=3e-3)
    assert weighted.model.intercept == pytest.approx(repeated.model.intercept, abs=3e-3)

    Z = repeated.model.scaling.apply(X[COPIES], float)
    if confounded:
        Z -= CONFOUNDS[COPIES] @ np.linalg.lstsq(CONFOUNDS[COPIES], Z)[0]
    assert_allclose(weighted.model.pattern, np.cov(Z.T, bias=True) @ repeated.model.coef, atol=3e-3)


@pytest.mark.parametrize("loss", [BINOMIAL, COX])
def test_weighted_sets_share_the_cohorts_gram(loss, monkeypatch):
    wide = np.hstack([X, np.random.default_rng(1).normal(size=(len(X), 600))])
    penalty = Penalty(lambdas=[3])
    training = training_set(np.arange(N), loss, 3 + WEIGHT, confounded=True)
    [own] = fit_in("gram", wide, penalty, [training])
    monkeypatch.delattr("mvdask.engine.forms.gram.fit_from_gram")
    [shared] = fit_in("shared", wide, penalty, [training])
    assert_allclose(shared.test, own.test, atol=5e-3)
    assert_allclose(shared.out_of_fold, own.out_of_fold, atol=5e-3)
    assert_allclose(shared.model.pattern, own.model.pattern, atol=5e-3)


def test_another_learner_gets_the_weights():
    [weighted] = fit_in(None, X, Ridge(10), [training_set(np.arange(N), GAUSSIAN, WEIGHT, True)])
    [repeated] = fit_in(None, np.vstack([X[COPIES], X[N:]]), Ridge(10), [training_set(COPIES, GAUSSIAN, None, True)])
    assert_allclose(weighted.test, repeated.test, atol=1e-8)
    with pytest.raises(mvdask.InputError, match="KNeighborsRegressor cannot be fitted with sample weights"):
        fit_in(None, X, KNeighborsRegressor(), [training_set(np.arange(N), GAUSSIAN, WEIGHT)])


def test_the_weights_unit_does_not_matter():
    reader = Reader("v", X, np.arange(len(X)))
    train = np.arange(N)
    scaled = [ScaledView(reader, train, learn(reader, train, "robust", unit * WEIGHT)).read() for unit in (1, 1e-3)]
    assert_allclose(*scaled, atol=1e-5)


def test_weighted_auc():
    scores = SIGNAL.round()
    case = OUTCOMES[BINOMIAL] == 1
    assert auc(scores, case, weight=WEIGHT) == pytest.approx(roc_auc_score(case, scores, sample_weight=WEIGHT))


@pytest.mark.parametrize(("form", "l1_ratio"), [("gram", 0), ("direct", 1)])
def test_a_tally_adds_up_the_fits_own_patterns(form, l1_ratio, monkeypatch):
    monkeypatch.setattr(feature_tally, "PRODUCTS_AT_ONCE", 15)
    penalty = Penalty(l1_ratio, lambdas=[0.03])
    whole = training_set(np.arange(N), BINOMIAL, WEIGHT)
    trainings = [
        replace(whole, train=rows, y=whole.y[rows], groups=rows, weight=WEIGHT[rows])
        for rows in (np.arange(60), np.arange(15, 75), np.arange(30, 90))
    ]
    fits = fit_in(form, X, penalty, trainings)
    space, requests = requests_on(X, penalty, trainings)
    fitted = list(zip(requests, fits))
    first, rest = tally_features(space, [fitted[:1], fitted[1:]])
    [whole_tally] = tally_features(space, [fitted])

    patterns = np.array([fit.model.pattern / np.sqrt(fit.model.pattern @ fit.model.coef) for fit in fits])
    weights = np.array([fit.model.coef for fit in fits])
    for tally in (first + rest, whole_tally):
        assert_allclose(tally.mean_pattern, patterns.mean(axis=0), atol=1e-4)
        assert_allclose(tally.pattern_sd, patterns.std(axis=0, ddof=1), atol=1e-3)
        assert_allclose(tally.mean_weight, weights.mean(axis=0), atol=1e-4)
        assert_allclose(tally.selected, (weights != 0).mean(axis=0))
        assert_allclose(tally.agreement(patterns[0]), (patterns * patterns[0] > 0).mean(axis=0))


@pytest.mark.parametrize("form", ["gram", "shared", "tiled"])
def test_outcomes_on_the_same_subjects_share_their_gram_and_reads(form, monkeypatch):
    wide = np.random.default_rng(1).uniform(size=(N, 600))
    counts = Counter()
    gram = ScaledView.gram
    read = Reader.read
    monkeypatch.setattr(ScaledView, "gram", lambda *args: counts.update(["grams"]) or gram(*args))
    monkeypatch.setattr(
        Reader, "read", lambda view, *args: counts.update({"reads": view.matrix is wide}) or read(view, *args)
    )
    first = replace(training_set(np.arange(N), BINOMIAL, 3 + WEIGHT), test=np.arange(0))

    def counted(n_outcomes):
        counts.clear()
        fit_in(form, wide, Penalty(lambdas=[3]), [replace(first, y=np.roll(first.y, k)) for k in range(n_outcomes)])
        return dict(counts)

    one = counted(1)
    assert min(one.values()) > 0
    assert counted(3) == one
