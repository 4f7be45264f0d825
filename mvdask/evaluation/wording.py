"""An evaluation in plain words, for the terminal, notebooks and the report."""

from typing import Any

import numpy as np
import pandas as pd

from mvdask.cohort.hierarchy import Hierarchy
from mvdask.errors import counted
from mvdask.evaluation.comparisons import MODEL
from mvdask.evaluation.metrics import title_of

MOST_NAMED = 6


def number(value: float, sign: str = "") -> str:
    if np.isnan(value):
        return "n/a"
    return f"{value:{sign},.0f}" if abs(value) >= 1000 else f"{round(value, 3) + 0.0:{sign}.3f}"


def interval(low: float, high: float, sign: str = "") -> str:
    return "n/a" if np.isnan(low) else f"{number(low, sign)} to {number(high, sign)}"


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """A table of estimates as text."""
    text = pd.DataFrame({"Mean": table["mean"].map(number)})
    text["95% interval"] = list(map(interval, table["low"], table["high"]))
    if table["sd"].notna().any():
        text["SD over repeats"] = table["sd"].map(number)
    return text.rename(index=title_of) if table.index.name == "metric" else text


def listed(names: Any) -> str:
    names = [str(name) for name in names]
    if len(names) > MOST_NAMED:
        names = [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _class_name(label: Any) -> str:
    return label if isinstance(label, str) and not label[:1].isdigit() else f"of class {label}"


def findings(result: Any) -> list[str]:
    """What was done and what came out, a sentence or two for each point."""
    points = (_design, _score, _permutation, _selection, _ablation, _rivals)
    return [text for point in points if (text := point(result))]


def population(result: Any) -> str:
    """Such as "249 subjects (76 AD and 173 control)"."""
    y = result.scorer.y[result.tested]
    if not result.labels:
        return f"{counted(len(y), 'subject')} (mean {y.mean():.4g}, SD {y.std():.4g})"
    classes = listed(f"{np.sum(y == k):,} {_class_name(label)}" for k, label in enumerate(result.labels))
    return f"{counted(len(y), 'subject')} ({classes})"


def _design(result: Any) -> str:
    record = result.record
    positive = f" The positive class is {result.labels[result.scorer.positive]}." if result.kind == "binary" else ""
    return (
        f"{record['model']} predicted {record['outcome']} from {counted(len(result.tables['views']), 'view')}. "
        f"It was tested on {population(result)}, using {record['design']}.{positive}"
    )


def _score(result: Any) -> str:
    metric = result.scorer.primary
    row, chance = result.metrics().loc[metric], 0.5 if metric == "auc" else 0
    if np.isnan(row["mean"]):
        return f"{title_of(metric)} is undefined, because the outcome does not vary among those tested together."
    what = "Mean one-against-rest AUC" if result.kind == "multiclass" else title_of(metric)
    verdict = "" if row["low"] > chance else f" That is not clearly better than chance, which is {chance}."
    if metric == "auc" and row["high"] < chance:
        verdict = " Pooling folds of unequal class shares, as in leave-one-out, can push a useless model below 0.5."
    return (
        f"{what} on unseen subjects: {number(row['mean'])} (95% interval {interval(row['low'], row['high'])}).{verdict}"
    )


def _permutation(result: Any) -> str:
    if "null" not in result.dataset:
        return ""
    return f"Against {counted(result.dataset.sizes['permutation'], 'permutation')}, p = {result.p_value:.3g}."


def _selection(result: Any) -> str:
    if "selected" not in result.details[MODEL] or len(views := result.tables["views"].index) < 2:
        return ""
    share = result.importance()["selected"][views].sort_values(ascending=False, kind="stable")
    if not len(steady := share[share > 0.5]):
        return "No view was selected in most outer fits."
    return f"Selected in most outer fits: {listed(f'{view} ({value:.0%})' for view, value in steady.items())}."


def _ablation(result: Any) -> str:
    if "without" not in result.tables or len(result.tables["views"]) < 2 or not (kept := result.smallest_set()):
        return ""
    metric, table = title_of(result.scorer.primary), result.importance()
    if (lost := table["lost"][Hierarchy(result.tables["views"].index).cut(1)]).isna().all():
        return ""
    worst = table.loc[lost.idxmax()]
    return (
        f"Never collecting {worst.name} would cost the most: {number(worst['lost'])} of {metric} "
        f"({interval(worst['lost_low'], worst['lost_high'])}). With {counted(len(kept), 'view')}, {metric} is "
        f"{number(result.leading_views().at[len(kept), 'mean'])}: most often {listed(kept)}."
    )


def _rivals(result: Any) -> str:
    table = result.comparison().drop(MODEL).dropna(subset="difference")
    if table.empty:
        return ""
    best = table.loc[table["mean"].idxmax()]
    gap = interval(best["difference_low"], best["difference_high"], "+")
    verdict = "better" if best["difference_low"] > 0 else "worse" if best["difference_high"] < 0 else "no clear gap"
    which = "The comparison" if len(table) == 1 else f"The best of {len(table):,} comparisons"
    return (
        f"{which} is “{best.name}”, at {number(best['mean'])}: "
        f"{verdict} ({number(best['difference'], '+')}, interval {gap})."
    )
