"""Write tables that people open in a spreadsheet."""

import os
import re

import pandas as pd

from mvdask.runtime import files

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+\.?\d*")


def write_table(frame: pd.DataFrame | pd.Series, url: str | os.PathLike[str]) -> None:
    """Write a CSV file, with the index. Text that a spreadsheet would run as a formula gains a leading `'`."""
    safe = pd.DataFrame(frame).copy()
    for place, (_, column) in enumerate(list(safe.items())):
        if not pd.api.types.is_numeric_dtype(column):
            safe.isetitem(place, column.astype(object).map(_as_plain_text))
    safe.index = _plain_labels(safe.index)
    safe.columns = _plain_labels(safe.columns)
    # With CRLF as the line end, a cell that holds either character is quoted, and so stays one cell.
    files.write_bytes(files.locate(url), safe.to_csv(lineterminator="\r\n").encode())


def _plain_labels(labels: pd.Index) -> pd.Index:
    names = [_as_plain_text(name) for name in labels.names]
    if isinstance(labels, pd.MultiIndex):
        return pd.MultiIndex.from_tuples([tuple(map(_as_plain_text, label)) for label in labels], names=names)
    return (labels if labels.dtype.kind in "iufb" else labels.map(_as_plain_text)).set_names(names)


def _as_plain_text(value: object) -> object:
    risky = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if risky else value
