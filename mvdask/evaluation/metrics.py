"""Scores of one set of predictions, each with every subject's influence on it.

The influence is the score's derivative by that subject's weight. Its sums over groups and over folds give the
score's standard error, with no resampling.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit, xlogy

from mvdask.evaluation.intervals import EXPLAINED, POSITIVE
from mvdask.linalg.auc import placements

TINY = 1e-15
NEWTON_STEPS = 30
LOG_ODDS_TOLERANCE = 1e-3  # solvers find an intercept more closely than this


@dataclass(frozen=True)
class Score:
    """A metric's value on some subjects.

    A metric that behaves like a share has a variance of about value * (1 - value) / trials. That still says how
    little is known when all influences vanish, as they do at a perfect score and for a constant prediction.
    """

    value: float
    influence: np.ndarray  # (subjects,)
    trials: float = np.inf

    @staticmethod
    def undefined(n: int) -> "Score":
        return Score(np.nan, np.zeros(n))


def mean(values: np.ndarray, among: np.ndarray | None = None) -> Score:
    """The mean over all subjects, or over a mask of them. That of a mask is a share."""
    among = np.ones(len(values), bool) if among is None else among
    count = int(among.sum())
    if not count:
        return Score.undefined(len(values))
    value = float((values * among).sum() / count)
    return Score(value, (values - value) * (among / count), count if values.dtype == bool else np.inf)


def average(scores: list[Score]) -> Score:
    """The mean of those scores that are defined."""
    kept = [score for score in scores if not np.isnan(score.value)]
    if not kept:
        return scores[0]
    value = float(np.mean([score.value for score in kept]))
    influence = np.mean([score.influence for score in kept], axis=0)
    return Score(value, influence, len(kept) ** 2 / sum(1 / score.trials for score in kept))


def explained(loss: Score, null_loss: Score) -> Score:
    """The share of a null model's loss that the predictions remove."""
    n = len(loss.influence)
    if not null_loss.value > 0:
        return Score.undefined(n)
    ratio = loss.value / null_loss.value
    influence = (ratio * null_loss.influence - loss.influence) / null_loss.value
    # With normal errors, the variance of R² is 4 R² (1 - R²)² / n.
    return Score(1 - ratio, influence, n / (4 * np.clip(ratio, TINY, 1)))


def _log_odds(risk: np.ndarray) -> np.ndarray:
    return logit(np.clip(risk, TINY, 1 - TINY))


def _auc(case: np.ndarray, risk: np.ndarray) -> Score:
    """The chance that a case has a higher risk than a control, with DeLong's influences."""
    if case.all() or not case.any():
        return Score.undefined(len(case))
    wins = np.empty(len(case))
    wins[case] = placements(risk[case], risk[~case])
    wins[~case] = 1 - placements(risk[~case], risk[case])
    of_cases = mean(wins, case)
    of_controls = mean(wins, ~case)
    return Score(of_cases.value, of_cases.influence + of_controls.influence, _auc_trials(case))


def _auc_trials(case: np.ndarray) -> float:
    """At chance this gives Mann and Whitney's exact variance, and elsewhere about that of two normal classes."""
    cases = int(case.sum())
    return 3 * cases * (len(case) - cases) / (len(case) + 1)


@dataclass(frozen=True)
class Ranking:
    """Subjects whose scores may be compared with one another, and their share of the mean AUC."""

    rows: np.ndarray
    scores: np.ndarray
    weight: float


