"""Views that come from files for each subject: check the headers, and plan the bands of subjects to write."""

import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np

from mvdask.cohort.chunks import StoredMatrix
from mvdask.cohort.hierarchy import MAX_VIEWS
from mvdask.cohort.views import feature_blocks
from mvdask.errors import InputError, counted, some
from mvdask.runtime.checkpoint import digest
from mvdask.runtime.cluster import on_worker
from mvdask.runtime.graph import Graph, Ref
from mvdask.study.anatomy import with_coordinates, with_template
from mvdask.study.findings import Findings
from mvdask.study.images.arrays import feature_names, without_first
from mvdask.study.images.bands import BandWriter, write_band
from mvdask.study.images.features import Extractor, make_extractor
from mvdask.study.images.formats import FirstLine, Grid
from mvdask.study.images.grids import Output, fits, is_total, other_grid
from mvdask.study.images.scans import (
    Fault,
    Patterns,
    Scan,
    SubjectScans,
    files_of,
    inspect_band,
    inspect_stack,
    reader_of,
    report_faults,
    subject_patterns,
)
from mvdask.study.images.templates import readable
from mvdask.study.planned import NEVER_COLLECTED, PlannedView, WrittenBand, view_counts
from mvdask.study.row_screen import describe_duplicates, duplicate_pairs, failed_rows
from mvdask.study.spec.records import ImageSpec, Volume, view_title
from mvdask.study.subjects import Subjects
from mvdask.study.tables.rows import repeated

BAND_SUBJECTS = 64
STACK_BAND_SUBJECTS = 1024  # Each band decompresses the whole of a file whose volumes are people.
BAND_BYTES = 2**30
KEPT_BYTES = 2**27  # Kept arrays pass through the client.

FilesByGrid = dict[Grid, list[str]]


