"""Questions that a small sample of each view's features can answer."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from mvdask.cohort.hierarchy import ROOT
from mvdask.cohort.views import AnyReader, Data
from mvdask.engine.readers import members
from mvdask.linalg.likeness import level_effect_p
from mvdask.linalg.ranges import sample_features
from mvdask.runtime.graph import Graph

T = TypeVar("T")
MOST_INSPECTED = 4
MOST_ROWS = 2**19  # In all the inspected views together, so a very large cohort has fewer of them.
NARROW = 8  # Views with fewer features are inspected side by side, as one.
SIGNIFICANT = 1e-6


def read_sample(reader: AnyReader, features: np.ndarray | None = None) -> np.ndarray:
    """The (subjects, sampled features) block, with NaN for subjects who lack the view."""
    features = sample_features(reader.n_features) if features is None else features
    return reader.read(np.arange(len(reader.present)), features)


def for_each_view(function: Callable[..., T], readers: Sequence[AnyReader], *args: object) -> list[T]:
    """Call `function(reader, *args)` where the values are: here for arrays, and on the workers for stores."""
    if all(isinstance(member.matrix, np.ndarray) for reader in readers for member in members(reader)):
        return [function(reader, *args) for reader in readers]
    graph = Graph()
    shared = [graph.share(arg) for arg in args]
    return graph.compute([graph.add(function, graph.share(reader), *shared) for reader in readers])


def inspected(data: Data) -> list[AnyReader]:
    """The few views that say most about who is who: those that most subjects have, and then the widest."""
    readers = [data.views[path].reader for path in sorted(data.views)]
    wide = [reader for reader in readers if reader.n_features >= NARROW]
    wide.sort(key=lambda reader: (-reader.present.mean().round(1), -reader.n_features))
    narrow = [reader.path for reader in readers if reader.n_features < NARROW]
    count = min(MOST_INSPECTED, max(1, MOST_ROWS // len(data.subjects)))
    return [*wide[:count], *([data.only(narrow).joined(ROOT)] if narrow else [])]


def level_effects(data: Data, variables: list[np.ndarray]) -> np.ndarray:
    """For each variable, given as level numbers, the p-value of `level_effect_p` in the view that shows it most."""
    if not variables:
        return np.zeros(0)
    return np.min(for_each_view(_level_effects, inspected(data), variables), axis=0)


def _level_effects(reader: AnyReader, variables: list[np.ndarray]) -> list[float]:
    block = read_sample(reader)
    return [level_effect_p(block, np.where(reader.present, levels, -1)) for levels in variables]
