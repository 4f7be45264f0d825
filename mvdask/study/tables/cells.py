"""Turn a table's cells into numbers or clean text."""

import contextlib
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mvdask.errors import InputError
from mvdask.study.spec.records import Cell

Column: TypeAlias = pa.Array | pa.ChunkedArray

BLANKS = ["", ".", "na", "n/a", "nan", "-nan", "null", "#n/a", "<na>"]
NOTHING = pa.scalar(None, pa.string())
ANY_VALUE = "*"
PROBE_CELLS = 2**12
SMALL_CELLS = 2**16
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_WITH_COMMA = r"^[+-]?\d[\d. \x{a0}\x{202f}']*,[\d,.]*\d([eE][+-]?\d+)?$"
_THOUSANDS_OR_DECIMAL = r"^[+-]?[1-9]\d{0,2}(,\d{3})+$"
_THOUSANDS_OR_POINT = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"
_GROUPED = {
    ".": r"^[+-]?[1-9]\d{0,2}([, \x{a0}\x{202f}']\d{3})+(\.\d*)?$",
    ",": r"^[+-]?[1-9]\d{0,2}([. \x{a0}\x{202f}']\d{3})+(,\d*)?$",
}


def unchunked(column: Column) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    # Combining would copy even a single chunk.
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def as_text(column: Column) -> pa.Array:
    """Return cells as text without surrounding spaces, null where empty."""
    try:
        text = pc.utf8_trim_whitespace(unchunked(column).cast(pa.string()))
    except pa.ArrowException:
        raise InputError(f"a column holds {column.type}, not numbers or text. Leave it out with 'drop'.") from None
    if pc.all(pc.string_is_ascii(text)).as_py() is False:
        text = pa.array([cell and tidy(cell) for cell in text.to_pylist()], pa.string())
    return pc.if_else(pc.equal(text, ""), NOTHING, text)


def as_one_text(columns: list[Column]) -> pa.Array:
    """Return cells as text, column after column."""
    return as_text(
        pa.concat_arrays([unchunked(part) if part.type == pa.string() else as_text(part) for part in columns])
    )


