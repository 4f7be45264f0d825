"""Passes over a view that serve many training sets, each with its own scaling Z.

Ordinary features take one large product for all sets, with the rough scaling U of `SetScaling`. The few others go
through each set's `ScaledView` in turn.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import getitem
from typing import NamedTuple

import numpy as np

from mvdask.cohort.views import AnyReader, feature_blocks
from mvdask.engine.passes import HELD_CELLS, add_up, batched, pass_spans
from mvdask.engine.readers import loaded, narrowed
from mvdask.engine.scaled_view import BLOCK_CELLS, ScaledView, learn, strips
from mvdask.engine.training import ViewRows, Weight
from mvdask.linalg.scaling import Standardize
from mvdask.linalg.set_scaling import SetScaling
from mvdask.runtime.graph import Graph, Ref

FAN_IN = 4  # of the sums over spans, which bounds the partial sums that wait in memory


class SetRows(NamedTuple):
    """A training set's subjects in a view, as positions in the cohort."""

    train: np.ndarray
    test: np.ndarray
    weight: Weight = None

    @staticmethod
    def of(rows: ViewRows) -> "SetRows":
        return SetRows(rows.train, rows.test, rows.weight)

    @property
    def everyone(self) -> np.ndarray:
        return np.concatenate([self.train, self.test])


def add_gram_products(
    graph: Graph, reader: AnyReader, standardize: Standardize, sets: list[SetRows], duals: list[Ref[np.ndarray]]
) -> list[Ref[np.ndarray]]:
    """For each set and its duals, (train, k), a ref to Z[train and then test] Z[train]' duals. No Gram is formed."""
    inputs = (standardize, graph.share(sets), duals)
    spans = pass_spans(max(len(rows.train) for rows in sets), reader.n_features)
    parts = [graph.add(gram_product_span, graph.share(reader), span, *inputs) for span in spans]
    while len(parts) > 1:
        parts = [graph.add(add_up_each, group) for group in batched(parts, FAN_IN)]
    return [graph.add(getitem, parts[0], number) for number in range(len(sets))]


def add_up_each(parts: list[list[np.ndarray]]) -> list[np.ndarray]:
    return [add_up(list(terms)) for terms in zip(*parts)]


def gram_product_span(
    reader: AnyReader, span: slice, standardize: Standardize, sets: list[SetRows], duals: list[np.ndarray]
) -> list[np.ndarray]:
    reader = narrowed(reader, span)
    stack = _Stack.of(sets, duals)
    total = np.zeros(stack.duals.shape)
    ordinary = []
    for strip in stack.strips(reader, standardize):
        ordinary.append(strip.ordinary)
        coefficients = stack.scaled(strip.products, strip.factors**2)
        for band, rough in strip.bands():
            total[:, band] += coefficients @ rough.T
    products = []
    for rows, columns, shares in zip(sets, stack.columns, stack.shares):
        centred = total[columns] - (total[columns] @ shares.astype(float))[:, None]
        products.append(centred.T[np.searchsorted(stack.subjects, rows.everyone)])
    for _, others in stack.pieces(reader, ~np.concatenate(ordinary)):
        for rows, dual, product in zip(sets, duals, products):
            scaling = learn(others, rows.train, standardize, rows.weight)
            product += ScaledView(others, rows.everyone, scaling).gram_product(dual, scaling.dtype)
    return products


def feature_product_span(
    reader: AnyReader, span: slice, standardize: Standardize, sets: list[SetRows], duals: list[np.ndarray]
) -> np.ndarray:
    """Every set's Z[train]' duals, side by side as (the span's features, all columns)."""
    reader = narrowed(reader, span)
    stack = _Stack.of(sets, duals)
    ordinary = []
    parts = []
    for strip in stack.strips(reader, standardize):
        ordinary.append(strip.ordinary)
        parts.append(stack.scaled(strip.products, strip.factors))
    products = np.hstack(parts).T
    for features, others in stack.pieces(reader, ~np.concatenate(ordinary)):
        for rows, dual, columns in zip(sets, duals, stack.columns):
            scaling = learn(others, rows.train, standardize, rows.weight)
            products[features, columns] = ScaledView(others, rows.train, scaling).rmatmul(dual, scaling.dtype)
    return products


@dataclass(frozen=True)
class _Stack:
    """All sets' duals as one matrix, over the subjects of any set."""

    subjects: np.ndarray
    shares: np.ndarray  # (sets, subjects), of each set's training weight
    duals: np.ndarray  # (all columns, subjects)
    columns: list[slice]  # each set's

    @staticmethod
    def of(sets: list[SetRows], duals: list[np.ndarray]) -> "_Stack":
        subjects = np.unique(np.concatenate([rows.everyone for rows in sets]))
        starts = np.cumsum([0, *(dual.shape[1] for dual in duals)]).tolist()
        columns = [slice(start, stop) for start, stop in zip(starts, starts[1:])]
        shares = np.zeros((len(sets), len(subjects)), np.float32)
        stacked = np.zeros((starts[-1], len(subjects)), np.float32)
        for number, (rows, dual) in enumerate(zip(sets, duals)):
            places = np.searchsorted(subjects, rows.train)
            own = np.full(len(places), 1 / len(places)) if rows.weight is None else rows.weight / rows.weight.sum()
            shares[number, places] = own
            # Z' takes the shares to zero, so this changes no product, and it cancels each feature's mean.
            stacked[columns[number], places] = dual.T - np.outer(dual.sum(axis=0), own)
        return _Stack(subjects, shares, stacked, columns)

    def strips(self, reader: AnyReader, standardize: Standardize) -> Iterator["_Strip"]:
        for strip in strips(reader, self.subjects, most_cells=HELD_CELLS):
            yield _Strip(strip, self, standardize)

    def scaled(self, products: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """Multiply each set's rows of `products`, (all columns, features), by its factors, in place."""
        for columns, own in zip(self.columns, factors):
            products[columns] *= own
        return products

    def pieces(self, reader: AnyReader, chosen: np.ndarray) -> Iterator[tuple[np.ndarray, AnyReader]]:
        """The features in a mask, in pieces that are held in memory."""
        features = np.flatnonzero(chosen)
        for run in feature_blocks(0, len(features), max(1, HELD_CELLS // len(self.subjects))):
            yield features[run], loaded(narrowed(reader, features[run]), self.subjects)


class _Strip:
    """A block of features after one sweep over its rows, which gives the sets' factors and duals @ U."""

    def __init__(self, reader: AnyReader, stack: _Stack, standardize: Standardize) -> None:
        self._reader = reader
        self._subjects = stack.subjects
        self._bands = feature_blocks(0, len(stack.subjects), BLOCK_CELLS // reader.n_features)
        first = reader.read(stack.subjects[self._bands[0]])
        self._scaling = SetScaling(first, len(stack.shares), standardize)
        self._first = self._scaling.rough(first)
        self._scaling.learn(self._first, stack.shares[:, self._bands[0]])
        self.products = stack.duals[:, self._bands[0]] @ self._first
        for band, rough in self._later_bands():
            self._scaling.learn(rough, stack.shares[:, band])
            self.products += stack.duals[:, band] @ rough
        self.ordinary, self.factors = self._scaling.factors()

    def bands(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of rows, with U[run]."""
        yield self._bands[0], self._first
        yield from self._later_bands()

    def _later_bands(self) -> Iterator[tuple[slice, np.ndarray]]:
        for band in self._bands[1:]:
            yield band, self._scaling.rough(self._reader.read(self._subjects[band]))
