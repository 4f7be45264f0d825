"""Figures of what each view is worth, over all outer fits."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mvdask.cohort.hierarchy import ROOT
from mvdask.errors import InputError, some
from mvdask.evaluation import Evaluation, importance
from mvdask.evaluation.comparisons import MODEL
from mvdask.evaluation.disclosure import masked, part_of
from mvdask.evaluation.gathering import of_class
from mvdask.evaluation.intervals import ALPHA
from mvdask.evaluation.metrics import title_of
from mvdask.evaluation.wording import number
from mvdask.models.base import Label
from mvdask.report import canvas
from mvdask.report.canvas import BLUE, GREY, INK
from mvdask.report.scales import feature_unit, mrm_unit, weight_label

MOST_VIOLINS = 12
FITS_FOR_VIOLIN = 20
MOST_ON_LINEAR_SCALE = 200


def plot_weights(result: Evaluation, branch: str = ROOT, ax: Axes | None = None) -> Axes:
    """The weights of a branch's children over the outer fits, with the share of fits in which each is not zero.

    Parameters
    ----------
    result
        An evaluation of a StaPLR model.
    branch
        Its path. Default: the root.
    ax
        The axes to draw on. Default: a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_weights(result, "structural")
    """
    children = result.hierarchy.children
    if branch not in children:
        raise InputError(f"There is no branch {branch!r}. The branches are {some(children, 20)}.")
    weights = _detail(result, "weight", "a StaPLR model")[children[branch]]
    return _boxes(result, weights, _share_used(weights), weight_label(result), ax, prefix=f"{branch}/")


def plot_flat_weights(result: Evaluation, level: str = "views", ax: Axes | None = None) -> Axes:
    """The weights in a two-level StaPLR, over the outer fits.

    Parameters
    ----------
    result
        An evaluation with `compare="flat"`.
    level
        What that model's views are: the "views", or the top "branches".
    ax
        The axes to draw on. Default: a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_flat_weights(result, "branches")
    """
    if level not in ("views", "branches"):
        raise InputError(f"level must be 'views' or 'branches', not {level!r}.")
    weights = _detail(result, "flat_view_weight" if level == "views" else "flat_branch_weight", "compare='flat'")
    return _boxes(result, weights, _share_used(weights), weight_label(result), ax)


def plot_nonzero(result: Evaluation, model: str | None = None, ax: Axes | None = None) -> Axes:
    """How many features of each view an elastic net kept, with the median share.

    Parameters
    ----------
    result
        An evaluation with an elastic net, as its model or as a comparison.
    model
        The elastic net's name in `result.models`. Default: the first.
    ax
        The axes to draw on. Default: a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_nonzero(result)
    """
    counts = _detail(result, "nonzero", "an elastic net", model)
    notes = (counts.median() / result.tables["views"]["features"]).map("{:.1%}".format)
    ax = _boxes(result, counts, notes, "Features with a non-zero coefficient", ax, violins=False)
    most = counts.to_numpy().max()
    if most > MOST_ON_LINEAR_SCALE:
        ax.set_xscale("symlog", linthresh=1, linscale=0.4)
        ax.set_xlim(-0.3, 1.5 * most)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.xaxis.set_major_formatter("{x:z,.0f}")
    return ax


def plot_coefficient_norms(result: Evaluation, model: str | None = None, ax: Axes | None = None) -> Axes:
    """The L2 norm of each view's coefficients in an elastic net.

    Parameters
    ----------
    result
        An evaluation with an elastic net, as its model or as a comparison.
    model
        The elastic net's name in `result.models`. Default: the first.
    ax
        The axes to draw on. Default: a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_coefficient_norms(result)
    """
    norms = _detail(result, "l2_norm", "an elastic net", model)
    own = model in (None, MODEL) and "l2_norm" in result.details[MODEL]
    unit = feature_unit(result.record["parameters"]["standardize"]) if own else "as penalised"
    return _boxes(result, norms, _share_used(norms), f"L2 norm of the coefficients, {unit}", ax)


def plot_mrm(result: Evaluation, ax: Axes | None = None, *, label: Label | None = None) -> Axes:
    """Each view's minority report measure: the median over the outer fits, and its 95% interval.

    Parameters
    ----------
    result
        An evaluation of a StaPLR model.
    ax
        The axes to draw on. Default: a new figure.
    label
        One of three or more classes, against the rest. Default: the mean over the classes.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_mrm(result)
    """
    intervals = result.importance(label).filter(["mrm_low", "mrm_high"])
    values = _detail(result, of_class("mrm", result.place_of(label)), "a StaPLR model")
    subjects = result.tables["views"]["subjects"]
    total = result.dataset.sizes["subject"]
    table = values.describe().T.join(intervals)
    table["subjects"] = masked(subjects, total)
    shown = table.loc[canvas.largest(values.abs().mean())]
    notes = [f"n: {part_of(count, total)}" for count in subjects[shown.index]]
    ax = canvas.start_rows(ax, list(shown.index), notes, len(table))
    ax.barh(range(len(shown)), shown["50%"], 0.7, color=_colours(result, shown.index, ax))
    ax.hlines(range(len(shown)), shown["mrm_low"], shown["mrm_high"], colors=INK, linewidth=1)
    if not shown["min"].min() < 0:
        ax.set_xlim(0, None if shown["max"].any() else 1)
    return canvas.finish(ax, table, f"Minority report measure ({mrm_unit(result)})")


def plot_class_mrm(result: Evaluation, ax: Axes | None = None) -> Axes:
    """Views by classes: the median minority report measure. A star marks an adjusted p-value under 0.05.

    Parameters
    ----------
    result
        An evaluation of a StaPLR model of three or more classes.
    ax
        The axes to draw on. Default: a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_class_mrm(result)
    """
    views = _detail(result, of_class("mrm", 0), "a StaPLR model of three or more classes").columns
    columns = ["mrm", "mrm_low", "mrm_high", "p"]
    by_class = {label: result.importance(label).reindex(index=views, columns=columns) for label in result.labels}
    table = pd.concat(by_class, axis=1)
    mrm = table.xs("mrm", axis=1, level=1)
    shown = mrm.loc[canvas.largest(mrm.abs().max(axis=1))]
    is_confirmed = table.xs("p", axis=1, level=1).loc[shown.index].to_numpy() < ALPHA
    # A few classes get a narrow figure, which stays legible on a phone.
    width = min(canvas.WIDE, 0.08 * min(shown.index.str.len().max(), 44) + 0.5 + 1.2 * len(result.labels))
    ax = canvas.start_rows(ax, list(shown.index), [], len(mrm), width=width)
    text = shown.map("{:z.2f}".format).to_numpy() + np.where(is_confirmed, "*", "")
    canvas.draw_cells(ax, shown.abs().to_numpy() / max(shown.abs().max(axis=None), 0.1), text)
    ax.set_xticks(
        range(len(result.labels)),
        [canvas.literal(label, min(16, 100 // len(result.labels) + 3)) for label in result.labels],
    )
    ax.grid(False)
    return canvas.finish(ax, pd.concat(by_class, names=["label", "view"]))


def plot_ablation(result: Evaluation, ax: Axes | None = None) -> Axes:
    """The score lost if a branch or view is never collected, with its adjusted 95% interval.

    Parameters
    ----------
    result
        An evaluation with `ablate=True`.
    ax
        The axes to draw on. Default: a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_ablation(result)
    """
    table = importance.losses(result)
    moved = table["lost"].abs()
    moved = moved[(moved > 0) | ~moved.index.str.contains("/")]
    shown = table.loc[canvas.largest(moved)].set_axis(["mean", "low", "high"], axis=1)
    ax = canvas.start_rows(ax, list(shown.index), [number(value, "+") for value in shown["mean"]], len(table))
    for label, node in zip(ax.get_yticklabels(), shown.index):
        label.set_fontweight("normal" if node in result.tables["views"].index else "bold")
    ax.axvline(0, color=GREY, linewidth=0.8)
    canvas.draw_intervals(ax, shown, _colours(result, shown.index, ax))
    return canvas.finish(ax, table, f"{title_of(result.stored_metric)} lost without it")


def plot_leading_views(result: Evaluation, ax: Axes | None = None) -> Axes:
    """The score with only the leading 1, 2, ... views, against that of the whole model.

    Parameters
    ----------
    result
        An evaluation with `ablate=True`.
    ax
        The axes to draw on. Default: a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_leading_views(result)
    """
    table = result.leading_views()
    ax = canvas.start(ax, (canvas.WIDE, 3))
    ax.axhline(result.score(metric=result.stored_metric), color=GREY, linestyle="--", linewidth=1, label="All views")
    below = (table["mean"] - table["low"]).clip(lower=0)
    above = (table["high"] - table["mean"]).clip(lower=0)
    ax.errorbar(table.index, table["mean"], (below, above), color=BLUE, marker="o", markersize=5, elinewidth=1)
    ax.set_xlim(0.5, len(table) + 0.5)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.grid(axis="y", color=canvas.FAINT)
    canvas.line_legend(ax)
    return canvas.finish(ax, table, "Views collected", title_of(result.stored_metric))


def _detail(result: Evaluation, name: str, needs: str, model: str | None = None) -> pd.DataFrame:
    """(fits, nodes): a detail of that model, or of the first one that has it."""
    for each in result.details if model is None else [model]:
        if name in result.details.get(each, {}):
            table = result.details[each][name].astype(float)
            return table[[node for node in result.hierarchy.walk() if node in table]]
    role = "" if model in (None, MODEL) else f" as {model!r}"
    raise InputError(f"This figure needs an evaluation with {needs}{role}.")


def _share_used(values: pd.DataFrame) -> pd.Series:
    return (values != 0).mean().map("{:.0%}".format)


def _colours(result: Evaluation, nodes: Sequence[str] | pd.Index, ax: Axes) -> list[str]:
    """By top branch, with a legend where the rows do not say which is which."""
    colours = canvas.branch_colours(result.hierarchy.views)
    tops = [node.partition("/")[0] for node in nodes]
    if len({colours[top] for top in tops}) > 1 and not set(tops) <= set(nodes):
        canvas.legend(ax, {canvas.literal(top, 16): colours[top] for top in tops})
    return [colours[top] for top in tops]


def _boxes(
    result: Evaluation,
    values: pd.DataFrame,
    notes: pd.Series,
    xlabel: str,
    ax: Axes | None,
    prefix: str = "",
    violins: bool = True,
) -> Axes:
    """A box from quartile to quartile for each column of (fits, nodes), with whiskers to the extremes."""
    nodes = canvas.largest(values.abs().mean())
    ax = canvas.start_rows(ax, [node.removeprefix(prefix) for node in nodes], list(notes[nodes]), values.shape[1])
    colours = _colours(result, nodes, ax)
    rows = np.arange(len(nodes))
    least, lower, median, upper, most = values[nodes].quantile([0, 0.25, 0.5, 0.75, 1]).to_numpy()
    violins = violins and len(nodes) <= MOST_VIOLINS and len(values) >= FITS_FOR_VIOLIN
    for row in rows[most > least] if violins else ():
        drawn = ax.violinplot(
            values[nodes[row]].dropna(), [row], orientation="horizontal", widths=0.9, showextrema=False
        )
        drawn["bodies"][0].set(facecolor=colours[row], alpha=0.2)  # type: ignore[index]
    half = 0.16 if violins else 0.32
    ax.hlines(rows, least, most, colors=colours, linewidth=1)
    ax.use_sticky_edges = False
    ax.barh(rows, upper - lower, 2 * half, lower, color=colours, zorder=2)
    ax.vlines(median, rows - half, rows + half, colors=INK, linewidth=1.3, zorder=3)
    ax.update_datalim([(0, 0), (0 if np.any(most) else 1, 0)])
    return canvas.finish(ax, values, xlabel)
