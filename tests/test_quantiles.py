"""Quantiles of sorted columns against NumPy's."""

import numpy as np
from numpy.testing import assert_allclose

from mvdask.linalg.quantiles import sorted_quantiles

SHARES = [0, 0.1, 0.5, 0.75, 1]


def test_empty_cells_are_left_out():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(30, 30))
    values[np.tril_indices(30, -1)] = np.nan  # the first column keeps one value, and the last all
    assert_allclose(sorted_quantiles(np.sort(values, axis=0), SHARES), np.nanquantile(values, SHARES, axis=0))


def test_a_feature_without_values_has_none():
    for values in (np.zeros((0, 2)), np.full((3, 2), np.nan)):
        assert_allclose(sorted_quantiles(values, SHARES), np.full((5, 2), np.nan))
