"""Each feature's stability over the outer fits, sample weights, and importance for each of several classes."""

import numpy as np
import pandas as pd
import pytest
from cohorts import rows_of
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

import mvdask

N = 150
PLANTED = slice(10)
RIDGE = mvdask.StaPLRClassifier(cv=3)
SPARSE = {
    "lasso views": mvdask.StaPLRClassifier(cv=3, base=mvdask.Penalty(l1_ratio=1)),
    "elastic net": mvdask.ElasticNetClassifier(cv=3, l1_ratios=[1], n_lambdas=10),
}


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    y = np.arange(N) % 2
    voxels = rng.normal(size=(N, 200))
    voxels[:, PLANTED] += y[:, None]
    return {"voxels": voxels, "blood": rng.normal(size=(N, 3))}, y


@pytest.fixture(scope="module")
def result(study):
    return mvdask.evaluate(RIDGE, *study, cv=6)


def outer_fits(model, result, views, y):
    return [clone(model).fit(rows_of(views, train), y[train]) for train, _ in result.splits()]


def test_stability_is_the_share_of_outer_fits_that_agree_in_sign(study, result):
    table = result.features("voxels")
    signs = np.sign([fit.patterns("voxels") for fit in outer_fits(RIDGE, result, *study)])
    assert list(table) == ["weight", "pattern", "stability", "z"] and result.feature_views == ["voxels", "blood"]
    np.testing.assert_allclose(table["pattern"], result.model.patterns("voxels"))
    expected = (signs == np.sign(table["pattern"].to_numpy())).mean(axis=0)
    assert (
        np.isclose(table["stability"], expected, atol=1e-5).mean() > 0.97
    )  # A pattern near zero may round either way.


def test_z_finds_the_planted_features(result):
    z = result.features("voxels")["z"].to_numpy()
    assert z[PLANTED].min() > 2 and np.mean(np.abs(z[PLANTED.stop :]) > 2) < 0.15


@pytest.mark.parametrize("model", SPARSE.values(), ids=SPARSE)
def test_a_sparse_learner_says_how_often_it_selected_each_feature(study, model):
    views, y = {"voxels": study[0]["voxels"][:, :30]}, study[1]
    result = mvdask.evaluate(model, views, y, cv=3)
    expected = np.mean([fit.coefficients("voxels") != 0 for fit in outer_fits(model, result, views, y)], axis=0)
    assert np.isclose(result.features("voxels")["selected"], expected, atol=1e-5).mean() > 0.9
    assert 0 < expected.mean() < 1


def test_features_survive_parts_resuming_and_saving(study, result, tmp_path):
    with mvdask.settings(checkpoint=tmp_path / "checkpoints"):
        for number in (1, 2):
            mvdask.evaluate(RIDGE, *study, cv=6, part=(number, 2))
        combined, resumed = (mvdask.evaluate(RIDGE, *study, cv=6) for _ in range(2))
    resumed.save(tmp_path / "result")
    for other in (combined, mvdask.load_evaluation(tmp_path / "result")):
        pd.testing.assert_frame_equal(other.features("voxels"), result.features("voxels"), atol=0.01)


def test_each_class_has_its_own_importance_and_features():
    rng = np.random.default_rng(0)
    y = np.resize(["a", "b", "c"], N)
    # The first view parts a from b, and says nothing of c. The second finds c.
    contrast = np.select([y == "a", y == "b"], [1.0, -1.0])
    views = {
        "ab": rng.normal(size=(N, 3)) + contrast[:, None],
        "c": rng.normal(size=(N, 3)) + 1.5 * (y == "c")[:, None],
    }
    result = mvdask.evaluate(RIDGE, views, y, cv=3, ablate=True, compare="views")
    of_a, of_c = result.importance("a"), result.importance("c")
    assert of_a.at["ab", "p"] < 0.05 < of_c.at["ab", "p"] and of_c.at["c", "p"] < 0.05
    assert of_a["mrm"].idxmax() == of_a["lost"].idxmax() == of_a["alone"].idxmax() == "ab"
    assert of_c["mrm"].idxmax() == of_c["lost"].idxmax() == of_c["alone"].idxmax() == "c"
    assert (result.features("ab", "a")["z"] > 0).all() and (result.features("ab", "b")["z"] < 0).all()
    for call, message in [(lambda: result.features("ab"), "Give label="), (lambda: result.importance("d"), "no class")]:
        with pytest.raises(mvdask.InputError, match=message):
            call()


def test_weights_reach_the_fits_and_the_metrics(study):
    views, y = study
    weights = np.random.default_rng(1).integers(4, size=N)
    result = mvdask.evaluate(RIDGE, views, y, cv=2, sample_weight=weights, by=np.arange(N) % 3)
    train, test = result.splits()[0]
    fitted = clone(RIDGE).fit(rows_of(views, train), y[train], sample_weight=weights[train])
    np.testing.assert_allclose(result.predictions_of()[0, test], fitted.predict_proba(rows_of(views, test)), atol=0.005)
    expected = roc_auc_score(y, result.predictions_of()[0, :, 1], sample_weight=weights)
    assert result.score(metric="auc") == pytest.approx(expected) and ", weighted:" in result.describe()


def test_weights_undo_a_link_that_only_volunteering_made():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=1200)
    blood = rng.normal(size=(1200, 2))
    chance = np.where((blood[:, 0] > 0) == y, 0.6, 0.15)
    rows = rng.random(1200) < chance
    plain, weighted = (
        mvdask.evaluate(RIDGE, {"blood": blood[rows]}, y[rows], cv=2, sample_weight=weights)
        for weights in (None, 1 / chance[rows])
    )
    assert plain.importance().at["blood", "p"] < 0.05 < weighted.importance().at["blood", "p"]
    assert "next to no signal" in weighted.describe()
