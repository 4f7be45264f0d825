"""Fit a model's predictions to a new population, with an intercept and a slope on their link scale."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from mvdask.errors import InputError
from mvdask.evaluation.metrics.risk_sets import RiskSets, cox_regression
from mvdask.evaluation.metrics.score import TINY
from mvdask.evaluation.scoring import Scorer
from mvdask.glm.penalty import as_numbers
from mvdask.models.baseline import Baseline

# As a normal prior of this precision, it holds a slope near 1 where separated classes or equal predictions leave it
# open. A few dozen subjects outweigh it.
SLOPE_PRECISION = 0.1


@dataclass(frozen=True)
class Recalibration:
    """Classes share one slope on their log probabilities. A survival model gets a new baseline for its intercept."""

    kind: str
    intercept: np.ndarray  # (columns,)
    slope: float
    baseline: Baseline | None = None

    @staticmethod
    def learn(scorer: Scorer, rows: np.ndarray, predicted: np.ndarray, fits_slope: bool) -> "Recalibration":
        """From these subjects of the scorer, and their predictions, (rows, columns)."""
        kind = scorer.kind
        y = scorer.y[rows]
        weight = scorer.weight[rows] / scorer.weight[rows].mean()
        linear = _link(kind, predicted)
        if kind == "survival":
            fit = cox_regression(RiskSets.of(y, weight), linear - linear.mean()) if fits_slope else None
            slope = 1.0 if fit is None or fit.influence is None else float(fit.coef[0])
            return Recalibration(kind, np.zeros(1), slope, Baseline.learn(y, slope * linear[:, 0], weight))
        if kind == "gaussian":
            covariance = np.cov(linear[:, 0], y, aweights=weight)
            slope = covariance[0, 1] / covariance[0, 0] if fits_slope and np.ptp(linear) else 1.0
            return Recalibration(kind, np.average(y[:, None] - slope * linear, axis=0, weights=weight), float(slope))
        observed = np.eye(linear.shape[1])[y] if scorer.has_classes else y[:, None]
        intercept, slope = _fit_glm(kind, observed, linear, weight, fits_slope)
        if scorer.has_classes:  # Only differences count, so of two classes the other one gets zero.
            intercept -= intercept[1 - scorer.positive] if kind == "binary" else intercept.mean()
        return Recalibration(kind, intercept, slope)

    def apply(self, predicted: np.ndarray) -> np.ndarray:
        """(subjects, columns) probabilities, means or log hazards, from the model's own."""
        return _mean(self.kind, self.intercept + self.slope * _link(self.kind, predicted))

    def predict(self, predictions: ArrayLike, times: list[float], entry: ArrayLike | None) -> np.ndarray:
        """See `Evaluation.recalibrated`."""
        given = as_numbers(predictions)
        trailing = (len(self.intercept),) if len(self.intercept) > 1 else ()
        if not given.size or not given.ndim or given.shape[1:] != trailing:
            raise InputError(f"Give what the model's {'predict_proba' if trailing else 'predict'} returns.")
        values = self.apply(given.reshape(len(given), -1))
        if self.baseline is None:
            return values.reshape(given.shape)
        start = None if entry is None else as_numbers(entry).ravel()
        if start is not None and len(start) not in (1, len(given)):
            raise InputError("entry must be one number, or one for each prediction.")
        return 1 - self.baseline.survival(values[:, 0], times, start)

    def tables(self, labels: np.ndarray) -> dict[str, pd.DataFrame]:
        """As an evaluation keeps it."""
        index = pd.Index(labels[: len(self.intercept)], name="label")
        tables = {"recalibration": pd.DataFrame({"intercept": self.intercept, "slope": self.slope}, index)}
        if self.baseline is not None:
            tables["recalibrated_baseline"] = pd.DataFrame(
                {"time": self.baseline.times, "hazard": self.baseline.hazard}
            )
        return tables

    @staticmethod
    def of(kind: str, tables: dict[str, pd.DataFrame]) -> "Recalibration":
        line = tables["recalibration"]
        knots = tables.get("recalibrated_baseline")
        baseline = None if knots is None else Baseline(knots["time"].to_numpy(), knots["hazard"].to_numpy())
        return Recalibration(kind, line["intercept"].to_numpy(), float(line["slope"].iloc[0]), baseline)


def _link(kind: str, predicted: np.ndarray) -> np.ndarray:
    return predicted if kind in ("gaussian", "survival") else np.log(np.maximum(predicted, TINY))


def _mean(kind: str, linear: np.ndarray) -> np.ndarray:
    if kind in ("gaussian", "survival"):
        return linear
    return np.exp(linear) if kind == "poisson" else softmax(linear, axis=1)


def _fit_glm(
    kind: str, observed: np.ndarray, linear: np.ndarray, weight: np.ndarray, fits_slope: bool
) -> tuple[np.ndarray, float]:
    """The intercepts and the slope of a multinomial or Poisson regression. Both arrays are (subjects, columns)."""
    centre = linear.mean(axis=0)
    centred = (linear - centre) * fits_slope  # Zeros hold the slope at 1.
    total = weight @ observed.sum(axis=1) or 1.0

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        change = values[-1]
        eta = linear + values[:-1] + change * centred
        means = _mean(kind, eta)
        cumulant = means[:, 0] if kind == "poisson" else logsumexp(eta, axis=1)
        value = weight @ (cumulant - (observed * eta).sum(axis=1)) + SLOPE_PRECISION * change**2 / 2
        residuals = weight[:, None] * (means - observed)
        gradient = np.r_[residuals.sum(axis=0), (residuals * centred).sum() + SLOPE_PRECISION * change]
        return value / total, gradient / total

    values = minimize(loss, np.zeros(linear.shape[1] + 1), jac=True, tol=1e-7).x
    return values[:-1] - values[-1] * centre, float(1 + values[-1])
