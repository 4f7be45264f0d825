"""What is ordinary for a view, and which rows are grossly off on most of its features.

A failed scan, or a table in other units, is off nearly everywhere. So a small sample of the features shows it, and
the cost does not grow with the view's width.
"""

from dataclasses import dataclass, replace

import numpy as np

from mvdask.linalg.kernels import kernel, read_only
from mvdask.linalg.quantiles import sorted_quantiles

SAMPLE_SIZE = 64
STRIP = 4096  # Neighbouring features are stored together, so a sample from two strips costs two chunks of a store.
FEWEST_ROWS = 10
MOST_ROWS = 1000
FEWEST_FEATURES = 5  # With fewer, being off on most of them is an extreme value and no sign of a failed scan.
REACH = 6.0  # A cell is off when it lies this many spreads from the centre.
RARE = 0.25  # What this share of the rows, or of one class, have in common is no accident.
DECILE = 1.2816  # The distance from a normal distribution's median to its last decile, in standard deviations.
SHRUNK = 5  # A cohort whose values are this many times smaller is in other units.


@dataclass(frozen=True)
class Ranges:
    """Where the ordinary values of a view's sampled features lie. Every array has the shape (sampled features,).

    Attributes
    ----------
    centre
        The middle of each feature; NaN for one that hardly varies or was seldom observed, and so is not judged.
    below, above
        The spread on each side of the centre. For a normal distribution both are its standard deviation.
    positive
        Whether all values were above zero. Such a feature is judged by ratios, which suits skewed measurements.
    zero_is_off
        Whether exact zeros are so rare that a row full of them is blank.
    """

    centre: np.ndarray
    below: np.ndarray
    above: np.ndarray
    positive: np.ndarray
    zero_is_off: bool

    @property
    def is_wide(self) -> bool:
        """Whether enough features are judged to call a row that is off a failed scan."""
        return bool(np.count_nonzero(~np.isnan(self.centre)) >= FEWEST_FEATURES)

    def _bounds(self, reach: float) -> np.ndarray:
        """The lowest and the highest ordinary value of each feature, as (2, sampled features)."""
        centre, below, above, positive = map(read_only, (self.centre, self.below, self.above, self.positive))
        return _bounds(centre, below, above, positive, reach)

    def off(self, block: np.ndarray, reach: float = REACH) -> np.ndarray:
        """Which rows of a (rows, sampled features) block are off on most of their observed features."""
        fewest = FEWEST_FEATURES if self.is_wide else 1
        return _off_rows(_cells(block), self._bounds(reach), self.zero_is_off, fewest)

    def failed(self, block: np.ndarray) -> np.ndarray:
        """Which rows of a (rows, sampled features) block are failed scans."""
        return self.off(block) if self.is_wide else np.zeros(len(block), bool)

    def shrunk(self, block: np.ndarray) -> bool:
        """Whether a cohort's rows are on a far smaller scale, which `off` misses where zero is an ordinary value.

        On most features they then huddle around zero, beyond the training deciles.
        """
        block = block if len(block) <= MOST_ROWS else block[evenly_spaced(len(block), MOST_ROWS)]
        own_first = self.centre - DECILE * self.below
        own_last = self.centre + DECILE * self.above
        if not _may_huddle(_cells(block), (own_last - own_first) / SHRUNK):  # this spares nearly every cohort a sort
            return False
        first, last = sorted_quantiles(np.sort(block, axis=0), [0.1, 0.9])
        huddled = (first < last) & (SHRUNK * np.maximum(-first, last) < own_last - own_first)
        beyond = (last < own_first) | (first > own_last)
        return bool(2 * np.count_nonzero(huddled & beyond) > np.count_nonzero(~np.isnan(self.centre + first)))


def _cells(block: np.ndarray) -> np.ndarray:
    return read_only(np.ascontiguousarray(block))


@kernel
def _bounds(centre: np.ndarray, below: np.ndarray, above: np.ndarray, positive: np.ndarray, reach: float) -> np.ndarray:
    """All inputs have shape (features,), and the result (2, features). It is NaN where a feature is not judged."""
    bounds = np.empty((2, len(centre)))
    for j in range(len(centre)):
        bounds[0, j] = centre[j] - reach * below[j]
        bounds[1, j] = centre[j] + reach * above[j]
        if positive[j]:
            lowest = centre[j] * (1 - DECILE * below[j] / centre[j]) ** (reach / DECILE)
            bounds[0, j] = lowest if lowest > bounds[0, j] else bounds[0, j]
            bounds[1, j] = centre[j] * (1 + DECILE * above[j] / centre[j]) ** (reach / DECILE)
    return bounds


