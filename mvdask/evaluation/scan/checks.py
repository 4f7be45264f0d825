"""Why an outcome of a scan cannot be evaluated, in words that may be shared: they hold no id and no small count."""

from collections.abc import Mapping
from typing import Any

from sklearn.base import is_classifier

from mvdask.cohort.views import Data
from mvdask.evaluation.disclosure import SMALLEST_SHOWN
from mvdask.evaluation.scan.outcomes import Outcome
from mvdask.models.analysis import SMALLEST_CLASS
from mvdask.models.leaks import view_holding


def obstacle(outcome: Outcome, data: Data, keywords: Mapping[str, Any]) -> str | None:
    """The reason, if there is one. `data` and the keywords of `evaluate` are for the outcome's subjects."""
    counts = outcome.values.value_counts()
    counts = counts[counts > 0]
    if len(outcome.rows) < SMALLEST_SHOWN:
        return f"Fewer than {SMALLEST_SHOWN} subjects have it."
    if outcome.times is not None and outcome.values.isin([0, 1]).all():
        if outcome.values.sum() < SMALLEST_SHOWN:
            return f"Fewer than {SMALLEST_SHOWN} subjects have the event."
    elif len(counts) == 1:
        return "It has the same value for all who have it."
    if is_classifier(outcome.model) and counts.min() <= SMALLEST_CLASS:
        return f"A class has fewer than {SMALLEST_SHOWN} subjects. Merge or drop that class."
    groups = getattr(keywords["groups"], "name", None) if "groups" in keywords else data.groups
    if outcome.name in (groups, getattr(keywords.get("leave_out"), "name", None)):
        return "It sets the outer folds, so no fit would see the values that it is tested on."
    for values in outcome.revealing:
        path = view_holding(data, str(values.name), values.to_numpy())
        if path is not None:
            return f"It is a feature of the view {path!r}. Leave out that view or that feature."
    return None
