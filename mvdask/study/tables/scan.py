"""Read a table once for all the views that draw on it, checking every cell."""

import operator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from mvdask.errors import InputError, counted, some
from mvdask.linalg.ranges import sample_features
from mvdask.runtime.cores import map_on_cores
from mvdask.study import sources
from mvdask.study.findings import Findings
from mvdask.study.row_screen import Pair, duplicate_pairs, failed_rows
from mvdask.study.spec.records import TableSpec, view_title
from mvdask.study.subjects import Subjects
from mvdask.study.tables import cells
from mvdask.study.tables.cell_screen import CellScreen
from mvdask.study.tables.columns import Header
from mvdask.study.tables.leaks import Leaks
from mvdask.study.tables.rows import Batch, Rows, Selection, batches, first_text, lookalikes
from mvdask.study.tables.sheets import open_sheet

MAX_LEVELS = 1000


@dataclass(frozen=True)
class Part:
    """What one file gives to one view. Arrays follow the order of the subjects."""

    url: str
    stamp: sources.Stamp
    names: list[str]
    levels: dict[str, list[str]]  # Those of each categorical column.
    present: np.ndarray
    signatures: np.ndarray  # A number for each column, which is equal where two columns are.
    unmatched: list[str]  # The ids that the subject table lacks.
    duplicates: set[Pair]  # The subjects whose rows are nearly the same.
    unmet: dict[tuple[str, str], str]  # The selectors that fit no column.
    values: np.ndarray | None  # None unless they were kept. A categorical cell holds the place of its level.


@dataclass(frozen=True)
class Scan:
    """What one file gives to each view, by the view's path."""

    parts: dict[str, Part] = field(default_factory=dict)
    findings: Findings = field(default_factory=Findings)


class ScanSummary(NamedTuple):
    """What the client needs of a scan that stays on a worker."""

    parts: dict[str, Part]  # Without their values.
    findings: Findings
    holds_values: bool


def summarise(scan: Scan) -> ScanSummary:
    parts = {path: replace(part, values=None) for path, part in scan.parts.items()}
    return ScanSummary(parts, scan.findings, all(part.values is not None for part in scan.parts.values()))


def scan_table(
    url: str, specs: dict[str, TableSpec], subjects: Subjects, keep_bytes: float | None, band: slice
) -> Scan:
    """Read the rows of a band of subjects.

    The values are kept if they fit in `keep_bytes`. That is None when nothing will be written, and the time then
    goes to a closer search for duplicated rows.
    """
    scan = Scan()
    first_path, first_spec = next(iter(specs.items()))
    with scan.findings.catching(view_title(first_path) + (" and others" if len(specs) > 1 else "")):
        stamp = sources.stamp(url)
        sheet = open_sheet(url, first_spec.layout, first_spec.id or subjects.id_name, (keep_bytes or 0) / 2)
        header = Header(sheet)
        positions = {name: i for i, name in enumerate(subjects.ids)}
        collectors = {}
        for path, spec in specs.items():
            with scan.findings.catching(view_title(path)):
                collectors[path] = _Collector(header, spec, subjects, positions, band)
        n_columns = sum(len(collector.selection.names) for collector in collectors.values())
        if keep_bytes is not None and 8 * (band.stop - band.start) * n_columns <= keep_bytes:
            for collector in collectors.values():
                collector.keep_values()
        needed = [place for collector in collectors.values() for place in collector.selection.needed]
        for batch in batches(sheet, needed) if needed else ():
            for collector in collectors.values():
                collector.add(batch)
        for path, collector in collectors.items():
            collector.report(view_title(path), scan.findings, near_copies=keep_bytes is None)
            scan.parts[path] = collector.part(stamp)
    return scan


