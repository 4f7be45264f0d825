"""Find an outcome that is among the features, where a model would predict it from itself."""

import numpy as np
import pandas as pd

from mvdask.cohort.views import Data, View
from mvdask.errors import InputError
from mvdask.models.analysis import Analysis
from mvdask.models.samples import for_each_view, read_sample
from mvdask.models.survival import is_survival

SAME_VALUES = 0.9999  # The correlation from which a feature is the outcome, rounded or in other units.
FEWEST_COMPARED = 3  # Any two subjects lie on a line.


def check_outcome_is_no_feature(analysis: Analysis) -> None:
    """An event's time gives it away too. An entry, such as the age at baseline, does not."""
    revealing = {analysis.outcome: analysis.strata}
    if is_survival(analysis.y):
        revealing[analysis.time_names[0]] = analysis.y["time"]
    for name, values in revealing.items():
        path = view_holding(analysis.data, name, values)
        if path is not None:
            raise InputError(
                f"The outcome {name!r} is also a feature of the view {path!r}, so it would be predicted from itself. "
                "Drop that feature, or choose the other views with views= or --views."
            )


def view_holding(data: Data, name: str, values: np.ndarray) -> str | None:
    """The first view with a feature of the variable's name and values. An earlier measurement has only its name."""
    return next((path for path, view in data.views.items() if _holds(view, name, values)), None)


def _holds(view: View, name: str, values: np.ndarray) -> bool:
    if view.features is None or name not in view.features:
        return False
    [block] = for_each_view(read_sample, [view.reader], np.flatnonzero(view.features == name))
    pairs = pd.DataFrame({"feature": block[:, 0], "outcome": values}).dropna().infer_objects()
    if len(pairs) < FEWEST_COMPARED:
        return False
    if not pd.api.types.is_numeric_dtype(pairs["outcome"]):  # Classes may be coded by any numbers.
        pairs = pairs.apply(lambda column: pd.factorize(column)[0])
    return bool(abs(pairs.astype(float).corr().iloc[0, 1]) > SAME_VALUES)
