"""Turn a table's cells into numbers or clean text."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mvdask.errors import InputError
from mvdask.study.spec.records import Cell

Column: TypeAlias = pa.Array | pa.ChunkedArray

BLANKS = ["", ".", "na", "n/a", "nan", "-nan", "null", "#n/a", "<na>"]
NOTHING = pa.scalar(None, pa.string())
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_WITH_COMMA = r"^[+-]?\d[\d. \x{a0}\x{202f}']*,[\d,.]*\d([eE][+-]?\d+)?$"
_THOUSANDS_OR_DECIMAL = r"^[+-]?[1-9]\d{0,2}(,\d{3})+$"
_GROUPED = {
    ".": r"^[+-]?[1-9]\d{0,2}([, \x{a0}\x{202f}']\d{3})+(\.\d*)?$",
    ",": r"^[+-]?[1-9]\d{0,2}([. \x{a0}\x{202f}']\d{3})+(,\d*)?$",
}


def _whole(column: Column) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    # Combining would copy even a single chunk.
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def as_text(column: Column) -> pa.Array:
    """Return cells as text without surrounding spaces, null where empty."""
    try:
        text = pc.utf8_trim_whitespace(_whole(column).cast(pa.string()))
    except pa.ArrowException:
        raise InputError(f"a column holds {column.type}, not numbers or text. Leave it out with 'drop'.") from None
    if pc.all(pc.string_is_ascii(text)).as_py() is False:
        text = pa.array([cell and tidy(cell) for cell in text.to_pylist()], pa.string())
    return pc.if_else(pc.equal(text, ""), NOTHING, text)


def as_one_text(table: pa.Table) -> pa.Array:
    """Return a table's cells as text, column after column."""
    columns = [_whole(column) if column.type == pa.string() else as_text(column) for column in table.columns]
    return as_text(pa.concat_arrays(columns))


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
    values: np.ndarray  # NaN where a cell is empty.
    is_text: np.ndarray  # Whether a cell holds anything but a finite number or a blank.


@dataclass
class Numbers:
    """Reads the numbers of one table, batch by batch.

    Unless `decimal` is declared, a comma is read as the decimal mark. `check` then refuses the table if that
    was a guess: when it also has decimal points, or when every comma could as well separate thousands.
    """

    decimal: str | None
    comma_cell: str | None = None
    sure_of_comma: bool = False
    has_points: bool = False

    def read(self, columns: list[Column]) -> Parsed:
        """Parse columns of equal length into arrays of shape (rows, columns)."""
        shape = (len(columns), len(columns[0]))
        values = np.empty(shape)
        is_text = np.zeros(shape, bool)
        to_parse = {}
        for j, column in enumerate(columns):
            if is_numeric(column):
                values[j] = _floats(column)
            else:
                to_parse[j] = _whole(column) if column.type == pa.string() else as_text(column)
        if to_parse:
            # As one long array, a wide table costs few calls.
            parsed = self._parse(pa.concat_arrays(list(to_parse.values())))
            values[list(to_parse)] = parsed.values.reshape(len(to_parse), -1)
            is_text[list(to_parse)] = parsed.is_text.reshape(len(to_parse), -1)
        return Parsed(values.T, (is_text | np.isinf(values)).T)

    def _parse(self, text: pa.Array) -> Parsed:
        if self.decimal != ",":
            # Arrow's own cast is fast, and takes most tables as they are or once their blanks are gone.
            for prepare in (_whole, without_blanks):
                try:
                    values = _floats(prepare(text))
                except pa.ArrowInvalid:
                    continue
                self.has_points = self.has_points or any_of(pc.match_substring_regex(text, r"\.\d"))
                return Parsed(values, np.zeros(len(text), bool))
        text = without_blanks(pc.replace_substring(pc.utf8_trim_whitespace(text), "\N{MINUS SIGN}", "-"))
        plain = self._with_points(text)
        for word, number in (("true", "1"), ("false", "0")):
            plain = pc.if_else(pc.equal(pc.ascii_lower(text), word), number, plain)
        values = _floats(pc.if_else(pc.match_substring_regex(plain, _NUMBER), plain, NOTHING))
        return Parsed(values, np.isnan(values) & to_numpy(text.is_valid()))

    def _with_points(self, text: pa.Array) -> pa.Array:
        """Rewrite numbers with a decimal point and no marks between thousands."""
        if self.decimal is None:
            commas = text.filter(pc.match_substring_regex(text, _WITH_COMMA))
            numbers = pa.concat_arrays([commas, text.filter(pc.match_substring_regex(text, _NUMBER))])
            self.has_points |= any_of(pc.match_substring(numbers, "."))
            if len(commas):
                self.comma_cell = self.comma_cell or commas[0].as_py()
                self.sure_of_comma |= any_of(pc.invert(pc.match_substring_regex(commas, _THOUSANDS_OR_DECIMAL)))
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
        return self.comma_cell is not None and (self.has_points or not self.sure_of_comma)

    def check(self, url: str) -> None:
        """Refuse a table whose decimal mark was a guess, once every batch is read."""
        if self.is_in_doubt:
            doubt = "and numbers with points too" if self.has_points else "where the comma may separate thousands"
            raise InputError(
                f"{url} has numbers such as {self.comma_cell!r}, {doubt}. "
                'Name its decimal mark, with decimal = "," or decimal = ".".'
            )


def _floats(column: Column) -> np.ndarray:
    return to_numpy(_whole(column).cast(pa.float64(), safe=False))


def to_numpy(array: pa.Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)


def any_of(flags: pa.Array) -> bool:
    return bool(pc.any(flags).as_py())
