"""The quadratic form v' K v of a view's Gram, for many vectors v, by the cheapest route."""

import numpy as np

from mvdask.cohort.views import ABSENT, AnyReader
from mvdask.engine.cohort_gram import CohortGram
from mvdask.engine.gram_store import current_store
from mvdask.engine.passes import add_up, pass_spans
from mvdask.engine.readers import narrowed
from mvdask.engine.scaled_view import ScaledView, learn, strips
from mvdask.engine.workspace import Workspace
from mvdask.linalg.scaling import Standardize
from mvdask.runtime.graph import Ref

VECTORS_AT_ONCE = 512


def kernel_products(
    space: Workspace, reader: AnyReader, standardize: Standardize, vectors: Ref[np.ndarray], count: int
) -> Ref[np.ndarray]:
    """A ref to the squared norm of Z'v for each of the `count` columns v of `vectors`, which each sum to zero.

    `vectors` has a row for each subject who has the view. Z is scaled on those, or on the cohort whose Gram is kept.
    """
    graph = space.graph
    subjects = np.flatnonzero(reader.present)
    store = current_store()
    placed = None if store is None else store.place(reader)
    gram = None if store is None or placed is None else store.built(placed.whole, standardize)
    if placed is not None and gram is not None and ABSENT not in placed.places[subjects]:
        places = graph.share(placed.places[subjects])
        runs = [slice(first, first + VECTORS_AT_ONCE) for first in range(0, count, VECTORS_AT_ONCE)]
        return graph.add(np.concatenate, [graph.add(from_gram, gram, places, vectors, run) for run in runs])
    source = graph.share(reader)
    spans = pass_spans(len(subjects), reader.n_features)
    return graph.add(add_up, [graph.add(from_features, source, subjects, span, standardize, vectors) for span in spans])


def from_gram(gram: CohortGram, places: np.ndarray, vectors: np.ndarray, run: slice) -> np.ndarray:
    padded = np.zeros((vectors[:, run].shape[1], len(gram.diagonal)), np.float32)
    padded[:, places] = vectors[:, run].T
    return np.einsum("ki,ki->k", padded, gram.multiply(padded), dtype=float)


def from_features(
    reader: AnyReader, subjects: np.ndarray, span: slice, standardize: Standardize, vectors: np.ndarray
) -> np.ndarray:
    """What one span of the features adds to each squared norm."""
    n, count = vectors.shape
    views = (
        ScaledView(strip, subjects, learn(strip, subjects, standardize))
        for strip in strips(narrowed(reader, span), subjects)
    )
    width = span.stop - span.start
    if n * (width + 2 * count) < 2 * width * count:  # a Gram on the way then takes fewer operations
        gram = sum(view.gram().astype(float) for view in views)
        return np.einsum("ij,ij->j", vectors, np.asarray(gram, np.float32) @ vectors, dtype=float)
    return add_up([np.square(view.rmatmul(vectors, np.float32)).sum(axis=0) for view in views])
