"""Views that come from a file for each subject: check the headers, then write bands of subjects."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from mvdask.cohort.chunks import StoredMatrix
from mvdask.cohort.hierarchy import MAX_VIEWS
from mvdask.cohort.views import feature_blocks
from mvdask.errors import InputError, counted, some
from mvdask.runtime.checkpoint import digest
from mvdask.runtime.cluster import on_worker
from mvdask.runtime.graph import Graph, Ref
from mvdask.study import sources
from mvdask.study.findings import Findings
from mvdask.study.grids import Output, Picker, make_picker, other_grid, voxel_map
from mvdask.study.images import Grid, Image, open_file, read_image
from mvdask.study.plan import Planned, view_counts
from mvdask.study.spec import ImageSpec, view_title
from mvdask.study.subjects import Subjects
from mvdask.study.templates import Finder, fill_template, readable
from mvdask.study.vectors import read_matrix, read_vector

READERS = {"images": read_image, "vectors": read_vector, "matrices": read_matrix}
BAND_SUBJECTS = 64
BAND_BYTES = 2**30
MAX_LISTED = 20  # faulty files named for each view


@dataclass(frozen=True)
class Found:
    """A subject's file, with a sound header."""

    url: str
    stamp: tuple[int, str]
    grid: Grid
    n_volumes: int


