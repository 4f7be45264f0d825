"""Figures of how well the outer folds were predicted. None shows a single subject."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import betaincinv
from sklearn.metrics import roc_curve

from mvdask.errors import InputError
from mvdask.evaluation import Evaluation
from mvdask.evaluation.comparisons import MODEL
from mvdask.evaluation.metrics import title_of
from mvdask.evaluation.wording import number
from mvdask.report import canvas
from mvdask.report.canvas import BLUE, GREY, INK, PALETTE

ROC_POINTS = 501
MOST_BINS, SUBJECTS_PER_BIN = 10, 20
BEST_SINGLE_VIEWS = 8


def plot_roc(result: Evaluation, ax: Axes | None = None) -> Axes:
    """The ROC curve, or each class's against the rest: the mean over repeats, in a band of their range."""
    aucs = result.class_metrics()["mean"]
    ax, grid = canvas.start(ax, canvas.SQUARE), np.linspace(0, 1, ROC_POINTS)
    table, names = pd.DataFrame(index=pd.Index(grid, name="false_positive_rate")), {}
    for place, colour in _classes(result).items():
        label, curves = result.labels[place], []
        for risk in result.predictions_of()[:, :, place]:
            case = result.scorer.y[tested := ~np.isnan(risk)] == place
            if 0 < case.sum() < len(case):
                curves.append(np.interp(grid, *roc_curve(case, risk[tested])[:2]))
        if curves:
            table[f"sensitivity_{label}"] = mean = np.mean(curves, axis=0)
            ax.fill_between(grid, np.min(curves, 0), np.max(curves, 0), color=colour, alpha=0.18, linewidth=0)
            ax.plot(np.r_[0, grid], np.r_[0, mean], color=colour, linewidth=1.8)
            names[f"{canvas.literal(label, 18)}: AUC {number(aucs[label, 'auc'])}"] = colour
    _diagonal(ax, 0, 1)
    canvas.legend(ax, names, loc="lower right")
    return canvas.finish(ax, table, "1 − specificity", "Sensitivity")


def plot_calibration(result: Evaluation, ax: Axes | None = None) -> Axes:
    """Observed against predicted, in equal bins of subjects by their mean prediction, with 95% intervals."""
    ax, tested = canvas.start(ax, canvas.SQUARE), result.tested
    predicted, y, tables = np.nanmean(result.predictions_of()[:, tested], axis=0), result.scorer.y[tested], {}
    for place, colour in (_classes(result) if result.labels else {0: BLUE}).items():
        table = _binned(predicted[:, place], y == place if result.labels else y)
        tables[result.labels[place] if result.labels else result.record["outcome"]] = table
        ax.vlines(table["predicted"], table["low"], table["high"], colors=colour, linewidth=1, alpha=0.6)
        ax.plot(table["predicted"], table["observed"], color=colour, marker="o", markersize=4.5, linewidth=1.4)
    numbers = pd.concat(tables, names=["label", "bin"])
    if not result.labels:
        ends = numbers[["predicted", "observed", "low", "high"]]
        _diagonal(ax, ends.min(axis=None), ends.max(axis=None))
        name = result.record["outcome"]
        return canvas.finish(ax, numbers, f"Predicted {name}", f"Observed {name}")
    _diagonal(ax, 0, 1)
    names = {canvas.literal(result.labels[place], 18): colour for place, colour in _classes(result).items()}
    canvas.legend(ax, names, loc="upper left")
    return canvas.finish(ax, numbers, "Predicted probability", "Observed share")


def plot_confusion(result: Evaluation, model: str = MODEL, ax: Axes | None = None) -> Axes:
    """Subjects by true and predicted class, shaded by their share of the true class."""
    table = result.confusion(model)
    side = max(3.6, min(0.6 * len(table) + 1.5, canvas.WIDE))
    ax, shares = canvas.start(ax, (side + 0.5, side)), table.div(table.sum(axis=1), axis=0).fillna(0).to_numpy()
    ax.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white")
    for (row, column), count in np.ndenumerate(table.to_numpy()):
        text, colour = f"{count:,.1f}".removesuffix(".0"), "white" if shares[row, column] > 0.55 else INK
        ax.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour, size=canvas.FONT_SIZE + 1)
    names, places = [canvas.literal(label, 16) for label in table.index], np.arange(len(table)) + 0.5
    ax.set_xticks(places, names, rotation=90 if sum(map(len, names)) > 24 else 0)
    ax.set_yticks(places, names)
    ax.invert_yaxis()
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    return canvas.finish(ax, table, "Predicted", "True")


