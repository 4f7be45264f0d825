"""What a study file says, as plain records. docs/study-file.md explains each key."""

import datetime
from dataclasses import dataclass, field

SUBJECTS = "[subjects]"
FOLLOW_UP = "[follow_up]"
STUDY_FILE = "The study file"

Cell = str | int | float
Volume = int | str  # A number counted from 1, or a map's name.


@dataclass(frozen=True)
class Pivot:
    """How to spread a long table. Its rows are filtered first."""

    values_from: str
    id: str | None
    where: tuple[tuple[str, tuple[Cell, ...]], ...]


@dataclass(frozen=True)
class Layout:
    """How a table's file is written, where that is declared."""

    sheet: str | None = None
    header_row: int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    transpose: bool = False
    names_from: str | None = None
    annotations: tuple[str, ...] = ()
    pivot: Pivot | None = None
    modality: str | None = None
    layer: str | None = None
    value_labels: bool = False
    is_subject_table: bool = False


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
    coordinates: str | None = None


@dataclass(frozen=True)
class OutcomeSpec:
    """An outcome that is derived from dates. Its follow-up ends at the earliest of the columns and closing dates."""

    diagnosis: list[str]
    end_columns: list[str]
    closing: list[datetime.date]


@dataclass(frozen=True)
class FollowUpSpec:
    """The section [follow_up]. It names columns of the subject table."""

    baseline: str
    outcomes: dict[str, OutcomeSpec]
    death: list[str]
    birth: list[str]  # A date, or a year and a month.
    age: str | None
    day_first: bool | None
    drop_faulty: bool


@dataclass(frozen=True)
class SubjectSpec:
    """The section [subjects], with [follow_up] if there is one."""

    table: TableSpec
    outcome: str | None
    exclude: list[str]
    kinship: str | None
    groups: str | None
    numeric: list[str]
    follow_up: FollowUpSpec | None = None
    are_new: bool = False  # Whether a fitted model is to be applied to them, so that they need only its columns.


@dataclass(frozen=True)
class Side:
    """The files of one hemisphere, or all the files of a view that is not split so."""

    name: str
    templates: list[str]
    baseline: list[str]
    mask: str | None
    atlas: str | None
    labels: dict[str, str] | str  # The regions' names by label, or a table of them.


@dataclass(frozen=True)
class ArrayOptions:
    """Where the numbers are in a subject's vector, matrix or time series."""

    header: bool | None = None  # Whether the first line is a header, though it looks like numbers.
    value: str | None = None
    name: str | None = None
    variable: str | None = None
    transpose: bool = False


@dataclass(frozen=True)
class ImageSpec:
    """Files for each subject. `source` is the key that names them, such as "images" or "vectors"."""

    source: str
    folder: str
    sides: list[Side]
    array: ArrayOptions = ArrayOptions()
    repeats: str | None = None
    regions: str = "means"
    atlas_map: Volume | None = None
    resample: bool = False
    volumes: dict[str, Volume] | str | None = None  # By the name of the view that each gives, or "all".
    order: str | None = None  # The list of ids, for one file whose volumes are people.
    id_pattern: str | None = None
    connectivity: str = "correlation"
    fill: float | None = None
    names: list[str] = field(default_factory=list)  # Those that `fill` joins on. By default, all that occur.
    template: str | None = None
    coordinates: str | None = None


@dataclass(frozen=True)
class Study:
    """The usable sections of a study file."""

    subjects: SubjectSpec | None
    views: dict[str, TableSpec | ImageSpec]
    absent: list[str] = field(default_factory=list)  # The views and branches that were never collected.


def view_title(path: str) -> str:
    """Name a view at the start of a message."""
    return f"View {path[:200]!r}"