def as_floats(column: Column) -> pa.Array:
    """Convert cells that are all plain numbers or blanks, as most are. Any other raises `ArrowInvalid`."""
    whole = unchunked(column)
    # A failed cast is slow, so the first cells say whether it is worth trying.
    with contextlib.suppress(pa.ArrowInvalid):
        whole[: min(PROBE_CELLS, len(whole) // 16)].cast(pa.float64(), safe=False)
        return whole.cast(pa.float64(), safe=False)
    return without_blanks(whole).cast(pa.float64(), safe=False)


def tidy(text: str) -> str:
    """Return text without surrounding spaces, and with accents composed, which macOS stores apart."""
    return unicodedata.normalize("NFC", text.strip())


def without_blanks(text: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(BLANKS)), NOTHING, text)


def is_numeric(column: Column) -> bool:
    return pa.types.is_floating(column.type) or pa.types.is_integer(column.type)


def spellings(value: Cell) -> list[str]:
    """List the ways in which a table may write a value from the study file."""
    if isinstance(value, bool):
        return [str(value).lower(), str(value), str(value).upper()]
    text = tidy(str(value))
    whole = text.removesuffix(".0")
    return [whole, f"{whole}.0"] if whole.removeprefix("-").isdecimal() else [text]


def is_one_of(text: pa.Array, values: Iterable[Cell]) -> pa.Array:
    return pc.is_in(text, pa.array([form for value in values for form in spellings(value)], pa.string()))


def meets(column: Column, values: Iterable[Cell]) -> np.ndarray:
    """Test cells against the values of `where`, in which "" is any empty cell, and "*" any other."""
    text = as_text(column)
    is_filled = to_numpy(without_blanks(text).is_valid())
    return to_numpy(is_one_of(text, values)) | np.where(is_filled, ANY_VALUE in values, "" in values)


def recoded(column: Column, missing: list[Cell], replace: dict[str, Cell], decimal: str | None) -> pa.Array:
    """Return cells as text, with declared missing-value codes made null and declared replacements made."""
    text = as_text(column)
    result = text
    if is_numeric(column) and decimal == ",":
        result = pc.replace_substring(text, ".", ",")
    for old, new in replace.items():
        written = str(new).replace(".", decimal or ".") if isinstance(new, float) else spellings(new)[0]
        result = pc.if_else(is_one_of(text, [old]), written, result)
    return pc.if_else(is_one_of(text, missing), NOTHING, result) if missing else result


class Parsed(NamedTuple):
    values: np.ndarray  # NaN where a cell is empty. It may be read-only.
    is_text: np.ndarray  # Whether a cell holds anything but a finite number or a blank.


@dataclass
class _Marks:
    """Which columns have numbers with a comma or a point, and in which that cannot separate thousands."""

    comma: np.ndarray
    sure_comma: np.ndarray
    point: np.ndarray
    sure_point: np.ndarray


@dataclass
class Numbers:
    """Reads the numbers of one table's columns, batch by batch.

    Unless `decimal` is declared, a comma is read as the decimal mark, and so is a point. `check` then refuses the
    table if that was a guess: when a column has both, or when either mark could as well separate thousands.
    """

    decimal: str | None
    n_columns: int = 1
    comma_cell: str | None = None
    _marks: _Marks = field(init=False)

    def __post_init__(self) -> None:
        self._marks = _Marks(*np.zeros((4, self.n_columns), bool))

    def read(self, columns: list[Column], first: int = 0) -> Parsed:
        """Parse columns of equal length, from the table's column `first` on, into arrays of shape (rows, columns)."""
        shape = (len(columns), len(columns[0]))
        values = np.empty(shape)
        is_text = np.zeros(shape, bool)
        to_parse = {}
        for j, column in enumerate(columns):
            if is_numeric(column):
                values[j] = _floats(column)
            else:
                to_parse[j] = unchunked(column) if column.type == pa.string() else as_text(column)
        if to_parse:
            # As one long array, a wide table costs few calls.
            places = np.array(list(to_parse))
            owners = np.broadcast_to(first + places[:, None], (len(places), shape[1]))
            values[places], is_text[places] = self._parse(pa.concat_arrays(list(to_parse.values())), owners)
        return Parsed(values.T, (is_text | np.isinf(values)).T)

    def read_rows(self, flat: pa.Array, n_rows: int) -> Parsed:
        """Parse the cells of every column, which lie row after row."""
        owners = np.broadcast_to(np.arange(self.n_columns), (n_rows, self.n_columns))
        if is_numeric(flat):
            values = _floats(flat).reshape(owners.shape)
            return Parsed(values, np.isinf(values))
        values, is_text = self._parse(flat, owners)
        return Parsed(values, is_text | np.isinf(values))

    def _parse(self, text: pa.Array, owners: np.ndarray) -> Parsed:
        """Parse cells into the shape of `owners`, which gives each one's column."""
        if self.decimal != ",":
            with contextlib.suppress(pa.ArrowInvalid):
                values = to_numpy(as_floats(text)).reshape(owners.shape)
                self._note_points(text, owners, in_full=len(text) <= SMALL_CELLS or len(owners) == 1)
                return Parsed(values, np.zeros(owners.shape, bool))
        text = pc.replace_substring(pc.utf8_trim_whitespace(text), "\N{MINUS SIGN}", "-")
        text = without_blanks(text)
        plain = self._with_points(text, owners)
        for word, number in (("true", "1"), ("false", "0")):
            plain = pc.if_else(pc.equal(pc.ascii_lower(text), word), number, plain)
        values = _floats(pc.if_else(pc.match_substring_regex(plain, _NUMBER), plain, NOTHING))
        is_text = np.isnan(values) & to_numpy(text.is_valid())
        return Parsed(values.reshape(owners.shape), is_text.reshape(owners.shape))

    def _note_points(self, text: pa.Array, owners: np.ndarray, in_full: bool) -> None:
        """Note the columns with points. Only `in_full` is it asked whether those could separate thousands."""
        if self.decimal is not None or (not in_full and self._marks.point.all()):
            return
        has_point = _flags(pc.and_(pc.match_substring(text, "."), pc.not_equal(text, ".")), owners)
        if in_full:
            is_plain = _flags(pc.match_substring_regex(text, _NUMBER), owners)
            has_point &= is_plain | _flags(pc.match_substring_regex(text, _WITH_COMMA), owners)
            is_unclear = _flags(pc.match_substring_regex(text, _THOUSANDS_OR_POINT), owners)
            self._marks.sure_point[owners[has_point & is_plain & ~is_unclear]] = True
        self._marks.point[owners[has_point]] = True

    def _with_points(self, text: pa.Array, owners: np.ndarray) -> pa.Array:
        """Rewrite numbers with a decimal point and no marks between thousands."""
        if self.decimal is None:
            self._note_points(text, owners, in_full=True)
            has_comma = _flags(pc.match_substring_regex(text, _WITH_COMMA), owners)
            if has_comma.any():
                self.comma_cell = self.comma_cell or text[int(has_comma.argmax())].as_py()
                is_unclear = _flags(pc.match_substring_regex(text, _THOUSANDS_OR_DECIMAL), owners)
                self._marks.comma[owners[has_comma]] = True
                self._marks.sure_comma[owners[has_comma & ~is_unclear]] = True
            return pc.replace_substring(self._ungrouped(text, ",", keep=r".,"), ",", ".")
        text = self._ungrouped(text, self.decimal, keep=self.decimal)
        if self.decimal == ".":
            return text
        return pc.if_else(pc.match_substring(text, "."), NOTHING, pc.replace_substring(text, ",", "."))

    @staticmethod
    def _ungrouped(text: pa.Array, decimal: str, keep: str) -> pa.Array:
        grouped = pc.match_substring_regex(text, _GROUPED[decimal])
        if not any_of(grouped):
            return text
        return pc.if_else(grouped, pc.replace_substring_regex(text, rf"[^\d{keep}+-]", ""), text)

    @property
    def is_in_doubt(self) -> bool:
        marks = self._marks
        if self.comma_cell is None:
            return False
        if not marks.point.any():
            return not marks.sure_comma.any()
        # Where the columns differ, each must show its own mark.
        is_unclear = (marks.comma != marks.sure_comma) | (marks.point != marks.sure_point)
        return bool((is_unclear | (marks.comma & marks.point)).any())

    def check(self, url: str) -> None:
        """Refuse a table whose decimal mark was a guess, once every batch is read."""
        if self.is_in_doubt:
            doubt = (
                "and numbers with points too" if self._marks.point.any() else "where the comma may separate thousands"
            )
            raise InputError(
                f"{url} has numbers such as {self.comma_cell!r}, {doubt}. "
                'Name its decimal mark, with decimal = "," or decimal = ".".'
            )


def _flags(flags: pa.Array, owners: np.ndarray) -> np.ndarray:
    return to_numpy(flags.fill_null(False)).reshape(owners.shape)


def _floats(column: Column) -> np.ndarray:
    return to_numpy(unchunked(column).cast(pa.float64(), safe=False))


def to_numpy(array: pa.Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)


def any_of(flags: pa.Array) -> bool:
    return bool(pc.any(flags).as_py())
