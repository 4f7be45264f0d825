"""With default settings, the cascade asks for no useless test and gains nothing from a confound."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import mvdask
from mvdask.models.camcco.confounds import VarianceModel


def one_real_view(seed):
    rng = np.random.default_rng(seed)
    y = np.arange(200) % 2
    noise = {f"noise{i}": rng.normal(size=(200, 10)) for i in range(3)}
    return {"csf": rng.normal(size=(200, 5)) + 0.9 * y[:, None], **noise}, y


@pytest.mark.parametrize("seed", range(3))
def test_one_real_view_is_kept_alone_unless_the_papers_rule_is_asked_for(seed):
    views, y = one_real_view(seed)
    model = mvdask.CaMCCoClassifier(n_repeats=2).fit(views, y)
    assert model.selected_views_ == ["csf"]
    new_views, new_y = one_real_view(100 + seed)
    assert roc_auc_score(new_y, model.predict_proba(new_views)[:, 1]) > 0.88
    published = mvdask.CaMCCoClassifier(n_repeats=2, selection="ranked").fit(views, y)
    assert len(published.selected_views_) >= 2


def test_two_real_views_are_still_fused():
    views, y = one_real_view(0)
    views["pet"] = np.random.default_rng(9).normal(size=(200, 5)) + 0.9 * y[:, None]
    assert mvdask.CaMCCoClassifier(n_repeats=2).fit(views, y).selected_views_ == ["csf", "pet"]


def confounded(kind, n, rng):
    """Noise whose spread follows a confound, which also predicts the outcome."""
    if kind in ("age", "curve"):
        level = rng.normal(size=n)
        confounds = pd.DataFrame({"age": 70 + 5 * level})
    else:
        level = rng.choice([-1.0, 1.0], n)
        confounds = pd.DataFrame({"site": np.where(level > 0, "north", "south")})
    y = (rng.random(n) < expit(1.5 * level)).astype(int)
    spread = np.exp(0.55 * level)[:, None]
    powers = {"opposed": np.resize([1, -1], 10), "wide": np.ones(400)}.get(kind, np.ones(10))
    views = {"a": rng.normal(size=(n, len(powers))) * spread**powers, "b": rng.normal(size=(n, 5)) * spread}
    if kind == "curve":  # no straight line removes this, and what is left differs in spread between the classes
        views = {"a": rng.normal(size=(n, 10)) + np.exp(level)[:, None] / 2, "b": rng.normal(size=(n, 5))}
    return views, y, confounds


@pytest.mark.filterwarnings("ignore:.*far outside the training range")
@pytest.mark.parametrize("selection", ["fewest", "ranked"])
@pytest.mark.parametrize("kind", ["site", "age", "opposed", "wide", "curve"])
def test_a_confound_that_is_all_there_is_to_find_scores_at_chance(kind, selection, tmp_path):
    rng = np.random.default_rng(0)
    views, y, confounds = confounded(kind, 300, rng)
    mvdask.CaMCCoClassifier(n_repeats=1, selection=selection).fit(views, y, confounds=confounds).save(tmp_path)
    views, y, confounds = confounded(kind, 3000, rng)
    predicted = mvdask.load_model(tmp_path).predict_proba(views, confounds=confounds)[:, 1]
    assert roc_auc_score(y, predicted) == pytest.approx(0.5, abs=0.06)


def test_a_real_signal_outlives_the_confound():
    views, y, confounds = confounded("site", 300, np.random.default_rng(0))
    views["b"] += 1.5 * y[:, None]
    result = mvdask.evaluate(mvdask.CaMCCoClassifier(n_repeats=1), views, y, cv=3, confounds=confounds)
    assert result.score() > 0.8


def test_the_variance_model_is_the_normal_likelihoods_maximum():
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(5000), rng.normal(size=5000)])
    values = rng.normal(size=5000) * np.exp(0.4 * design[:, 1])
    best = minimize(lambda coef: np.mean(design @ coef + values**2 * np.exp(-design @ coef)), np.zeros(2)).x
    assert_allclose(VarianceModel.fit(values[None], design).coef[0, 1], best[1], atol=0.01)
