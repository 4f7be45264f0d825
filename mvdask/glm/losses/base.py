"""What a solver needs to know of a loss."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

ETA_LIMIT = 60.0  # keeps residuals clear of float32's slow subnormal numbers


@dataclass(frozen=True)
class Loss(ABC):
    """A convex loss in the linear predictor eta. For a family of distributions it is half the deviance.

    `value` and `derivatives` are compiled by Numba. All their arguments are float64 vectors of shape (rows,), and a row
    that a fit does not use has weight 0.
    """

    name: ClassVar[str]
    separable: ClassVar[bool] = True  # whether it is a sum over rows, which a partial likelihood is not

    @staticmethod
    @abstractmethod
    def value(eta: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
        """The weighted sum of the loss."""

    @staticmethod
    @abstractmethod
    def derivatives(
        eta: np.ndarray, y: np.ndarray, weights: np.ndarray, gradient: np.ndarray, curvature: np.ndarray
    ) -> None:
        """Fill in the gradient of `value` in eta, and the diagonal of its Hessian, or of a bound on it.

        Solvers take sum(curvature * d**2) as the curvature along a direction d.
        """

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """The prediction for a linear predictor."""
        return eta

    def link(self, mean: np.ndarray) -> np.ndarray:
        """The inverse of `mean`. Fits start with their intercept at the link of the outcome's average."""
        return mean

    def curvature_bound(self, y: np.ndarray) -> float:
        """The null model's curvature, coarse enough that no one subject's outcome moves the lambda grid."""
        return 1.0

    def unit(self, y: np.ndarray) -> float:
        """The square of the linear predictor's natural unit, which tolerances are measured in."""
        return 1.0

    def has_optimum(self, total: np.ndarray, count: np.ndarray) -> np.ndarray:
        """Whether `count` outcomes that add up to `total` leave the intercept finite."""
        return count > 0
