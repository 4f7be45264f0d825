"""Several learners for one view."""

from dataclasses import replace

import numpy as np
import pytest
from cohorts import make_views, rows_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB

import mvdask
from mvdask import InputError, Penalty, StaPLRClassifier, StaPLRRegressor
from mvdask.glm.folds import Splitter, plan_folds
from mvdask.glm.forest import Forest
from mvdask.glm.gaussian_kernel import GaussianKernel
from mvdask.glm.losses import GAUSSIAN
from mvdask.glm.objective import Objective
from mvdask.glm.target import Target
from mvdask.models.staplr.portfolio import Flexible, fit_shares

VIEWS, Y = make_views(90, {"mri/a": 4, "mri/b": 30, "blood": 5})
VIEWS["blood"][::7] = np.nan
TRAIN, TEST = slice(300), slice(300, None)


def folds_of(y):
    return plan_folds(Splitter(KFold(4), 0, False), y, None)


def test_a_view_is_the_weighted_mean_of_its_learners():
    learners = [Penalty(), GaussianNB()]
    model = StaPLRClassifier(base=learners, meta=Penalty(), cv=3).fit({"v": VIEWS["blood"]}, Y)
    alone = [StaPLRClassifier(base=learner, cv=3).fit({"v": VIEWS["blood"]}, Y) for learner in learners]
    have = ~np.isnan(VIEWS["blood"][:, 0])
    scaled = alone[0].view_models_["v"].scaling.apply(VIEWS["blood"][have], float)
    ridge = 1 / (1 + np.exp(-alone[0].intercepts_["v"] - VIEWS["blood"][have] @ alone[0].coefficients("v")))
    bayes = alone[1].view_models_["v"].estimator.predict_proba(scaled)[:, 1]
    output = np.c_[ridge, bayes] @ model.learner_shares_.loc["v"]
    expected = model.stack_.predict({"v": output}, have.sum())
    assert model.learner_shares_.columns.tolist() == ["0: Penalty", "1: GaussianNB"]
    assert_allclose(model.predict_proba({"v": VIEWS["blood"]})[have, 1], expected, atol=1e-6)


def test_shares_solve_their_objective_and_no_fold_weighs_itself():
    rng = np.random.default_rng(0)
    y = rng.normal(size=200)
    outputs = y[:, None] * [0.5, 0.5, -1] + rng.normal(size=(200, 3)) * [0.3, 0.5, 1]
    least = np.mean((outputs - y[:, None]) ** 2, axis=0).min()
    expected = minimize(
        lambda w: (np.sum((y - outputs @ w) ** 2) / least + 4 * w @ w) / 200,
        np.full(3, 1 / 3),
        bounds=[(0, 1)] * 3,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-12,
    ).x
    shares, out_of_fold = fit_shares(outputs, y, folds_of(y))
    assert_allclose(shares, expected, atol=1e-5)
    assert shares[2] == 0
    assert_array_equal(fit_shares(outputs, np.r_[-y[:50], y[50:]], folds_of(y))[1][:50], out_of_fold[:50])


def test_trees_never_see_the_outcomes_of_the_fold_that_they_predict():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, 5))
    y = rng.normal(size=200)
    trees, out_of_fold = Forest(0).cross_fit(features, Objective(GAUSSIAN, Target(y), folds_of(y)))
    assert np.corrcoef(trees.predict(features), y)[0, 1] > 0.7
    assert np.corrcoef(out_of_fold, y)[0, 1] < 0.15
    shifted = Forest(0).cross_fit(features, Objective(GAUSSIAN, Target(y + 100 * (np.arange(200) < 50)), folds_of(y)))[
        1
    ]
    assert np.abs(shifted[:50]).max() < 2 < shifted[50:].min()


def test_damaged_trees_are_refused():
    features = VIEWS["mri/a"]
    trees, _ = Forest(0, n_trees=2).cross_fit(features, Objective(GAUSSIAN, Target(Y * 1.0), folds_of(Y)))
    for damage in ({"children": 0 * trees.children}, {"feature": 9 * trees.feature}, {"roots": trees.roots - 1}):
        with pytest.raises(InputError, match="damaged"):
            replace(trees, **damage).predict(features)


def test_fourier_features_estimate_the_gaussian_kernel():
    features = np.random.default_rng(0).normal(size=(100, 6)) * np.arange(1, 7)
    features -= features.mean(axis=0)
    model, _ = GaussianKernel(0).cross_fit(
        features, Objective(GAUSSIAN, Target(features[:, 0]), folds_of(features[:, 0]))
    )
    waves = np.exp(1j * features @ model.axes @ model.frequencies)
    estimate = (waves @ waves.conj().T).real / waves.shape[1]
    assert np.abs(estimate - rbf_kernel(features, gamma=1 / features.var(axis=0).sum())).mean() < 0.03