@dataclass(frozen=True)
class Detection:
    """One class against the rest. Each array has an entry for each subject."""

    case: np.ndarray
    risk: np.ndarray
    called: np.ndarray
    fold: np.ndarray
    base_rate: np.ndarray  # the share of cases among those who trained the subject's fit

    def auc(self) -> Score:
        return _auc(self.case, self.risk)

    def fold_auc(self) -> Score:
        """The mean of the folds' own AUCs, which never compares the predictions of two fits."""
        rankings = self.rankings()
        if not rankings:
            return Score.undefined(len(self.case))
        scores = [_auc(self.case[ranking.rows], ranking.scores) for ranking in rankings]
        weights = np.array([ranking.weight for ranking in rankings])
        value = float(np.average([score.value for score in scores], weights=weights))
        influence = np.zeros(len(self.case))
        for ranking, score in zip(rankings, scores):
            # A subject also moves the fold's weight, the more so if their class is the rarer one. Without this, a
            # fold's only case would have no influence.
            case = self.case[ranking.rows]
            own_class = np.where(case, case.sum(), (~case).sum())
            pull = 1 / own_class - 1 / len(case)
            influence[ranking.rows] = ranking.weight * (score.influence + pull * (score.value - value))
        return Score(value, influence, 1 / np.sum(weights**2 / [score.trials for score in scores]))

    def rankings(self) -> list[Ranking]:
        """The folds that hold both classes. If most subjects are in none, as in leave-one-out, all subjects at once."""
        if self.case.all() or not self.case.any():
            return []
        order = np.argsort(self.fold, kind="stable")
        folds = np.split(order, np.flatnonzero(np.diff(self.fold[order])) + 1)
        mixed = [rows for rows in folds if 0 < np.count_nonzero(self.case[rows]) < len(rows)]
        if 2 * sum(map(len, mixed)) < len(order):
            return [Ranking(np.arange(len(order)), self._evidence(), 1.0)]
        trials = np.array([_auc_trials(self.case[rows]) for rows in mixed])
        # Folds count alike, but for those so small that their luck would swing the mean.
        weights = np.minimum(trials, trials.mean() / 2)
        return [Ranking(rows, self.risk[rows], weight) for rows, weight in zip(mixed, weights / weights.sum())]

    def _evidence(self) -> np.ndarray:
        """Each subject's log-odds beyond those of their fit's base rate.

        Holding out a case lowers that fit's base rate, so plain pooling would rank a useless model below chance.
        """
        # Equal predictions stay tied, in case the model ignores its base rate.
        level = np.unique(self.risk, return_inverse=True)[1]
        offset = np.bincount(level, _log_odds(self.base_rate)) / np.bincount(level)
        evidence = _log_odds(self.risk) - offset[level]
        return np.where(np.abs(evidence) < LOG_ODDS_TOLERANCE, 0, evidence)

    def average_precision(self) -> Score:
        level = np.unique(self.risk, return_inverse=True)[1]
        cases = np.bincount(level, self.case)
        flagged = np.bincount(level)[::-1].cumsum()[::-1]
        precision = cases[::-1].cumsum()[::-1] / flagged
        score = mean(precision[level], self.case)
        # A subject also moves the precision of every case at or below their own risk.
        pull = cases / flagged / max(cases.sum(), 1)
        others = self.case * pull.cumsum()[level] - (pull * precision).cumsum()[level]
        return Score(score.value, score.influence + others, max(cases.sum(), 1))

    def accuracy(self) -> Score:
        return mean(self.called == self.case)

    def balanced_accuracy(self) -> Score:
        if self.case.all() or not self.case.any():
            return Score.undefined(len(self.case))
        return average([self.sensitivity(), self.specificity()])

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

    def calibration_intercept(self) -> Score:
        """The shift of the log-odds that would make the mean risk right."""
        return _last_logistic_coefficient(np.ones((1, len(self.case))), self.case, _log_odds(self.risk))

    def calibration_slope(self) -> Score:
        centred = _log_odds(self.risk)
        centred -= centred.mean()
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
    """Any number of classes. `y` holds class numbers."""

    y: np.ndarray
    probabilities: np.ndarray  # (subjects, classes)
    fold: np.ndarray
    base_rates: np.ndarray  # (subjects, classes)

    @cached_property
    def classes(self) -> list[Detection]:
        called = self.probabilities.argmax(axis=1)
        return [
            Detection(self.y == k, risk, called == k, self.fold, self.base_rates[:, k])
            for k, risk in enumerate(self.probabilities.T)
        ]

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
        return mean(np.sum([(each.risk - each.case) ** 2 for each in self.classes], axis=0))


