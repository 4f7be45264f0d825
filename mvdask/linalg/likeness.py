"""Whether rows are more alike than chance allows: pairs of near-identical rows, and rows that share a value."""

from dataclasses import dataclass

import numpy as np

from mvdask.linalg.ranges import FEWEST_FEATURES, evenly_spaced, learn_ranges

NEIGHBOURS = 10
CLOSE = 0.3  # As a share of the distance between neighbours. Twins and look-alikes lie farther apart.
FALSE_ALARMS = 1e-3  # The number of false pairs that a whole table may be expected to give.
MOST_PAIRS = 2**22  # Up to this many, every row is compared with every other.
NARROWEST_WINDOW = 128
MOST_ROWS = 2000
COMMONEST_SHARE = 0.7  # A feature on which more rows than this agree says little about who is who.
SMALLEST_EFFECT = 0.005  # As a share of the variance.


@dataclass(frozen=True)
class _Neighbourhoods:
    spacing: np.ndarray  # (rows,) The distance to the k-th nearest row.
    farther: np.ndarray  # (rows,) The distance to the 2k-th.
    pairs: np.ndarray  # (pairs, 2) A row, and another within CLOSE times its spacing.
    distances: np.ndarray  # (pairs,)


def near_duplicates(block: np.ndarray) -> np.ndarray:
    """Find the pairs of rows that lie far closer to each other than any row does to its ordinary neighbours.

    Among points that fill D dimensions, a row has about k * r**D neighbours within r times the distance to its k-th.
    D is estimated from the rows, so features that move together raise no false alarm. In a long table, each row is
    compared with those nearest to it along one direction, which finds every exact copy but not every near one.

    Parameters
    ----------
    block : (rows, features)
        NaN marks an empty cell.

    Returns
    -------
    (pairs, 2) row positions, each pair once and in rising order.
    """
    rows, points = _comparable(block)
    k = min(NEIGHBOURS, (len(rows) - 1) // 2)
    if k < 3:
        return np.zeros((0, 2), int)
    near = _neighbourhoods(points, k)
    apart = near.spacing > 0
    if not len(near.pairs):
        return np.zeros((0, 2), int)
    inverse_dimension = np.mean(np.log2(near.farther[apart] / near.spacing[apart]))
    ratio = min(CLOSE, (FALSE_ALARMS / (len(rows) * k)) ** inverse_dimension)
    typical = np.median(near.spacing)
    # Rows in a crowded corner, such as those at the floor of every scale, agree by chance.
    is_discrete = np.median(_chance_of_agreeing(points[evenly_spaced(len(points), MOST_ROWS)])) > 0.05
    usual_distance = np.sqrt(2 * points.var(axis=0).sum()) if is_discrete else typical
    limit = np.where(near.spacing > usual_distance / 2, ratio * np.minimum(near.spacing, typical), 0)
    pairs = rows[near.pairs[near.distances < limit[near.pairs[:, 0]]]]
    return np.unique(np.sort(pairs, axis=1), axis=0)


def _comparable(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that can be told apart, and their (rows, features) coordinates on one scale."""
    sample = block[evenly_spaced(len(block), MOST_ROWS)]
    ranges = learn_ranges(sample)
    agreement = _chance_of_agreeing(sample)
    useful = ~np.isnan(ranges.centre) & (agreement < COMMONEST_SHARE)
    chance_ties = np.prod(agreement[useful]) * len(block) ** 2
    if useful.sum() < FEWEST_FEATURES or chance_ties > FALSE_ALARMS**2:
        return np.zeros(0, int), np.zeros((0, 0))
    values = block[:, useful]
    n_observed = (~np.isnan(values)).sum(axis=1)
    varies = np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1)
    rows = np.flatnonzero((n_observed >= 0.75 * np.median(n_observed)) & varies & ~ranges.off(block))
    centre = ranges.centre[useful].astype(block.dtype)
    spread = (ranges.below + ranges.above)[useful].astype(block.dtype)
    points = np.arcsinh((values[rows] - centre) / spread)
    return rows, np.nan_to_num(points, copy=False, posinf=0, neginf=0)


def _chance_of_agreeing(block: np.ndarray) -> np.ndarray:
    """For each feature, the chance that two observed rows hold the same value."""
    ordered = np.sort(block, axis=0)
    places = np.arange(len(block))[:, None]
    is_new = np.vstack([np.ones_like(ordered[:1], bool), ordered[1:] != ordered[:-1]])
    earlier_ties = places - np.maximum.accumulate(places * is_new, axis=0)
    n_observed = (~np.isnan(block)).sum(axis=0)
    return (earlier_ties.sum(axis=0) + 1) / (n_observed * (n_observed - 1) / 2 + 1)


def _neighbourhoods(points: np.ndarray, k: int) -> _Neighbourhoods:
    """Compare each row with a window of those that lie next to it along one random direction."""
    n = len(points)
    direction = np.random.default_rng(0).standard_normal(points.shape[1], np.float32)
    order = np.argsort(points @ direction)
    window = min(n, max(NARROWEST_WINDOW, MOST_PAIRS // n))
    step = min(256, window if window == n else window // 2)
    squares = np.empty((n, 2))
    pairs = []
    pair_squares = []
    for start in range(0, n, step):
        left = min(max(start - (window - step) // 2, 0), n - window)
        rows = order[start : start + step]
        others = order[left : left + window]
        table = _squared_distances(points[rows].astype(float), points[others].astype(float))
        np.fill_diagonal(table[:, start - left :], np.inf)
        closest = np.sort(np.partition(table, 2 * k - 1, axis=1)[:, : 2 * k], axis=1)
        squares[rows] = closest[:, [k - 1, -1]]
        suspects = np.flatnonzero(closest[:, 0] < CLOSE**2 * closest[:, k - 1])
        first, second = np.nonzero(table[suspects] < CLOSE**2 * closest[suspects, k - 1, None])
        pairs.append(np.column_stack([rows[suspects[first]], others[second]]))
        pair_squares.append(table[suspects[first], second])
    spacing, farther = np.sqrt(squares).T
    return _Neighbourhoods(spacing, farther, np.vstack(pairs), np.sqrt(np.concatenate(pair_squares)))


def _squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    table = a @ (-2 * b.T)
    table += np.einsum("ij,ij->i", a, a)[:, None]
    table += np.einsum("ij,ij->i", b, b)
    table[table < 1e-12] = 0  # Anything less is rounding.
    return table


def level_effect_p(block: np.ndarray, levels: np.ndarray) -> float:
    """Test whether rows that share a level are alike in a way that no steady trend over the levels explains.

    Age or a severity score moves each feature steadily, or in a curve. The codes of sites, or people's ids, move it
    up and down at random. The statistic is the features' summed lack of fit to a trend, on ranks, and its null is
    Satterthwaite's scaled chi-squared, which allows for correlated features.

    Parameters
    ----------
    block : (rows, features)
        NaN marks an empty cell.
    levels : (rows,)
        Whole numbers in the levels' order, and -1 where the level is unknown.

    Returns
    -------
    The p-value, which errs on the high side.
    """
    from scipy.stats import chi2

    rows = _rows_with_company(levels)
    _, level, sizes = np.unique(levels[rows], return_inverse=True, return_counts=True)
    if len(sizes) < 3:
        return 1.0
    ranks = _standard_ranks(block[rows])
    if not ranks.shape[1]:
        return 1.0
    means = np.add.reduceat(ranks, np.flatnonzero(np.diff(level, prepend=-1))) / sizes[:, None]
    lack_of_fit = np.mean([_lack_of_fit(feature, sizes) for feature in means.T])
    freedom = len(sizes) - 2
    if lack_of_fit - freedom < SMALLEST_EFFECT * len(rows):
        return 1.0
    independent_features = ranks.shape[1] ** 2 / np.sum((ranks.T @ ranks / len(rows)) ** 2)
    return float(chi2.sf(lack_of_fit * independent_features, freedom * independent_features))


def _rows_with_company(levels: np.ndarray) -> np.ndarray:
    """A bounded sample of the rows that share their level with another, sorted by level."""
    shared = (levels >= 0) & (np.bincount(levels + 1)[levels + 1] > 1)
    rows = np.flatnonzero(shared)
    rows = rows[np.argsort(levels[rows], kind="stable")]
    if len(rows) <= MOST_ROWS:
        return rows
    runs = rows[: len(rows) // 4 * 4].reshape(-1, 4)  # Whole runs keep the rows of a small level together.
    return runs[evenly_spaced(len(runs), MOST_ROWS // 4)].ravel()


def _standard_ranks(block: np.ndarray) -> np.ndarray:
    """The ranks of the features that vary enough, with mean 0 and variance 1. An empty cell stands at the mean."""
    from scipy.stats import rankdata

    block = block[:, _chance_of_agreeing(block) < COMMONEST_SHARE]
    if not block.shape[1]:
        return block
    ranks = rankdata(block, axis=0, nan_policy="omit")
    ranks = np.nan_to_num(ranks - np.nanmean(ranks, axis=0))
    return ranks / ranks.std(axis=0)


def _lack_of_fit(means: np.ndarray, sizes: np.ndarray) -> float:
    """The weighted squared error of the best rising, falling or (given five levels) parabolic fit to level means."""
    from scipy.optimize import isotonic_regression

    fits = [isotonic_regression(means, weights=sizes, increasing=rising).x for rising in (True, False)]
    if len(means) >= 5:
        places = np.linspace(-1, 1, len(means))
        fits.append(np.polyval(np.polyfit(places, means, 2, w=np.sqrt(sizes)), places))
    return min(float(sizes @ (means - fit) ** 2) for fit in fits)
