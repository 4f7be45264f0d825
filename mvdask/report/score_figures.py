"""Figures of how well the outer folds were predicted. None shows a single subject."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from sklearn.metrics import roc_curve

from mvdask.errors import InputError
from mvdask.evaluation import Evaluation, disclosure
from mvdask.evaluation.comparisons import MODEL
from mvdask.evaluation.metrics import Detection, title_of
from mvdask.evaluation.wording import number
from mvdask.report import canvas
from mvdask.report.canvas import BLUE, GREY, PALETTE
from mvdask.report.scales import THIS_MODEL, class_name

ROC_POINTS = 501
BEST_SINGLE_VIEWS = 8


def plot_roc(result: Evaluation, ax: Axes | None = None) -> Axes:
    """The ROC curve, or each class's against the rest: the mean over folds, in a band of the repeats' range.

    Parameters
    ----------
    result
        An evaluation of a classifier.
    ax
        The axes to draw on. Default: a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_roc(result)
    """
    aucs = result.class_metrics()["mean"]
    ax = canvas.start(ax, canvas.SQUARE)
    grid = np.linspace(0, 1, ROC_POINTS)
    table = pd.DataFrame(index=pd.Index(grid, name="false_positive_rate"))
    names = {}
    for place, colour in class_colours(result).items():
        label = result.labels[place]
        detections = result.scorer.detections(result.predictions_of(), place)
        curves = np.array([_mean_roc(each, grid) for each in detections if each.rankings()])
        if len(curves):
            table[f"sensitivity_{label}"] = curves.mean(axis=0)
            ax.fill_between(grid, curves.min(axis=0), curves.max(axis=0), color=colour, alpha=0.18, linewidth=0)
            ax.plot(np.r_[0, grid], np.r_[0, curves.mean(axis=0)], color=colour, linewidth=1.8)
            names[f"{canvas.literal(class_name(result, label), 18)}: AUC {number(aucs[label, 'fold_auc'])}"] = colour
    canvas.draw_diagonal(ax, 0, 1)
    canvas.legend(ax, names, "lower right")
    return canvas.finish(ax, table, "1 − specificity", "Sensitivity")


def _mean_roc(detection: Detection, grid: np.ndarray) -> np.ndarray:
    """The sensitivity at each false positive rate, averaged over the folds. Its area is `fold_auc`."""
    sensitivity = np.zeros(len(grid))
    for ranking in detection.rankings():
        weight = detection.weight[ranking.rows]
        false_rate, true_rate, _ = roc_curve(detection.case[ranking.rows], ranking.scores, sample_weight=weight)
        sensitivity += ranking.weight * np.interp(grid, false_rate, true_rate)
    return sensitivity


def plot_confusion(result: Evaluation, model: str = MODEL, ax: Axes | None = None) -> Axes:
    """Subjects by true and predicted class, shaded by their share of the true class.

    If a count is from one to four, all are rounded to fives. `result.confusion()` is exact.

    Parameters
    ----------
    result
        An evaluation of a classifier.
    model
        One of `result.models`.
    ax
        The axes to draw on. Default: a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_confusion(result)
    """
    table = disclosure.rounded(result.confusion(model))
    side = max(3.6, min(0.6 * len(table) + 1.5, canvas.WIDE))
    ax = canvas.start(ax, (side + 0.5, side))
    shares = table.div(table.sum(axis=1), axis=0).fillna(0).to_numpy()
    text = table.map(lambda count: f"{count:,.1f}".removesuffix(".0")).mask(
        table.isna(), f"<{disclosure.SMALLEST_SHOWN}"
    )
    canvas.draw_cells(ax, shares, text.to_numpy())
    names = [canvas.literal(label, 16) for label in table.index]
    places = np.arange(len(table))
    if sum(map(len, names)) > 24:
        ax.set_xticks(places, names, rotation=35, ha="right", rotation_mode="anchor")
    else:
        ax.set_xticks(places, names)
    ax.set_yticks(places, names)
    return canvas.finish(ax, table, "Predicted", "True")


def plot_comparison(result: Evaluation, metric: str | None = None, ax: Axes | None = None) -> Axes:
    """Each model's score and 95% interval, over grey ticks for the repeats. Of many single views, only the best.

    Parameters
    ----------
    result
        An evaluation.
    metric
        A row of `result.metrics()`. Default: the leading one.
    ax
        The axes to draw on. Default: a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_comparison(result, "accuracy")
    """
    table = result.comparison(metric)
    shown = main_comparisons(result, table.dropna(subset="difference"))
    ax = draw_models(shown, ax)
    repeats = result.by_repeat(metric)[shown.index]
    if len(repeats) > 1:
        rows = np.tile(np.arange(len(shown)), len(repeats))
        ax.vlines(repeats.to_numpy().ravel(), rows + 0.12, rows + 0.34, colors=GREY, linewidth=0.7)
    return canvas.finish(ax, table, title_of(metric or result.scorer.primary))


def main_comparisons(result: Evaluation, table: pd.DataFrame) -> pd.DataFrame:
    """The whole models in their order, then the best single views."""
    single = table.index.str.startswith("only ")
    best = pd.Series({name: result.score(name) for name in table.index[single]}, dtype=float)
    return table.loc[[*table.index[~single], *best.nlargest(BEST_SINGLE_VIEWS).index]]


def draw_models(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """A row for each model, with its score and interval."""
    names = [THIS_MODEL if name == MODEL else name for name in table.index]
    ax = canvas.start_rows(ax, names, list(map(number, table["mean"])))
    if MODEL in table.index:
        ax.axvline(table.at[MODEL, "mean"], color=PALETTE[0], linewidth=0.8, linestyle="--")
    canvas.draw_intervals(ax, table, [PALETTE[0] if name == MODEL else BLUE for name in table.index])
    return ax


def plot_breakdown(result: Evaluation, variable: str, metric: str | None = None, ax: Axes | None = None) -> Axes:
    """The score within each level of a subject variable, against the score on everyone. Small levels are merged.

    Parameters
    ----------
    result
        An evaluation.
    variable
        One that was given as `by` or `leave_out`.
    metric
        A row of `result.metrics()`. Default: the leading one.
    ax
        The axes to draw on. Default: a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_breakdown(result, "site")
    """
    table = result.breakdown(variable, metric, merge_small=True)
    name = metric or result.scorer.primary
    shown = table.loc[canvas.largest(table["subjects"])]
    ax = canvas.start_rows(ax, list(shown.index), [f"n = {count:,}" for count in shown["subjects"]], len(table))
    ax.axvline(result.score(metric=name), color=GREY, linewidth=0.8, linestyle="--")
    canvas.draw_intervals(ax, shown)
    return canvas.finish(ax, table, title_of(name))


def plot_permutations(result: Evaluation, ax: Axes | None = None) -> Axes:
    """The scores of shuffled outcomes, and that of the true one.

    Parameters
    ----------
    result
        An evaluation with `permutations`.
    ax
        The axes to draw on. Default: a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_permutations(result)
    """
    p = result.p_value
    null = result.dataset["null"].to_series()
    observed = result.scorer.point(result.predictions_of()[0], result.stored_metric)
    ax = canvas.start(ax, (canvas.WIDE, 2.6))
    # Rounded, since scores that differ only by rounding span too little to be cut into bins.
    ax.hist(null.dropna().round(9), bins=int(np.clip(len(null) // 4, 5, 40)), color=GREY)
    ax.axvline(observed, color=PALETTE[0], linewidth=2)
    canvas.legend(ax, {"Shuffled": GREY, f"True outcome, p = {p:.3g}": PALETTE[0]})
    table = pd.concat([pd.Series({"true": observed}), null]).rename_axis("permutation").to_frame(result.stored_metric)
    return canvas.finish(ax, table, title_of(result.stored_metric), "Permutations")


def class_colours(result: Evaluation) -> dict[int, str]:
    """The columns to draw, with their colours."""
    if not result.labels:
        raise InputError("This outcome has no classes. Use plot_calibration.")
    if result.kind == "binary":
        return {result.scorer.positive: BLUE}
    if len(result.labels) <= len(PALETTE):
        return dict(zip(range(len(result.labels)), PALETTE))
    return dict(enumerate(map(to_hex, colormaps["turbo"](np.linspace(0, 1, len(result.labels))))))
