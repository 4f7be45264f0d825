"""How a view's features are centred, scaled and filled. `learn_scaling` finds these numbers on the training rows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from mvdask.linalg.kernels import kernel, read_only

Standardize = bool | Literal["robust"]

SQUASH_BOUND = 3.0  # in spreads from the median
WIDE_SPREAD = 1e4  # past this ratio of variances, float32 products would lose the smaller features


@dataclass(frozen=True)
class HeavyTails:
    """The features whose values are squashed before they are standardised.

    With u = (x - median) / spread, x becomes median + spread * u / sqrt(1 + (u / 3)²). That keeps the order and the
    unit, leaves values near the median as they are, and brings any other within three spreads of it.
    """

    features: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # sorted
    median: np.ndarray = field(default_factory=lambda: np.zeros(0))
    spread: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def among(self, features: slice | np.ndarray, n_features: int) -> "HeavyTails":
        """Those within a run or a sorted array of the features, numbered by their place in it."""
        if not len(self.features):
            return self
        kept: slice | np.ndarray
        if isinstance(features, slice):
            start, stop, _ = features.indices(n_features)
            kept = slice(*np.searchsorted(self.features, [start, stop]))
            places = self.features[kept] - start
        else:
            kept = np.isin(self.features, features, assume_unique=True)
            places = np.searchsorted(features, self.features[kept])
        return HeavyTails(places, self.median[kept], self.spread[kept])


@dataclass(frozen=True)
class Scaling:
    """z = (x - mean) * factor, kept within the limit. An empty cell gives 0, and a constant feature has factor 0.

    A feature with heavy tails is squashed first, which bounds it, and so the limit is not applied to it.
    """

    mean: np.ndarray
    factor: np.ndarray
    limit: float = np.inf
    tails: HeavyTails = field(default_factory=HeavyTails)

    def take(self, features: slice | np.ndarray) -> "Scaling":
        """The scaling of a run or a sorted array of the features."""
        return Scaling(
            self.mean[features], self.factor[features], self.limit, self.tails.among(features, len(self.mean))
        )

    def apply(self, block: np.ndarray, dtype: DTypeLike = np.float32) -> np.ndarray:
        """Scale a block of shape (rows, features). Infinite cells stay infinite."""
        scaled = np.empty(block.shape, dtype)
        self.apply_into(block, scaled)
        return scaled

    def apply_into(self, block: np.ndarray, scaled: np.ndarray) -> None:
        block = read_only(block)
        mean = read_only(self.mean)
        factor = read_only(self.factor)
        _scale(block, mean, factor, self.limit, scaled)
        if len(self.tails.features):
            features = read_only(self.tails.features)
            _squash(block, mean, factor, features, read_only(self.tails.median), read_only(self.tails.spread), scaled)


@dataclass(frozen=True, kw_only=True)
class LearntScaling(Scaling):
    """A scaling, with what the training rows showed of each feature."""

    variance: np.ndarray  # of z
    observed: np.ndarray  # how many of the rows have a value

    def to_save(self) -> Scaling:
        """Without the means of constants: a feature seen in one subject is constant, at that subject's value."""
        return Scaling(np.where(self.factor != 0, self.mean, 0), self.factor, self.limit, self.tails)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.variance.sum()))

    @cached_property
    def variance_ratio(self) -> float:
        """The largest variance over the median one; infinite if float32 could not even hold the squares."""
        varying = self.variance[self.variance > 0]
        if not len(varying):
            return 1.0
        largest = varying.max()
        if not 1e-20 < largest < 1e20:
            return np.inf
        if largest - varying.min() < 1e-9 * largest:
            return 1.0
        return float(largest / np.median(varying))

    @property
    def dtype(self) -> type[np.floating]:
        """The precision that products of these features need."""
        return np.float64 if self.variance_ratio > WIDE_SPREAD else np.float32

    @staticmethod
    def join(parts: "list[LearntScaling]") -> "LearntScaling":
        """The scaling of runs of features that stand side by side."""
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum([0, *(len(part.mean) for part in parts)])
        tails = HeavyTails(
            np.concatenate([part.tails.features + start for part, start in zip(parts, starts)]),
            np.concatenate([part.tails.median for part in parts]),
            np.concatenate([part.tails.spread for part in parts]),
        )
        return LearntScaling(
            np.concatenate([part.mean for part in parts]),
            np.concatenate([part.factor for part in parts]),
            parts[0].limit,
            tails,
            variance=np.concatenate([part.variance for part in parts]),
            observed=np.concatenate([part.observed for part in parts]),
        )


def has_gross_outlier(squared_norms: np.ndarray) -> bool:
    """Whether one subject holds so much of the variance that float32 products would blur all the others."""
    return bool(squared_norms.max(initial=0) > 0.95 * squared_norms.sum())


@kernel
def _scale(block: np.ndarray, mean: np.ndarray, factor: np.ndarray, limit: float, scaled: np.ndarray) -> None:
    """Shapes: `block` and `scaled` (rows, features); `mean` and `factor` (features,)."""
    for i in range(len(block)):
        row = block[i]
        target = scaled[i]
        for j in range(len(mean)):
            # Centring in float64 comes first: after a float32 product it would cancel away the result.
            z = (row[j] - mean[j]) * factor[j]
            z = z if z < limit else limit
            z = z if z > -limit else -limit
            unusable = row[j] if row[j] == row[j] else np.float32(0)
            target[j] = z if abs(row[j]) < np.inf else unusable


@kernel
def _squash(
    block: np.ndarray,
    mean: np.ndarray,
    factor: np.ndarray,
    features: np.ndarray,
    median: np.ndarray,
    spread: np.ndarray,
    scaled: np.ndarray,
) -> None:
    """Overwrite the heavy-tailed columns of `scaled`. Shapes: `features`, `median` and `spread` (heavy features,)."""
    values = np.empty(len(features))
    shift = np.empty(len(features))
    gain = np.empty(len(features))
    inverse = np.empty(len(features))
    for k in range(len(features)):
        shift[k] = (median[k] - mean[features[k]]) * factor[features[k]]
        gain[k] = SQUASH_BOUND * spread[k] * factor[features[k]]
        inverse[k] = 1 / (SQUASH_BOUND * spread[k])
    for i in range(len(block)):
        # The arithmetic has a loop of its own, since one that also gathered and scattered would not vectorise.
        for k in range(len(features)):
            values[k] = block[i, features[k]]
        for k in range(len(features)):
            u = (values[k] - median[k]) * inverse[k]
            u = u if u < 1e9 else 1e9
            u = u if u > -1e9 else -1e9
            unusable = values[k] if values[k] == values[k] else 0.0
            values[k] = shift[k] + gain[k] * u / np.sqrt(1 + u * u) if abs(values[k]) < np.inf else unusable
        for k in range(len(features)):
            scaled[i, features[k]] = values[k]
