"""Which rows are grossly off on most of a view's features."""

import numpy as np
import pytest

from mvdask.linalg.ranges import STRIP, learn_ranges, sample_features

RNG = np.random.default_rng(0)
SHARED_FACTOR = RNG.normal(size=(600, 1))
ORDINARY = {
    "thickness": 2.5 + 0.1 * RNG.normal(size=(600, 20)),
    "one factor": SHARED_FACTOR + 0.1 * RNG.normal(size=(600, 20)),
    "skewed": np.exp(1.5 * SHARED_FACTOR + RNG.normal(size=(600, 20))),
    "rare mutations": (RNG.random((600, 20)) < 0.03).astype(float),
    "symptom scores": np.clip(np.round(1.5 * SHARED_FACTOR + RNG.normal(size=(600, 20)) + 1), 0, 4),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_rows_are_not_off(kind):
    block = ORDINARY[kind]
    assert not learn_ranges(block[:200]).off(block).any()


@pytest.mark.parametrize("factor", [0, 0.1, 10, -1])
def test_failed_scans_are_found_among_the_rows_that_the_ranges_are_learnt_from(factor):
    block = ORDINARY["thickness"][:100].copy()
    block[:6] *= factor
    block[RNG.random(block.shape) < 0.1] = np.nan
    assert np.flatnonzero(learn_ranges(block).failed(block)).tolist() == list(range(6))


def test_a_blank_row_is_off_even_where_zero_is_the_centre():
    block = RNG.normal(size=(100, 20))
    block[7] = 0
    assert np.flatnonzero(learn_ranges(block).failed(block)).tolist() == [7]


def test_a_cohort_in_smaller_units_shows_even_where_zero_is_ordinary():
    block = RNG.normal(50, 25, size=(200, 20))
    ranges = learn_ranges(block)
    assert not ranges.off(block / 1000).any() and ranges.shrunk(block / 1000)
    one_person = block[0] + RNG.normal(size=(20, 20))
    assert not any(ranges.shrunk(rows) for rows in (block[:10], one_person, block - 40))


def test_a_few_wild_cells_are_no_failed_scan():
    block = ORDINARY["thickness"].copy()
    block[3, :9] = 3e16
    assert not learn_ranges(block).off(block).any()


def test_what_a_rare_class_has_in_common_is_ordinary():
    block, cases = ORDINARY["thickness"].copy(), np.arange(600) < 12
    block[cases] += 2
    block[-1] = 0
    assert learn_ranges(block).failed(block)[cases].all()
    assert np.flatnonzero(learn_ranges(block, cases).failed(block)).tolist() == [599]


def test_an_extreme_value_in_a_narrow_view_is_off_but_no_failed_scan():
    block = ORDINARY["thickness"][:, :2].copy()
    block[0] = 25
    ranges = learn_ranges(block)
    assert ranges.off(block)[0] and not ranges.failed(block).any()


@pytest.mark.parametrize("width", [3, 64, 65, 2 * STRIP + 1, 190_981])
def test_the_sample_is_small_and_lies_in_two_chunks(width):
    features = sample_features(width)
    assert len(np.unique(features)) == min(width, 64) and features.max() < width
    assert len(np.unique(features // STRIP)) <= 2
