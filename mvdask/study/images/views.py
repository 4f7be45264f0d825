"""Views that come from a file for each subject: check the headers, then write bands of subjects."""

import functools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np

from mvdask.cohort.chunks import StoredMatrix
from mvdask.cohort.hierarchy import MAX_VIEWS
from mvdask.cohort.views import feature_blocks
from mvdask.errors import InputError, counted, some
from mvdask.linalg.ranges import sample_features
from mvdask.runtime.checkpoint import digest
from mvdask.runtime.cluster import on_worker
from mvdask.runtime.graph import Graph, Ref
from mvdask.study import sources
from mvdask.study.findings import Findings
from mvdask.study.images.formats import FileReader, FirstLine, Grid, Image, open_file, read_image
from mvdask.study.images.grids import Output, Picker, fits, make_picker, other_grid
from mvdask.study.images.templates import Finder, fill_template, readable
from mvdask.study.images.vectors import read_matrix, read_vector, without_first
from mvdask.study.planned import NEVER_COLLECTED, PlannedView, WrittenBand, view_counts
from mvdask.study.row_screen import screen_rows
from mvdask.study.spec.records import ImageSpec, Volume, view_title
from mvdask.study.subjects import Subjects

BAND_SUBJECTS = 64
BAND_BYTES = 2**30
MAX_LISTED = 20  # This many faulty files are named for each view.


@dataclass(frozen=True)
class SubjectFile:
    """A subject's file, with a sound header."""

    url: str
    stamp: sources.Stamp
    grid: Grid
    n_volumes: int
    first_line: FirstLine


Outcome = SubjectFile | InputError | None  # A subject's file, or what is wrong with it, or None if they have none.


