"""What a study file says, as plain records. docs/study-file.md explains each key."""

from dataclasses import dataclass, field

SUBJECTS = "[subjects]"
STUDY_FILE = "The study file"

Cell = str | int | float
Volume = int | str  # A number counted from 1, or a map's name.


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
    """Which cells to take from some tables. Columns are named by the selectors of `tables.columns.Header`."""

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
    categorical: dict[str, list[Cell]] = field(default_factory=dict)  # An empty list means the levels that occur.
    rename: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class SubjectSpec:
    """The section [subjects]."""

    table: TableSpec
    outcome: str | None
    exclude: list[str]
    kinship: str | None
    groups: str | None
    numeric: list[str]


@dataclass(frozen=True)
class ImageSpec:
    """A file for each subject. `source` is the key that names it: "images", "vectors" or "matrices"."""

    source: str
    folder: str
    template: str
    mask: str | None = None
    atlas: str | None = None
    regions: str = "means"
    labels: dict[str, str] = field(default_factory=dict)
    volumes: dict[str, Volume] | str | None = None  # By the name of the view that each gives, or "all".
    header: bool | None = None  # Whether a vector's first line is a header, though it looks like a number.


@dataclass(frozen=True)
class Study:
    """The usable sections of a study file."""

    subjects: SubjectSpec | None
    views: dict[str, TableSpec | ImageSpec]
    absent: list[str] = field(default_factory=list)  # The views and branches that were never collected.


def view_title(path: str) -> str:
    """Name a view at the start of a message."""
    return f"View {path[:200]!r}"
