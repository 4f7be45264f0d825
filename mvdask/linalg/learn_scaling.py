"""Learn a `Scaling` from training rows.

`standardize=False` only centres, and `True` also divides by the standard deviation. `"robust"` does the same to an
ordinary feature, and keeps new values within six standard deviations. It squashes a feature with heavy tails first, and
takes a feature that varies only by rounding as constant.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from mvdask.errors import InputError
from mvdask.linalg.moments import Moments
from mvdask.linalg.quantiles import sorted_quantiles
from mvdask.linalg.scaling import HeavyTails, LearntScaling, Scaling, Standardize

LIMIT = 6.0  # in standard deviations
MOST_KURTOSIS = 5.0  # of an ordinary feature; a normal one has 3
QUANTILE_ROWS = 1024  # evenly spaced among the training rows; more would hardly move a quartile
NORMAL_IQR = 1.349  # in standard deviations
FLOAT64_NOISE = 1e-10  # the share of its size by which a long calculation may leave a constant off
FLOAT32_NOISE = 5e-7  # four steps of float32
RESIDUE = 1e-12  # what may be left of a difference that should be zero
MOST_ROUNDED_VALUES = 8

Bands = Callable[[], Iterable[np.ndarray]]  # reads the training rows, as blocks of shape (some rows, features)


def as_standardize(value: object) -> Standardize:
    """Check an estimator's `standardize` parameter."""
    if isinstance(value, str) and value == "robust":
        return "robust"
    if isinstance(value, int | np.bool_) and value in (True, False):
        return bool(value)
    raise InputError(f"standardize must be 'robust', True or False, not {value!r}.")


def learn_scaling(block: np.ndarray, standardize: Standardize) -> LearntScaling:
    """Learn from training rows that are all in memory, of shape (rows, features)."""
    return learn_from_bands(lambda: [block], block.shape, standardize)


def learn_from_bands(
    bands: Bands, shape: tuple[int, ...], standardize: Standardize, weight: np.ndarray | None = None
) -> LearntScaling:
    """Learn from one read of the rows. Robust scaling reads them twice more if any feature is not ordinary.

    A row of `weight` 2 counts as two rows. All weights must be positive.
    """
    with np.errstate(invalid="ignore", over="ignore"):  # infinities are reported afterwards, with the view's name
        moments = Moments(bands(), shape[1], weight)
        scaling = _plain_scaling(moments, bool(standardize))
        if standardize != "robust" or moments.has_infinity.any():
            return scaling
        return _robust_scaling(scaling, moments, bands, shape[0], weight)


def _plain_scaling(moments: Moments, divide: bool) -> LearntScaling:
    mean = moments.mean
    variance = np.where(moments.has_infinity, np.inf, moments.variance)
    varies = ~(variance <= (1e-15 * mean) ** 2) | np.isinf(variance)  # below that is float64's own rounding
    factor = varies / np.sqrt(np.where(varies, variance, 1)) if divide else varies.astype(float)
    return LearntScaling(mean, factor, variance=variance * factor**2, observed=moments.count.astype(np.int32))


def _robust_scaling(
    plain: LearntScaling, moments: Moments, bands: Bands, n_rows: int, weight: np.ndarray | None
) -> LearntScaling:
    variance = moments.variance
    farthest = moments.farthest
    size = np.abs(plain.mean)
    constant = farthest <= FLOAT64_NOISE * size
    faint = ~constant & (farthest <= _rounding(size))
    light = (moments.fourth_moment <= MOST_KURTOSIS * variance**2) & (farthest <= LIMIT * np.sqrt(variance))
    heavy = ~constant & ~(light & np.isfinite(variance**2))
    scaling = replace(plain, limit=LIMIT)
    suspects = np.flatnonzero(faint | heavy)
    if len(suspects):
        sample = _sorted_sample(bands(), _evenly_spaced(n_rows, weight), suspects)
        constant[faint] = _has_few_values(sample[faint[suspects]])
        heavy &= ~constant
        if heavy.any():
            tails = _heavy_tails(np.flatnonzero(heavy), sample[heavy[suspects]], moments)
            scaling = _with_tails(scaling, tails, bands, weight)
    scaling.factor[constant] = 0
    scaling.variance[constant] = 0
    return scaling


