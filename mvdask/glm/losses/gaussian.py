"""Least squares."""

import numpy as np

from mvdask.glm.losses.base import Loss


class Gaussian(Loss):
    name = "gaussian"

    @staticmethod
    def value(eta: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
        total = 0.0
        for i in range(len(eta)):
            total += weights[i] * (eta[i] - y[i]) ** 2 / 2 if weights[i] else 0.0
        return total

    @staticmethod
    def derivatives(
        eta: np.ndarray, y: np.ndarray, weights: np.ndarray, gradient: np.ndarray, curvature: np.ndarray
    ) -> None:
        for i in range(len(eta)):
            gradient[i] = weights[i] * (eta[i] - y[i])
            curvature[i] = weights[i]

    def unit(self, y: np.ndarray) -> float:
        return float(y.var()) or 1.0
