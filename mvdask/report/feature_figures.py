"""Figures of where in a view the signal lies."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import MaxNLocator

from mvdask.errors import InputError
from mvdask.evaluation.feature_files import Fitted
from mvdask.models.base import Label
from mvdask.report import brain, canvas
from mvdask.report.canvas import DIVERGING, FALL, FONT_SIZE, GREY, RISE
from mvdask.report.feature_map import LEAST_Z, FeatureMap, Layout, Show

RANKED_ROWS = 10
MOST_NAMED_REGIONS = 56
_ON_BRAIN: dict[Layout, Callable[[FeatureMap, Axes | None], Axes]] = {
    "volume": brain.draw_volume,
    "surface": brain.draw_surface,
    "connectome": brain.draw_connectome,
    "markers": brain.draw_markers,
}


def plot_features(
    result: Fitted,
    view: str,
    ax: Axes | None = None,
    *,
    show: Show | None = None,
    label: Label | None = None,
    top: float | None = None,
) -> Axes:
    """A view's patterns, drawn in the best way that what is known of the view allows.

    Voxels, vertices, parcels and connections are drawn on the brain. Connections without coordinates become a matrix,
    and any other view a ranked plot.

    Parameters
    ----------
    result
        An evaluation, or a fitted model.
    view
        The view's path.
    ax
        The axes to draw on. Default: a new figure. A brain fixes its figure's layout, so draw it after other panels.
    show
        "pattern", the default, or "weight". Weights also cancel noise, so they do not say where the signal is.
    label
        The class, if there are more than two.
    top
        The share of the features to show on the brain, largest first. Default: 5% of voxels or vertices, 25% of
        regions, or 40 connections, less those whose `z` in `Evaluation.features` lies between -2 and 2.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_features(result, "functional/alff", top=0.1)
    """
    return draw_features(FeatureMap.of(result, view, show, label, top), ax)


def plot_brain_map(
    result: Fitted,
    view: str,
    ax: Axes | None = None,
    *,
    show: Show | None = None,
    label: Label | None = None,
    top: float | None = None,
) -> Axes:
    """As `plot_features`, but a view that cannot be drawn on the brain is refused.

    Parameters
    ----------
    result, view, ax, show, label, top
        As for `plot_features`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_brain_map(result, "functional/alff")
    """
    features = FeatureMap.of(result, view, show, label, top)
    if features.layout not in _ON_BRAIN:
        raise InputError(
            f"It is not known where in the brain view {view!r} lies. Use plot_features, or give the view a "
            "'template' or 'coordinates' in the study file."
        )
    return draw_features(features, ax)


def plot_ranked_features(
    result: Fitted,
    view: str,
    ax: Axes | None = None,
    *,
    show: Show | None = None,
    label: Label | None = None,
    count: int = RANKED_ROWS,
) -> Axes:
    """The features with the largest patterns, by name, each with how steady it is over the outer fits.

    Parameters
    ----------
    result, view, ax, show, label
        As for `plot_features`.
    count
        How many to draw.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_ranked_features(result, "structural/thickness", count=20)
    """
    if count < 1:
        raise InputError(f"count must be at least 1, not {count!r}.")
    return draw_ranked(FeatureMap.of(result, view, show, label), ax, count)


def draw_features(features: FeatureMap, ax: Axes | None = None) -> Axes:
    if features.layout == "ranked":
        return draw_ranked(features, ax)
    if features.layout == "matrix":
        return _draw_matrix(features, ax)
    ax = _ON_BRAIN[features.layout](features, ax)
    key = _key(features, ax, canvas.panel(ax, (brain.BRAIN_WIDTH + 0.012, 0.14, 0.014, 0.72)))
    size = features.shown.abs()
    hidden = size[size > 0].min() if size.any() else key.get_ylim()[1]
    key.axhspan(-hidden, hidden, color=canvas.FAINT, linewidth=0)
    key.set_ylim(features.norm.vmin, features.norm.vmax)
    return canvas.finish(ax, features.numbers())


def _key(features: FeatureMap, ax: Axes, key: Axes) -> Axes:
    colours = ScalarMappable(features.norm, DIVERGING)
    bar = canvas.figure_of(ax).colorbar(colours, cax=key, ticks=MaxNLocator(4, symmetric=True), format="{x:z.3g}")
    bar.set_label(features.column.capitalize(), size=FONT_SIZE)
    key.tick_params(labelsize=FONT_SIZE - 1)
    return key


def draw_ranked(features: FeatureMap, ax: Axes | None = None, count: int = RANKED_ROWS) -> Axes:
    largest = features.values.abs().nlargest(count)
    shown = features.table.loc[largest.index[largest > 0] if largest.any() else largest.index]
    values = shown[features.column].fillna(0)
    names = list(shown.index)
    if features.edges:  # Each region is shortened by itself, so that the two stay apart.
        names = [f"{canvas.short(row.first, 20)} – {canvas.short(row.second, 20)}" for row in shown.itertuples()]
    ax = canvas.start_rows(ax, names, _stability_notes(shown), len(features.table), row_height=0.2)
    rows = np.arange(len(shown))
    opacity = np.where(shown["z"].abs() < LEAST_Z, 0.3, 1) if features.has_z else 1
    ax.barh(rows, values, 0.7, color=to_rgba_array(np.where(values > 0, RISE, FALL), opacity))
    ax.axvline(0, color=GREY, linewidth=0.8)
    return canvas.finish(ax, features.numbers(), features.title)


def _stability_notes(table: pd.DataFrame) -> list[str]:
    notes = {"z": "z = {:z.1f}", "stability": "same sign {:.0%}", "selected": "selected {:.0%}"}
    columns = [table[name].map(note.format) for name, note in notes.items() if name in table]
    return [", ".join(parts) for parts in zip(*columns)]


def _draw_matrix(features: FeatureMap, ax: Axes | None) -> Axes:
    """Every connection. With many regions only some are named, at even steps."""
    assert features.edges is not None
    regions = features.edges.regions
    side = float(np.clip(2.5 + 0.12 * len(regions), 4, 6.6))
    ax = canvas.start(ax, (side + 1, side))
    colours = DIVERGING.with_extremes(bad=canvas.FAINT)
    ax.imshow(features.matrix(features.values), colours, features.norm, interpolation="none", aspect="auto")
    places = range(0, len(regions), -(-len(regions) // MOST_NAMED_REGIONS))
    names = [canvas.literal(regions[place], 20) for place in places]
    ax.set_xticks(places, names, rotation=90)
    ax.set_yticks(places, names)
    ax.tick_params(length=2, labelsize=FONT_SIZE - (3 if len(names) > 30 else 1))
    ax.spines[:].set_visible(False)
    _key(features, ax, ax.inset_axes((1.03, 0.25, 0.03, 0.5)))
    return canvas.finish(ax, features.numbers())
