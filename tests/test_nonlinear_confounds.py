"""No learner can win the confounds back."""

import numpy as np
import pytest
from cohorts import rows_of
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import PredefinedSplit
from sklearn.neighbors import KNeighborsClassifier

import mvdask
from mvdask import StaPLRClassifier, StaPLRRegressor

TRAIN, TEST = slice(300), slice(300, None)
N = 2300
FOREST = RandomForestClassifier(20)


def confounded(kind, seed=0):
    """A view that knows nothing of the outcome but through the confounds; those; and the log-odds that they give."""
    rng = np.random.default_rng(seed)
    sex, site = rng.choice([-1.0, 1.0], (2, N))
    age = rng.normal(size=N)
    genotypes = (rng.random((N, 20)) < 0.3) * 1.0
    noise = rng.normal(size=(N, 10))
    view, confounds, log_odds = {
        "discrete features": (genotypes, sex, 1.4 * sex),
        "variance": (noise * (2 + site[:, None]), site, 1.4 * site),
        "curve": (noise + age[:, None], age, 1.5 * (np.minimum(age**2, 3) - 1)),
        "interaction": (noise + np.c_[sex, site].repeat(5, axis=1), np.c_[sex, site], 1.4 * sex * site),
    }[kind]
    return {"view": view}, confounds, log_odds, rng


def held_out_auc(model, views, y, confounds, **extra):
    model.fit(rows_of(views, TRAIN), y[TRAIN], confounds=confounds[TRAIN], **rows_of(extra, TRAIN))
    predicted = model.predict_proba(rows_of(views, TEST), confounds=confounds[TEST], **rows_of(extra, TEST))
    return roc_auc_score(y[TEST], predicted[:, 1])


@pytest.mark.parametrize("kind", ["discrete features", "variance", "curve", "interaction"])
@pytest.mark.parametrize("base", [FOREST, "flexible"], ids=["forest", "flexible"])
def test_a_non_linear_view_scores_at_chance(kind, base):
    views, confounds, log_odds, rng = confounded(kind)
    y = rng.random(N) < expit(log_odds)
    assert held_out_auc(StaPLRClassifier(base=base, cv=3), views, y, confounds) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("path", ["one", "branch/one"])
@pytest.mark.parametrize("meta", [FOREST, KNeighborsClassifier(15)], ids=["forest", "neighbours"])
def test_a_non_linear_branch_scores_at_chance(path, meta):
    views, site, log_odds, rng = confounded("variance")
    y = rng.random(N) < expit(log_odds)
    model = StaPLRClassifier(base=mvdask.Penalty(lambdas=[0.01]), meta=meta, cv=3)
    assert held_out_auc(model, {path: views["view"] * (2 + site[:, None])}, y, site) == pytest.approx(0.5, abs=0.05)


def test_a_regressor_explains_nothing():
    views, sex, effect, rng = confounded("discrete features")
    y = effect + rng.normal(size=N)
    model = StaPLRRegressor(base=RandomForestRegressor(10), cv=3)
    model.fit(rows_of(views, TRAIN), y[TRAIN], confounds=sex[TRAIN])
    assert r2_score(y[TEST], model.predict(rows_of(views, TEST), confounds=sex[TEST])) < 0.02


def test_a_covariate_keeps_its_effect_though_it_is_a_confound_too():
    views, sex, log_odds, rng = confounded("discrete features")
    y = rng.random(N) < expit(log_odds)
    model = StaPLRClassifier(meta=RandomForestClassifier(20, min_samples_leaf=10), cv=3)
    assert held_out_auc(model, views, y, sex, covariates=sex) > 0.75


@pytest.mark.parametrize("meta", [None, RandomForestClassifier(20, min_samples_leaf=10)], ids=["lasso", "forest"])
def test_true_signal_survives_in_fits_saved_models_and_evaluations(meta, tmp_path):
    views, sex, log_odds, rng = confounded("discrete features")
    signal = 2 * (views["view"][:, :2].sum(axis=1) - 0.6)
    y = rng.random(N) < expit(log_odds + signal)
    views["view"][::9] = np.nan
    model = StaPLRClassifier(base=FOREST, meta=meta, cv=3)
    assert 0.55 < held_out_auc(model, views, y, sex) < roc_auc_score(y, signal) + 0.02
    assert model.view_models_["view"].estimator.feature_importances_.argmax() < 2

    model.save(tmp_path)
    predicted = mvdask.load_model(tmp_path).predict_proba(rows_of(views, TEST), confounds=sex[TEST])
    assert_allclose(predicted, model.predict_proba(rows_of(views, TEST), confounds=sex[TEST]))
    # Left in, sex would make up over half of the predictions' variance.
    assert np.corrcoef(sex[TEST], predicted[:, 1])[0, 1] ** 2 < (0.02 if meta is None else 0.1)

    halves = PredefinedSplit(np.arange(600) < 300)
    result = mvdask.evaluate(model, rows_of(views, slice(600)), y[:600], cv=halves, confounds=sex[:600])
    assert_allclose(result.dataset["predictions"][0][300:], predicted[:300], atol=5e-3)
