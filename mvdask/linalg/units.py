"""Find rows in other units where a view's ranges alone cannot: a large minority, or a cohort that has shrunk.

Other units multiply a whole row. So each row gets a *size*: the mean of its absolute values, each over its feature's
usual magnitude. Sizes in one unit lie close together, and a second unit leaves a gap.
"""

from dataclasses import replace

import numpy as np

from mvdask.linalg.kernels import kernel, read_only
from mvdask.linalg.ranges import FEWEST_FEATURES, SHRUNK, Ranges, learn_ranges

GAP = 3.0  # The ratio between neighbouring sizes that parts two units.
FEWEST_STRAYS = 3
LEAST_STRAY_SHARE = 0.05  # The deciles are not moved by fewer.
RELATED = 2.5  # The z score from which being a stray goes with the outcome.


def learn_ordinary(block: np.ndarray, y: np.ndarray, by_class: bool) -> Ranges:
    """Learn what is ordinary from training rows, up to half of which may be blank or in other units.

    Parameters
    ----------
    block : (rows, sampled features)
        NaN marks an empty cell.
    y : (rows,)
        The outcome, which may have fields. Where it goes with being far off, that is the disease, and is ordinary.
    by_class
        Whether the outcome is a class.
    """
    ranges = learn_ranges(block, y if by_class else None)
    strays = _strays(block, ranges)
    if not strays.any() or _goes_with(strays, y, by_class):
        return ranges
    return learn_ranges(block[~strays], y[~strays] if by_class else None)


def least_size(block: np.ndarray, ranges: Ranges) -> float:
    """A size far below that of the typical training row, and well below that of all but a hundredth of them."""
    sizes = _ordered(row_sizes(block, ranges)[~ranges.off(block)])
    if len(sizes) < 2:
        return 0.0
    # Each is the mean of two neighbours, so that a saved model holds no subject's own size.
    smallest = sizes[len(sizes) // 100 :][:2].mean()
    middle = sizes[len(sizes) // 2 - 1 :][:2].mean()
    return float(min(smallest / 2, middle / SHRUNK))


def are_below(size: float, block: np.ndarray, ranges: Ranges) -> bool:
    """Whether most rows are smaller than that size."""
    return bool(2 * np.count_nonzero(row_sizes(block, ranges) < size) > len(block))


def row_sizes(block: np.ndarray, ranges: Ranges) -> np.ndarray:
    """(rows,), with NaN for a row that has too few judged features."""
    magnitudes = np.abs(ranges.centre) + ranges.below + ranges.above
    return _row_sizes(read_only(np.ascontiguousarray(block)), 1 / magnitudes)


@kernel
def _row_sizes(block: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Shapes: `block` (rows, features); `factors` (features,), NaN where one is not judged; the result (rows,)."""
    sizes = np.empty(len(block))
    for i in range(len(block)):
        total = 0.0
        count = 0
        for j in range(len(factors)):
            cell = abs(block[i, j]) * factors[j]
            is_observed = cell < np.inf
            total += cell if is_observed else 0.0
            count += is_observed
        sizes[i] = total / count if count >= FEWEST_FEATURES else np.nan
    return sizes


def _ordered(sizes: np.ndarray) -> np.ndarray:
    return np.sort(sizes[~np.isnan(sizes)])


def _strays(block: np.ndarray, ranges: Ranges) -> np.ndarray:
    """A mask of the rows that have stretched the ranges: apart in size, off for the others, and of another spread."""
    nobody = np.zeros(len(block), bool)
    fewest = max(FEWEST_STRAYS, LEAST_STRAY_SHARE * len(block))
    sizes = row_sizes(block, ranges)
    apart = _apart(sizes)
    if np.count_nonzero(apart) < fewest:
        return nobody
    others = learn_ranges(block[~apart])
    if not others.is_wide:
        return nobody
    # Many blank rows may be true, as those of non-smokers are. They stray only if zero is far from every other value.
    by_distance = replace(others, positive=np.zeros_like(others.positive), zero_is_off=False)
    strays = apart & np.where(sizes == 0, by_distance.off(block), others.off(block))
    if np.count_nonzero(strays & ~ranges.off(block)) < fewest:
        return nobody
    # A batch that is only shifted keeps its signal, and a confound can remove the shift.
    ratio = np.ma.median(_deviations(block[strays]) / _deviations(block[~apart]))
    return strays if ratio > SHRUNK or ratio < 1 / SHRUNK else nobody


def _apart(sizes: np.ndarray) -> np.ndarray:
    """A mask of the rows that a gap in size parts from more than half of all."""
    ordered = _ordered(sizes)
    starts = 1 + np.flatnonzero(ordered[1:] > GAP * ordered[:-1])
    if len(starts):
        majority = max(np.split(ordered, starts), key=len)
        if 2 * len(majority) > len(ordered):
            return (sizes < majority[0]) | (sizes > majority[-1])
    return np.zeros(len(sizes), bool)


def _deviations(block: np.ndarray) -> np.ma.MaskedArray:
    """(features,): standard deviations, masked where a feature has no value."""
    return np.ma.masked_invalid(block.astype(float)).std(axis=0)


def _goes_with(strays: np.ndarray, y: np.ndarray, by_class: bool) -> bool:
    """Whether the mask correlates with any class, or with the ranks of the outcome or of any of its fields."""
    fields = [y] if y.dtype.names is None else [y[name] for name in y.dtype.names]
    ranks = np.column_stack([np.unique(values, return_inverse=True)[1] for values in fields])
    columns = ranks == np.arange(ranks.max() + 1) if by_class else ranks
    columns = columns - columns.mean(axis=0)
    centred = strays - strays.mean()
    # The z score is the correlation times the root of the number of rows.
    bounds = RELATED**2 * (centred @ centred) * np.sum(columns**2, axis=0)
    return bool(np.any(len(y) * (centred @ columns) ** 2 > bounds))
