"""Which learner each node of a hierarchy gets."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from mvdask.cohort.hierarchy import ROOT, Hierarchy, depth_of, parent_of
from mvdask.cohort.views import Data
from mvdask.errors import InputError, some
from mvdask.glm.families import BINOMIAL, Family
from mvdask.glm.penalty import Penalty


def check_keys(choice: Any, name: str, hierarchy: Hierarchy) -> None:
    """A dict of learners may only name nodes and depths that it could apply to."""
    if not isinstance(choice, Mapping):
        return
    targets = hierarchy.views if name == "base" else list(hierarchy.children)
    known = {*targets, *hierarchy.children, *map(depth_of, targets)}
    if unknown := [key for key in choice if key not in known]:
        raise InputError(f"{name} names the unknown path or depth {some(unknown)}. It applies to {some(targets, 20)}.")


def is_tied_to_nodes(choice: Any) -> bool:
    """Whether a choice of learner only makes sense for the hierarchy that it was written for."""
    return isinstance(choice, Mapping) or isinstance(choice, Penalty) and choice.weights is not None


def assign_learners(
    hierarchy: Hierarchy, data: Data, base: Any, meta: Any, family: Family, seed: int
) -> dict[str, Any]:
    """A checked learner for every node. Penalty weights come out by position for views, by path for branches."""
    learners = {}
    for path in hierarchy.views:
        learner = _checked(_choose(base, path, inherit=True), Penalty(), family, seed)
        if isinstance(learner, Penalty) and learner.weights is not None:
            view = data.views[path]
            names = pd.RangeIndex(view.reader.n_features) if view.features is None else view.features
            learner.weights = _weights(learner.weights, names, path).to_numpy()
        learners[path] = learner
    for path, children in hierarchy.children.items():
        learner = _checked(_choose(meta, path, inherit=False), Penalty(l1_ratio=1, positive=True), family, seed)
        if isinstance(learner, Penalty) and learner.weights is not None:
            learner.weights = _weights(learner.weights, pd.Index(children), path).to_dict()
        learners[path] = learner
    return learners


def _choose(choice: Any, path: str, inherit: bool) -> Any:
    """By path, then for a view by the nearest branch above it, then by depth."""
    if not isinstance(choice, Mapping):
        return choice
    node = path
    while inherit and node not in choice and parent_of(node) != ROOT:
        node = parent_of(node)
    return choice.get(node, choice.get(depth_of(path), choice.get(ROOT) if inherit else None))


def _checked(learner: Any, default: Penalty, family: Family, seed: int) -> Any:
    if learner is None:
        return default
    if isinstance(learner, Penalty):
        learner.check(family.name)
        return Penalty(**vars(learner))
    method = "predict_proba" if family == BINOMIAL else "predict"
    if not hasattr(learner, method) or is_classifier(learner) != (family == BINOMIAL):
        kind = "classifier with predict_proba" if family == BINOMIAL else "regressor"
        raise InputError(f"The learner {learner!r} is neither a mvdask.Penalty nor a scikit-learn {kind}.")
    return seeded(learner, seed)


def seeded(estimator: Any, seed: int) -> Any:
    """A copy whose unset seeds take the model's, so that a rerun gives the same result."""
    unset = [name for name, value in estimator.get_params().items() if name.endswith("random_state") and value is None]
    return clone(estimator).set_params(**dict.fromkeys(unset, seed))


def _weights(given: Any, names: pd.Index, path: str) -> pd.Series:
    if isinstance(given, Mapping | pd.Series):
        if unknown := [name for name in dict(given) if name not in names]:
            raise InputError(
                f"The penalty weights name {some(unknown)}, which {path!r} does not have; it has {some(names)}. "
                "Give that node a learner of its own, as in {path: Penalty(weights=...)}."
            )
        return pd.Series(given, dtype=float).reindex(names, fill_value=1.0)
    if len(given) != len(names):
        raise InputError(f"{path!r} needs {len(names)} penalty weights, not {len(given)}.")
    return pd.Series(np.asarray(given, float), names)
