"""Poisson regression's loss, for counts, with the log link."""

import numpy as np

from mvdask.glm.losses.base import ETA_LIMIT, Loss
from mvdask.linalg.kernels import exp


class Poisson(Loss):
    name = "poisson"

    @staticmethod
    def value(eta: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
        total = 0.0
        for i in range(len(eta)):
            if weights[i]:
                mean = np.exp(min(eta[i], ETA_LIMIT))
                total += weights[i] * (mean - y[i] + y[i] * (np.log(max(y[i], 1e-300)) - eta[i]))
        return total

    @staticmethod
    def derivatives(
        eta: np.ndarray, y: np.ndarray, weights: np.ndarray, gradient: np.ndarray, curvature: np.ndarray
    ) -> None:
        for i in range(len(eta)):
            mean = exp(max(min(eta[i], ETA_LIMIT), -ETA_LIMIT))
            gradient[i] = weights[i] * (mean - y[i])
            curvature[i] = weights[i] * mean

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(eta, ETA_LIMIT))  # a far outlier's mean must stay finite to be stacked

    def link(self, mean: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(mean, 1e-300))

    def curvature_bound(self, mean: float) -> float:
        return float(10 ** np.ceil(np.log10(max(mean, 1e-6))))

    def has_optimum(self, total: np.ndarray, count: np.ndarray) -> np.ndarray:
        return total > 0
