"""Single passes over a view as graphs of bounded tasks: its scaling, Z' c and Z b."""

from collections.abc import Iterable, Iterator
from functools import partial, reduce
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np

from mvdask.cohort.chunks import CHUNK_COLUMNS
from mvdask.cohort.views import AnyReader, feature_blocks
from mvdask.engine.readers import narrowed
from mvdask.engine.scaled_view import BLOCK_CELLS, ScaledView, learn, strips
from mvdask.engine.training import Weight, scaling_key
from mvdask.linalg.scaling import LearntScaling, Scaling, Standardize
from mvdask.runtime.graph import Graph, Inline, Ref

T = TypeVar("T")

TASK_CELLS = 2**24
HELD_CELLS = 2**25  # of a block that is read once for several training sets

AnyGraph = Graph | Inline


class Coefficients(NamedTuple):
    scaling: LearntScaling
    products: np.ndarray  # Z' duals, with a row for each feature


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    return iter(lambda: list(islice(iterator, size)), [])


def pass_spans(n: int, p: int) -> list[slice]:
    """Runs of whole feature blocks, one for each task of a pass."""
    return feature_blocks(0, p, CHUNK_COLUMNS * max(1, TASK_CELLS // (max(n, 1) * CHUNK_COLUMNS)))


def add_up(terms: list[np.ndarray]) -> np.ndarray:
    """The sum in the order given, so that a rerun rounds the same way."""
    return sum(terms[1:], terms[0])


def add_running_sum(graph: AnyGraph, terms: Iterable[Ref[np.ndarray]]) -> Ref[np.ndarray]:
    """The same sum as a chain of tasks, so that no task holds more than two terms."""
    return reduce(partial(graph.add, np.add), terms)


def add_scaling(
    graph: AnyGraph,
    source: Ref[AnyReader],
    train: np.ndarray,
    p: int,
    standardize: Standardize,
    key: str,
    weight: Weight = None,
) -> Ref[LearntScaling]:
    """The view's scaling, which is checkpointed under `key`."""
    inputs = (graph.share(train), standardize, graph.share(weight))
    parts = [graph.add(learn_span, source, span, *inputs) for span in pass_spans(len(train), p)]
    return graph.add(join_scalings, parts, key=key, save=True)


def learn_span(
    reader: AnyReader, span: slice, train: np.ndarray, standardize: Standardize, weight: Weight
) -> LearntScaling:
    return learn(narrowed(reader, span), train, standardize, weight)


def join_scalings(parts: list[LearntScaling]) -> LearntScaling:
    return LearntScaling.join(parts)


def add_rmatmuls(
    graph: Graph,
    source: Ref[AnyReader],
    p: int,
    standardize: Standardize,
    duals: list[tuple[np.ndarray, Ref[np.ndarray]]],
    weights: list[Weight] | None = None,
) -> list[Ref[Coefficients]]:
    """For each pair of training subjects and their duals, the subjects' scaling and Z' times the duals.

    One read serves them all. `weights` has each one's sample weights. Where the scalings are not wanted,
    `set_passes.feature_product_span` is quicker, since it does not learn them.
    """
    trains = graph.share([train for train, _ in duals])
    shared_weights = graph.share(weights or [None] * len(duals))
    values = [dual for _, dual in duals]
    spans = pass_spans(max(len(train) for train, _ in duals), p)
    parts = [graph.add(coefficients_span, source, span, standardize, trains, shared_weights, values) for span in spans]
    return [graph.add(join_coefficients, parts, number) for number in range(len(duals))]


def coefficients_span(
    reader: AnyReader,
    span: slice,
    standardize: Standardize,
    trains: list[np.ndarray],
    weights: list[Weight],
    duals: list[np.ndarray],
) -> list[Coefficients]:
    """Each set's scaling and Z' duals. Learning the scalings again, from this read, costs less than keeping many."""
    everyone = trains[0] if len(trains) == 1 else np.unique(np.concatenate(trains))
    keys = [scaling_key(train, weight) for train, weight in zip(trains, weights)]
    distinct = dict(zip(keys, zip(trains, weights)))
    parts = []
    for strip in strips(narrowed(reader, span), everyone, most_cells=BLOCK_CELLS if len(trains) == 1 else HELD_CELLS):
        scalings = {key: learn(strip, train, standardize, weight) for key, (train, weight) in distinct.items()}
        part = []
        for key, train, dual in zip(keys, trains, duals):
            scaling = scalings[key]
            part.append(Coefficients(scaling, ScaledView(strip, train, scaling).rmatmul(dual, scaling.dtype)))
        parts.append(part)
    return [join_coefficients(parts, number) for number in range(len(trains))]


def join_coefficients(parts: list[list[Coefficients]], number: int) -> Coefficients:
    """Join training set `number`'s coefficients over runs of the features. Each part lists those of every set."""
    scalings, products = zip(*(part[number] for part in parts))
    return Coefficients(LearntScaling.join(list(scalings)), np.concatenate(products))


def add_rmatmul(
    graph: AnyGraph,
    source: Ref[AnyReader],
    train: np.ndarray,
    p: int,
    scaling: Ref[LearntScaling],
    duals: Ref[np.ndarray],
) -> Ref[Coefficients]:
    """As `add_rmatmuls`, for one training set whose scaling is known."""
    rows = graph.share(train)
    parts = [graph.add(rmatmul_span, source, rows, span, scaling, duals) for span in pass_spans(len(train), p)]
    return graph.add(with_scaling, scaling, parts)


def rmatmul_span(
    reader: AnyReader, train: np.ndarray, span: slice, scaling: LearntScaling, duals: np.ndarray
) -> np.ndarray:
    return ScaledView(reader, train, scaling).of_features(span).rmatmul(duals, scaling.dtype)


def with_scaling(scaling: LearntScaling, parts: list[np.ndarray]) -> Coefficients:
    return Coefficients(scaling, np.concatenate(parts))


def add_matmul(
    graph: AnyGraph, source: Ref[AnyReader], subjects: np.ndarray, scaling: Scaling, weights: np.ndarray
) -> Ref[np.ndarray]:
    """A ref to Z @ weights, for `weights` of shape (features,) or (features, k)."""
    height = max(TASK_CELLS // len(weights), 1024)
    spans = pass_spans(min(len(subjects), height), len(weights))
    shared = [(span, graph.share(scaling.take(span)), graph.share(weights[span])) for span in spans]
    bands = [
        [graph.add(matmul_span, source, subjects[band], *inputs) for inputs in shared]
        for band in feature_blocks(0, len(subjects), height)
    ]
    return graph.add(join_products, bands, weights.shape[1:])


def matmul_span(
    reader: AnyReader, subjects: np.ndarray, span: slice, scaling: Scaling, weights: np.ndarray
) -> np.ndarray:
    """Z[:, span] @ weights, where `scaling` and `weights` are the span's own."""
    return ScaledView(narrowed(reader, span), subjects, scaling).matmul(weights)


def join_products(bands: list[list[np.ndarray]], trailing: tuple[int, ...]) -> np.ndarray:
    return np.concatenate([np.zeros((0, *trailing)), *map(add_up, bands)])
