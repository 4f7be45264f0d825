"""Which features a solution on a working set has missed, and which to try next.

A feature's *score* is its gradient over its L1 penalty. A solution on some candidates is the solution on all features
if no other feature scores above 1; and the features that score highest are the best candidates for nearby lambdas.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from mvdask.glm.solvers.working_set.descent import strongest_pulls

LOWEST_SCORE = 0.5  # that makes a candidate
ROOM_FACTOR, SPARE_ROOM = 2, 500
PRODUCTS_AT_ONCE = 2**19
NO_FEATURES = np.zeros(0, np.int32)

Shortlist = tuple[np.ndarray, np.ndarray]  # features and their scores


@dataclass(frozen=True)
class Probe:
    """Solutions to screen: X' slopes, over each feature's weight, is its score."""

    slopes: np.ndarray
    weight_row: int
    room: int  # in the shortlist
    lowest_score: float


@dataclass(frozen=True)
class Survey:
    """What a pass found: against `slopes`, only these features score above `cutoff`."""

    features: np.ndarray
    scores: np.ndarray
    slopes: np.ndarray
    cutoff: float

    @staticmethod
    def of(probe: Probe, lists: Iterable[Shortlist]) -> "Survey":
        features, scores = best_of(lists, probe.room)
        cutoff = float(scores.min()) if len(scores) == probe.room else probe.lowest_score
        return Survey(features, scores, probe.slopes[-1].copy(), cutoff)


def room_for(n_selected: int) -> int:
    """More than were selected, so that the highest score of a missed feature is always on the list."""
    return ROOM_FACTOR * n_selected + SPARE_ROOM


def uncertain(slopes: np.ndarray, surveys: tuple[Survey, ...], reach: float) -> np.ndarray:
    """The rows of `slopes` against which a feature that no survey lists might score above 1.

    Write a row as sum(c_k s_k) + e, with the surveys' slopes s_k and c >= 0. Such a feature x then scores at most
    sum(c_k cutoff_k) + |x| |e|. Between two surveys of a path e is small, so most solutions need no pass of their own.
    """
    if not surveys:
        return np.arange(len(slopes))
    known = np.array([survey.slopes for survey in surveys], float)
    shares = np.maximum(np.linalg.lstsq(known.T, slopes.T)[0].T, 0)
    bounds = shares @ [survey.cutoff for survey in surveys] + reach * np.linalg.norm(slopes - shares @ known, axis=1)
    return np.flatnonzero(~(bounds <= 1))


def screen(
    blocks: Iterable[tuple[int, np.ndarray]], probes: list[Probe], weights: np.ndarray | None, positive: bool
) -> list[Shortlist]:
    """Each probe's highest scores. `blocks` are runs of features: the first one's number, and (rows, features)."""
    if not probes:
        return []
    slopes = np.vstack([probe.slopes for probe in probes])
    first = np.cumsum([0, *(len(probe.slopes) for probe in probes)])
    rooms, rows = np.array([probe.room for probe in probes]), [probe.weight_row for probe in probes]
    cutoffs = np.array([probe.lowest_score for probe in probes], np.float32)
    kept, found, count = [(NO_FEATURES, np.zeros(0, np.float32))] * len(probes), [], 0
    width = max(256, PRODUCTS_AT_ONCE // len(slopes))
    for start, block in blocks:
        for left in range(0, block.shape[1], width):
            part = block[:, left : left + width]
            scores = np.empty((len(probes), part.shape[1]), np.float32)
            strongest_pulls(slopes @ part, first, positive, scores)
            if weights is not None:
                own = weights[:, start + left : start + left + part.shape[1]]
                scores *= np.divide(1, own, out=np.zeros_like(own), where=own > 0).astype(np.float32)[rows]
            places = np.flatnonzero(scores > cutoffs[:, None])
            owners, columns = np.divmod(places.astype(np.int32), np.int32(part.shape[1]))
            found.append((owners, columns + np.int32(start + left), scores.ravel()[places]))
            if (count := count + len(places)) > 2 * rooms.sum():
                kept, found, count = _keep_best(kept, found, rooms), [], 0
                full = [scores.min() if len(scores) == room else 0 for (_, scores), room in zip(kept, rooms)]
                cutoffs = np.maximum(cutoffs, np.array(full, np.float32))
    return _keep_best(kept, found, rooms) if found else kept


def _keep_best(kept: list[Shortlist], found: Sequence[tuple[np.ndarray, ...]], rooms: np.ndarray) -> list[Shortlist]:
    owners, features, scores = map(np.concatenate, zip(*found))
    order = np.argsort(owners.astype(np.min_scalar_type(len(rooms))), kind="stable")
    shares = np.split(order, np.cumsum(np.bincount(owners, minlength=len(rooms)))[:-1])
    return [best_of([old, (features[new], scores[new])], room) for old, new, room in zip(kept, shares, rooms)]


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
    joined = np.concatenate([NO_FEATURES, *{id(features): features for features in sets}.values()], dtype=np.int32)
    joined.sort()
    return joined[np.r_[True, joined[1:] != joined[:-1]][: len(joined)]]
