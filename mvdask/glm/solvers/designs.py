"""A view as the ridge solver sees it: products with a block of vectors, and a preconditioner.

All blocks are float32, with one fit to a row.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from mvdask.errors import ConvergenceError
from mvdask.glm.batch import Batch

SKETCH_RANK = 100
MOST_CONDITION = 5e5  # past this, rounding in the strongest direction drowns the weakest


class Design(Protocol):
    width: int  # coefficients in a fit
    mean_variance: float  # of a subject along one direction of the view
    can_interpolate: bool  # whether some directions may be held by the penalty alone

    def image(self, coefficients: np.ndarray) -> np.ndarray:
        """The coefficients' effect on each row."""

    def pull_back(self, slopes: np.ndarray) -> np.ndarray:
        """The loss's gradient in the coefficients, from its slope on each row."""

    def scales(self, curvatures: np.ndarray, lambdas: np.ndarray) -> np.ndarray:
        """Each fit's preconditioner."""

    def descend(self, gradients: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The preconditioned gradient z; M z, where c' M c is the squared norm of b; and z's effect on each row."""


class Basis:
    """The view on its principal axes: `scores` (rows, rank) has orthogonal columns, so a diagonal preconditions."""

    def __init__(self, scores: np.ndarray) -> None:
        self.scores = scores
        self._scores = np.ascontiguousarray(scores, np.float32)
        self._squares = self._scores**2
        self.width = scores.shape[1]
        self.mean_variance = float(np.mean(scores**2))
        self.can_interpolate = 2 * self.width > len(scores)

    def image(self, coefficients: np.ndarray) -> np.ndarray:
        return coefficients @ self._scores.T

    def pull_back(self, slopes: np.ndarray) -> np.ndarray:
        return slopes @ self._scores

    def scales(self, curvatures: np.ndarray, lambdas: np.ndarray) -> np.ndarray:
        # Each fit's own diagonal: a shared one would be fooled by an outlier that only some fits train on.
        return 1 / (curvatures @ self._squares + lambdas[:, None].astype(np.float32))

    def descend(self, gradients: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        steps = gradients * scales
        return steps, steps, self.image(steps)


class Kernel:
    """The view through products with its centred Gram K, wherever that is kept. Coefficients c mean b = X' c.

    The preconditioner treats K's leading directions one by one, and the rest as if they had one eigenvalue.
    """

    def __init__(self, multiply: Callable[[np.ndarray], np.ndarray], trace: float, n_features: int, batch: Batch):
        self.multiply = multiply
        self.width = n = len(batch.y)
        self.mean_variance = trace / n / min(n, n_features)
        self.can_interpolate = 2 * n_features > n
        probes = np.random.default_rng(0).standard_normal((min(SKETCH_RANK, n // 2), n), np.float32)
        probes = batch.residualise(np.linalg.qr(batch.residualise(multiply(probes).T.astype(float)))[0])
        images = multiply(np.ascontiguousarray(probes.T, np.float32)).T.astype(float)
        # Make the directions X' a orthonormal, which keeps the preconditioner positive however rough they are.
        eigenvalues, vectors = np.linalg.eigh(probes.T @ images)
        kept = eigenvalues > max(1e-6 * eigenvalues[-1], 0)
        whitening = vectors[:, kept] / np.sqrt(eigenvalues[kept])
        scores = batch.residualise(images @ whitening)
        energies, rotation = np.linalg.eigh(scores.T @ scores)
        self._directions = np.ascontiguousarray((probes @ whitening @ rotation).T, np.float32)
        self._scores = np.ascontiguousarray(images @ whitening @ rotation, np.float32)
        self._squares = np.square(scores @ rotation, dtype=np.float32)
        rest = max(trace - float(np.sum(self._scores**2, dtype=float)), 0)
        self._rest = rest / max(min(n, n_features) - len(energies), 1) / n
        # K's rounding errors scale with sqrt(K_ii K_jj), so an outlier must not set the lift for everyone.
        diagonal = np.sum(self._scores**2, axis=1, dtype=float) + rest / n + 1e-300
        unit_rows = self._scores / np.sqrt(diagonal)[:, None]
        self._lift = np.float32(3e-7 * np.linalg.eigvalsh(unit_rows.T @ unit_rows).max(initial=0) * np.median(diagonal))

    def image(self, coefficients: np.ndarray) -> np.ndarray:
        return self.multiply(coefficients)

    def pull_back(self, slopes: np.ndarray) -> np.ndarray:
        return slopes

    def scales(self, curvatures: np.ndarray, lambdas: np.ndarray) -> np.ndarray:
        rest = (curvatures.sum(axis=1) * self._rest + lambdas)[:, None]
        leading = curvatures @ self._squares + lambdas[:, None]
        if (leading > MOST_CONDITION * rest).any():
            raise ConvergenceError(f"lambda {lambdas.min():.3g} is too small for float32 products with the Gram")
        return np.hstack([1 / rest, 1 / leading - 1 / rest], dtype=np.float32)

    def descend(self, gradients: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        steps = ((gradients @ self._scores) * scales[:, 1:]) @ self._directions
        steps += gradients * scales[:, :1]
        images = self.multiply(steps)
        # Rounding leaves K slightly indefinite. Lifting it in the metric alone does not move the optimum.
        return steps, images + self._lift * steps, images
