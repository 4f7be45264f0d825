"""Figures of whether a model's predictions can be taken at their word, and of what acting on them would gain."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import betaincinv

from mvdask.errors import InputError
from mvdask.evaluation import Evaluation, disclosure
from mvdask.evaluation.findings import COVARIATES
from mvdask.report import binning, canvas
from mvdask.report.canvas import BLUE, GREY, INK, PALETTE
from mvdask.report.scales import THIS_MODEL, class_name, time_name
from mvdask.report.score_figures import class_colours

ZOOM_BELOW = 0.6  # Risks that all lie under this get axes of their own size.


def plot_calibration(result: Evaluation, ax: Axes | None = None, *, time: float | None = None) -> Axes:
    """Observed against predicted, in bins of subjects by their mean prediction, with 95% intervals.

    Neighbouring bins are merged until none holds one to four subjects of a class.

    Parameters
    ----------
    result
        An evaluation.
    ax
        The axes to draw on. Default: a new figure.
    time
        For survival, one of `result.times`. Default: the last.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_calibration(result)
    """
    if time is not None and result.kind != "survival":
        raise InputError("Only a survival outcome is calibrated at a time. Leave it out.")
    outcome = result.record["outcome"]
    colours = class_colours(result) if result.labels else {0: BLUE}
    tables = [result.calibration(time) if result.kind == "survival" else _binned(result, place) for place in colours]
    names = [result.labels[place] for place in colours] if result.labels else [outcome]
    ax = canvas.start(ax, canvas.SQUARE)
    for table, colour in zip(tables, colours.values()):
        ax.vlines(table["predicted"], table["low"], table["high"], colors=colour, linewidth=1, alpha=0.6)
        ax.plot(table["predicted"], table["observed"], color=colour, marker="o", markersize=4.5, linewidth=1.4)
    numbers = pd.concat(tables, keys=names, names=["label", "bin"])
    ends = numbers[["predicted", "low", "high"]].astype(float)
    if result.kind in ("gaussian", "poisson"):
        canvas.draw_diagonal(ax, ends.min(axis=None), ends.max(axis=None))
        return canvas.finish(ax, numbers, f"Predicted {outcome}", f"Observed {outcome}")
    highest = ends.max(axis=None)
    canvas.draw_diagonal(ax, 0, 1.05 * highest if highest < ZOOM_BELOW else 1)
    if result.kind == "survival":
        by = f"risk by {time_name(result, time)}"
        return canvas.finish(ax, numbers, f"Predicted {by}", f"Observed {by}")
    keys = [canvas.literal(class_name(result, label), 18) for label in names]
    canvas.legend(ax, dict(zip(keys, colours.values())), "upper left")
    return canvas.finish(ax, numbers, "Predicted probability", "Observed share")


def _binned(result: Evaluation, place: int) -> pd.DataFrame:
    """For each bin of a column of the predictions: their mean, the mean outcome with its interval, and the count."""
    rows = result.scored
    weight = result.scorer.weight[rows]
    predicted = np.nanmean(result.predictions_of()[:, rows, place], axis=0)
    y = result.scorer.y[rows]
    case = y == place if result.labels else None
    bins = binning.bins_of(predicted, case)
    table = binning.with_margin(binning.summarised(y if case is None else case, bins, weight))
    if case is not None:
        # Jeffreys' interval keeps a width at 0 and at 1.
        cases = table["mean"] * table["effective"] + 0.5
        controls = (1 - table["mean"]) * table["effective"] + 0.5
        table["low"] = np.minimum(betaincinv(cases, controls, 0.025), table["mean"])
        table["high"] = np.maximum(betaincinv(cases, controls, 0.975), table["mean"])
    table = table.assign(predicted=binning.summarised(predicted, bins, weight)["mean"], observed=table["mean"])
    table = table[["predicted", "observed", "subjects", "low", "high"]]
    return table.iloc[:0] if case is not None and disclosure.is_small(np.bincount(case)).any() else table


def plot_decision_curve(result: Evaluation, ax: Axes | None = None, *, time: float | None = None) -> Axes:
    """The net benefit of treating those above each risk, against treating all, none, or by the covariates alone.

    Thresholds at which one to four subjects are called rightly or wrongly are left out.

    Parameters
    ----------
    result
        An evaluation of two classes, or of a survival outcome.
    ax
        The axes to draw on. Default: a new figure.
    time
        For survival, one of `result.times`. Default: the last.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_decision_curve(result)
    """
    table = result.decision_curve(time=time, hide_small=True)
    ax = canvas.start(ax, (canvas.WIDE, 3.2))
    known = table.dropna(subset="net_benefit")
    ax.fill_between(known.index, known["low"], known["high"], color=BLUE, alpha=0.15, linewidth=0)
    ax.plot(known["net_benefit"], color=BLUE, linewidth=1.8, marker="o", markersize=2.5, label=THIS_MODEL)
    if COVARIATES in result.models:
        table["covariates"] = result.decision_curve(table.index, COVARIATES, time, hide_small=True)["net_benefit"]
        ax.plot(table["covariates"].dropna(), color=PALETTE[0], linewidth=1.4, label="Covariates alone")
    ax.plot(table["treat_all"], color=GREY, linewidth=1.2, linestyle="--", label="Treat all")
    ax.axhline(0, color=INK, linewidth=0.9, label="Treat none")
    highest = table[["high", "treat_all"]].max(axis=None)
    if highest > 0:
        ax.set_ylim(-0.2 * highest, 1.05 * highest)
    ax.set_xlim(0, (known if len(known) else table).index[-1])
    canvas.line_legend(ax)
    by = f" by {time_name(result, time)}" if result.kind == "survival" else ""
    return canvas.finish(ax, table, f"Risk{by} above which a subject is treated", "Net benefit")
