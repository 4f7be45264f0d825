"""What each view and branch is worth, from an evaluation's outer fits, ablations and tests."""

from collections import Counter

import numpy as np
import pandas as pd

from mvdask.cohort.hierarchy import depth_of
from mvdask.errors import InputError, some
from mvdask.evaluation.comparisons import MODEL
from mvdask.evaluation.gathering import of_class
from mvdask.evaluation.intervals import Estimate, jackknife
from mvdask.evaluation.tables.performance import Performance, table_of
from mvdask.models.base import CohortEstimator, Label
from mvdask.models.linear import LinearViewsEstimator


def is_ablated(result: Performance) -> bool:
    return "estimates_without" in result.tables or has_old_ablation(result)


def has_old_ablation(result: Performance) -> bool:
    """Release 0.1.0 stored only finished tables, of the pooled metric and with unadjusted intervals."""
    return "without" in result.tables


def check_ablated(result: Performance) -> None:
    if not is_ablated(result):
        raise InputError("This evaluation has no ablation. Evaluate a StaPLR model with ablate=True.")


def importance(result: Performance, place: int | None = None) -> pd.DataFrame:
    """See `Evaluation.importance`. `place` is that of a class."""
    views = result.tables["views"]
    own = _details(result, place)
    table = views.reindex(pd.Index(result.hierarchy.walk(), name="node"))
    table["features"] = [views["features"][result.hierarchy.views_under(node)].sum() for node in table.index]
    if "signal" in result.tables:
        table["p"] = result.tables["signal"][of_class("p", place)]
    if "selected" in own:
        table["selected"] = own["selected"].astype(float).mean()
    for name in ("weight", "nonzero", "l2_norm"):
        if name in own:
            table[name] = own[name].median()
    if "mrm" in own:
        table = table.join(mrm(result, place))
    alone = [node for node in table.index if f"only {node}" in result.models]
    if alone:
        table["alone"] = pd.Series({node: result.estimate(f"only {node}", place=place).mean for node in alone})
    return table.join(losses(result, place)) if is_ablated(result) else table


def of_model(model: CohortEstimator, label: Label | None) -> pd.DataFrame:
    """The columns of `importance` that one fit can give."""
    if not isinstance(model, LinearViewsEstimator):
        return pd.DataFrame()
    summary = (model if label is None or len(model.classes_) == 2 else model.for_class(label)).summary()
    return summary[[name for name in ("weight", "nonzero", "l2_norm", "mrm") if name in summary]]


def _details(result: Performance, place: int | None) -> dict[str, pd.DataFrame]:
    """The model's own details, or those that it has of one class."""
    own = result.details[MODEL]
    return {name: own[of_class(name, place)] for name in own if of_class(name, place) in own}


def mrm(result: Performance, place: int | None = None) -> pd.DataFrame:
    """The median MRM of each view and top branch over the outer fits, and its interval."""
    own = _details(result, place)
    tables = []
    for name in ("mrm", "branch_mrm"):
        if name in own:
            by_fit = own[name].astype(float)
            interval = jackknife(by_fit, result.scorer.test_to_train)
            most = 1 if result.labels else np.inf
            least = -most if (by_fit < 0).any(axis=None) else 0  # the default weights cannot be negative
            interval = interval.clip(least, most)
            tables.append(interval.add_prefix("mrm_").assign(mrm=by_fit.median()))
    table = pd.concat(tables)
    return table.loc[~table.index.duplicated(), ["mrm", "mrm_low", "mrm_high"]]


def losses(result: Performance, place: int | None = None) -> pd.DataFrame:
    """The score lost without each view and branch, with intervals that all hold at once, for all classes too."""
    check_ablated(result)
    columns = ["lost", "lost_low", "lost_high"]
    if has_old_ablation(result):
        stored = result.tables["without"][["difference", "difference_high", "difference_low"]]
        return (0 - stored).set_axis(columns, axis=1)
    without = _refits(result, "estimates_without", place)
    whole = result.estimate(place=place)
    # Each depth gets an equal share of the error rate, so a few scan types are not drowned by their many measures.
    at_depth = Counter(depth_of(str(node)) for node in without)
    shares = len(at_depth) * (1 if place is None else len(result.labels))
    rows = [whole.minus(estimate, shares * at_depth[depth_of(str(node))]) for node, estimate in without.items()]
    return pd.DataFrame(np.array(rows), pd.Index(without, name="node"), columns)


def compare_views(result: Performance, first: str, second: str) -> pd.Series:
    """See `Evaluation.compare_views`."""
    check_ablated(result)
    if has_old_ablation(result):
        raise InputError("mvdask 0.1.0 stored too little of its ablation to pair two views. Evaluate again.")
    without = _refits(result, "estimates_without")
    unknown = [node for node in (first, second) if node not in without]
    if unknown:
        raise InputError(f"There is no view or branch {some(unknown)}. Choose from {some(without, 20)}.")
    # The whole model's score cancels: (whole - without first) - (whole - without second).
    gap = without[second].minus(without[first])
    return pd.Series(gap, ["difference", "low", "high"], name=f"{first} - {second}")


def leading_views(result: Performance) -> pd.DataFrame:
    """See `Evaluation.leading_views`."""
    check_ablated(result)
    if has_old_ablation(result):
        return result.tables["leading"].copy()
    leading = _refits(result, "estimates_leading")
    rows = {count: estimate.paired_row(result.estimate(), len(leading)) for count, estimate in leading.items()}
    return table_of(rows, "views")


def smallest_set(result: Performance, tolerance: float = 0.01) -> list[str]:
    """See `Evaluation.smallest_set`."""
    curve = leading_views(result)
    enough = curve.index[curve["difference"] >= -tolerance]
    count = enough[0] if len(enough) else curve.index[-1]
    rank = result.details[MODEL]["rank"]
    votes = pd.DataFrame({"often": (rank <= count).mean(), "early": -rank.mean()})
    return list(votes[votes["often"] > 0].nlargest(count, ["often", "early"]).index)


def _refits(result: Performance, table: str, place: int | None = None) -> dict[str | int, Estimate]:
    packed = result.tables[of_class(table, place)]
    return {name: result.estimate(place=place).unpack(packed[name].to_numpy()) for name in packed}
