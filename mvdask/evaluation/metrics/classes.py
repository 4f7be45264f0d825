"""The metrics of two or more classes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from mvdask.evaluation.metrics.score import TINY, Score, average, effective_count, mean, rows_by_fold, scale_drift

NEWTON_STEPS = 30
LOG_ODDS_TOLERANCE = 1e-3  # solvers find an intercept more closely than this


def log_odds(risk: np.ndarray) -> np.ndarray:
    return logit(np.clip(risk, TINY, 1 - TINY))


def auc_score(case: np.ndarray, risk: np.ndarray, weight: np.ndarray) -> Score:
    """The chance that a case has a higher risk than a control, with DeLong's influences."""
    of_cases = weight * case
    of_controls = weight - of_cases
    if not (of_cases.any() and of_controls.any()):
        return Score.undefined(len(case))
    level = np.unique(risk, return_inverse=True)[1]
    by_cases = mean(_share_below(level, of_controls), of_cases)
    by_controls = mean(1 - _share_below(level, of_cases), of_controls)
    cases = effective_count(of_cases)
    controls = effective_count(of_controls)
    # At chance these trials give Mann and Whitney's exact variance, and elsewhere about that of two normal classes.
    trials = 3 * cases * controls / (cases + controls + 1)
    return Score(by_cases.value, by_cases.influence + by_controls.influence, trials)


