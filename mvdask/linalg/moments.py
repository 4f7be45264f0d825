"""Each feature's mean, variance, kurtosis and range, from one pass over bands of rows."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from mvdask.linalg.kernels import kernel, read_only, subroutine

# The rows of `Moments.sums`: the total weight, the first four powers, the extremes, and what they are taken about.
_WEIGHT, _FIRST, _SECOND, _THIRD, _FOURTH, _LOWEST, _HIGHEST, _PIVOT = range(8)
_STRIP = 512  # features whose sums stay in the first-level cache


class Moments:
    """Sums for each feature, taken about its first observed value so that a constant gives exactly 0."""

    def __init__(self, bands: Iterable[np.ndarray], n_features: int, weight: np.ndarray | None = None) -> None:
        """Each band has shape (rows, features), with NaN for an empty cell. `weight` is positive, for all the rows."""
        self.sums = np.zeros((8, n_features))
        self.sums[_PIVOT] = np.nan
        self.count = self.sums[_WEIGHT] if weight is None else np.zeros(n_features)  # of the rows with a value
        top = 0
        for band in bands:
            own = None if weight is None else np.array(weight[top : top + len(band)], float)
            _accumulate(read_only(np.ascontiguousarray(band)), own, self.sums)
            top += len(band)
            if weight is not None:
                self.count += len(band) - np.count_nonzero(np.isnan(band), axis=0)

    @property
    def mean(self) -> np.ndarray:
        return np.where(self.count > 0, self.sums[_PIVOT] + self._averages[_FIRST], 0)

    @cached_property
    def variance(self) -> np.ndarray:
        return np.maximum(self._averages[_SECOND] - self._averages[_FIRST] ** 2, 0)

    @property
    def fourth_moment(self) -> np.ndarray:
        """About the mean."""
        shift = self._averages[_FIRST]
        inner = 6 * self._averages[_SECOND] - 3 * shift * shift
        return self._averages[_FOURTH] + shift * (shift * inner - 4 * self._averages[_THIRD])

    @property
    def farthest(self) -> np.ndarray:
        """The largest distance of any value from the mean."""
        shift = self._averages[_FIRST]
        return np.maximum(self.sums[_HIGHEST] - shift, shift - self.sums[_LOWEST])

    @cached_property
    def has_infinity(self) -> np.ndarray:
        return np.isinf(self.sums[_LOWEST]) | np.isinf(self.sums[_HIGHEST]) | np.isinf(self.sums[_PIVOT])

    @cached_property
    def _averages(self) -> np.ndarray:
        return self.sums[: _FOURTH + 1] / np.where(self.count > 0, self.sums[_WEIGHT], 1)


@kernel
def _accumulate(block: np.ndarray, weight: np.ndarray | None, sums: np.ndarray) -> None:
    """Shapes: `block` (rows, features); `weight` (rows,); `sums` (8, features)."""
    n_rows, n_features = block.shape
    for j in range(n_features):
        for i in range(n_rows):
            if sums[_PIVOT, j] == sums[_PIVOT, j]:
                break
            sums[_PIVOT, j] = block[i, j]
    # In one flat array at fixed distances, the compiler can see that the sums do not overlap, and so vectorises.
    near = np.empty(8 * _STRIP)
    for start in range(0, n_features, _STRIP):
        width = min(_STRIP, n_features - start)
        for part in range(8):
            for j in range(width):
                near[part * _STRIP + j] = sums[part, start + j]
        for top in range(0, n_rows, 4):
            # Four rows at a time quarter the traffic to the sums. Past the last row, it stands in and is not counted.
            remaining = n_rows - top
            four = (
                block[top, start : start + width],
                block[top + min(1, remaining - 1), start : start + width],
                block[top + min(2, remaining - 1), start : start + width],
                block[top + min(3, remaining - 1), start : start + width],
            )
            wa = _weight_of(weight, top)
            wb = _weight_of(weight, top + min(1, remaining - 1))
            wc = _weight_of(weight, top + min(2, remaining - 1))
            wd = _weight_of(weight, top + min(3, remaining - 1))
            for j in range(width):
                pivot = near[_PIVOT * _STRIP + j]
                a, seen_a = _offset(four[0][j], pivot, True)
                b, seen_b = _offset(four[1][j], pivot, remaining > 1)
                c, seen_c = _offset(four[2][j], pivot, remaining > 2)
                d, seen_d = _offset(four[3][j], pivot, remaining > 3)
                near[_WEIGHT * _STRIP + j] += wa * seen_a + wb * seen_b + wc * seen_c + wd * seen_d
                near[_FIRST * _STRIP + j] += wa * a + wb * b + wc * c + wd * d
                aa = wa * a**2
                bb = wb * b**2
                cc = wc * c**2
                dd = wd * d**2
                near[_SECOND * _STRIP + j] += aa + bb + cc + dd
                near[_THIRD * _STRIP + j] += aa * a + bb * b + cc * c + dd * d
                near[_FOURTH * _STRIP + j] += aa * a**2 + bb * b**2 + cc * c**2 + dd * d**2
                near[_LOWEST * _STRIP + j] = min(near[_LOWEST * _STRIP + j], a, b, c, d)
                near[_HIGHEST * _STRIP + j] = max(near[_HIGHEST * _STRIP + j], a, b, c, d)
        for part in range(8):
            for j in range(width):
                sums[part, start + j] = near[part * _STRIP + j]


@subroutine
def _weight_of(weight: np.ndarray | None, row: int) -> float:
    """Without weights this compiles to a constant, and the products with it vanish."""
    return 1.0 if weight is None else weight[row]


@subroutine
def _offset(value: float, pivot: float, counts: bool) -> tuple[float, float]:
    """A cell's distance from the pivot, and 1; or two zeros if it is empty or does not count."""
    seen = (value == value) & counts
    return (value - pivot if seen else 0.0), (1.0 if seen else 0.0)
