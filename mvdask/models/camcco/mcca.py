"""Multiview CCA, and PCA as its rival, on each block's principal axes.

With blocks X_j and covariances C_jk, solve C w = rho D w. C holds the C_jk for j != k, and D is block-diagonal with
D_j = (1 - c) C_jj + c mu_j I, where mu_j is the mean of C_jj's non-zero eigenvalues. On the principal axes D is
diagonal, so one decomposition of a block serves every shrinkage c and every set of blocks that it joins.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mvdask.linalg.lanczos import Precision, leading_pairs
from mvdask.models.camcco.confounds import VarianceModel, is_explained

NEGLIGIBLE = 1e-13  # of a variance, relative to the one that it is rounded against
SEARCHING = Precision(tolerance=1e-6, most_dense=32)
FINAL = Precision(tolerance=1e-11, most_dense=1000)
PRINCIPAL = Precision(tolerance=1e-10, most_dense=100)  # tight, since the leading variances may lie decades apart


@dataclass(frozen=True)
class Block:
    """A modality's scaled features; or, with `dual`, its scores on the orthonormal directions X' dual."""

    values: np.ndarray  # (subjects, width)
    present: np.ndarray  # (subjects,)
    dual: np.ndarray | None = None  # (training subjects, width)

    def __sizeof__(self) -> int:  # what the scheduler weighs when it places a task
        return self.values.nbytes + (0 if self.dual is None else self.dual.nbytes)


class Adjusted:
    """A block on one split, less its regression on `design`, which holds ones and then any confounds.

    The first `n_linear` columns of the design always count. The rest, which are curves, count where they explain.

    Attributes
    ----------
    values : (training and then test rows, width)
        The residuals, each subject's divided by their deviation under `variance`. Absent subjects' are zero.
    variance : VarianceModel or None
        The confounds' effect on the block's total variance.
    slopes : (columns of the design, width)
    varies : (width,)
        Whether anything is left of each column.
    """

    def __init__(self, block: Block, design: np.ndarray, n_linear: int, train: np.ndarray, test: np.ndarray) -> None:
        rows = np.concatenate([train, test])
        self.n_train = len(train)
        self.is_rotated = block.dual is not None
        self.present = block.present[rows]
        self.values = block.values[rows]
        design = design[rows] * self.present[:, None]
        training = np.flatnonzero(self.present[: self.n_train])
        self._axes: Axes | None = None
        self._n_linear = n_linear
        self._is_curved = np.zeros(self.values.shape[1], bool)
        if design.shape[1] > n_linear and len(training):
            self._is_curved = is_explained(self.values[training].T, design[training], n_linear)
        before = _sums_of_squares(self.values[: self.n_train])
        self.slopes = self._regress(design, design)
        self.values -= design @ self.slopes
        self.varies = _sums_of_squares(self.values[: self.n_train]) > NEGLIGIBLE * before
        if not self.varies.all():  # what is left of such a column is rounding
            self.values[:, ~self.varies] = 0
        self.variance: VarianceModel | None = None
        if design.shape[1] > 1 and self.varies.any():
            sizes = np.linalg.norm(self.values[training], axis=1)
            self.variance = VarianceModel.fit(sizes[None], design[training])
        if self.variance is not None:
            # Else the leading axes would fit the noisiest training subjects, and treat new ones differently.
            deviations = self.variance.deviations(design).T  # (rows, 1)
            correction = self._regress(design, design / deviations)
            self.slopes += correction
            self.values = (self.values - design @ correction) / deviations

    def _regress(self, design: np.ndarray, weighted: np.ndarray) -> np.ndarray:
        """The slopes (columns, width) that leave the training rows' residuals orthogonal to `weighted`."""
        moments = weighted[: self.n_train].T @ design[: self.n_train]
        products = weighted[: self.n_train].T @ self.values[: self.n_train]
        linear = slice(self._n_linear)
        slopes = np.zeros_like(products)
        slopes[linear] = _pseudo_inverse(moments[linear, linear]) @ products[linear]
        if self._is_curved.any():
            slopes[:, self._is_curved] = _pseudo_inverse(moments) @ products[:, self._is_curved]
        return slopes

    @property
    def axes(self) -> "Axes":
        # Before Python 3.12, `cached_property` has one lock for all instances, so the threads would take turns.
        if self._axes is None:
            self._axes = Axes.of(self.values, self.n_train)
        return self._axes


