"""Read the outcome and the sample weights, in any form that users give them."""

import numpy as np
import pandas as pd

from mvdask.cohort.views import Data
from mvdask.errors import InputError, counted, some
from mvdask.models.matching import PerSubject, are_names, by_position, subject_table, vector
from mvdask.models.survival import ROLES, in_role_order, is_survival


def plain_outcome(data: Data, y: PerSubject) -> pd.DataFrame:
    if isinstance(y, np.ndarray) and is_survival(y) or isinstance(y, tuple) and len(y) > 1 and are_names(data, y):
        raise InputError("y has several variables, as a time and an event do. Give one, or use StaPLRSurvival.")
    return vector(data, y, "y").to_frame()


def survival_table(data: Data, y: PerSubject) -> pd.DataFrame:
    """The time, the event and any entry, in that order and under their own names."""
    if isinstance(y, np.ndarray) and is_survival(y):
        fields = pd.DataFrame(y)
        event, *times = fields.columns
        return in_role_order(by_position(data, fields[[*times[:1], event, *times[1:]]], "y"))
    if isinstance(y, tuple) and len(y) in (2, 3) and all(np.ndim(part) == 1 for part in y):
        return pd.DataFrame({role: vector(data, part, role).array for role, part in zip(ROLES, y)})
    table = subject_table(data, _with_follow_up(data, y), "y")
    return in_role_order(pd.DataFrame() if table is None else table)


def _with_follow_up(data: Data, y: PerSubject) -> PerSubject:
    """An event that the cohort derived from dates brings its time. Ages without their entry would bias the model."""
    given = [y] if isinstance(y, str) else y
    if isinstance(given, list | tuple) and all(isinstance(name, str) for name in given):
        for event, known in data.history.follow_up.items():
            if list(given) in ([event], [known.time, event]):
                return [known.time, event] if known.entry is None else [known.time, event, known.entry]
    return y


def check_complete(outcome: pd.DataFrame, subjects: pd.Index) -> None:
    for name, column in outcome.items():
        lacking = subjects[column.isna().to_numpy()]
        if len(lacking):
            raise InputError(
                f"The outcome {str(name)!r} is missing (NaN) for {len(lacking)} of {len(subjects)} subjects: "
                f"{some(lacking)}. "
                "Leave them out first, with cohort.sel(subject=...) or on the command line with --drop-missing."
            )


def plain_values(column: pd.Series) -> np.ndarray:
    plain = column.astype(column.cat.categories.dtype) if column.dtype == "category" else column
    return plain.infer_objects().to_numpy()


def checked_weights(column: pd.Series, subjects: pd.Index) -> np.ndarray:
    owner = "sample_weight" if column.name == "sample_weight" else f"The sample weight {str(column.name)!r}"
    lacking = subjects[column.isna().to_numpy()]
    if len(lacking):
        raise InputError(
            f"{owner} is missing for {counted(len(lacking), 'subject')}: {some(lacking)}. "
            "Give them a weight, or leave them out."
        )
    weights = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    if column.dtype.kind in "mM" or not np.isfinite(weights).all():
        bad = column if column.dtype.kind in "mM" else column[~np.isfinite(weights)]
        raise InputError(f"{owner} must be finite numbers, not {some(bad, 3)}. Correct or leave out those.")
    negative = subjects[weights < 0]
    if len(negative):
        raise InputError(
            f"{owner} is negative for {counted(len(negative), 'subject')}: {some(negative)}. A weight says how many "
            "people a subject stands for. Correct them, or if this is a code for a missing weight, leave them out."
        )
    if not weights.any():
        raise InputError(f"{owner} is zero for every subject. Give at least some a weight above zero.")
    return weights
