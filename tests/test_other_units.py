"""A large minority in other units, and a cohort that has shrunk about zero."""

import numpy as np
import pandas as pd
import pytest
from cohorts import rows_of
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import mvdask
from mvdask import InputError, StaPLRClassifier, evaluate
from mvdask.linalg.ranges import learn_ranges
from mvdask.linalg.units import are_below, learn_ordinary, least_size
from mvdask.models.survival import survival_outcome

N = 200
RNG = np.random.default_rng(0)
Y = np.arange(N) % 2
NOISE = RNG.normal(size=(N, 20))
FACTOR = RNG.normal(size=(N, 1))
THICKNESS = 2.5 + 0.1 * (NOISE - 0.4 * Y[:, None])
Z_SCORES = NOISE + 0.4 * (Y[:, None] - 0.5)
MODEL = StaPLRClassifier(cv=3)


def scaled(block, rows, factor):
    block = block.copy()
    block[rows] *= factor
    return block


def failed(block, y=Y, by_class=True):
    return np.flatnonzero(learn_ordinary(block, y, by_class).failed(block)).tolist()


@pytest.mark.parametrize("count", [24, 60, 90])
@pytest.mark.parametrize(
    ("block", "factor"),
    [(THICKNESS, 0), (THICKNESS, 0.1), (THICKNESS, 10), (Z_SCORES, 1000), (np.exp(0.2 * NOISE), 0.001)],
)
def test_a_large_minority_in_other_units_is_found(block, factor, count):
    block = scaled(block, slice(count), factor)
    block[np.random.default_rng(1).random(block.shape) < 0.05] = np.nan
    assert failed(block) == list(range(count))


def test_blank_rows_and_other_units_are_found_together():
    assert failed(scaled(scaled(THICKNESS, slice(30), 10), slice(30, 70), 0)) == list(range(70))


@pytest.mark.parametrize(
    "block",
    [
        np.exp(2 * FACTOR + 0.3 * NOISE),
        NOISE + 30 * (np.arange(N) < 60)[:, None],
        scaled(np.exp(3 + 0.4 * NOISE), slice(60), 0),
        scaled(THICKNESS, slice(100), 10),
    ],
    ids=["heavy tails", "a shifted batch", "non-smokers", "no majority"],
)
def test_other_mixtures_keep_their_ranges(block):
    assert_array_equal(learn_ordinary(block, Y, True).above, learn_ranges(block, Y).above)
    assert failed(block) == []


def test_a_minority_that_goes_with_the_outcome_is_the_disease():
    block = scaled(THICKNESS, slice(40), 10)
    ill = np.arange(N) < 80
    alternating = np.arange(N) % 7.0
    for y, by_class in [(ill, True), (ill + alternating / 10, False), (survival_outcome(alternating, ill), False)]:
        assert failed(block, y, by_class) == []
    for y in (alternating, survival_outcome(alternating, Y)):
        assert failed(block, y, by_class=False) == list(range(40))


def test_a_site_in_other_units_lacks_the_view_in_a_fit():
    model = clone(MODEL).fit({"thickness": scaled(THICKNESS, slice(50), 10)}, Y)
    without = clone(MODEL).fit({"thickness": scaled(THICKNESS, slice(50), np.nan)}, Y)
    assert model.failed_scans_ == {"thickness": list(range(50))}
    assert_array_equal(model.predict_proba({"thickness": THICKNESS}), without.predict_proba({"thickness": THICKNESS}))


def test_shrunken_z_scores_are_refused_by_a_saved_model(tmp_path):
    clone(MODEL).fit({"z": scaled(Z_SCORES, [0, 1, 2], 0)}, Y).save(tmp_path)
    model = mvdask.load_model(tmp_path)
    with pytest.raises(InputError, match="View 'z' lies far outside"):
        model.predict({"z": Z_SCORES / 10})
    assert (model.prediction_table({"z": Z_SCORES / 2})["out_of_range"] == "").all()


def test_shrunken_z_scores_are_set_aside_in_a_test_cohort():
    train = rows_of({"z": Z_SCORES, "thickness": THICKNESS}, slice(150))
    test = rows_of({"z": Z_SCORES / 10, "thickness": THICKNESS}, slice(150, None))
    shrunk = evaluate(MODEL, train, Y[:150], test=(test, Y[150:]))
    assert shrunk.record["failed_scans"] == {"z": 50}
    assert_allclose(shrunk.predictions[0, -50:], shrunk.model.predict_proba(test | {"z": None}), atol=1e-3)


def test_a_cohort_like_a_few_quiet_training_rows_has_not_shrunk():
    copy_numbers = scaled(NOISE, slice(8), 0.05)  # The first rows are healthy tissue.
    ranges = learn_ranges(copy_numbers)
    assert not are_below(least_size(copy_numbers, ranges), 0.05 * NOISE, ranges)


@pytest.mark.parametrize("cohort", ["csf_ad", "oasis1", "acc_survival"])
def test_real_views_have_no_strays_and_no_half_of_them_has_shrunk(shared, cohort):
    for file in (shared / "data" / cohort).glob("*.csv*"):
        block = pd.read_csv(file, index_col=0).select_dtypes("number").to_numpy(float)[:, :64]
        ranges = learn_ordinary(block, np.zeros(len(block)), by_class=False)
        assert_array_equal(ranges.above, learn_ranges(block).above)
        first, second = np.array_split(block, 2)
        assert not are_below(least_size(first, ranges), second, ranges)
