"""Apply fitted views to subjects."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mvdask.cohort.views import AnyReader
from mvdask.engine.learners import predict_blockwise
from mvdask.engine.passes import BLOCK_CELLS, AnyGraph, add_projection
from mvdask.engine.problem import LinearView, linear_means
from mvdask.glm.families import Family
from mvdask.runtime.cluster import current_client
from mvdask.runtime.graph import Graph, Inline


def project_views(views: list[tuple[AnyReader, np.ndarray, np.ndarray]]) -> list[np.ndarray]:
    """For each (reader, mean, weights): (X - mean) @ weights, NaN for subjects without the view."""
    present = [np.flatnonzero(reader.present) for reader, *_ in views]
    matrices = [getattr(reader, "matrix", None) for reader, *_ in views]
    in_hand = all(isinstance(matrix, np.ndarray) for matrix in matrices)
    small = sum(len(rows) * len(mean) for rows, (_, mean, _) in zip(present, views)) <= 2 * BLOCK_CELLS
    graph: AnyGraph = Inline() if small and in_hand and current_client() is None else Graph()
    refs = [add_projection(graph, graph.share(reader), rows, *model) for rows, (reader, *model) in zip(present, views)]
    results = [np.full((len(reader.present), *weights.shape[1:]), np.nan) for reader, _, weights in views]
    for result, rows, values in zip(results, present, graph.compute(refs, "Predicting")):
        result[rows] = values
    return results


def predict_views(
    models: dict[str, Any], readers: Mapping[str, AnyReader], family: Family, confounds: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Each view's predicted means, NaN for subjects without it."""
    linear = {path: model for path, model in models.items() if isinstance(model, LinearView)}
    projected = project_views(
        [(readers[path], model.mean, model.factor * model.coef) for path, model in linear.items()]
    )
    outputs = {path: linear_means(family, linear[path], values, confounds) for path, values in zip(linear, projected)}
    for path in models.keys() - linear.keys():
        rows = np.flatnonzero(readers[path].present)
        outputs[path] = np.full(len(readers[path].present), np.nan)
        outputs[path][rows] = predict_blockwise(
            models[path], readers[path], rows, None if confounds is None else confounds[rows]
        )
    return outputs
