"""A view as the ridge solver sees it: products with a block of vectors, and a preconditioner.

All blocks are float32, with one fit to a row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from mvdask.errors import ConvergenceError
from mvdask.linalg.confounds import ConfoundRegression
from mvdask.linalg.eigen import frobenius_norm
from mvdask.linalg.thin_products import times_transposed

SKETCH_RANK = 100
MOST_CONDITION = 5e5  # past this, rounding in the strongest direction drowns the weakest


@dataclass(frozen=True)
class GramOperator:
    """The Gram K = X X' of centred features, wherever it is kept."""

    multiply: Callable[[np.ndarray], np.ndarray]  # block @ K, for a block of shape (k, rows), in the block's dtype
    diagonal: np.ndarray
    frobenius: float  # under any relative weights of the rows
    n_features: int

    @staticmethod
    def of(gram: np.ndarray, n_features: int, weight: np.ndarray | None = None) -> "GramOperator":
        """A Gram in memory, for float32 products."""
        single = gram.astype(np.float32, copy=False)
        frobenius = frobenius_norm(gram, weight, weight)
        multiply = partial(times_transposed, matrix=single)  # a Gram is its own transpose
        return GramOperator(multiply, gram.diagonal().astype(float), frobenius, n_features)

    @property
    def trace(self) -> float:
        return float(self.diagonal.sum())


class Preconditioned(NamedTuple):
    """For each fit's gradient g, the step z = P^-1 g. The features' squared norm is c' M c, for coefficients c."""

    steps: np.ndarray  # z, (k, width)
    metrics: np.ndarray  # M z, (k, width)
    effects: np.ndarray  # z's effect on the linear predictor, (k, rows)


class Design(Protocol):
    width: int  # coefficients in a fit
    is_dual: bool  # whether a gradient g stands for the features' gradient X' g
    mean_variance: float  # of a subject along one direction of the view
    can_interpolate: bool  # whether some directions may be held by the penalty alone

    def matmul(self, coefficients: np.ndarray) -> np.ndarray:
        """The coefficients' effect on each row: (k, width) to (k, rows)."""

    def rmatmul(self, slopes: np.ndarray) -> np.ndarray:
        """The loss's gradient in the coefficients, from its slope on each row: (k, rows) to (k, width)."""

    def preconditioners(self, curvatures: np.ndarray, lambdas: np.ndarray) -> np.ndarray:
        """A row for each fit, from its curvature on each row."""

    def precondition(self, gradients: np.ndarray, preconditioners: np.ndarray) -> Preconditioned: ...

    def expand(self, coefficients: np.ndarray) -> np.ndarray:
        """The coefficients as the caller wants them: of the features, or of the rows if it gave a Gram."""


class Basis:
    """The view on its principal axes: `scores` (rows, rank) has orthogonal columns, so a diagonal preconditions.

    `axes`, of shape (the caller's coefficients, rank), carries coefficients back.
    """

    is_dual = False

    def __init__(self, scores: np.ndarray, axes: np.ndarray) -> None:
        self.scores = scores
        self.width = scores.shape[1]
        self.mean_variance = float(np.mean(scores**2))
        self.can_interpolate = 2 * self.width > len(scores)
        self._axes = axes
        self._scores = np.ascontiguousarray(scores, np.float32)
        self._squares = self._scores**2

    def matmul(self, coefficients: np.ndarray) -> np.ndarray:
        return coefficients @ self._scores.T

    def rmatmul(self, slopes: np.ndarray) -> np.ndarray:
        return slopes @ self._scores

    def preconditioners(self, curvatures: np.ndarray, lambdas: np.ndarray) -> np.ndarray:
        # Each fit has its own diagonal: a shared one would be fooled by an outlier that only some fits train on.
        return 1 / (curvatures @ self._squares + lambdas[:, None].astype(np.float32))

    def precondition(self, gradients: np.ndarray, preconditioners: np.ndarray) -> Preconditioned:
        steps = gradients * preconditioners
        return Preconditioned(steps, steps, self.matmul(steps))

    def expand(self, coefficients: np.ndarray) -> np.ndarray:
        return coefficients @ self._axes.T


