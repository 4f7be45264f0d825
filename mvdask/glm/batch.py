"""What every solver is given, and what it must offer."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from mvdask.glm.families import HELD_OUT, TRAIN, Family
from mvdask.glm.folds import Folds

LOOSE, TIGHT = 1e-6, 1e-9  # tolerances for scanning a path, and for results


@dataclass(frozen=True)
class Batch:
    """All the fits of one node, on the subjects who have it."""

    family: Family
    y: np.ndarray
    folds: Folds
    confounds: np.ndarray | None = None  # (rows, 1 + q), opening with a column of ones

    def __post_init__(self) -> None:
        # A cluster delivers read-only arrays, for which Numba would compile every kernel again.
        object.__setattr__(self, "y", np.require(self.y, float, ["C", "W"]))
        object.__setattr__(
            self, "folds", replace(self.folds, roles=np.require(self.folds.roles, requirements=["C", "W"]))
        )

    @cached_property
    def n_train(self) -> np.ndarray:
        return np.array([np.count_nonzero(roles == TRAIN) for roles in self.folds.roles], float)

    @cached_property
    def n_held_out(self) -> np.ndarray:
        return np.array([np.count_nonzero(roles == HELD_OUT) for roles in self.folds.roles], float)

    @cached_property
    def y_total(self) -> np.ndarray:
        return np.array([self.y @ (roles == TRAIN) for roles in self.folds.roles])

    @cached_property
    def unit(self) -> float:
        return self.family.unit(self.y)

    def null_states(self, fits: np.ndarray, width: int) -> np.ndarray:
        """States whose first entry is the null model's intercept."""
        states = np.zeros((len(fits), width))
        states[:, 0] = self.family.link(self.y_total[fits] / self.n_train[fits])
        return states

    @cached_property
    def confound_inverses(self) -> np.ndarray:
        """(C' W C)^+ for each fit's training rows W."""
        assert self.confounds is not None
        trained = (self.confounds[roles == TRAIN] for roles in self.folds.roles)
        return np.linalg.pinv(np.array([rows.T @ rows for rows in trained]), rtol=1e-10, hermitian=True)

    def deconfound(self, fits: np.ndarray, values: np.ndarray) -> np.ndarray:
        """(I - H) v for each fit's row v of `values`, where H regresses on the confounds in its training rows.

        Regression is linear, so doing this to X b is the same as doing it to each feature.
        """
        if self.confounds is None:
            return values
        sums = (values * (self.folds.roles[fits] == TRAIN)) @ self.confounds
        fitted = np.einsum("kij,kj->ki", self.confound_inverses[fits], sums) @ self.confounds.T
        return (values - fitted).astype(values.dtype, copy=False)

    def deconfound_adjoint(self, fits: np.ndarray, values: np.ndarray) -> np.ndarray:
        """(I - H)' v, which carries a gradient back through `deconfound`."""
        if self.confounds is None:
            return values
        fitted = np.einsum("kij,kj->ki", self.confound_inverses[fits], values @ self.confounds) @ self.confounds.T
        return (values - fitted * (self.folds.roles[fits] == TRAIN)).astype(values.dtype, copy=False)

    def residualise(self, columns: np.ndarray) -> np.ndarray:
        """Centre the columns and regress the confounds out of them, on all rows.

        No fit can tell: each goes on to remove a free intercept and its own regression on the same confounds.
        """
        if self.confounds is None:
            return columns - columns.mean(axis=0)
        return columns - self.confounds @ self.confound_slopes(columns)

    def confound_slopes(self, columns: np.ndarray) -> np.ndarray:
        assert self.confounds is not None
        return self.confound_inverses[0] @ (self.confounds.T @ columns)


@dataclass(frozen=True)
class Terrain:
    """What the lambda search needs to know of a path before walking it."""

    top: float  # the model is all but null here
    middle: float  # and clearly is not, here
    stride: int  # grid steps between solved nodes
    roughness: float  # doubt about a spline through them, as a share of its distance from straight lines


def ridge_terrain(batch: Batch, trace: float, frobenius: float, n_features: int) -> Terrain:
    """From two norms of the Gram that every form of it can give, so that all forms walk the same grid.

    A direction with eigenvalue e is half fitted at lambda = curvature * e / n.
    """
    scale = batch.family.curvature_bound(batch.y) / len(batch.y)
    top, middle = 100 * scale * frobenius, scale * trace / min(len(batch.y), n_features)
    return Terrain(top or 1.0, middle or 1.0, stride=8, roughness=0.03)


class Solver(Protocol):
    """Solves fits at given lambdas. A fit's state is a row of numbers, and a blend of states is a state."""

    batch: Batch

    @property
    def terrain(self) -> Terrain: ...

    def null(self, fits: np.ndarray) -> np.ndarray:
        """The intercept-only states."""

    def solve(self, fits: np.ndarray, lambdas: np.ndarray, states: np.ndarray, tolerance: float) -> np.ndarray:
        """Improve the states in place, until the linear predictor's mean squared error is about `tolerance`.

        Returns each fit's loss, summed over its held-out rows.
        """

    def linear(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        """The linear predictor of each fit on every row."""

    def coefficients(self, state: np.ndarray) -> tuple[float, np.ndarray]:
        """One state's intercept and coefficients."""
