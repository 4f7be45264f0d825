"""What a solver needs to know of a loss."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mvdask.glm.target import Target

ETA_LIMIT = 60.0  # keeps residuals clear of float32's slow subnormal numbers


@dataclass(frozen=True)
class Loss(ABC):
    """A convex loss in the linear predictor eta. For a family of distributions it is half the deviance.

    The static methods are compiled by Numba. Their `y` is what `outcome` gives, and the other vectors are float64, of
    shape (rows,). A row that a fit does not use has weight 0.
    """

    name: ClassVar[str]
    separable: ClassVar[bool] = True  # whether it is a sum over rows, which a partial likelihood is not
    has_intercept: ClassVar[bool] = True  # if not, a constant in eta changes nothing, and predictors are centred

    def outcome(self, target: Target) -> np.ndarray:
        """What the compiled methods need to know of the target, as one vector."""
        return target.y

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

    @staticmethod  # noqa: B027
    def coupling(
        eta: np.ndarray, y: np.ndarray, weights: np.ndarray, directions: np.ndarray, products: np.ndarray
    ) -> None:
        """Only if it is not separable: fill in (diag(curvature) - Hessian) d, for each of the `directions`, (k, rows).

        Without an intercept, add c c' / sum(c) to the Hessian, for the curvature c. The column of ones then has a
        curvature, and takes up that term exactly.
        """

    @staticmethod
    def held_out(
        eta: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        rows: np.ndarray,
        row_weights: np.ndarray,
        gradient: np.ndarray,
        curvature: np.ndarray,
    ) -> float:
        """Only if it is not separable: what some further `rows` would add to `value`. It also does `derivatives`."""
        raise NotImplementedError

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """The prediction for a linear predictor."""
        return eta

    def link(self, mean: np.ndarray) -> np.ndarray:
        """The inverse of `mean`. Fits start with their intercept at the link of the outcome's average."""
        return mean

    def curvature_bound(self, mean: float) -> float:
        """The null model's curvature for this mean outcome, so coarse that no one subject moves the lambda grid."""
        return 1.0

    def typical_value(self, mean: float) -> float:
        """The most of a row's held-out loss that a change is compared with, where the rest is constant."""
        return np.inf

    def working_response(self, target: Target) -> np.ndarray:
        """What a learner that knows only least squares is to predict, on the scale of `mean`."""
        return target.y

    def unit(self, y: np.ndarray) -> float:
        """The square of the linear predictor's natural unit, which tolerances are measured in."""
        return 1.0

    def has_optimum(self, total: np.ndarray, count: np.ndarray) -> np.ndarray:
        """Whether `count` outcomes that add up to `total` leave the intercept finite."""
        return count > 0
