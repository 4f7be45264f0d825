"""How steady a view's features are over many fits, in sums that do not grow with the number of fits."""

from dataclasses import dataclass

import numpy as np

from mvdask.runtime.schemas import checkpointed


@checkpointed
@dataclass(frozen=True)
class FeatureTally:
    """Sums over fits. Each is (features, k), where k is the number of classes if they are three or more, and else 1."""

    fits: int
    pattern_sum: np.ndarray
    pattern_squares: np.ndarray
    n_positive: np.ndarray  # of the patterns
    n_negative: np.ndarray
    n_selected: np.ndarray  # of the coefficients, those other than zero

    @staticmethod
    def of(coef: np.ndarray, pattern: np.ndarray) -> "FeatureTally":
        """The tally of one fit."""
        pattern = pattern.astype(float)
        counts = (mask.astype(np.int32) for mask in (pattern > 0, pattern < 0, coef != 0))
        return FeatureTally(1, pattern, pattern**2, *counts)

    def __add__(self, other: "FeatureTally") -> "FeatureTally":
        return FeatureTally(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    @property
    def mean_pattern(self) -> np.ndarray:
        return self.pattern_sum / self.fits

    @property
    def pattern_sd(self) -> np.ndarray:
        """Over the fits. They share most of their subjects, so this is no standard error."""
        squares = np.maximum(self.pattern_squares - self.fits * self.mean_pattern**2, 0)
        return np.sqrt(squares / max(self.fits - 1, 1))

    @property
    def selected(self) -> np.ndarray:
        """The share of the fits that gave each feature a coefficient."""
        return self.n_selected / self.fits

    def agreement(self, pattern: np.ndarray) -> np.ndarray:
        """The share of the fits whose pattern has the sign of this one, of shape (features, k); 0 where that is 0."""
        return np.select([pattern > 0, pattern < 0], [self.n_positive, self.n_negative]) / self.fits


def add_tallies(first: dict[str, FeatureTally], second: dict[str, FeatureTally]) -> dict[str, FeatureTally]:
    """By view. A view that only one has keeps its own tally."""
    return first | {view: first[view] + tally if view in first else tally for view, tally in second.items()}