def plot_comparison(result: Evaluation, metric: str | None = None, ax: Axes | None = None) -> Axes:
    """Each model's score and 95% interval, over grey ticks for the repeats. Of many single views, only the best."""
    table = result.comparison(metric)
    shown = main_comparisons(result, table.dropna(subset="difference"))
    ax = draw_models(shown, ax)
    if len(repeats := result.by_repeat(metric)[shown.index]) > 1:
        rows = np.tile(np.arange(len(shown)), len(repeats))
        ax.vlines(repeats.to_numpy().ravel(), rows + 0.12, rows + 0.34, colors=GREY, linewidth=0.7)
    return canvas.finish(ax, table, title_of(metric or result.scorer.primary))


def main_comparisons(result: Evaluation, table: pd.DataFrame) -> pd.DataFrame:
    """The whole models in their order, then the best single views."""
    single = table.index.str.startswith("only ")
    best = pd.Series({name: result.score(name) for name in table.index[single]}, dtype=float)
    return table.loc[[*table.index[~single], *best.nlargest(BEST_SINGLE_VIEWS).index]]


def draw_models(table: pd.DataFrame, ax: Axes | None) -> Axes:
    names = ["This model" if name == MODEL else name for name in table.index]
    ax = canvas.start_rows(ax, names, list(map(number, table["mean"])))
    if MODEL in table.index:
        ax.axvline(table.at[MODEL, "mean"], color=PALETTE[0], linewidth=0.8, linestyle="--")
    canvas.draw_intervals(ax, table, [PALETTE[0] if name == MODEL else BLUE for name in table.index])
    return ax


def plot_breakdown(result: Evaluation, variable: str, metric: str | None = None, ax: Axes | None = None) -> Axes:
    """The score within each level of a subject variable, against the score on everyone."""
    table, name = result.breakdown(variable, metric), metric or result.scorer.primary
    shown = table.loc[canvas.largest(table["subjects"])]
    ax = canvas.start_rows(ax, list(shown.index), [f"n = {count:,}" for count in shown["subjects"]], len(table))
    ax.axvline(result.score(metric=name), color=GREY, linewidth=0.8, linestyle="--")
    canvas.draw_intervals(ax, shown)
    return canvas.finish(ax, table, title_of(name))


def plot_permutations(result: Evaluation, ax: Axes | None = None) -> Axes:
    """The scores of shuffled outcomes, and that of the true one."""
    p, null = result.p_value, result.dataset["null"].to_series()
    ax, observed = canvas.start(ax, (canvas.WIDE, 2.6)), result.scorer.point(result.predictions_of()[0])
    # Rounded, since scores that differ only by rounding span too little to be cut into bins.
    ax.hist(null.dropna().round(9), bins=int(np.clip(len(null) // 4, 5, 40)), color=GREY)
    ax.axvline(observed, color=PALETTE[0], linewidth=2)
    canvas.legend(ax, {"Shuffled": GREY, f"True outcome, p = {p:.3g}": PALETTE[0]})
    table = pd.concat([pd.Series({"true": observed}), null]).rename_axis("permutation").to_frame(result.scorer.primary)
    return canvas.finish(ax, table, title_of(result.scorer.primary), "Permutations")


def _classes(result: Evaluation) -> dict[int, str]:
    """The columns to draw, with their colours."""
    if not result.labels:
        raise InputError("The outcome is a number, so it has no classes. Use plot_calibration.")
    if result.kind == "binary":
        return {result.scorer.positive: BLUE}
    return {place: PALETTE[place % len(PALETTE)] for place in range(len(result.labels))}


def _binned(predicted: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    count = int(np.clip(len(y) // SUBJECTS_PER_BIN, 2, MOST_BINS))
    edges = np.quantile(predicted, np.arange(1, count) / count)  # by value, so that ties stay in one bin
    bins = pd.DataFrame({"predicted": predicted, "observed": y.astype(float)}).groupby(
        np.searchsorted(edges, predicted)
    )
    table, n = bins.mean().assign(subjects=bins.size()), bins.size()
    if y.dtype == bool:  # Jeffreys' interval, which keeps a width at 0 and 1
        cases = bins["observed"].sum()
        low, high = (betaincinv(cases + 0.5, n - cases + 0.5, tail) for tail in (0.025, 0.975))
        return table.assign(low=np.minimum(low, table["observed"]), high=np.maximum(high, table["observed"]))
    margin = 1.96 * bins["observed"].sem()
    return table.assign(low=table["observed"] - margin, high=table["observed"] + margin)


def _diagonal(ax: Axes, low: float, high: float) -> None:
    margin = 0.02 * (high - low) or 1
    ax.plot([low, high], [low, high], color=GREY, linewidth=0.8, linestyle="--", zorder=1)
    ax.set(xlim=(low - margin, high + margin), ylim=(low - margin, high + margin), aspect="equal")
