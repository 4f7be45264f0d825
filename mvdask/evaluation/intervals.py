"""95% intervals that include refitting, for scores, for their paired differences and for what a fit learns.

An interval for a score is for the true score of the final model, on new subjects from the same population.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

ALPHA = 0.05
# In cross-validation each subject acts twice: on their own prediction, and on those of the fits that they train. For a
# score that is bilinear in test and training subjects, the second part at most doubles the variance.
REFITTING = 2.0
SHARE = (0, 1)
POSITIVE = (0, np.inf)
EXPLAINED = (-np.inf, 1)
UNBOUNDED = (-np.inf, np.inf)
NEGLIGIBLE = 1e-20  # of a variance
LARGEST_LOG_FACTOR = 7.0  # Two or three fits leave a scale open, and a factor of a thousand says so.


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Design:
    """What a score rests on."""

    groups: int  # the independent units that were tested: subjects, or whole groups; fewer if weights differ
    fits: int
    folds_per_repeat: float
    test_to_train: float  # the size of a test fold over that of its training set
    refitted: bool  # false for a test cohort, on which the final model itself is tested

    @property
    def inflation(self) -> float:
        return REFITTING if self.refitted else 1.0

    def quantile(self, tests: int = 1) -> float:
        """How many standard errors an interval spans each way, with Bonferroni's correction for so many tests."""
        return float(stdtrit(self.groups - 1, 1 - ALPHA / 2 / tests))

    def quantile_of_a_fit(self, tests: int = 1) -> float:
        """How many of the fits' SDs one more fit may lie from their mean: Student's prediction interval."""
        if self.fits < 2:
            return 0.0
        return float(stdtrit(self.fits - 1, 1 - ALPHA / 2 / tests) * np.sqrt(1 + 1 / self.fits))

    def variance(self, by_group: np.ndarray, by_fit: np.ndarray) -> float:
        """The larger of what the subjects show and what the folds show, since folds may differ as sites do."""
        between_groups = self.inflation * float(by_group @ by_group) * self.groups / max(self.groups - 1, 1)
        if self.fits < 2:
            return between_groups
        # This is Nadeau and Bengio's (2003) correction for training sets that overlap.
        between_fits = float(by_fit @ by_fit) / (self.fits - 1) * (1 / self.fits + self.test_to_train)
        return max(between_groups, between_fits)

    def variance_between_models(self, by_group: np.ndarray, by_fit: np.ndarray) -> float:
        """How much more the folds differ than their subjects explain. The final model is one more such fit."""
        if self.fits < 2:
            return 0.0
        return max(0.0, float(by_fit @ by_fit) / (self.fits - 1) - self.folds_per_repeat * float(by_group @ by_group))


