"""The metrics of a time to an event. Each takes O(n log n).

Harrell's C and the calibration slope are on the model's own time scale. The others are for the time since entry, up
to a horizon, and weigh each subject by the inverse of their chance to be still followed, as scikit-survival does.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mvdask.evaluation.metrics.classes import auc_score
from mvdask.evaluation.metrics.risk_sets import RiskSets, cox_regression
from mvdask.evaluation.metrics.score import Score, mean, ratio, rows_by_fold, scale_drift
from mvdask.linalg.concordance import Pairs


@dataclass(frozen=True)
class _PairSums:
    """Sums over the comparable pairs of some subjects. Each array opens with the concordant ones, and then has all."""

    totals: np.ndarray  # (2,)
    by_subject: np.ndarray  # (2, subjects): over the pairs that each is in
    null_variance: float  # of the concordant total, for scores that mean nothing

    @staticmethod
    def of(pairs: Pairs, weight: np.ndarray, event_weight: np.ndarray) -> "_PairSums":
        earlier = pairs.as_earlier(weight) * event_weight
        later = pairs.as_later(event_weight) * weight
        # An event's rank among m others is uniform, with a variance of m (m + 2) / 12.
        typical = weight @ weight / weight.sum()
        null_variance = earlier[1] @ (earlier[1] + 2 * typical * event_weight) / 12
        return _PairSums(earlier.sum(axis=1), earlier + later, float(null_variance))

    def index(self) -> Score:
        concordant, comparable = self.totals
        if not comparable > 0:
            return Score.undefined(self.by_subject.shape[1])
        value = float(concordant / comparable)
        influence = (self.by_subject[0] - value * self.by_subject[1]) / comparable
        return Score(value, influence, comparable**2 / (4 * self.null_variance))


@dataclass(frozen=True)
class Survival:
    """Each array has an entry for each subject."""

    sets: RiskSets
    log_hazard: np.ndarray
    risk: np.ndarray  # of an event within `horizon` of entry
    horizon: float
    fold: np.ndarray

    @property
    def weight(self) -> np.ndarray:
        return self.sets.weight

    def c(self) -> Score:
        """Harrell's C."""
        return self._harrell(np.arange(len(self.fold))).index()

    def fold_c(self) -> Score:
        """Harrell's C within the folds, which never compares the predictions of two fits.

        Pairs grow as the square of a fold's size, so each fold's are divided by its size. If most subjects are alone
        in their folds, as in leave-one-out, it is the pooled C.
        """
        weight = self.weight
        folds = [rows for rows in rows_by_fold(self.fold) if len(rows) > 1]
        if 2 * sum(weight[rows].sum() for rows in folds) < weight.sum():
            return self.c()
        totals = np.zeros(2)
        by_subject = np.zeros((2, len(weight)))
        null_variance = 0.0
        for rows in folds:
            sums = self._harrell(rows)
            size = weight[rows].sum()
            totals += sums.totals / size
            by_subject[:, rows] = (sums.by_subject - np.outer(sums.totals, weight[rows] / size)) / size
            null_variance += sums.null_variance / size**2
        return _PairSums(totals, by_subject, null_variance).index() if totals[1] > 0 else self.c()

    def _harrell(self, rows: np.ndarray) -> _PairSums:
        sets = self.sets
        entry = None if sets.entry is None else sets.entry[rows]
        pairs = Pairs.of(sets.time[rows], sets.event[rows], self.log_hazard[rows], entry)
        return _PairSums.of(pairs, sets.weight[rows], sets.weight[rows])

    def uno_c(self) -> Score:
        """Uno's C for the events before the horizon, which does not depend on how subjects were censored."""
        sets = self.since_entry
        pairs = Pairs.of(sets.time, sets.event, self._ranking)
        event_weight = sets.weight * self.inverse_followed**2 * (sets.time < self.horizon)
        return _PairSums.of(pairs, sets.weight, event_weight).index()

    def time_auc(self) -> Score:
        """The AUC of those with an event by the horizon against those followed beyond it."""
        return auc_score(self.case, self._ranking, self.weight * self.inverse_followed)

    def time_brier(self) -> Score:
        if not self.is_followed:
            return Score.undefined(len(self.fold))
        return mean((self.risk - self.case) ** 2 * self.inverse_followed, self.weight)

    def calibration_slope(self) -> Score:
        """The coefficient of the log hazard in a Cox regression."""
        fit = cox_regression(self.sets, (self.log_hazard - self.log_hazard.mean())[:, None])
        if fit.influence is None:
            return Score.undefined(len(self.fold))
        return Score(float(fit.coef[0]), fit.influence[:, 0], drift=scale_drift(self.log_hazard, self.fold))

    def observed_to_expected(self) -> Score:
        """Kaplan and Meier's risk by the horizon, over the mean predicted risk."""
        if not (self.is_followed and self.case.any()):
            return Score.undefined(len(self.fold))
        return ratio(self.since_entry.risk_by(self.horizon), mean(self.risk, self.weight))

    @cached_property
    def since_entry(self) -> RiskSets:
        sets = self.sets
        time = sets.time if sets.entry is None else sets.time - sets.entry
        if np.isclose(time.max(), self.horizon):  # The study ended there, and those who saw its end had no event.
            at_end = np.isclose(time, self.horizon)
            time = np.where(at_end, np.where(sets.event, self.horizon, np.nextafter(self.horizon, np.inf)), time)
        return RiskSets(time, sets.event, sets.weight)

    @cached_property
    def case(self) -> np.ndarray:
        """Who had an event by the horizon."""
        return self.since_entry.event & (self.since_entry.time <= self.horizon)

    @property
    def is_followed(self) -> bool:
        """Whether anyone was followed beyond the horizon."""
        return bool((self.since_entry.time > self.horizon).any())

    @cached_property
    def inverse_followed(self) -> np.ndarray:
        """One over the chance to be followed until the horizon or one's event; 0 for those censored before either."""
        sets = self.since_entry
        times, place = np.unique(sets.time, return_inverse=True)
        leaving = np.bincount(place, sets.weight)
        later = np.r_[leaving[:0:-1].cumsum()[::-1], 0]
        censored = np.bincount(place, sets.weight * ~sets.event)
        # At one and the same time, events come before censoring.
        stays = np.divide(later, later + censored, np.ones(len(times)), where=censored > 0)
        followed = np.r_[1, stays.cumprod()][np.minimum(place + 1, np.searchsorted(times, self.horizon, "right"))]
        is_known = self.case | (sets.time > self.horizon)
        return np.divide(1, followed, np.zeros(len(place)), where=is_known & (followed > 0))

    @property
    def _ranking(self) -> np.ndarray:
        """With delayed entry, the risk also depends on when a subject entered."""
        return self.log_hazard if self.sets.entry is None else self.risk
