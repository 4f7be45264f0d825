"""Figures of a CaMCCo cascade."""

from itertools import pairwise

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.text import Text

from mvdask.errors import InputError
from mvdask.evaluation import Evaluation
from mvdask.evaluation.disclosure import is_small
from mvdask.evaluation.wording import listed
from mvdask.models.base import CohortEstimator
from mvdask.models.camcco.classifier import CaMCCoClassifier
from mvdask.report import canvas
from mvdask.report.canvas import BLUE, GREY, INK, PALETTE, literal
from mvdask.report.score_figures import draw_models, main_comparisons

MOST_MODALITIES = 4  # lines in a box
_COLUMNS = (0.17, 0.53, 0.86)  # modalities, the decision, the class that leaves


def levels_of(result: Evaluation | CohortEstimator) -> pd.DataFrame | None:
    """A row for each level of the cascade fitted on all subjects; None for any other model."""
    model = result.model if isinstance(result, Evaluation) else result
    if isinstance(model, CaMCCoClassifier) and getattr(model, "strategy_", None) == "cascade":
        return model.summary()
    return None


def _levels(result: Evaluation | CohortEstimator) -> pd.DataFrame:
    levels = levels_of(result)
    if levels is None:
        raise InputError(
            "This figure needs a fitted CaMCCoClassifier with strategy='cascade', or an evaluation of one."
        )
    return levels


def plot_cascade(result: Evaluation | CohortEstimator, ax: Axes | None = None) -> Axes:
    """Which class leaves at each level, and the modalities fused to decide it.

    Parameters
    ----------
    result
        A fitted cascade, or an evaluation of one.
    ax
        The axes to draw on. Default: a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_cascade(result)
    """
    levels = _levels(result)
    ax = canvas.start(ax, (canvas.WIDE, 1.15 * len(levels) + 1))
    spine = []
    for row, (_, level) in enumerate(levels.iterrows()):
        names = [literal(path, 30) for path in level["modalities"]]
        if len(names) > MOST_MODALITIES:
            names[MOST_MODALITIES - 1 :] = [f"and {len(names) - MOST_MODALITIES + 1} more"]
        question = f"{literal(level['split_off'], 22)}\nagainst {literal(listed(level['rest']), 22)}"
        sources = _box(ax, 0, row, "\n".join(names), "#f0f2f5", INK)
        decision = _box(ax, 1, row, f"Level {row + 1}\n{question}", BLUE, "white")
        _arrow(ax, sources, decision)
        _arrow(ax, decision, _box(ax, 2, row, literal(level["split_off"], 20), PALETTE[0], "white"))
        spine.append(decision)
    spine.append(_box(ax, 1, len(levels) - 0.15, literal(listed(level["rest"]), 26), PALETTE[0], "white"))
    for above, below in pairwise(spine):
        _arrow(ax, above, below)
    ax.set(xlim=(0, 1), ylim=(len(levels) + 0.15, -0.45))
    ax.set_axis_off()
    texts = {name: levels[name].map(lambda items: "; ".join(map(str, items))) for name in ("rest", "modalities")}
    # The classes' sizes are the differences between the levels' subjects.
    if is_small(levels["subjects"].diff(-1)).any():
        levels = levels.drop(columns="subjects")
    return canvas.finish(ax, levels.assign(**texts))


def _box(ax: Axes, column: int, row: float, text: str, fill: str, colour: str) -> Text:
    frame = {"boxstyle": "round,pad=0.6", "facecolor": fill, "edgecolor": "none"}
    return ax.text(_COLUMNS[column], row, text, ha="center", va="center", color=colour, bbox=frame, size=10)


def _arrow(ax: Axes, source: Text, target: Text) -> None:
    ends = {"patchA": source.get_bbox_patch(), "patchB": target.get_bbox_patch()}
    ax.annotate(
        "", target.get_position(), source.get_position(), arrowprops={"arrowstyle": "-|>", "color": GREY, **ends}
    )


def plot_cascade_level(result: Evaluation, level: int = 1, ax: Axes | None = None) -> Axes:
    """Every model's outer-fold AUC for the decision at one level, among the classes that reach it.

    Parameters
    ----------
    result
        An evaluation of a cascade.
    level
        Its number, from 1.
    ax
        The axes to draw on. Default: a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_cascade_level(result, 2)
    """
    levels = _levels(result)
    if level not in range(1, len(levels) + 1):
        raise InputError(f"level must be from 1 to {len(levels)}, not {level!r}.")
    label, rest = levels.iloc[level - 1][["split_off", "rest"]]
    table = result.contrast(label, rest)
    ax = draw_models(main_comparisons(result, table), ax)
    return canvas.finish(ax, table, f"AUC, {label} against {listed(rest)}")
