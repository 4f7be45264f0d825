"""The scaled view Z of one training set, as an operator that reads a bounded block at a time.

Only `set_passes` scales a view in another way, for many training sets at once.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from mvdask.cohort.chunks import CHUNK_COLUMNS, infinity_error
from mvdask.cohort.views import AnyReader, JoinedReader, Reader, blocks_ahead, feature_blocks
from mvdask.engine.readers import feature_runs, loaded, narrowed
from mvdask.linalg.learn_scaling import learn_from_bands
from mvdask.linalg.scaling import LearntScaling, Scaling, Standardize

BLOCK_CELLS = 2**21
CACHED_CELLS = 2**18
ROWS_PER_READ = 1000


def learn(
    reader: AnyReader, train: np.ndarray, standardize: Standardize, weight: np.ndarray | None = None
) -> LearntScaling:
    """The scaling of a view, from these subjects alone, each with its `weight`."""
    if weight is not None and not weight.all():
        return learn(reader, train[weight > 0], standardize, weight[weight > 0])
    if isinstance(reader, JoinedReader):
        return LearntScaling.join([learn(member, train, standardize, weight) for member in reader.members])
    if reader.n_features > CHUNK_COLUMNS:
        return LearntScaling.join([learn(strip, train, standardize, weight) for strip in strips(reader, train)])
    bands = feature_blocks(0, len(train), BLOCK_CELLS // reader.n_features)
    shape = (len(train), reader.n_features)
    scaling = learn_from_bands(lambda: (reader.read(train[band]) for band in bands), shape, standardize, weight)
    if not scaling.is_finite:
        raise infinity_error(reader.path)
    return scaling


def strips(reader: AnyReader, subjects: np.ndarray, most_cells: float = BLOCK_CELLS) -> Iterator[AnyReader]:
    """A reader of each block of features. One of at most `most_cells` is in memory, so using it again is free."""
    for features in blocks_ahead(reader, subjects, slice(0, reader.n_features)):
        strip = narrowed(reader, features)
        yield loaded(strip, subjects) if len(subjects) * strip.n_features <= most_cells else strip


def finite(reader: AnyReader, values: np.ndarray) -> np.ndarray:
    """Pass on what was computed from a view, unless the view's infinities have reached it."""
    if not np.isfinite(values).all():
        raise infinity_error(reader.path)
    return values


