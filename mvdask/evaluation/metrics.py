"""Scores of one set of predictions, each with every subject's influence on it.

The influence is the score's derivative by that subject's weight. It lets a resample be scored by one
matrix product, where scoring it afresh would sort all subjects again.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit, xlogy

TINY = 1e-15
NEWTON_STEPS = 30


@dataclass(frozen=True)
class Score:
    value: float
    influence: np.ndarray

    @staticmethod
    def undefined(n: int) -> "Score":
        return Score(np.nan, np.zeros(n))


def mean(values: np.ndarray, among: np.ndarray | None = None) -> Score:
    among = np.ones(len(values), bool) if among is None else among
    if not (count := np.count_nonzero(among)):
        return Score.undefined(len(values))
    value = float((values * among).sum() / count)
    return Score(value, (values - value) * (among / count))


def average(scores: list[Score]) -> Score:
    """Of those that are defined."""
    kept = [score for score in scores if not np.isnan(score.value)] or scores
    return Score(sum(s.value for s in kept) / len(kept), np.sum([s.influence for s in kept], axis=0) / len(kept))


def explained(loss: Score, null_loss: Score) -> Score:
    if not null_loss.value > 0:
        return Score.undefined(len(loss.influence))
    ratio = loss.value / null_loss.value
    return Score(1 - ratio, (ratio * null_loss.influence - loss.influence) / null_loss.value)


@dataclass(frozen=True)
class Detection:
    """One class against the rest."""

    case: np.ndarray
    risk: np.ndarray
    called: np.ndarray
    fold: np.ndarray

    @cached_property
    def _levels(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each subject's place among the distinct risks, and the cases and the controls at each."""
        level = np.unique(self.risk, return_inverse=True)[1]
        return level, np.bincount(level, self.case), np.bincount(level, ~self.case)

    def auc(self) -> Score:
        level, cases, controls = self._levels
        if not (cases.any() and controls.any()):
            return Score.undefined(len(level))
        below = mean(((controls.cumsum() - controls / 2) / controls.sum())[level], self.case)
        above = mean((1 - (cases.cumsum() - cases / 2) / cases.sum())[level], ~self.case)
        return Score(below.value, below.influence + above.influence)

    def fold_auc(self) -> Score:
        """The mean over the folds that hold both classes. Unlike the pooled AUC, it ignores the folds' intercepts."""
        order, influence, values = np.argsort(self.fold, kind="stable"), np.zeros(len(self.fold)), []
        for rows in np.split(order, np.flatnonzero(np.diff(self.fold[order])) + 1):
            score = Detection(self.case[rows], self.risk[rows], self.called[rows], self.fold[rows]).auc()
            if not np.isnan(score.value):
                influence[rows] = score.influence
                values.append(score.value)
        return Score(float(np.mean(values)), influence / len(values)) if values else Score.undefined(len(order))

    def average_precision(self) -> Score:
        level, cases, controls = self._levels
        flagged = (cases + controls)[::-1].cumsum()[::-1]
        precision = cases[::-1].cumsum()[::-1] / flagged
        score, pull = mean(precision[level], self.case), cases / flagged / max(cases.sum(), 1)
        # A subject also moves the precision of every case at or below their own risk.
        others = self.case * pull.cumsum()[level] - (pull * precision).cumsum()[level]
        return Score(score.value, score.influence + others)

    def accuracy(self) -> Score:
        return mean(self.called == self.case)

    def balanced_accuracy(self) -> Score:
        first, second = self.sensitivity(), self.specificity()
        return Score((first.value + second.value) / 2, (first.influence + second.influence) / 2)

    def sensitivity(self) -> Score:
        return mean(self.called, self.case)

    def specificity(self) -> Score:
        return mean(~self.called, ~self.case)

    def ppv(self) -> Score:
        return mean(self.case, self.called)

    def log_loss(self) -> Score:
        return mean(-np.log(np.maximum(np.where(self.case, self.risk, 1 - self.risk), TINY)))

    def brier(self) -> Score:
        return mean((self.risk - self.case) ** 2)

    @cached_property
    def _log_odds(self) -> np.ndarray:
        return logit(np.clip(self.risk, TINY, 1 - TINY))

    def calibration_intercept(self) -> Score:
        """The shift of the log-odds that would make the mean risk right."""
        return _last_logistic_coefficient(np.ones((1, len(self.case))), self.case, self._log_odds)

    def calibration_slope(self) -> Score:
        centred = self._log_odds - self._log_odds.mean()
        return _last_logistic_coefficient(np.array([np.ones(len(centred)), centred]), self.case, 0.0)


