"""Match values to the subjects: by a variable's name, by id, or by position."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from mvdask.cohort.inputs import as_text, check_ids
from mvdask.cohort.views import Data
from mvdask.errors import InputError, some

# Names of subject variables, values labelled by subject id, or values in the subjects' order.
PerSubject: TypeAlias = str | Sequence[str] | pd.Series | pd.DataFrame | xr.DataArray | ArrayLike


def vector(data: Data, value: PerSubject, role: str) -> pd.Series:
    """One value for each subject, in their order."""
    if isinstance(value, list | tuple):
        value = pd.array(value).to_numpy()
    table = subject_table(data, value, role)
    if table is None or table.shape[1] != 1:
        raise InputError(f"{role} should be a 1d array, with one value for each subject.")
    return table.iloc[:, 0]


def subject_table(data: Data, value: PerSubject | None, role: str) -> pd.DataFrame | None:
    """A row of values for each subject, in their order."""
    if value is None or isinstance(value, list | tuple) and not value:
        return None
    if isinstance(value, str):
        return _by_name(data, [value], role)
    if isinstance(value, list | tuple) and are_names(data, value):
        return _by_name(data, list(dict.fromkeys(value)), role)
    if isinstance(value, xr.DataArray):
        value = value.to_pandas() if value.dims[0] in value.indexes else value.to_numpy()
    if isinstance(value, pd.Series):
        value = value.to_frame(role if value.name is None else value.name)
    if not isinstance(value, pd.DataFrame):
        return by_position(data, _unnamed(value, role), role)
    twice = [name for name, count in Counter(map(str, value.columns)).items() if count > 1]
    if twice:
        raise InputError(f"{role} has several columns called {some(twice)}. Rename or drop them.")
    return _by_id(data, value, role) if data.labelled else by_position(data, value, role)


def are_names(data: Data, items: Sequence[object]) -> bool:
    """A list of text is names, unless it has a value for each subject."""
    if not all(isinstance(item, str) for item in items):
        return False
    return len(items) != len(data.subjects) or all(item in data.variables for item in items)


def _by_name(data: Data, names: list[str], role: str) -> pd.DataFrame:
    unknown = [name for name in names if name not in data.variables]
    if unknown:
        known = f"The cohort has {some(data.variables, 30)}." if data.variables.size else "Pass its values."
        raise InputError(f"{role} names {some(unknown)}, but there is no such subject variable. {known}")
    return data.variables[names]


def _unnamed(values: PerSubject, role: str) -> pd.DataFrame:
    table = pd.DataFrame(values if isinstance(values, pd.Categorical) else np.asarray(values))
    names = [role] if table.shape[1] == 1 else [f"{role}{i}" for i in range(table.shape[1])]
    return table.set_axis(names, axis=1)


def by_position(data: Data, table: pd.DataFrame, role: str) -> pd.DataFrame:
    if not data.one_order:
        raise InputError(
            f"The views list different subjects, so {role} cannot be matched by position. "
            "Pass a pandas Series or DataFrame indexed by subject id."
        )
    if len(table) != len(data.subjects):
        raise InputError(
            f"Found inconsistent numbers of samples: {role} has {len(table)} rows, X has {len(data.subjects)}."
        )
    return table


def _by_id(data: Data, table: pd.DataFrame, role: str) -> pd.DataFrame:
    if table.index.equals(data.subjects):
        return table
    rows = check_ids(table.index, role).get_indexer(as_text(data.subjects))
    lacking = data.subjects[rows < 0]
    if len(lacking):
        raise InputError(
            f"{role} is missing for {len(lacking)} of the {len(rows)} subjects: {some(lacking)}. Its index holds "
            f"{some(table.index, 2)}. Index it by the same ids as X, or leave those subjects out."
        )
    return table.iloc[rows]
