"""Sums over the rows that are at risk at each event time, and the adjoint: sums over the times of each row.

Shapes use n rows and m distinct event times, numbered in rising order. Row i is at risk at time k if
first[i] <= k < stop[i]. Running sums give either kind in linear time. With delayed entry they are differences.
"""

from typing import NamedTuple

import numpy as np

from mvdask.glm.target import Target
from mvdask.linalg.kernels import kernel, subroutine


class RiskSets(NamedTuple):
    """Vectors of uint32. Without delayed entry, the last three are empty."""

    events: np.ndarray  # the rows whose event was seen
    is_event: np.ndarray  # (n,)
    stop: np.ndarray  # (n,)
    by_stop: np.ndarray  # the rows that are ever at risk, by falling `stop`
    stop_counts: np.ndarray  # (m,) how many of those have stop > k
    first: np.ndarray  # (n,)
    by_first: np.ndarray  # the same rows, by falling `first`, but for those at risk from the start
    first_counts: np.ndarray  # (m,) how many of those have first > k

    @staticmethod
    def of(target: Target) -> "RiskSets":
        assert target.time is not None
        events = np.flatnonzero(target.y)
        times = np.unique(target.time[events])
        stop = np.searchsorted(times, target.time, side="right")
        first = np.zeros_like(stop) if target.entry is None else np.searchsorted(times, target.entry, side="right")
        is_at_risk = first < stop
        exits = _falling(stop * is_at_risk, len(times))
        entries = _falling(first * is_at_risk, len(times)) if first.any() else (np.zeros(0),) * 3
        return RiskSets(*(part.astype(np.uint32) for part in (events, target.y, *exits, *entries)))

    def packed(self) -> np.ndarray:
        """Where each part starts, and then the parts, in the bytes of the one float64 vector that a loss is given."""
        bounds = np.cumsum([len(self) + 1, *map(len, self)])
        padding = np.zeros(bounds[-1] % 2)
        return np.concatenate([bounds, *self, padding], dtype=np.uint32, casting="unsafe").view(float)


def _falling(places: np.ndarray, n_times: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The places; the rows whose place is above 0, by falling place; and how many are above each of 0 to m - 1."""
    order = np.argsort(-places, kind="stable")[: np.count_nonzero(places)]
    above = len(places) - np.cumsum(np.bincount(places, minlength=n_times))
    return places, order, above[:n_times]


@subroutine
def unpacked(packed: np.ndarray) -> RiskSets:
    words = packed.view(np.uint32)
    return RiskSets(
        words[words[0] : words[1]],
        words[words[1] : words[2]],
        words[words[2] : words[3]],
        words[words[3] : words[4]],
        words[words[4] : words[5]],
        words[words[5] : words[6]],
        words[words[6] : words[7]],
        words[words[7] : words[8]],
    )


@subroutine
def event_totals(sets: RiskSets, weights: np.ndarray) -> np.ndarray:
    """The weight of the events at each time, (m,), from the rows' `weights`, (n,)."""
    totals = np.zeros(len(sets.stop_counts))
    for i in sets.events:
        totals[sets.stop[i] - 1] += weights[i]
    return totals


@subroutine
def sums_at_risk(sets: RiskSets, values: np.ndarray, room: np.ndarray) -> tuple[np.ndarray, float]:
    """For each time, (m,), the sum of `values`, (n,), over its risk set; and the sum over all who enter late.

    `room`, (n,), is overwritten.
    """
    sums = np.zeros(len(sets.stop_counts))
    _add_running_sums(sets.by_stop, sets.stop_counts, values, 1.0, room, sums)
    if not len(sets.by_first):
        return sums, 0.0
    return sums, _add_running_sums(sets.by_first, sets.first_counts, values, -1.0, room, sums)


@subroutine
def sums_of_few(sets: RiskSets, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The first result of `sums_at_risk`, where only these rows have `values`."""
    sums = np.zeros(len(sets.stop_counts) + 1)
    for j, i in enumerate(rows):
        sums[sets.stop[i]] += values[j]
        if len(sets.first):
            sums[sets.first[i]] -= values[j]
    total = 0.0
    for k in range(len(sums) - 1, 0, -1):
        total += sums[k]
        sums[k] = total
    return sums[1:]


@kernel
def sums_over_follow_up(sets: RiskSets, values: np.ndarray, sums: np.ndarray) -> None:
    """Fill in each row's sum, (n,), of `values`, (m,), over the times at which it is at risk."""
    m = len(values)
    running = np.zeros(m + 1)
    total = 0.0
    for k in range(m):
        total += values[k]
        running[k + 1] = total
    for i in range(len(sets.stop)):
        sums[i] = running[sets.stop[i]]
    for i in range(len(sets.first)):
        sums[i] -= running[sets.first[i]]


@subroutine
def _add_running_sums(
    order: np.ndarray, counts: np.ndarray, values: np.ndarray, sign: float, running: np.ndarray, sums: np.ndarray
) -> float:
    """Add `sign` times the sum of the first counts[k] values in `order` to sums[k]. Returns the sum of them all."""
    total = 0.0
    for j in range(len(order)):
        total += values[order[j]]
        running[j] = total
    for k in range(len(counts)):
        if counts[k]:
            sums[k] += sign * running[counts[k] - 1]
    return total
