"""One subject's vector or connectivity matrix, from a text or `.npy` file."""

import contextlib
import csv
import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO

import numpy as np
import pyarrow as pa

from mvdask.errors import InputError, some
from mvdask.study import sources
from mvdask.study.images.formats import FirstLine, Grid, Image, check_size, read_whole
from mvdask.study.tables.cells import BLANKS, Numbers, tidy
from mvdask.study.tables.header import TextRows

TITLE_ROWS = 5
_WHOLE_NUMBER = re.compile(r"-?\d+")
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\.?\d[\d.,\s']*(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE)


@dataclass(frozen=True)
class _Array:
    """The numbers in a file, and the names along their top and their side."""

    shape: tuple[int, ...]
    load: Callable[[], np.ndarray]
    top: list[str] = field(default_factory=list)
    side: list[str] = field(default_factory=list)
    first_line: FirstLine = FirstLine.PLAIN


def read_vector(url: str, file: IO[bytes], header: bool | None = None) -> Image:
    """Read one row or column. With `header`, a first line that looks like a number is a header all the same."""
    array = _open_array(url, file, header)
    if sum(side > 1 for side in array.shape) > 1:
        raise InputError(f"{url} has the shape {array.shape}, not one row or column. For a square one, use 'matrices'.")
    count = math.prod(array.shape)
    names = next((names for names in (array.top, array.side) if len(names) == count), [])
    if len(set(names)) < len(names):
        twice = [name for name in dict.fromkeys(names) if names.count(name) > 1]
        raise InputError(f"{url} uses the names {some(twice)} twice. Rename them.")
    grid = Grid("vector", (count,), None, json.dumps(names) if names else "")
    return Image(grid, 1, lambda _: iter([array.load().ravel()]), first_line=array.first_line)


def read_matrix(url: str, file: IO[bytes]) -> Image:
    """Read what lies above the diagonal of a symmetric matrix."""
    array = _open_array(url, file, None)
    shape = array.shape
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] < 2:
        raise InputError(f"{url} has the shape {shape}, not a square matrix. For a row of values, use 'vectors'.")

    def read(_: list[int]) -> Iterator[np.ndarray]:
        matrix = array.load()
        rows, columns = np.triu_indices(shape[0], 1)
        upper = matrix[rows, columns]
        lower = matrix[columns, rows]
        if np.nan_to_num(lower).any() and not np.allclose(upper, lower, 1e-3, 1e-6, equal_nan=True):
            raise InputError(
                f"{url} is not symmetric, so its upper triangle would lose values. "
                "Save it as one row, and use 'vectors'."
            )
        yield upper

    nodes = array.top or array.side or _counting(1, shape[0])
    return Image(Grid("matrix", (math.comb(shape[0], 2),), None, json.dumps(nodes)), 1, read)


def feature_names(grid: Grid) -> list[str]:
    """Name a vector's values, or a matrix's pairs of nodes. Those without names are numbered from 1."""
    names = json.loads(grid.details) if grid.details else _counting(1, grid.shape[0])
    if grid.format == "vector":
        return names
    return [f"{first}_{second}" for i, first in enumerate(names) for second in names[i + 1 :]]


def without_first(grid: Grid) -> Grid:
    """Return the grid that a vector has once its first line is taken for a header."""
    names = json.dumps(feature_names(grid)[1:]) if grid.details else ""
    return Grid("vector", (grid.shape[0] - 1,), None, names)


def _counting(start: int, count: int) -> list[str]:
    return [str(i) for i in range(start, start + count)]


def _open_array(url: str, file: IO[bytes], header: bool | None) -> _Array:
    if sources.suffix(url) == ".npy":
        return _open_npy(url, file)
    return _from_cells(_split(sources.decoded(read_whole(url, file))), header)


def _open_npy(url: str, file: IO[bytes]) -> _Array:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(file)
    if dtype.kind not in "biuf":
        raise ValueError(f"it holds {dtype}, not real numbers")
    check_size(url, shape or (1,), 1)
    size = math.prod(shape) * dtype.itemsize
    return _Array(shape, lambda: np.frombuffer(file.read(size), dtype).reshape(shape, order="F" if fortran else "C"))


