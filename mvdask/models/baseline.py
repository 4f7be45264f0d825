"""A Cox model's baseline hazard, which turns relative hazards into absolute risks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mvdask.glm.losses.base import ETA_LIMIT
from mvdask.glm.losses.cox import breslow_hazard
from mvdask.glm.target import Target
from mvdask.models.survival import entry_of
from mvdask.runtime.schemas import saved

FEWEST_EVENTS = 5  # between two knots
MOST_STEPS = 100  # of the round times that knots are chosen from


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
        target = Target(y["event"].astype(float), weights, time=y["time"], entry=entry_of(y))
        event_times, steps = breslow_hazard(target, log_hazard)
        cumulative = np.r_[0, np.cumsum(steps)]
        knots = _knots(y[target.weight_or_ones > 0])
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
        return np.exp(-hazard * np.exp(np.minimum(log_hazard, ETA_LIMIT))[:, None])


def _knots(y: np.ndarray) -> np.ndarray:
    """The start, the last round time before any event, round times with enough events between them, and the end."""
    entry = entry_of(y)
    grid = round_times(0 if entry is None else entry.min(), y["time"].max())
    events = np.sort(y["time"][y["event"]])
    passed = np.searchsorted(events, grid, side="right")
    tied = passed - np.searchsorted(events, grid)
    is_free = (tied == 0) | (tied >= FEWEST_EVENTS)
    knots = [grid[0], *grid[is_free & (passed == 0)][-1:]]
    counted = 0
    for time, count in zip(grid[1:][is_free[1:]], passed[1:][is_free[1:]]):
        if count - counted >= FEWEST_EVENTS:
            knots.append(time)
            counted = count
    return np.unique([*knots, grid[-1]])


def round_times(first: float, last: float, most_steps: int = MOST_STEPS) -> np.ndarray:
    """Even steps of 1, 2 or 5 times a power of ten, from `first` or before it to beyond `last`."""
    least = ((last - first) or 1.0) / most_steps
    power = int(np.floor(np.log10(least)))
    step = next(digit * 10.0**power for digit in (1, 2, 5, 10) if digit * 10.0**power >= least)
    grid = np.round(step * np.arange(np.floor(first / step), np.floor(last / step) + 3), -power)
    return grid[: np.searchsorted(grid, last, side="right") + 1]
