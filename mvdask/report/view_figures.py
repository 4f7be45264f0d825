"""Figures of what each view is worth, over all outer fits."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mvdask.cohort.hierarchy import ROOT, Hierarchy
from mvdask.errors import InputError, some
from mvdask.evaluation import Evaluation
from mvdask.evaluation.comparisons import MODEL
from mvdask.evaluation.metrics import title_of
from mvdask.evaluation.wording import number
from mvdask.report import canvas
from mvdask.report.canvas import BLUE, GREY, INK

MOST_VIOLINS, FITS_FOR_VIOLIN = 12, 20
MOST_ON_LINEAR_SCALE = 200


def plot_weights(result: Evaluation, branch: str = ROOT, ax: Axes | None = None) -> Axes:
    """The weights of a branch's children, with the share of fits in which each is not zero. Default: the root."""
    children = Hierarchy(result.tables["views"].index).children
    if branch not in children:
        raise InputError(f"There is no branch {branch!r}. The branches are {some(children, 20)}.")
    weights = _detail(result, "weight", "a StaPLR model")[children[branch]]
    return _boxes(result, weights, _share_used(weights), "Weight", ax, prefix=f"{branch}/")


def plot_flat_weights(result: Evaluation, level: str = "views", ax: Axes | None = None) -> Axes:
    """The weights in a two-level StaPLR whose views are the "views", or the top "branches"."""
    if level not in ("views", "branches"):
        raise InputError(f"level must be 'views' or 'branches', not {level!r}.")
    weights = _detail(result, "flat_view_weight" if level == "views" else "flat_branch_weight", "compare='flat'")
    return _boxes(result, weights, _share_used(weights), "Weight", ax)


def plot_nonzero(result: Evaluation, model: str | None = None, ax: Axes | None = None) -> Axes:
    """How many features of each view an elastic net kept, with the median share. Default: the first elastic net."""
    counts = _detail(result, "nonzero", "an elastic net", model)
    notes = (counts.median() / result.tables["views"]["features"]).map("{:.1%}".format)
    ax = _boxes(result, counts, notes, "Features with a non-zero coefficient", ax, violins=False)
    if (most := counts.to_numpy().max()) > MOST_ON_LINEAR_SCALE:
        ax.set_xscale("symlog", linthresh=1, linscale=0.4)
        ax.set_xlim(-0.3, 1.5 * most)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.xaxis.set_major_formatter("{x:z,.0f}")
    return ax


def plot_coefficient_norms(result: Evaluation, model: str | None = None, ax: Axes | None = None) -> Axes:
    """The L2 norm of each view's coefficients in an elastic net."""
    norms = _detail(result, "l2_norm", "an elastic net", model)
    return _boxes(result, norms, _share_used(norms), "L2 norm of the coefficients", ax)


def plot_mrm(result: Evaluation, ax: Axes | None = None) -> Axes:
    """Each view's minority report measure: the median over fits, and the quartiles."""
    values = _detail(result, "mrm", "a StaPLR model")
    table = values.describe().T.assign(subjects=result.tables["views"]["subjects"])
    shown = table.loc[canvas.largest(values.abs().mean())]
    ax = canvas.start_rows(ax, list(shown.index), [f"n = {count:,}" for count in shown["subjects"]], len(table))
    ax.barh(range(len(shown)), shown["50%"], 0.7, color=_colours(result, shown.index, ax))
    ax.hlines(range(len(shown)), shown["25%"], shown["75%"], colors=INK, linewidth=1)
    if not shown["min"].min() < 0:
        ax.set_xlim(0, None if shown["75%"].any() else 1)
    return canvas.finish(ax, table, "Minority report measure")


def plot_ablation(result: Evaluation, ax: Axes | None = None) -> Axes:
    """The score lost if a branch or view is never collected, with its paired 95% interval."""
    result.leading_views()  # refuses an evaluation without ablation
    table = result.importance()[["lost", "lost_low", "lost_high"]]
    moved = table.abs().max(axis=1)
    moved = moved[(moved > 0) | ~moved.index.str.contains("/")]
    shown = table.loc[canvas.largest(moved)].set_axis(["mean", "low", "high"], axis=1)
    ax = canvas.start_rows(ax, list(shown.index), [number(value, "+") for value in shown["mean"]], len(table))
    for label, node in zip(ax.get_yticklabels(), shown.index):
        label.set_fontweight("normal" if node in result.tables["views"].index else "bold")
    ax.axvline(0, color=GREY, linewidth=0.8)
    canvas.draw_intervals(ax, shown, _colours(result, shown.index, ax))
    return canvas.finish(ax, table, f"{title_of(result.scorer.primary)} lost without it")


def plot_leading_views(result: Evaluation, ax: Axes | None = None) -> Axes:
    """The score with only the leading 1, 2, ... views, against that of the whole model."""
    table, ax = result.leading_views(), canvas.start(ax, (canvas.WIDE, 3))
    ax.axhline(result.score(), color=GREY, linestyle="--", linewidth=1, label="All views")
    errors = (table["mean"] - table["low"]).clip(lower=0), (table["high"] - table["mean"]).clip(lower=0)
    ax.errorbar(table.index, table["mean"], errors, color=BLUE, marker="o", markersize=5, elinewidth=1)
    ax.set_xlim(0.5, len(table) + 0.5)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.grid(axis="y", color=canvas.FAINT)
    ax.legend(frameon=False, loc="lower right", fontsize=canvas.FONT_SIZE)
    return canvas.finish(ax, table, "Views collected", title_of(result.scorer.primary))


def _detail(result: Evaluation, name: str, needs: str, model: str | None = None) -> pd.DataFrame:
    for each in result.details if model is None else [model]:
        if name in result.details.get(each, {}):
            table = result.details[each][name].astype(float)
            return table[[node for node in Hierarchy(result.tables["views"].index).walk() if node in table]]
    raise InputError(
        f"This figure needs an evaluation with {needs}{'' if model in (None, MODEL) else f' as {model!r}'}."
    )


def _share_used(values: pd.DataFrame) -> pd.Series:
    return (values != 0).mean().map("{:.0%}".format)


def _colours(result: Evaluation, nodes: Sequence[str] | pd.Index, ax: Axes) -> list[str]:
    """By top branch, with a legend where the rows do not say which is which."""
    colours, tops = canvas.branch_colours(result.tables["views"].index), [node.partition("/")[0] for node in nodes]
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
    colours, rows = _colours(result, nodes, ax), np.arange(len(nodes))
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
