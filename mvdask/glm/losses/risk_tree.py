"""The sums of `risk_sets.py` with each row's factor exp(eta), for risks so unequal that running sums would lose some.

Event time k is leaf m + k of a segment tree, and node j lies under j // 2. A few nodes cover each row's times. A node's
*peak* is the highest eta of the rows at it or above it, and its sum is kept in units of exp(peak). So nothing
overflows, and nothing is subtracted. Shapes use n rows and m times.
"""

import numpy as np

from mvdask.glm.losses.risk_sets import RiskSets
from mvdask.linalg.kernels import subroutine

NO_PEAK = -1e300
MOST_NODES = 64  # that cover one row


@subroutine
def find_peaks(sets: RiskSets, eta: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of shape (2 m,), over the rows that have a weight."""
    peaks = np.full(2 * len(sets.stop_counts), NO_PEAK)
    nodes = np.empty(MOST_NODES, np.int64)
    for i in range(len(eta)):
        if weights[i] > 0:
            for node in _cover(sets, i, nodes):
                peaks[node] = max(peaks[node], eta[i])
    for node in range(2, len(peaks)):
        peaks[node] = max(peaks[node], peaks[node // 2])
    return peaks


@subroutine
def tree_sums_at_risk(sets: RiskSets, eta: np.ndarray, peaks: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each time, (m,), the sum over its risk set of `values`, (n,), times exp(eta - the time's peak)."""
    tree = np.zeros(len(peaks))
    nodes = np.empty(MOST_NODES, np.int64)
    for i in range(len(eta)):
        for node in _cover(sets, i, nodes):
            tree[node] += values[i] * _ratio(eta[i], peaks[node])
    for node in range(2, len(tree)):
        tree[node] += tree[node // 2] * _ratio(peaks[node // 2], peaks[node])
    return tree[len(tree) // 2 :]


@subroutine
def tree_sums_over_follow_up(
    sets: RiskSets, eta: np.ndarray, peaks: np.ndarray, values: np.ndarray, sums: np.ndarray
) -> None:
    """Fill in each row's sum, (n,), over its times of `values`, (m,), times exp(eta - the time's peak)."""
    m = len(values)
    tree = np.zeros(2 * m)
    for k in range(m):
        tree[m + k] = values[k]
    for node in range(2 * m - 1, 1, -1):
        tree[node // 2] += tree[node] * _ratio(peaks[node // 2], peaks[node])
    nodes = np.empty(MOST_NODES, np.int64)
    for i in range(len(eta)):
        sums[i] = 0.0
        for node in _cover(sets, i, nodes):
            sums[i] += tree[node] * _ratio(eta[i], peaks[node])


@subroutine
def _ratio(eta: float, peak: float) -> float:
    """Only a row without weight can lie above a peak."""
    return np.exp(min(eta - peak, 0.0))


@subroutine
def _cover(sets: RiskSets, row: int, room: np.ndarray) -> np.ndarray:
    """The nodes that cover a row's times, as a part of `room`."""
    m = len(sets.stop_counts)
    left = m + (np.int64(sets.first[row]) if len(sets.first) else 0)
    right = m + np.int64(sets.stop[row])
    count = 0
    while left < right:
        if left % 2:
            room[count] = left
            count += 1
        if right % 2:
            room[count] = right - 1
            count += 1
        left = (left + 1) // 2
        right //= 2
    return room[:count]
