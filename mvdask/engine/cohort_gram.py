"""The Gram of all a view's subjects, as one task uses it: whole in memory, or as tiles that it reads in turn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from mvdask.engine.grams import Grams
from mvdask.engine.lockstep import Multiply, in_lockstep
from mvdask.engine.tiles import MOST_VARIANCE_RATIO, Tile, TileNorms, join_norms, tile_product
from mvdask.engine.training import Weight
from mvdask.glm.backends import GramProducts, fastest_for_gram
from mvdask.glm.fitting import Backend
from mvdask.glm.solvers.designs import GramOperator
from mvdask.linalg.kernels import kernel, read_only
from mvdask.linalg.scaling import LearntScaling, has_gross_outlier
from mvdask.linalg.thin_products import times_transposed
from mvdask.runtime.cores import map_on_cores

T = TypeVar("T")
BAND_ROWS = 1200


class Placement(NamedTuple):
    """Where a training set's subjects lie in the Gram, and their relative weights."""

    places: np.ndarray
    weight: Weight = None

    @property
    def shares(self) -> np.ndarray:
        """Each subject's part in the set's mean."""
        return (np.ones(len(self.places)) if self.weight is None else self.weight) / len(self.places)


class CohortGram(Protocol):
    @property
    def diagonal(self) -> np.ndarray: ...

    @property
    def is_resolved(self) -> bool:
        """Whether float32 holds it well enough."""

    def multiply(self, block: np.ndarray) -> np.ndarray:
        """block @ K, for a float32 block of shape (k, subjects)."""

    def operator(self, train: Placement, n_features: int) -> GramOperator:
        """The Gram of these subjects, about their own mean."""

    def backend(self, train: Placement, n_features: int) -> Backend:
        """The same, in the form that is quickest to tune on."""


def centred_products(gram: CohortGram, duals: np.ndarray, train: Placement) -> np.ndarray:
    """Z Z[train]' duals for every subject, as (k, subjects), with Z centred on `train`."""
    padded = np.zeros((len(duals), len(gram.diagonal)), np.float32)
    shares = train.shares.astype(np.float32)
    padded[:, train.places] = duals - duals.sum(axis=1, keepdims=True) * shares
    products = gram.multiply(padded)
    products -= (products[:, train.places] @ shares)[:, None]
    return products


@dataclass(frozen=True)
class DenseGram:
    values: np.ndarray  # in float32
    diagonal: np.ndarray
    is_resolved: bool

    def __sizeof__(self) -> int:  # what the scheduler weighs when it places a task
        return self.values.nbytes

    @staticmethod
    def of(grams: Grams) -> "DenseGram":
        assert grams.own is not None
        [values] = grams.own
        with np.errstate(over="ignore"):
            return DenseGram(values.astype(np.float32), values.diagonal().copy(), not grams.is_precise)

    def multiply(self, block: np.ndarray) -> np.ndarray:
        return _symmetric_product(block, self.values)

    def operator(self, train: Placement, n_features: int) -> GramOperator:
        gram = self._centred(train)
        return replace(GramOperator.of(gram, n_features, train.weight), multiply=partial(_symmetric_product, gram=gram))

    def backend(self, train: Placement, n_features: int) -> Backend:
        if len(train.places) > BAND_ROWS:
            return GramProducts(self.operator(train, n_features), np.float32)
        return fastest_for_gram(self._centred(train), n_features, train.weight)

    def _centred(self, train: Placement) -> np.ndarray:
        # (x_i - m).(x_j - m) = K_ij - k_i - k_j + m.m, where k_i is x_i's mean product with these subjects.
        shares = np.zeros(len(self.values), np.float32)
        shares[train.places] = train.shares
        means = (self.values @ shares)[train.places].astype(float)
        shifts = (means - means @ train.shares / 2).astype(np.float32)
        gram = np.empty((len(shifts), len(shifts)), np.float32)
        _take_shifted(read_only(self.values), train.places.astype(np.uint32), shifts, gram)
        return gram


@kernel
def _take_shifted(values: np.ndarray, places: np.ndarray, shifts: np.ndarray, gram: np.ndarray) -> None:
    """gram[i, j] = values[places[i], places[j]] - shifts[i] - shifts[j]"""
    for i in range(len(places)):
        row = values[places[i]]
        for j in range(len(places)):
            gram[i, j] = row[places[j]] - (shifts[i] + shifts[j])


def _symmetric_product(block: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """block @ gram, in bands that any idle core can take."""
    bands = np.array_split(gram, -(-len(gram) // BAND_ROWS))
    return np.hstack(list(map_on_cores(partial(times_transposed, block), bands)))


@dataclass(frozen=True)
class _TileProduct:
    bands: list[slice]
    tiles: dict[tuple[int, int], Tile]  # of the lower triangle, by their bands

    def __call__(self, block: np.ndarray) -> np.ndarray:
        parts = [np.ascontiguousarray(block[:, band]) for band in self.bands]

        def multiply(place: tuple[int, int]) -> tuple[np.ndarray, np.ndarray | None]:
            i, j = place
            return tile_product(self.tiles[place], parts[i], None if i == j else parts[j])

        product = np.zeros(block.shape)
        for (i, j), (for_row, for_column) in zip(self.tiles, map_on_cores(multiply, list(self.tiles))):
            product[:, self.bands[i]] += for_row
            if for_column is not None:
                product[:, self.bands[j]] += for_column
        return product.astype(np.float32)


@dataclass(frozen=True)
class StoredGram:
    multiply: Multiply
    diagonal: np.ndarray
    frobenius: float
    is_resolved: bool

    @staticmethod
    def of(
        bands: list[slice],
        places: list[tuple[int, int]],
        tiles: list[Tile],
        norms: list[TileNorms],
        scaling: LearntScaling,
    ) -> "StoredGram":
        diagonal, frobenius = join_norms(norms)
        is_resolved = scaling.variance_ratio <= MOST_VARIANCE_RATIO and not has_gross_outlier(diagonal)
        return StoredGram(_TileProduct(bands, dict(zip(places, tiles))), diagonal, frobenius, is_resolved)

    def operator(self, train: Placement, n_features: int) -> GramOperator:
        places = train.places

        def multiply(block: np.ndarray) -> np.ndarray:
            return centred_products(self, block, train).take(places, axis=1)

        return GramOperator(
            multiply, self.diagonal[places], self.frobenius * len(places) / len(self.diagonal), n_features
        )

    def backend(self, train: Placement, n_features: int) -> Backend:
        return GramProducts(self.operator(train, n_features), np.float32)


def side_by_side(function: Callable[..., T], gram: CohortGram, arguments: Sequence[Sequence[object]]) -> list[T]:
    """`function(gram, *own)` for each of the arguments. They share each read of a Gram that is on disk."""
    if not isinstance(gram, StoredGram):
        return [function(gram, *own) for own in arguments]

    def job(own: Sequence[object], multiply: Multiply) -> T:
        return function(replace(gram, multiply=multiply), *own)

    return in_lockstep(gram.multiply, [partial(job, own) for own in arguments])
