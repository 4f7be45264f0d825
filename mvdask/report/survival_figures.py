"""Figures of a survival outcome over time. None shows a subject's own time."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.transforms import offset_copy

from mvdask.errors import InputError, some
from mvdask.evaluation import Evaluation
from mvdask.evaluation.comparisons import MODEL
from mvdask.evaluation.findings import COVARIATES
from mvdask.report import canvas
from mvdask.report.canvas import BLUE, FONT_SIZE, GREY, INK, PALETTE
from mvdask.report.scales import THIS_MODEL, time_label

ROW_POINTS = 13  # Between the rows of numbers at risk.
_BY_RISK = LinearSegmentedColormap.from_list("risk", [BLUE, PALETTE[4], PALETTE[0]])
_TITLES = {
    "time_auc": "AUC",
    "time_brier": "Brier score",
    "uno_c": "Uno's C",
    "observed_to_expected": "Observed / expected",
}
_REFERENCES = {"time_auc": 0.5, "uno_c": 0.5, "observed_to_expected": 1}


def plot_kaplan_meier(result: Evaluation, ax: Axes | None = None, *, groups: int = 3) -> Axes:
    """Kaplan-Meier curves of equal groups by predicted risk, with 95% bands and the numbers at risk.

    The estimates are at round times with no one to four events between them, and straight lines join them.

    Parameters
    ----------
    result
        An evaluation of a survival outcome.
    ax
        The axes to draw on. Default: a new figure.
    groups
        How many, before any with one to four events are merged.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_kaplan_meier(result, groups=2)
    """
    table = result.kaplan_meier(groups)
    at_risk = result.numbers_at_risk(groups)
    curves = {name: table.loc[name] for name in at_risk.index}
    ax = canvas.start(ax, (canvas.WIDE, 3.6 + 0.2 * len(curves)))
    colours = dict(zip(curves, map(to_hex, _BY_RISK(np.linspace(0, 1, len(curves))))))
    for name, curve in curves.items():
        ax.fill_between(curve.index, curve["low"], curve["high"], color=colours[name], alpha=0.13, linewidth=0)
        ax.plot(curve["survival"], color=colours[name], marker="o", markersize=3, label=_group_name(name))
    ax.set_xticks(at_risk.columns)
    ax.set_xlim(0, max(ax.get_xlim()[1], 1.02 * at_risk.columns[-1]))
    ax.set_ylim(max(ax.get_ylim()[0], 0), None)
    ax.grid(axis="y", color=canvas.FAINT)
    if curves:
        canvas.line_legend(ax)
        _write_at_risk(ax, at_risk, colours)
    numbers = table.join(at_risk.stack().rename("at_risk"), how="outer").loc[list(curves)]
    return canvas.finish(ax, numbers, time_label(result), "Share without the event")


def _group_name(name: str) -> str:
    if name == "all":
        return "Everyone"
    return f"Group {name}" if name[0].isdigit() else f"{name.capitalize()} risk"


def _write_at_risk(ax: Axes, at_risk: pd.DataFrame, colours: dict[str, str]) -> None:
    """A row for each group, below the axis's label."""

    def write(text: str, time: float, row: int, left: float = 0, **style: object) -> None:
        below = offset_copy(ax.get_xaxis_transform(), canvas.figure_of(ax), -left, -36 - ROW_POINTS * row, "points")
        ax.text(time, 0, text, {"size": FONT_SIZE, "va": "top", **style}, transform=below)

    write("At risk", 0, 0, left=24, ha="right", color=INK, weight="bold")
    for row, (name, counts) in enumerate(at_risk.iterrows(), 1):
        write(_group_name(name), 0, row, left=24, ha="right", color=colours[name])
        for time, count in counts.items():
            write("–" if np.isnan(count) else f"{count:,.0f}", time, row, ha="center", color=INK)


def plot_time_metric(result: Evaluation, metric: str = "time_auc", ax: Axes | None = None) -> Axes:
    """A score at each of the evaluation's times, with 95% intervals, beside that of any covariates alone.

    Parameters
    ----------
    result
        An evaluation of a survival outcome.
    metric
        "time_auc", "time_brier", "uno_c" or "observed_to_expected".
    ax
        The axes to draw on. Default: a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_time_metric(result, "time_brier")
    """
    if metric not in _TITLES:
        raise InputError(f"The metric {metric!r} does not depend on a time. Choose from {some(_TITLES)}.")
    models = [model for model in (MODEL, COVARIATES) if model in result.models]
    tables = {model: result.time_metrics(model).xs(metric, level="metric") for model in models}
    ax = canvas.start(ax, (canvas.SQUARE[0], 3))
    own = tables[MODEL]
    ax.vlines(own.index, own["low"], own["high"], colors=BLUE, linewidth=1.2)
    ax.plot(own["mean"], color=BLUE, marker="o", markersize=5, label=THIS_MODEL)
    if COVARIATES in tables:
        ax.plot(tables[COVARIATES]["mean"], color=PALETTE[0], marker="s", markersize=4, label="Covariates alone")
        canvas.line_legend(ax)
    if metric in _REFERENCES:
        ax.axhline(_REFERENCES[metric], color=GREY, linewidth=0.8, linestyle="--")
    else:
        ax.set_ylim(0, None)
    ax.set_xlim(0, 1.08 * result.horizon)
    ax.grid(axis="y", color=canvas.FAINT)
    return canvas.finish(ax, pd.concat(tables, names=["model"]), time_label(result), _TITLES[metric])
