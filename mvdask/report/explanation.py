"""The figure of what one subject's prediction is made of."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import expit

from mvdask.errors import InputError, counted, some
from mvdask.evaluation.wording import number
from mvdask.models.explanation import INTERCEPT
from mvdask.report import canvas
from mvdask.report.canvas import FALL, GREY, INK, RISE

MOST_TERMS = 12
BARS_WIDTH = 2.7  # inches, with the numbers at their right


def plot_explanation(terms: pd.Series, ax: Axes | None = None, *, label: Hashable | None = None) -> Axes:
    """How each view and covariate moves one subject's prediction, from the intercept to the total.

    Parameters
    ----------
    terms
        One row of what a model's `explain` returned.
    ax
        The axes to draw on. Default: a new figure.
    label
        The class, if there are more than two. Default: the one with the highest total.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_explanation(model.explain(cohort).loc["sub-0001"])
    """
    if not isinstance(terms, pd.Series) or INTERCEPT not in terms.index.get_level_values(-1):
        raise InputError("Give one subject's row of what explain returned, as in model.explain(X).iloc[0].")
    scale = terms.attrs.get("scale", "linear predictor")
    total = terms.sum()
    outcome = f" (probability {_probability(total)})" if scale == "log-odds" else ""
    if terms.index.nlevels > 1:
        totals = terms.groupby(level=0, sort=False).sum()
        label = totals.idxmax() if label is None else label
        if label not in totals.index:
            raise InputError(f"There is no class {label!r}. The classes are {some(totals.index, 20)}.")
        terms = terms.loc[label]
        total = totals[label]
        scale = f"{scale} of {label} against the rest"
        outcome = ""
    steps = _largest_terms(terms.drop(INTERCEPT))
    ends = terms[INTERCEPT] + np.r_[0, steps.cumsum()]
    names = ["Intercept", *steps.index, f"Prediction{outcome}"]
    notes = [number(ends[0]), *(number(step, "+") for step in steps), number(total)]
    # It is no wider than its names need, so that it stays legible on a phone.
    width = BARS_WIDTH + max(len(canvas.literal(name)) for name in names) / canvas.LETTERS_PER_INCH
    ax = canvas.start_rows(ax, names, notes, width=max(width, canvas.NARROW))
    rows = np.arange(len(ends))
    ax.use_sticky_edges = False
    ax.barh(rows[1:], steps, 0.6, ends[:-1], color=np.where(steps > 0, RISE, FALL))
    ax.vlines(ends, rows, rows + 1, colors=GREY, linewidth=0.8)
    ax.scatter([ends[0], total], [0, len(ends)], c=INK, s=30, zorder=3)
    ax.get_yticklabels()[-1].set_fontweight("bold")
    return canvas.finish(ax, terms.to_frame("share"), scale[:1].upper() + scale[1:])


def _probability(log_odds: float) -> str:
    probability = expit(log_odds)
    return "over 0.99" if probability > 0.99 else f"{probability:.2g}"


def _largest_terms(terms: pd.Series) -> pd.Series:
    """Largest first. Those that do not fit are added up, so that the steps still reach the total."""
    ordered = terms.sort_values(key=np.abs, ascending=False, kind="stable")
    if len(ordered) <= MOST_TERMS:
        return ordered
    rest = ordered.iloc[MOST_TERMS - 1 :]
    return pd.concat([ordered.iloc[: MOST_TERMS - 1], pd.Series({counted(len(rest), "other term"): rest.sum()})])