@dataclass(frozen=True)
class ImageSection:
    """A checked section. Its views are each chosen volume's outputs, volume by volume."""

    path: str
    spec: ImageSpec
    views: list[PlannedView]
    files: list[SubjectFile | None]
    volumes: list[Volume]
    picker: Picker
    columns: list[slice]  # Each output's, among the picker's features.

    def band_height(self, task_bytes: int) -> int:
        """Choose the subjects for each task. That does not grow with the cohort, and so neither does memory."""
        row_bytes = 4 * len(self.volumes) * self.picker.n_features
        rows_that_fit = min(BAND_BYTES, task_bytes // 3) // row_bytes
        n_bands = math.ceil(len(self.files) / max(1, min(BAND_SUBJECTS, rows_that_fit)))
        return math.ceil(len(self.files) / n_bands)

    def band_keys(self, layout_key: str, height: int) -> list[str]:
        """Return a key for each band's checkpoint, which a changed file changes for its band alone."""
        stamps = _stamps(self.files)
        return [digest(layout_key, band, repr(stamps[band])) for band in feature_blocks(0, len(stamps), height)]

    def add_writes(self, graph: Graph, matrices: list[StoredMatrix], keys: list[str]) -> list[Ref]:
        """Add the tasks that fill the matrices from top to bottom. Each returns the fields of a `WrittenBand`."""
        writer = graph.share(_Writer(_reader(self.spec), self.volumes, self.picker, self.columns, matrices))
        urls = [file and file.url for file in self.files]
        bands = feature_blocks(0, len(urls), matrices[0].chunks[0])
        return [
            graph.add(_write_band, writer, band.start, urls[band], key=key, save=True) for band, key in zip(bands, keys)
        ]

    def screen(self, bands: list[WrittenBand], subjects: Subjects) -> list[str]:
        """Describe the failed scans and the duplicates, by the first chosen volume."""
        sample = np.vstack([band.sample for band in bands if band.sample is not None])
        positions = np.flatnonzero(~np.isnan(sample).all(axis=1))
        messages = screen_rows(sample[positions], positions, subjects, near_copies=False)
        return [f"{view_title(self.path)}: {message}" for message in messages]


def check_images(
    specs: dict[str, ImageSpec], subjects: Subjects, threads: int, findings: Findings
) -> dict[str, ImageSection]:
    """Find every subject's files and check their headers."""
    graph = Graph()
    # There are few tasks, since each lists the folders anew.
    bands = feature_blocks(0, len(subjects), max(32, math.ceil(len(subjects) / (4 * threads))))
    patterns = {}
    for path, spec in specs.items():
        with findings.catching(view_title(path)):
            patterns[path] = fill_template(spec.template, spec.folder, subjects)
    refs = [graph.add(_inspect, specs[path], patterns[path][band]) for path in patterns for band in bands]
    results = iter(graph.compute(refs, "Reading headers"))
    sections = {}
    for path in patterns:
        outcomes = [outcome for _ in bands for outcome in next(results)]
        with findings.catching(view_title(path)):
            files = _sound_files(outcomes, patterns[path], view_title(path), findings)
            if any(files):
                spec, files = _settle_header(specs[path], files, view_title(path), findings)
                sections[path] = _plan(path, spec, files, findings)
    return sections


def _reader(spec: ImageSpec) -> FileReader:
    if spec.source == "vectors":
        return functools.partial(read_vector, header=spec.header)
    return read_matrix if spec.source == "matrices" else read_image


def _stamps(files: list[SubjectFile | None]) -> list[tuple[str, int, str] | None]:
    return [(file.url, *file.stamp) if file else None for file in files]


def _inspect(spec: ImageSpec, patterns: list[str | None]) -> list[Outcome]:
    outcomes: list[Outcome] = []
    grids: dict[Grid, Grid] = {}  # Equal grids become one object, and so travel once.
    with sources.Archives() as archives:
        finder = Finder(archives)
        for pattern in patterns:
            try:
                url = finder.find(pattern) if pattern else None
                if url is None:
                    outcomes.append(None)
                    continue
                with open_file(url, _reader(spec), archives) as image:
                    _check_volumes(url, image, spec)
                    grid = grids.setdefault(image.grid, image.grid)
                    outcomes.append(SubjectFile(url, sources.stamp(url), grid, image.n_volumes, image.first_line))
            except InputError as error:
                outcomes.append(InputError(str(error)))  # Its traceback would keep the file's contents alive.
    return outcomes


def _check_volumes(url: str, image: Image, spec: ImageSpec) -> None:
    if isinstance(spec.volumes, dict):
        _volume_places(url, image, list(spec.volumes.values()))
    elif spec.volumes is None and image.n_volumes > 1:
        raise InputError(
            f"{url} has {image.n_volumes} volumes. Choose one with volume = 1, "
            'or make a view of each with volumes = [1, 2] or volumes = "all".'
        )


def _volume_places(url: str, image: Image, volumes: list[Volume]) -> list[int]:
    """Return each volume's place in the file, counted from 0."""
    places = []
    for volume in volumes:
        if isinstance(volume, int) and volume <= image.n_volumes:
            places.append(volume - 1)
        elif isinstance(volume, str) and image.volume_names.count(volume) == 1:
            places.append(image.volume_names.index(volume))
        else:
            names = f" called {some(image.volume_names)}" if image.volume_names else ""
            raise InputError(
                f"{url} has no volume {volume!r}, only {counted(image.n_volumes, 'volume')}{names}. "
                "Choose from those, counting from 1."
            )
    return places


def _list_faults(faults: list[str], n_faults: int, owner: str, findings: Findings) -> None:
    for fault in faults[:MAX_LISTED]:
        findings.error(owner, fault)
    if n_faults > MAX_LISTED:
        findings.error(owner, f"and {counted(n_faults - MAX_LISTED, 'more file')} with such faults.")


def _sound_files(
    outcomes: list[Outcome], patterns: list[str | None], owner: str, findings: Findings
) -> list[SubjectFile | None]:
    faults = [str(outcome) for outcome in outcomes if isinstance(outcome, InputError)]
    _list_faults(faults, len(faults), owner, findings)
    if not any(outcomes):
        example = next((f", such as {readable(pattern)}" for pattern in patterns if pattern), "")
        raise InputError(
            f"its template matches no subject's file{example}. Check the path and how ids are written. "
            + NEVER_COLLECTED
        )
    lacking = [readable(pattern) for pattern, outcome in zip(patterns, outcomes) if pattern and outcome is None]
    if lacking:
        findings.warn(owner, f"no file for {counted(len(lacking), 'subject')}, who will lack it: {some(lacking, 3)}.")
    files = [outcome if isinstance(outcome, SubjectFile) else None for outcome in outcomes]
    shared = [url for url, count in Counter(file.url for file in files if file).items() if count > 1]
    if shared:
        findings.error(owner, f"several subjects have the same file: {some(shared, 3)}. Give each their own.")
    return files


def _settle_header(
    spec: ImageSpec, files: list[SubjectFile | None], owner: str, findings: Findings
) -> tuple[ImageSpec, list[SubjectFile | None]]:
    """Tell the header "0" that pandas writes above a column from a first value of 0, which no one file can."""
    first_lines = [file.first_line for file in files if file]
    if FirstLine.PLAIN in first_lines:
        return spec, files
    if FirstLine.ZERO in first_lines or len(first_lines) == 1:
        raise InputError(
            "every file's first number is 0, which may be a value or the header that pandas writes. "
            "Say which, with header = false or header = true."
        )
    findings.warn(owner, "the 0 that starts every file is taken for pandas' header. If it is not, say header = false.")
    shorter = [file and replace(file, grid=without_first(file.grid)) for file in files]
    return replace(spec, header=True), shorter


def _plan(path: str, spec: ImageSpec, files: list[SubjectFile | None], findings: Findings) -> ImageSection:
    owner = view_title(path)
    found = [file for file in files if file]
    by_grid: dict[Grid, list[str]] = defaultdict(list)
    for file in found:
        by_grid[file.grid].append(file.url)
    usual = _usual_grid(by_grid)
    picker, outputs, picker_findings = on_worker(make_picker, spec, usual, owner)
    findings.absorb(picker_findings)
    whose = "the mask has" if spec.mask else "the atlas has" if spec.atlas else "most have"
    _check_grids(by_grid, picker.grid, whose, usual, owner, findings)
    volumes = _named_volumes(spec, found, owner, findings)
    present = np.array([file is not None for file in files])
    findings.counts[path] = view_counts(present, len(volumes) * picker.n_features)
    n_views = len(volumes) * len(outputs)
    if n_views > MAX_VIEWS:
        raise InputError(f"it gives {n_views:,} views, and the limit is {MAX_VIEWS:,}. Choose fewer.")
    if n_views > 1:
        findings.counts[path]["views"] = n_views
    source = digest(spec, picker, repr(_stamps(files)))
    views = [_planned(path, name, output, present, source) for name in volumes for output in outputs]
    return ImageSection(path, spec, views, files, list(volumes.values()), picker, [out.columns for out in outputs])


def _usual_grid(by_grid: dict[Grid, list[str]]) -> Grid:
    """Of the commonest few grids, return the one that most files fit: rounding may make each affine unique."""
    common = sorted(by_grid, key=lambda grid: -len(by_grid[grid]))[:50]
    return max(common[:3], key=lambda grid: sum(len(by_grid[other]) for other in common if fits(grid, other)))


def _check_grids(
    by_grid: dict[Grid, list[str]], reference: Grid, whose: str, usual: Grid, owner: str, findings: Findings
) -> None:
    faults = []
    n_faults = 0
    for grid, urls in by_grid.items():
        if not fits(reference, grid):
            faults += [other_grid(url, grid, reference, whose) for url in urls[:MAX_LISTED]]
        elif grid.affine is None and not fits(usual, grid):
            # A mask that names no hemisphere fits either, so the files must also agree among themselves.
            faults += [other_grid(url, grid, usual, "most have") for url in urls[:MAX_LISTED]]
        else:
            continue
        n_faults += len(urls)
    _list_faults(faults, n_faults, owner, findings)


def _named_volumes(spec: ImageSpec, found: list[SubjectFile], owner: str, findings: Findings) -> dict[str, Volume]:
    """Return the chosen volumes, by the name that each adds to the view's path."""
    if spec.volumes != "all":
        return spec.volumes if isinstance(spec.volumes, dict) else {"": 1}
    count = Counter(file.n_volumes for file in found).most_common(1)[0][0]
    odd = [file for file in found if file.n_volumes != count]
    faults = [f"{file.url} has {file.n_volumes} volumes, not {count}. Restore it." for file in odd]
    _list_faults(faults, len(faults), owner, findings)
    return {str(volume): volume for volume in range(1, min(count, MAX_VIEWS + 1) + 1)}


def _planned(path: str, volume: str, output: Output, present: np.ndarray, source: str) -> PlannedView:
    full_path = "/".join(filter(None, (path, volume, output.name)))
    return PlannedView(full_path, output.features, output.space, np.dtype(np.float32), present, source)


@dataclass(frozen=True)
class _Writer:
    """What all the bands of a section share."""

    reader: FileReader
    volumes: list[Volume]
    picker: Picker
    columns: list[slice]
    matrices: list[StoredMatrix]


def _write_band(writer: _Writer, first_row: int, urls: list[str | None]) -> tuple[np.ndarray, np.ndarray]:
    """Return the fields of a `WrittenBand` as a plain tuple, which a checkpoint can hold."""
    block = np.empty((len(writer.volumes), len(urls), writer.picker.n_features), np.float32)
    grid = None
    places = np.empty(0, int)
    with sources.Archives() as archives:
        for i, url in enumerate(urls):
            if url is None:
                block[:, i] = np.nan
                continue
            with open_file(url, writer.reader, archives) as image:
                if image.grid != grid:
                    grid = image.grid
                    places = writer.picker.places_in(url, grid)
                _read_subject(url, image, writer, places, block[:, i])
    parts = (volume[:, columns] for volume in block for columns in writer.columns)
    observed = np.array([matrix.write(first_row, 0, part) for matrix, part in zip(writer.matrices, parts)])
    return observed, block[0][:, sample_features(writer.picker.n_features)]


def _read_subject(url: str, image: Image, writer: _Writer, places: np.ndarray, out: np.ndarray) -> None:
    """Fill `out`, of shape (volumes, features), with the values at `places` in each chosen volume."""
    wanted = np.array(_volume_places(url, image, writer.volumes))
    in_file_order = np.unique(wanted).tolist()
    with np.errstate(over="ignore"):
        # A strict zip runs the reader to its end, where the checksum is tested.
        for place, values in zip(in_file_order, image.read(in_file_order), strict=True):
            out[wanted == place] = writer.picker.reduce(image.scaled(values.take(places)))
    if np.isinf(out).any():
        raise InputError(f"{url} holds infinite or overflowing values. Correct them, or make them NaN.")
