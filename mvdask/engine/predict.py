"""Apply fitted views to subjects."""

from collections.abc import Mapping

import numpy as np

from mvdask.cohort.views import AnyReader
from mvdask.engine.estimator_view import EstimatorView
from mvdask.engine.passes import AnyGraph, add_matmul
from mvdask.engine.readers import members
from mvdask.engine.results import LinearView, linear_predictor
from mvdask.engine.scaled_view import BLOCK_CELLS
from mvdask.glm.losses import Loss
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
    models: Mapping[str, LinearView | EstimatorView],
    readers: Mapping[str, AnyReader],
    loss: Loss,
    confounds: np.ndarray | None,
) -> dict[str, np.ndarray]:
    """Each view's predicted means, NaN for subjects without it."""
    linear = {path: model for path, model in models.items() if isinstance(model, LinearView)}
    effects = project_views([(readers[path], model.scaling, model.coef) for path, model in linear.items()])
    outputs = {
        path: loss.mean(linear_predictor(model.intercept, own, model.confound_slopes, confounds))
        for (path, model), own in zip(linear.items(), effects)
    }
    for path, model in models.items():
        if isinstance(model, EstimatorView):
            rows = np.flatnonzero(readers[path].present)
            outputs[path] = np.full(len(readers[path].present), np.nan)
            outputs[path][rows] = model.predict(readers[path], rows, None if confounds is None else confounds[rows])
    return outputs
