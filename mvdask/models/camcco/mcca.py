"""Multiview CCA, and PCA as its rival, on each block's principal axes.

With blocks X_j and covariances C_jk, solve C w = rho D w. C holds the C_jk for j != k, and D is block-diagonal with
D_j = (1 - c) C_jj + c mu_j I, where mu_j is the mean of C_jj's non-zero eigenvalues. On the principal axes D is
diagonal, so one decomposition of a block serves every shrinkage c and every set of blocks that it joins.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mvdask.linalg.lanczos import leading_pairs

NEGLIGIBLE = 1e-13  # of a variance, relative to the one that it is rounded against
# The residual at which eigenvectors count as found, and the largest problem that is solved directly.
SEARCHING, FINAL = (1e-6, 32), (1e-11, 1000)


@dataclass(frozen=True)
class Block:
    """A modality's scaled features; or, with `dual`, its scores on the orthonormal directions X' dual."""

    values: np.ndarray  # (subjects, width)
    present: np.ndarray
    dual: np.ndarray | None = None

    def __sizeof__(self) -> int:  # what the scheduler weighs when it places a task
        return self.values.nbytes + (0 if self.dual is None else self.dual.nbytes)


class Adjusted:
    """A block on one split, less its regression on `design`: ones, then any confounds. Absent rows are zero."""

    def __init__(self, block: Block, design: np.ndarray, train: np.ndarray, test: np.ndarray) -> None:
        rows, n = np.concatenate([train, test]), len(train)
        values, self.present = block.values[rows], block.present[rows]
        design = design[rows] * self.present[:, None]
        before = np.einsum("ij,ij->j", values[:n], values[:n])
        self.slopes = _pseudo_inverse(design[:n].T @ design[:n]) @ (design[:n].T @ values[:n])
        values -= design @ self.slopes
        self.varies = np.einsum("ij,ij->j", values[:n], values[:n]) > NEGLIGIBLE * before
        if not self.varies.all():  # what is left of such a column is rounding
            values[:, ~self.varies] = 0
        self.values, self.n_train, self.is_rotated = values, n, block.dual is not None

    @cached_property
    def axes(self) -> "Axes":
        return Axes.of(self.values, self.n_train)


def _pseudo_inverse(moments: np.ndarray) -> np.ndarray:
    if len(moments) == 1:  # just the mean, which is most often all
        return 1 / np.maximum(moments, 1)
    return np.linalg.pinv(moments, 1e-10, hermitian=True)


@dataclass(frozen=True)
class Axes:
    """Centred values on the principal axes of their training rows."""

    variances: np.ndarray  # (rank,)
    rotation: np.ndarray  # (width, rank)
    train: np.ndarray  # (rank, training rows), over the root of their number, so that products are covariances
    test: np.ndarray  # (rank, test rows), on the same scale

    @staticmethod
    def of(values: np.ndarray, n: int) -> "Axes":
        train, test = values[:n] / np.sqrt(n), values[n:] / np.sqrt(n)
        wide = train.shape[1] > n
        variances, vectors = np.linalg.eigh(train @ train.T if wide else train.T @ train)
        kept = variances > NEGLIGIBLE * variances.max(initial=0)
        variances, vectors = variances[kept], vectors[:, kept]
        rotation = train.T @ (vectors / np.sqrt(variances)) if wide else vectors
        return Axes(variances, rotation, rotation.T @ train.T, rotation.T @ test.T)


@dataclass(frozen=True)
class Fusion:
    """Components for several shrinkages. Arrays are (shrinkages, components, ...)."""

    eigenvalues: np.ndarray
    weights: list[np.ndarray]  # for each view, on its axes
    scores: np.ndarray  # the fused representation of the training rows, then of the test rows


def fuse_cca(
    views: Sequence[Axes], labels: Axes | None, shrinkages: Sequence[float], count: int, effort: tuple[float, int]
) -> Fusion:
    """Each view's part of a component has unit variance, or is zero. The labels take no part in the scores."""
    blocks = [block for block in (*views, labels) if block is not None and len(block.variances)]
    if not blocks:
        return fuse_pca(views, count, effort, len(shrinkages))
    sizes, variances = [len(block.variances) for block in blocks], np.concatenate([b.variances for b in blocks])
    targets, shrinkage = np.repeat([b.variances.mean() for b in blocks], sizes), np.asarray(shrinkages)[:, None]
    scales = ((1 - shrinkage) * variances + shrinkage * targets) ** -0.5
    # With v = D^(1/2) w the problem is symmetric, and the blocks C_jj to leave out are just its diagonal.
    train = np.concatenate([block.train for block in blocks])
    eigenvalues, vectors = leading_pairs(train, scales, variances * scales**2, count, *effort)
    vectors[np.abs(eigenvalues) < 1e-9] = 0  # any direction would do as well, so none is meant
    weights, starts = vectors * scales[:, None], np.cumsum([0, *sizes[:-1]])
    norms = np.sqrt(np.add.reduceat(weights**2 * variances, starts, axis=-1))
    weights /= np.repeat(np.where(norms > 1e-9, norms, np.inf), sizes, axis=-1)
    return _fusion(views, train, eigenvalues, weights)


def fuse_pca(views: Sequence[Axes], count: int, effort: tuple[float, int], copies: int = 1) -> Fusion:
    """The principal components of the views side by side."""
    train = np.concatenate([view.train for view in views])
    m = len(train)
    if len(views) == 1:  # already on its axes, the largest last
        eigenvalues = np.r_[views[0].variances[::-1], np.zeros(count)][None, :count]
        vectors = np.eye(count, m)[None, :, ::-1]
    else:
        eigenvalues, vectors = leading_pairs(train, np.ones((1, m)), np.zeros((1, m)), count, *effort)
    vectors = vectors * (eigenvalues > NEGLIGIBLE * eigenvalues[:, :1])[..., None]
    return _fusion(views, train, eigenvalues.repeat(copies, axis=0), vectors.repeat(copies, axis=0))


def _fusion(views: Sequence[Axes], train: np.ndarray, eigenvalues: np.ndarray, weights: np.ndarray) -> Fusion:
    """`train` and `weights` may go on past the views, with the labels."""
    ends, test = np.cumsum([len(view.variances) for view in views]), np.concatenate([view.test for view in views])
    flat = weights[..., : ends[-1]].reshape(eigenvalues.size, ends[-1]) * np.sqrt(train.shape[1])
    scores = np.hstack([flat @ train[: ends[-1]], flat @ test]).reshape(*eigenvalues.shape, -1)
    return Fusion(eigenvalues, [weights[..., end - len(v.variances) : end] for v, end in zip(views, ends)], scores)


def held_out_agreement(views: Sequence[Axes], fusion: Fusion) -> np.ndarray:
    """(shrinkages, components): how the views' parts of each component covary on the test rows, from -1 to 1."""
    parts = np.array([weights @ view.test for view, weights in zip(views, fusion.weights)])
    own = np.sum(parts**2, axis=(0, -1))
    between = np.sum(parts.sum(axis=0) ** 2, axis=-1) - own
    return np.divide(between, own * (len(views) - 1), out=np.zeros_like(own), where=own * (len(views) - 1) > 0)