@dataclass(frozen=True)
class Estimate:
    """A metric over all repeats of an evaluation, with all that its interval needs."""

    by_repeat: np.ndarray  # (repeats,): its values
    by_fit: np.ndarray  # (fits,): each outer fold's value, less the mean
    by_group: np.ndarray  # (groups,): each group's influence on the mean
    trials: float  # as for a `Score`
    design: Design
    limits: tuple[float, float]
    thresholded: bool = False  # it moves with each fit's threshold, as sensitivity does
    drift: float = 0.0  # as for a `Score`

    @property
    def mean(self) -> float:
        return _mean(self.by_repeat)

    def row(self) -> dict[str, float]:
        """The mean and SD over repeats, and the interval."""
        defined = self.by_repeat[~np.isnan(self.by_repeat)]
        sd = float(defined.std(ddof=1)) if len(defined) > 1 else np.nan
        interval = self.interval()
        return {"mean": interval.mean, "sd": sd, "low": interval.low, "high": interval.high}

    def paired_row(self, reference: "Estimate", tests: int) -> dict[str, float]:
        """`row`, with the difference from a score on the same folds."""
        gap = self.minus(reference, tests)
        return self.row() | {"difference": gap.mean, "difference_low": gap.low, "difference_high": gap.high}

    def interval(self, tests: int = 1) -> Interval:
        """The 95% interval. Those of `tests` such all hold at once."""
        value = self.mean
        quantile = self.design.quantile(tests)
        if np.isnan(value) or np.isnan(quantile):
            return Interval(value, np.nan, np.nan)
        variance = self.design.variance(self.by_group, self.by_fit)
        if self.thresholded:
            variance += self.design.variance_between_models(self.by_group, self.by_fit)
        margin = quantile * np.sqrt(variance)
        if self.limits == POSITIVE and value > 0:
            factor = np.exp(margin / value)
            return Interval(value, value / factor, value * factor)
        log_factor = min(self.design.quantile_of_a_fit(tests) * self.drift, LARGEST_LOG_FACTOR)
        lower, higher = np.sort(value * np.expm1([-log_factor, log_factor]))
        low = value - np.hypot(margin, lower)
        high = value + np.hypot(margin, higher)
        if np.isfinite(self.trials):
            least = self._as_share(quantile)
            low = min(low, least.low)
            high = max(high, least.high + min(high, 0))  # an R² may lie clearly below any share
        if self.limits == EXPLAINED:  # the error of the training mean alone may cost this much
            low = min(low, value - quantile**2 / self.design.groups)
        return Interval(value, max(low, self.limits[0]), min(high, self.limits[1]))

    def _as_share(self, quantile: float) -> Interval:
        """Wilson's score interval, which keeps a width where no subject has any influence.

        R² and D² are shares wherever they are positive. Refitting counts less towards 0 and 1, where all fits agree.
        """
        share = float(np.clip(self.mean, 0, 1))
        spread = share * (1 - share)
        inflation = 1 + (self.design.inflation - 1) * 4 * spread
        return wilson(share, quantile**2 * inflation / self.trials)

    def minus(self, other: "Estimate", tests: int = 1) -> Interval:
        """The paired difference from a score on the same folds. The intervals of `tests` such all hold at once."""
        value = _mean(self.by_repeat - other.by_repeat)
        if other is self:
            return Interval(value, value, value)
        variance = self.design.variance(self.by_group - other.by_group, self.by_fit - other.by_fit)
        variance += self._unseen_variance() + other._unseen_variance()
        variance += (self.mean * self.drift) ** 2 + (other.mean * other.drift) ** 2
        # Two models may agree in every fold and yet differ in their final fits, so one trial counts as in doubt.
        variance += self.design.inflation / (self.trials * other.trials)
        margin = self.design.quantile(tests) * np.sqrt(variance)
        return Interval(value, value - margin, value + margin)

    def _unseen_variance(self) -> float:
        """At a perfect score, and for constant predictions, no subject has any influence, yet the score is unsure."""
        if self.by_group @ self.by_group > NEGLIGIBLE or np.isinf(self.trials):
            return 0.0
        interval = self.interval()
        return (max(interval.high - interval.mean, interval.mean - interval.low) / self.design.quantile()) ** 2

    def packed(self) -> np.ndarray:
        """What sets this apart from the estimates of other models on the same folds, as one vector."""
        return np.concatenate([self.by_repeat, self.by_fit, self.by_group])

    def unpack(self, packed: np.ndarray) -> "Estimate":
        """The estimate of another model on the same folds, from its `packed` vector."""
        by_repeat, by_fit, by_group = np.split(packed, np.cumsum([len(self.by_repeat), len(self.by_fit)]))
        return replace(self, by_repeat=by_repeat, by_fit=by_fit, by_group=by_group)


def wilson(share: float, prior: float) -> Interval:
    """Wilson's score interval. `prior` is the squared quantile over the number of trials."""
    centre = (share + prior / 2) / (1 + prior)
    margin = np.sqrt(prior * share * (1 - share) + prior**2 / 4) / (1 + prior)
    return Interval(share, centre - margin, centre + margin)


def _mean(values: np.ndarray) -> float:
    """The mean of the repeats in which a metric is defined."""
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else np.nan


def jackknife(by_fit: pd.DataFrame, test_to_train: float) -> pd.DataFrame:
    """`low` and `high` for each column of (fits, quantities), around its median. A single fit gives NaN.

    Each outer fit lacks one fold, so the fits are a delete-a-group jackknife. The interval is for the quantity's mean
    over cohorts of this size.
    """
    variance = by_fit.var(ddof=0) / test_to_train
    # A quantity that the penalty holds at zero in these fits is no surer than the surest of the others.
    variance = variance.where(by_fit.any(), variance[by_fit.any()].min()).fillna(0)
    margin = stdtrit(len(by_fit) - 1, 1 - ALPHA / 2) * np.sqrt(variance)
    return pd.DataFrame({"low": by_fit.median() - margin, "high": by_fit.median() + margin})