def _rounding(size: np.ndarray) -> np.ndarray:
    """How far rounding may move a value of this size, if it was ever held in float32."""
    return np.maximum(FLOAT32_NOISE * size, RESIDUE)


def _evenly_spaced(n_rows: int, weight: np.ndarray | None) -> np.ndarray:
    """The rows that quantiles come from, as if each were repeated by its weight, and the lightest at least once."""
    if weight is None:
        return np.linspace(0, n_rows - 1, min(n_rows, QUANTILE_ROWS)).round().astype(int)
    ends = np.cumsum(weight / min(weight.min(), 1))
    copies = ends[-1].round()
    places = np.linspace(0, copies - 1, int(min(copies, QUANTILE_ROWS))).round()
    return np.searchsorted(ends[:-1], places + 0.5)


def _sorted_sample(bands: Iterable[np.ndarray], rows: np.ndarray, features: np.ndarray) -> np.ndarray:
    """These features' values in these rows, as (features, rows). Each is sorted, with its NaN last."""
    parts = []
    top = 0
    for band in bands:
        within = rows[(rows >= top) & (rows < top + len(band))] - top
        parts.append(band.take(features, axis=1)[within])
        top += len(band)
    sample = np.ascontiguousarray(np.concatenate(parts).T)
    sample.sort(axis=1)
    return sample


def _has_few_values(sample: np.ndarray) -> np.ndarray:
    """Rounding repeats a few values. A real measurement, on a large offset or in a small unit, has many."""
    distinct = 1 + np.count_nonzero(np.diff(sample, axis=1) > 0, axis=1)
    return (distinct <= MOST_ROUNDED_VALUES) & (2 * distinct <= np.count_nonzero(~np.isnan(sample), axis=1))


def _heavy_tails(features: np.ndarray, sample: np.ndarray, moments: Moments) -> HeavyTails:
    lower_quartile, median, upper_quartile = sorted_quantiles(sample.T, [0.25, 0.5, 0.75])
    median = np.where(np.isnan(median), moments.mean[features], median)
    spread = (upper_quartile - lower_quartile) / NORMAL_IQR
    noise = FLOAT64_NOISE * np.abs(median)
    # Where most values are equal, as with rare variants or species, the others' typical distance is the spread.
    tied = ~(spread > noise)
    distances = np.abs(sample[tied] - median[tied, None])
    distances[distances <= noise[tied, None]] = np.nan
    distances.sort(axis=1)
    spread[tied] = distances[np.arange(len(distances)), (np.isfinite(distances).sum(axis=1) - 1) // 2]
    return HeavyTails(features, median, np.where(np.isnan(spread), np.sqrt(moments.variance[features]), spread))


def _with_tails(scaling: LearntScaling, tails: HeavyTails, bands: Bands, weight: np.ndarray | None) -> LearntScaling:
    """Standardise the heavy-tailed features by the moments of their squashed values."""
    features = tails.features
    squash = Scaling(tails.median, 1 / tails.spread, tails=replace(tails, features=np.arange(len(features))))

    def squashed(band: np.ndarray) -> np.ndarray:
        values = band.take(features, axis=1)
        result = squash.apply(values, np.float64)
        result[np.isnan(values)] = np.nan
        return result

    in_spreads = _plain_scaling(Moments(map(squashed, bands()), len(features), weight), divide=True)
    scaling.mean[features] = tails.median + tails.spread * in_spreads.mean
    scaling.factor[features] = in_spreads.factor / tails.spread
    scaling.variance[features] = in_spreads.variance
    return replace(scaling, tails=tails)
