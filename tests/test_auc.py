import numpy as np
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from mvdask.linalg.auc import auc

CASE = np.arange(40) % 3 == 0
SCORES = np.random.default_rng(0).normal(size=(2, 3, 40)).round(1)


def test_every_row_matches_scikit_learn_with_ties():
    assert_allclose(auc(SCORES, CASE), np.apply_along_axis(lambda row: roc_auc_score(CASE, row), 2, SCORES))


def test_rounding_noise_is_a_tie_and_one_class_has_no_auc():
    assert auc(1 + 1e-12 * CASE, CASE) == 1
    assert auc(1 + 1e-12 * CASE, CASE, tie=1e-9) == 0.5
    assert np.isnan(auc(SCORES, np.ones(40, bool))).all()
