"""The figures of a scan: every outcome's score, and a heat map of outcomes by views."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.ticker import NullLocator

from mvdask.errors import InputError, some
from mvdask.evaluation.intervals import ALPHA
from mvdask.evaluation.metrics import CHANCE, title_of
from mvdask.evaluation.scan.result import Scan
from mvdask.report import canvas

SMALLEST_COLOURED_P = 0.002  # A view's test has too few draws to go lower.
CELL = 0.45  # inches, at most
LETTER = 0.068  # inches
LONGEST_LABEL = 32


@dataclass(frozen=True)
class _Scale:
    """How the values of a heat map become colours."""

    label: str
    colours: str
    norm: Normalize
    ticks: list[float] | None = None


def ranked(scan: Scan) -> pd.DataFrame:
    """The rows of the outcomes that were fitted, with the strongest evidence first."""
    if not scan:
        raise InputError("No outcome of this scan could be fitted, so there is nothing to show. See its table.")
    return scan.table().loc[list(scan)].sort_values(["p", "score"], ascending=[True, False], kind="stable")


def plot_scan_scores(scan: Scan, metric: str | None = None, ax: Axes | None = None) -> Axes:
    """Each outcome's score and interval. Those with q under 0.05 are blue.

    Parameters
    ----------
    scan
        What `scan` or `load_scan` returned.
    metric
        Draw the outcomes whose leading metric this is: "fold_auc", "fold_r2", "fold_d2" or "fold_c". Default: the
        commonest.
    ax
        The axes to draw on. Default: new ones.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> report.plot_scan_scores(scan, "fold_r2")
    """
    table = ranked(scan)
    metrics = table["metric"].value_counts().index
    metric = metric or metrics[0]
    if metric not in metrics:
        raise InputError(f"No outcome's leading metric is {metric!r}. Choose from {some(metrics)}.")
    numbers = table.loc[table["metric"] == metric, ["score", "low", "high", "p", "q"]]
    shown = numbers.head(canvas.MOST_ROWS)
    ax = canvas.start_rows(ax, list(shown.index), [f"q = {q:.2g}" for q in shown["q"]], len(numbers))
    ax.axvline(CHANCE[metric], color=canvas.GREY, linestyle="--", linewidth=1)
    colours = [canvas.BLUE if q < ALPHA else canvas.GREY for q in shown["q"]]
    canvas.draw_intervals(ax, shown.rename(columns={"score": "mean"}), colours)
    return canvas.finish(ax, numbers, f"{title_of(metric)} on unseen subjects")


def plot_scan_views(scan: Scan, column: str = "p", ax: Axes | None = None) -> Axes:
    """A heat map of outcomes by views. A dot marks a view with p under 0.05, for an outcome with q under 0.05.

    Parameters
    ----------
    scan
        What `scan` or `load_scan` returned.
    column
        What sets the colour: a column of `Evaluation.importance`, such as "p", "selected" or "mrm".
    ax
        The axes to draw on. Default: new ones.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> report.plot_scan_views(scan, "selected")
    """
    outcomes = ranked(scan)
    views = list(dict.fromkeys(view for result in scan.values() for view in result.hierarchy.views))
    numbers = scan.importance(column).loc[outcomes.index, views]
    p = scan.importance("p").loc[outcomes.index, views].head(canvas.MOST_ROWS)
    p = p[canvas.largest(-np.log(p).mean())]
    shown = numbers.loc[p.index, p.columns]
    ax = _start_grid(ax, shown, numbers.shape)
    scale = _scale(column, shown)
    colours = colormaps[scale.colours].with_extremes(bad=canvas.FAINT)
    mesh = ax.pcolormesh(shown.to_numpy(), cmap=colours, norm=scale.norm, edgecolors="white", linewidth=0.8)
    is_found = (outcomes.loc[p.index, "q"] < ALPHA).to_numpy()
    rows, columns = np.nonzero((p < ALPHA).to_numpy() & is_found[:, None])
    ax.scatter(columns + 0.5, rows + 0.5, s=20, c="white", edgecolors=canvas.INK, linewidths=0.7)
    # The key keeps one size, however many rows there are.
    key = ax.inset_axes((1.03, 0, 0.15 / _width(shown), min(1, 8 / len(shown))))
    bar = canvas.figure_of(ax).colorbar(mesh, cax=key, ticks=scale.ticks, format="%g")
    bar.set_label(scale.label, size=canvas.FONT_SIZE)
    key.yaxis.set_minor_locator(NullLocator())
    key.tick_params(labelsize=canvas.FONT_SIZE)
    return canvas.finish(ax, numbers)


def _scale(column: str, values: pd.DataFrame) -> _Scale:
    if column == "p":
        return _Scale("Adjusted p", "Blues_r", LogNorm(SMALLEST_COLOURED_P, 1), [0.01, 0.1, 1])
    if column == "selected":
        return _Scale("Share of fits", "Greens", Normalize(0, 1), [0, 0.5, 1])
    return _Scale(column, "Greens", Normalize(min(0, values.min(axis=None)), max(values.max(axis=None), 1e-3)))


def _width(table: pd.DataFrame) -> float:
    """That of the cells, in inches."""
    return min(CELL * len(table.columns), 0.7 * canvas.WIDE)


def _start_grid(ax: Axes | None, table: pd.DataFrame, whole: tuple[int, int]) -> Axes:
    """Axes with a named row for each outcome, top down, and a named column for each view."""
    rows = [canvas.literal(name, LONGEST_LABEL) for name in table.index]
    columns = [canvas.literal(name, LONGEST_LABEL) for name in table.columns]
    height = len(rows) * (0.2 if len(rows) > canvas.FEW_ROWS else 0.3)
    width = min(canvas.WIDE, max(canvas.NARROW, _width(table) + LETTER * max(map(len, rows)) + 1.6))
    ax = canvas.start(ax, (width, 0.7 + height + LETTER * max(map(len, columns))))
    ax.set_box_aspect(height / _width(table))
    if table.shape != whole:
        title = f"{len(rows)} of {whole[0]:,} outcomes and {len(columns)} of {whole[1]:,} views shown"
        ax.set_title(title, loc="left", size=canvas.FONT_SIZE, color=canvas.MUTED)
    ax.set_yticks(np.arange(len(rows)) + 0.5, rows)
    ax.set_xticks(np.arange(len(columns)) + 0.5, columns, rotation=90)
    ax.set(xlim=(0, len(columns)), ylim=(len(rows), 0))
    ax.tick_params(length=0)
    ax.tick_params(axis="x", labelsize=canvas.FONT_SIZE - (2 if len(columns) > 30 else 0))
    ax.spines[:].set_visible(False)
    return ax
