"""A Cox model's baseline hazard, which turns relative hazards into absolute risks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mvdask.models.survival import entry_of
from mvdask.runtime.schemas import saved

FEWEST_EVENTS = 5  # between two knots
MOST_STEPS = 100  # of the round times that knots are chosen from
LOG_HAZARD_LIMIT = 30.0


@saved("Baseline", "times hazard")
@dataclass(frozen=True)
class Baseline:
    """Breslow's cumulative hazard for a log relative hazard of zero, at a few round times, and linear between them.

    Breslow's own steps would give away every subject's event time, so each stretch pools several events.
    """

    times: np.ndarray  # (knots,) rising, from the start of follow-up to its end
    hazard: np.ndarray  # (knots,) from zero

    @staticmethod
    def learn(y: np.ndarray, log_hazard: np.ndarray, weights: np.ndarray | None = None) -> "Baseline":
        """From a survival outcome, and each subject's log relative hazard and weight."""
        weights = np.ones(len(y)) if weights is None else weights
        y = y[weights > 0]
        risks = (weights * _relative_hazard(log_hazard))[weights > 0]
        event_times, step = np.unique(y["time"][y["event"]], return_inverse=True)
        at_risk = _total_from(event_times, y["time"], risks)
        entry = entry_of(y)
        if entry is not None:
            at_risk -= _total_from(event_times, entry, risks)
        events = np.bincount(step, weights[weights > 0][y["event"]])
        # Rounding in that difference must not leave less at risk than those who have the event.
        at_risk = np.maximum(at_risk, np.bincount(step, risks[y["event"]]))
        cumulative = np.r_[0, np.cumsum(events / at_risk)]
        knots = _knots(y)
        hazard = cumulative[np.searchsorted(event_times, knots, side="right")]
        hazard[0] = 0
        return Baseline(knots, hazard)

    @property
    def start(self) -> float:
        return float(self.times[0])

    @property
    def end(self) -> float:
        """The longest follow-up, rounded up. Nothing is known of later times, and the hazard there counts as zero."""
        return float(self.times[-1])

    def cumulative(self, times: ArrayLike) -> np.ndarray:
        """The cumulative hazard at times on the outcome's own scale."""
        return np.interp(np.asarray(times, float), self.times, self.hazard)

    def survival(self, log_hazard: np.ndarray, times: ArrayLike, entry: np.ndarray | None = None) -> np.ndarray:
        """(subjects, times): the chance of no event within each time after the subject's entry."""
        start = np.zeros((1, 1)) if entry is None else entry[:, None]
        hazard = self.cumulative(start + np.asarray(times, float)) - self.cumulative(start)
        return np.exp(-hazard * _relative_hazard(log_hazard)[:, None])


def _relative_hazard(log_hazard: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(log_hazard, -LOG_HAZARD_LIMIT, LOG_HAZARD_LIMIT))


def _total_from(thresholds: np.ndarray, times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each threshold, the sum of the values whose time is at least that."""
    order = np.argsort(times)
    totals = np.r_[np.cumsum(values[order][::-1])[::-1], 0]
    return totals[np.searchsorted(times[order], thresholds)]


def _knots(y: np.ndarray) -> np.ndarray:
    """The start, round times with enough events between them and after them, the last event's round time, the end."""
    entry = entry_of(y)
    grid = _round_times(0 if entry is None else entry.min(), y["time"].max())
    events = np.sort(y["time"][y["event"]])
    passed = np.searchsorted(events, grid, side="right")
    tied = passed - np.searchsorted(events, grid)
    is_free = (tied == 0) | (tied >= FEWEST_EVENTS)
    knots = [grid[0]]
    counted = 0
    for time, count in zip(grid[1:][is_free[1:]], passed[1:][is_free[1:]]):
        is_last = count == len(events) > counted
        if is_last or min(count - counted, len(events) - count) >= FEWEST_EVENTS:
            knots.append(time)
            counted = count
    return np.unique([*knots, grid[-1]])


def _round_times(first: float, last: float) -> np.ndarray:
    """Even steps of 1, 2 or 5 times a power of ten, from `first` or before it to beyond `last`."""
    least = ((last - first) or 1.0) / MOST_STEPS
    power = int(np.floor(np.log10(least)))
    step = next(digit * 10.0**power for digit in (1, 2, 5, 10) if digit * 10.0**power >= least)
    grid = np.round(step * np.arange(np.floor(first / step), np.floor(last / step) + 3), -power)
    return grid[: np.searchsorted(grid, last, side="right") + 1]
