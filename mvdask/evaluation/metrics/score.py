"""A metric's value with every subject's influence on it, and the ways in which such scores combine.

The influence is the score's derivative by the logarithm of that subject's weight. Its sums over groups and over folds
give the score's standard error, with no resampling. A subject of twice the weight has twice the influence, and so
four times the variance: weights never count as further subjects.
"""

from dataclasses import dataclass

import numpy as np

TINY = 1e-15


@dataclass(frozen=True)
class Score:
    """A metric's value on some subjects.

    A metric that behaves like a share has a variance of about value * (1 - value) / trials. That still says how
    little is known when all influences vanish, as they do at a perfect score and for a constant prediction.
    """

    value: float
    influence: np.ndarray  # (subjects,)
    trials: float = np.inf
    drift: float = 0.0  # the relative SD by which the value differs between fits, where no influence shows that

    @staticmethod
    def undefined(n: int) -> "Score":
        return Score(np.nan, np.zeros(n))


def effective_count(weight: np.ndarray) -> float:
    """Kish's number of equal subjects that would give as sure a mean."""
    return float(weight.sum() ** 2 / (weight @ weight)) if weight.any() else 0.0


def mean(values: np.ndarray, weight: np.ndarray) -> Score:
    """The weighted mean. That of a mask is a share."""
    total = weight.sum()
    if not total:
        return Score.undefined(len(values))
    value = float((values * weight).sum() / total)
    trials = effective_count(weight) if values.dtype == bool else np.inf
    return Score(value, (values - value) * (weight / total), trials)


def average(scores: list[Score]) -> Score:
    """The mean of those scores that are defined."""
    kept = [score for score in scores if not np.isnan(score.value)]
    if not kept:
        return scores[0]
    value = float(np.mean([score.value for score in kept]))
    influence = np.mean([score.influence for score in kept], axis=0)
    return Score(value, influence, len(kept) ** 2 / sum(1 / score.trials for score in kept))


def ratio(above: Score, below: Score) -> Score:
    if not below.value > 0:
        return Score.undefined(len(above.influence))
    value = above.value / below.value
    return Score(value, (above.influence - value * below.influence) / below.value)


def scale_drift(linear: np.ndarray, fold: np.ndarray) -> float:
    """The relative SD of the fits' scales, beyond what their subjects explain.

    Each fit shrinks its linear predictor by a lambda of its own, and its calibration slope moves inversely.
    """
    folds = [rows for rows in rows_by_fold(fold) if len(rows) > 2]
    scales = np.array([linear[rows].std(ddof=1) for rows in folds])
    if len(folds) < 2 or not scales.mean() > 0:
        return 0.0
    by_chance = np.mean([1 / (2 * len(rows) - 2) for rows in folds])
    return float(np.sqrt(max(scales.var(ddof=1) / scales.mean() ** 2 - by_chance, 0)))


def rows_by_fold(fold: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(fold, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(fold[order])) + 1)
