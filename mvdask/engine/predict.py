"""Apply fitted views to subjects."""

from collections.abc import Mapping, Sequence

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
    models: Mapping[str, Sequence[LinearView | EstimatorView]],
    readers: Mapping[str, AnyReader],
    loss: Loss,
    confounds: np.ndarray | None,
) -> dict[str, list[np.ndarray]]:
    """The predicted means of each model of each view, NaN for subjects without it.

    A view's models were fitted on the same subjects. So its linear ones have one scaling, and share a read.
    """
    linear = {path: [model for model in own if isinstance(model, LinearView)] for path, own in models.items()}
    views = {path: (readers[path], own[0].scaling, _coefficients(own)) for path, own in linear.items() if own}
    effects = {path: iter(np.atleast_2d(found.T)) for path, found in zip(views, project_views(list(views.values())))}

    def predict(path: str, model: LinearView | EstimatorView) -> np.ndarray:
        if isinstance(model, LinearView):
            return loss.mean(linear_predictor(model.intercept, next(effects[path]), model.confound_slopes, confounds))
        rows = np.flatnonzero(readers[path].present)
        means = np.full(len(readers[path].present), np.nan)
        means[rows] = model.predict(readers[path], rows, None if confounds is None else confounds[rows])
        return means

    return {path: [predict(path, model) for model in own] for path, own in models.items()}


def _coefficients(models: list[LinearView]) -> np.ndarray:
    """The coefficients as (features, models), or as (features,) for one model."""
    return models[0].coef if len(models) == 1 else np.column_stack([model.coef for model in models])
