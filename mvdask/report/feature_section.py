"""The section that says where in each leading view the signal lies."""

from collections.abc import Hashable, Iterator

from mvdask.cohort import anatomy
from mvdask.evaluation import Evaluation
from mvdask.evaluation.feature_files import classes_of, linear_views
from mvdask.evaluation.intervals import ALPHA
from mvdask.report.blocks import Block, Fold, Picture
from mvdask.report.feature_figures import draw_features, draw_ranked
from mvdask.report.feature_map import LEAST_Z, FeatureMap
from mvdask.report.scales import feature_unit, higher_means
from mvdask.report.tree_table import leading_views

MOST_OPEN = 3
MOST_DRAWN = 6


def feature_blocks(result: Evaluation) -> Iterator[Block]:
    """Maps of the brain lead. A view whose signal is unconfirmed is folded away, since noise has patterns too."""
    table = result.importance()
    drawable = linear_views(result)
    views = [view for view in leading_views(result, table) if view in drawable]
    p = table.get("p", {})
    maps = [
        FeatureMap.of(result, view, label=label) for view, label in _subjects_of_figures(result, views)[:MOST_DRAWN]
    ]
    maps.sort(key=lambda features: (p.get(features.view, 0) >= ALPHA, features.layout == "ranked"))
    folded: list[Picture] = []
    for number, features in enumerate(maps, 1):
        is_unconfirmed = p.get(features.view, 0) >= ALPHA
        warning = f" The view's signal is unconfirmed (adjusted p = {p[features.view]:.2g})." if is_unconfirmed else ""
        pictures = _pictures(result, features, number, warning)
        if is_unconfirmed or number > MOST_OPEN:
            folded += pictures
        else:
            yield from pictures
    if folded:
        yield Fold("Further views, and those whose signal is unconfirmed", folded, opens_in_print=False)


def _subjects_of_figures(result: Evaluation, views: list[str]) -> list[tuple[str, Hashable | None]]:
    """The views, or with several classes each class with the view that matters most to it."""
    return [(view, None) for view in views if not classes_of(result)]


def _pictures(result: Evaluation, features: FeatureMap, number: int, warning: str) -> list[Picture]:
    label = features.label
    title = features.view if label is None else f"{features.view}: {label} against the rest"
    meaning = _meaning(result, features)
    pictures = []
    if features.layout != "ranked":
        caption = f"{meaning} {_threshold(features)} {_background(features)}{warning}"
        pictures.append(Picture.draw(f"map-{number}", title, caption, draw_features, features))
    if features.layout == "ranked" or not features.is_dense:
        caption = "The largest, by name." if pictures else f"{meaning}{warning}"
        if features.has_z:
            caption += " Lines are one jackknife standard error. At right: the share of the outer fits that agree."
        if features.is_dense:
            caption += " Its surface is not known to be fsaverage, so open the files of its patterns in a viewer."
        pictures.append(Picture.draw(f"features-{number}", title, caption, draw_ranked, features))
    return pictures


def _meaning(result: Evaluation, features: FeatureMap) -> str:
    direction = higher_means(result, features.label)
    if features.column == "pattern":
        return (
            "Each feature's covariance with the view's prediction, in the final model. "
            f"Red: higher values go with {direction}."
        )
    return (
        f"The final model's weights, {feature_unit(result.model.standardize)}. Red: higher values count towards "
        f"{direction}. Weights also cancel noise, so they do not say where the signal is."
    )


def _threshold(features: FeatureMap) -> str:
    if features.layout == "matrix":
        return "Every connection is drawn."
    steady = f", less those under {LEAST_Z} jackknife standard errors" if features.has_z else ""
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
