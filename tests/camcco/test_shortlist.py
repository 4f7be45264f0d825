"""The default search does work in proportion to the modalities, and chooses as the full one does."""

from collections import Counter

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from mvdask import CaMCCoClassifier
from mvdask.models.camcco import decisions
from mvdask.models.camcco.shortlist import contending, fusion_sizes


def cohort(n_views, n=60, width=1):
    """The first two views carry signal."""
    rng = np.random.default_rng(0)
    y = np.arange(n) % 2
    return {f"v{i}": rng.normal(size=(n, width)) + (i < 2) * 1.2 * y[:, None] for i in range(n_views)}, y


@pytest.fixture
def scored(monkeypatch):
    """The trial behind each scoring of a fold."""
    trials = []
    score = decisions._score

    def counting(trial, *rest):
        trials.append(trial)
        return score(trial, *rest)

    monkeypatch.setattr(decisions, "_score", counting)
    return trials


@pytest.mark.parametrize("count", [2, 3, 6, 7, 9, 10, 500, 10_000])
def test_the_sizes_rise_to_all_modalities_and_add_up_to_a_few_times_that(count):
    sizes = fusion_sizes(count)
    assert sizes == sorted(set(sizes))
    assert sizes[-1] == count
    assert set(range(2, min(count, 6) + 1)) <= set(sizes)
    assert sum(sizes) < 4.5 * count


def test_ten_times_the_views_take_about_ten_times_the_work(scored):
    work = []
    for count in 6, 60:
        scored.clear()
        CaMCCoClassifier(cv=2, n_repeats=1).fit(*cohort(count))
        work.append(sum(len(trial.modalities) for trial in scored))
    assert work[1] < 12 * work[0]


def test_the_published_rule_scores_every_size_and_shrinkage_on_every_fold(scored):
    CaMCCoClassifier(selection="ranked", n_repeats=3).fit(*cohort(8))
    fusions = Counter((len(trial.modalities), len(trial.shrinkages)) for trial in scored if trial.method == "soft")
    assert fusions == {(size, 4): 15 for size in range(2, 9)}


def test_clear_losers_stop_after_the_first_folds_and_the_winner_is_the_full_searchs(scored):
    views, y = cohort(5, n=100, width=3)
    full = CaMCCoClassifier(selection="ranked", n_repeats=4).fit(views, y)
    scored.clear()
    model = CaMCCoClassifier(n_repeats=4).fit(views, y)
    assert_frame_equal(model.summary(), full.summary())
    assert_frame_equal(model.modality_aucs_, full.modality_aucs_)
    folds = Counter(len(trial.modalities) for trial in scored)
    assert (folds[2], folds[5]) == (20, 10)


def test_a_setting_is_dropped_for_trailing_steadily_but_not_for_a_tie_or_for_noise():
    leader = np.linspace(0.7, 0.9, 10)
    noisy = leader - 0.02 + 0.1 * (-1) ** np.arange(10)
    first = np.array([[leader - 0.3, leader], [leader - 0.01, leader - 0.01]]).transpose(2, 0, 1)
    second = np.array([[noisy], [leader]]).transpose(2, 0, 1)
    assert [mask.tolist() for mask in contending([first, second])] == [[True, False], [True, True]]
