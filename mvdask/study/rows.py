"""The rows and columns that one section of a study file takes from one table."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mvdask.errors import InputError, counted, some
from mvdask.study import cells
from mvdask.study.columns import Header
from mvdask.study.findings import Findings
from mvdask.study.sheets import Sheet
from mvdask.study.spec import TableSpec

Batch = dict[int, Any]  # Arrow columns, by their place in the table


def batches(sheet: Sheet, places: Iterable[int]) -> Iterator[Batch]:
    wanted = sorted(set(places))
    for table in sheet.batches(wanted):
        yield dict(zip(wanted, table.columns))


@dataclass(frozen=True)
class Rows:
    """The rows of a batch that are kept."""

    ids: list[str]
    numbers: np.ndarray  # each one's place in the file, among the rows with an id
    columns: list[Any]

    def take(self, kept: np.ndarray) -> "Rows":
        if len(kept) == len(self.ids):
            return self
        indices = pa.array(kept, pa.int64())
        return Rows([self.ids[i] for i in kept], self.numbers[kept], [column.take(indices) for column in self.columns])


class Selection:
    """Applies a section's id rule, row filter, exclusions and recoding, and counts what it leaves out."""

    def __init__(self, header: Header, spec: TableSpec, usual_id: str | None, excluded: Collection[str]) -> None:
        header = header.afresh()
        self.spec, self.url, self.unmet, self._excluded = spec, header.url, header.unmet, excluded
        self.id_place = header.id_place(spec.id, usual_id)
        self.id_name = header.names[self.id_place]
        self._where = {header.one(name, "where"): values for name, values in spec.where.items()}
        asked = {j for name in spec.columns for j in header.named(name)}
        # Once one visit is picked, its column says nothing more.
        idle = {j for j, values in self._where.items() if len(values) == 1} - asked
        idle |= {self.id_place, *header.named(self.id_name), *header.named(usual_id or "")}
        chosen = {j: name for j, name in header.select(spec).items() if j not in idle}
        self.places, self.names = list(chosen), list(chosen.values())
        self.asked_by_name = np.array([j in asked for j in chosen], bool)
        if twice := [name for name, count in Counter(self.names).items() if count > 1]:
            raise InputError(f"{self.url} has several columns called {some(twice)}. Rename them, or 'drop' them.")
        self.missing: dict[int, list[Any]] = {}
        for selector, codes in spec.missing.items():
            for j in header.require(selector, "missing"):
                self.missing[j] = [*self.missing.get(j, []), *codes]
        self._replace = {j: new for name, new in spec.replace.items() for j in header.require(name, "replace")}
        levels = {j: found for name, found in spec.categorical.items() for j in header.require(name, "categorical")}
        self.levels = {k: levels[j] for k, j in enumerate(self.places) if j in levels}  # by place among the chosen
        self.seen: list[str] = []  # the ids of the rows kept
        self.left_out: Counter[str] = Counter()
        self.excluded_found: set[str] = set()
        self.n_rows = 0
        self._without_id = 0
        self._unfit_ids: list[str] = []

    @property
    def needed(self) -> list[int]:
        return [self.id_place, *self._where, *self.places]

    def rows(self, batch: Batch) -> Rows:
        written = cells.as_text(batch[self.id_place])
        has_id = written.is_valid().to_numpy(zero_copy_only=False)
        self._count_without_id(batch, np.flatnonzero(~has_id))
        numbers = self.n_rows + np.cumsum(has_id) - 1
        self.n_rows += int(has_id.sum())
        wanted = has_id.copy()
        for j, values in self._where.items():
            wanted &= cells.is_one_of(cells.as_text(batch[j]), values).to_numpy(zero_copy_only=False)
        self.left_out["filtered out"] += int(has_id.sum() - wanted.sum())
        ids = written.to_pylist()
        for i in np.flatnonzero(wanted):
            own, ids[i] = ids[i], self.subject_id(ids[i])
            if own in self._excluded or ids[i] in self._excluded:
                self.excluded_found |= {own, ids[i]}
                self.left_out["excluded"] += 1
                wanted[i] = False
        rows = Rows(ids, numbers, [self._recoded(batch[j], j) for j in self.places]).take(np.flatnonzero(wanted))
        self.seen += rows.ids
        return rows

    def subject_id(self, written: str) -> str:
        if self.spec.id_pattern:
            if not (found := re.fullmatch(self.spec.id_pattern, written)) or not found[1]:
                self._unfit_ids.append(written)
                return written
            written = found[1]
        return self.spec.id_prefix + written

    def _recoded(self, column: Any, place: int) -> Any:
        if place not in self.missing and place not in self._replace:
            return column
        return cells.recoded(
            column, self.missing.get(place, []), self._replace.get(place, {}), self.spec.layout.decimal
        )

    def blank_codes(self, values: np.ndarray, columns: list[int]) -> None:
        """Blank the numeric missing-value codes that were written in another way, such as -1.00."""
        for k, column in enumerate(columns if self.missing else []):
            if codes := [code for code in self.missing.get(self.places[column], []) if not isinstance(code, str)]:
                values[np.isin(values[:, k], codes), k] = np.nan

    def _count_without_id(self, batch: Batch, rows: np.ndarray) -> None:
        if len(rows) and self.places:
            filled = [cells.without_blanks(cells.as_text(batch[j].take(rows))).is_valid() for j in self.places]
            self._without_id += int(np.any([flags.to_numpy(zero_copy_only=False) for flags in filled], axis=0).sum())

    def report(self, owner: str, findings: Findings) -> None:
        """Record what is wrong with the ids, once every batch is read."""
        url, column = self.url, f"column {self.id_name!r}"
        if self._without_id:
            findings.error(
                owner,
                f"{url} has {counted(self._without_id, 'row')} with values but no id in {column}. "
                "Fill in the ids, or remove such rows, as well as any row of units or totals.",
            )
        if self._unfit_ids:
            findings.error(owner, f"{url} has ids that do not fit 'id_pattern': {some(self._unfit_ids)}. Widen it.")
        if twice := [name for name, count in Counter(self.seen).items() if count > 1]:
            findings.error(
                owner,
                f"{url} has {counted(len(twice), 'duplicate id')} in {column}: {some(twice)}. "
                "Keep one row for each, or pick a visit with 'where'.",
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


def _counts_rows(ids: list[str]) -> bool:
    return any(ids == [str(i + start) for i in range(len(ids))] for start in (0, 1))


def lookalikes(ids: Iterable[str], others: Iterable[str]) -> list[tuple[str, str]]:
    """Pairs that differ only as ids tend to after another program has written them. They are never joined."""
    loose = {_loosened(other): other for other in others}
    return [(name, loose[key]) for name in ids if (key := _loosened(name)) in loose]


def _loosened(name: str) -> str:
    name = name.casefold().removeprefix("sub-")
    try:
        return repr(float(name))
    except ValueError:
        return name


def first_text(column: Any, wrong: np.ndarray, ids: list[str]) -> str:
    """Quote the first cell that is not a number."""
    row = int(wrong.argmax())
    return f"{pc.cast(column[row], pa.string()).as_py()[:40]!r} for {ids[row]!r}"
