import numpy as np
import pytest
from numpy.testing import assert_allclose

from mvdask.cohort.views import Reader
from mvdask.engine import set_passes
from mvdask.engine.set_passes import SetRows, feature_product_span, gram_product_span
from mvdask.linalg.learn_scaling import learn_scaling
from mvdask.linalg.set_scaling import SetScaling

N = 120


def messy_view():
    """Ordinary features, and from column 40 on, ten that some or all training sets must scale in another way."""
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(N, 50)) * rng.lognormal(size=50) + rng.normal(scale=100, size=50)
    X[:, 40] = rng.lognormal(sigma=2, size=N)
    X[5, 41] = np.nan
    X[:, 42] = 3
    X[7, 43] += 1e3
    X[:, 44] = np.arange(N) == 9
    X[:, 45] = 1e9 + np.arange(N) % 2 * 1e-6
    X[N - 1, 46] = 1e30
    X[:, 47] = np.nan
    X[:, 48] = rng.normal(size=N) + 1e5 * (np.arange(N) >= 30)
    X[:, 49] = rng.random(N) < 0.05
    return X


@pytest.mark.parametrize("band_cells", [2**21, 50 * 30])
@pytest.mark.parametrize("standardize", ["robust", True, False])
def test_one_pass_gives_what_each_set_would_alone(standardize, band_cells, monkeypatch):
    monkeypatch.setattr(set_passes, "BLOCK_CELLS", band_cells)
    X = messy_view() if standardize == "robust" else np.delete(messy_view(), [43, 46, 48], axis=1)
    rng = np.random.default_rng(1)
    sets = [SetRows(*np.split(rng.permutation(N)[:110], [size])) for size in (60, 90, 100, 110)]
    duals = [rng.normal(1, size=(len(rows.train), k)) for rows, k in zip(sets, (1, 3, 2, 3))]
    inputs = (Reader("v", X, np.arange(N)), slice(0, X.shape[1]), standardize, sets, duals)
    coefficients = np.hsplit(feature_product_span(*inputs), [1, 4, 6])
    for rows, dual, product, coef in zip(sets, duals, gram_product_span(*inputs), coefficients):
        Z = learn_scaling(X[rows.train], standardize).apply(X, np.float64)
        expected = Z[rows.train].T @ dual
        assert_allclose(coef, expected, atol=1e-4 * np.abs(expected).max())
        expected = Z[rows.everyone] @ expected
        assert_allclose(product, expected, atol=1e-4 * np.abs(expected).max())


def test_only_the_odd_features_leave_the_large_product():
    X = messy_view()
    scaling = SetScaling(X, 1, "robust")
    scaling.learn(scaling.rough(X), np.full((1, N), 1 / N, np.float32))
    assert np.flatnonzero(~scaling.factors()[0]).tolist() == [40, 41, 42, 43, 44, 45, 46, 47, 49]
