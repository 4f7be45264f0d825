import numpy as np
import pytest
from cohorts import make_views

from mvdask import StaPLRClassifier, evaluate
from mvdask.evaluation.permutation import permuted_outcomes


def test_labels_move_between_whole_groups_within_a_fold():
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(np.arange(40), np.arange(40) % 3 + 1))
    fold, y = groups % 4, rng.integers(2, size=40)[groups]
    first = np.unique(groups, return_index=True)[1]
    for shuffled in permuted_outcomes(y, groups, fold, 20, 0):
        assert (shuffled == shuffled[first][groups]).all() and (shuffled != y).any()
        assert (np.bincount(fold[first], shuffled[first]) == np.bincount(fold[first], y[first])).all()


def test_groups_with_several_outcomes_swap_their_whole_lists():
    groups = np.random.default_rng(0).permutation(np.repeat(np.arange(12), np.arange(12) % 2 + 2))
    y = np.arange(len(groups))
    for shuffled in permuted_outcomes(y, groups, np.zeros(len(y), int), 5, 0):
        assert {tuple(shuffled[groups == g]) for g in range(12)} == {tuple(y[groups == g]) for g in range(12)}


def test_null_scores_are_those_of_evaluating_the_shuffled_outcomes():
    (views, y), model = make_views(90, {"a": 4, "b": 100}), StaPLRClassifier(cv=3)
    result = evaluate(model, views, y, cv=3, permutations=9)
    assert result.p_value == 0.1
    for number, shuffled in enumerate(permuted_outcomes(y, None, result.scorer.fold[0], 3, 0)):
        expected = evaluate(model, views, shuffled, result.splits()).score()
        assert float(result.dataset["null"][number]) == pytest.approx(expected, abs=2e-3)
