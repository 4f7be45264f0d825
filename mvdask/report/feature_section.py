"""The section that says where in each leading view the signal lies."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mvdask.cohort import anatomy
from mvdask.evaluation import Evaluation
from mvdask.evaluation.feature_files import linear_views
from mvdask.evaluation.features import classes_of
from mvdask.evaluation.intervals import ALPHA
from mvdask.models.base import Label
from mvdask.report.blocks import Block, Fold, Picture
from mvdask.report.feature_figures import draw_features, draw_ranked
from mvdask.report.feature_map import LEAST_Z, FeatureMap
from mvdask.report.scales import class_name, feature_unit, higher_means
from mvdask.report.tree_table import leading_views

MOST_OPEN = 3
MOST_DRAWN = 6


class _Choice(NamedTuple):
    features: FeatureMap
    p: float  # That of the view's test for signal, or NaN if it had none.


def feature_blocks(result: Evaluation) -> Iterator[Block]:
    """Maps of the brain lead. Noise has patterns too, so unconfirmed views are drawn only if all are, and folded."""
    choices = _choices(result)
    confirmed = [choice for choice in choices if not choice.p >= ALPHA]
    choices = sorted(confirmed or choices[:MOST_OPEN], key=lambda choice: choice.features.layout == "ranked")
    folded: list[Picture] = []
    for number, (features, p) in enumerate(choices, 1):
        warning = f" The view's signal is unconfirmed (adjusted p = {p:.2g})." if p >= ALPHA else ""
        pictures = _pictures(result, features, number, warning)
        if warning or number > MOST_OPEN or result.is_validation:
            folded += pictures
        else:
            yield from pictures
    if folded:
        yield Fold(_fold_title(result, choices[0].p), folded, opens_in_print=False)


def _fold_title(result: Evaluation, first_p: float) -> str:
    if result.is_validation:
        return "What the model learnt from its training subjects"
    return "No view's signal is confirmed, so these patterns may be noise" if first_p >= ALPHA else "Further views"


def _choices(result: Evaluation) -> list[_Choice]:
    """The leading views. Of several classes, each gets its own first view before any gets its second."""
    candidates = []
    labels: list[Label | None] = [*classes_of(result.model)] or [None]
    for label in labels:
        table = result.importance(label)
        drawable = [view for view in linear_views(result, label) if table.at[view, "features"] > 1]
        views = [view for view in leading_views(result, table) if view in drawable]
        candidates += [(rank, view, label, table.get("p", {}).get(view, np.nan)) for rank, view in enumerate(views)]
    candidates.sort(key=lambda candidate: candidate[0])
    return [_Choice(FeatureMap.of(result, view, label=label), p) for _, view, label, p in candidates[:MOST_DRAWN]]


def _pictures(result: Evaluation, features: FeatureMap, number: int, warning: str) -> list[Picture]:
    label = features.label
    title = features.view if label is None else f"{features.view}: {class_name(result, label)} against the rest"
    meaning = _meaning(result, features, defines=number == 1)
    pictures = []
    if features.layout != "ranked":
        caption = f"{meaning} {_threshold(features)} {_background(features)}{warning}"
        pictures.append(Picture.draw(f"map-{number}", title, caption, draw_features, features))
    if features.layout == "ranked" or not features.is_dense:
        caption = "The largest, by name." if pictures else f"{meaning}{warning}"
        if features.has_z:
            caption += f" At right: an unadjusted jackknife z, pale under {LEAST_Z}, and the outer fits that agree."
        if features.is_dense:
            caption += " Its surface is not known to be fsaverage, so open the files of its patterns in a viewer."
        pictures.append(Picture.draw(f"features-{number}", title, caption, draw_ranked, features))
    return pictures


def _meaning(result: Evaluation, features: FeatureMap, defines: bool) -> str:
    direction = higher_means(result, features.label)
    if features.column == "pattern":
        pattern = "A pattern is a feature's covariance with the final model's linear predictor for the view. "
        return f"{pattern if defines else ''}Red: higher values go with {direction}; blue: lower ones do."
    return (
        f"The final model's weights, {feature_unit(result.model.standardize)}. Red: higher values count towards "
        f"{direction}. Weights also cancel noise, so they do not say where the signal is."
    )


def _threshold(features: FeatureMap) -> str:
    if features.layout == "matrix":
        return "Every connection is drawn, and of many regions only some are named."
    steady = f", less those whose jackknife z is under {LEAST_Z}" if features.has_z else ""
    return (
        f"Drawn: the largest {features.n_largest:,} of {len(features.table):,}{steady}. "
        "That is a threshold for display, and no test."
    )


def _background(features: FeatureMap) -> str:
    if features.layout == "volume" and features.template != anatomy.MNI:
        return "The space is not known to be MNI, so the background is the view's own mask."
    return {
        "volume": "The background is the MNI152 template.",
        "surface": "The surface is the inflated fsaverage5.",
        "matrix": "The regions have no coordinates, so it is not drawn on the brain.",
    }.get(features.layout, "The glass brain is in MNI space.")
