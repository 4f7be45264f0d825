"""Which learner each node of a hierarchy gets."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils.validation import has_fit_parameter

from mvdask.cohort.hierarchy import ROOT, Hierarchy, depth_of, parent_of
from mvdask.cohort.views import Data
from mvdask.errors import InputError, some
from mvdask.glm.losses import BINOMIAL, Loss
from mvdask.glm.penalty import Penalty
from mvdask.models.staplr.portfolio import Flexible, Listed, Portfolio

ViewLearners: TypeAlias = BaseEstimator | Sequence[BaseEstimator] | Literal["flexible"] | None
BaseChoice: TypeAlias = ViewLearners | Mapping[str | int, ViewLearners]
MetaChoice: TypeAlias = BaseEstimator | Mapping[str | int, BaseEstimator | None] | None


def check_keys(choice: BaseChoice, name: str, hierarchy: Hierarchy) -> None:
    """A dict of learners may only name nodes and depths that it could apply to."""
    if not isinstance(choice, Mapping):
        return
    targets = hierarchy.views if name == "base" else list(hierarchy.children)
    known = {*targets, *hierarchy.children, *map(depth_of, targets)}
    unknown = [key for key in choice if key not in known]
    if unknown:
        raise InputError(f"{name} names the unknown path or depth {some(unknown)}. It applies to {some(targets, 20)}.")


def is_tied_to_nodes(choice: BaseChoice) -> bool:
    """Whether a choice of learner only makes sense for the hierarchy that it was written for."""
    if isinstance(choice, list | tuple):
        return any(map(is_tied_to_nodes, choice))
    return isinstance(choice, Mapping) or _has_weights(choice)


def assign_base(paths: Iterable[str], data: Data, base: BaseChoice, family: Loss, seed: int) -> dict[str, Portfolio]:
    """The checked learners of each leaf. Penalty weights come out by position."""
    return {path: _portfolio(_choose(base, path, inherit=True), path, data, family, seed) for path in paths}


def assign_meta(hierarchy: Hierarchy, meta: MetaChoice, family: Loss, seed: int) -> dict[str, BaseEstimator]:
    """The checked learner of each branch. Penalty weights come out by path."""
    learners = {}
    for path, children in hierarchy.children.items():
        choice = _choose(meta, path, inherit=False)
        if isinstance(choice, str | list | tuple):
            raise InputError(f"meta takes one learner for a branch, not {choice!r}. Only base takes several.")
        learner = _checked(Penalty(l1_ratio=1, positive=True) if choice is None else choice, family, seed)
        if _has_weights(learner):
            learner.weights = _weights(learner.weights, pd.Index(children), path).to_dict()
        learners[path] = learner
    return learners


def _portfolio(choice: ViewLearners, path: str, data: Data, family: Loss, seed: int) -> Portfolio:
    if isinstance(choice, str):
        if choice != "flexible":
            raise InputError(f"base must be a learner, a list of learners or 'flexible', not {choice!r}.")
        return Flexible(seed)
    given = choice if isinstance(choice, list | tuple) else [choice]
    if not given:
        raise InputError(f"base gives {path!r} an empty list. List at least one learner, such as Penalty().")
    learners = [_checked(Penalty() if learner is None else learner, family, seed) for learner in given]
    for learner in filter(_has_weights, learners):
        view = data.views[path]
        names = pd.RangeIndex(view.reader.n_features) if view.features is None else view.features
        learner.weights = _weights(learner.weights, names, path).to_numpy()
    return Listed(tuple(learners))


def _has_weights(learner: object) -> bool:
    return isinstance(learner, Penalty) and learner.weights is not None


def _choose(choice: BaseChoice, path: str, inherit: bool) -> ViewLearners:
    """By path, then for a view by the nearest branch above it, then by depth."""
    if not isinstance(choice, Mapping):
        return choice
    node = path
    while inherit and node not in choice and parent_of(node) != ROOT:
        node = parent_of(node)
    return choice.get(node, choice.get(depth_of(path), choice.get(ROOT) if inherit else None))


def _checked(learner: BaseEstimator, family: Loss, seed: int) -> BaseEstimator:
    """A copy of the learner, if it suits the family."""
    if isinstance(learner, Penalty):
        learner.check(family.name)
        return Penalty(**vars(learner))
    method = "predict_proba" if family == BINOMIAL else "predict"
    if not hasattr(learner, method) or is_classifier(learner) != (family == BINOMIAL):
        kind = "classifier with predict_proba" if family == BINOMIAL else "regressor"
        raise InputError(f"The learner {learner!r} is neither a mvdask.Penalty nor a scikit-learn {kind}.")
    return seeded(learner, seed)


def check_weighted(choice: BaseChoice) -> None:
    """Refuse a learner that cannot take sample weights."""
    if isinstance(choice, Mapping | list | tuple):
        for learner in choice.values() if isinstance(choice, Mapping) else choice:
            check_weighted(learner)
    elif hasattr(choice, "fit") and not has_fit_parameter(choice, "sample_weight"):
        raise InputError(f"The learner {choice!r} takes no sample_weight. Use another, or leave out the weights.")


def seeded(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    """A copy whose unset seeds take the model's, so that a rerun gives the same result."""
    unset = [name for name, value in estimator.get_params().items() if name.endswith("random_state") and value is None]
    return clone(estimator).set_params(**dict.fromkeys(unset, seed))


def _weights(given: ArrayLike | Mapping[str, float], names: pd.Index, path: str) -> pd.Series:
    if isinstance(given, Mapping | pd.Series):
        unknown = [name for name in dict(given) if name not in names]
        if unknown:
            raise InputError(
                f"The penalty weights name {some(unknown)}, which {path!r} does not have; it has {some(names)}. "
                "Give that node a learner of its own, as in {path: Penalty(weights=...)}."
            )
        return pd.Series(given, dtype=float).reindex(names, fill_value=1.0)
    values = np.asarray(given, float)
    if len(values) != len(names):
        raise InputError(f"{path!r} needs {len(names)} penalty weights, not {len(values)}.")
    return pd.Series(values, names)