@dataclass(frozen=True)
class ImageSection:
    """A checked section. Its views are each chosen volume's outputs, volume by volume."""

    path: str
    spec: ImageSpec
    views: list[PlannedView]
    scans: list[SubjectScans]
    volumes: list[Volume]
    extractor: Extractor
    columns: list[slice]  # Each output's, among the extractor's features.

    def band_height(self, task_bytes: int) -> int:
        """Choose the subjects for each task. That does not grow with the cohort, and so neither does memory."""
        row_bytes = 4 * len(self.volumes) * self.extractor.n_features
        rows_that_fit = min(BAND_BYTES, task_bytes // 3) // row_bytes
        most = STACK_BAND_SUBJECTS if self.spec.order else BAND_SUBJECTS
        n_bands = math.ceil(len(self.scans) / max(1, min(most, rows_that_fit)))
        return math.ceil(len(self.scans) / n_bands)

    def band_keys(self, layout_key: str, height: int) -> list[str]:
        """Return a key for each band's checkpoint, which a changed file changes for its band alone."""
        stamps = _stamps(self.scans)
        return [digest(layout_key, band, repr(stamps[band])) for band in feature_blocks(0, len(stamps), height)]

    def add_writes(self, graph: Graph, matrices: list[StoredMatrix], keys: list[str]) -> list[Ref]:
        """Add the tasks that fill the matrices from top to bottom. Each returns the fields of a `WrittenBand`."""
        writer = graph.share(BandWriter(reader_of(self.spec), self.volumes, self.extractor, self.columns, matrices))
        bands = feature_blocks(0, len(self.scans), matrices[0].chunks[0])
        return [
            graph.add(write_band, writer, band.start, self.scans[band], key=key, save=True)
            for band, key in zip(bands, keys)
        ]

    def screen(self, bands: list[WrittenBand], subjects: Subjects) -> list[str]:
        """Describe the empty, failed and copied scans. The last two are judged by the first chosen volume."""
        sample = np.vstack([band.sample for band in bands if band.sample is not None])
        positions = np.flatnonzero(~np.isnan(sample).all(axis=1))
        messages = failed_rows(sample[positions], positions, subjects)
        messages += describe_duplicates(duplicate_pairs(sample[positions], positions, subjects, near=False), subjects)
        is_empty = self.views[0].present & ~np.hstack([band.observed for band in bands]).any(axis=0)
        if is_empty.any():
            ids = subjects.variables.index[is_empty]
            messages.append(f"every feature is NaN for {counted(len(ids), 'subject')}, who will lack it: {some(ids)}.")
        return [f"{view_title(self.path)}: {message}" for message in messages]


def check_images(
    specs: dict[str, ImageSpec], subjects: Subjects, threads: int, keep_bytes: int | None, findings: Findings
) -> dict[str, ImageSection]:
    """Find every subject's files and check their headers.

    Vectors and matrices are parsed whole, so up to `keep_bytes` of them are kept for writing.
    """
    graph = Graph()
    # There are few tasks, since each lists the folders anew.
    bands = feature_blocks(0, len(subjects), max(32, math.ceil(len(subjects) / (4 * threads))))
    patterns = {}
    found = {}
    for path, spec in specs.items():
        with findings.catching(view_title(path)):
            if spec.order:
                found[path], stack_findings = on_worker(inspect_stack, spec, subjects, view_title(path))
                findings.absorb(stack_findings)
            else:
                patterns[path] = subject_patterns(spec, subjects)
    n_arrays = sum(spec.source != "images" for spec in specs.values())
    bytes_each = min(keep_bytes or 0, KEPT_BYTES) // (len(bands) * max(1, n_arrays))
    refs = [
        graph.add(inspect_band, specs[path], patterns[path][band], bytes_each) for path in patterns for band in bands
    ]
    results = iter(graph.compute(refs, "Reading headers"))
    for path in patterns:
        found[path] = [own for _ in bands for own in next(results)]
        _report_files(found[path], patterns[path], view_title(path), findings)
    sections = {}
    for path, scans in found.items():
        if any(own.visit for own in scans):
            with findings.catching(view_title(path)):
                spec, scans = _settle_header(specs[path], scans, view_title(path), findings)
                sections[path] = _plan(path, spec, scans, findings)
    return sections


def _stamps(found: list[SubjectScans]) -> list[tuple[object, ...]]:
    return [(len(own.visit), *((file.url, *file.stamp, file.own_volume) for file in files_of([own]))) for own in found]


def _report_files(found: list[SubjectScans], patterns: list[Patterns], owner: str, findings: Findings) -> None:
    report_faults((own.fault for own in found if own.fault), owner, findings)
    empty = [url for own in found for url in own.empty]
    if empty:
        findings.warn(owner, f"every value is NaN in {counted(len(empty), 'file')}, left out: {some(empty, 3)}.")
    lacking = [
        " with ".join(readable(pattern) for pattern in (wanted.visit[0][0], *wanted.baseline[0][:1]))
        for wanted, own in zip(patterns, found)
        if wanted.visit[0] and not (own.visit or own.fault or own.empty)
    ]
    if not any(own.visit or own.fault for own in found):
        example = f", such as {lacking[0]}" if lacking else ""
        findings.error(
            owner,
            f"its template matches no subject's file{example}. Check the path and how ids are written. "
            + NEVER_COLLECTED,
        )
    elif lacking:
        findings.warn(owner, f"no file for {counted(len(lacking), 'subject')}, who will lack it: {some(lacking, 3)}.")
    shared = repeated([file.url for file in files_of(found)])
    if shared:
        findings.error(owner, f"several subjects or visits have the same file: {some(shared, 3)}. Give each their own.")


def _settle_header(
    spec: ImageSpec, found: list[SubjectScans], owner: str, findings: Findings
) -> tuple[ImageSpec, list[SubjectScans]]:
    """Tell the header "0" that pandas writes above a column from a first value of 0, which no one file can."""
    first_lines = [file.first_line for file in files_of(found)]
    if FirstLine.PLAIN in first_lines:
        return spec, found
    if FirstLine.ZERO in first_lines or len(first_lines) == 1:
        raise InputError(
            "every file's first number is 0, which may be a value or the header that pandas writes. "
            "Say which, with header = false or header = true."
        )
    findings.warn(owner, "the 0 that starts every file is taken for pandas' header. If it is not, say header = false.")

    def shorter(scans: list[Scan]) -> list[Scan]:
        return [[replace(file, grid=without_first(file.grid), values=None) for file in scan] for scan in scans]

    found = [replace(own, visit=shorter(own.visit), baseline=shorter(own.baseline)) for own in found]
    return replace(spec, array=replace(spec.array, header=True)), found


def _plan(path: str, spec: ImageSpec, found: list[SubjectScans], findings: Findings) -> ImageSection:
    owner = view_title(path)
    by_side = [_files_by_grid(found, side) for side in range(len(spec.sides))]
    usual = [_usual_grid(by_grid) if spec.fill is None else _all_names(by_grid, spec.names) for by_grid in by_side]
    extractor, outputs, extractor_findings = on_worker(make_extractor, spec, usual, owner)
    findings.absorb(extractor_findings)
    if spec.fill is None:
        for side, by_grid, picker, grid in zip(spec.sides, by_side, extractor.pickers, usual):
            whose = "the mask has" if side.mask else "the atlas has" if side.atlas else "most have"
            faults = _misfits(by_grid, picker.grid, "most have" if picker.grid == grid else whose, grid)
            report_faults(faults, owner, findings)
    volumes = _named_volumes(spec, found, owner, findings)
    present = np.array([bool(own.visit) for own in found])
    findings.counts[path] = view_counts(present, len(volumes) * extractor.n_features)
    n_scans = sum(len(own.scans) for own in found)
    if n_scans > present.sum():
        findings.counts[path]["scans"] = n_scans
    n_views = len(volumes) * len(outputs)
    if n_views > MAX_VIEWS:
        raise InputError(f"it gives {n_views:,} views, and the limit is {MAX_VIEWS:,}. Choose fewer.")
    if n_views > 1:
        findings.counts[path]["views"] = n_views
    names = [output.features.tolist() for output in outputs if output.features.dtype.kind != "i"]
    source = digest(spec, extractor, repr(_stamps(found)), repr(names))
    views = [_planned(path, name, output, present, source) for name in volumes for output in outputs]
    views = [with_coordinates(with_template(view, spec), spec.coordinates) for view in views]
    return ImageSection(path, spec, views, found, list(volumes.values()), extractor, [out.columns for out in outputs])


def _files_by_grid(found: list[SubjectScans], side: int) -> FilesByGrid:
    by_grid = defaultdict(list)
    for file in files_of(found, side):
        by_grid[file.grid].append(file.url)
    return by_grid


def _usual_grid(by_grid: FilesByGrid) -> Grid:
    """Of the commonest few grids, return the one that most files fit: rounding may make each affine unique."""
    common = sorted(by_grid, key=lambda grid: -len(by_grid[grid]))[:50]
    return max(common[:3], key=lambda grid: sum(len(by_grid[other]) for other in common if fits(grid, other)))


def _all_names(by_grid: FilesByGrid, given: list[str]) -> Grid:
    """Return a vector of the given names, or else of every name that any file has."""
    for grid, urls in by_grid.items():
        if not grid.details:
            raise InputError(f"'fill' joins values by name, and {urls[0]} names none. Remove the key.")
    found = {name for grid in by_grid for name in feature_names(grid)}
    # A total is no feature, but it has its place in the view's space.
    names = sorted({*given, *filter(is_total, found)} if given else found)
    return Grid("vector", (len(names),), None, json.dumps(names))


def _misfits(by_grid: FilesByGrid, reference: Grid, whose: str, usual: Grid) -> list[Fault]:
    faults = []
    for grid, urls in by_grid.items():
        if not fits(reference, grid):
            message = other_grid(urls[0], grid, reference, whose)
        elif grid.affine is None and not fits(usual, grid):
            # A mask that names no hemisphere fits either, so the files must also agree among themselves.
            message = other_grid(urls[0], grid, usual, "most have")
        else:
            continue
        faults += [Fault(url, message.replace(urls[0], url)) for url in dict.fromkeys(urls)]
    return faults


def _named_volumes(spec: ImageSpec, found: list[SubjectScans], owner: str, findings: Findings) -> dict[str, Volume]:
    """Return the chosen volumes, by the name that each adds to the view's path."""
    if spec.volumes != "all":
        return spec.volumes if isinstance(spec.volumes, dict) else {"": 1}
    count = Counter(file.n_volumes for file in files_of(found)).most_common(1)[0][0]
    odd = [file for file in files_of(found) if file.n_volumes != count]
    faults = [Fault(file.url, f"{file.url} has {file.n_volumes} volumes, not {count}. Restore it.") for file in odd]
    report_faults(faults, owner, findings)
    return {str(volume): volume for volume in range(1, min(count, MAX_VIEWS + 1) + 1)}


def _planned(path: str, volume: str, output: Output, present: np.ndarray, source: str) -> PlannedView:
    full_path = "/".join(filter(None, (path, volume, output.name)))
    return PlannedView(full_path, output.features, output.space, np.dtype(np.float32), present, source)
