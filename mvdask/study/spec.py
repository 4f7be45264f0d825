"""Read a study file into plain records. No other file is opened here."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from mvdask.cohort.hierarchy import MAX_DEPTH, check_paths
from mvdask.errors import InputError
from mvdask.study import keys, sources
from mvdask.study.findings import Findings

MAX_STUDY_BYTES = 2 * 2**20
SUBJECTS = "[subjects]"
STUDY_FILE = "The study file"
# tomllib's work grows with the square of a dotted key's length, so such a key is refused before parsing.
_ENDLESS_KEY = re.compile(
    r"""(?m)(?:^|[\[{,])[ \t]*+(?:(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){32}"""
)

Cell = str | int | float


@dataclass(frozen=True)
class Layout:
    """How a table's file is written, where that is declared."""

    sheet: str | None = None
    header_row: int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    transpose: bool = False


@dataclass(frozen=True)
class TableSpec:
    """Which cells to take from some tables. Columns are named by the selectors of `columns.Header`."""

    urls: list[str]
    layout: Layout = Layout()
    id: str | None = None
    id_pattern: str | None = None
    id_prefix: str = ""
    columns: list[str] = field(default_factory=list)
    drop: list[str] = field(default_factory=list)
    fields: list[str | int] = field(default_factory=list)
    instance: int | None = None
    where: dict[str, list[Cell]] = field(default_factory=dict)
    missing: dict[str, list[Cell]] = field(default_factory=dict)
    replace: dict[str, dict[str, Cell]] = field(default_factory=dict)
    categorical: dict[str, list[Cell]] = field(default_factory=dict)  # no levels: those that occur
    rename: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class SubjectSpec:
    table: TableSpec
    outcome: str | None
    exclude: list[str]
    kinship: str | None
    groups: str | None
    numeric: list[str]


@dataclass(frozen=True)
class ImageSpec:
    """A file for each subject: an image, or by `source` a vector or a matrix."""

    source: str
    folder: str
    template: str
    mask: str | None = None
    atlas: str | None = None
    regions: str = "means"
    labels: dict[str, str] = field(default_factory=dict)
    volumes: dict[str, int | str] | str | None = None  # by the name of the view each gives, or "all"


@dataclass(frozen=True)
class Study:
    subjects: SubjectSpec | None  # None if its section is unusable
    views: dict[str, TableSpec | ImageSpec]


def view_title(path: str) -> str:
    return f"View {path[:200]!r}"


def read_study(url: str) -> tuple[Study, Findings]:
    """The usable sections of a study file, and what is wrong with it."""
    findings = Findings()
    with findings.catching(STUDY_FILE):
        with sources.opened(url) as file:
            raw = file.read(MAX_STUDY_BYTES + 1)
        return parse_study(raw, url.rpartition("/")[0], findings), findings
    return Study(None, {}), findings


def parse_study(raw: bytes, folder: str, findings: Findings) -> Study:
    document = keys.lowered(_load_toml(raw), STUDY_FILE, findings)
    for key in [key for key in document if key not in ("subjects", "views")]:
        findings.error(STUDY_FILE, keys.unknown_key(key, ["subjects", "views"]))
    subjects, views = None, {}
    with findings.catching(SUBJECTS):
        subjects = _subject_spec(document.get("subjects"), folder, findings)
    if not (isinstance(document.get("views"), dict) and document["views"]):
        raise InputError('it has no views. Add a section such as [views."mri/thickness"], with table = "file.csv".')
    sections = [found for path, section in document["views"].items() for found in _view_sections(path, section)]
    check_paths([path for path, _ in sections])
    for path, section in sections:
        with findings.catching(view_title(path)):
            views[path] = _view_spec(path, section, folder, findings)
    return Study(subjects, views)


def _load_toml(raw: bytes) -> dict[str, Any]:
    if len(raw) > MAX_STUDY_BYTES:
        raise InputError(f"it is over {MAX_STUDY_BYTES // 2**20} MB, the limit. Check that this is the study.toml.")
    try:
        text = "\n".join(re.split(r"\r\n?", sources.decoded(raw)[0]))
        if _ENDLESS_KEY.search(text):
            raise RecursionError
        return tomllib.loads(text)
    except RecursionError:
        raise InputError(f"it is nested too deeply. Views may lie {MAX_DEPTH} levels deep.") from None
    except ValueError as error:
        raise InputError(
            f"it is not valid TOML: {str(error)[:300]}. Put text and view paths in straight quotes, "
            'as in [views."a/b"], write file paths with /, and separate words with plain spaces.'
        ) from None


def _view_sections(path: str, section: Any) -> Iterator[tuple[str, Any]]:
    """Unfold [views.a.b], which means the same as [views."a/b"]."""
    is_branch = isinstance(section, dict) and section and all(isinstance(item, dict) for item in section.values())
    if is_branch and path.count("/") < MAX_DEPTH:
        for name, child in section.items():
            yield from _view_sections(f"{path}/{name}", child)
    else:
        yield path, section


def _subject_spec(section: Any, folder: str, findings: Findings) -> SubjectSpec:
    given = keys.valid_keys(section, keys.SUBJECT_KEYS, SUBJECTS, findings) if isinstance(section, dict) else {}
    if "table" not in given:
        raise InputError('the study needs this section, with the subject table, as in table = "participants.tsv".')
    exclude = [sources.resolve(folder, name) for name in _listed(given.pop("exclude", []))]
    kinship = sources.resolve(folder, given.pop("kinship")) if "kinship" in given else None
    outcome = given.pop("outcome", None)
    groups = given.pop("groups", None)
    numeric = _listed(given.pop("numeric", []))
    return SubjectSpec(_table_spec(given, folder), outcome, exclude, kinship, groups, numeric)


def _view_spec(path: str, section: Any, folder: str, findings: Findings) -> TableSpec | ImageSpec:
    if not isinstance(section, dict):
        raise InputError('it must be a section, such as [views."mri/thickness"], with its keys on the lines below.')
    named = [source for source in keys.VIEW_KEYS if source in map(str.lower, section)]
    every_key = {key: kind for kinds in keys.VIEW_KEYS.values() for key, kind in kinds.items()}
    kinds = keys.VIEW_KEYS[named[0]] if len(named) == 1 else every_key
    given = keys.valid_keys(section, kinds, view_title(path), findings)
    if len(named) != 1 or named[0] not in given:
        raise InputError(f"say where it comes from, with exactly one of the keys {', '.join(keys.VIEW_KEYS)}.")
    return _table_spec(given, folder) if named == ["table"] else _image_spec(named[0], given, folder)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _table_spec(given: dict[str, Any], folder: str) -> TableSpec:
    urls = list(dict.fromkeys(sources.resolve(folder, name) for name in _listed(given.pop("table"))))
    layout = Layout(**{key: given.pop(key) for key in Layout.__annotations__ if key in given})
    if not isinstance(given.get("missing", {}), dict):
        given["missing"] = {"*": given["missing"]}
    if not isinstance(given.get("categorical", {}), dict):
        given["categorical"] = {name: [] for name in _listed(given["categorical"])}
    for key in given.keys() & {"columns", "drop", "fields"}:
        given[key] = _listed(given[key])
    for key in given.keys() & {"where", "missing"}:
        given[key] = {name: _listed(values) for name, values in given[key].items()}
    return TableSpec(urls, layout, **given)


def _image_spec(source: str, given: dict[str, Any], folder: str) -> ImageSpec:
    if "atlas" not in given and (idle := sorted(given.keys() & {"regions", "labels"})):
        raise InputError(f"{idle[0]!r} needs an atlas. Add the key 'atlas', or remove {idle[0]!r}.")
    if "volume" in given and "volumes" in given:
        raise InputError("give either 'volume', for one view, or 'volumes', for a view of each.")
    if "volume" in given:
        given["volumes"] = {"": given.pop("volume")}
    elif isinstance(given.get("volumes"), list):
        given["volumes"] = {str(volume): volume for volume in given["volumes"]}
    for key in given.keys() & {"mask", "atlas"}:
        given[key] = sources.resolve(folder, given[key])
    return ImageSpec(source, folder, given.pop(source), **given)