def _split(text: str) -> TextRows:
    """Split lines of numbers between spaces, tabs, semicolons or commas."""
    lines = [line for line in text.splitlines() if line.strip(" \t,;") and not line.startswith("#")]
    if not lines:
        raise ValueError("it is empty")
    separator = next((mark for mark in "\t;," if mark in lines[-1]), " ")
    if separator == "," and re.search(r"\d,\d+ +-?\d", lines[-1]):
        raise ValueError("it has decimal commas")
    if separator == " ":
        lines = [line.strip() for line in lines]
        if " " not in lines[-1]:  # It is one column, whose header may hold anything.
            return [[line.strip('"')] for line in lines]
    rows = _below_titles(list(csv.reader(lines, delimiter=separator, skipinitialspace=True)))
    # In a single row, a last cell that is empty may be a missing value.
    if (len(rows) > 1 or separator == "\t") and all(len(row) > 1 and not row[-1] for row in rows):
        rows = [row[:-1] for row in rows]
    has_names_last = len(rows[-1]) == 2 and _is_number(rows[-1][0]) and not any(_is_number(row[-1]) for row in rows)
    return [row[::-1] for row in rows] if has_names_last else rows


def _below_titles(rows: TextRows) -> TextRows:
    """Drop the lines of a single cell that stand above a header of several names."""
    for place, row in enumerate(rows[:TITLE_ROWS]):
        filled = [cell for cell in row if cell.strip()]
        if len(filled) > 1:
            return rows if place == 0 or any(map(_is_number, filled)) else rows[place:]
    return rows


def _from_cells(rows: TextRows, header: bool | None) -> _Array:
    top: list[str] = []
    side: list[str] = []
    if header or _starts_with_header(rows):
        top = [tidy(name) for name in rows[0]]
        rows = rows[1:]
    if not rows:
        raise ValueError("it has a header and no values")
    has_unnamed_side = bool(top) and (not top[0] or len(top) == len(rows[0]) - 1)
    if len(rows[0]) > 1 and (has_unnamed_side or not _is_number(rows[0][0])):
        side = [tidy(row[0]) for row in rows]
        rows = [row[1:] for row in rows]
        top = top[-len(rows[0]) :]
    if len({len(row) for row in rows}) != 1 or len(top) not in (0, len(rows[0])):
        raise ValueError("its rows differ in length")
    # pandas numbers what has no names from 0, and R from 1.
    if side in (_counting(0, len(rows)), _counting(1, len(rows))):
        side = []
    if not side and len(rows) == 1 and top == _counting(0, len(top)):
        top = []
    first_line = FirstLine.PLAIN
    if header is None and not top and rows[0] == ["0"] and len(rows) > 1:
        is_alone = not any(_WHOLE_NUMBER.fullmatch(row[0]) for row in rows[1:])
        first_line = FirstLine.LONE_ZERO if is_alone else FirstLine.ZERO
    return _Array((len(rows), len(rows[0])), lambda: _numbers(rows), top, side, first_line)


def _starts_with_header(rows: TextRows) -> bool:
    """Tell names, or pandas' column numbers above a row or a square, from values."""
    first = rows[0]
    if (len(first) > 1 and not first[0].strip()) or not _is_number(first[-1]):
        return True
    if len(first) > 1 and len(rows) in (2, len(first) + 1) and first == _counting(0, len(first)):
        return first != ["0", "1"] or len(rows) == 3 or rows[1] != ["1", "0"]  # That one is a matrix of two nodes.
    return False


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
        raise ValueError(f"{flat[is_text.argmax()][:40]!r} is not a number")
    if numbers.is_in_doubt:
        raise ValueError(f"the comma in {numbers.comma_cell!r} may or may not be its decimal mark")
    return values.reshape(len(rows), -1)
