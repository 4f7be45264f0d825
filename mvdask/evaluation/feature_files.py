"""Each view's patterns and weights, as tables and as images in the view's own format."""

import contextlib
from collections.abc import Hashable

import pandas as pd

from mvdask.errors import InputError
from mvdask.evaluation.result import Evaluation
from mvdask.models.base import CohortEstimator
from mvdask.models.linear import LinearViewsEstimator

Fitted = Evaluation | CohortEstimator


def linear_model(result: Fitted) -> LinearViewsEstimator:
    model = result.model if isinstance(result, Evaluation) else result
    if not isinstance(model, LinearViewsEstimator):
        raise InputError(f"A {type(model).__name__} has no weight for each feature. Use StaPLR or the elastic net.")
    return model


def classes_of(result: Fitted) -> list[Hashable]:
    """The classes, if each has its own features. Two classes share theirs."""
    labels = getattr(result.model if isinstance(result, Evaluation) else result, "classes_", [])
    return list(labels) if len(labels) > 2 else []


def linear_views(result: Fitted, label: Hashable = None) -> list[str]:
    """The selected views that have a weight for each feature."""
    model = result.model if isinstance(result, Evaluation) else result
    if not isinstance(model, LinearViewsEstimator):
        return []
    found = []
    for view in model.selected_views_:
        with contextlib.suppress(InputError):  # Its learner may not be linear.
            model.coefficients(view)
            found.append(view)
    return found


def feature_table(result: Fitted, view: str, label: Hashable | None = None) -> pd.DataFrame:
    """By feature: the weight and the pattern, and for an evaluation how they vary over the outer fits."""
    model = linear_model(result)
    return model.coefficients(view, standardized=True).to_frame("weight")
