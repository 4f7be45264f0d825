"""Why an outcome of a scan cannot be evaluated, in words that may be shared: they hold no id and no small count."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from mvdask.cohort.views import Data
from mvdask.evaluation.disclosure import SMALLEST_SHOWN
from mvdask.evaluation.scan.outcomes import Outcome
from mvdask.models.analysis import SMALLEST_CLASS
from mvdask.models.samples import for_each_view, read_sample

SAME_VALUES = 0.9999  # The correlation from which a feature is the outcome, rounded or in other units.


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
    for path in data.views:
        if any(_holds(data, path, values) for values in outcome.revealing):
            return f"It is a feature of the view {path!r}. Leave out that view or that feature."
    return None


def _holds(data: Data, path: str, values: pd.Series) -> bool:
    """Whether a feature has the variable's name and values. An earlier measurement has only its name."""
    view = data.views[path]
    if view.features is None or values.name not in view.features:
        return False
    [block] = for_each_view(read_sample, [view.reader], np.flatnonzero(view.features == values.name))
    is_number = pd.api.types.is_any_real_numeric_dtype(values)
    pairs = pd.DataFrame({"feature": block[:, 0], "outcome": values.to_numpy()}).dropna()
    if not is_number:  # classes may be coded by any numbers
        pairs = pairs.apply(lambda column: pd.factorize(column)[0]) if len(pairs) else pairs
    return bool(abs(pairs.astype(float).corr().iloc[0, 1]) > SAME_VALUES)
