"""Robust scaling: its definition, and that no cell sets a scale or moves a prediction without bound."""

import numpy as np
import pytest
from cohorts import make_views
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import iqr, kurtosis
from sklearn.metrics import roc_auc_score

import mvdask
from mvdask.linalg.learn_scaling import learn_from_bands, learn_scaling

MODELS = {
    "staplr": lambda **settings: mvdask.StaPLRClassifier(cv=3, **settings),
    "elastic net": lambda **settings: mvdask.ElasticNetClassifier(l1_ratios=[0, 0.5], n_lambdas=8, cv=3, **settings),
    "camcco": lambda **settings: mvdask.CaMCCoClassifier(cv=3, n_repeats=1, **settings),
}


def by_definition(train, rows):
    """One feature at a time, in plain NumPy."""
    seen = train[~np.isnan(train)]
    if kurtosis(seen, fisher=False) <= 5:
        return np.nan_to_num(np.clip((rows - seen.mean()) / seen.std(), -6, 6))

    def squash(x):
        u = (x - np.median(seen)) / iqr(seen, scale=1.349)
        return u / np.sqrt(1 + (u / 3) ** 2)

    return np.nan_to_num((squash(rows) - squash(seen).mean()) / squash(seen).std())


def messy(n):
    rng = np.random.default_rng(0)
    X = np.column_stack([50 + rng.normal(size=(n, 3)), rng.lognormal(0, 2, (n, 3)), rng.standard_t(2, (n, 2))])
    X[rng.random(X.shape) < 0.1] = np.nan
    X[0, 0] = 3e16
    return X


def test_it_follows_its_definition_on_training_and_new_rows():
    X = messy(260)
    X[-1] = -1e9
    scaling = learn_scaling(X[:200], "robust")
    expected = np.column_stack([by_definition(column[:200], column) for column in X.T])
    assert scaling.tails.features.tolist() == [0, 3, 4, 5, 6, 7]
    assert_allclose(scaling.apply(X, np.float64), expected, atol=1e-9)
    for features in (slice(2, 5), np.array([1, 4, 7])):
        assert_allclose(scaling.take(features).apply(X[:, features], np.float64), expected[:, features], atol=1e-9)


def test_how_rows_are_banded_does_not_matter():
    X = messy(3000)
    banded = learn_from_bands(lambda: np.array_split(X, 7), X.shape, "robust")
    assert_allclose(banded.apply(X), learn_scaling(X, "robust").apply(X), atol=1e-6)


def test_ordinary_features_are_standardised_from_one_read():
    X, reads = np.random.default_rng(0).uniform(size=(200, 50)), []
    scaling = learn_from_bands(lambda: reads.append(1) or [X], X.shape, "robust")
    assert_array_equal(scaling.apply(X), learn_scaling(X, True).apply(X))
    assert reads == [1]


@pytest.mark.parametrize("size", [1e3, 3e16, 1e200])
@pytest.mark.parametrize("kind", ["normal", "mostly zero"])
def test_no_cell_sets_the_scale(kind, size):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200) if kind == "normal" else rng.poisson(0.15, 200).astype(float)
    spoilt = np.r_[size, x[1:]][:, None]
    z = learn_scaling(spoilt, "robust").apply(spoilt)[:, 0]
    assert z[1:].std() > 0.8 and abs(z[0]) < 8
    assert np.corrcoef(z[1:], x[1:])[0, 1] > 0.97


def test_rounding_noise_is_a_constant_but_small_units_and_large_offsets_are_not():
    rng = np.random.default_rng(0)
    u = rng.uniform(1, 2, 100)
    single = u.astype("f4")
    noise = [0.3 * u / u, 0.3 + 1e-13 * u, np.float32(0.3) * single / single, (u + 0.1) - u - 0.1]
    real = [3e7 + u, 1e-20 * u, u > 1.9]
    assert all(np.ptp(column) > 0 for column in noise)
    varies = learn_scaling(np.column_stack([*noise, *real]), "robust").factor != 0
    assert varies.tolist() == [False] * 4 + [True] * 3


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_one_cell_moves_a_prediction_only_so_far_also_once_saved(make, tmp_path):
    views, y = make_views(150, {"a": 40, "b": 200})
    views["a"][:, :20] = np.exp(views["a"][:, :20] - 50)
    model = make().fit(views, y)
    model.save(tmp_path / "model")
    predictions = []
    for size in (0, 1e6, 1e30):
        spoilt = {path: view.copy() for path, view in views.items()}
        spoilt["a"][:75, 0] += size
        spoilt["a"][75:, 30] += size
        predictions.append(mvdask.load_model(tmp_path / "model").predict_proba(spoilt))
    assert_array_equal(predictions[0], model.predict_proba(views))
    assert_allclose(predictions[1], predictions[2], atol=1e-6)
    assert np.abs(predictions[2] - predictions[0]).mean() < 0.1


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_heavy_tails_do_not_hide_the_signal(make):
    views, y = make_views(400, {"taxa": 60})
    logs = views["taxa"] - 50 + 2 * np.random.default_rng(0).normal(size=(400, 60))
    X = np.exp(1.5 * logs)

    def auc(X, **settings):
        model = make(**settings).fit({"taxa": X[:150]}, y[:150])
        return roc_auc_score(y[150:], model.predict_proba({"taxa": X[150:]})[:, 1])

    assert auc(X) > auc(logs) - 0.04
    assert auc(X) > auc(X, standardize=True) + 0.04


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_an_unknown_setting_is_refused(make):
    with pytest.raises(mvdask.InputError, match="standardize must be 'robust', True or False, not 'no'"):
        make(standardize="no").fit(*make_views(60, {"a": 3}))