def test_flexible_finds_an_interaction_that_ridge_cannot():
    rng = np.random.default_rng(0)
    views = {"crossed": rng.normal(size=(1300, 4)), "noise": rng.normal(size=(1300, 4))}
    y = views["crossed"][:, 0] * views["crossed"][:, 1] > 0
    models = [StaPLRClassifier(base=base, cv=3).fit(rows_of(views, TRAIN), y[TRAIN]) for base in (None, "flexible")]
    ridge, flexible = (roc_auc_score(y[TEST], model.predict_proba(rows_of(views, TEST))[:, 1]) for model in models)
    assert ridge < 0.6 and flexible > 0.95
    assert models[1].mrm()["crossed"] > 0.9 > 0.2 > models[1].mrm()["noise"]


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_flexible_finds_a_few_features_among_many(family):
    rng = np.random.default_rng(0)
    views = {"genes": rng.normal(size=(1100, 400))}
    y = rng.poisson(np.exp(2 + 0.4 * views["genes"][:, :2].sum(axis=1)))
    scores = {}
    for base in (None, "flexible"):
        model = StaPLRRegressor(family=family, base=base, cv=3).fit(rows_of(views, slice(100)), y[:100])
        scores[base] = r2_score(y[100:], model.predict(rows_of(views, slice(100, None))))
    assert scores[None] < 0.25 and scores["flexible"] > 0.35


def test_flexible_keeps_twins_from_recognising_each_other():
    rng = np.random.default_rng(0)
    family = np.arange(60).repeat(2)
    views = {"v": rng.normal(size=(60, 8))[family] + 0.1 * rng.normal(size=(120, 8))}
    y = rng.integers(2, size=60)[family]
    leaky, safe = (StaPLRClassifier(base="flexible", cv=4).fit(views, y, groups=g) for g in (False, family))
    assert roc_auc_score(y, leaky.cv_predictions_["v"]) > 0.8 > 0.65 > roc_auc_score(y, safe.cv_predictions_["v"])


def test_flexible_is_the_same_when_saved_resumed_evaluated_or_on_a_cluster(tmp_path, on_cluster):
    model = StaPLRClassifier(base="flexible", cv=3)
    train, test = rows_of(VIEWS, slice(45, None)), rows_of(VIEWS, slice(45))
    expected = model.fit(train, Y[45:]).predict_proba(test)
    model.save(tmp_path / "model")
    assert_array_equal(mvdask.load_model(tmp_path / "model").predict_proba(test), expected)
    with on_cluster(), mvdask.settings(checkpoint=tmp_path / "checkpoints"):
        assert_allclose(model.fit(train, Y[45:]).predict_proba(test), expected, atol=1e-6)
    with mvdask.settings(checkpoint=tmp_path / "checkpoints"):
        assert_allclose(model.fit(train, Y[45:]).predict_proba(test), expected, atol=1e-6)
    result = mvdask.evaluate(model, VIEWS, Y, cv=KFold(2), compare="all", ablate=True)
    assert_allclose(result.dataset["predictions"][0][:45], expected, atol=5e-3)
    assert set(result.importance().index) == {*VIEWS, "mri"}


def test_odd_views_fit_flexibly():
    views = {
        "constant": np.ones((90, 3)),
        "one feature": VIEWS["mri/a"][:, :1],
        "cases only": np.where(Y[:, None] == 1, VIEWS["mri/a"], np.nan),
        "one fold": np.where(np.arange(90)[:, None] < 25, VIEWS["mri/a"], np.nan),
        "never": np.full((90, 2), np.nan),
    }
    site = np.arange(90) % 2
    model = StaPLRClassifier(base="flexible", cv=KFold(3)).fit(views, Y, confounds=site)
    assert np.isfinite(model.predict_proba(views, confounds=site)).all()
    assert not {"constant", "never"} & set(model.selected_views_)


@pytest.mark.parametrize(
    ("n", "p", "names"),
    [
        (249, 190_981, ["ridge"]),
        (10, 50, ["ridge"]),
        (500_000, 2000, ["ridge"]),
        (40_000, 100, ["ridge", "trees"]),
        (249, 68, ["ridge", "elastic net", "trees", "kernel"]),
    ],
)
def test_a_view_gets_the_learners_that_its_size_allows(n, p, names):
    assert list(Flexible(0).for_shape(n, p)) == names


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"base": "flexibel"}, "or 'flexible', not 'flexibel'"),
        ({"base": []}, "empty list"),
        ({"base": [Penalty(), "forest"]}, "'forest' is neither"),
        ({"meta": [Penalty(), GaussianNB()]}, "Only base takes several"),
    ],
)
def test_slips_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        StaPLRClassifier(**settings).fit(VIEWS, Y)
