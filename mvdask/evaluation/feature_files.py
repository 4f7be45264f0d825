"""Each view's patterns and weights, as tables and as images in the view's own format."""

import os
from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from mvdask.cohort.anatomy import edges_of
from mvdask.cohort.maps import EXTENSIONS, write_map
from mvdask.cohort.tables import write_table
from mvdask.evaluation import features
from mvdask.evaluation.result import Evaluation
from mvdask.models.base import CohortEstimator, Label
from mvdask.models.linear import LinearViewsEstimator, class_folders
from mvdask.runtime import files

Fitted = Evaluation | CohortEstimator
_LEADING = ("pattern", "z", "stability", "selected", "weight")


def write_features(result: Fitted, folder: str | os.PathLike[str], views: Sequence[str] | None = None) -> list[str]:
    """Write each view's patterns, how steady they are, and its standardised weights.

    A view of images gets an image of each, such as alff_pattern.nii.gz and alff_z.nii.gz, with no threshold. Any other
    view gets one CSV table, with the largest pattern first.

    Parameters
    ----------
    result
        An evaluation, for the columns of its `features`; or a fitted model, for patterns and weights alone.
    folder
        A folder or a URL. Each of three or more classes gets a folder of its own in it.
    views
        The views to write. Default: the selected views that have a weight for each feature.

    Returns
    -------
    list of str
        The files that were written.

    Examples
    --------
    >>> mvdask.write_features(result, "features")
    """
    root = files.locate(folder)
    classes = features.classes_of(model_of(result))
    folders: list[tuple[Label | None, str]] = [*class_folders(root, classes).items()] or [(None, root)]
    written = []
    for label, own in folders:
        for view in linear_views(result, label) if views is None else views:
            written += _write_view(result, view, label, f"{own}/{view}")
    return written


def _write_view(result: Fitted, view: str, label: Label | None, stem: str) -> list[str]:
    table = feature_table(result, view, label)
    space = model_of(result).features_[view].space or {}
    if space.get("format") in EXTENSIONS:
        return [write_map(values.fillna(0), table.index, space, f"{stem}_{name}") for name, values in table.items()]
    write_table(table.sort_values(table.columns[0], key=np.abs, ascending=False, kind="stable"), f"{stem}.csv")
    return [f"{stem}.csv"]


def model_of(result: Fitted) -> CohortEstimator:
    model = result.model if isinstance(result, Evaluation) else result
    check_is_fitted(model)
    return model


def linear_views(result: Fitted, label: Label | None = None) -> list[str]:
    """The views that are selected, for one class if there are several, and have a weight for each feature."""
    model = model_of(result)
    if not isinstance(model, LinearViewsEstimator):
        return []
    selected = (model if label is None else model.for_class(label)).selected_views_
    return [view for view in features.views_of(model, label) if view in selected]


def feature_table(result: Fitted, view: str, label: Label | None = None) -> pd.DataFrame:
    """By feature: the pattern first, and for a connection its two regions last."""
    model = model_of(result)
    table = result.features(view, label) if isinstance(result, Evaluation) else features.of_model(model, view, label)
    table = table.filter(_LEADING).rename_axis("feature")
    edges = edges_of(table.index, model.features_[view].space)
    if edges is None:
        return table
    regions = np.array(edges.regions, object)
    return table.assign(first=regions[edges.first], second=regions[edges.second])