def _last_logistic_coefficient(columns: np.ndarray, case: np.ndarray, offset: np.ndarray | float) -> Score:
    """Undefined where there is no single optimum: for separated classes, or a constant column."""
    coef = np.zeros(len(columns))
    for _ in range(NEWTON_STEPS):
        fitted = expit(offset + coef @ columns)
        hessian = (columns * (fitted * (1 - fitted))) @ columns.T
        if np.linalg.eigvalsh(hessian)[0] < 1e-10:
            break
        influence = np.linalg.inv(hessian) @ columns * (case - fitted)
        step = influence.sum(axis=1)
        coef += step / max(1, abs(step[0]) / 2)
        if np.abs(step).max() < 1e-6:
            return Score(float(coef[-1]), influence[-1])
    return Score.undefined(len(case))


@dataclass(frozen=True)
class Classification:
    """Three classes or more. `y` holds class numbers."""

    y: np.ndarray
    probabilities: np.ndarray
    fold: np.ndarray

    @cached_property
    def classes(self) -> list[Detection]:
        called = self.probabilities.argmax(axis=1)
        return [Detection(self.y == k, risk, called == k, self.fold) for k, risk in enumerate(self.probabilities.T)]

    def _macro(self, metric: Callable[[Detection], Score]) -> Score:
        return average([metric(each) for each in self.classes])

    def auc(self) -> Score:
        return self._macro(Detection.auc)

    def fold_auc(self) -> Score:
        return self._macro(Detection.fold_auc)

    def accuracy(self) -> Score:
        return mean(self.probabilities.argmax(axis=1) == self.y)

    def balanced_accuracy(self) -> Score:
        return self._macro(Detection.sensitivity)

    def log_loss(self) -> Score:
        return mean(-np.log(np.maximum(self.probabilities[np.arange(len(self.y)), self.y], TINY)))

    def brier(self) -> Score:
        return mean(sum((each.risk - each.case) ** 2 for each in self.classes))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Regression:
    y: np.ndarray
    predicted: np.ndarray

    def r2(self) -> Score:
        return explained(mean((self.y - self.predicted) ** 2), mean((self.y - self.y.mean()) ** 2))

    def rmse(self) -> Score:
        squared = mean((self.y - self.predicted) ** 2)
        return Score(np.sqrt(squared.value), squared.influence / (2 * np.sqrt(squared.value) or 1))

    def mae(self) -> Score:
        return mean(np.abs(self.y - self.predicted))

    def correlation(self) -> Score:
        if not (np.ptp(self.y) and np.ptp(self.predicted)):
            return Score.undefined(len(self.y))
        a, b = ((values - values.mean()) / values.std() for values in (self.y, self.predicted))
        r = float((a * b).mean())
        return Score(r, (a * b - r * (a**2 + b**2) / 2) / len(a))

    def deviance(self) -> Score:
        return self._poisson_deviance(self.predicted)

    def d2(self) -> Score:
        return explained(self.deviance(), self._poisson_deviance(self.y.mean()))

    def _poisson_deviance(self, expected: np.ndarray | float) -> Score:
        return mean(2 * (xlogy(self.y, self.y / np.maximum(expected, TINY)) - self.y + expected))


# For each kind of outcome, the names of the methods above that apply. The first leads the summary.
METRICS = {
    "binary": (
        *("auc", "fold_auc", "accuracy", "balanced_accuracy", "sensitivity", "specificity", "ppv"),
        *("average_precision", "log_loss", "brier", "calibration_slope", "calibration_intercept"),
    ),
    "multiclass": ("auc", "fold_auc", "accuracy", "balanced_accuracy", "log_loss", "brier"),
    "gaussian": ("r2", "rmse", "mae", "correlation"),
    "poisson": ("d2", "deviance", "r2", "rmse", "mae", "correlation"),
}
CLASS_METRICS = ("accuracy", "balanced_accuracy", "auc", "sensitivity", "specificity", "ppv")
# The range of each metric that is not a share.
LIMITS = {
    **dict.fromkeys(("log_loss", "brier", "rmse", "mae", "deviance"), (0, np.inf)),
    **dict.fromkeys(("calibration_slope", "calibration_intercept"), (-np.inf, np.inf)),
    **dict.fromkeys(("r2", "d2"), (-np.inf, 1)),
    "correlation": (-1, 1),
}
TITLES = {
    "auc": "AUC",
    "fold_auc": "AUC within folds",
    "ppv": "PPV",
    "log_loss": "Log-loss",
    "brier": "Brier score",
    "r2": "R²",
    "d2": "D²",
    "rmse": "RMSE",
    "mae": "MAE",
}


def title_of(metric: str) -> str:
    return TITLES.get(metric, metric.replace("_", " ").capitalize())
