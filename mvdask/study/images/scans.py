"""Find each subject's scans: their sessions and runs, both hemispheres, or their volume in a file of many people."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from mvdask.errors import InputError, counted, some
from mvdask.study import sources
from mvdask.study.findings import Findings
from mvdask.study.images.arrays import read_matrix, read_series, read_vector
from mvdask.study.images.formats import (
    FileReader,
    FirstLine,
    Grid,
    Image,
    image_stamp,
    open_file,
    read_image,
    volume_places,
)
from mvdask.study.images.templates import Finder, fill_template, readable
from mvdask.study.spec.records import ImageSpec
from mvdask.study.subjects import Subjects
from mvdask.study.tables.exclusions import read_id_lines
from mvdask.study.tables.rows import repeated

_PARTICULARS = re.compile(r"'[^']*'|\(.*?\)|\[.*\]|[\d., ]+")


@dataclass(frozen=True)
class SubjectFile:
    """A subject's file, with a sound header."""

    url: str
    stamp: sources.Stamp
    grid: Grid
    n_volumes: int
    first_line: FirstLine
    own_volume: int | None = None  # Counted from 0, in a file whose volumes are people.
    values: np.ndarray | None = None  # (volumes, values), where checking the file has parsed them and there was room.


Scan = list[SubjectFile]  # One file, or one for each hemisphere.


class Fault(NamedTuple):
    url: str
    message: str


@dataclass(frozen=True)
class SubjectScans:
    """What a subject has for one view: the mean of `visit`, less the mean of any `baseline`."""

    visit: list[Scan] = field(default_factory=list)
    baseline: list[Scan] = field(default_factory=list)
    empty: list[str] = field(default_factory=list)  # The files that hold only NaN.
    fault: Fault | None = None

    @property
    def scans(self) -> list[Scan]:
        return self.visit + self.baseline


class Patterns(NamedTuple):
    """Where a subject's files may be: for each hemisphere, the patterns in the order of the templates."""

    visit: list[list[str]]
    baseline: list[list[str]]


def reader_of(spec: ImageSpec) -> FileReader:
    readers = {"vectors": read_vector, "matrices": read_matrix, "timeseries": read_series}
    return read_image if spec.source == "images" else functools.partial(readers[spec.source], options=spec.array)


def subject_patterns(spec: ImageSpec, subjects: Subjects) -> list[Patterns]:
    def filled(templates: list[str]) -> list[list[str]]:
        columns = [fill_template(template, spec.folder, subjects) for template in templates]
        return [[column[i] for column in columns if column[i]] for i in range(len(subjects))]  # type: ignore[misc]

    visits = zip(*(filled(side.templates) for side in spec.sides))
    baselines = zip(*(filled(side.baseline) for side in spec.sides))
    return [Patterns(list(visit), list(baseline)) for visit, baseline in zip(visits, baselines)]


def inspect_band(spec: ImageSpec, patterns: list[Patterns], keep_bytes: int) -> list[SubjectScans]:
    """Find some subjects' files, and read their headers. Up to `keep_bytes` of parsed arrays are kept."""
    with sources.Archives(headers_only=True) as archives:
        inspector = _Inspector(spec, archives, keep_bytes)
        return [inspector.subject(own) for own in patterns]


class _Inspector:
    def __init__(self, spec: ImageSpec, archives: sources.Archives, keep_bytes: int) -> None:
        self._spec = spec
        self._room = keep_bytes
        self._archives = archives
        self._finder = Finder(archives)
        self._grids: dict[Grid, Grid] = {}  # Equal grids become one object, and so travel once.
        self._current = ""  # The file or the pattern that a fault would be about.

    def subject(self, patterns: Patterns) -> SubjectScans:
        empty: list[str] = []
        try:
            visit = self._scans(patterns.visit, empty)
            baseline = self._scans(patterns.baseline, empty)
        except InputError as error:
            return SubjectScans(fault=Fault(self._current, str(error)))
        if not visit or (self._spec.sides[0].baseline and not baseline):
            return SubjectScans(empty=empty)
        return SubjectScans(visit, baseline, empty)

    def _scans(self, patterns: list[list[str]], empty: list[str]) -> list[Scan]:
        by_side = [self._matches(own) for own in patterns]
        if len({len(urls) for urls in by_side}) > 1:
            self._current = max(by_side, key=len)[0]
            raise InputError(f"{self._current} has unequal numbers of left and right files beside it. Pair them up.")
        scans = []
        for urls in zip(*by_side):
            opened = [self._file(url) for url in urls]
            if not any(holds_values for _, holds_values in opened):
                empty += urls
                continue
            scans.append([file for file, _ in opened])
            if self._spec.repeats == "first":
                break
        return scans

    def _matches(self, patterns: list[str]) -> list[str]:
        urls = []
        for pattern in patterns:
            self._current = readable(pattern)
            urls += [url for url in self._finder.find(pattern) if url not in urls]
        if len(urls) > 1 and self._spec.repeats is None:
            raise InputError(
                f"{self._current} matches {len(urls)} files: {some(urls, 3)}. Make the template stricter, or for "
                'sessions and runs say repeats = "first" or repeats = "mean".'
            )
        return urls

    def _file(self, url: str) -> tuple[SubjectFile, bool]:
        """Return a file's header, and whether it holds anything but NaN."""
        self._current = url
        with open_file(url, reader_of(self._spec), self._archives) as image:
            _check_volumes(url, image, self._spec)
            grid = self._grids.setdefault(image.grid, image.grid)
            file = SubjectFile(url, image_stamp(url), grid, image.n_volumes, image.first_line)
            if image.peek or grid.format not in ("vector", "matrix"):
                return file, image.holds_values()
            values = np.array(list(image.read(list(range(image.n_volumes)))))
        self._room -= values.nbytes
        return replace(file, values=values) if self._room >= 0 else file, not np.isnan(values).all()