@dataclass(frozen=True)
class ImageJob:
    """A checked section. Its views are each chosen volume's outputs, volume by volume."""

    spec: ImageSpec
    views: list[Planned]
    files: list[Found | None]
    volumes: list[int | str]
    picker: Picker
    columns: list[slice]

    def band_height(self, task_bytes: int) -> int:
        """Subjects for each task. It does not grow with the cohort, and so neither does memory."""
        row_bytes = 4 * len(self.volumes) * self.picker.n_features
        most = max(1, min(BAND_SUBJECTS, min(BAND_BYTES, task_bytes // 3) // row_bytes))
        return -(-len(self.files) // -(-len(self.files) // most))

    def band_keys(self, layout: str, height: int) -> list[str]:
        """A key for each band's checkpoint, which a changed file changes for its band alone."""
        stamps = [file and (file.url, *file.stamp) for file in self.files]
        return [digest(layout, band, repr(stamps[band])) for band in feature_blocks(0, len(stamps), height)]

    def add_writes(self, graph: Graph, matrices: list[StoredMatrix], keys: list[str]) -> list[Ref]:
        """Tasks that fill the matrices from top to bottom, each returning its rows' counts of observed cells."""
        shared = graph.share(_Writer(self.spec.source, self.volumes, self.picker, self.columns, matrices))
        urls = [file and file.url for file in self.files]
        bands = feature_blocks(0, len(urls), matrices[0].chunks[0])
        return [
            graph.add(_write_band, shared, band.start, urls[band], key=key, save=True) for band, key in zip(bands, keys)
        ]


def survey_images(
    specs: dict[str, ImageSpec], subjects: Subjects, threads: int, findings: Findings
) -> dict[str, ImageJob]:
    """Find every subject's files and check their headers."""
    graph, patterns, refs = Graph(), {}, {}
    # Few tasks, since each lists the folders anew.
    groups = feature_blocks(0, len(subjects.variables), max(32, -(-len(subjects.variables) // (4 * threads))))
    for path, spec in specs.items():
        with findings.catching(view_title(path)):
            patterns[path] = fill_template(spec.template, spec.folder, subjects)
            refs[path] = [graph.add(_inspect, spec, patterns[path][group]) for group in groups]
    results = iter(graph.compute([ref for path in refs for ref in refs[path]], "Reading headers"))
    jobs = {}
    for path in refs:
        outcomes = [outcome for _ in groups for outcome in next(results)]
        with findings.catching(view_title(path)):
            files = _sound_files(outcomes, patterns[path], view_title(path), findings)
            if any(files):
                jobs[path] = _plan(path, specs[path], files, findings)
    return jobs


def _inspect(spec: ImageSpec, patterns: list[str | None]) -> list[Found | str | None]:
    """For each subject: their file, or what is wrong with it, or None if they have none."""
    outcomes: list[Found | str | None] = []
    grids: dict[Grid, Grid] = {}  # equal grids become one object, and so travel once
    with sources.Archives() as archives:
        finder = Finder(archives)
        for pattern in patterns:
            try:
                if not pattern or not (urls := finder.matches(pattern)):
                    outcomes.append(None)
                    continue
                if len(urls) > 1:
                    raise InputError(
                        f"{readable(pattern)} matches {len(urls)} files: {some(urls, 3)}. Make the template stricter."
                    )
                with open_file(urls[0], READERS[spec.source], archives) as image:
                    _volume_places(urls[0], image, _asked_volumes(spec))
                    grid = grids.setdefault(image.grid, image.grid)
                    outcomes.append(Found(urls[0], sources.stamp(urls[0]), grid, image.n_volumes))
            except InputError as error:
                outcomes.append(str(error))
    return outcomes


def _asked_volumes(spec: ImageSpec) -> list[int | str] | None:
    return list(spec.volumes.values()) if isinstance(spec.volumes, dict) else [] if spec.volumes else None


def _volume_places(url: str, image: Image, volumes: list[int | str] | None) -> list[int]:
    if volumes is None:
        if image.n_volumes > 1:
            raise InputError(
                f"{url} has {image.n_volumes} volumes. Choose one with volume = 1, "
                'or make a view of each with volumes = [1, 2] or volumes = "all".'
            )
        return [0]
    for volume in volumes:
        if image.volume_names.count(volume) != 1 if isinstance(volume, str) else volume > image.n_volumes:
            names = f" called {some(image.volume_names)}" if image.volume_names else ""
            raise InputError(
                f"{url} has no volume {volume!r}, only {counted(image.n_volumes, 'volume')}{names}. "
                "Choose from those, counting from 1."
            )
    return [image.volume_names.index(volume) if isinstance(volume, str) else volume - 1 for volume in volumes]


def _list_faults(faults: list[str], owner: str, findings: Findings) -> None:
    for fault in faults[:MAX_LISTED]:
        findings.error(owner, fault)
    if len(faults) > MAX_LISTED:
        findings.error(owner, f"and {counted(len(faults) - MAX_LISTED, 'more file')} with such faults.")


def _sound_files(
    outcomes: list[Found | str | None], patterns: list[str | None], owner: str, findings: Findings
) -> list[Found | None]:
    _list_faults([outcome for outcome in outcomes if isinstance(outcome, str)], owner, findings)
    if not any(outcomes):
        example = next((f", such as {readable(pattern)}" for pattern in patterns if pattern), "")
        raise InputError(f"its template matches no subject's file{example}. Check the path and how ids are written.")
    if lacking := [readable(pattern) for pattern, outcome in zip(patterns, outcomes) if pattern and not outcome]:
        findings.warn(owner, f"no file for {counted(len(lacking), 'subject')}, who will lack it: {some(lacking, 3)}.")
    files = [outcome if isinstance(outcome, Found) else None for outcome in outcomes]
    if shared := [url for url, count in Counter(file.url for file in files if file).items() if count > 1]:
        findings.error(owner, f"several subjects have the same file: {some(shared, 3)}. Give each their own.")
    return files


def _plan(path: str, spec: ImageSpec, files: list[Found | None], findings: Findings) -> ImageJob:
    owner, found = view_title(path), [file for file in files if file]
    by_grid: dict[Grid, list[str]] = defaultdict(list)
    for file in found:
        by_grid[file.grid].append(file.url)
    usual = _usual_grid(by_grid)
    picker, outputs, notes = on_worker(make_picker, spec, usual, owner)
    findings.absorb(notes)
    whose = "the mask has" if spec.mask else "the atlas has" if spec.atlas else "most have"
    faults = []
    for grid, urls in by_grid.items():
        # A mask that names no hemisphere fits either, so the files must also agree among themselves.
        others = [(picker.grid, whose)] + ([(usual, "most have")] if grid.affine is None else [])
        if unlike := next((other for other in others if voxel_map(other[0], grid) is None), None):
            faults += [other_grid(url, grid, *unlike) for url in urls[:MAX_LISTED]] + [""] * (len(urls) - MAX_LISTED)
    _list_faults(sorted(faults, key=lambda fault: not fault), owner, findings)
    volumes = _named_volumes(spec, found, owner, findings)
    present = np.array([file is not None for file in files])
    findings.counts[path] = view_counts(present, len(volumes) * picker.n_features)
    if len(volumes) * len(outputs) > MAX_VIEWS:
        raise InputError(
            f"it gives {len(volumes) * len(outputs):,} views, and the limit is {MAX_VIEWS:,}. Choose fewer."
        )
    if len(volumes) * len(outputs) > 1:
        findings.counts[path]["views"] = len(volumes) * len(outputs)
    source = digest(spec, picker, repr([file and (file.url, file.stamp) for file in files]))
    views = [_planned(path, name, output, present, source) for name in volumes for output in outputs]
    return ImageJob(spec, views, files, list(volumes.values()), picker, [output.columns for output in outputs])


def _usual_grid(by_grid: dict[Grid, list[str]]) -> Grid:
    """Of the commonest few grids, the one that most files fit: rounding may make each affine unique."""
    common = sorted(by_grid, key=lambda grid: -len(by_grid[grid]))[:50]
    return max(common[:3], key=lambda grid: sum(len(by_grid[g]) for g in common if voxel_map(grid, g) is not None))


def _named_volumes(spec: ImageSpec, found: list[Found], owner: str, findings: Findings) -> dict[str, Any]:
    """The chosen volumes, by the name that each adds to the view's path."""
    if spec.volumes != "all":
        return spec.volumes if isinstance(spec.volumes, dict) else {"": 1}
    count = Counter(file.n_volumes for file in found).most_common(1)[0][0]
    odd = [file for file in found if file.n_volumes != count]
    _list_faults(
        [f"{file.url} has {file.n_volumes} volumes, not {count}. Restore it." for file in odd], owner, findings
    )
    return {str(volume): volume for volume in range(1, min(count, MAX_VIEWS + 1) + 1)}


def _planned(path: str, volume: str, output: Output, present: np.ndarray, source: str) -> Planned:
    full_path = "/".join(filter(None, (path, volume, output.name)))
    return Planned(full_path, output.features, output.space, np.dtype(np.float32), present, source)


@dataclass(frozen=True)
class _Writer:
    """What all the bands of a section share."""

    source: str
    volumes: list[int | str]
    picker: Picker
    columns: list[slice]
    matrices: list[StoredMatrix]


def _write_band(writer: _Writer, row: int, urls: list[str | None]) -> np.ndarray:
    block = np.empty((len(writer.volumes), len(urls), writer.picker.n_features), np.float32)
    grid, places = None, np.empty(0, int)
    with sources.Archives() as archives:
        for i, url in enumerate(urls):
            if url is None:
                block[:, i] = np.nan
                continue
            with open_file(url, READERS[writer.source], archives) as image:
                if image.grid != grid:
                    grid, places = image.grid, writer.picker.places_in(url, image.grid)
                _read_subject(url, image, writer, places, block[:, i])
    parts = (volume[:, columns] for volume in block for columns in writer.columns)
    return np.array([matrix.write(row, 0, part) for matrix, part in zip(writer.matrices, parts)])


def _read_subject(url: str, image: Image, writer: _Writer, places: np.ndarray, out: np.ndarray) -> None:
    wanted = np.array(_volume_places(url, image, writer.volumes))
    in_file_order = np.unique(wanted).tolist()
    with np.errstate(over="ignore"):
        # Strict, so that the reader runs to its end, where the checksum is tested.
        for place, values in zip(in_file_order, image.read(in_file_order), strict=True):
            out[wanted == place] = writer.picker.reduce(image.scaled(values.take(places)))
    if np.isinf(out).any():
        raise InputError(f"{url} holds infinite or overflowing values. Correct them, or make them NaN.")
