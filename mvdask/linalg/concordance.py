"""The concordance index: the share of comparable pairs in which the subject whose event came first scores higher.

A pair is comparable if one has an event while the other is at risk: entered before that time, and either followed
beyond it or censored at it. Tied scores count half. All pairs are counted in O(n log n).
"""

from dataclasses import dataclass

import numpy as np

from mvdask.linalg.kernels import kernel

DECIMALS = 10  # Scores that agree to so many are tied.


def concordance(
    time: np.ndarray,
    event: np.ndarray,
    score: np.ndarray,
    entry: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> float:
    """Harrell's C, for vectors of shape (subjects,). It is NaN if no pair is comparable."""
    weights = np.ones(len(time)) if weights is None else weights
    concordant, comparable = Pairs.of(time, event, score, entry).as_earlier(weights) @ weights
    return float(concordant / comparable) if comparable > 0 else np.nan


@dataclass(frozen=True)
class Pairs:
    """Subjects as whole numbers that order them. A subject is at risk at each event between their entry and exit."""

    event: np.ndarray
    exit: np.ndarray
    entry: np.ndarray | None
    level: np.ndarray  # The rank of the score.

    @staticmethod
    def of(time: np.ndarray, event: np.ndarray, score: np.ndarray, entry: np.ndarray | None = None) -> "Pairs":
        event = np.asarray(event, bool)
        n = len(time)
        ranks = np.unique(time if entry is None else np.concatenate([time, entry]), return_inverse=True)[1]
        level = np.unique(np.round(score, DECIMALS), return_inverse=True)[1]
        # At one and the same time, events come before censoring and before entry.
        return Pairs(event, 2 * ranks[:n] + ~event, None if entry is None else 2 * ranks[n:] + 1, level)

    def as_earlier(self, weights: np.ndarray) -> np.ndarray:
        """(2, subjects): the weight of those whom each subject's event concords with, and of all comparable with it."""
        events = (self.exit[self.event], self.level[self.event])
        found = _later(*events, self.exit, self.level, weights)
        if self.entry is not None:
            found = _less(found, _later(*events, self.entry, self.level, weights))
        counts = np.zeros((2, len(weights)))
        counts[:, self.event] = found
        return counts

    def as_later(self, weights: np.ndarray) -> np.ndarray:
        """(2, subjects): the weight of the earlier events that concord with each subject, and of all comparable."""
        reversed_level = self.level.max() - self.level
        events = (-self.exit[self.event], reversed_level[self.event], weights[self.event])
        counts = _later(-self.exit, reversed_level, *events)
        return counts if self.entry is None else _less(counts, _later(-self.entry, reversed_level, *events))


def _less(counts: np.ndarray, part: np.ndarray) -> np.ndarray:
    """The difference, in which what is only rounding is zero."""
    difference = counts - part
    return np.where(difference > 1e-12 * counts, difference, 0)


def _later(
    keys: np.ndarray, levels: np.ndarray, other_keys: np.ndarray, other_levels: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """(2, len(keys)): the weight of the others with a greater key and a lower level, and of all with a greater key."""
    own = np.argsort(-keys)
    others = np.argsort(-other_keys)
    size = 1 + max(levels.max(initial=0), other_levels.max(initial=0))
    counts = np.empty((2, len(keys)))
    counts[:, own] = _sweep(
        keys[own], levels[own], other_keys[others], other_levels[others], weights[others].astype(float), size
    )
    return counts


@kernel
def _sweep(
    keys: np.ndarray,
    levels: np.ndarray,
    other_keys: np.ndarray,
    other_levels: np.ndarray,
    weights: np.ndarray,
    size: int,
) -> np.ndarray:
    """`_later`, (2, m), for falling keys, (m,) and (n,). A Fenwick tree adds up the weights below a level."""
    tree = np.zeros(size + 1)
    at_level = np.zeros(size)
    counts = np.empty((2, len(keys)))
    total = 0.0
    added = 0
    for place in range(len(keys)):
        while added < len(other_keys) and other_keys[added] > keys[place]:
            total += weights[added]
            at_level[other_levels[added]] += weights[added]
            node = other_levels[added] + 1
            while node <= size:
                tree[node] += weights[added]
                node += node & -node
            added += 1
        below = at_level[levels[place]] / 2
        node = levels[place]
        while node > 0:
            below += tree[node]
            node -= node & -node
        counts[0, place] = below
        counts[1, place] = total
    return counts
