"""The leading eigenpairs of M = diag(s) C diag(s) - diag(h), for one covariance C and several pairs s, h."""

import numpy as np
import scipy.linalg

from mvdask.linalg.kernels import kernel

FIRST_CHECK, MOST_STEPS = 20, 400
BREAKDOWN = 1e-9


def leading_pairs(
    scores: np.ndarray, scales: np.ndarray, shifts: np.ndarray, count: int, tolerance: float, most_dense: int
) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues (pairs, count), largest first, and eigenvectors (pairs, count, m). Past the m-th they are zero.

    C = scores @ scores', for `scores` of shape (m, n). `scales` and `shifts` are (pairs, m).
    Problems larger than `most_dense` are iterated until each residual is below `tolerance`, relative to |M|.
    """
    m, n = scores.shape
    found = min(count, m)
    values, vectors = np.zeros((len(scales), count)), np.zeros((len(scales), count, m))
    if m <= max(most_dense, 4 * count):
        values[:, :found], vectors[:, :found] = _dense(scores, scales, shifts, found)
        return values, vectors
    matrix = scores @ scores.T if m <= n else scores  # whichever is smaller
    start = np.random.default_rng(0).standard_normal((m,))
    for i, (scale, shift) in enumerate(zip(scales, shifts)):
        pairs = _iterate(matrix, m > n, scale, shift, start, count, tolerance)
        values[i], vectors[i] = pairs or _dense(scores, scale, shift, count)
    return values, vectors


def _dense(scores: np.ndarray, scales: np.ndarray, shifts: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    matrices = scales[..., :, None] * (scores @ scores.T) * scales[..., None, :]
    diagonal = np.arange(len(scores))
    matrices[..., diagonal, diagonal] -= shifts
    values, vectors = np.linalg.eigh(matrices)
    return values[..., ::-1][..., :count], vectors[..., ::-1][..., :count].swapaxes(-1, -2)


def _iterate(
    matrix: np.ndarray,
    is_factor: bool,
    scale: np.ndarray,
    shift: np.ndarray,
    start: np.ndarray,
    count: int,
    tolerance: float,
) -> tuple[np.ndarray, np.ndarray] | None:
    """Lanczos; None if it runs out of steps."""
    most = min(len(scale), max(MOST_STEPS, 8 * count))
    basis, alphas, betas = np.empty((most + 1, len(scale))), np.empty(most), np.empty(most)
    basis[0] = start / np.linalg.norm(start)
    done = 0
    while done < most:
        stop = min(most, max(FIRST_CHECK, 3 * count, done * 3 // 2))
        _extend(matrix, is_factor, scale, shift, basis, alphas, betas, done, stop)
        done = stop
        values, rotation = scipy.linalg.eigh_tridiagonal(
            alphas[:done], betas[: done - 1], False, "i", (done - count, done - 1), False, lapack_driver="stemr"
        )
        if betas[done - 1] * np.abs(rotation[-1]).max() <= tolerance * max(values[-1], betas[0]):
            return values[::-1], rotation.T[::-1] @ basis[:done]
    return None


@kernel
def _extend(
    matrix: np.ndarray,
    is_factor: bool,
    scale: np.ndarray,
    shift: np.ndarray,
    basis: np.ndarray,
    alphas: np.ndarray,
    betas: np.ndarray,
    start: int,
    stop: int,
) -> None:
    m = len(scale)
    scaled, image, inner = np.empty(m), np.empty(m), np.empty(matrix.shape[1])
    for k in range(start, stop):
        for i in range(m):
            scaled[i] = scale[i] * basis[k, i]
        if is_factor:
            np.dot(scaled, matrix, inner)
        np.dot(matrix, inner if is_factor else scaled, image)
        alpha = 0.0
        for i in range(m):
            image[i] = scale[i] * image[i] - shift[i] * basis[k, i]
            alpha += image[i] * basis[k, i]
        for i in range(m):
            image[i] -= alpha * basis[k, i] + (betas[k - 1] * basis[k - 1, i] if k else 0.0)
        alphas[k], betas[k] = alpha, _append(basis, k + 1, image)
        if not betas[k] > BREAKDOWN * (abs(alphas[0]) + betas[0]):
            # The basis spans an invariant subspace, as it soon does beside narrow views. Go on in a fresh direction.
            betas[k] = 0
            for i in range(m):
                image[i] = basis[0, (i + k + 1) % m]
            _append(basis, k + 1, image)


@kernel
def _append(basis: np.ndarray, count: int, vector: np.ndarray) -> float:
    """Make the next basis vector from what the first `count` leave of `vector`, and return that part's length."""
    within, square = np.dot(np.dot(basis[:count], vector), basis[:count]), 0.0
    for i in range(len(vector)):
        vector[i] -= within[i]
        square += vector[i] * vector[i]
    for i in range(len(vector)):
        basis[count, i] = vector[i] / np.sqrt(square)
    return np.sqrt(square)
