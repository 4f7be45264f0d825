"""A ridge GLM with a Gaussian kernel, by random Fourier features (Rahimi and Recht, 2007).

An exact kernel would keep every training row for prediction. These features keep none. They are drawn on the view's
leading principal axes, since distances along the many weak ones are mostly noise.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import randomized_svd

from mvdask.glm.backends import fit_features
from mvdask.glm.losses import FAMILIES
from mvdask.glm.objective import Objective
from mvdask.glm.penalty import Penalty

MOST_AXES = 32
N_FREQUENCIES = 256  # each gives a cosine and a sine


@dataclass(frozen=True)
class FourierModel:
    family: str
    axes: np.ndarray  # (features, axes)
    frequencies: np.ndarray  # (axes, frequencies)
    coef: np.ndarray  # (2 * frequencies,)
    intercept: float

    def predict(self, features: np.ndarray) -> np.ndarray:
        """The predicted mean for each of the (rows, features)."""
        waves = _waves(features @ self.axes, self.frequencies)
        return FAMILIES[self.family].mean(self.intercept + waves @ self.coef)


@dataclass(frozen=True)
class GaussianKernel:
    """The kernel is exp(-|s - t|² / v), for principal scores s and t whose variances add up to v."""

    seed: int

    def cross_fit(self, features: np.ndarray, objective: Objective) -> tuple[FourierModel, np.ndarray]:
        """Fit centred (rows, features). Returns the model, and each row's out-of-fold prediction."""
        _, singular_values, axes = randomized_svd(
            objective.target.weighted(features), MOST_AXES, n_iter=3, random_state=self.seed
        )
        variance = singular_values @ singular_values / len(features) or 1.0
        frequencies = np.sqrt(2 / variance) * _orthogonal_normals(len(axes), np.random.default_rng(self.seed))
        waves = _waves(features @ axes.T, frequencies)
        # A constant column must centre to exactly zero, which its mean does not promise.
        centre = np.where(
            np.ptp(waves, axis=0) > 0, np.average(waves, axis=0, weights=objective.target.weight), waves[0]
        )
        fit = fit_features(waves - centre, objective, Penalty())
        model = FourierModel(objective.loss.name, axes.T, frequencies, fit.coef, fit.intercept - centre @ fit.coef)
        return model, fit.out_of_fold


def _waves(scores: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    phases = scores @ frequencies
    return np.hstack([np.cos(phases), np.sin(phases)])


def _orthogonal_normals(size: int, random: np.random.Generator) -> np.ndarray:
    """(size, N_FREQUENCIES) standard normal columns. Orthogonal blocks of them estimate the kernel with less noise."""
    normals = random.normal(size=(-(-N_FREQUENCIES // size), size, size))
    directions = np.linalg.qr(normals).Q
    return np.hstack(list(directions))[:, :N_FREQUENCIES] * np.sqrt(random.chisquare(size, N_FREQUENCIES))
