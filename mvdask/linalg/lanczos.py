"""The leading eigenpairs of M = diag(s) C diag(s) - diag(h), for one covariance C and several pairs s, h."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dstemr

from mvdask.linalg.kernels import dot, kernel, read_only, subroutine

FIRST_CHECK = 24
MOST_STEPS = 400
BREAKDOWN = 1e-9
MOST_PANELS = 8  # with more blocks than this, one product for all of C costs less than one for each block


class Precision(NamedTuple):
    """How closely eigenvectors are found."""

    tolerance: float  # the residual, relative to |M|, at which an iteration stops
    most_dense: int  # the largest problem that is solved directly


class _Operator(NamedTuple):
    """diag(scale) A diag(scale) + diag(diagonal).

    If `is_factor`, then A = matrix @ matrix'. If not, A is symmetric, and its row i holds matrix[i, :reach[i]] left of
    the diagonal, and then zeros up to and on it.
    """

    matrix: np.ndarray  # (m, n) or (m, m)
    is_factor: bool
    reach: np.ndarray  # (m,)
    scale: np.ndarray  # (m,)
    diagonal: np.ndarray  # (m,)


class _Krylov(NamedTuple):
    """An orthonormal basis, and the tridiagonal matrix that the operator is on it."""

    basis: np.ndarray  # (most steps + 1, m)
    alphas: np.ndarray  # (most steps,): the diagonal
    betas: np.ndarray  # (most steps,): beside it


def leading_pairs(
    scores: np.ndarray, blocks: Sequence[int], scales: np.ndarray, shifts: np.ndarray, count: int, precision: Precision
) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues (pairs, count), largest first, and eigenvectors (pairs, count, m). Past the m-th they are zero.

    C = scores @ scores', for `scores` of shape (m, n). `blocks` gives the lengths of runs of its rows that are
    orthogonal to each other. `scales` and `shifts` are (pairs, m).
    """
    m, n = scores.shape
    values = np.zeros((len(scales), count))
    vectors = np.zeros((len(scales), count, m))
    if m <= max(precision.most_dense, 4 * count):
        found = min(count, m)
        values[:, :found], vectors[:, :found] = _dense(scores, scales, shifts, found)
        return values, vectors
    starts = np.cumsum([0, *blocks[:-1]])
    reach = np.repeat(starts, blocks)
    # A step reads at most half of C, or else the scores twice. But the part of C that is formed must be held too.
    n_formed = m * m if len(blocks) > MOST_PANELS else int(reach.sum())
    is_factor = n_formed > 2 * m * n or int(reach.sum()) > m * n
    matrix = np.ascontiguousarray(scores) if is_factor else _between_blocks(scores, starts)
    diagonals = -shifts if is_factor else scales**2 * np.einsum("ij,ij->i", scores, scores) - shifts
    for i, (scale, diagonal) in enumerate(zip(scales, diagonals)):
        pairs = _iterate(_Operator(matrix, is_factor, reach, scale, diagonal), count, precision.tolerance)
        values[i], vectors[i] = pairs or _dense(scores, scale, shifts[i], count)
    return values, vectors


def _between_blocks(scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """An (m, m) matrix that equals C below the diagonal blocks, which begin at `starts`. The rest means nothing."""
    if len(starts) > MOST_PANELS:
        return scores @ scores.T
    matrix = np.empty((len(scores), len(scores)))
    for start, stop in zip(starts[1:], [*starts[2:], len(scores)]):
        np.matmul(scores[start:stop], scores[:start].T, out=matrix[start:stop, :start])
    return matrix


def _dense(scores: np.ndarray, scales: np.ndarray, shifts: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    matrices = scales[..., :, None] * (scores @ scores.T) * scales[..., None, :]
    diagonal = np.arange(len(scores))
    matrices[..., diagonal, diagonal] -= shifts
    values, vectors = np.linalg.eigh(matrices)
    return values[..., ::-1][..., :count], vectors[..., ::-1][..., :count].swapaxes(-1, -2)


@lru_cache(maxsize=256)
def _start(m: int) -> np.ndarray:
    vector = np.random.default_rng(0).standard_normal(m)
    return read_only(vector / np.linalg.norm(vector))


def _iterate(operator: _Operator, count: int, tolerance: float) -> tuple[np.ndarray, np.ndarray] | None:
    """Lanczos; None if it runs out of steps."""
    m = len(operator.scale)
    most = min(m, max(MOST_STEPS, 8 * count))
    krylov = _Krylov(np.empty((most + 1, m)), np.empty(most), np.empty(most))
    basis, alphas, betas = krylov
    basis[0] = _start(m)
    done = 0
    while done < most:
        stop = min(most, max(FIRST_CHECK, 3 * count, min(done * 3 // 2, done + FIRST_CHECK)))
        _extend(operator, krylov, done, stop)
        done = stop
        # SciPy's wrapper of this routine takes longer than a small problem's steps.
        _, values, rotation, failed = dstemr(alphas[:done], betas[:done].copy(), 2, 0, 0, done - count + 1, done)
        residual = betas[done - 1] * np.abs(rotation[-1, :count]).max()
        if not failed and residual <= tolerance * max(values[count - 1], betas[0]):
            return values[:count][::-1], (rotation[:, :count].T @ basis[:done])[::-1]
    return None


@kernel
def _extend(operator: _Operator, krylov: _Krylov, start: int, stop: int) -> None:
    """Take the steps from `start` up to `stop`."""
    basis, alphas, betas = krylov
    m = len(operator.scale)
    scaled = np.empty(m)
    product = np.empty(m)
    for k in range(start, stop):
        for i in range(m):
            scaled[i] = operator.scale[i] * basis[k, i]
        if operator.is_factor:
            np.dot(operator.matrix, np.dot(scaled, operator.matrix), product)
        else:
            _symmetric_product(operator.matrix, operator.reach, scaled, product)
        for i in range(m):
            product[i] = operator.scale[i] * product[i] + operator.diagonal[i] * basis[k, i]
        alphas[k] = dot(product, basis[k])
        for i in range(m):
            product[i] -= alphas[k] * basis[k, i] + (betas[k - 1] * basis[k - 1, i] if k else 0.0)
        betas[k] = _append(basis, k + 1, product)
        if not betas[k] > BREAKDOWN * (abs(alphas[0]) + betas[0]):
            # The basis spans an invariant subspace, as it soon does beside narrow views. Go on in a fresh direction.
            betas[k] = 0
            for i in range(m):
                product[i] = basis[0, (i + k + 1) % m]
            _append(basis, k + 1, product)


@subroutine
def _symmetric_product(matrix: np.ndarray, reach: np.ndarray, vector: np.ndarray, product: np.ndarray) -> None:
    """Fill `product` (m,) with A @ vector. Each entry of `matrix` (m, m) is read once, for both of its places in A."""
    for i in range(len(vector)):
        row = matrix[i]
        own = vector[i]
        total = 0.0
        for j in range(reach[i]):
            total += row[j] * vector[j]
            product[j] += row[j] * own
        product[i] = total


@subroutine
def _append(basis: np.ndarray, count: int, vector: np.ndarray) -> float:
    """Make the next basis vector from what the first `count` leave of `vector`, and return that part's length."""
    within = np.dot(np.dot(basis[:count], vector), basis[:count])
    for i in range(len(vector)):
        vector[i] -= within[i]
    length = np.sqrt(dot(vector, vector))
    for i in range(len(vector)):
        basis[count, i] = vector[i] / length
    return length
