"""A time-to-event outcome, as one structured array with a row for each subject, like scikit-survival's.

Its fields are `event` and `time`, and with delayed entry `entry`. A subject is at risk for entry < t <= time.
"""

import numpy as np
import pandas as pd

from mvdask.errors import InputError, counted, some

ROLES = ("time", "event", "entry")
_FLAGS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def survival_outcome(time: np.ndarray, event: np.ndarray, entry: np.ndarray | None = None) -> np.ndarray:
    """Join vectors of shape (subjects,), which are not checked."""
    fields = {"event": np.asarray(event, bool), "time": np.asarray(time, float)}
    if entry is not None:
        fields["entry"] = np.asarray(entry, float)
    y = np.empty(len(time), [(name, values.dtype) for name, values in fields.items()])
    for name, values in fields.items():
        y[name] = values
    return y


def is_survival(y: np.ndarray) -> bool:
    return y.dtype.names is not None


def entry_of(y: np.ndarray) -> np.ndarray | None:
    """When each subject came under observation; None if all were followed from the start."""
    return y["entry"] if "entry" in (y.dtype.names or ()) else None


def in_role_order(table: pd.DataFrame) -> pd.DataFrame:
    """The columns as (time, event) or (time, event, entry). One that is called by its role takes it, wherever it is."""
    named = {str(name).lower(): name for name in table if str(name).lower() in ROLES}
    if {"time", "event"} <= set(named) and table.shape[1] != 3:
        return table[[named[role] for role in ROLES if role in named]]
    if table.shape[1] not in (2, 3) or table.shape[1] == 2 and "entry" in named:
        raise InputError(
            f"A survival outcome needs a time and an event flag, but y has {some(table.columns)}. Give two variable "
            "names, as in ('years', 'dementia'), or a DataFrame with the columns `time` and `event`. A third name, "
            "or a column `entry`, is the time of entry."
        )
    others = (name for name in table if name not in named.values())
    return table[[named[role] if role in named else next(others) for role in ROLES[: table.shape[1]]]]


def checked_outcome(table: pd.DataFrame, subjects: pd.Index) -> np.ndarray:
    """The outcome of a table without gaps, whose columns are `in_role_order`."""
    event = _flags(table.iloc[:, 1])
    time = checked_times(table.iloc[:, 0], subjects)
    if table.shape[1] == 2:
        return survival_outcome(time, event)
    entry = checked_times(table.iloc[:, 2], subjects)
    late = subjects[entry >= time]
    if len(late):
        raise InputError(
            f"The entry {str(table.columns[2])!r} is not before the time {str(table.columns[0])!r} for "
            f"{counted(len(late), 'subject')}: {some(late)}. Give both on one scale, such as the age at baseline and "
            "the age at the event or at censoring, and leave out those who were never at risk."
        )
    return survival_outcome(time, event, entry)


def checked_times(column: pd.Series, subjects: pd.Index) -> np.ndarray:
    name = str(column.name)
    if column.dtype.kind in "mM":
        raise InputError(
            f"The time {name!r} holds dates or durations. Give numbers, as in (end - baseline).dt.days / 365.25, or "
            "let the study file derive the follow-up from the dates."
        )
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    bad = column[~np.isfinite(values)]
    if len(bad):
        raise InputError(f"The time {name!r} must be finite numbers, not {some(bad, 3)}. Correct or leave out those.")
    negative = subjects[values < 0]
    if len(negative):
        raise InputError(
            f"The time {name!r} is negative for {counted(len(negative), 'subject')}: {some(negative)}. An event "
            "before baseline means that they were already ill, and a code such as -9 that the time is unknown. "
            "Leave them out, or correct their times."
        )
    return values


def _flags(column: pd.Series) -> np.ndarray:
    name = str(column.name)
    codes, levels = pd.factorize(column)
    words = [str(level).strip().lower() for level in levels]
    numbers = pd.to_numeric(pd.Series([_FLAGS.get(word, word) for word in words], dtype=object), errors="coerce")
    if set(numbers) == {1, 2}:
        raise InputError(
            f"The event flag {name!r} is coded 1 and 2, which leaves open which is the event. Code the event as 1 "
            f"and censoring as 0. R's survival package takes 2 for the event: there, use {name} - 1."
        )
    if not set(numbers) <= {0, 1}:
        raise InputError(
            f"The event flag {name!r} must be 1 or True for an event, and 0 or False for censoring, but it holds "
            f"{some(levels)}. Recode it, with a competing event as censoring, and give y in the order "
            "(time, event) or (time, event, entry)."
        )
    return (numbers == 1).to_numpy()[codes]
