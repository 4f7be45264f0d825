"""The subject variables that results are broken down by, as a few named levels each."""

import numpy as np
import pandas as pd

from mvdask.errors import InputError
from mvdask.models.analysis import Analysis
from mvdask.models.codes import acting_like_codes, named_codes_as_levels
from mvdask.models.encoding import MOST_LEVELS, label
from mvdask.models.matching import PerSubject, subject_table, vector

MOST_VALUES = 30  # A quantity with more values than this is cut into quartiles.
MISSING = "(missing)"


def breakdown_variables(analysis: Analysis, by: PerSubject | None) -> pd.DataFrame:
    """The variables of `by`, as text, for a prepared analysis."""
    n = len(analysis.y)
    table = subject_table(analysis.data, by, "by")
    if table is None:
        return pd.DataFrame(index=pd.RangeIndex(n))
    table = named_codes_as_levels(table, analysis.data)
    many_valued = table.select_dtypes("number").loc[:, lambda numbers: numbers.nunique() > MOST_VALUES]
    for name in many_valued.columns.drop(acting_like_codes(many_valued, analysis)):
        table[name] = _quartiles(table[name])
    for name, count in table.nunique().items():
        if count > _limit(n):
            raise InputError(
                f"Cannot break the results down by {name!r}: it has {count:,} values, and the limit "
                f"here is {_limit(n)}. Merge its levels."
            )
    return pd.DataFrame({str(name): _labels(column) for name, column in table.items()})


def described_variables(analysis: Analysis, by: PerSubject | None) -> pd.DataFrame:
    """The covariates, confounds and variables of `by`: each as numbers, or as text with None for a gap."""
    columns = {}
    broken_down = subject_table(analysis.data, by, "by")
    for table in (*([] if broken_down is None else [broken_down]), *analysis.adjusted_for.values()):
        for name, column in named_codes_as_levels(table, analysis.data).items():
            if pd.api.types.is_any_real_numeric_dtype(column):
                columns[str(name)] = column.to_numpy(float, na_value=np.nan)
            elif column.nunique() <= _limit(len(column)):
                columns[str(name)] = _labels(column, missing=None)
    return pd.DataFrame(columns, pd.RangeIndex(len(analysis.y)))


def left_out_variable(analysis: Analysis, leave_out: PerSubject | None) -> dict[str, np.ndarray]:
    """The variable that is left out, as text, unless it has too many values to list."""
    if leave_out is None:
        return {}
    sites = vector(analysis.data, leave_out, "leave_out")
    levels = as_levels(sites)
    return {} if levels is None else {str(sites.name): levels}


def as_levels(column: pd.Series) -> np.ndarray | None:
    """The values as text, unless they are too many to list."""
    return _labels(column) if column.nunique() <= _limit(len(column)) else None


def _limit(n: int) -> int:
    """Low enough that subject ids can never become levels, and so reach a report."""
    return min(MOST_LEVELS, n // 4)


def _quartiles(column: pd.Series) -> pd.Series:
    """The names leave out the least and the greatest value, each of which is one person's."""
    quartile, edges = pd.qcut(column, 4, labels=False, retbins=True, duplicates="drop")
    cuts = [f"{edge:.4g}" for edge in edges[1:-1]]
    if not cuts:
        return quartile.map({0: "all"})
    spans = [f"up to {cuts[0]}", *(f"{low} to {high}" for low, high in zip(cuts, cuts[1:])), f"over {cuts[-1]}"]
    return quartile.map({place: f"Q{place + 1}: {span}" for place, span in enumerate(spans)})


def _labels(column: pd.Series, missing: str | None = MISSING) -> np.ndarray:
    codes, values = pd.factorize(column)
    return np.array([*map(label, values), missing], object)[codes]
