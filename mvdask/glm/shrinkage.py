"""How strongly each feature is penalised."""

from dataclasses import dataclass

import numpy as np

EXCLUDED = 1e100  # the penalty weight of a feature that must stay out
RELAXED_RIDGE = 1e-9  # keeps an unpenalised refit finite on separable data


@dataclass(frozen=True)
class Shrinkage:
    """What stays the same along all the paths that one solver walks."""

    is_ridge: bool = True  # whether no path has an L1 part
    positive: bool = False
    weights: np.ndarray | None = None  # (models, features), or one row for all models; None for all ones

    @property
    def is_plain_ridge(self) -> bool:
        return self.is_ridge and not self.positive and self.weights is None


def adaptive_weights(weights: np.ndarray, ridge_coefficients: np.ndarray) -> np.ndarray:
    """Infinite where ridge gave exactly zero."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(weights > 0, weights / np.abs(ridge_coefficients), 0)


def normalised_weights(weights: np.ndarray) -> np.ndarray:
    """Scale each row to a mean of 1. As in glmnet, an excluded feature counts as 1 in that mean."""
    finite = np.isfinite(weights)
    means = np.where(finite, weights, 1).sum(axis=-1, keepdims=True) / max(weights.shape[-1], 1)
    return np.where(finite, weights / np.where(means > 0, means, 1), EXCLUDED)


def inverse_weights(weights: np.ndarray) -> np.ndarray:
    """Zero for features that are unpenalised or excluded."""
    return np.divide(1, weights, out=np.zeros_like(weights), where=(weights > 0) & (weights < EXCLUDED))
