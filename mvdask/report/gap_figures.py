"""Figures of a numeric outcome as brain-age studies draw them: predicted against true, the gap, and bias by site."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mvdask.errors import InputError
from mvdask.evaluation import Evaluation
from mvdask.evaluation.wording import number
from mvdask.report import binning, canvas
from mvdask.report.canvas import BLUE, GREY, PALETTE


def plot_predictions(result: Evaluation, ax: Axes | None = None, *, subjects: bool = False) -> Axes:
    """Predicted against true: the mean prediction in bins of the outcome, in bands of one and two SDs.

    Parameters
    ----------
    result
        An evaluation of a numeric outcome.
    ax
        The axes to draw on. Default: a new figure.
    subjects
        Add a dot for each subject. That shows their own outcomes, so the report does not.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_predictions(result, subjects=True)
    """
    if result.kind not in ("gaussian", "poisson"):
        raise InputError("This figure needs a numeric outcome. Use plot_calibration.")
    rows = result.scored
    y = result.scorer.y[rows]
    predicted = np.nanmean(result.predictions_of()[:, rows, 0], axis=0)
    table = _by_outcome(y, predicted, result.scorer.weight[rows])[["subjects", "outcome", "mean", "sd"]]
    ax = canvas.start(ax, canvas.SQUARE)
    for width in (1, 2):
        band = (table["mean"] - width * table["sd"], table["mean"] + width * table["sd"])
        ax.fill_between(table["outcome"], *band, color=BLUE, alpha=0.13, linewidth=0)
    if subjects:
        ax.scatter(y, predicted, s=6, color=GREY, alpha=0.6, linewidths=0, rasterized=True)
    ax.plot(table["outcome"], table["mean"], color=BLUE, marker="o", markersize=4.5)
    canvas.draw_diagonal(ax, min(ax.dataLim.min), max(ax.dataLim.max))
    name = result.record["outcome"]
    return canvas.finish(ax, table, f"True {name}", f"Predicted {name}")


def _by_outcome(y: np.ndarray, values: np.ndarray, weight: np.ndarray) -> pd.DataFrame:
    bins = binning.bins_of(y)
    table = binning.with_margin(binning.summarised(values, bins, weight))
    return table.assign(outcome=binning.summarised(y, bins, weight)["mean"])


def plot_gap(result: Evaluation, ax: Axes | None = None) -> Axes:
    """The mean gap, predicted less true, in bins of the outcome, before and after its bias is removed.

    Parameters
    ----------
    result
        An evaluation of a number such as age.
    ax
        The axes to draw on. Default: a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_gap(result)
    """
    weight = result.scorer.weight[result.tested]
    gaps = result.gaps()[weight > 0].dropna(axis=1, how="all")
    ax = canvas.start(ax, canvas.SQUARE)
    ax.axhline(0, color=GREY, linewidth=0.8, linestyle="--")
    tables = {}
    for column, name, colour in (("gap", "Raw", PALETTE[0]), ("corrected_gap", "Bias removed", BLUE)):
        if column in gaps:
            table = _by_outcome(gaps["outcome"].to_numpy(), gaps[column].to_numpy(), weight[weight > 0])
            ax.vlines(table["outcome"], table["low"], table["high"], colors=colour, linewidth=1, alpha=0.6)
            ax.plot(table["outcome"], table["mean"], color=colour, marker="o", markersize=4.5, label=name)
            tables[column] = table[["subjects", "outcome", "mean", "low", "high"]]
    canvas.line_legend(ax)
    numbers = pd.concat(tables, names=["quantity"])
    return canvas.finish(ax, numbers, f"True {result.record['outcome']}", "Gap: predicted less true")


def plot_bias(result: Evaluation, variable: str, ax: Axes | None = None) -> Axes:
    """The bias within each level of a subject variable such as the site, with its MAE. Small levels are merged.

    Parameters
    ----------
    result
        An evaluation of a numeric outcome.
    variable
        One that was given as `by` or `leave_out`.
    ax
        The axes to draw on. Default: a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_bias(result, "site")
    """
    table = result.errors(variable, merge_small=True)
    shown = table.loc[canvas.largest(table["subjects"])]
    notes = [f"MAE {number(row.mae)}, n = {row.subjects:,}" for row in shown.itertuples()]
    ax = canvas.start_rows(ax, list(shown.index), notes, len(table))
    ax.axvline(0, color=GREY, linewidth=0.8, linestyle="--")
    canvas.draw_intervals(ax, shown.rename(columns={"bias": "mean", "bias_low": "low", "bias_high": "high"}))
    return canvas.finish(ax, table, f"Bias in {result.record['outcome']}: predicted less true")
