"""The subject variables that results are broken down by, as a few named levels each."""

from typing import Any

import pandas as pd

from mvdask.cohort.inputs import as_text
from mvdask.cohort.views import Data
from mvdask.errors import InputError
from mvdask.models.analysis import subject_table, vector

MOST_CODES = 30  # a number with more values than this is a measurement, and is cut into quartiles
MOST_LEVELS = 200
MISSING = "(missing)"


def breakdown_variables(data: Data, by: Any, leave_out: Any) -> pd.DataFrame:
    """The variable that is left out joins those of `by`, unless it has too many values to list."""
    table = subject_table(data, by, "by")
    columns = {} if table is None else {str(name): _levels(column, len(table)) for name, column in table.items()}
    if leave_out is not None and (sites := vector(data, leave_out, "leave_out")).nunique() <= _limit(len(sites)):
        columns[str(sites.name)] = as_text(pd.Index(sites)).to_numpy()
    return pd.DataFrame(columns, pd.RangeIndex(len(data.subjects)))


def _limit(n: int) -> int:
    """Low enough that subject ids can never become levels, and so reach a report."""
    return min(MOST_LEVELS, n // 4)


def _levels(column: pd.Series, n: int) -> Any:
    if pd.api.types.is_numeric_dtype(column) and column.nunique() > MOST_CODES:
        quartile, edges = pd.qcut(column, 4, labels=False, retbins=True, duplicates="drop")
        column = quartile.map({k: f"Q{k + 1}: {edges[k]:.4g} to {edges[k + 1]:.4g}" for k in range(len(edges) - 1)})
    if column.nunique() > (limit := _limit(n)):
        raise InputError(
            f"Cannot break the results down by {column.name!r}: it has {column.nunique():,} values, and the limit "
            f"here is {limit}. Merge its levels."
        )
    known = column.notna().to_numpy()
    levels = pd.Series(MISSING, range(n), object)
    levels[known] = as_text(pd.Index(column[known])).to_numpy()
    return levels.to_numpy()
