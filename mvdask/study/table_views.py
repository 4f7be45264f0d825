"""Views that come from tables: check them, then write them."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mvdask.cohort.chunks import StoredMatrix, as_slice
from mvdask.cohort.views import feature_blocks
from mvdask.errors import InputError, counted, some
from mvdask.runtime.checkpoint import digest
from mvdask.runtime.graph import Graph, Ref
from mvdask.study.findings import Findings
from mvdask.study.plan import Planned, view_counts
from mvdask.study.spec import TableSpec, view_title
from mvdask.study.subjects import Subjects
from mvdask.study.table_scan import Part, Scan, scan_table, without_values


@dataclass(frozen=True)
class TableJob:
    """A checked table view."""

    view: Planned
    spec: TableSpec
    parts: list[Part]  # without their values
    scans: list[Ref] | None  # the values, where they fitted in memory

    @property
    def views(self) -> list[Planned]:
        return [self.view]

    def add_writes(self, graph: Graph, subjects: Subjects, matrix: StoredMatrix, task_bytes: int) -> list[Ref]:
        """Tasks that fill the matrix from top to bottom, each returning its rows' counts of observed cells."""
        n_subjects, height = matrix.shape[0], matrix.chunks[0]
        job = graph.share(replace(self, scans=None))
        if self.scans is not None:
            return [graph.add(_write_table, job, self.scans, matrix, slice(0, n_subjects))]
        # Too large to hold: each task reads the files again, for the subjects that it has room for.
        row_bytes = 8 * sum(len(part.names) for part in self.parts)
        bands = feature_blocks(0, n_subjects, height * max(1, task_bytes // (3 * row_bytes * height)))
        return [graph.add(_reread_table, job, graph.share(subjects), matrix, band) for band in bands]


def survey_tables(
    specs: dict[str, TableSpec], subjects: Subjects, keep_bytes: int, findings: Findings
) -> dict[str, TableJob]:
    """Check every table view, reading each file once. Up to `keep_bytes` of values stay on the workers."""
    readers: dict[Any, dict[str, TableSpec]] = defaultdict(dict)
    for path, spec in specs.items():
        for url in spec.urls:
            readers[url, spec.layout][path] = spec
    graph, everyone = Graph(), slice(0, len(subjects.variables))
    shared, share = graph.share(subjects), keep_bytes / max(1, len(readers))
    held = graph.persist(
        [graph.add(scan_table, url, views, shared, share, everyone) for (url, _), views in readers.items()],
        "Reading tables",
    )
    summaries = graph.compute([graph.add(without_values, scan) for scan in held])
    for scan, _ in summaries:
        findings.absorb(scan.findings)
    place_of, jobs = {reader: i for i, reader in enumerate(readers)}, {}
    for path, spec in specs.items():
        places = [place_of[url, spec.layout] for url in spec.urls]
        parts = [summaries[i][0].parts.get(path) for i in places]
        if None not in parts:
            scans = [held[i] for i in places] if all(summaries[i][1] for i in places) else None
            jobs[path] = TableJob(_plan(path, spec, parts, findings), spec, parts, scans)
    _warn_of_repeats(jobs, findings)
    return jobs


def _plan(path: str, spec: TableSpec, parts: list[Part], findings: Findings) -> Planned:
    levels = _levels(parts)
    names = dict.fromkeys(name for part in parts for name in part.names)
    features = [f for name in names for f in (_level_names(name, levels[name]) if name in levels else [name])]
    for selector, message in parts[0].unmet.items():
        if all(selector in part.unmet for part in parts):
            findings.error(view_title(path), message)
    present = np.any([part.present for part in parts], axis=0)
    unmatched = len(set().union(*(part.unmatched for part in parts)))
    findings.counts[path] = view_counts(present, len(features)) | ({"unmatched ids": unmatched} if unmatched else {})
    with findings.catching(view_title(path)):
        _check_overlaps(parts)
        if len(set(features)) < len(features):
            raise InputError("a column has the name that a category's level gets. Change it with 'rename'.")
        if not present.any() and not any(error.startswith(view_title(path)) for error in findings.errors):
            raise InputError("its columns are empty for every subject. Check 'columns' and 'missing'.")
    source = digest(spec, [part.stamp for part in parts])
    return Planned(path, pd.Index(features, object), None, np.dtype(float), present, source)


def _levels(parts: list[Part]) -> dict[str, list[str]]:
    """Each categorical column's levels in any of the files, sorted so that row order does not matter."""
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
            mine = ((name, value) for name, value in zip(part.names, part.signatures) if name in theirs)
            if clash := [name for name, value in mine if not math.isclose(value, theirs[name], rel_tol=1e-12)]:
                raise InputError(
                    f"{other.url} and {part.url} both have {some(clash)} for the same subjects, and differ. "
                    "Leave those columns out with 'drop', or give each file its own view."
                )


def _warn_of_repeats(jobs: dict[str, TableJob], findings: Findings) -> None:
    """FreeSurfer, for one, appends head size to each of its tables."""
    homes: dict[tuple[str, float], dict[str, None]] = defaultdict(dict)
    for path, job in jobs.items():
        for part in job.parts:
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


def _reread_table(job: TableJob, subjects: Subjects, matrix: StoredMatrix, band: slice) -> np.ndarray:
    path = job.view.path
    scans = [scan_table(url, {path: job.spec}, subjects, math.inf, band) for url in job.spec.urls]
    if any(path not in scan.parts or scan.parts[path].stamp != part.stamp for scan, part in zip(scans, job.parts)):
        raise InputError(f"{view_title(path)}: its table changed while it was read. Run the command again.")
    return _write_table(job, scans, matrix, band)


def _write_table(job: TableJob, scans: list[Scan], matrix: StoredMatrix, band: slice) -> np.ndarray:
    parts, features = [scan.parts[job.view.path] for scan in scans], job.view.features
    levels, observed = _levels(job.parts), []
    targets = [features.get_indexer(part.names) for part in parts]
    for rows in feature_blocks(0, band.stop - band.start, matrix.chunks[0]):
        block = np.full((rows.stop - rows.start, len(features)), np.nan)
        for part, places in zip(parts, targets):
            assert part.values is not None
            values, numeric = part.values[rows], [k for k, name in enumerate(part.names) if name not in levels]
            _fill(block, places[numeric], values[:, numeric])
            for name, own in part.levels.items():
                indicators = np.array(
                    [[level == other for other in levels[name]] for level in own] + [[np.nan] * len(levels[name])]
                )
                codes = np.nan_to_num(values[:, part.names.index(name)], nan=-1).astype(int)
                _fill(block, features.get_indexer(_level_names(name, levels[name])), indicators[codes])
        observed.append(matrix.write(band.start + rows.start, 0, block))
    return np.concatenate(observed)[None]


def _fill(block: np.ndarray, places: np.ndarray, values: np.ndarray) -> None:
    """Set some columns, keeping what another file gave wherever this one has nothing."""
    columns = as_slice(places)
    block[:, columns] = np.where(np.isnan(values), block[:, columns], values)
