"""The metrics of a number or a count."""

from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from mvdask.evaluation.metrics.score import TINY, Score, effective_count, mean, ratio


@dataclass(frozen=True)
class Regression:
    """Each array has an entry for each subject."""

    y: np.ndarray
    predicted: np.ndarray
    training_mean: np.ndarray  # of those who trained the subject's fit
    weight: np.ndarray

    def r2(self) -> Score:
        return self._explained(self._squared_error(self.predicted), self._squared_error(self._mean_of(self.y)))

    def fold_r2(self) -> Score:
        """R² against each fold's training mean, which is what a model that learns nothing predicts."""
        return self._explained(self._squared_error(self.predicted), self._squared_error(self.training_mean))

    def rmse(self) -> Score:
        squared = self._squared_error(self.predicted)
        root = np.sqrt(squared.value)
        return Score(root, squared.influence / (2 * root or 1))

    def mae(self) -> Score:
        return mean(np.abs(self.y - self.predicted), self.weight)

    def bias(self) -> Score:
        """By how much the predictions are too high."""
        return mean(self.predicted - self.y, self.weight)

    def correlation(self) -> Score:
        if not (np.ptp(self.y) and np.ptp(self.predicted)):
            return Score.undefined(len(self.y))
        a = self._standardised(self.y)
        b = self._standardised(self.predicted)
        r = self._mean_of(a * b)
        return Score(r, (a * b - r * (a**2 + b**2) / 2) * self.weight / self.weight.sum())

    def deviance(self) -> Score:
        return self._poisson_deviance(self.predicted)

    def d2(self) -> Score:
        return self._explained(self.deviance(), self._poisson_deviance(self._mean_of(self.y)))

    def fold_d2(self) -> Score:
        """D² against each fold's training mean."""
        return self._explained(self.deviance(), self._poisson_deviance(self.training_mean))

    def _explained(self, loss: Score, null_loss: Score) -> Score:
        """The share of a null model's loss that the predictions remove."""
        left = ratio(loss, null_loss)
        if np.isnan(left.value):
            return left
        # With normal errors, the variance of R² is 4 R² (1 - R²)² / n.
        return Score(1 - left.value, -left.influence, effective_count(self.weight) / (4 * np.clip(left.value, TINY, 1)))

    def _mean_of(self, values: np.ndarray) -> float:
        return float((values * self.weight).sum() / self.weight.sum())

    def _standardised(self, values: np.ndarray) -> np.ndarray:
        centred = values - self._mean_of(values)
        return centred / np.sqrt(self._mean_of(centred**2))

    def _squared_error(self, expected: np.ndarray | float) -> Score:
        return mean((self.y - expected) ** 2, self.weight)

    def _poisson_deviance(self, expected: np.ndarray | float) -> Score:
        return mean(2 * (xlogy(self.y, self.y / np.maximum(expected, TINY)) - self.y + expected), self.weight)
