"""One subject's vector or connectivity matrix, from a text or `.npy` file."""

import json
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from mvdask.errors import InputError
from mvdask.study import sources
from mvdask.study.cells import BLANKS
from mvdask.study.images import Grid, Image, check_size, read_whole

Loaded = tuple[tuple[int, ...], list[str], Callable[[], np.ndarray]]  # shape, the header's names, the values


def read_vector(url: str, file: Any) -> Image:
    shape, names, load = _load(url, file)
    if sum(side > 1 for side in shape) > 1:
        raise InputError(f"{url} has the shape {shape}, not one row or column. For a square one, use 'matrices'.")
    count = math.prod(shape)
    grid = Grid("vector", (count,), None, json.dumps(names) if len(names) == count else "")
    return Image(grid, 1, lambda _: iter([load().ravel()]))


def read_matrix(url: str, file: Any) -> Image:
    shape, names, load = _load(url, file)
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] < 2:
        raise InputError(f"{url} has the shape {shape}, not a square matrix. For a row of values, use 'vectors'.")

    def read(_: list[int]) -> Any:
        matrix, (rows, columns) = load(), np.triu_indices(shape[0], 1)
        upper, lower = matrix[rows, columns], matrix[columns, rows]
        if np.nan_to_num(lower).any() and not np.allclose(upper, lower, 1e-3, 1e-6, equal_nan=True):
            raise InputError(
                f"{url} is not symmetric, so its upper triangle would lose values. "
                "Save it as one row, and use 'vectors'."
            )
        yield upper

    grid = Grid("matrix", (math.comb(shape[0], 2),), None, json.dumps(names or [str(i + 1) for i in range(shape[0])]))
    return Image(grid, 1, read)


def feature_names(grid: Grid) -> list[str]:
    """Values and nodes without names are numbered from 1."""
    names = json.loads(grid.details) if grid.details else [str(i + 1) for i in range(grid.shape[0])]
    if grid.format == "vector":
        return names
    return [f"{first}_{second}" for i, first in enumerate(names) for second in names[i + 1 :]]


def _load(url: str, file: Any) -> Loaded:
    return _load_npy(url, file) if sources.suffix(url) == ".npy" else _load_text(url, file)


def _load_npy(url: str, file: Any) -> Loaded:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(file)
    if dtype.kind not in "biuf":
        raise ValueError(f"it holds {dtype}, not real numbers")
    check_size(url, shape or (1,), 1)
    size = math.prod(shape) * dtype.itemsize
    return shape, [], lambda: np.frombuffer(file.read(size), dtype).reshape(shape, order="F" if fortran else "C")


def _load_text(url: str, file: Any) -> Loaded:
    """Numbers between spaces, tabs or commas, with or without names along the top and the side."""
    text = sources.decoded(read_whole(url, file))[0]
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    if not lines:
        raise ValueError("it is empty")
    separator = next((mark for mark in "\t;," if mark in lines[-1]), None)
    rows = [line.rstrip().split(separator) for line in lines]
    if separator == "," and re.search(r"\d,\d+ +-?\d", lines[-1]):
        raise ValueError("it has decimal commas")
    names = [] if _is_number(rows[0][-1]) and rows[0][0].strip('"') else [name.strip('" ') for name in rows.pop(0)]
    if names and rows and (not names[0] or not _is_number(rows[0][0])):
        rows = [row[1:] for row in rows]
        names = names[-len(rows[0]) :]
    if len({len(row) for row in rows}) != 1 or len(names) not in (0, len(rows[0])):
        raise ValueError("its rows differ in length")
    return (len(rows), len(rows[0])), names, lambda: _numbers(rows)


def _is_number(cell: str) -> bool:
    try:
        _numbers([[cell]])
    except ValueError:
        return False
    return True


def _numbers(rows: list[list[str]]) -> np.ndarray:
    try:
        return np.array(rows, float)
    except ValueError:
        return np.array([["nan" if cell.strip().lower() in BLANKS else cell for cell in row] for row in rows], float)
