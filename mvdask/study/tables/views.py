"""Views that come from tables: check them, then write them."""

import itertools
import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mvdask.cohort.chunks import StoredMatrix, as_slice
from mvdask.cohort.views import feature_blocks
from mvdask.errors import InputError, counted, some
from mvdask.runtime.checkpoint import digest
from mvdask.runtime.cores import map_on_cores
from mvdask.runtime.graph import Graph, Ref
from mvdask.study.anatomy import with_coordinates
from mvdask.study.findings import Findings
from mvdask.study.planned import NEVER_COLLECTED, PlannedView, WrittenBand, view_counts
from mvdask.study.row_screen import describe_duplicates
from mvdask.study.spec.records import Layout, TableSpec, view_title
from mvdask.study.subjects import Subjects
from mvdask.study.tables.scan import Part, Scan, scan_table, summarise


@dataclass(frozen=True)
class TableSection:
    """A checked section, which gives one view."""

    view: PlannedView
    spec: TableSpec
    parts: list[Part]  # One for each file, without its values.
    scans: list[Ref] | None  # The values, where they fitted in memory.

    @property
    def views(self) -> list[PlannedView]:
        return [self.view]

    def add_writes(self, graph: Graph, subjects: Subjects, matrix: StoredMatrix, task_bytes: int) -> list[Ref]:
        """Add the tasks that fill the matrix from top to bottom. Each returns a `WrittenBand`."""
        section = graph.share(replace(self, scans=None))
        if self.scans is not None:
            return [graph.add(_write_table, section, self.scans, matrix, slice(0, len(subjects)))]
        # It is too large to hold, so each task reads the files again, for the subjects that it has room for.
        height = matrix.chunks[0]
        chunk_row_bytes = 8 * height * sum(len(part.names) for part in self.parts)
        bands = feature_blocks(0, len(subjects), height * max(1, task_bytes // (3 * chunk_row_bytes)))
        return [graph.add(_reread_table, section, graph.share(subjects), matrix, band) for band in bands]


def check_tables(
    specs: dict[str, TableSpec], subjects: Subjects, keep_bytes: int | None, findings: Findings
) -> dict[str, TableSection]:
    """Check every table view, reading each file once.

    Up to `keep_bytes` of values stay on the workers. It is None when nothing will be written.
    """
    by_file: dict[tuple[str, Layout], dict[str, TableSpec]] = defaultdict(dict)
    for path, spec in specs.items():
        for url in spec.urls:
            by_file[url, spec.layout][path] = spec
    graph = Graph()
    everyone = slice(0, len(subjects))
    bytes_each = None if keep_bytes is None else keep_bytes / max(1, len(by_file))
    refs = [
        graph.add(scan_table, url, views, graph.share(subjects), bytes_each, everyone)
        for (url, _), views in by_file.items()
    ]
    scans = dict(zip(by_file, graph.persist(refs, "Reading tables")))
    summaries = dict(zip(by_file, graph.compute([graph.add(summarise, scan) for scan in scans.values()])))
    for summary in summaries.values():
        findings.absorb(summary.findings)
    sections = {}
    for path, spec in specs.items():
        files = [(url, spec.layout) for url in spec.urls]
        if all(path in summaries[file].parts for file in files):
            parts = [summaries[file].parts[path] for file in files]
            is_held = all(summaries[file].holds_values for file in files)
            held = [scans[file] for file in files] if is_held else None
            sections[path] = TableSection(_plan(path, spec, parts, findings), spec, parts, held)
    _warn_of_repeats(sections, findings)
    _warn_of_duplicates(sections, subjects, findings)
    return sections


def _plan(path: str, spec: TableSpec, parts: list[Part], findings: Findings) -> PlannedView:
    levels = _levels(parts)
    features = list(dict.fromkeys(itertools.chain(*(part.names for part in parts))))
    if levels:
        features = [
            new for name in features for new in (_level_names(name, levels[name]) if name in levels else [name])
        ]
    for selector, message in parts[0].unmet.items():
        if all(selector in part.unmet for part in parts):
            findings.error(view_title(path), message)
    present = np.any([part.present for part in parts], axis=0)
    _warn_of_spellings(path, parts, findings)
    unmatched = len(set().union(*(part.unmatched for part in parts)))
    findings.counts[path] = view_counts(present, len(features)) | ({"unmatched ids": unmatched} if unmatched else {})
    with findings.catching(view_title(path)):
        _check_overlaps(parts)
        if levels and len(set(features)) < len(features):
            raise InputError("a column has the name that a category's level gets. Change it with 'rename'.")
        if not present.any() and not any(error.startswith(view_title(path)) for error in findings.errors):
            raise InputError(f"it is empty for every subject. Check 'columns' and 'missing'. {NEVER_COLLECTED}")
    source = digest(spec, [part.stamp for part in parts])
    view = PlannedView(path, pd.Index(features, object), None, np.dtype(float), present, source)
    with findings.catching(view_title(path)):
        view = with_coordinates(view, spec.coordinates)
    return view


def _warn_of_spellings(path: str, parts: list[Part], findings: Findings) -> None:
    """R, for one, turns Left-Hippocampus into Left.Hippocampus, which would make two half-empty features."""
    if len(parts) == 1:
        return
    homes: dict[str, set[int]] = defaultdict(set)
    for number, part in enumerate(parts):
        for name in part.names:
            homes[name].add(number)
    spellings = defaultdict(list)
    for name in homes:
        spellings[re.sub(r"^x(?=\d)|[\s._()/-]+", "", name.casefold())].append(name)
    twins = [names for names in spellings.values() if len(names) > 1 and homes[names[0]].isdisjoint(homes[names[1]])]
    if twins:
        findings.warn(
            view_title(path),
            f"its files may spell {counted(len(twins), 'column')} in two ways, such as {some(twins[0])}. "
            "Each spelling is a feature of its own. If they are one, join them with 'rename'.",
        )


def _levels(parts: list[Part]) -> dict[str, list[str]]:
    """Return each categorical column's levels in any of the files, sorted so that row order does not matter."""
    names = {name for part in parts for name in part.levels}
    return {name: sorted({level for part in parts for level in part.levels.get(name, [])}) for name in names}


def _level_names(column: str, levels: list[str]) -> list[str]:
    return [f"{column}={level}" for level in levels]


def _check_overlaps(parts: list[Part]) -> None:
    """Files may add columns or subjects to a view, or repeat a whole column, but never disagree on a cell."""
    for i, part in enumerate(parts):
        for other in parts[:i]:
            if not (part.present & other.present).any():
                continue
            theirs = dict(zip(other.names, other.signatures))
            ours = ((name, value) for name, value in zip(part.names, part.signatures) if name in theirs)
            clash = [name for name, value in ours if not math.isclose(value, theirs[name], rel_tol=1e-12)]
            if clash:
                raise InputError(
                    f"{other.url} and {part.url} both have {some(clash)} for the same subjects, and differ. "
                    "Leave those columns out with 'drop', or give each file its own view."
                )


def _warn_of_repeats(sections: dict[str, TableSection], findings: Findings) -> None:
    """FreeSurfer, for one, appends head size to each of its tables."""
    homes: dict[tuple[str, float], dict[str, None]] = defaultdict(dict)
    for path, section in sections.items() if len(sections) > 1 else ():
        for part in section.parts:
            for column in zip(part.names, part.signatures.astype(np.float32).tolist()):
                homes[column][path] = None
    repeats: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for (name, signature), paths in homes.items():
        if len(paths) > 1 and signature:
            repeats[tuple(paths)].append(name)
    for views, names in repeats.items():
        findings.warn(
            f"Views {some(views)}",
            f"each has the same {counted(len(names), 'column')}: {some(names)}. That blurs which view "
            "predicts. Keep one copy, and 'drop' the others.",
        )


def _warn_of_duplicates(sections: dict[str, TableSection], subjects: Subjects, findings: Findings) -> None:
    """One view among several is weak evidence: rows that were filled in, or fell under a limit, agree there too."""
    by_view = {path: set().union(*(part.duplicates for part in section.parts)) for path, section in sections.items()}
    votes = Counter(pair for pairs in by_view.values() for pair in pairs)
    agreed = {pair for pair, count in votes.items() if count >= min(2, len(sections))}
    paths = [path for path, pairs in by_view.items() if pairs & agreed]
    for message in describe_duplicates(agreed, subjects):
        findings.warn(view_title(paths[0]) if len(paths) == 1 else f"Views {some(paths)}", message)


def _reread_table(section: TableSection, subjects: Subjects, matrix: StoredMatrix, band: slice) -> WrittenBand:
    path = section.view.path
    # Beside the band's values, there is room to turn as many cells of a transposed table.
    keep_bytes = 2 * 8 * (band.stop - band.start) * sum(len(part.names) for part in section.parts)
    scans = [scan_table(url, {path: section.spec}, subjects, keep_bytes, band) for url in section.spec.urls]
    for scan, part in zip(scans, section.parts):
        if path not in scan.parts:
            scan.findings.raise_errors()
        if scan.parts[path].stamp != part.stamp:
            raise InputError(f"{view_title(path)}: its table changed while it was read. Run the command again.")
    return _write_table(section, scans, matrix, band)


def _write_table(section: TableSection, scans: list[Scan], matrix: StoredMatrix, band: slice) -> WrittenBand:
    parts = [scan.parts[section.view.path] for scan in scans]
    features = section.view.features
    levels = _levels(section.parts)
    if len(parts) == 1 and not levels:
        assert parts[0].values is not None
        return WrittenBand(_write_on_cores(matrix, band.start, parts[0].values)[None])
    targets = [features.get_indexer(part.names) for part in parts]
    numeric_places = [np.flatnonzero([name not in levels for name in part.names]) for part in parts]
    by_name = [{name: k for k, name in enumerate(part.names) if name in levels} for part in parts]
    observed = []
    for rows in feature_blocks(0, band.stop - band.start, matrix.chunks[0]):
        block = np.full((rows.stop - rows.start, len(features)), np.nan)
        for part, places, numeric, own_places in zip(parts, targets, numeric_places, by_name):
            assert part.values is not None
            values = part.values[rows]
            _fill(block, places[numeric], values[:, as_slice(numeric)])
            for name, own_levels in part.levels.items():
                indicators = _indicators(values[:, own_places[name]], own_levels, levels[name])
                _fill(block, features.get_indexer(_level_names(name, levels[name])), indicators)
        observed.append(matrix.write(band.start + rows.start, 0, block))
    return WrittenBand(np.concatenate(observed)[None])


def _write_on_cores(matrix: StoredMatrix, first_row: int, values: np.ndarray) -> np.ndarray:
    """Write whole rows chunk by chunk, and return the number of observed cells in each."""
    bands = feature_blocks(0, values.shape[0], matrix.chunks[0])
    spans = feature_blocks(0, values.shape[1], matrix.chunks[1])
    chunks = list(itertools.product(bands, spans))

    def write(chunk: tuple[slice, slice]) -> np.ndarray:
        rows, columns = chunk
        return matrix.write(first_row + rows.start, columns.start, values[chunk])

    observed = np.zeros(len(values), int)
    for (rows, _), counts in zip(chunks, map_on_cores(write, chunks)):
        observed[rows] += counts
    return observed


def _indicators(codes: np.ndarray, own_levels: list[str], levels: list[str]) -> np.ndarray:
    """Turn places among one file's levels into a (rows, levels) array of 0 and 1, with NaN for an empty cell."""
    by_code = [[level == other for other in levels] for level in own_levels]
    return np.array([*by_code, [np.nan] * len(levels)])[np.nan_to_num(codes, nan=-1).astype(int)]


def _fill(block: np.ndarray, places: np.ndarray, values: np.ndarray) -> None:
    """Set some columns, keeping what another file gave wherever this one has nothing."""
    columns = as_slice(places)
    if isinstance(columns, slice):
        np.copyto(block[:, columns], values, where=~np.isnan(values))
    else:
        block[:, columns] = np.where(np.isnan(values), block[:, columns], values)
