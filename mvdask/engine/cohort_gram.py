"""The Gram of all a view's subjects, as one task uses it: whole in memory, or as tiles that it reads in turn."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from mvdask.engine.grams import Grams
from mvdask.engine.tiles import MOST_VARIANCE_RATIO, Tile, TileNorms, join_norms
from mvdask.engine.training import Weight
from mvdask.glm.backends import GramProducts, fastest_for_gram
from mvdask.glm.fitting import Backend
from mvdask.glm.solvers.designs import GramOperator
from mvdask.linalg.scaling import LearntScaling, has_gross_outlier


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
        return block @ self.values

    def operator(self, train: Placement, n_features: int) -> GramOperator:
        return GramOperator.of(self._centred(train), n_features, train.weight)

    def backend(self, train: Placement, n_features: int) -> Backend:
        return fastest_for_gram(self._centred(train), n_features, train.weight)

    def _centred(self, train: Placement) -> np.ndarray:
        gram = self.values[train.places].take(train.places, axis=1)
        # (x_i - m).(x_j - m) = K_ij - k_i - k_j + m.m, where k_i is x_i's mean product with these subjects.
        means = np.einsum("ij,j->i", gram, train.shares)
        shifts = (means - means @ train.shares / 2).astype(np.float32)
        gram -= shifts[:, None]
        gram -= shifts
        return gram


@dataclass(frozen=True)
class StoredGram:
    bands: list[slice]
    tiles: dict[tuple[int, int], Tile]  # of the lower triangle, by their bands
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
        return StoredGram(bands, dict(zip(places, tiles)), diagonal, frobenius, is_resolved)

    def multiply(self, block: np.ndarray) -> np.ndarray:
        product = np.zeros(block.shape)
        for (i, j), tile in self.tiles.items():
            values = tile.load()
            product[:, self.bands[j]] += block[:, self.bands[i]] @ values
            if i != j:
                product[:, self.bands[i]] += block[:, self.bands[j]] @ values.T
        return product.astype(np.float32)

    def operator(self, train: Placement, n_features: int) -> GramOperator:
        places = train.places

        def multiply(block: np.ndarray) -> np.ndarray:
            return centred_products(self, block, train).take(places, axis=1)

        return GramOperator(
            multiply, self.diagonal[places], self.frobenius * len(places) / len(self.diagonal), n_features
        )

    def backend(self, train: Placement, n_features: int) -> Backend:
        return GramProducts(self.operator(train, n_features), np.float32)
