"""The risk above which a subject is called a case: given by the user, or learnt from a fit's training subjects."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal, TypeAlias

import numpy as np
from scipy.special import expit

from mvdask.errors import InputError
from mvdask.evaluation.metrics.classes import LOG_ODDS_TOLERANCE, log_odds

EVEN = 0.5  # It calls the more probable class.
RARE = 0.2  # Below this share, a class is seldom the more probable one, however good the model.
SPECIFICITIES = np.arange(1, 200) / 200  # Those for which each fit's threshold is kept.

Rule: TypeAlias = float | Literal["prevalence"]
ThresholdChoice: TypeAlias = Rule | Literal["auto"]


@dataclass(frozen=True)
class Threshold:
    """The threshold behind accuracy, sensitivity and their like.

    Attributes
    ----------
    rule
        "fixed", or "prevalence" for the share of cases among each fit's training subjects.
    value
        Its mean over the outer fits.
    """

    rule: Literal["fixed", "prevalence"]
    value: float

    def __str__(self) -> str:
        origin = "" if self.rule == "fixed" else ", the share of cases among the training subjects"
        return f"A subject is called a case at a risk above {self.value:.2g}{origin}."


def check_threshold(choice: object) -> None:
    is_risk = isinstance(choice, Real) and 0 < float(choice) < 1
    if not (is_risk or isinstance(choice, str) and choice in ("auto", "prevalence")):
        raise InputError(f"threshold must be 'auto', 'prevalence' or a risk between 0 and 1; not {choice!r}.")


def rule_for(choice: ThresholdChoice, shares: np.ndarray) -> Rule:
    """`shares` are those of the classes among the final model's training subjects. Other outcomes have none."""
    check_threshold(choice)
    if choice == "auto":
        return "prevalence" if len(shares) == 2 and shares.min() < RARE - 1e-9 else EVEN
    if len(shares) != 2 and choice != EVEN:
        raise InputError(f"threshold={choice!r} needs an outcome of two classes. Leave it out.")
    return choice if isinstance(choice, str) else float(choice)


def just_above(risk: np.ndarray) -> np.ndarray:
    """A learnt threshold. A model that predicts this very risk for all then calls no one, whatever its rounding."""
    return expit(log_odds(risk) + LOG_ODDS_TOLERANCE)


def learn_cuts(case: np.ndarray, risk: np.ndarray, weight: np.ndarray) -> tuple[float, np.ndarray]:
    """The threshold with the best sum of sensitivity and specificity, and the least for each of `SPECIFICITIES`."""
    levels, level = np.unique(risk, return_inverse=True)
    cleared = np.bincount(level, weight * ~case).cumsum()
    missed = np.bincount(level, weight * case).cumsum()
    if not (cleared[-1] and missed[-1]):
        return np.nan, np.full(len(SPECIFICITIES), np.nan)
    specificity = cleared / cleared[-1]
    best = np.argmax(specificity - missed / missed[-1])
    youden = levels[best : best + 2].mean()
    return float(just_above(youden)), just_above(levels[np.searchsorted(specificity, SPECIFICITIES - 1e-12)])
