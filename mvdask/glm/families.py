"""Outcome families with their canonical links. The loss is half the deviance."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from scipy.special import expit, logit

from mvdask.linalg.kernels import kernel

UNUSED, TRAIN, HELD_OUT = 0, 1, 2  # a row's role in a fit
_BINOMIAL, _GAUSSIAN, _POISSON = 0, 1, 2
_ETA_LIMIT = 60.0  # keeps residuals clear of float32's slow subnormal numbers


@dataclass(frozen=True)
class Family:
    name: str
    code: int

    def mean(self, eta: Any) -> Any:
        if self.code == _POISSON:
            return np.exp(np.minimum(eta, _ETA_LIMIT))  # a far outlier's mean must stay finite to be stacked
        return expit(eta) if self.code == _BINOMIAL else eta

    def link(self, mean: Any) -> Any:
        if self.code == _BINOMIAL:
            return logit(np.clip(mean, 1e-15, 1 - 1e-15))
        return np.log(np.maximum(mean, 1e-300)) if self.code == _POISSON else mean

    def curvature_bound(self, y: np.ndarray) -> float:
        """The null model's curvature, coarse enough that no one subject's outcome moves the lambda grid."""
        if self.code == _POISSON:
            return float(10 ** np.ceil(np.log10(max(y.mean(), 1e-6))))
        return 0.25 if self.code == _BINOMIAL else 1.0

    def unit(self, y: np.ndarray) -> float:
        """The square of the linear predictor's natural unit, which tolerances are measured in."""
        return float(y.var()) or 1.0 if self.code == _GAUSSIAN else 1.0

    def has_optimum(self, total: np.ndarray, count: np.ndarray) -> np.ndarray:
        """Whether `count` outcomes that add up to `total` leave the intercept finite."""
        if self.code == _GAUSSIAN:
            return count > 0
        return (total > 0) & ((total < count) | (self.code == _POISSON))


BINOMIAL = Family("binomial", _BINOMIAL)
GAUSSIAN = Family("gaussian", _GAUSSIAN)
POISSON = Family("poisson", _POISSON)
FAMILIES = {family.name: family for family in (BINOMIAL, GAUSSIAN, POISSON)}


@intrinsic
def _from_bits(context: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(types.float64))

    return types.float64(types.int64), emit


@kernel
def _exp(x: float) -> float:
    """exp(x) to 1e-14 for |x| < 700. Unlike the C library's, it vectorises."""
    k = np.floor(x * 1.4426950408889634 + 0.5)
    r = x - k * 0.6931471805599453
    tail = 1 / 720 + r * (1 / 5040 + r * (1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800)))))
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * tail)))))
    return series * _from_bits((np.int64(k) + 1023) << 52)  # type: ignore[call-arg]


@kernel
def derivatives(
    code: int, eta: np.ndarray, y: np.ndarray, roles: np.ndarray, scale: float, slope: np.ndarray, curvature: np.ndarray
) -> None:
    """Fill in each training row's first and second derivative of the loss, times `scale`; zero elsewhere."""
    if code == _BINOMIAL:
        for i in range(len(y)):
            weight = scale if roles[i] == TRAIN else 0.0
            odds = _exp(-min(abs(eta[i]), _ETA_LIMIT))
            likely = 1 / (1 + odds)
            unlikely = odds * likely  # 1 - likely, without the cancellation
            mean, rest = (likely, unlikely) if eta[i] >= 0 else (unlikely, likely)
            slope[i] = weight * (mean * (1 - y[i]) - rest * y[i])
            curvature[i] = weight * likely * unlikely
    elif code == _POISSON:
        for i in range(len(y)):
            weight = scale if roles[i] == TRAIN else 0.0
            mean = _exp(max(min(eta[i], _ETA_LIMIT), -_ETA_LIMIT))
            slope[i] = weight * (mean - y[i])
            curvature[i] = weight * mean
    else:
        for i in range(len(y)):
            weight = scale if roles[i] == TRAIN else 0.0
            slope[i] = weight * (eta[i] - y[i])
            curvature[i] = weight


@kernel
def total_loss(code: int, eta: np.ndarray, y: np.ndarray, roles: np.ndarray, role: int) -> float:
    """The loss summed over the rows that have this role."""
    total = 0.0
    for i in range(len(y)):
        if roles[i] != role:
            continue
        if code == _BINOMIAL:
            total += np.log(1 + _exp(-min(abs(eta[i]), _ETA_LIMIT))) + max(eta[i], 0.0) - y[i] * eta[i]
        elif code == _POISSON:
            total += np.exp(min(eta[i], _ETA_LIMIT)) - y[i] + y[i] * (np.log(max(y[i], 1e-300)) - eta[i])
        else:
            total += 0.5 * (eta[i] - y[i]) ** 2
    return total
