"""Single passes over a view as graphs of bounded tasks: its scaling, Z' c and Z b.

`source` is always a ref to the view's reader.
"""

import numpy as np

from mvdask.cohort.chunks import CHUNK_COLUMNS
from mvdask.cohort.views import AnyReader, feature_blocks
from mvdask.engine.readers import narrowed
from mvdask.engine.scaled_view import ScaledView, learn, strips
from mvdask.linalg.scaling import LearntScaling, Scaling, Standardize
from mvdask.runtime.graph import Graph, Inline, Ref

TASK_CELLS = 2**24

AnyGraph = Graph | Inline
Coefficients = tuple[LearntScaling, np.ndarray]


def pass_spans(n: int, p: int) -> list[slice]:
    """Runs of whole feature blocks, one for each task of a pass."""
    return feature_blocks(0, p, CHUNK_COLUMNS * max(1, TASK_CELLS // (max(n, 1) * CHUNK_COLUMNS)))


def add_up(terms: list[np.ndarray]) -> np.ndarray:
    """The sum in the order given, so that a rerun rounds the same way."""
    return sum(terms[1:], terms[0])


def add_scaling(graph: AnyGraph, source: Ref, train: np.ndarray, p: int, standardize: Standardize, key: str) -> Ref:
    """A ref to the view's `LearntScaling`, which is checkpointed under `key`."""
    rows = graph.share(train)
    parts = [graph.add(learn_span, source, rows, span, standardize) for span in pass_spans(len(train), p)]
    return graph.add(join_scalings, parts, key=key, save=True)


def learn_span(reader: AnyReader, train: np.ndarray, span: slice, standardize: Standardize) -> LearntScaling:
    return learn(narrowed(reader, span), train, standardize)


def join_scalings(parts: list[LearntScaling]) -> LearntScaling:
    return LearntScaling.join(parts)


def add_rmatmul(graph: AnyGraph, source: Ref, train: np.ndarray, p: int, standardize: Standardize, duals: Ref) -> Ref:
    """A ref to the view's `LearntScaling` and to Z' duals, for `duals` with a row for each of `train`."""
    rows = graph.share(train)
    parts = [graph.add(rmatmul_span, source, rows, span, standardize, duals) for span in pass_spans(len(train), p)]
    return graph.add(join_coefficients, parts)


def rmatmul_span(
    reader: AnyReader, train: np.ndarray, span: slice, standardize: Standardize, duals: np.ndarray
) -> Coefficients:
    """Learning the scaling again, from the same read, costs less than keeping it for every training set."""
    parts = []
    for strip in strips(narrowed(reader, span), train):
        scaling = learn(strip, train, standardize)
        parts.append((scaling, ScaledView(strip, train, scaling).rmatmul(duals, scaling.dtype)))
    return join_coefficients(parts)


def join_coefficients(parts: list[Coefficients]) -> Coefficients:
    return LearntScaling.join([scaling for scaling, _ in parts]), np.concatenate([product for _, product in parts])


def add_matmul(graph: AnyGraph, source: Ref, subjects: np.ndarray, scaling: Scaling, weights: np.ndarray) -> Ref:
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
    """`scaling` and `weights` are the span's own."""
    return ScaledView(narrowed(reader, span), subjects, scaling).matmul(weights)


def join_products(bands: list[list[np.ndarray]], trailing: tuple[int, ...]) -> np.ndarray:
    return np.concatenate([np.zeros((0, *trailing)), *map(add_up, bands)])