@kernel
def _off_rows(block: np.ndarray, bounds: np.ndarray, zero_is_off: bool, fewest: int) -> np.ndarray:
    """Shapes: `block` (rows, features); `bounds` (2, features); the result (rows,)."""
    low = bounds[0]
    high = bounds[1]
    found = np.empty(len(block), np.bool_)
    for i in range(len(block)):
        row = block[i]
        n_observed = 0
        n_outside = 0
        for j in range(len(row)):
            # An infinity is an error, which whoever reads it reports.
            is_observed = (abs(row[j]) < np.inf) & (low[j] == low[j])
            n_observed += is_observed
            n_outside += is_observed & ((row[j] < low[j]) | (row[j] > high[j]) | (zero_is_off & (row[j] == 0)))
        found[i] = (2 * n_outside > n_observed) & (n_observed >= fewest)
    return found


@kernel
def _may_huddle(block: np.ndarray, limits: np.ndarray) -> bool:
    """Whether the deciles of any feature of `block`, (rows, features), could lie within its limit of zero."""
    n_within = np.zeros(len(limits), np.int32)
    n_beyond = np.zeros(len(limits), np.int32)
    for i in range(len(block)):
        for j in range(len(limits)):
            n_within[j] += abs(block[i, j]) < limits[j]
            n_beyond[j] += abs(block[i, j]) >= limits[j]
    for j in range(len(limits)):
        # Deciles within the limit leave at most a fifth of the values beyond it, and one more at each end.
        if limits[j] > 0 and n_within[j] + n_beyond[j] > 0 and 5 * (n_beyond[j] - 2) <= n_within[j] + n_beyond[j]:
            return True
    return False


def sample_features(n_features: int) -> np.ndarray:
    """The sorted positions of the features that stand for a view of this width."""
    candidates = np.arange(n_features) if n_features <= 2 * STRIP else _two_strips(n_features)
    if len(candidates) <= SAMPLE_SIZE:
        return candidates
    # An even step could fall in with the layout, and take the same measure of every region.
    return np.sort(np.random.default_rng(0).choice(candidates, SAMPLE_SIZE, replace=False))


def _two_strips(n_features: int) -> np.ndarray:
    starts = [n_features * third // 3 // STRIP * STRIP for third in (1, 2)]
    return np.unique([np.arange(start, start + STRIP).clip(max=n_features - 1) for start in starts])


def evenly_spaced(count: int, most: int) -> np.ndarray:
    """The positions of at most `most` out of `count` items."""
    return np.arange(count) if count <= most else np.arange(most) * count // most


def learn_ranges(block: np.ndarray, classes: np.ndarray | None = None) -> Ranges:
    """Learn what is ordinary from training rows, up to a tenth of which may be off themselves.

    Parameters
    ----------
    block : (rows, sampled features)
        NaN marks an empty cell.
    classes : (rows,), optional
        Each row's class. Where much of a class is off, that is the disease, and the ranges widen to take it in.
    """
    ranges = _from_deciles(block[evenly_spaced(len(block), MOST_ROWS)], FEWEST_ROWS)
    if classes is None:
        return ranges
    off = ranges.off(block)
    for label in np.unique(classes[off]):
        rows = np.flatnonzero(classes == label)
        if off[rows].sum() >= max(3, RARE * len(rows)):
            ranges = _widened(ranges, _from_deciles(block[rows[evenly_spaced(len(rows), MOST_ROWS)]], 3))
    return ranges


def _from_deciles(block: np.ndarray, fewest_rows: int) -> Ranges:
    block = np.where(np.isfinite(block), block, np.nan).astype(float)
    is_zero = block == 0
    observed = ~np.isnan(block)
    mostly_nonzero = 2 * is_zero.sum(axis=0) < observed.sum(axis=0)
    blank = 2 * (is_zero & mostly_nonzero).sum(axis=1) > (observed & mostly_nonzero).sum(axis=1)
    if blank.sum() < RARE * len(block):
        block = block[~blank]
    first, lower_middle, upper_middle, last = sorted_quantiles(np.sort(block, axis=0), [0.1, 0.4, 0.6, 0.9])
    judged = (last - first > 1e-6 * np.abs(last)) & ((~np.isnan(block)).sum(axis=0) >= fewest_rows)
    centre = np.where(judged, (lower_middle + upper_middle) / 2, np.nan)  # A median would be one subject's value.
    below = (centre - first) / DECILE
    above = (last - centre) / DECILE
    n_zeros = np.count_nonzero(block[:, judged] == 0)
    return Ranges(
        centre=centre,
        below=np.where(below > 0, below, above),
        above=np.where(above > 0, above, below),
        positive=np.count_nonzero(block <= 0, axis=0) == 0,
        zero_is_off=bool(judged.sum() >= FEWEST_FEATURES and n_zeros <= 0.01 * len(block) * judged.sum()),
    )


def _widened(ranges: Ranges, other: Ranges) -> Ranges:
    """Ranges about the same centre that reach over the deciles of both."""
    shift = (other.centre - ranges.centre) / DECILE
    return replace(
        ranges,
        centre=np.where(np.isnan(other.centre), np.nan, ranges.centre),
        below=np.maximum(ranges.below, other.below - shift),
        above=np.maximum(ranges.above, other.above + shift),
        positive=ranges.positive & other.positive,
        zero_is_off=ranges.zero_is_off and other.zero_is_off,
    )