class Kernel:
    """The view through products with its Gram. Coefficients c, one for each row, stand for b = X' c.

    The preconditioner treats K's leading directions one by one, and the rest as if they had one eigenvalue.
    """

    is_dual = True

    def __init__(self, gram: GramOperator, confounds: ConfoundRegression, sketch_rank: int = SKETCH_RANK) -> None:
        n = len(gram.diagonal)
        rank = min(n, gram.n_features)
        self.matmul = gram.multiply
        self.width = n
        self.mean_variance = gram.trace / n / rank
        self.can_interpolate = 2 * gram.n_features > n

        directions, scores = _leading_directions(gram, confounds, sketch_rank)
        self._directions = np.ascontiguousarray(directions.T, np.float32)
        self._scores = np.ascontiguousarray(scores, np.float32)
        self._squares = np.square(confounds.remove_shared(scores), dtype=np.float32)
        captured = np.sum(self._scores**2, axis=1, dtype=float)
        rest = max(gram.trace - captured.sum(), 0)
        self._rest = rest / max(rank - scores.shape[1], 1) / n

        # K's rounding errors scale with sqrt(K_ii K_jj), so an outlier must not set the lift for everyone.
        diagonal = captured + rest / n + 1e-300
        unit_rows = self._scores / np.sqrt(diagonal)[:, None]
        largest = np.linalg.eigvalsh(unit_rows.T @ unit_rows).max(initial=0)
        self._lift = np.float32(3e-7 * largest * np.median(diagonal))

    def rmatmul(self, slopes: np.ndarray) -> np.ndarray:
        return slopes

    def preconditioners(self, curvatures: np.ndarray, lambdas: np.ndarray) -> np.ndarray:
        rest = (curvatures.sum(axis=1) * self._rest + lambdas)[:, None]
        leading = curvatures @ self._squares + lambdas[:, None]
        if (leading > MOST_CONDITION * rest).any():
            raise ConvergenceError(f"lambda {lambdas.min():.3g} is too small for float32 products with the Gram")
        return np.hstack([1 / rest, 1 / leading - 1 / rest], dtype=np.float32)

    def precondition(self, gradients: np.ndarray, preconditioners: np.ndarray) -> Preconditioned:
        steps = ((gradients @ self._scores) * preconditioners[:, 1:]) @ self._directions
        steps += gradients * preconditioners[:, :1]
        effects = self.matmul(steps)
        # Rounding leaves K slightly indefinite. Lifting it in the metric alone does not move the optimum.
        return Preconditioned(steps, effects + self._lift * steps, effects)

    def expand(self, coefficients: np.ndarray) -> np.ndarray:
        return coefficients


def _leading_directions(gram: GramOperator, confounds: ConfoundRegression, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """A sketch of the view's principal axes X' A: the duals A and the scores K A, each of shape (rows, rank)."""
    n = len(gram.diagonal)
    noise = np.random.default_rng(0).standard_normal((min(rank, n // 2), n), np.float32)
    sketch = confounds.remove_shared(gram.multiply(noise).T.astype(float))
    duals = confounds.remove_shared(np.linalg.qr(sketch)[0])
    scores = gram.multiply(np.ascontiguousarray(duals.T, np.float32)).T.astype(float)
    # Make the directions X' a orthonormal, which keeps the preconditioner positive however rough they are.
    eigenvalues, vectors = np.linalg.eigh(duals.T @ scores)
    kept = eigenvalues > max(1e-6 * eigenvalues[-1], 0)
    whitening = vectors[:, kept] / np.sqrt(eigenvalues[kept])
    adjusted = confounds.remove_shared(scores @ whitening)
    rotation = whitening @ np.linalg.eigh(adjusted.T @ adjusted)[1]
    return duals @ rotation, scores @ rotation
