"""Numbers, names and tables as text, for the terminal, notebooks and the report."""

from collections.abc import Iterable
from html import escape

import numpy as np
import pandas as pd

from mvdask.evaluation.metrics import title_of

MOST_NAMED = 6


def number(value: float, sign: str = "") -> str:
    """Three decimals, or none for a large value. `sign` is "+" to show it always."""
    if np.isnan(value):
        return "n/a"
    return f"{value:{sign},.0f}" if abs(value) >= 1000 else f"{value:{sign}z.3f}"


def interval(low: float, high: float, sign: str = "") -> str:
    return "n/a" if np.isnan(low) else f"{number(low, sign)} to {number(high, sign)}"


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """A table of estimates as text."""
    text = pd.DataFrame({"Mean": table["mean"].map(number)})
    text["95% interval"] = list(map(interval, table["low"], table["high"]))
    if table["sd"].notna().any():
        text["SD over repeats"] = table["sd"].map(number)
    return text.rename(index=title_of) if table.index.name == "metric" else text


def summary_html(findings: Iterable[str], table: pd.DataFrame) -> str:
    """A result as a notebook shows it."""
    items = "".join(f"<li>{escape(line)}</li>" for line in findings)
    return f"<div><ul>{items}</ul>{table.to_html(index_names=False)}</div>"


def listed(items: Iterable[object], most: int = MOST_NAMED) -> str:
    """Such as "a, b and c". A long list ends in "and 7 more"."""
    names = [str(item) for item in items]
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"
