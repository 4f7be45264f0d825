"""Read a table once for all the views that draw on it, checking every cell."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from mvdask.errors import InputError, counted, some
from mvdask.study import cells, sources
from mvdask.study.columns import Header
from mvdask.study.findings import Findings
from mvdask.study.leaks import Leaks
from mvdask.study.rows import Batch, Rows, Selection, batches, first_text, lookalikes
from mvdask.study.sheets import open_sheet
from mvdask.study.spec import TableSpec, view_title
from mvdask.study.subjects import Subjects

MAX_LEVELS = 1000


@dataclass(frozen=True)
class Part:
    """What one file gives to one view. Arrays follow the order of the subjects."""

    url: str
    stamp: tuple[int, str]
    names: list[str]
    levels: dict[str, list[str]]  # of the categorical columns
    present: np.ndarray
    signatures: np.ndarray  # a number for each column, equal where two columns are
    unmatched: list[str]  # ids that the subject table lacks
    unmet: dict[tuple[str, str], str]  # selectors that fit no column
    values: np.ndarray | None  # if they were kept; a categorical cell holds the place of its level


@dataclass(frozen=True)
class Scan:
    parts: dict[str, Part] = field(default_factory=dict)  # by view
    findings: Findings = field(default_factory=Findings)


def without_values(scan: Scan) -> tuple[Scan, bool]:
    """What the client needs of a scan, and whether the scan holds the values."""
    parts = {path: replace(part, values=None) for path, part in scan.parts.items()}
    return Scan(parts, scan.findings), all(part.values is not None for part in scan.parts.values())


def scan_table(url: str, specs: dict[str, TableSpec], subjects: Subjects, keep_bytes: float, band: slice) -> Scan:
    """Read the rows of a band of subjects. The values are kept if they fit in `keep_bytes`."""
    scan, some_path = Scan(), next(iter(specs))
    owner = view_title(some_path) + (" and others" if len(specs) > 1 else "")
    with scan.findings.catching(owner):
        stamp = sources.stamp(url)
        sheet = open_sheet(url, specs[some_path].layout, specs[some_path].id or subjects.id_name)
        header, positions = Header(sheet), {name: i for i, name in enumerate(subjects.ids)}
        collectors = {}
        for path, spec in specs.items():
            with scan.findings.catching(view_title(path)):
                collectors[path] = _Collector(header, spec, subjects, positions, band)
        if 8 * (band.stop - band.start) * sum(len(c.selection.names) for c in collectors.values()) <= keep_bytes:
            for collector in collectors.values():
                collector.keep_values()
        needed = [place for collector in collectors.values() for place in collector.selection.needed]
        for batch in batches(sheet, needed) if needed else ():
            for collector in collectors.values():
                collector.add(batch)
        for path, collector in collectors.items():
            scan.parts[path] = collector.finish(stamp, view_title(path), scan.findings)
    return scan


class _Collector:
    """Gathers one view's part of a table."""

    def __init__(
        self, header: Header, spec: TableSpec, subjects: Subjects, positions: dict[str, int], band: slice
    ) -> None:
        self.selection = selection = Selection(header, spec, subjects.id_name, subjects.excluded)
        if not selection.names:
            bare = f"{header.url} has no columns besides the id. Check its separator, and the key 'columns'."
            raise InputError(" ".join(selection.unmet.values()) or bare)
        if header.url == subjects.url and not (subjects.outcome or spec.columns or spec.fields or spec.drop):
            raise InputError("it takes every column of the subject table, the outcome too. Choose with 'columns'.")
        self._positions, self._band = positions, band
        self._numeric = [k for k in range(len(selection.names)) if k not in selection.levels]
        self._levels = {k: [cells.spellings(level)[0] for level in given] for k, given in selection.levels.items()}
        self._numbers = cells.Numbers(spec.layout.decimal)
        self._leaks = Leaks(subjects, selection.names, selection.asked_by_name)
        self._weights = np.random.default_rng(0).uniform(1, 2, len(positions))
        self._signatures = np.zeros(len(selection.names))
        self._present = np.zeros(len(positions), bool)
        self._wrong: dict[int, str] = {}
        self._values: np.ndarray | None = None

    def keep_values(self) -> None:
        self._values = np.full((self._band.stop - self._band.start, len(self.selection.names)), np.nan)

    def add(self, batch: Batch) -> None:
        rows = self.selection.rows(batch)
        positions = np.array([self._positions.get(name, -1) for name in rows.ids], int)
        wanted = np.flatnonzero((positions >= self._band.start) & (positions < self._band.stop))
        if not len(wanted):
            return
        rows, positions = rows.take(wanted), positions[wanted]
        values = self._read(rows)
        empty = np.isnan(values)
        self._present[positions] = ~empty.all(axis=1)
        self._signatures += self._weights[positions] @ np.where(empty, 0, values)
        self._leaks.add(values, positions, rows.numbers)
        if self._values is not None:
            self._values[positions - self._band.start] = values

    def _read(self, rows: Rows) -> np.ndarray:
        values = np.empty((len(rows.ids), len(rows.columns)), order="F")
        if self._numeric:
            numbers, wrong = self._numbers.read([rows.columns[k] for k in self._numeric])
            numbers[wrong] = np.nan
            self.selection.blank_codes(numbers, self._numeric)
            values[:, self._numeric] = numbers
            for j in np.flatnonzero(wrong.any(axis=0)):
                self._wrong.setdefault(k := self._numeric[j], first_text(rows.columns[k], wrong[:, j], rows.ids))
        for k, levels in self._levels.items():
            codes, found = pd.factorize(cells.without_blanks(cells.as_text(rows.columns[k])).to_numpy(False))
            found = [cells.spellings(label)[0] for label in found]
            known = set(levels)
            levels += [label for label in dict.fromkeys(found) if label not in known]
            values[:, k] = np.append(pd.Index(levels).get_indexer(found), np.nan)[codes]
        return values

    def finish(self, stamp: tuple[int, str], owner: str, findings: Findings) -> Part:
        selection, names = self.selection, self.selection.names
        unmatched = [name for name in dict.fromkeys(selection.seen) if name not in self._positions]
        selection.report(owner, findings)
        self._report_ids(unmatched, owner, findings)
        self._report_cells(owner, findings)
        self._leaks.report(owner, findings)
        levels = {names[k]: found for k, found in self._levels.items()}
        return Part(
            selection.url,
            stamp,
            names,
            levels,
            self._present,
            self._signatures,
            unmatched,
            selection.unmet,
            self._values,
        )

    def _report_ids(self, unmatched: list[str], owner: str, findings: Findings) -> None:
        url, seen = self.selection.url, set(self.selection.seen)
        if self.selection.id_name in self._positions:
            findings.error(owner, f"{url} starts with subject {self.selection.id_name!r}, not a header. Add one.")
        if not unmatched:
            return
        alike = lookalikes(unmatched, (name for name in self._positions if name not in seen))
        hint = f" It has {alike[0][0]!r} where the subject table has {alike[0][1]!r}." if alike else ""
        if len(unmatched) == len(seen):
            findings.error(
                owner,
                f"no id in column {self.selection.id_name!r} of {url} is in the subject table: it has "
                f"{some(unmatched, 2)}, not {some(self._positions, 2)}.{hint} Ids are matched as text. Name the "
                "column with 'id', adapt it with 'id_prefix' or 'id_pattern', or set transpose = true.",
            )
        else:
            findings.warn(
                owner,
                f"{url} has {counted(len(unmatched), 'unmatched id')}, left out as not in the subject table: "
                f"{some(unmatched)}.{hint}",
            )

    def _report_cells(self, owner: str, findings: Findings) -> None:
        url, names = self.selection.url, self.selection.names
        n_errors = len(findings.errors)
        with findings.catching(owner):
            self._numbers.check(url)
        if self._wrong and len(findings.errors) == n_errors:
            shown = "; ".join(f"{names[k]!r} has {cell}" for k, cell in sorted(self._wrong.items())[:10])
            findings.error(
                owner,
                f"{url} has text or infinity in {counted(len(self._wrong), 'numeric column')}: {shown}. "
                "Declare such cells with 'missing' or 'replace', or list the column in 'categorical' or 'drop'.",
            )
        for k, levels in self._levels.items():
            if (given := self.selection.levels[k]) and len(levels) > len(given):
                findings.error(owner, f"{names[k]!r} has undeclared levels: {some(levels[len(given) :])}. Add them.")
            elif len(levels) > MAX_LEVELS:
                findings.error(owner, f"{names[k]!r} has over {MAX_LEVELS:,} levels, the limit. 'drop' it.")
