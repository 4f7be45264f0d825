"""Single passes over a view, in bounded memory: its scaling, X' c and X b."""

import numpy as np

from mvdask.cohort.chunks import CHUNK_COLUMNS
from mvdask.cohort.views import AnyReader, blocks_ahead, feature_blocks
from mvdask.engine.problem import finite
from mvdask.linalg.scaling import Moments, Scaling, scale_block
from mvdask.runtime.graph import Graph, Inline, Ref

BLOCK_CELLS = 2**21
TASK_CELLS = 2**24

AnyGraph = Graph | Inline


def _spans(n: int, p: int) -> list[slice]:
    return feature_blocks(0, p, CHUNK_COLUMNS * max(1, TASK_CELLS // (max(n, 1) * CHUNK_COLUMNS)))


def _bands(n: int, features: slice) -> list[slice]:
    return feature_blocks(0, n, BLOCK_CELLS // (features.stop - features.start))


def add_up(terms: list[np.ndarray]) -> np.ndarray:
    """The sum in the order given, so that a rerun rounds the same way."""
    return sum(terms[1:], terms[0])


def add_scaling(graph: AnyGraph, source: Ref, train: np.ndarray, p: int, standardize: bool, key: str) -> Ref:
    """A ref to the view's `Scaling`. `source` is a ref to its reader."""
    rows = graph.share(train)
    parts = [graph.add(learn_span, source, rows, span, standardize, None) for span in _spans(len(train), p)]
    return graph.add(join_scalings, parts, key=key, save=True)


def add_pull_back(graph: AnyGraph, source: Ref, train: np.ndarray, p: int, standardize: bool, dual: Ref) -> Ref:
    """A ref to the view's `Scaling` and to Z' dual, for `dual` with a row for each of `train`."""
    rows = graph.share(train)
    parts = [graph.add(learn_span, source, rows, span, standardize, dual) for span in _spans(len(train), p)]
    return graph.add(join_spans, parts)


def learn_span(
    reader: AnyReader, train: np.ndarray, span: slice, standardize: bool, dual: np.ndarray | None
) -> tuple[Scaling, np.ndarray]:
    scalings, products = [], []
    for features in blocks_ahead(reader, train, span):
        moments, bands = Moments(features.stop - features.start), _bands(len(train), features)
        for band in bands:
            moments.add(block := reader.read(train[band], features))
        scalings.append(scaling := finite(reader, moments.scaling(standardize)))
        if dual is not None:
            dtype = scaling.dtype
            blocks = [block] if len(bands) == 1 else (reader.read(train[band], features) for band in bands)
            terms = (scaling.apply(b, dtype).T @ dual[band].astype(dtype) for band, b in zip(bands, blocks))
            products.append(sum(term.astype(float) for term in terms))
    return Scaling.join(scalings), np.concatenate(products) if products else np.zeros(0)


def join_scalings(parts: list[tuple[Scaling, np.ndarray]]) -> Scaling:
    return Scaling.join([scaling for scaling, _ in parts])


def join_spans(parts: list[tuple[Scaling, np.ndarray]]) -> tuple[Scaling, np.ndarray]:
    return join_scalings(parts), np.concatenate([product for _, product in parts])


def add_projection(graph: AnyGraph, source: Ref, subjects: np.ndarray, mean: np.ndarray, weights: np.ndarray) -> Ref:
    """A ref to (X - mean) @ weights, with empty cells at the mean. `weights` is a vector or a matrix."""
    height = max(TASK_CELLS // len(mean), 1024)
    spans = _spans(min(len(subjects), height), len(mean))
    shared = [(graph.share(mean[span]), graph.share(weights[span])) for span in spans]
    bands = [
        [graph.add(project, source, subjects[band], span, *inputs) for span, inputs in zip(spans, shared)]
        for band in feature_blocks(0, len(subjects), height)
    ]
    return graph.add(join_projections, bands, weights.shape[1:])


def project(reader: AnyReader, subjects: np.ndarray, span: slice, mean: np.ndarray, weights: np.ndarray) -> np.ndarray:
    result = np.zeros((len(subjects), *weights.shape[1:]))
    width = CHUNK_COLUMNS * max(1, BLOCK_CELLS // (len(subjects) * CHUNK_COLUMNS))
    for part in feature_blocks(0, len(mean), width):
        features = slice(span.start + part.start, span.start + part.stop)
        for band in _bands(len(subjects), part):
            block = reader.read(subjects[band], features)
            with np.errstate(invalid="ignore"):
                result[band] += scale_block(block, mean[part], np.ones(block.shape[1]), np.float64) @ weights[part]
    return finite(reader, result)


def join_projections(bands: list[list[np.ndarray]], trailing: tuple[int, ...]) -> np.ndarray:
    return np.concatenate([np.zeros((0, *trailing)), *(np.sum(spans, axis=0) for spans in bands)])
