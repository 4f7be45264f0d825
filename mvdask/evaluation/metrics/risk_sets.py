"""Who is at risk at each event, and what follows from that: Kaplan and Meier's curve, and a small Cox regression."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mvdask.evaluation.metrics.score import Score
from mvdask.models.survival import entry_of

NEWTON_STEPS = 50
LONGEST_STEP = 3.0  # In the log hazard of a subject who lies three SDs out.


@dataclass(frozen=True)
class RiskSets:
    """Each array has an entry for each subject, who is at risk after `entry` and up to `time`."""

    time: np.ndarray
    event: np.ndarray
    weight: np.ndarray
    entry: np.ndarray | None = None

    @staticmethod
    def of(y: np.ndarray, weight: np.ndarray | None = None) -> "RiskSets":
        """From a survival outcome."""
        return RiskSets(y["time"], y["event"], np.ones(len(y)) if weight is None else weight, entry_of(y))

    @cached_property
    def event_times(self) -> np.ndarray:
        return np.unique(self.time[self.event])

    @cached_property
    def n_passed(self) -> np.ndarray:
        """(subjects,): how many event times lie at or before each subject's own time."""
        return np.searchsorted(self.event_times, self.time, side="right")

    @cached_property
    def events(self) -> np.ndarray:
        """(event times,): the weight of the events at each."""
        return np.bincount(self.n_passed, self.weight * self.event, len(self.event_times) + 1)[1:]

    @cached_property
    def _stays(self) -> csr_array:
        """(subjects, 1 + event times): 1 at the count of event times passed on leaving, and -1 at that on entering."""
        n = len(self.time)
        entered = np.zeros(n, int) if self.entry is None else np.searchsorted(self.event_times, self.entry, "right")
        places = np.column_stack([entered, self.n_passed]).ravel()
        return csr_array((np.tile([-1.0, 1.0], n), places, 2 * np.arange(n + 1)), (n, len(self.event_times) + 1))

    def sum_at_risk(self, values: np.ndarray) -> np.ndarray:
        """(event times, ...): the sum of `values`, (subjects, ...), over those at risk."""
        return (self._stays.T @ values)[:0:-1].cumsum(axis=0)[::-1]

    def sum_over_stay(self, values: np.ndarray) -> np.ndarray:
        """(subjects, ...): the sum of `values`, (event times, ...), over the times at which each is at risk."""
        return self._stays @ np.concatenate([np.zeros((1, *values.shape[1:])), values.cumsum(axis=0)])

    def risk_by(self, time: float) -> Score:
        """One less Kaplan and Meier's survival. The influences give Greenwood's variance."""
        counts = self.event_times <= time
        at_risk = self.sum_at_risk(self.weight)
        survivors = at_risk - self.events
        if (survivors[counts] <= 1e-12 * at_risk[counts]).any():
            return Score(1.0, np.zeros(len(self.time)))
        survival = float(np.prod(survivors[counts] / at_risk[counts]))
        per_event = np.divide(1, survivors, np.zeros(len(counts)), where=counts)
        own = self.event * np.r_[0, per_event][self.n_passed]
        expected = self.sum_over_stay(per_event * self.events / at_risk)
        return Score(1 - survival, survival * self.weight * (own - expected))


class CoxFit(NamedTuple):
    coef: np.ndarray  # (columns,)
    expected: np.ndarray  # (subjects,): each one's cumulative hazard, which is their expected number of events
    influence: np.ndarray | None  # (subjects, columns); None where there is no single optimum


def cox_regression(sets: RiskSets, columns: np.ndarray, ridge: float = 0.0) -> CoxFit:
    """Maximise Breslow's partial log-likelihood less ridge |coef|² / 2, for centred `columns`, (subjects, columns)."""
    coef = np.zeros(columns.shape[1])
    for _ in range(NEWTON_STEPS):
        log_hazard = columns @ coef
        hazard = np.exp(log_hazard - log_hazard.max())
        total = np.maximum(sets.sum_at_risk(sets.weight * hazard), 1e-100)
        means = sets.sum_at_risk((sets.weight * hazard)[:, None] * columns) / total[:, None]
        steps = sets.events / total
        expected = hazard * sets.sum_over_stay(steps)
        hessian = (columns.T * (sets.weight * expected)) @ columns - (means.T * sets.events) @ means
        hessian += ridge * np.eye(len(coef))
        if not np.linalg.eigvalsh(hessian)[0] > 1e-10:
            break
        step = np.linalg.solve(hessian, (sets.weight * (sets.event - expected)) @ columns - ridge * coef)
        reach = 3 * (columns @ step).std()
        coef += step / max(1, reach / LONGEST_STEP)
        if reach < 1e-7:
            own = sets.event[:, None] * (columns - np.vstack([np.zeros(len(coef)), means])[sets.n_passed])
            shared = expected[:, None] * columns - hazard[:, None] * sets.sum_over_stay(steps[:, None] * means)
            return CoxFit(coef, expected, sets.weight[:, None] * (own - shared) @ np.linalg.inv(hessian))
    return CoxFit(coef, expected, None)
