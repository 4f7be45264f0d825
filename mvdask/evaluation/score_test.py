"""Does a view carry signal? The score statistic r'Kr, calibrated by permutation. This module knows no Dask.

r holds the outcome's residuals under a null model of the covariates and confounds, and K = ZZ' is a view's Gram. It is
the score test of a ridge model against no effect of the view (Goeman's global test). The null distribution comes from
shuffled residuals, not from sign flips, which fail when cases are rare and features skewed.
"""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.stats import skew

MOST_DRAWS = 600
FEWEST_DRAWS = 210
VALUES_IN_MEMORY = 2**26  # large cohorts get fewer draws
SUBJECTS_PER_STRATUM = 15
MOST_STRATA = 20  # within each combination of categories
SIZE_RATIO = 1.2  # groups swap residuals only if their sizes lie about this close
ROUNDING = 1e-4  # of a statistic that was summed in float32


@dataclass(frozen=True)
class NullModel:
    """The outcome as the covariates and confounds alone explain it. A column is a class, or the one number."""

    design: np.ndarray  # (subjects, terms), with a column of ones
    fitted: np.ndarray  # (subjects, columns)
    residuals: np.ndarray  # (subjects, columns)
    weights: np.ndarray  # (subjects, columns): the GLM's working weights
    spread: np.ndarray  # (subjects,): the expected size of a numeric outcome's residual, up to a factor
    groups: np.ndarray  # (subjects,)

    @property
    def draws(self) -> int:
        return int(np.clip(VALUES_IN_MEMORY // self.residuals.size, FEWEST_DRAWS, MOST_DRAWS))

    def take(self, rows: np.ndarray) -> "NullModel":
        return NullModel(*(getattr(self, field.name)[rows] for field in fields(self)))

    @cached_property
    def group(self) -> np.ndarray:
        """The groups, numbered from 0."""
        return pd.factorize(self.groups)[0]


def null_vectors(null: NullModel, draws: int, seed: int) -> np.ndarray:
    """(subjects, columns * draws): for each column, its true residuals and then shuffled ones.

    Each is orthogonal to the design, so no part of a view that the confounds explain can count. The columns of one draw
    have a total length of 1, since the statistic of a wide view is mostly that length.
    """
    donors = _donors(null, draws, np.random.default_rng([seed, 3]))
    design = null.design
    columns = []
    for residuals, weights in zip(null.residuals.T, null.weights.T):
        # Fitting the null model takes this much out of a residual, to first order.
        weighted = design * np.maximum(weights, 1e-3 * weights.mean())[:, None]
        hat = weighted @ np.linalg.pinv(design.T @ weighted, rcond=1e-10, hermitian=True)
        shuffled = (residuals / null.spread)[donors]
        shuffled *= null.spread[:, None]
        shuffled -= hat @ (design.T @ shuffled)
        columns.append(shuffled.astype(np.float32))
    lengths = np.sqrt(sum(np.einsum("ij,ij->j", column, column, dtype=float) for column in columns))
    lengths[lengths <= 1e-8 * np.linalg.norm(null.residuals)] = np.inf  # the design left nothing to explain
    return np.hstack(columns) / np.tile(lengths, len(columns)).astype(np.float32)


def _donors(null: NullModel, draws: int, rng: np.random.Generator) -> np.ndarray:
    """(subjects, draws): whose residual each subject gets. In the first draw it is their own.

    Whole groups swap within a stratum, and a group's members take their donor's residuals in a random rotation.
    """
    group = null.group
    size = np.bincount(group)
    donor = np.repeat(np.arange(len(size), dtype=np.int32)[:, None], draws, axis=1)
    for stratum in _strata(null):
        donor[stratum, 1:] = rng.permuted(donor[stratum, 1:], axis=0)
    if len(size) == len(group):
        return donor
    members = np.argsort(group, kind="stable")
    start = np.cumsum(size) - size
    place = np.empty(len(group), int)
    place[members] = np.arange(len(group)) - start[group[members]]
    rotation = rng.integers(size[donor])
    rotation[:, 0] = 0
    return members[start[donor[group]] + (place[:, None] + rotation[group]) % size[donor[group]]]


def _strata(null: NullModel) -> list[np.ndarray]:
    """Sets of groups that are alike in their categories, their size and their expected outcome.

    A site or an age may set the variance of both outcome and features. Shuffling across them would call that signal.
    """
    group = null.group
    size = np.bincount(group)
    expected = np.bincount(group, null.fitted[:, null.fitted.var(axis=0).argmax()]) / size
    traits = [np.floor(np.log(size) / np.log(SIZE_RATIO))]
    for term in null.design.T:
        levels, codes = np.unique(term, return_inverse=True)
        if len(levels) <= 3:  # a category's indicator, which a gap gives a third value
            traits.append(np.round(np.bincount(group, codes) / size))
    cell = np.unique(np.column_stack(traits), axis=0, return_inverse=True)[1].ravel()
    strata = []
    for members in pd.Series(cell).groupby(cell).indices.values():
        count = np.clip(len(members) // SUBJECTS_PER_STRATUM, 1, MOST_STRATA) if np.ptp(expected[members]) > 1e-9 else 1
        strata += np.array_split(members[np.argsort(expected[members], kind="stable")], count)
    return strata


def standardised(statistics: np.ndarray) -> np.ndarray:
    """Statistics, (draws,), less their null mean and over their null SD. All zeros if shuffling changes nothing."""
    shuffled = _for_shape(statistics)
    if not shuffled.std() > ROUNDING / 10 * shuffled.mean():
        return np.zeros(len(statistics))
    return (statistics - shuffled.mean()) / shuffled.std()


def adjusted_p_values(statistics: np.ndarray) -> np.ndarray:
    """For each row of standardised (tests, draws): how often the largest of all tests reaches its first draw.

    The last third of the draws only finds each test's null shape, so the rest are exchangeable with the first.
    """
    scores = np.array([_normal_scores(row) for row in statistics])
    largest = scores[:, : -len(_for_shape(scores[0]))].max(axis=0)
    p = np.mean(largest >= scores[:, :1] - ROUNDING, axis=1)
    return np.where(statistics.any(axis=1), p, 1.0)


def _for_shape(statistics: np.ndarray) -> np.ndarray:
    return statistics[-(len(statistics) // 3) :]


def _normal_scores(z: np.ndarray) -> np.ndarray:
    """Wilson and Hilferty's cube root, so that the long tail of a narrow view cannot drown a wide one."""
    if not z.any():
        return z
    skewness = max(float(skew(_for_shape(z))), 0.05)
    return 6 / skewness * (np.cbrt(1 + skewness * z / 2) - 1) + skewness / 6
