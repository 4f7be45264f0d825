"""Logistic regression's loss, for outcomes of 0 and 1."""

import numpy as np
from scipy.special import expit, logit

from mvdask.glm.losses.base import ETA_LIMIT, Loss
from mvdask.linalg.kernels import exp, log1p


class Binomial(Loss):
    name = "binomial"

    @staticmethod
    def value(eta: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
        total = 0.0
        for i in range(len(eta)):
            softplus = log1p(exp(-min(abs(eta[i]), ETA_LIMIT))) + max(eta[i], 0.0)
            term = weights[i] * (softplus - y[i] * eta[i])
            total += term if weights[i] else 0.0
        return total

    @staticmethod
    def derivatives(
        eta: np.ndarray, y: np.ndarray, weights: np.ndarray, gradient: np.ndarray, curvature: np.ndarray
    ) -> None:
        for i in range(len(eta)):
            odds = exp(-min(abs(eta[i]), ETA_LIMIT))
            likely = 1 / (1 + odds)
            unlikely = odds * likely  # this is 1 - likely, without the cancellation
            case = likely if eta[i] >= 0 else unlikely
            control = unlikely if eta[i] >= 0 else likely
            gradient[i] = weights[i] * (case * (1 - y[i]) - control * y[i])
            curvature[i] = weights[i] * likely * unlikely

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return expit(eta)

    def link(self, mean: np.ndarray) -> np.ndarray:
        return logit(np.clip(mean, 1e-15, 1 - 1e-15))

    def curvature_bound(self, mean: float) -> float:
        return 0.25

    def has_optimum(self, total: np.ndarray, count: np.ndarray) -> np.ndarray:
        return (total > 0) & (total < count * (1 - 1e-12))
