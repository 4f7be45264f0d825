"""Subject variables, and what a cohort declares about them: which are categories, numbers or its default groups."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mvdask.cohort.hierarchy import MAX_NAME_BYTES
from mvdask.errors import InputError, counted, some

CODING = "coding"  # On an open cohort's variable, this attribute holds one of the next two.
CATEGORICAL = "categorical"
NUMERIC = "numeric"
_RESERVED_NAMES = ("subject", "views", "zarr.json", "feature")


@dataclass(frozen=True)
class SubjectTable:
    """The subject variables as they are stored. Those that are declared categorical have pandas' `category` dtype."""

    variables: pd.DataFrame  # Indexed by id.
    numeric: frozenset[str] = frozenset()  # The variables that are declared to be numbers.
    groups: str | None = None  # The variable whose subjects stay together in every fold.

    def attrs(self) -> dict[str, list[str] | str | None]:
        """Describe the variables, for the attributes of a store's root."""
        names = [str(name) for name in self.variables.columns]
        return {
            "variables": names,
            CATEGORICAL: [name for name, dtype in zip(names, self.variables.dtypes) if dtype == "category"],
            NUMERIC: [name for name in names if name in self.numeric],
            "groups": self.groups,
        }


def as_categories(column: pd.Series) -> pd.Series:
    """Make a column categorical. Whole numbers lose the ".0" that they gain beside a gap."""
    categories = column.astype("category")
    levels = categories.cat.categories
    if levels.dtype.kind == "f" and (levels % 1 == 0).all():
        return categories.cat.rename_categories([int(level) for level in levels])
    return categories


def storable(column: pd.Series) -> np.ndarray:
    """Return numbers with NaN where missing, and anything else as text that is empty where missing."""
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype == object:
        column = column.astype(object).convert_dtypes()
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan) if column.hasnans else np.array(column.tolist())
    return np.array(["" if pd.isna(value) else str(value) for value in column], object)


def check_groups(column: pd.Series) -> None:
    """Refuse a gap among the groups, which may mean either no relatives or unknown ones."""
    lacking = column.index[column.isna().to_numpy() | column.isin([""]).to_numpy()]
    if len(lacking):
        raise InputError(
            f"'groups' names {column.name!r}, which is empty for {counted(len(lacking), 'subject')}: {some(lacking)}. "
            "Fill it in, with a value of their own for those who belong with no one else."
        )


def fit_variable_name(name: str) -> str:
    """Return the nearest name that a subject variable can have, as a folder beside the store's own."""
    name = re.sub(r"[/\\\x00-\x1f]", "_", name)
    name = re.sub(r"^__+", "_", name)
    name = name.encode()[:MAX_NAME_BYTES].decode(errors="ignore")
    is_taken = not name.strip(". ") or name.casefold() in _RESERVED_NAMES
    return f"{name}_" if is_taken else name


def check_variable_names(names: list[str]) -> None:
    for name in names:
        if fit_variable_name(name) != name:
            raise InputError(f"A subject variable cannot be called {name!r} in a store. Rename that column.")
    if len({name.casefold() for name in names}) < len(names):
        raise InputError("Two subject variables have the same name, letter case aside. Rename one of them.")