def _share_below(level: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """For each subject, the share of all weight that lies below their level. Their own level counts half."""
    at_level = np.bincount(level, weight)
    up_to = at_level.cumsum()
    return ((up_to - at_level / 2) / up_to[-1])[level]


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
    weight: np.ndarray

    def auc(self) -> Score:
        return auc_score(self.case, self.risk, self.weight)

    def fold_auc(self) -> Score:
        """The mean of the folds' own AUCs, which never compares the predictions of two fits."""
        rankings = self.rankings()
        if not rankings:
            return Score.undefined(len(self.case))
        scores = [auc_score(self.case[each.rows], each.scores, self.weight[each.rows]) for each in rankings]
        weights = np.array([ranking.weight for ranking in rankings])
        value = float(np.average([score.value for score in scores], weights=weights))
        influence = np.zeros(len(self.case))
        for ranking, score in zip(rankings, scores):
            # A subject also moves the fold's weight, the more so if their class is the rarer one. Without this, a
            # fold's only case would have no influence.
            case = self.case[ranking.rows]
            weight = self.weight[ranking.rows]
            on_weight = weight / np.where(case, weight @ case, weight @ ~case) - weight / weight.sum()
            influence[ranking.rows] = ranking.weight * (score.influence + on_weight * (score.value - value))
        return Score(value, influence, 1 / np.sum(weights**2 / [score.trials for score in scores]))

    def rankings(self) -> list[Ranking]:
        """The folds that hold both classes. If most subjects are in none, as in leave-one-out, all subjects at once."""
        if self.case.all() or not self.case.any():
            return []
        mixed = [rows for rows in rows_by_fold(self.fold) if 0 < np.count_nonzero(self.case[rows]) < len(rows)]
        totals = np.array([self.weight[rows].sum() for rows in mixed])
        if 2 * totals.sum() < self.weight.sum():
            return [Ranking(np.arange(len(self.case)), self._evidence(), 1.0)]
        cases = np.array([self.weight[rows] @ self.case[rows] for rows in mixed])
        sizes = cases * (totals - cases) / totals
        # Folds count alike, but for those so small that their luck would swing the mean.
        weights = np.minimum(sizes, sizes.mean() / 2)
        return [Ranking(rows, self.risk[rows], weight) for rows, weight in zip(mixed, weights / weights.sum())]

    def _evidence(self) -> np.ndarray:
        """Each subject's log-odds beyond those of their fit's base rate.

        Holding out a case lowers that fit's base rate, so plain pooling would rank a useless model below chance.
        """
        # Equal predictions stay tied, in case the model ignores its base rate.
        level = np.unique(self.risk, return_inverse=True)[1]
        offset = np.bincount(level, self.weight * log_odds(self.base_rate)) / np.bincount(level, self.weight)
        evidence = log_odds(self.risk) - offset[level]
        return np.where(np.abs(evidence) < LOG_ODDS_TOLERANCE, 0, evidence)

    def average_precision(self) -> Score:
        level = np.unique(self.risk, return_inverse=True)[1]
        of_cases = self.weight * self.case
        cases = np.bincount(level, of_cases)
        flagged = np.bincount(level, self.weight)[::-1].cumsum()[::-1]
        precision = cases[::-1].cumsum()[::-1] / flagged
        score = mean(precision[level], of_cases)
        # A subject also moves the precision of every case at or below their own risk.
        on_precision = cases / flagged / (cases.sum() or 1)
        others = self.case * on_precision.cumsum()[level] - (on_precision * precision).cumsum()[level]
        return Score(score.value, score.influence + self.weight * others, max(effective_count(of_cases), 1))

    def accuracy(self) -> Score:
        return mean(self.called == self.case, self.weight)

    def balanced_accuracy(self) -> Score:
        if self.case.all() or not self.case.any():
            return Score.undefined(len(self.case))
        return average([self.sensitivity(), self.specificity()])

    def sensitivity(self) -> Score:
        return mean(self.called, self.weight * self.case)

    def specificity(self) -> Score:
        return mean(~self.called, self.weight * ~self.case)

    def ppv(self) -> Score:
        return mean(self.case, self.weight * self.called)

    def npv(self) -> Score:
        return mean(~self.case, self.weight * ~self.called)

    def log_loss(self) -> Score:
        return mean(-np.log(np.maximum(np.where(self.case, self.risk, 1 - self.risk), TINY)), self.weight)

    def brier(self) -> Score:
        return mean((self.risk - self.case) ** 2, self.weight)

    def calibration_intercept(self) -> Score:
        """The shift of the log-odds that would make the mean risk right."""
        return self._last_logistic_coefficient(np.ones((1, len(self.case))), log_odds(self.risk))

    def calibration_slope(self) -> Score:
        centred = log_odds(self.risk)
        centred -= centred.mean()
        slope = self._last_logistic_coefficient(np.array([np.ones(len(centred)), centred]), 0.0)
        return replace(slope, drift=scale_drift(centred, self.fold))

    def _last_logistic_coefficient(self, columns: np.ndarray, offset: np.ndarray | float) -> Score:
        """Undefined where there is no single optimum: for separated classes, or a constant column."""
        coef = np.zeros(len(columns))
        for _ in range(NEWTON_STEPS):
            fitted = expit(offset + coef @ columns)
            hessian = (columns * (self.weight * fitted * (1 - fitted))) @ columns.T
            if np.linalg.eigvalsh(hessian)[0] < 1e-10:
                break
            influence = np.linalg.inv(hessian) @ columns * (self.weight * (self.case - fitted))
            step = influence.sum(axis=1)
            coef += step / max(1, abs(step[0]) / 2)
            if np.abs(step).max() < 1e-6:
                return Score(float(coef[-1]), influence[-1])
        return Score.undefined(len(self.case))


@dataclass(frozen=True)
class Classification:
    """Any number of classes. `y` and `called` hold class numbers."""

    y: np.ndarray
    probabilities: np.ndarray  # (subjects, classes)
    called: np.ndarray
    fold: np.ndarray
    base_rates: np.ndarray  # (subjects, classes)
    weight: np.ndarray

    @cached_property
    def classes(self) -> list[Detection]:
        return [
            Detection(self.y == k, risk, self.called == k, self.fold, self.base_rates[:, k], self.weight)
            for k, risk in enumerate(self.probabilities.T)
        ]

    def _macro(self, metric: Callable[[Detection], Score]) -> Score:
        return average([metric(each) for each in self.classes])

    def auc(self) -> Score:
        return self._macro(Detection.auc)

    def fold_auc(self) -> Score:
        return self._macro(Detection.fold_auc)

    def accuracy(self) -> Score:
        return mean(self.called == self.y, self.weight)

    def balanced_accuracy(self) -> Score:
        return self._macro(Detection.sensitivity)

    def log_loss(self) -> Score:
        return mean(-np.log(np.maximum(self.probabilities[np.arange(len(self.y)), self.y], TINY)), self.weight)

    def brier(self) -> Score:
        return mean(np.sum([(each.risk - each.case) ** 2 for each in self.classes], axis=0), self.weight)
