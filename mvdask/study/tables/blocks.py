"""Some rows of a table, held column by column or, where there are very many columns, as one flat array."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from mvdask.study.tables import cells
from mvdask.study.tables.cells import Column, Numbers, Parsed

Places: TypeAlias = Sequence[int] | np.ndarray


@dataclass(frozen=True)
class ColumnBlock:
    """An array for each column."""

    columns: list[Column]

    def column(self, place: int) -> Column:
        return self.columns[place]

    def select(self, places: Places) -> "ColumnBlock":
        return ColumnBlock([self.columns[place] for place in places])

    def take(self, rows: np.ndarray) -> "ColumnBlock":
        indices = pa.array(rows, pa.int64())
        return ColumnBlock([column.take(indices) for column in self.columns])

    def with_columns(self, changed: dict[int, Column]) -> "ColumnBlock":
        return ColumnBlock([changed.get(place, column) for place, column in enumerate(self.columns)])

    def text(self) -> pa.Array:
        """Return the cells as text, column after column."""
        return cells.as_one_text(self.columns)

    def numbers(self, reader: Numbers) -> Parsed:
        return reader.read(self.columns)


@dataclass(frozen=True)
class FlatBlock:
    """Cell (i, j) is `flat[row_starts[i] + column_starts[j]]`, so that a column costs no object of its own.

    `apart` has the few columns that differ in type, or that were recoded, by their place.
    """

    flat: pa.Array
    row_starts: np.ndarray
    column_starts: np.ndarray
    apart: dict[int, Column]

    @staticmethod
    def of_rows(flat: pa.Array, n_rows: int) -> "FlatBlock":
        """Wrap cells that lie row after row."""
        width = len(flat) // n_rows
        return FlatBlock(flat, np.arange(n_rows) * width, np.arange(width), {})

    def after(self, leading: list[Column]) -> "FlatBlock":
        """Return these cells with some columns, such as the ids, before them."""
        starts = np.concatenate([np.zeros(len(leading), int), self.column_starts])
        return replace(self, column_starts=starts, apart=dict(enumerate(leading)))

    def column(self, place: int) -> Column:
        return self.apart[place] if place in self.apart else self.flat.take(self.row_starts + self.column_starts[place])

    def select(self, places: Places) -> "FlatBlock":
        places = np.asarray(places, int)
        apart = {k: self.apart[places[k]] for k in np.flatnonzero(np.isin(places, list(self.apart))).tolist()}
        return replace(self, column_starts=self.column_starts[places], apart=apart)

    def take(self, rows: np.ndarray) -> "FlatBlock":
        apart = {place: column.take(pa.array(rows, pa.int64())) for place, column in self.apart.items()}
        return replace(self, row_starts=self.row_starts[rows], apart=apart)

    def with_columns(self, changed: dict[int, Column]) -> "FlatBlock":
        return replace(self, apart=self.apart | changed)

    def text(self) -> pa.Array:
        """Return the cells as text, column after column."""
        if self.apart:
            return self._by_column().text()
        return cells.as_text(self.flat.take(np.add.outer(self.column_starts, self.row_starts).ravel()))

    def numbers(self, reader: Numbers) -> Parsed:
        if self.apart:
            return self._by_column().numbers(reader)
        width = len(self.column_starts)
        if width * len(self.row_starts) == len(self.flat) and self._is_in_order():
            by_row = self.flat
        elif width > len(self.row_starts) and (np.diff(self.column_starts) == 1).all():
            by_row = pa.concat_arrays(
                [self.flat.slice(start, width) for start in self.row_starts + self.column_starts[0]]
            )
        else:
            by_row = self.flat.take(np.add.outer(self.row_starts, self.column_starts).ravel())
        return reader.read_rows(by_row, len(self.row_starts))

    def _is_in_order(self) -> bool:
        """Return whether the cells lie row after row, with none between them."""
        are_adjacent = (np.diff(self.column_starts) == 1).all()
        return bool(are_adjacent and (np.diff(self.row_starts) == len(self.column_starts)).all())

    def _by_column(self) -> ColumnBlock:
        height = len(self.row_starts)
        flat = self.flat.take(np.add.outer(self.column_starts, self.row_starts).ravel())
        plain = ColumnBlock([flat.slice(j * height, height) for j in range(len(self.column_starts))])
        return plain.with_columns(self.apart)


Block: TypeAlias = ColumnBlock | FlatBlock
