"""Centre, scale and fill features, learning only from the training rows."""

from dataclasses import dataclass

import numpy as np

from mvdask.linalg.kernels import kernel

WIDE_SPREAD = 1e4  # past this ratio of variances, float32 products would lose the smaller features


@dataclass(frozen=True)
class Scaling:
    """z = (x - mean) * factor, and 0 for an empty cell. A constant feature has factor 0."""

    mean: np.ndarray
    factor: np.ndarray
    variance: np.ndarray  # of z
    empty_cells: int

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.variance.sum()))

    @property
    def mean_to_save(self) -> np.ndarray:
        """Zero for constants: a feature seen in one subject is constant, and its mean is that subject's value."""
        return np.where(self.factor != 0, self.mean, 0)

    @property
    def spread(self) -> float:
        """The largest variance over the median one; infinite if float32 could not even hold the squares."""
        varying = self.variance[self.variance > 0]
        if not len(varying) or np.ptp(varying) < 1e-9 * varying[0] and 1e-20 < varying[0] < 1e20:
            return 1.0
        return float(varying.max() / np.median(varying)) if 1e-20 < varying.max() < 1e20 else np.inf

    @property
    def dtype(self) -> type:
        """The precision that products of these features need."""
        return np.float64 if self.spread > WIDE_SPREAD else np.float32

    def __getitem__(self, features: slice) -> "Scaling":
        return Scaling(self.mean[features], self.factor[features], self.variance[features], 0)

    @staticmethod
    def join(parts: "list[Scaling]") -> "Scaling":
        mean, factor, variance = (np.concatenate(c) for c in zip(*((p.mean, p.factor, p.variance) for p in parts)))
        return Scaling(mean, factor, variance, sum(part.empty_cells for part in parts))

    def apply(self, block: np.ndarray, dtype: type = np.float32) -> np.ndarray:
        return scale_block(block, self.mean, self.factor, dtype)

    def apply_into(self, block: np.ndarray, out: np.ndarray) -> None:
        _scale(_frozen(block), _frozen(self.mean), _frozen(self.factor), out)


def has_gross_outlier(squared_norms: np.ndarray) -> bool:
    """Whether one subject holds so much of the variance that float32 products would blur all the others."""
    return bool(squared_norms.max(initial=0) > 0.95 * squared_norms.sum())


def scale_block(block: np.ndarray, mean: np.ndarray, factor: np.ndarray, dtype: type = np.float32) -> np.ndarray:
    out: np.ndarray = np.empty(block.shape, dtype)
    _scale(_frozen(block), _frozen(mean), _frozen(factor), out)
    return out


def _frozen(array: np.ndarray) -> np.ndarray:
    """Numba compiles anew for read-only arrays, which stores and clusters deliver; so make all of them so."""
    view = array.view()
    view.flags.writeable = False
    return view


class Moments:
    """Running sums for each feature, taken about its first observed value so that a constant gives exactly 0."""

    def __init__(self, width: int) -> None:
        self.pivot = np.full(width, np.nan)
        self.sums = np.zeros((3, width))
        self.n_rows = 0

    def add(self, block: np.ndarray, rows: np.ndarray | None = None) -> "Moments":
        rows = np.arange(len(block)) if rows is None else rows
        _accumulate(_frozen(block), _frozen(rows), self.pivot, *self.sums)
        self.n_rows += len(rows)
        return self

    def scaling(self, standardize: bool) -> Scaling:
        count, first, second = self.sums
        with np.errstate(invalid="ignore", over="ignore"):
            shift = first / np.maximum(count, 1)
            mean = np.where(count > 0, self.pivot + shift, 0)
            variance = np.maximum(second / np.maximum(count, 1) - shift**2, 0)
            variance[np.isinf(self.pivot)] = np.inf
            varying = ~(variance <= (1e-15 * mean) ** 2) | np.isinf(variance)  # below that is float64's rounding
            factor = varying / np.sqrt(np.where(varying, variance, 1)) if standardize else varying.astype(float)
            return Scaling(mean, factor, variance * factor**2, int(self.n_rows * len(count) - count.sum()))


def learn_scaling(block: np.ndarray, standardize: bool, rows: np.ndarray | None = None) -> Scaling:
    return Moments(block.shape[1]).add(block, rows).scaling(standardize)


@kernel
def _accumulate(
    block: np.ndarray, rows: np.ndarray, pivot: np.ndarray, count: np.ndarray, first: np.ndarray, second: np.ndarray
) -> None:
    for j in range(len(pivot)):
        for i in rows:
            if pivot[j] == pivot[j]:
                break
            pivot[j] = block[i, j]
    for i in rows:
        row = block[i]
        for j in range(len(pivot)):
            seen = row[j] == row[j]
            offset = row[j] - pivot[j] if seen else 0.0
            count[j] += seen
            first[j] += offset
            second[j] += offset * offset


@kernel
def _scale(block: np.ndarray, mean: np.ndarray, factor: np.ndarray, out: np.ndarray) -> None:
    # Centring in float64 comes first: after a float32 product it would cancel away the result.
    for i in range(len(block)):
        row, target = block[i], out[i]
        for j in range(len(mean)):
            target[j] = (row[j] - mean[j]) * factor[j] if row[j] == row[j] else 0.0
