"""The times since entry at which a survival model's absolute risks are judged."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from mvdask.errors import InputError
from mvdask.glm.penalty import as_numbers
from mvdask.models.analysis import FoldResult
from mvdask.models.baseline import Baseline
from mvdask.models.survival import entry_of, is_survival

MOST_TIMES = 10


def follow_up(y: np.ndarray) -> np.ndarray:
    """Each subject's time from entry to their event or censoring."""
    entry = entry_of(y)
    return y["time"] if entry is None else y["time"] - entry


def read_times(times: ArrayLike | None, y: np.ndarray, known_until: float = np.inf) -> tuple[float, ...]:
    """Rising times within these subjects' follow-up. The default is the rounded quartiles of their event times."""
    if not is_survival(y):
        if times is not None:
            raise InputError("times goes with a survival model. Leave it out, or use StaPLRSurvival.")
        return ()
    followed = follow_up(y)
    longest = min(followed.max(), known_until)
    if times is None:
        quartiles = np.quantile(followed[y["event"]], [0.25, 0.5, 0.75]) if y["event"].any() else np.zeros(0)
        usable = {time for time in map(_rounded, quartiles) if 0 < time < longest}
        return tuple(sorted(usable)) or (_rounded(longest / 2),)
    given = np.unique(as_numbers(times))
    if not 0 < len(given) <= MOST_TIMES or not (given > 0).all():
        raise InputError(f"times must be one to {MOST_TIMES} numbers above zero, such as [5, 10]; not {times!r}.")
    if given[-1] > longest and not np.isclose(given[-1], longest):
        raise InputError(
            f"times holds {given[-1]:g}, and follow-up ends at about {longest:.3g}. Times count from each subject's "
            "entry, in the unit of the outcome. Give earlier ones."
        )
    return tuple(given.tolist())


def _rounded(time: float) -> float:
    return float(f"{time:.2g}")


def risk_labels(times: tuple[float, ...]) -> list[str]:
    return [f"risk_{time:g}" for time in times]


def risk_columns(log_hazard: np.ndarray, baseline: Baseline, y: np.ndarray, times: tuple[float, ...]) -> np.ndarray:
    """(subjects, 1 + times): the log hazards, (subjects, 1), and the risk by each time. Of `y`, it uses the entry."""
    return np.hstack([log_hazard, 1 - baseline.survival(log_hazard[:, 0], times, entry_of(y))])


def with_risks(result: FoldResult, y: np.ndarray, times: tuple[float, ...]) -> FoldResult:
    """A survival model's result with `risk_columns` for predictions. `y` is of the fold's test subjects."""
    if result.baseline is None:
        return result
    comparisons = {
        name: risk_columns(log_hazard, result.baselines[name], y, times)
        for name, log_hazard in result.comparisons.items()
    }
    predictions = risk_columns(result.predictions, result.baseline, y, times)
    return replace(result, predictions=predictions, comparisons=comparisons)