def _check_volumes(url: str, image: Image, spec: ImageSpec) -> None:
    if spec.source == "timeseries":
        if image.n_volumes < 3:
            raise InputError(f"{url} has {counted(image.n_volumes, 'time point')}, and connectivity needs 3 or more.")
    elif isinstance(spec.volumes, dict):
        volume_places(url, image, list(spec.volumes.values()))
    elif spec.volumes is None and image.n_volumes > 1:
        raise InputError(
            f"{url} has {image.n_volumes} volumes. Choose one with volume = 1, or make a view of each with "
            "volumes = [1, 2] or volumes = \"all\". If they are points in time, use the key 'timeseries'."
        )


def inspect_stack(spec: ImageSpec, subjects: Subjects, owner: str) -> tuple[list[SubjectScans], Findings]:
    """Give each subject their volume of a 4-D file, by the list of ids that `order` names."""
    assert spec.order is not None
    findings = Findings()
    ids = _volume_ids(spec.order, spec.id_pattern)
    stacks = []
    for side in spec.sides:
        url = sources.resolve(spec.folder, side.templates[0])
        with sources.Archives(headers_only=True) as archives, open_file(url, read_image, archives) as image:
            stacks.append(SubjectFile(url, image_stamp(url), image.grid, image.n_volumes, image.first_line))
        if image.n_volumes != len(ids):
            raise InputError(
                f"{url} has {counted(image.n_volumes, 'volume')}, but {spec.order} lists {counted(len(ids), 'id')}. "
                "List one id for each volume, in their order, with no header."
            )
    places = {name: place for place, name in enumerate(ids)}
    known = {*subjects.ids, *subjects.excluded, *subjects.filtered_out}
    unmatched = [name for name in ids if name not in known]
    if places.keys().isdisjoint(subjects.ids):
        raise InputError(
            f"no id in {spec.order} is in the subject table: it has {some(ids, 2)}, not {some(subjects.ids, 2)}. "
            "Adapt them with 'id_pattern'."
        )
    if unmatched:
        findings.warn(owner, f"{spec.order} has {counted(len(unmatched), 'unmatched id')}: {some(unmatched)}.")
    found = [
        SubjectScans([[replace(stack, own_volume=places[name]) for stack in stacks]] if name in places else [])
        for name in subjects.ids
    ]
    return found, findings


def _volume_ids(url: str, id_pattern: str | None) -> list[str]:
    ids = []
    for entry in read_id_lines(url).entries:
        found = re.fullmatch(id_pattern or "(.*)", entry)
        if not found:
            raise InputError(f"{url} has the line {entry!r}, which does not fit 'id_pattern'. Widen it.")
        ids.append(found[1])
    twice = repeated(ids)
    if twice:
        raise InputError(f"{url} lists {some(twice)} twice. Give each volume its own id.")
    return ids


def files_of(found: Iterable[SubjectScans], side: int | None = None) -> Iterator[SubjectFile]:
    """Yield every file, or those of one hemisphere."""
    for own in found:
        for scan in own.scans:
            yield from scan if side is None else [scan[side]]


def report_faults(faults: Iterable[Fault], owner: str, findings: Findings) -> None:
    """Record one error for each cause: the first file's message, and a count of the others."""
    by_cause = defaultdict(list)
    for fault in faults:
        by_cause[_PARTICULARS.sub("", fault.message.replace(fault.url, ""))].append(fault)
    for first, *others in by_cause.values():
        urls = some((fault.url for fault in others), 3)
        more = f" The same goes for {counted(len(others), 'more file')}: {urls}." if others else ""
        findings.error(owner, first.message + more)
