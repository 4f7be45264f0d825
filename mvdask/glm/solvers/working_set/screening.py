"""KKT checks: which features a solution on a working set has missed, and which to try next.

A feature's *score* is its gradient over its L1 penalty. A solution on some candidates is the solution on all features
if no other feature scores above 1; and the features that score highest are the best candidates for nearby lambdas.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from mvdask.glm.shrinkage import Shrinkage
from mvdask.linalg.kernels import kernel

LOWEST_SCORE = 0.5  # that makes a candidate
ROOM_FACTOR = 2
SPARE_ROOM = 500
PRODUCTS_AT_ONCE = 2**19
NO_FEATURES = np.zeros(0, np.int32)

Shortlist = tuple[np.ndarray, np.ndarray]  # features and their scores


@dataclass(frozen=True)
class KktQuery:
    """Solutions to check in the next pass: X' slopes, over each feature's weight, is its score."""

    slopes: np.ndarray  # (solutions, rows)
    weight_row: int
    room: int  # in the shortlist
    lowest_score: float


@dataclass(frozen=True)
class KktCheck:
    """What a pass found: against `slopes`, only these features score above `cutoff`."""

    features: np.ndarray
    scores: np.ndarray
    slopes: np.ndarray  # (rows,)
    cutoff: float

    @staticmethod
    def of(query: KktQuery, lists: Iterable[Shortlist]) -> "KktCheck":
        features, scores = best_of(lists, query.room)
        cutoff = float(scores.min()) if len(scores) == query.room else query.lowest_score
        return KktCheck(features, scores, query.slopes[-1].copy(), cutoff)


def room_for(n_selected: int) -> int:
    """More than were selected, so that the highest score of a missed feature is always on the list."""
    return ROOM_FACTOR * n_selected + SPARE_ROOM


def uncertain(slopes: np.ndarray, checks: tuple[KktCheck, ...], largest_norm: float) -> np.ndarray:
    """The rows of `slopes` against which a feature that no check lists might score above 1.

    Write a row as sum(c_k s_k) + e, with the checks' slopes s_k and c >= 0. Such a feature x then scores at most
    sum(c_k cutoff_k) + |x| |e|. Between two checks of a path e is small, so most solutions need no pass of their own.
    """
    if not checks:
        return np.arange(len(slopes))
    known = np.array([check.slopes for check in checks], float)
    gram = known @ known.T
    gram.flat[:: len(gram) + 1] += 1e-12 * gram.trace() + 1e-300  # any shares will do, so equal checks do no harm
    shares = np.maximum(np.linalg.solve(gram, known @ slopes.T).T, 0)
    residuals = slopes - shares @ known
    errors = np.sqrt(np.vecdot(residuals, residuals))
    bounds = shares @ [check.cutoff for check in checks] + largest_norm * errors
    return np.flatnonzero(~(bounds <= 1))


def screen(blocks: Iterable[tuple[int, np.ndarray]], queries: list[KktQuery], shrinkage: Shrinkage) -> list[Shortlist]:
    """Each query's highest scores. `blocks` are runs of features: the first one's number, and (rows, features)."""
    if not queries:
        return []
    slopes = np.vstack([query.slopes for query in queries])
    first_rows = np.cumsum([0, *(len(query.slopes) for query in queries)])
    weight_rows = [query.weight_row for query in queries]
    shortlists = _Shortlists(queries)
    width = max(256, PRODUCTS_AT_ONCE // len(slopes))
    for start, block in blocks:
        for left in range(0, block.shape[1], width):
            part = block[:, left : left + width]
            scores = _largest_gradients(slopes @ part, first_rows, shrinkage.positive)
            if shrinkage.weights is not None:
                own = shrinkage.weights[:, start + left : start + left + part.shape[1]]
                scores *= np.divide(1, own, out=np.zeros_like(own), where=own > 0).astype(np.float32)[weight_rows]
            shortlists.offer(start + left, scores)
    return shortlists.best()


class _Shortlists:
    """The highest scores so far of several queries. Offers pile up, and are sorted only now and then."""

    def __init__(self, queries: list[KktQuery]) -> None:
        self._rooms = np.array([query.room for query in queries])
        self._cutoffs = np.array([query.lowest_score for query in queries], np.float32)
        self._kept: list[Shortlist] = [(NO_FEATURES, np.zeros(0, np.float32))] * len(queries)
        self._offers: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._n_offered = 0

    def offer(self, first_feature: int, scores: np.ndarray) -> None:
        """`scores` has shape (queries, a run of features)."""
        places = np.flatnonzero(scores > self._cutoffs[:, None])
        queries, columns = np.divmod(places.astype(np.int32), np.int32(scores.shape[1]))
        self._offers.append((queries, columns + np.int32(first_feature), scores.ravel()[places]))
        self._n_offered += len(places)
        if self._n_offered > 2 * self._rooms.sum():
            lowest = [kept.min() if len(kept) == room else 0 for (_, kept), room in zip(self.best(), self._rooms)]
            self._cutoffs = np.maximum(self._cutoffs, np.array(lowest, np.float32))

    def best(self) -> list[Shortlist]:
        if self._offers:
            queries, features, scores = map(np.concatenate, zip(*self._offers))
            order = np.argsort(queries.astype(np.min_scalar_type(len(self._rooms))), kind="stable")
            shares = np.split(order, np.cumsum(np.bincount(queries, minlength=len(self._rooms)))[:-1])
            self._kept = [
                best_of([old, (features[new], scores[new])], room)
                for old, new, room in zip(self._kept, shares, self._rooms)
            ]
            self._offers = []
            self._n_offered = 0
        return self._kept


@kernel
def _largest_gradients(gradients: np.ndarray, first_rows: np.ndarray, positive: bool) -> np.ndarray:
    """Row j is each feature's steepest descent over rows first_rows[j] to first_rows[j + 1] of `gradients`."""
    largest = np.zeros((len(first_rows) - 1, gradients.shape[1]), np.float32)
    for j in range(len(largest)):
        best = largest[j]
        for row in range(first_rows[j], first_rows[j + 1]):
            gradient = gradients[row]
            for i in range(len(best)):
                descent = -gradient[i] if positive else abs(gradient[i])
                best[i] = descent if descent > best[i] else best[i]
    return largest


def best_of(lists: Iterable[Shortlist], room: int) -> Shortlist:
    """Merge shortlists given in the features' order. Ties go to the earlier feature, however the view was split."""
    features, scores = map(np.concatenate, zip(*lists))
    if len(scores) <= room:
        return features, scores
    cutoff = np.partition(scores, -room)[-room]
    chosen = scores > cutoff
    chosen[np.flatnonzero(scores == cutoff)[: room - np.count_nonzero(chosen)]] = True
    return features[chosen], scores[chosen]


def union(sets: Iterable[np.ndarray]) -> np.ndarray:
    """The sorted features that are in any of the sets."""
    distinct: Sequence[np.ndarray] = list({id(features): features for features in sets}.values())
    joined = np.concatenate([NO_FEATURES, *distinct], dtype=np.int32)
    joined.sort()
    is_first = np.ones(len(joined), bool)
    is_first[1:] = joined[1:] != joined[:-1]
    return joined[is_first]
