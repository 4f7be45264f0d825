"""The numbers in one subject's text file, and the names along their top and their side."""

import contextlib
import csv
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from mvdask.errors import InputError, some
from mvdask.study.images.formats import FirstLine
from mvdask.study.sources import LayoutError
from mvdask.study.spec.records import ArrayOptions
from mvdask.study.tables.cells import BLANKS, Numbers, tidy
from mvdask.study.tables.delimited import find_separator, shortened
from mvdask.study.tables.header import TextRows

TITLE_ROWS = 5
SAMPLE_LINES = 8
SAMPLE_CELLS = 64
FEWEST_LABELS = 3
USUAL_VALUE = "relative_abundance"  # MetaPhlAn's column.
_WHOLE_NUMBER = re.compile(r"-?\d+")
_PLAIN_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\.?\d[\d.,\s']*(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE)


@dataclass(frozen=True)
class Array:
    """The numbers in a file, and the names along their top and their side."""

    shape: tuple[int, ...]
    load: Callable[[], np.ndarray]
    top: list[str] = field(default_factory=list)
    side: list[str] = field(default_factory=list)
    first_line: FirstLine = FirstLine.PLAIN


def counting(start: int, count: int) -> list[str]:
    return [str(i) for i in range(start, start + count)]


def text_table(url: str, text: str, options: ArrayOptions) -> Array:
    """Read a vector or a time series."""
    rows, comment = _split(url, text)
    rows = [row for row in rows if len(row) == 1 or "".join(row).strip()]
    if options.value or USUAL_VALUE in comment:
        return _named_column(url, rows, comment, options)
    # In a single row, a last cell that is empty may be a missing value.
    if (len(rows) > 1 or "\t" in text) and all(len(row) > 1 and not row[-1] for row in rows):
        rows = [row[:-1] for row in rows]
    if len(rows[-1]) == 2 and _is_number(rows[-1][0]) and not any(_is_number(row[-1]) for row in rows):
        rows = [row[::-1] for row in rows]
    return _from_cells(rows, options.header)


def text_matrix(url: str, text: str) -> Array:
    """Read a matrix, whose being square tells empty rows and columns from stray separators."""
    rows, _ = _split(url, text)
    while not "".join(rows[0]).strip() and len(rows) > len(rows[0]):
        rows = rows[1:]
    top: list[str] = []
    side: list[str] = []
    if _names_nodes(rows):
        top = [tidy(name) for name in rows[0]]
        rows = rows[1:]
        while not top[-1]:
            top.pop()
    if not rows:
        raise LayoutError("it has a header and no values")
    first_cells = [tidy(row[0]) for row in rows if "".join(row).strip()]
    if _are_node_names(first_cells, top, rows):
        side = first_cells
        rows = [row[1:] for row in rows if "".join(row).strip()]
        top = top[-len(side) :]
    rows = _squared(rows, len(top or side))
    if top and side and top != side and sorted(top) == sorted(side):
        rows = [rows[side.index(name)] for name in top]
    return Array((len(rows), len(rows[0])), lambda: _numbers(rows), top, side)


def _names_nodes(rows: TextRows) -> bool:
    """Tell a first row of names, or of the nodes' numbers, from one of values."""
    corner, *others = (cell.strip() for cell in rows[0])
    names = [name for name in others if name]
    if not all(map(_is_number, names)):
        return True
    if not names or not all(map(_WHOLE_NUMBER.fullmatch, names)) or len(set(names)) < len(names):
        return False
    n_filled = sum(bool("".join(row).strip()) for row in rows)
    if corner and _is_number(corner):
        return n_filled == len(names) + 2
    if names != [row[0].strip() for row in rows[1:n_filled]]:
        return False
    # A matrix of counts with an empty diagonal starts in the same way.
    is_ascending = names == sorted(names, key=int) and (len(names) > 4 or names == counting(int(names[0]), len(names)))
    return bool(corner) or is_ascending or (len(rows[1]) > 1 and bool(rows[1][1].strip()))


def _are_node_names(first_cells: list[str], top: list[str], rows: TextRows) -> bool:
    if not all(map(_is_number, first_cells)):
        return True
    if top and (not top[0] or first_cells == top[-len(first_cells) :]):
        return True
    is_counted = first_cells in (counting(0, len(first_cells)), counting(1, len(first_cells)))
    return is_counted and len(rows[0]) == len(first_cells) + 1


def _squared(rows: TextRows, n_names: int) -> TextRows:
    """Cut off empty margins, and fill out a lower triangle whose rows stop at a constant diagonal."""
    lengths = [len(row) for row in rows]
    if lengths == list(range(1, len(rows) + 1)) and len({row[-1] for row in rows}) == 1:
        return [row + [""] * (len(rows) - len(row)) for row in rows]
    size = n_names or min(len(rows), lengths[0])
    if min(lengths[:size]) < size:
        raise LayoutError("its rows differ in length")
    margins = [*rows[size:], *(row[size:] for row in rows)]
    if not any("".join(margin).strip() for margin in margins):
        return [row[:size] for row in rows[:size]]
    return rows


def _split(url: str, text: str) -> tuple[TextRows, list[str]]:
    """Return the rows of cells, and the cells of the last comment, which some programs use for a header."""
    lines = [line for line in text.splitlines() if line.strip(" ")]
    comments = [line.lstrip("# ") for line in lines if line.startswith("#")]
    lines = [line for line in lines if not line.startswith("#")]
    filled = [line for line in lines if line.strip(" \t,;")]
    if not filled:
        raise LayoutError("it is empty")
    # With every number made alike, one verdict serves all of a view's files.
    sample = shortened([line.strip(" ") + "\n" for line in filled[-SAMPLE_LINES:]], SAMPLE_CELLS)
    separator = find_separator(url, [_PLAIN_NUMBER.sub("1", line) for line in sample])
    if separator not in filled[-1].strip(" "):  # It is one column, whose header may hold anything.
        return [[line.strip().strip('"')] for line in filled], []
    lines = [line.strip() for line in filled] if separator == " " else lines
    rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    comment = next(csv.reader([line.strip() for line in comments[-1:]], delimiter=separator, skipinitialspace=True), [])
    return _below_titles(rows) if len(rows) > 1 else rows, comment


def _below_titles(rows: TextRows) -> TextRows:
    """Drop the lines of a single word or phrase that stand above the table."""
    for place, row in enumerate(rows[:TITLE_ROWS]):
        filled = [cell for cell in row if cell.strip()]
        if len(filled) > 1 or any(map(_is_number, filled)):
            has_title = any("".join(above).strip() for above in rows[:place])
            is_named_value = len(filled) == 2 and not _is_number(filled[0]) and _is_number(filled[1])
            return rows[place:] if has_title and len(filled) > 1 and not is_named_value else rows
    return rows


def _named_column(url: str, rows: TextRows, comment: list[str], options: ArrayOptions) -> Array:
    """Take one column of a profile that has several, with its names from another."""
    value = options.value or USUAL_VALUE
    if value in comment:
        # FreeSurfer starts this line with the word ColHeaders.
        header = comment[1:] if comment[0] == "ColHeaders" else comment
    else:
        header = [tidy(name) for name in rows[0]]
        rows = rows[1:]
    if not rows:
        raise LayoutError("it has a header and no values")

    def column(key: str, name: str) -> list[str]:
        places = [j for j, other in enumerate(header) if other.casefold() == name.casefold()]
        if not places:
            raise InputError(f"{url} has no column {name!r}, which {key!r} names. It has {some(header, 10)}.")
        if min(map(len, rows)) <= places[0]:
            raise LayoutError(f"a row ends before the column {name!r}")
        return [tidy(row[places[0]]) for row in rows]

    values = [[cell] for cell in column("value", value)]
    texts = [
        name for name, cell in zip(header, rows[0]) if not _is_number(cell) and name.casefold() != value.casefold()
    ]
    names = column("name", options.name or (texts or header)[0])
    return Array((len(rows), 1), lambda: _numbers(values), side=names)


def _from_cells(rows: TextRows, header: bool | None) -> Array:
    top: list[str] = []
    side: list[str] = []
    if header or (header is None and _starts_with_numbering(rows)) or _starts_with_header(rows):
        top = [tidy(name) for name in rows[0]]
        rows = rows[1:]
    if not rows:
        raise LayoutError("it has a header and no values")
    has_unnamed_side = bool(top) and (not top[0] or len(top) == len(rows[0]) - 1)
    if len(rows[0]) > 1 and (has_unnamed_side or _starts_with_side(rows)):
        side = [tidy(row[0]) for row in rows]
        rows = [row[1:] for row in rows]
        top = top[-len(rows[0]) :]
    if len({len(row) for row in rows}) != 1 or len(top) not in (0, len(rows[0])):
        raise LayoutError("its rows differ in length")
    # pandas numbers what has no names from 0, and R from 1.
    if side in (counting(0, len(rows)), counting(1, len(rows))):
        side = []
    if not side and len(rows) == 1 and top == counting(0, len(top)):
        top = []
    first_line = FirstLine.PLAIN
    if header is None and not top and rows[0] == ["0"] and len(rows) > 1:
        is_alone = not any(_WHOLE_NUMBER.fullmatch(row[0]) for row in rows[1:])
        first_line = FirstLine.LONE_ZERO if is_alone else FirstLine.ZERO
    return Array((len(rows), len(rows[0])), lambda: _numbers(rows), top, side, first_line)


def _starts_with_header(rows: TextRows) -> bool:
    """Tell names, or pandas' column numbers above a row or a square, from values."""
    first = rows[0]
    if (len(first) > 1 and not first[0].strip()) or not _is_number(first[-1]):
        return True
    if len(first) > 1 and len(rows) in (2, len(first) + 1) and first == counting(0, len(first)):
        return first != ["0", "1"] or len(rows) == 3 or rows[1] != ["1", "0"]  # That one is a matrix of two nodes.
    return False


def _starts_with_numbering(rows: TextRows) -> bool:
    first = rows[0] if _is_number(rows[0][0]) else rows[0][1:]
    return len(rows) > 1 and _are_labels(first, rows[1] + rows[-1])


def _starts_with_side(rows: TextRows) -> bool:
    return not _is_number(rows[0][0]) or _are_labels([row[0] for row in rows], [row[-1] for row in rows])


def _are_labels(cells: list[str], values: list[str]) -> bool:
    """Tell the numbers of regions or of time points from a first row or column of values.

    They count up, or else they are distinct whole numbers where most of the `values` beside them have fractions.
    """
    if len(cells) < FEWEST_LABELS or not all(_is_whole(cell.strip()) for cell in cells):
        return False
    numbers = np.array(cells, float)
    if numbers[0] in (0, 1) and (np.diff(numbers) == 1).all():
        return True
    plain = (value.strip().replace(",", ".") for value in values)
    are_whole = [_is_whole(value) for value in plain if _PLAIN_NUMBER.fullmatch(value)]
    return len(set(numbers)) == len(numbers) and 2 * sum(are_whole) < len(are_whole)


def _is_whole(cell: str) -> bool:
    return bool(_PLAIN_NUMBER.fullmatch(cell)) and float(cell).is_integer()


def _is_number(cell: str) -> bool:
    return cell.strip().lower() in BLANKS or bool(_NUMBER.fullmatch(cell.strip()))


def _numbers(rows: TextRows) -> np.ndarray:
    """Convert the cells. What Python's own syntax does not cover is read as it would be in a table."""
    with contextlib.suppress(ValueError):
        return np.array(rows, float)
    flat = [cell.strip() for row in rows for cell in row]
    numbers = Numbers(decimal=None)
    values, is_text = numbers.read([pa.array(flat)])
    is_text &= ~np.isinf(values)  # A matrix's diagonal may be infinite.
    if is_text.any():
        raise LayoutError(f"{flat[is_text.argmax()][:40]!r} is not a number")
    if numbers.is_in_doubt:
        raise LayoutError(f"the comma in {numbers.comma_cell!r} may or may not be its decimal mark")
    return values.reshape(len(rows), -1)
