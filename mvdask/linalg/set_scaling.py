"""Scale the same features by many training sets at once.

On an *ordinary* feature, with no empty cell, heavy tail or value past the limit, every set's scaling is a shift and a
factor. So one rough scaling U serves them all, and each set needs only its own moments of U.
"""

import numpy as np

from mvdask.linalg.kernels import kernel, read_only, subroutine
from mvdask.linalg.learn_scaling import FLOAT32_NOISE, LIMIT, MOST_KURTOSIS, RESIDUE
from mvdask.linalg.moments import Moments
from mvdask.linalg.scaling import Standardize

RUN = 256  # features whose sums stay in the first-level cache
MARGIN = 0.99  # of each limit, so that float32 cannot make a feature seem ordinary
LARGEST_VALUE = 1e4  # of U; float32 sums of its powers would lose the other rows
MOST_SHIFT = 3.0  # of a set's mean from U's centre, in the set's standard deviations; more would cancel digits


class SetScaling:
    """Learns from bands of rows. A set's scaled view is then (U - U's mean on the set) * the set's factors."""

    def __init__(self, first_band: np.ndarray, n_sets: int, standardize: Standardize) -> None:
        with np.errstate(all="ignore"):
            moments = Moments([first_band], first_band.shape[1])
            self._centre = moments.mean
            self._unit = np.sqrt(moments.variance)
            # What may be only rounding is for the exact scaling to judge.
            is_faint = ~(self._unit > 20 * np.maximum(FLOAT32_NOISE * np.abs(self._centre), RESIDUE))
            self._gain = np.where(is_faint, np.nan, 1 / self._unit)
        self._standardize = standardize
        self._extremes = np.zeros((2, len(self._centre)), np.float32)
        self._powers = np.zeros((4, n_sets, len(self._centre)), np.float32)

    def rough(self, band: np.ndarray) -> np.ndarray:
        """U for a band of shape (rows, features). It is 0 in any cell that keeps its feature from being ordinary."""
        values = np.empty(band.shape, np.float32)
        _scale_roughly(read_only(band), self._centre, self._gain, values, self._extremes)
        return values

    def learn(self, rough: np.ndarray, shares: np.ndarray) -> None:
        """Take in a band of U. `shares`, of shape (sets, rows), is each row's share of each set's training weight."""
        # Most rows have the same share, so a set's sums are everyone's, corrected for the few rows that differ.
        largest = shares.max(axis=1)
        usual = np.where(2 * np.count_nonzero(shares == largest[:, None], axis=1) > len(rough), largest, 0)
        _add_powers(rough, usual, shares - usual[:, None], self._powers)

    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """A mask of the features that are ordinary in every set, and the factors, (sets, features); 0 for others."""
        factors = np.empty(self._powers.shape[1:], np.float32)
        ordinary = np.isfinite(self._extremes[1])
        _judge(self._powers, self._extremes, self._standardize == "robust", factors, ordinary)
        if not self._standardize:
            ordinary &= (self._unit > 1e-8) & (self._unit < 1e8)  # float32 must hold the squares
            factors[:] = np.where(ordinary, self._unit, 0)
        factors[:, ~ordinary] = 0
        return ordinary, factors


@kernel
def _scale_roughly(
    band: np.ndarray, centre: np.ndarray, gain: np.ndarray, values: np.ndarray, extremes: np.ndarray
) -> None:
    """Shapes: `band` and `values` (rows, features); `extremes` (2, features), whose highest marks a bad cell as inf."""
    lowest = extremes[0]
    highest = extremes[1]
    for i in range(len(band)):
        row = band[i]
        target = values[i]
        for j in range(len(centre)):
            u = np.float32((row[j] - centre[j]) * gain[j])
            is_usable = abs(u) < LARGEST_VALUE
            target[j] = u if is_usable else np.float32(0)
            top = u if is_usable else np.float32(np.inf)
            lowest[j] = u if u < lowest[j] else lowest[j]
            highest[j] = top if top > highest[j] else highest[j]


@kernel
def _add_powers(rough: np.ndarray, usual: np.ndarray, differences: np.ndarray, powers: np.ndarray) -> None:
    """powers[k] += (usual + differences) @ rough ** (k + 1), for `usual` (sets,) and `differences` (sets, rows)."""
    everyones = np.empty(4 * RUN)
    own = np.empty(4 * RUN)
    ones = np.ones(len(rough), np.float32)
    for left in range(0, rough.shape[1], RUN):
        width = min(RUN, rough.shape[1] - left)
        for j in range(4 * RUN):
            everyones[j] = 0
        _add_rows(rough, left, width, ones, everyones)
        for s in range(len(usual)):
            for j in range(4 * RUN):
                own[j] = usual[s] * everyones[j]
            _add_rows(rough, left, width, differences[s], own)
            for k in range(4):
                target = powers[k, s, left : left + width]
                source = own[k * RUN : k * RUN + width]
                for j in range(width):
                    target[j] += source[j]


@subroutine
def _add_rows(rough: np.ndarray, left: int, width: int, weights: np.ndarray, sums: np.ndarray) -> None:
    """Add a run of features' weighted powers. In one flat array the compiler sees that the four sums do not overlap."""
    for i in range(len(rough)):
        weight = np.float64(weights[i])
        if weight:
            row = rough[i, left : left + width]
            for j in range(width):
                value = np.float64(row[j])
                weighted = weight * value
                sums[j] += weighted
                sums[RUN + j] += weighted * value
                sums[2 * RUN + j] += weighted * (value * value)
                sums[3 * RUN + j] += weighted * value * (value * value)


@kernel
def _judge(
    powers: np.ndarray, extremes: np.ndarray, is_robust: bool, factors: np.ndarray, ordinary: np.ndarray
) -> None:
    """Fill `factors`, (sets, features), and clear `ordinary` where a set objects."""
    for s in range(len(factors)):
        first = powers[0, s]
        second = powers[1, s]
        third = powers[2, s]
        fourth = powers[3, s]
        for j in range(len(ordinary)):
            mean = first[j]
            variance = second[j] - mean * mean
            central = fourth[j] + mean * (mean * (6 * second[j] - 3 * mean * mean) - 4 * third[j])
            farthest = max(extremes[1, j] - mean, mean - extremes[0, j])
            is_light = central <= MARGIN * MOST_KURTOSIS * variance * variance
            is_within = farthest * farthest <= MARGIN * LIMIT**2 * variance
            is_resolved = (variance > 1e-2) & (mean * mean <= MOST_SHIFT**2 * variance)
            ordinary[j] &= is_resolved & ((is_light & is_within) | (not is_robust))
            factors[s, j] = np.float32(1) / np.sqrt(variance)
