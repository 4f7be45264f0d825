"""Principal axes, from the features or from their Gram, without the directions that are only rounding."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

# The smallest eigenvalue to trust, relative to the largest.
FLOAT32_RESOLUTION = 2e-7
FLOAT64_RESOLUTION = 1e-14


class GramAxes(NamedTuple):
    """The orthonormal axes X' duals, and the rows' scores along them. Both are (rows, rank), by rising variance."""

    scores: np.ndarray
    duals: np.ndarray


def gram_axes(gram: np.ndarray, resolution: float, size: float | None = None) -> GramAxes:
    """Eigenvalues below `resolution` times `size`, by default the largest of them, count as rounding."""
    eigenvalues, vectors = scipy.linalg.eigh(gram.astype(float, copy=False), driver="evd")
    floor = resolution * (eigenvalues[-1] if size is None else size)
    # Only rounding makes an eigenvalue negative, so the lowest shows how far rounding reaches.
    kept = eigenvalues > max(-2 * eigenvalues[0], floor, 0)
    roots = np.sqrt(eigenvalues[kept])
    vectors = vectors[:, kept]
    return GramAxes(vectors * roots, vectors / roots)


def principal_axes(features: np.ndarray) -> np.ndarray:
    """Orthonormal axes, (features, rank), that span the rows of a float64 matrix."""
    n, p = features.shape
    norms = np.einsum("ij,ij->j", features, features)
    if p <= n and norms.max() < 1e4 * norms[norms > 0].min(initial=np.inf):
        eigenvalues, axes = np.linalg.eigh(features.T @ features)
        return axes[:, eigenvalues > FLOAT64_RESOLUTION * eigenvalues[-1]]
    _, singular_values, axes = np.linalg.svd(features, full_matrices=False)  # squaring would lose small features
    return axes[singular_values > FLOAT64_RESOLUTION * singular_values[0]].T


def frobenius_norm(matrix: np.ndarray, left: np.ndarray | None = None, right: np.ndarray | None = None) -> float:
    """As if each row were repeated by its weight in `left`, and each column by its weight in `right`."""
    if left is None or right is None:
        return float(np.sqrt(np.einsum("ij,ij->", matrix, matrix, dtype=float)))
    return float(np.sqrt(left @ np.einsum("ij,ij,j->i", matrix, matrix, right, dtype=float)))
