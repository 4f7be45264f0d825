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
    factorized = {name: pd.factorize(column) for name, column in columns.items()}
    texts = {name: pd.Series(distinct, dtype="str") for name, (_, distinct) in factorized.items()}
    shown = {name: _orders_shown(text) for name, text in texts.items()}
    in_any = {order for orders in shown.values() for order in orders}
    has_excel_days = any(_counts_excel_days(text) for text in texts.values())
    dates = {}
    for name, text in texts.items():
        orders = set(shown[name]) or (in_any if written_alike else set())
        _refuse_two_orders(name, shown[name], day_first)
        order = next(iter(orders)) if day_first is None and len(orders) == 1 else day_first
        days = _as_days(name, text, order, has_excel_days)
        if np.isnat(days).any():
            raise _unreadable(name, columns[name], text[np.isnat(days)])
        _refuse_mangled(name, text, days)
        codes, _ = factorized[name]
        dates[name] = np.append(days, np.datetime64("NaT", "D"))[codes]  # An empty cell's code is -1.
    return dates


def _leading_numbers(text: pd.Series) -> pd.DataFrame:
    """Return the two numbers before the year, for the cells that are written so."""
    return text.str.extract(_YEAR_LAST).dropna().astype(int)


def _orders_shown(text: pd.Series) -> dict[bool, str]:
    """Return a cell that must have its day first, under True, and one that must not, under False."""
    numbers = _leading_numbers(text)
    proofs = {True: numbers.index[numbers[0] > 12], False: numbers.index[numbers[1] > 12]}
    return {order: text[rows[0]] for order, rows in proofs.items() if len(rows)}


def _refuse_two_orders(name: str, shown: dict[bool, str], day_first: bool | None) -> None:
    if len(shown) == 2:
        raise InputError(
            f"column {name!r} has its day first in {shown[True]!r}, and second in {shown[False]!r}. "
            "Write every date in one way, such as 2010-03-25."
        )
    if day_first is not None and (not day_first) in shown:
        raise InputError(
            f"column {name!r} has {shown[not day_first]!r}, which does not fit day_first = {str(day_first).lower()}. "
            "Correct the date or the key."
        )


def _counts_excel_days(text: pd.Series) -> bool:
    return bool(_numbers(text).between(*_EXCEL_DAYS).any())


def _numbers(text: pd.Series) -> pd.Series:
    return pd.to_numeric(text.str.replace(",", "."), errors="coerce")


def _as_days(name: str, text: pd.Series, day_first: bool | None, has_excel_days: bool) -> np.ndarray:
    """Convert distinct cells. One that is no whole date gives NaT."""
    is_iso = text.str.match(_ISO).to_numpy()
    days = np.array(pd.to_datetime(text.str[:10].where(is_iso), format="%Y-%m-%d", errors="coerce"), DAY)
    numbers = _numbers(text).to_numpy(float)
    is_count = numbers < _EXCEL_DAYS[1]
    is_year = (numbers >= 1900) & (numbers < 2100)
    if has_excel_days:
        is_day = is_count & (numbers >= 1) & ~is_year
        # Excel takes 1900 for a leap year, so its first days are one later than their count.
        days[is_day] = _EXCEL_ZERO + (numbers[is_day] + (numbers[is_day] < 60)).astype(int)
    has_order = text.str.match(_YEAR_LAST).to_numpy()
    if day_first is None:
        leading = _leading_numbers(text)
        unclear = leading.index[leading[0] != leading[1]]
        if len(unclear):
            raise InputError(
                f"column {name!r} has dates such as {text[unclear[0]]!r}, whose day may come first or second. "
                "Say which, with day_first = true or day_first = false."
            )
    reader = parser.parser(_PastCentury())
    for row in np.flatnonzero(~is_iso & ~is_count):
        days[row] = _parse(reader, text[row].removesuffix(".0"), bool(day_first and has_order[row]))
    return days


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
    return np.datetime64(one if one == other and not re.fullmatch(r"\d{1,7}", cell) else "NaT", "D")


def _unreadable(name: str, column: pd.Series, cells: pd.Series) -> InputError:
    whose = column.index[column == cells.iloc[0]][0]
    n_cells = int(column.isin(cells).sum())
    more = f", nor are {n_cells - 1:,} more of its cells" if n_cells > 1 else ""
    return InputError(
        f"column {name!r} has {cells.iloc[0][:40]!r} for {whose!r}, which is not a whole date{more}. Write such "
        "dates as 2010-03-25, or declare the cells with 'missing' or 'replace' in [subjects]."
    )


def _refuse_mangled(name: str, text: pd.Series, days: np.ndarray) -> None:
    """A spreadsheet that expects the other order swaps day and month where it can, and leaves the rest as text."""
    numbers = _leading_numbers(text)
    converted = days[(text.str.match(_ISO) | _numbers(text).notna()).to_numpy()]
    if len(numbers) and (numbers.max(axis=1) > 12).all() and len(converted) >= _FEWEST_MANGLED:
        day_of_month = (converted - converted.astype("datetime64[M]")).astype(int) + 1
        if (day_of_month <= 12).all():
            raise InputError(
                f"column {name!r} has text such as {text[numbers.index[0]]!r} wherever the day is above 12, and dates "
                "elsewhere. A spreadsheet has probably swapped their day and month. Use the original file."
            )
