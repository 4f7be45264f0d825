from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mvdask
from mvdask.engine import cohort_gram
from mvdask.engine.cohort_gram import DenseGram, Placement
from mvdask.engine.lockstep import in_lockstep
from mvdask.linalg.thin_products import times_transposed


@pytest.mark.parametrize(("k", "m", "n"), [(1, 5, 7), (2, 1, 3), (10, 33, 2049), (11, 6, 4500), (41, 9, 20)])
def test_thin_products_equal_numpy(k, m, n):
    rng = np.random.default_rng(0)
    block, matrix = rng.standard_normal((k, n), np.float32), rng.standard_normal((m, n), np.float32)
    assert_allclose(times_transposed(block, matrix), block.astype(float) @ matrix.T, atol=1e-3)


def test_a_training_sets_gram_is_centred_on_it_and_multiplied_in_bands(monkeypatch):
    monkeypatch.setattr(cohort_gram, "BAND_ROWS", 7)
    rng = np.random.default_rng(0)
    X, places, block = rng.normal(1, size=(40, 60)), rng.permutation(40)[:30], rng.normal(size=(3, 30))
    gram = DenseGram((X @ X.T).astype(np.float32), np.sum(X**2, axis=1), True)
    centred = X[places] - X[places].mean(axis=0)
    with mvdask.settings(workers=2):
        product = gram.operator(Placement(places), 60).multiply(block.astype(np.float32))
    assert_allclose(product, block @ centred @ centred.T, atol=5e-3)


def powers(start, count, multiply):
    for _ in range(count):
        start = multiply(start)
    return start.tolist()


def test_jobs_in_lockstep_share_their_products():
    heights = []
    jobs = [partial(powers, np.full((k, 1), k), count) for k, count in [(1, 3), (2, 1), (3, 0), (1, 2)]]
    assert in_lockstep(lambda block: heights.append(len(block)) or 2 * block, jobs) == [
        [[8]],
        [[4], [4]],
        [[3], [3], [3]],
        [[4]],
    ]
    assert heights == [4, 2, 1]


def test_a_fault_in_a_job_or_in_the_product_ends_all_jobs():
    with pytest.raises(ZeroDivisionError):
        in_lockstep(lambda block: block, [partial(powers, np.ones((1, 1)), 3), lambda _: 1 / 0])
    with pytest.raises(ZeroDivisionError):
        in_lockstep(lambda block: 1 / 0, [partial(powers, np.ones((1, 1)), 3)] * 2)
