"""Extremely randomised trees (Geurts et al., 2006), whose one fit also gives out-of-fold predictions.

Each tree leaves out a few of the stacking folds, where a bagged tree would leave out random rows. A subject's
out-of-fold prediction comes from the trees that left out their fold. So one forest does the work of eleven, and groups
stay whole.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mvdask.errors import InputError
from mvdask.glm.folds import HELD_OUT, TRAIN, Folds
from mvdask.glm.objective import Objective
from mvdask.linalg.kernels import kernel

LEFT_OUT = 0.3  # the share of the folds that a tree does not see
MOST_ROWS = 10_000  # for one tree, which bounds its time and its size
MOST_LEAVES = 1000
MOST_CANDIDATES = 256  # features tried at one split
LEAF = -1


@dataclass(frozen=True)
class Trees:
    """Regression trees as flat arrays, with an entry for each node of each tree."""

    roots: np.ndarray  # (trees,) the first node of each
    feature: np.ndarray  # (nodes,) LEAF for a leaf
    threshold: np.ndarray  # (nodes,) a row at or below it goes left
    children: np.ndarray  # (nodes, 2) left and right
    value: np.ndarray  # (nodes,) the mean target

    def predict(self, features: np.ndarray) -> np.ndarray:
        """The trees' mean prediction for each of the (rows, features)."""
        if not self._is_sound(features.shape[1]):
            raise InputError("The model's trees are damaged. Copy its file again, or refit it.")
        single = np.array(features, np.float32, order="C")  # the precision that the trees were grown in
        return _mean_of_leaves(single, self.roots, self.feature, self.threshold, self.children, self.value)

    def _is_sound(self, n_features: int) -> bool:
        """Whether every descent ends in a leaf. The compiled loop checks no bounds, and trees may come from a file."""
        n_nodes = len(self.feature)
        shapes_agree = self.children.shape == (n_nodes, 2) and self.threshold.shape == self.value.shape == (n_nodes,)
        if not shapes_agree:
            return False
        splits = np.flatnonzero(self.feature != LEAF)
        leads_on = (self.children[splits] > splits[:, None]) & (self.children[splits] < n_nodes)
        has_feature = (self.feature >= LEAF) & (self.feature < n_features)
        return bool(leads_on.all() and has_feature.all() and ((self.roots >= 0) & (self.roots < n_nodes)).all())


@dataclass(frozen=True)
class Forest:
    """A learner for any family. Its trees split by squared error, which for two classes is the Gini index."""

    seed: int
    n_trees: int = 200
    least_leaf: int = 3

    def cross_fit(self, features: np.ndarray, objective: Objective) -> tuple[Trees, np.ndarray]:
        """Grow trees on (rows, features). Returns them, and each row's out-of-fold prediction."""
        from sklearn import config_context
        from sklearn.tree import ExtraTreeRegressor

        n, p = features.shape
        y = objective.loss.working_response(objective.target)
        weight = objective.target.weight_or_ones
        features = np.array(features, np.float32, order="F")
        random = np.random.RandomState(self.seed)
        grower = ExtraTreeRegressor(
            min_samples_leaf=max(self.least_leaf, min(n, MOST_ROWS) // MOST_LEAVES),
            max_features=int(min(np.ceil(max(p / 3, np.sqrt(p))), MOST_CANDIDATES)),
            random_state=random,
        )
        # scikit-learn stops splitting below a fixed variance, so the target must not be in tiny units.
        centre = np.average(y, weights=weight)
        unit = y.std() or 1.0
        grown = []
        totals = np.zeros(n)
        counts = np.zeros(n)
        with config_context(skip_parameter_validation=True):
            for trains, held_out in _subsamples(objective.folds, weight > 0, self.n_trees, random):
                tree = grower.fit(features, (y - centre) / unit, trains * weight, check_input=False).tree_
                grown.append(tree)
                totals += held_out * tree.predict(features).ravel()
                counts += held_out
        roots = np.cumsum([0, *(tree.node_count for tree in grown[:-1])])
        children = [root + np.c_[tree.children_left, tree.children_right] for root, tree in zip(roots, grown)]
        trees = Trees(
            roots=roots,
            feature=np.concatenate([np.maximum(tree.feature, LEAF) for tree in grown]).astype(np.int32),
            threshold=np.concatenate([tree.threshold for tree in grown]),
            children=np.vstack(children).astype(np.int32),
            value=centre + unit * np.concatenate([tree.value.ravel() for tree in grown]),
        )
        return trees, centre + unit * totals / np.maximum(counts, 1)


def _subsamples(
    folds: Folds, usable: np.ndarray, count: int, random: np.random.RandomState
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each tree, masks of the rows that it trains on and of those that it may predict. It needs `usable` ones."""
    roles = folds.roles[1 : folds.n_models]
    per_tree = max(1, round(LEFT_OUT * len(roles)))
    waiting: list[int] = []
    for _ in range(count):
        if len(waiting) < per_tree:  # drawing without replacement leaves every fold out about equally often
            waiting += [fold for fold in random.permutation(len(roles)) if fold not in waiting]
        left_out = roles[waiting[:per_tree]]
        del waiting[:per_tree]
        trains = usable & (left_out == TRAIN).all(axis=0)
        if not trains.any():  # the few subjects who have this view all lie in those folds
            yield usable, trains
            continue
        if trains.sum() > MOST_ROWS:
            trains &= random.random_sample(len(trains)) < MOST_ROWS / trains.sum()
        yield trains, (left_out == HELD_OUT).any(axis=0)


@kernel
def _mean_of_leaves(
    features: np.ndarray,
    roots: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    children: np.ndarray,
    value: np.ndarray,
) -> np.ndarray:
    """Shapes: `features` (rows, features), the rest as in `Trees`, and the result (rows,)."""
    totals = np.zeros(len(features))
    for root in roots:
        for row in range(len(features)):
            node = root
            while feature[node] != LEAF:
                goes_right = features[row, feature[node]] > threshold[node]
                node = children[node, int(goes_right)]
            totals[row] += value[node]
    return totals / len(roots)