def _sums_of_squares(values: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", values, values)


def _pseudo_inverse(moments: np.ndarray) -> np.ndarray:
    if len(moments) == 1:  # just the mean, which is most often all
        return 1 / np.maximum(moments, 1)
    return np.linalg.pinv(moments, 1e-10, hermitian=True)


@dataclass(frozen=True)
class Axes:
    """Centred values on the principal axes of their training rows, by rising variance."""

    variances: np.ndarray  # (rank,)
    train: np.ndarray  # (rank, training rows), over the root of their number, so that products are covariances
    test: np.ndarray  # (rank, test rows), on the same scale
    rotation: np.ndarray | None  # (rank, width); None if there are more columns than training rows
    unrotated: np.ndarray | None = None  # (training rows, width), in that case

    @staticmethod
    def of(values: np.ndarray, n_train: int) -> "Axes":
        """Rotate centred values (training and then test rows, width)."""
        values = values / np.sqrt(n_train)
        train = values[:n_train]
        test = values[n_train:]
        is_wide = train.shape[1] > n_train
        variances, vectors = np.linalg.eigh(train @ train.T if is_wide else train.T @ train)
        kept = variances > NEGLIGIBLE * variances.max(initial=0)
        variances = variances[kept]
        vectors = vectors.T[kept]
        if not is_wide:
            return Axes(variances, vectors @ train.T, vectors @ test.T, vectors)
        # The Gram's eigenvectors are the training rows' scores already, so the rotation need not be formed.
        roots = np.sqrt(variances)[:, None]
        return Axes(variances, vectors * roots, vectors @ (train @ test.T) / roots, None, train)

    @staticmethod
    def leading(values: np.ndarray, n_train: int, count: int) -> "Axes":
        """The same on only the first `count` axes, which cost a fraction of all."""
        train = values[:n_train]
        is_wide = train.shape[1] > n_train
        rows = train if is_wide else train.T  # whichever has the smaller Gram
        size = len(rows)
        pairs = leading_pairs(rows, [1] * size, np.ones((1, size)), np.zeros((1, size)), count, PRINCIPAL)
        squares, vectors = (part[0, ::-1] for part in pairs)
        kept = squares > NEGLIGIBLE * squares[-1]
        rotation = vectors[kept] @ train / np.sqrt(squares[kept, None]) if is_wide else vectors[kept]
        scores = rotation @ values.T / np.sqrt(n_train)
        return Axes(squares[kept] / n_train, scores[:, :n_train], scores[:, n_train:], rotation)

    def on_columns(self, weights: np.ndarray) -> np.ndarray:
        """Turn weights (components, rank) on the axes into (width, components) on the values' columns."""
        if self.rotation is not None:
            return (weights @ self.rotation).T
        return (weights / self.variances @ self.train @ self.unrotated).T

    @property
    def rank(self) -> int:
        return len(self.variances)


@dataclass(frozen=True)
class Fusion:
    """Components for several shrinkages."""

    eigenvalues: np.ndarray  # (shrinkages, components)
    weights: list[np.ndarray]  # for each view, (shrinkages, components, its axes)
    scores: np.ndarray  # (shrinkages, components, training and then test rows): the fused representation


def fuse_cca(
    views: Sequence[Axes], labels: Axes | None, shrinkages: Sequence[float], count: int, precision: Precision
) -> Fusion:
    """Each view's part of a component has unit variance, or is zero. The labels take no part in the scores."""
    blocks = [block for block in (*views, labels) if block is not None and block.rank]
    if not blocks:
        return fuse_pca(views, count, precision, copies=len(shrinkages))
    ranks = [block.rank for block in blocks]
    starts = np.cumsum([0, *ranks[:-1]])
    variances = np.concatenate([block.variances for block in blocks])  # (axes,)
    mean_variances = np.repeat(np.add.reduceat(variances, starts) / ranks, ranks)
    shrinkage = np.asarray(shrinkages)[:, None]
    scales = ((1 - shrinkage) * variances + shrinkage * mean_variances) ** -0.5  # (shrinkages, axes): D^(-1/2)
    # With v = D^(1/2) w the problem is symmetric, and the blocks C_jj to leave out are just its diagonal.
    train = np.concatenate([block.train for block in blocks])
    eigenvalues, vectors = leading_pairs(train, ranks, scales, variances * scales**2, count, precision)
    vectors[np.abs(eigenvalues) < 1e-9] = 0  # any direction would do as well, so none is meant
    weights = vectors * scales[:, None]
    norms = np.sqrt(np.add.reduceat(weights**2 * variances, starts, axis=-1))  # (shrinkages, components, blocks)
    weights /= np.repeat(np.where(norms > 1e-9, norms, np.inf), ranks, axis=-1)
    return _fusion(views, train, eigenvalues, weights)


def fuse_pca(views: Sequence[Axes], count: int, precision: Precision, copies: int = 1) -> Fusion:
    """The principal components of the views side by side, repeated as if for `copies` shrinkages."""
    train = np.concatenate([view.train for view in views])
    n_axes = len(train)
    if len(views) == 1:  # already on its axes, the largest last
        eigenvalues = np.r_[views[0].variances[::-1], np.zeros(count)][None, :count]
        vectors = np.eye(count, n_axes)[None, :, ::-1]
    else:
        ranks = [view.rank for view in views]
        eigenvalues, vectors = leading_pairs(
            train, ranks, np.ones((1, n_axes)), np.zeros((1, n_axes)), count, precision
        )
    vectors = vectors * (eigenvalues > NEGLIGIBLE * eigenvalues[:, :1])[..., None]
    return _fusion(views, train, eigenvalues.repeat(copies, axis=0), vectors.repeat(copies, axis=0))


def _fusion(views: Sequence[Axes], train: np.ndarray, eigenvalues: np.ndarray, weights: np.ndarray) -> Fusion:
    """`train` (axes, rows) and `weights` (shrinkages, components, axes) may go on past the views, with the labels."""
    ends = np.cumsum([view.rank for view in views])
    n_axes = ends[-1]
    test = np.concatenate([view.test for view in views])
    flat = weights[..., :n_axes].reshape(eigenvalues.size, n_axes) * np.sqrt(train.shape[1])
    scores = np.hstack([flat @ train[:n_axes], flat @ test]).reshape(*eigenvalues.shape, -1)
    return Fusion(eigenvalues, [weights[..., end - view.rank : end] for view, end in zip(views, ends)], scores)


def held_out_agreement(views: Sequence[Axes], fusion: Fusion) -> np.ndarray:
    """(shrinkages, components): how the views' parts of each component covary on the test rows, from -1 to 1."""
    parts = np.array([weights @ view.test for view, weights in zip(views, fusion.weights)])
    own = np.sum(parts**2, axis=(0, -1))
    between = np.sum(parts.sum(axis=0) ** 2, axis=-1) - own
    return np.divide(between, own * (len(views) - 1), out=np.zeros_like(own), where=own * (len(views) - 1) > 0)
