"""What confounds do to a variable's mean and to its variance, so that naive Bayes can use neither.

Gaussian naive Bayes sees a variable only through its mean and variance in each class. Once both are the same at every
value of the confounds, a variable that says nothing else about the class is noise to it. A straight line is always
removed. Curves and variances are fitted only where the training rows show them, since each costs accuracy in a small
cohort.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.linalg import orth
from scipy.special import fdtrc

KNOT_QUANTILES = (0, 0.05, 0.35, 0.65, 0.95, 1)
SUBJECTS_PER_COLUMN = 10  # that the design must keep if it is to take products of confounds
MOST_COLUMNS = 64  # likewise
SCORING_STEPS = 8
LEVEL = 0.01  # of the F tests that decide whether an effect is fitted


def is_explained(values: np.ndarray, design: np.ndarray, n_kept: int) -> np.ndarray:
    """Whether the design's columns after the first `n_kept` explain each variable, by an F test.

    `values` is (..., variables, subjects), `design` is (subjects, columns), and the result is (..., variables). An
    effect that is too weak to see in one variable can add up over many, so all count if their mean F is significant.
    """
    kept = orth(design[:, :n_kept], rcond=1e-5)
    full = orth(design, rcond=1e-5)
    df_effect = full.shape[1] - kept.shape[1]
    df_error = len(design) - full.shape[1]
    if df_effect < 1 or df_error < 1:
        return np.zeros(values.shape[:-1], bool)
    residuals = values - values @ kept @ kept.T
    total = np.sum(residuals**2, axis=-1)
    effect = np.sum((residuals @ full) ** 2, axis=-1)
    varies = total > 1e-20 * np.sum(values**2, axis=-1)
    error = np.maximum(total - effect, 1e-12 * total)
    f = np.divide(effect / df_effect, error / df_error, out=np.zeros_like(total), where=varies)
    count = np.maximum(varies.sum(axis=-1, keepdims=True), 1)
    together = fdtrc(df_effect * count, df_error * count, f.sum(axis=-1, keepdims=True) / count) < LEVEL
    return varies & (together | (fdtrc(df_effect, df_error, f) < LEVEL))


@dataclass(frozen=True)
class ConfoundBasis:
    """Widens a design of ones and confounds with natural cubic splines and with products. It uses no label."""

    knots: dict[int, np.ndarray]  # for each column of the design that takes three values or more
    products: list[tuple[int, int]]  # pairs of its columns

    @staticmethod
    def learn(design: np.ndarray) -> "ConfoundBasis":
        """Learn from the training rows of a design (subjects, columns), whose first column is ones."""
        n_subjects, n_columns = design.shape
        knots = {column: _knots(design[:, column]) for column in range(1, n_columns)}
        knots = {column: places for column, places in knots.items() if len(places) > 2}
        products = list(combinations(range(1, n_columns), 2))
        width = n_columns + sum(len(places) - 2 for places in knots.values()) + len(products)
        if width > min(MOST_COLUMNS, n_subjects // SUBJECTS_PER_COLUMN):
            products = []
        return ConfoundBasis(knots, products)

    def expand(self, design: np.ndarray) -> np.ndarray:
        """Return the design (subjects, columns) with the further columns after its own."""
        splines = [_natural_spline(design[:, column], places) for column, places in self.knots.items()]
        products = [design[:, first] * design[:, second] for first, second in self.products]
        return np.column_stack([design, *splines, *products])


def _knots(values: np.ndarray) -> np.ndarray:
    distinct = np.unique(values)
    if len(distinct) <= len(KNOT_QUANTILES):  # a knot at each value fits any effect exactly
        return distinct
    return np.unique(np.quantile(values, KNOT_QUANTILES))


def _natural_spline(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return (subjects, knots - 2) cubic terms that are straight lines beyond the outer knots."""
    cubes = np.maximum(values[:, None] - knots, 0) ** 3
    differences = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return (differences[:, :-1] - differences[:, -1:]) / (knots[-1] - knots[0])


@dataclass(frozen=True)
class VarianceModel:
    """Each variable's variance as a function of the confounds: log variance = coef @ design, within bounds."""

    coef: np.ndarray  # (..., variables, columns)
    lowest: np.ndarray  # (..., variables, 1): the range over the training subjects, which no one may leave
    highest: np.ndarray

    @staticmethod
    def fit(values: np.ndarray, design: np.ndarray) -> "VarianceModel | None":
        """Fit a gamma regression to the squares of residuals (..., variables, subjects), by Fisher scoring.

        `design` is (subjects, columns). Each variance is relative to the variable's typical one. The result is None
        if the confounds affect no variable's spread, by Glejser's test.
        """
        affected = is_explained(np.abs(values), design, n_kept=1).ravel()
        if not affected.any():
            return None
        flat = values.reshape(np.prod(values.shape[:-1], dtype=int), len(design))
        typical = np.mean(np.abs(flat), axis=1, keepdims=True) ** 2
        squares = np.divide(flat**2, typical, out=np.ones_like(flat), where=typical > 0)
        least_squares = np.linalg.pinv(design, rcond=1e-5).T  # (subjects, columns)
        # A residual keeps the share 1 - leverage of its variance. The rest is filled in with the typical variance,
        # so that a site of one or two subjects is not taken to have none.
        squares += np.einsum("ij,ij->i", design, least_squares)
        coef = np.zeros((len(flat), design.shape[1]))
        log_variance = np.zeros_like(flat)
        for _ in range(SCORING_STEPS):
            step = affected[:, None] * (squares * np.exp(-log_variance) - 1) @ least_squares
            change = step @ design.T
            # Heavy tails make full steps overshoot, so no log variance moves by more than 1.
            length = 1 / np.abs(change).max(axis=1, keepdims=True, initial=1)
            coef += length * step
            log_variance += length * change
        leading = values.shape[:-1]
        return VarianceModel(
            coef.reshape(*leading, design.shape[1]),
            log_variance.min(axis=1).reshape(*leading, 1),
            log_variance.max(axis=1).reshape(*leading, 1),
        )

    def deviations(self, design: np.ndarray) -> np.ndarray:
        """Return (..., variables, subjects): the relative standard deviation that each subject's confounds imply."""
        return np.exp(np.clip(self.coef @ design.T, self.lowest, self.highest) / 2)
