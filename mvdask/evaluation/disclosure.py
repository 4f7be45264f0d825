"""Keep counts of one to four subjects out of what is shared: summaries, the report and its files."""

import numpy as np
import pandas as pd

SMALLEST_SHOWN = 5
MERGED = "(small levels, merged)"


def is_small(counts: np.ndarray | pd.Series | pd.DataFrame | float) -> np.ndarray:
    """Zero is a count of no one, and may be shown."""
    values = np.asarray(counts)
    return (values > 0) & (values < SMALLEST_SHOWN)


def part_of(count: float, total: int) -> str:
    """A count whose total is known, so that neither it nor the rest may be small."""
    if is_small(count):
        return f"<{SMALLEST_SHOWN}"
    return f">{total - SMALLEST_SHOWN:,}" if is_small(total - count) else f"{count:,.0f}"


def masked(counts: pd.Series, total: int) -> pd.Series:
    """`counts`, with NaN wherever `part_of` gives only a bound."""
    return counts.mask(is_small(counts) | is_small(total - counts))


def levels_to_merge(counts: pd.DataFrame) -> pd.Index:
    """The rows of (levels, classes) to show as one, so that no small cell is left.

    A blanked cell could be worked out from the totals. So the smallest other levels join, until the sum is safe.
    """
    merged = np.asarray(is_small(counts).any(axis=1))
    for row in np.argsort(counts.sum(axis=1).to_numpy(), kind="stable"):
        lacking = is_small(counts[merged].sum())
        if (counts.iloc[row].to_numpy()[lacking] > 0).any():
            merged[row] = True
    return counts.index[merged]


def merged_bins(counts: np.ndarray) -> np.ndarray:
    """For each row of (ordered bins, classes), its new bin, once neighbours are merged until no cell is small."""
    new_bin = np.zeros(len(counts), int)
    start = 0
    for row in range(len(counts) - 1):
        closes = not (is_small(counts[start : row + 1].sum(axis=0)) | is_small(counts[row + 1 :].sum(axis=0))).any()
        new_bin[row + 1] = new_bin[row] + closes
        if closes:
            start = row + 1
    return new_bin


def rounded(counts: pd.DataFrame) -> pd.DataFrame:
    """A table whose margins are known. If any cell is small, all are rounded, and those under five become NaN."""
    if not is_small(counts).any():
        return counts
    return ((counts / SMALLEST_SHOWN).round() * SMALLEST_SHOWN).where(counts >= SMALLEST_SHOWN)
