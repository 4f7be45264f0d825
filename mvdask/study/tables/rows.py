"""The rows and columns that one section of a study file takes from one table."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mvdask.errors import InputError, counted, some
from mvdask.study.findings import Findings
from mvdask.study.spec.records import Cell, TableSpec
from mvdask.study.tables import cells
from mvdask.study.tables.blocks import Block
from mvdask.study.tables.cells import Column
from mvdask.study.tables.columns import Header
from mvdask.study.tables.header import Sheet


@dataclass(frozen=True)
class Batch:
    """Some rows of the wanted columns, which are asked for by their places in the table."""

    block: Block
    places: np.ndarray  # In rising order.

    def column(self, place: int) -> Column:
        return self.block.column(int(self.places.searchsorted(place)))

    def select(self, places: np.ndarray) -> Block:
        return self.block.select(self.places.searchsorted(places))


def batches(sheet: Sheet, places: list[int]) -> Iterator[Batch]:
    wanted = np.unique(places)
    for block in sheet.batches(wanted.tolist()):
        yield Batch(block, wanted)


@dataclass(frozen=True)
class Rows:
    """The rows of a batch that are kept."""

    ids: list[str]
    numbers: np.ndarray  # Each one's place in the file, among the rows with an id.
    block: Block

    def take(self, kept: np.ndarray) -> "Rows":
        if len(kept) == len(self.ids):
            return self
        return Rows([self.ids[i] for i in kept], self.numbers[kept], self.block.take(kept))


class Selection:
    """Applies a section's id rule, row filter, exclusions and recoding, and counts what it leaves out.

    Attributes
    ----------
    places, names
        Each chosen column's place in the table, and the name that it gets.
    asked_by_name
        Whether `columns` names each of them exactly.
    levels
        The declared levels of the categorical ones, by their place among the chosen.
    unmet
        A message for each key and selector that fit no column.
    seen
        The ids of the rows that have been kept so far.
    filtered_out
        The ids of the rows that `where` has left out so far.
    excluded_found
        The ids of the rows that have been excluded so far, both as written and after the id rule.
    """

    def __init__(self, header: Header, spec: TableSpec, usual_id: str | None, excluded: Collection[str]) -> None:
        header = header.afresh()
        self.spec = spec
        self.url = header.url
        self.unmet = header.unmet
        self._excluded = excluded
        self.id_place = header.id_place(spec.id, usual_id)
        self.id_name = header.names[self.id_place]
        self._where = {header.one(name, "where"): values for name, values in spec.where.items()}
        self._choose_columns(header, usual_id)
        self._missing: dict[int, list[Cell]] = {}
        for selector, codes in spec.missing.items():
            for j in header.require(selector, "missing"):
                self._missing[j] = [*self._missing.get(j, []), *codes]
        self._replace = {j: new for name, new in spec.replace.items() for j in header.require(name, "replace")}
        self._to_recode = self._among([*self._missing, *self._replace])
        levels: dict[int, list[Cell]] = {}
        for name, declared in spec.categorical.items():
            renamed = [j for j, new_name in zip(self.places, self.names) if new_name == name] if spec.rename else []
            levels |= dict.fromkeys(header.matching(name) or renamed or header.require(name, "categorical"), declared)
        self.levels = {k: levels[self.places[k]] for k in self._among(levels)}
        self.seen: list[str] = []
        self.left_out: Counter[str] = Counter()
        self.excluded_found: set[str] = set()
        self.filtered_out: set[str] = set()
        self.n_rows = 0
        self._without_id = 0
        self._unfit_ids: list[str] = []

    def _choose_columns(self, header: Header, usual_id: str | None) -> None:
        asked = {j for name in self.spec.columns for j in header.named(name)}
        # Once one visit is picked, its column says nothing more.
        idle = {j for j, values in self._where.items() if len(values) == 1 and values != [cells.ANY_VALUE]} - asked
        idle |= {self.id_place, *header.named(self.id_name), *header.named(usual_id or "")}
        chosen = header.select(self.spec)
        for j in idle:
            chosen.pop(j, None)
        self.places = list(chosen)
        self._place_array = np.array(self.places, int)
        self.names = list(chosen.values())
        self.asked_by_name = np.isin(self._place_array, list(asked))
        twice = repeated(self.names)
        if twice:
            raise InputError(f"{self.url} has several columns called {some(twice)}. Rename them, or 'drop' them.")

    def _among(self, places: Iterable[int]) -> list[int]:
        """Find some of the table's columns among the chosen."""
        return np.flatnonzero(np.isin(self._place_array, list(places))).tolist()

    @property
    def needed(self) -> list[int]:
        """The places of all the columns that `rows` reads."""
        return [self.id_place, *self._where, *self.places]

    def rows(self, batch: Batch) -> Rows:
        """Return the rows that the section keeps, with their cells recoded."""
        id_column = cells.as_text(batch.column(self.id_place))
        has_id = cells.to_numpy(id_column.is_valid())
        self._count_without_id(batch, np.flatnonzero(~has_id))
        numbers = self.n_rows + np.cumsum(has_id) - 1
        self.n_rows += int(has_id.sum())
        wanted = has_id.copy()
        for j, values in self._where.items():
            wanted &= cells.meets(batch.column(j), values)
        self.left_out["filtered out"] += int(has_id.sum() - wanted.sum())
        ids = id_column.to_pylist()
        self.filtered_out |= {self.subject_id(ids[i]) or ids[i] for i in np.flatnonzero(has_id & ~wanted)}
        for i in np.flatnonzero(wanted):
            written = ids[i]
            ids[i] = self.subject_id(written)
            if ids[i] is None:
                self._unfit_ids.append(written)
                ids[i] = written
            if written in self._excluded or ids[i] in self._excluded:
                self.excluded_found |= {written, ids[i]}
                self.left_out["excluded"] += 1
                wanted[i] = False
        recoded = {k: self._recoded(batch.column(self.places[k]), self.places[k]) for k in self._to_recode}
        rows = Rows(ids, numbers, batch.select(self._place_array).with_columns(recoded)).take(np.flatnonzero(wanted))
        self.seen += rows.ids
        return rows

    def subject_id(self, written: str) -> str | None:
        """Apply the id rule. Return None for an id that does not fit `id_pattern`."""
        if not self.spec.id_pattern:
            return self.spec.id_prefix + written
        found = re.fullmatch(self.spec.id_pattern, written)
        return self.spec.id_prefix + found[1] if found and found[1] else None

    def _recoded(self, column: Column, place: int) -> Column:
        missing = self._missing.get(place, [])
        return cells.recoded(column, missing, self._replace.get(place, {}), self.spec.layout.decimal)

    def without_codes(self, values: np.ndarray, columns: list[int]) -> np.ndarray:
        """Blank the numeric missing-value codes that were written in another way, such as -1.00."""
        if not self._missing:
            return values
        values = np.require(values, requirements="W")
        for k, column in enumerate(columns):
            codes = [code for code in self._missing.get(self.places[column], []) if not isinstance(code, str)]
            if codes:
                values[np.isin(values[:, k], codes), k] = np.nan
        return values

    def _count_without_id(self, batch: Batch, rows: np.ndarray) -> None:
        if len(rows) and self.places:
            # As one long array, the blank line that ends a wide table costs few calls.
            taken = batch.select(self._place_array).take(rows).text()
            filled = cells.to_numpy(cells.without_blanks(taken).is_valid())
            self._without_id += int(filled.reshape(len(self.places), -1).any(axis=0).sum())

    def report(self, owner: str, findings: Findings) -> None:
        """Record what is wrong with the ids, once every batch is read."""
        url = self.url
        column = f"column {self.id_name!r}"
        if self._without_id:
            findings.error(
                owner,
                f"{url} has {counted(self._without_id, 'row')} with values but no id in {column}. "
                "Fill in the ids, or remove such rows, as well as any row of units or totals.",
            )
        if self._unfit_ids:
            findings.error(owner, f"{url} has ids that do not fit 'id_pattern': {some(self._unfit_ids)}. Widen it.")
        twice = repeated(self.seen)
        if twice:
            findings.error(
                owner,
                f"{url} has {counted(len(twice), 'duplicate id')} in {column}: {some(twice)}. "
                "Keep one row for each, pick a visit with 'where', or for a long table give 'names_from' and "
                "'values_from'.",
            )
        if not self.seen and not self._without_id:
            cause = (
                "that 'where' and 'exclude' keep. Check their values" if self.n_rows else "below its header. Fill it"
            )
            findings.error(owner, f"{url} has no rows {cause}.")
        elif self.spec.id is None and not self.id_name and _counts_rows(self.seen):
            findings.error(
                owner,
                f"the unnamed first column of {url} counts rows, as R and pandas write it. "
                "Name the id column with 'id', or confirm this one with id = \"\".",
            )


