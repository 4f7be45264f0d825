import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, StratifiedKFold

from mvdask import InputError
from mvdask.glm.folds import HELD_OUT, TRAIN, Splitter, plan_folds


@given(seed=st.integers(0, 999), k=st.integers(2, 12), size=st.integers(1, 4), cases=st.integers(4, 30))
def test_nested_folds_keep_groups_whole_and_both_classes_in_training(seed, k, size, cases):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.arange(60).repeat(rng.integers(1, size + 1, 60)))
    y = (groups < cases).astype(float)
    folds = plan_folds(Splitter(k, seed, True), y, groups)
    assert folds.n_models == 1 + min(k, cases)
    assert ((folds.roles[: folds.n_models] == HELD_OUT).sum(axis=0) == 1).all()
    for roles in folds.roles:
        assert not set(groups[roles == TRAIN]) & set(groups[roles == HELD_OUT])
        assert 0 < y[roles == TRAIN].mean() < 1
    for roles, model in list(zip(folds.roles, folds.model))[folds.n_models :]:
        assert ((roles != 0) == (folds.roles[model] == TRAIN)).all()


def test_a_number_means_shuffled_stratified_folds():
    y = np.arange(50) % 3 == 0
    expected = StratifiedKFold(5, shuffle=True, random_state=7).split(y, y)
    assert [test.tolist() for _, test in Splitter(5, 7, True).split(y)] == [test.tolist() for _, test in expected]


@given(seed=st.integers(0, 999), k=st.integers(2, 10))
def test_folds_of_a_numeric_outcome_have_the_same_quantiles(seed, k):
    ranks = np.random.default_rng(seed).permutation(30 * k)
    for _, held_out in Splitter(k, seed, True, numeric=True).split(np.exp(ranks / 50)):
        assert np.bincount(ranks[held_out] // (3 * k)).tolist() == [3] * 10


def test_splitters_that_cannot_serve_are_refused():
    y, groups = np.arange(40) % 2.0, np.arange(40) % 10
    assert plan_folds(Splitter(GroupKFold(3), 0, True), y, groups).n_models == 4
    with pytest.raises(InputError, match="cuts a group"):
        plan_folds(Splitter(KFold(3), 0, True), y, groups)
    with pytest.raises(InputError, match="never holds out"):
        plan_folds(Splitter(ShuffleSplit(2, random_state=0), 0, True), y, None)
    with pytest.raises(InputError, match="only one group"):
        plan_folds(Splitter(5, 0, True), y, np.arange(40) % 4)


@given(seed=st.integers(0, 999), k=st.integers(2, 10), extra=st.integers(0, 50), stratify=st.booleans())
def test_a_number_of_folds_gives_those_of_scikit_learn(seed, k, extra, stratify):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.r_[np.arange(3).repeat(k), rng.integers(0, 2, extra)])
    expected = (StratifiedKFold if stratify else KFold)(k, shuffle=True, random_state=seed).split(y, y)
    found = Splitter(k, seed, stratify).split(y)
    assert [test.tolist() for _, test in found] == [test.tolist() for _, test in expected]
