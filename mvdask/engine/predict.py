"""Apply fitted views to subjects."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mvdask.cohort.views import AnyReader
from mvdask.engine.learners import predict_blockwise
from mvdask.engine.passes import AnyGraph, add_matmul
from mvdask.engine.problem import LinearView, linear_means
from mvdask.engine.readers import members
from mvdask.engine.scaled_view import BLOCK_CELLS
from mvdask.glm.families import Family
from mvdask.linalg.scaling import Scaling
from mvdask.runtime.cluster import current_client
from mvdask.runtime.graph import Graph, Inline


def project_views(views: list[tuple[AnyReader, Scaling, np.ndarray]]) -> list[np.ndarray]:
    """For each (reader, scaling, weights): Z @ weights, with NaN for subjects who lack the view."""
    present = [np.flatnonzero(reader.present) for reader, _, _ in views]
    in_memory = all(isinstance(part.matrix, np.ndarray) for reader, _, _ in views for part in members(reader))
    cells = sum(len(rows) * len(weights) for rows, (_, _, weights) in zip(present, views))
    is_quick = in_memory and cells <= 2 * BLOCK_CELLS and current_client() is None
    graph: AnyGraph = Inline() if is_quick else Graph()
    refs = [
        add_matmul(graph, graph.share(reader), rows, scaling, weights)
        for rows, (reader, scaling, weights) in zip(present, views)
    ]
    results = [np.full((len(reader.present), *weights.shape[1:]), np.nan) for reader, _, weights in views]
    for result, rows, values in zip(results, present, graph.compute(refs, "Predicting")):
        result[rows] = values
    return results


def predict_views(
    models: dict[str, Any], readers: Mapping[str, AnyReader], family: Family, confounds: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Each view's predicted means, NaN for subjects without it."""
    linear = {path: model for path, model in models.items() if isinstance(model, LinearView)}
    projected = project_views([(readers[path], model.scaling, model.coef) for path, model in linear.items()])
    outputs = {path: linear_means(family, linear[path], values, confounds) for path, values in zip(linear, projected)}
    for path in models.keys() - linear.keys():
        rows = np.flatnonzero(readers[path].present)
        outputs[path] = np.full(len(readers[path].present), np.nan)
        outputs[path][rows] = predict_blockwise(
            models[path], readers[path], rows, None if confounds is None else confounds[rows]
        )
    return outputs
