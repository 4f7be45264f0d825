"""An evaluation in plain words. It calls nothing a finding that has not passed an adjusted test."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from mvdask.errors import counted
from mvdask.evaluation import importance
from mvdask.evaluation.comparisons import MODEL
from mvdask.evaluation.disclosure import SMALLEST_SHOWN, is_small, part_of
from mvdask.evaluation.intervals import ALPHA, Interval
from mvdask.evaluation.metrics import CHANCE, title_of
from mvdask.evaluation.tables.performance import Performance
from mvdask.evaluation.thresholds import EVEN, Threshold
from mvdask.evaluation.wording import interval, listed, number
from mvdask.models.inputs_text import about_inputs

COVARIATES = "covariates alone"
AVAILABILITY = "availability alone"
AS_GIVEN = "as given"  # The name of a validated model itself, beside its recalibration.
MOST_VIEWS_NAMED = 10
NEAR_CHANCE = 0.08  # A higher score that is not clearly above chance is unsure, and no sign that there is no signal.
CALIBRATION_LOSSES = {
    "binary": "brier",
    "multiclass": "brier",
    "gaussian": "rmse",
    "poisson": "deviance",
    "survival": "time_brier",
}


def findings(result: Performance) -> list[str]:
    """What came out and how it was found, a sentence or two for each point."""
    scores = (_gain, _score, _sites, _absence, _at_horizon, _permutation)
    points = (*scores, _signal, _unconfirmed, _losses, _few_views, _rivals, _design, _recalibration, _at_threshold)
    lines = [*(point(result) for point in points), " ".join(inputs(result))]
    return [line for line in lines if line]


def inputs(result: Performance) -> list[str]:
    """Whole sentences on how the inputs were read, with no count of one to four subjects."""
    return about_inputs(result.record, fewest_shown=SMALLEST_SHOWN)


def population(result: Performance) -> str:
    """Such as "249 subjects (76 AD and 173 control)"."""
    y = result.scorer.y[result.tested]
    subjects = counted(len(y), "subject")
    if result.kind == "survival":
        return f"{subjects} ({part_of(y['event'].sum(), len(y))} with an event)"
    if not result.labels:
        return f"{subjects} (mean {y.mean():.4g}, SD {y.std():.4g})"
    counts = np.bincount(y, minlength=len(result.labels))
    if is_small(counts).any():  # the other classes' counts would give it away
        return f"{subjects} (a class has fewer than {SMALLEST_SHOWN})"
    return f"{subjects} ({listed(f'{count:,} {_class_name(label)}' for count, label in zip(counts, result.labels))})"


def target_name(result: Performance) -> str:
    """What is predicted, such as "diagnosis" or "the time to stroke"."""
    return f"{'the time to ' if result.kind == 'survival' else ''}{result.record['outcome']}"


def _class_name(label: Hashable) -> str:
    return label if isinstance(label, str) and not label[:1].isdigit() else f"of class {label}"


def covariate_gain(result: Performance) -> Interval | None:
    """What the views add to the leading metric of the covariates alone, if there are any.

    It is the one question that covariates ask, so its interval is not adjusted for whatever else was compared.
    """
    return result.estimate().minus(result.estimate(COVARIATES)) if COVARIATES in result.models else None


def beats_chance(result: Performance, model: str = MODEL) -> bool:
    return result.estimate(model).interval().low > CHANCE[result.scorer.primary]


def telling_sites(result: Performance) -> list[str]:
    """The variables that are named like a site, are not adjusted for, and predict the outcome by themselves."""
    return [name for name in result.record.get("ignored_sites", []) if beats_chance(result, f"{name} alone")]


def absence_tells(result: Performance) -> bool:
    """Whether the pattern of absent views predicts the outcome by itself."""
    return AVAILABILITY in result.models and beats_chance(result, AVAILABILITY)


def confirmed(result: Performance) -> pd.Series:
    """The adjusted p-values of the views and branches that carry signal. Release 0.1.0 tested none."""
    if "signal" not in result.tables:
        return pd.Series(dtype=float)
    p = result.tables["signal"]["p"]
    return p[p < ALPHA]


def _gain(result: Performance) -> str:
    gain = covariate_gain(result)
    if gain is None or np.isnan(gain.mean):
        return ""
    doubt = "" if gain.low > 0 else " That is no clear gain."
    return (
        f"The views add {number(gain.mean, '+')} of {title_of(result.scorer.primary)} to the covariates "
        f"(95% interval {interval(gain.low, gain.high, '+')}): {number(result.score(COVARIATES))} with "
        f"{listed(result.record['covariates'])} alone, and {number(result.score())} with the views too.{doubt}"
    )


def _design(result: Performance) -> str:
    record = result.record
    positive = f" The positive class is {result.labels[result.scorer.positive]}." if result.kind == "binary" else ""
    origin = f", as fitted on {record['trained_on']:,} other subjects," if result.is_validation else ""
    views = counted(len(result.tables["views"]), "view")
    return (
        f"{record['model']}{origin} predicted {target_name(result)} from {views}. "
        f"It was tested on {population(result)}, using {record['design']}.{positive}"
    )


def _score(result: Performance) -> str:
    metric = result.scorer.primary
    score = result.estimate().interval()
    if np.isnan(score.mean):
        return f"{title_of(metric)} is undefined, because the outcome does not vary among those tested."
    name = {"multiclass": "Mean one-against-rest AUC", "survival": "Harrell's C"}.get(result.kind, title_of(metric))
    doubt = "" if beats_chance(result) else f" That is not clearly better than chance, which is {CHANCE[metric]}."
    if doubt and score.mean < CHANCE[metric] + NEAR_CHANCE and confirmed(result).empty:
        doubt += " These data show next to no signal."
    weighted = "" if result.weights is None else ", weighted"
    return f"{name} on unseen subjects{weighted}: {_with_interval(result, metric)}.{doubt}"


def _with_interval(result: Performance, metric: str) -> str:
    score = result.estimate(metric=metric).interval()
    return f"{number(score.mean)} (95% interval {interval(score.low, score.high)})"


def _at_horizon(result: Performance) -> str:
    if result.kind != "survival" or np.isnan(result.score(metric="time_auc")):
        return ""
    return (
        f"At the horizon, {result.horizon:g} after entry, AUC is {_with_interval(result, 'time_auc')}, and observed "
        f"over expected events {_with_interval(result, 'observed_to_expected')}."
    )


def _at_threshold(result: Performance) -> str:
    return "" if result.threshold is None or result.threshold == Threshold("fixed", EVEN) else str(result.threshold)


def _recalibration(result: Performance) -> str:
    if "recalibration" not in result.tables:
        return ""
    line = result.tables["recalibration"].iloc[result.scorer.positive]
    has_intercept = result.kind not in ("multiclass", "survival")
    parts = [f"the intercept {number(line['intercept'])}" if has_intercept else "new base rates"]
    if result.record["recalibrated"] != "intercept":
        parts.append(f"the slope {number(line['slope'])}")
    loss = CALIBRATION_LOSSES[result.kind]
    before, after = (number(result.score(model, loss)) for model in (AS_GIVEN, MODEL))
    return (
        f"It was recalibrated with {listed(parts)}, and each subject was scored with a recalibration that had not seen "
        f"them. {title_of(loss)} went from {before} to {after}."
    )


def _permutation(result: Performance) -> str:
    if "null" not in result.dataset:
        return ""
    return f"Against {counted(result.dataset.sizes['permutation'], 'permutation')}, p = {result.p_value:.3g}."


def _signal(result: Performance) -> str:
    if "signal" not in result.tables:
        return ""
    adjusted_for = dict.fromkeys([*result.record["covariates"], *result.record["confounds"]])
    beyond = f" beyond {listed(adjusted_for)}" if adjusted_for else ""
    passed = confirmed(result).sort_values(kind="stable")
    if passed.empty:
        return f"No view shows signal{beyond}, once all that were tested are allowed for."
    # A branch is named only if its views pass together and none does alone.
    lowest = [node for node in passed.index if not passed.index.isin(result.hierarchy.children.get(node, [])).any()]
    named = listed((f"{node} (p = {passed[node]:.2g})" for node in lowest), MOST_VIEWS_NAMED)
    return f"Carrying signal{beyond}, adjusted for all that were tested: {named}."


def _unconfirmed(result: Performance) -> str:
    views = result.hierarchy.views
    if "selected" not in result.details[MODEL] or len(views) < 2:
        return ""
    share = result.details[MODEL]["selected"][views].astype(float).mean().sort_values(ascending=False, kind="stable")
    steady = share[share > 0.5]
    if steady.empty:
        return "No view was selected in most outer fits."
    doubtful = steady.drop(confirmed(result).index, errors="ignore")
    if doubtful.empty:
        return ""
    named = listed(f"{view} ({value:.0%})" for view, value in doubtful.items())
    return f"Selected in most outer fits, but unconfirmed: {named}."


def _losses(result: Performance) -> str:
    if not importance.is_ablated(result) or importance.has_old_ablation(result) or len(result.hierarchy.views) < 2:
        return ""
    metric = title_of(result.scorer.primary)
    losses = importance.losses(result)
    clear = losses[(losses["lost_low"] > 0) & losses.index.isin(confirmed(result).index)]
    if clear.empty:
        return f"No one view or branch would clearly cost {metric} if it were never collected."
    node = clear["lost"].idxmax()
    lost, low, high = clear.loc[node]
    return f"Never collecting {node} would cost {number(lost)} of {metric} (adjusted interval {interval(low, high)})."


def _few_views(result: Performance) -> str:
    if not importance.is_ablated(result) or len(result.hierarchy.views) < 2 or not beats_chance(result):
        return ""
    kept = importance.smallest_set(result)
    passed = [view for view in kept if view in confirmed(result)]
    if not passed:
        return ""
    others = [f"{len(kept) - len(passed)} unconfirmed"] if len(passed) < len(kept) else []
    score = importance.leading_views(result).at[len(kept), "mean"]
    return (
        f"With {counted(len(kept), 'view')}, {title_of(result.scorer.primary)} is {number(score)}: "
        f"most often {listed([*passed, *others], MOST_VIEWS_NAMED)}."
    )


def _rivals(result: Performance) -> str:
    table = result.comparison().drop([MODEL, COVARIATES, AVAILABILITY, AS_GIVEN], errors="ignore")
    # That the model beats a site or a breakdown variable alone says little.
    variables = [*result.record.get("ignored_sites", []), *result.tables["variables"]]
    is_minor = table.index.isin([f"{name} alone" for name in variables]) & (table["verdict"] != "better")
    table = table[~is_minor].dropna(subset="difference")
    # Without branches, a flat model is the model itself.
    own = result.predictions_of()
    copies = [name for name in table.index if np.allclose(result.predictions_of(name), own, equal_nan=True)]
    table = table.drop(copies)
    if table.empty:
        return ""
    better = table[table["verdict"] == "better"]
    best = table.loc[(table if better.empty else better)["mean"].idxmax()]
    gap = interval(best["difference_low"], best["difference_high"], "+")
    verdict = "no clear gap" if best["verdict"] == "unclear" else best["verdict"]
    which = "The comparison" if len(table) == 1 else f"The best of {len(table):,} comparisons"
    return (
        f"{which} is “{best.name}”, at {number(best['mean'])}: "
        f"{verdict} ({number(best['difference'], '+')}, adjusted interval {gap})."
    )


def _sites(result: Performance) -> str:
    telling = telling_sites(result)
    if not telling:
        return ""
    name = max(telling, key=lambda name: result.score(f"{name} alone"))
    return (
        f"Caution: {name} predicts the outcome by itself ({title_of(result.scorer.primary)} "
        f"{number(result.score(f'{name} alone'))}), and is not adjusted for. The views may owe their score and their "
        f"p-values to it. Give {name} as a confound, or leave out one {name} at a time."
    )


def _absence(result: Performance) -> str:
    if not absence_tells(result):
        return ""
    return (
        "Caution: which views are absent predicts the outcome by itself "
        f"({title_of(result.scorer.primary)} {number(result.score(AVAILABILITY))}). The model may owe part of its "
        "score to who was measured. See the score of those who have every view, in the breakdown “views present”."
    )