@dataclass(frozen=True)
class ScaledView:
    """Z, of shape (subjects, features): these subjects' rows of a view, scaled, with 0 for each empty cell."""

    reader: AnyReader
    subjects: np.ndarray
    scaling: Scaling

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.subjects), self.reader.n_features

    def of_subjects(self, subjects: np.ndarray) -> "ScaledView":
        return replace(self, subjects=subjects)

    def of_features(self, features: slice | np.ndarray) -> "ScaledView":
        """Only a run or a sorted array of the features."""
        return ScaledView(narrowed(self.reader, features), self.subjects, self.scaling.take(features))

    def read(self, dtype: DTypeLike = np.float32) -> np.ndarray:
        """All of Z."""
        values = np.empty(self.shape, dtype)
        self._fill(values)
        return values

    def blocks(self, dtype: DTypeLike = np.float32, width: int = CHUNK_COLUMNS) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of features, with Z[:, run]. Each block overwrites the last: fresh memory costs more than a read."""
        n, p = self.shape
        room = np.empty(n * min(p, width), dtype)
        is_plain = isinstance(self.reader, Reader) and width == CHUNK_COLUMNS
        runs = blocks_ahead(self.reader, self.subjects, slice(0, p)) if is_plain else feature_runs(self.reader, width)
        for features in runs:
            size = features.stop - features.start
            block = room[: n * size].reshape(n, size)
            self.of_features(features)._fill(block)
            yield features, block

    def columns(self, features: np.ndarray) -> np.ndarray:
        """Z[:, features]' in float32, with a row for each of the sorted features."""
        table = np.empty((len(features), len(self.subjects)), np.float32)
        if len(features):
            for run, block in self.of_features(features).blocks():
                table[run] = block.T
        return table

    def matmul(self, weights: np.ndarray, dtype: DTypeLike = np.float64) -> np.ndarray:
        """Z @ weights, for `weights` of shape (features,) or (features, k). Blocks are multiplied in `dtype`."""
        product = np.zeros((len(self.subjects), *weights.shape[1:]))
        weights = weights.astype(dtype, copy=False)
        with np.errstate(invalid="ignore"):
            for rows, features, block in self._cached_blocks(dtype):
                product[rows] += block @ weights[features]
        return finite(self.reader, product)

    def rmatmul(self, duals: np.ndarray, dtype: DTypeLike = np.float64) -> np.ndarray:
        """Z' @ duals, for `duals` of shape (subjects,) or (subjects, k). Blocks are multiplied in `dtype`."""
        product = np.zeros((self.reader.n_features, *duals.shape[1:]))
        duals = duals.astype(dtype, copy=False)
        for rows, features, block in self._cached_blocks(dtype):
            product[features] += block.T @ duals[rows]
        return product

    def gram_product(self, duals: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """Z Z[:m]' duals, for `duals` of shape (m, k), without forming the Gram."""
        m = len(duals)
        if len(self.subjects) * self.reader.n_features > BLOCK_CELLS:
            return self.matmul(self.of_subjects(self.subjects[:m]).rmatmul(duals, dtype), dtype)
        values = self.read(dtype)  # small enough to scale once for both products
        with np.errstate(invalid="ignore"):
            return finite(self.reader, values @ (duals.T.astype(dtype) @ values[:m]).T)

    def gram(
        self,
        dtype: DTypeLike = np.float32,
        others: np.ndarray | None = None,
        multipliers: np.ndarray | None = None,
        width: int = CHUNK_COLUMNS,
    ) -> np.ndarray:
        """Z Z', or Z times the rows of the subjects `others`. Blocks are multiplied in `dtype`, and added in float64.

        `multipliers`, of shape (features,), scale Z's columns first.
        """
        shape = (len(self.subjects), len(self.subjects if others is None else others))
        product = np.empty(shape, dtype)
        total = np.zeros(shape) if len(feature_runs(self.reader, width)) > 1 else None
        other_blocks = None if others is None else self.of_subjects(others).blocks(dtype, width)
        with np.errstate(invalid="ignore", over="ignore"):  # the caller reports infinities
            for features, left in self.blocks(dtype, width):
                if multipliers is not None:
                    left *= multipliers[features]
                right = left if other_blocks is None else next(other_blocks)[1]
                np.matmul(left, right.T, out=product)
                if total is not None:
                    total += product
        return product if total is None else total

    def _cached_blocks(self, dtype: DTypeLike) -> Iterator[tuple[slice, slice, np.ndarray]]:
        """Runs of rows and features, with a Z[rows, features] that fits the cache. Each overwrites the last."""
        n, p = self.shape
        width = CHUNK_COLUMNS * max(1, BLOCK_CELLS // (2 * max(n, 1) * CHUNK_COLUMNS))
        room = np.empty(min(n * p, max(CACHED_CELLS, width)), dtype)
        for features in feature_blocks(0, p, width):
            scaling = self.scaling.take(features)
            size = features.stop - features.start
            for band in feature_blocks(0, n, BLOCK_CELLS // size):
                values = self.reader.read(self.subjects[band], features)
                for rows in feature_blocks(0, len(values), max(1, CACHED_CELLS // size)):
                    block = room[: (rows.stop - rows.start) * size].reshape(-1, size)
                    scaling.apply_into(values[rows], block)
                    yield slice(band.start + rows.start, band.start + rows.stop), features, block

    def _fill(self, block: np.ndarray) -> None:
        height = max(ROWS_PER_READ, BLOCK_CELLS // max(block.shape[1], 1))
        for rows in feature_blocks(0, len(self.subjects), height):
            self.scaling.apply_into(self.reader.read(self.subjects[rows]), block[rows])