@dataclass(frozen=True)
class Regression:
    """A number or a count. Each array has an entry for each subject."""

    y: np.ndarray
    predicted: np.ndarray
    training_mean: np.ndarray  # of those who trained the subject's fit

    def r2(self) -> Score:
        return explained(self._squared_error(self.predicted), self._squared_error(self.y.mean()))

    def fold_r2(self) -> Score:
        """R² against each fold's training mean, which is what a model that learns nothing predicts."""
        return explained(self._squared_error(self.predicted), self._squared_error(self.training_mean))

    def rmse(self) -> Score:
        squared = self._squared_error(self.predicted)
        root = np.sqrt(squared.value)
        return Score(root, squared.influence / (2 * root or 1))

    def mae(self) -> Score:
        return mean(np.abs(self.y - self.predicted))

    def correlation(self) -> Score:
        if not (np.ptp(self.y) and np.ptp(self.predicted)):
            return Score.undefined(len(self.y))
        a = (self.y - self.y.mean()) / self.y.std()
        b = (self.predicted - self.predicted.mean()) / self.predicted.std()
        r = float((a * b).mean())
        return Score(r, (a * b - r * (a**2 + b**2) / 2) / len(a))

    def deviance(self) -> Score:
        return self._poisson_deviance(self.predicted)

    def d2(self) -> Score:
        return explained(self.deviance(), self._poisson_deviance(self.y.mean()))

    def fold_d2(self) -> Score:
        """D² against each fold's training mean."""
        return explained(self.deviance(), self._poisson_deviance(self.training_mean))

    def _squared_error(self, expected: np.ndarray | float) -> Score:
        return mean((self.y - expected) ** 2)

    def _poisson_deviance(self, expected: np.ndarray | float) -> Score:
        return mean(2 * (xlogy(self.y, self.y / np.maximum(expected, TINY)) - self.y + expected))


# For each kind of outcome, the names of the methods above that apply: the leading one, its pooled form, and the rest.
METRICS = {
    "binary": (
        "fold_auc",
        "auc",
        "accuracy",
        "balanced_accuracy",
        "sensitivity",
        "specificity",
        "ppv",
        "average_precision",
        "log_loss",
        "brier",
        "calibration_slope",
        "calibration_intercept",
    ),
    "multiclass": ("fold_auc", "auc", "accuracy", "balanced_accuracy", "log_loss", "brier"),
    "gaussian": ("fold_r2", "r2", "rmse", "mae", "correlation"),
    "poisson": ("fold_d2", "d2", "deviance", "r2", "rmse", "mae", "correlation"),
}
CLASS_METRICS = ("accuracy", "balanced_accuracy", "fold_auc", "auc", "sensitivity", "specificity", "ppv")
THRESHOLDED = ("balanced_accuracy", "sensitivity", "specificity", "ppv")
CHANCE = {"fold_auc": 0.5, "fold_r2": 0, "fold_d2": 0}
LOSSES = ("log_loss", "brier", "rmse", "mae", "deviance")
# The value that a metric should have, where that is not its highest.
IDEALS = {"calibration_slope": 1, "calibration_intercept": 0}
# The range of each metric that is not a share.
LIMITS = {
    **dict.fromkeys(LOSSES, POSITIVE),
    **dict.fromkeys(IDEALS, (-np.inf, np.inf)),
    **dict.fromkeys(("fold_r2", "r2", "fold_d2", "d2"), EXPLAINED),
    "correlation": (-1, 1),
}
TITLES = {
    "fold_auc": "AUC",
    "fold_r2": "R²",
    "fold_d2": "D²",
    "auc": "Pooled AUC",
    "r2": "Pooled R²",
    "d2": "Pooled D²",
    "ppv": "PPV",
    "log_loss": "Log-loss",
    "brier": "Brier score",
    "rmse": "RMSE",
    "mae": "MAE",
}


def title_of(metric: str) -> str:
    return TITLES.get(metric, metric.replace("_", " ").capitalize())