def repeated(names: list[str]) -> list[str]:
    """List the names that occur more than once."""
    if len(set(names)) == len(names):
        return []
    return [name for name, count in Counter(names).items() if count > 1]


def _counts_rows(ids: list[str]) -> bool:
    return any(ids == [str(i + start) for i in range(len(ids))] for start in (0, 1))


class Lookalike(NamedTuple):
    written: str
    known: str


def lookalikes(ids: Collection[str], known: Iterable[str]) -> list[Lookalike]:
    """Find the ids that differ from known ones only as ids tend to after another program has written them.

    They are reported, and never joined.
    """
    by_key = {loosened(name): name for name in known} if ids else {}
    return [Lookalike(name, by_key[loosened(name)]) for name in ids if loosened(name) in by_key]


def loosened(name: str) -> str:
    """Return what is left of an id without its letter case, its BIDS prefix and the way its number is written."""
    name = name.casefold().removeprefix("sub-")
    if name.isdecimal():  # A long number would lose digits as a float.
        return name.lstrip("0") or "0"
    try:
        return repr(float(name)).removesuffix(".0")
    except ValueError:
        return name


def first_text(column: Column, is_text: np.ndarray, ids: list[str]) -> str:
    """Quote the first cell that is not a number."""
    row = int(is_text.argmax())
    return f"{pc.cast(column[row], pa.string()).as_py()[:40]!r} for {ids[row]!r}"
