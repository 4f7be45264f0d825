"""Tell codes from quantities, among variables that hold whole numbers.

Sites that are coded 1 to 20 and regressed out as one straight line leave nearly all of their effect behind.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from mvdask.cohort.variables import as_categories
from mvdask.cohort.views import Data
from mvdask.errors import InputError
from mvdask.models import names
from mvdask.models.analysis import Analysis
from mvdask.models.encoding import MOST_LEVELS
from mvdask.models.samples import SIGNIFICANT, level_effects


def with_codes_as_levels(analysis: Analysis) -> Analysis:
    """Make categories of the covariates and confounds whose names say so, and refuse those that only act like codes."""
    tables = {role: named_codes_as_levels(table, analysis.data) for role, table in analysis.adjusted_for.items()}
    for role, table in tables.items():
        for name in acting_like_codes(table, analysis):
            raise InputError(
                f"{str(name)!r} in {role} holds {table[name].nunique()} whole numbers, and the features jump from one "
                "to the next as they do between sites. A straight line would not remove that. If they are codes, "
                "pass them as text or as a pandas Categorical, or list the variable under `categorical` in the study "
                "file or after --categorical. If they are a quantity, list it under `numeric` or after --numeric, or "
                "pass it standardised."
            )
    return replace(analysis, covariates=tables.get("covariates"), confounds=tables.get("confounds"))


def named_codes_as_levels(table: pd.DataFrame, data: Data) -> pd.DataFrame:
    """The table, with categories for the whole numbers that are called "site", "scanner" or the like."""
    table = table.infer_objects().copy()
    for name, column in table.items():
        if names.is_place(name) and _may_be_codes(column, data):
            table[name] = as_categories(column)
    return table


def acting_like_codes(table: pd.DataFrame, analysis: Analysis) -> list[str]:
    """The variables of whole numbers whose levels move the features in a way that no steady trend explains."""
    suspects = [
        name
        for name, column in table.items()
        if not names.is_quantity(name) and _may_be_codes(column, analysis.data) and column.nunique() <= 5 * MOST_LEVELS
    ]
    # A person's visits resemble each other, and would make a code of any number that they share.
    repeated = np.zeros(len(table), bool) if analysis.groups is None else _later_members(analysis.groups)
    levels = [np.where(repeated, -1, pd.factorize(table[name], sort=True)[0]) for name in suspects]
    return [name for name, p in zip(suspects, level_effects(analysis.data, levels)) if p < SIGNIFICANT]


def _later_members(groups: np.ndarray) -> np.ndarray:
    """All but the first subject of each small group. A large group is a site, and is kept whole."""
    return pd.Index(groups).duplicated() & (np.bincount(groups)[groups] <= 10)


def _may_be_codes(column: pd.Series, data: Data) -> bool:
    """With two values, a number and a category are the same model."""
    return column.name not in data.numeric and holds_whole_numbers(column) and column.nunique() > 2


def holds_whole_numbers(column: pd.Series) -> bool:
    return pd.api.types.is_any_real_numeric_dtype(column) and bool((column.dropna() % 1 == 0).all())