class _Collector:
    """Gathers one view's part of a table."""

    def __init__(
        self, header: Header, spec: TableSpec, subjects: Subjects, positions: dict[str, int], band: slice
    ) -> None:
        selection = Selection(header, spec, subjects.id_name, subjects.excluded)
        if not selection.names:
            bare = f"{header.url} has no columns besides the id. Check its separator, and the key 'columns'."
            raise InputError(" ".join(selection.unmet.values()) or bare)
        is_safe = subjects.outcome or subjects.are_new or spec.columns or spec.fields or spec.drop
        if header.url == subjects.url and not is_safe:
            raise InputError("it takes every column of the subject table, the outcome too. Choose with 'columns'.")
        self.selection = selection
        self._subjects = subjects
        self._positions = positions
        self._band = band
        self._numeric = [k for k in range(len(selection.names)) if k not in selection.levels]
        self._levels = {k: [cells.spellings(level)[0] for level in given] for k, given in selection.levels.items()}
        self._numbers = cells.Numbers(spec.layout.decimal, len(self._numeric))
        self._leaks = Leaks(subjects, selection.names, selection.asked_by_name)
        self._cell_screen = CellScreen([selection.names[k] for k in self._numeric])
        self._sampled = sample_features(len(self._numeric))
        self._samples: list[np.ndarray] = []
        self._sample_positions: list[np.ndarray] = []
        self._weights = np.random.default_rng(0).uniform(1, 2, len(positions))
        self._signatures = np.zeros(len(selection.names))
        self._present = np.zeros(len(positions), bool)
        self._first_text: dict[int, str] = {}  # For each numeric column that holds text.
        self._duplicates: set[Pair] = set()
        self._values: np.ndarray | None = None

    def keep_values(self) -> None:
        self._values = np.empty((self._band.stop - self._band.start, len(self.selection.names)))

    def add(self, batch: Batch) -> None:
        rows = self.selection.rows(batch)
        positions = np.array([self._positions.get(name, -1) for name in rows.ids], int)
        wanted = np.flatnonzero((positions >= self._band.start) & (positions < self._band.stop))
        if not len(wanted):
            return
        rows = rows.take(wanted)
        positions = positions[wanted]
        values = self._read(rows)
        # These steps share no state.
        steps = [
            partial(self._keep, values, positions),
            partial(self._screen, values, positions, rows.ids),
            partial(self._tally, values, positions, rows.numbers),
        ]
        list(map_on_cores(operator.call, steps))

    def _keep(self, values: np.ndarray, positions: np.ndarray) -> None:
        if self._values is not None:
            self._values[positions - self._band.start] = values

    def _screen(self, values: np.ndarray, positions: np.ndarray, ids: list[str]) -> None:
        """Look for suspect cells among the numbers, and sample them for the checks of whole rows."""
        if not self._numeric:
            return
        numbers = values[:, self._numeric] if self._levels else values
        self._cell_screen.add(numbers, ids)
        sample = numbers[:, self._sampled]
        filled = ~np.isnan(sample).all(axis=1)
        with np.errstate(over="ignore"):
            self._samples.append(sample[filled].astype(np.float32, order="C"))
        self._sample_positions.append(positions[filled])

    def _tally(self, values: np.ndarray, positions: np.ndarray, row_numbers: np.ndarray) -> None:
        """Note who has the view, and follow each column's signature and its likeness to the outcome."""
        empty = np.isnan(values)
        has_gaps = empty.any()
        self._present[positions] = ~empty.all(axis=1) if has_gaps else True
        self._signatures += self._weights[positions] @ (np.where(empty, 0, values) if has_gaps else values)
        self._leaks.add(values, empty if has_gaps else None, positions, row_numbers)

    def _read(self, rows: Rows) -> np.ndarray:
        """Return the (rows, columns) values, with each categorical cell as the place of its level."""
        if not self._levels:
            return self._read_numbers(rows)
        values = np.empty((len(rows.ids), len(self.selection.names)), order="F")
        if self._numeric:
            values[:, self._numeric] = self._read_numbers(rows)
        for k, levels in self._levels.items():
            codes, labels = pd.factorize(cells.to_numpy(cells.without_blanks(cells.as_text(rows.block.column(k)))))
            found = [cells.spellings(label)[0] for label in labels]
            known = set(levels)
            levels += [label for label in dict.fromkeys(found) if label not in known]
            values[:, k] = np.append(pd.Index(levels).get_indexer(found), np.nan)[codes]  # An empty cell's code is -1.
        return values

    def _read_numbers(self, rows: Rows) -> np.ndarray:
        block = rows.block.select(self._numeric) if self._levels else rows.block
        numbers, is_text = block.numbers(self._numbers)
        with_text = np.flatnonzero(is_text.any(axis=0))
        if len(with_text):
            numbers = np.where(is_text, np.nan, numbers)
        numbers = self.selection.without_codes(numbers, self._numeric)
        for j in with_text:
            k = self._numeric[j]
            if k not in self._first_text:
                self._first_text[k] = first_text(rows.block.column(k), is_text[:, j], rows.ids)
        return numbers

    def part(self, stamp: sources.Stamp) -> Part:
        if self._values is not None:
            self._values[~self._present[self._band]] = np.nan
        return Part(
            url=self.selection.url,
            stamp=stamp,
            names=self.selection.names,
            levels={self.selection.names[k]: found for k, found in self._levels.items()},
            present=self._present,
            signatures=self._signatures,
            unmatched=self._unmatched(),
            duplicates=self._duplicates,
            unmet={} if self._subjects.are_new else self.selection.unmet,
            values=self._values,
        )

    def report(self, owner: str, findings: Findings, near_copies: bool) -> None:
        """Record what is wrong, once every batch is read."""
        n_errors = len(findings.errors)
        self.selection.report(owner, findings)
        self._report_ids(owner, findings)
        self._report_cells(owner, findings)
        # A table that is misread would look odd in many ways, which would hide the cause.
        if self._samples and len(findings.errors) == n_errors:
            sample = np.vstack(self._samples)
            positions = np.concatenate(self._sample_positions)
            for message in self._cell_screen.messages() + failed_rows(sample, positions, self._subjects):
                findings.warn(owner, message)
            self._duplicates = duplicate_pairs(sample, positions, self._subjects, near_copies)
        if not self._subjects.are_new:
            self._leaks.report(owner, findings)

    def _unmatched(self) -> list[str]:
        """Return the ids that the subject table lacks. Those that its `where` left out are lacking on purpose."""
        others = (name for name in self.selection.seen if name not in self._positions)
        return list(dict.fromkeys(name for name in others if name not in self._subjects.filtered_out))

    def _report_ids(self, owner: str, findings: Findings) -> None:
        url = self.selection.url
        if self.selection.id_name in self._positions:
            findings.error(owner, f"{url} starts with subject {self.selection.id_name!r}, not a header. Add one.")
        unmatched = self._unmatched()
        if not unmatched:
            return
        seen = set(self.selection.seen)
        alike = lookalikes(unmatched, (name for name in self._positions if name not in seen))
        hint = f" It has {alike[0].written!r} where the subject table has {alike[0].known!r}." if alike else ""
        if len(unmatched) == len(seen):
            findings.error(
                owner,
                f"no id in column {self.selection.id_name!r} of {url} is in the subject table: it has "
                f"{some(unmatched, 2)}, not {some(self._positions, 2)}.{hint} Ids are matched as text. Name the "
                "column with 'id', adapt it with 'id_prefix' or 'id_pattern', or set transpose = true.",
            )
        elif alike or not self._subjects.are_new:  # New people's rows may stand among the cohort's.
            findings.warn(
                owner,
                f"{url} has {counted(len(unmatched), 'unmatched id')}, left out as not in the subject table: "
                f"{some(unmatched)}.{hint}",
            )

    def _report_cells(self, owner: str, findings: Findings) -> None:
        url = self.selection.url
        names = self.selection.names
        with findings.catching(owner):
            self._numbers.check(url)
            if self._first_text:
                shown = "; ".join(f"{names[k]!r} has {cell}" for k, cell in sorted(self._first_text.items())[:10])
                raise InputError(
                    f"{url} has text or infinity in {counted(len(self._first_text), 'numeric column')}: {shown}. "
                    "Declare such cells with 'missing' or 'replace', or list the column in 'categorical' or 'drop'."
                )
        for k, levels in self._levels.items():
            declared = self.selection.levels[k]
            if declared and len(levels) > len(declared):
                undeclared = some(levels[len(declared) :])
                if self._subjects.are_new:
                    findings.warn(owner, f"{names[k]!r} has levels that the model does not know: {undeclared}.")
                else:
                    findings.error(owner, f"{names[k]!r} has undeclared levels: {undeclared}. Add them.")
            elif len(levels) > MAX_LEVELS:
                findings.error(owner, f"{names[k]!r} has over {MAX_LEVELS:,} levels, the limit. 'drop' it.")
