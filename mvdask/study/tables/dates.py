"""Read columns of dates, however they are spelt. The order of day and month is never guessed."""

import datetime
import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
from dateutil import parser

from mvdask.errors import InputError

DAY = "datetime64[D]"
UNKNOWN = np.datetime64("1900-01-01")
# UK Biobank's stand-ins for the date of a diagnosis that has none, or an impossible one.
PLACEHOLDERS = np.array([UNKNOWN, "1901-01-01", "1902-02-02", "1903-03-03", "1909-09-09", "2037-07-07"], DAY)
_PLACEHOLDER_LABEL = re.compile(r"date is unknown|code has (no )?event date.*", re.IGNORECASE)
_ISO = r"\d{4}-\d\d-\d\d(?!\d)"
_YEAR_LAST = r"^(\d{1,2})[-/. ]+(\d{1,2})[-/. ]+\d{2,4}\b"
_EXCEL_ZERO = np.datetime64("1899-12-30")
# Excel's days from 1982 to 2099. Stata, SAS and R count from 1960 or 1970, and so stay below these.
_EXCEL_DAYS = (30_000, 73_050)
_YEARS = (1900, 2100)  # Such a number is a year alone, and no day in 1905.
_FEWEST_MANGLED = 5


class _PastCentury(parser.parserinfo):
    """A year of two digits lies in the past."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        if century_specified or year >= 100:
            return year
        this_year = datetime.date.today().year
        return this_year - (this_year - year) % 100


def read_dates(columns: Mapping[str, pd.Series], day_first: bool | None, written_alike: bool) -> dict[str, np.ndarray]:
    """Turn columns of text, indexed by id and with NaN for an empty cell, into days.

    Unless `day_first` is given, each column shows its order by a day above 12. With `written_alike`, as in one file,
    a column that has none follows the others.
    """
    readers = [_DateColumn(name, column) for name, column in columns.items()]
    in_any = {order for reader in readers for order in reader.orders}
    has_excel_days = any(reader.counts.between(*_EXCEL_DAYS).any() for reader in readers)
    dates = {}
    for reader in readers:
        orders = set(reader.orders) or (in_any if written_alike else set())
        order = next(iter(orders)) if day_first is None and len(orders) == 1 else day_first
        dates[reader.name] = reader.read(order, has_excel_days)
    return dates


class _DateColumn:
    """A column's distinct cells, sorted by how they are written.

    Attributes
    ----------
    counts
        The cells that are small numbers, and so may count days.
    orders
        A cell that must have its day first, under True, and one that must not, under False.
    """

    def __init__(self, name: str, column: pd.Series) -> None:
        self.name = name
        self._column = column
        self._codes, distinct = pd.factorize(column)
        self._text = pd.Series(distinct, dtype="str")
        is_iso = self._text.str.match(_ISO)
        self._iso = self._text[is_iso]
        others = self._text[~is_iso]
        numbers = pd.to_numeric(others.str.replace(",", "."), errors="coerce")
        self.counts = numbers[numbers < _EXCEL_DAYS[1]]
        self._written = others.drop(self.counts.index)
        # The two numbers before the year, for the cells that are written so.
        self._leading = self._written.str.extract(_YEAR_LAST).dropna().astype(int)
        proofs = {True: self._leading.index[self._leading[0] > 12], False: self._leading.index[self._leading[1] > 12]}
        self.orders = {order: self._text[rows[0]] for order, rows in proofs.items() if len(rows)}

    def read(self, day_first: bool | None, has_excel_days: bool) -> np.ndarray:
        """Return each subject's day, or NaT for an empty cell."""
        self._check_order(day_first)
        days = np.full(len(self._text), "NaT", DAY)
        days[self._iso.index] = pd.to_datetime(self._iso.str[:10], format="%Y-%m-%d", errors="coerce")
        if has_excel_days:
            counts = self.counts[(self.counts >= 1) & ~self.counts.between(*_YEARS)]
            # Excel takes 1900 for a leap year, so its first days are one later than their count.
            days[counts.index] = _EXCEL_ZERO + (counts + (counts < 60)).to_numpy(int)
        reader = parser.parser(_PastCentury())
        for row, cell in self._written.items():
            days[row] = _parse(reader, cell.removesuffix(".0"), bool(day_first) and row in self._leading.index)
        self._refuse_unread(self._text[np.isnat(days)])
        self._refuse_mangled(days[self._iso.index.union(self.counts.index)])
        return np.append(days, np.datetime64("NaT", "D"))[self._codes]  # An empty cell's code is -1.

    def _check_order(self, day_first: bool | None) -> None:
        if len(self.orders) == 2:
            raise InputError(
                f"column {self.name!r} has its day first in {self.orders[True]!r}, and second in "
                f"{self.orders[False]!r}. Write every date in one way, such as 2010-03-25."
            )
        unclear = self._text[self._leading.index[self._leading[0] != self._leading[1]]]
        if day_first is None and len(unclear):
            raise InputError(
                f"column {self.name!r} has dates such as {unclear.iloc[0]!r}, whose day may come first or second. "
                "Say which, with day_first = true or day_first = false."
            )
        if day_first is not None and (not day_first) in self.orders:
            raise InputError(
                f"column {self.name!r} has {self.orders[not day_first]!r}, which does not fit "
                f"day_first = {str(day_first).lower()}. Correct the date or the key."
            )

    def _refuse_unread(self, cells: pd.Series) -> None:
        if cells.empty:
            return
        faulty = self._column[self._column.isin(cells)]
        more = f", nor are {len(faulty) - 1:,} more of its cells" if len(faulty) > 1 else ""
        raise InputError(
            f"column {self.name!r} has {faulty.iloc[0][:40]!r} for {faulty.index[0]!r}, which is not a whole "
            f"date{more}. Write such dates as 2010-03-25, or declare the cells with 'missing' or 'replace' in "
            "[subjects]."
        )

    def _refuse_mangled(self, converted: np.ndarray) -> None:
        """A spreadsheet that expects the other order swaps day and month where it can, and leaves the rest as text."""
        if self._leading.empty or (self._leading.max(axis=1) <= 12).any() or len(converted) < _FEWEST_MANGLED:
            return
        days_of_month = (converted - converted.astype("datetime64[M]")).astype(int) + 1
        if (days_of_month <= 12).all():
            raise InputError(
                f"column {self.name!r} has text such as {self._text[self._leading.index[0]]!r} wherever the day is "
                "above 12, and dates elsewhere. A spreadsheet has probably swapped their day and month. "
                "Use the original file."
            )


def _parse(reader: parser.parser, cell: str, day_first: bool) -> np.datetime64:
    if _PLACEHOLDER_LABEL.fullmatch(cell):
        return UNKNOWN
    cell = re.sub(r"(?<=[A-Za-z]{3}\d{4}):", " ", cell)  # SAS joins the time to the date with a colon.
    # What a cell leaves out comes from the default, so two defaults tell whether it is whole.
    defaults = (datetime.datetime(1804, 1, 1), datetime.datetime(1808, 3, 3))
    try:
        one, other = (reader.parse(cell, default, ignoretz=True, dayfirst=day_first).date() for default in defaults)
    except (ValueError, OverflowError):
        return np.datetime64("NaT", "D")
    is_whole = one == other and not re.fullmatch(r"\d{1,7}", cell)  # Six digits could be in any order.
    return np.datetime64(one if is_whole else "NaT", "D")
