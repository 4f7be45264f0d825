"""Regress confounds out of features, on each fit's own training rows."""

from functools import cached_property

import numpy as np

RANK_TOLERANCE = 1e-10


class ConfoundRegression:
    """The operator I - H of each of several fits, with H = C (C' W C)^+ C' W. Without confounds it does nothing.

    Regression is linear, so removing the confounds from X b is the same as removing them from each feature.

    Parameters
    ----------
    design
        C, of shape (rows, q), with a column of ones; or None.
    trains
        A mask of shape (fits, rows). W is a fit's row of it, times `weight`.
    weight
        Of shape (rows,), or None.
    """

    def __init__(self, design: np.ndarray | None, trains: np.ndarray | None, weight: np.ndarray | None = None) -> None:
        self.design = design
        self._trains = trains
        self._weight = weight

    def weights(self, fits: np.ndarray | int) -> np.ndarray:
        """W's diagonal, as (fits, rows), or (rows,) for one fit."""
        assert self._trains is not None
        return self._trains[fits] if self._weight is None else self._trains[fits] * self._weight

    @cached_property
    def _moments(self) -> np.ndarray:
        assert self.design is not None and self._trains is not None
        return np.array([(self.design.T * self.weights(fit)) @ self.design for fit in range(len(self._trains))])

    @cached_property
    def inverses(self) -> np.ndarray:
        """(C' W C)^+, as (fits, q, q)."""
        return np.linalg.pinv(self._moments, rtol=RANK_TOLERANCE, hermitian=True)

    def slopes(self, fit: int, columns: np.ndarray) -> np.ndarray | None:
        """One fit's regression coefficients, (q, ...), for `columns` of shape (rows, ...). None without confounds."""
        if self.design is None:
            return None
        return self.inverses[fit] @ ((self.design.T * self.weights(fit)) @ columns)

    def remove(self, fits: np.ndarray, values: np.ndarray) -> np.ndarray:
        """(I - H) v for each row v of `values`, (k, rows). `fits` has each row's fit, or one fit for all."""
        if self.design is None:
            return values
        sums = (values * self.weights(fits)) @ self.design
        fitted = np.einsum("kij,kj->ki", self.inverses[fits], sums) @ self.design.T
        return (values - fitted).astype(values.dtype, copy=False)

    def remove_adjoint(self, fits: np.ndarray, values: np.ndarray) -> np.ndarray:
        """(I - H)' v, which carries a gradient back through `remove`."""
        if self.design is None:
            return values
        fitted = np.einsum("kij,kj->ki", self.inverses[fits], values @ self.design) @ self.design.T
        return (values - fitted * self.weights(fits)).astype(values.dtype, copy=False)

    def remove_shared(self, columns: np.ndarray) -> np.ndarray:
        """Take from `columns`, (rows, k), what no fit can miss: it would go on to remove that itself.

        That is their mean, or their regression on the confounds in all rows. But a fit that trains on no subject of
        some rare level cannot remove that level's effect, so it must stay in.
        """
        if self.design is None:
            return columns - np.average(columns, axis=0, weights=self._weight)
        return columns - self._shared_basis @ (self._shared_basis.T @ columns)

    @cached_property
    def _shared_basis(self) -> np.ndarray:
        """Orthonormal columns that span those combinations of the confounds whose effect every fit can estimate."""
        assert self.design is not None
        unseen = np.eye(self.design.shape[1]) - self.inverses @ self._moments
        eigenvalues, combinations = np.linalg.eigh(np.einsum("kij,kil->jl", unseen, unseen))
        basis, sizes, _ = np.linalg.svd(self.design @ combinations[:, eigenvalues < 1e-8], full_matrices=False)
        return basis[:, sizes > 1e-8 * sizes.max(initial=0)]
