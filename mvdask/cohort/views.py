"""The one reader of views: whatever the user gave, models see subjects by features through `View.read`."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from dask import is_dask_collection
from numpy.typing import DTypeLike

from mvdask.cohort.anatomy import EDGE
from mvdask.cohort.chunks import CHUNK_COLUMNS, StoredMatrix, as_slice, outer
from mvdask.cohort.hierarchy import is_within
from mvdask.cohort.history import History
from mvdask.cohort.maps import Space
from mvdask.errors import InputError, some
from mvdask.runtime.checkpoint import digest

ABSENT = -1


def working_dtype(dtype: DTypeLike) -> np.dtype:
    """Return float32 where that loses nothing, and else float64."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def empty_rows(matrix: np.ndarray) -> np.ndarray:
    """Find the rows of a NumPy or Dask array that are all NaN. Only those that start with NaN are read in full."""
    if matrix.dtype.kind != "f":
        return np.empty(0, int)
    suspects = np.flatnonzero(np.asarray(np.isnan(matrix[:, 0])))
    if len(suspects) and is_dask_collection(matrix):
        return suspects[np.asarray(np.isnan(matrix[suspects]).all(axis=1))]
    return np.array([row for row in suspects if np.isnan(matrix[row]).all()], int)


def _feature_numbers(features: slice | np.ndarray, n_features: int) -> np.ndarray:
    return np.arange(*features.indices(n_features)) if isinstance(features, slice) else features


@dataclass(frozen=True)
class Reader:
    """What a task needs to read a view: a matrix, and which of its rows and columns make the view."""

    path: str
    matrix: Any  # A StoredMatrix or a NumPy array, or a Dask array until the engine has staged it.
    rows: np.ndarray  # For each subject, its row in the matrix, or ABSENT.
    columns: np.ndarray | None = None

    @property
    def n_features(self) -> int:
        return self.matrix.shape[1] if self.columns is None else len(self.columns)

    @property
    def dtype(self) -> np.dtype:
        return working_dtype(self.matrix.dtype)

    @property
    def present(self) -> np.ndarray:
        """Whether each subject has the view. A Dask array's empty rows are not known until they are asked for."""
        listed = self.rows != ABSENT
        if is_dask_collection(self.matrix):
            return listed & ~np.isin(self.rows, empty_rows(self.matrix))
        return listed

    def read(self, subjects: np.ndarray, features: slice | np.ndarray = slice(None)) -> np.ndarray:
        """The block for these subject positions, C-contiguous, with NaN for what is missing. Never write to it."""
        rows = self.rows[subjects]
        there = rows != ABSENT
        if isinstance(self.matrix, StoredMatrix):
            found = self.matrix.read(rows[there], self._columns(features))
        elif self.columns is None and isinstance(features, slice):
            found = self.matrix[as_slice(rows[there]), features]
        else:
            found = self.matrix[outer(as_slice(rows[there]), as_slice(self._columns(features)))]
        if there.all():
            return np.ascontiguousarray(found, self.dtype)
        block = np.full((len(rows), found.shape[1]), np.nan, self.dtype)
        block[there] = found
        return block

    def announce(self, subjects: np.ndarray, features: slice) -> None:
        """Say that this block will be read soon."""
        if isinstance(self.matrix, StoredMatrix):
            rows = self.rows[subjects]
            self.matrix.announce(rows[rows != ABSENT], self._columns(features))

    def _columns(self, features: slice | np.ndarray) -> np.ndarray:
        columns = _feature_numbers(features, self.n_features)
        return columns if self.columns is None else self.columns[columns]

    def fingerprint(self) -> str:
        """A digest that changes whenever the view's values do."""
        content = self.matrix.fingerprint() if isinstance(self.matrix, StoredMatrix) else self.matrix
        return digest(content, self.rows, self.columns)


@dataclass(frozen=True)
class JoinedReader:
    """Several views side by side, read as one. A subject has it if they have any of them."""

    path: str
    members: tuple[Reader, ...]

    @property
    def n_features(self) -> int:
        return sum(member.n_features for member in self.members)

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*(member.dtype for member in self.members))

    @property
    def present(self) -> np.ndarray:
        return np.any([member.present for member in self.members], axis=0)

    def read(self, subjects: np.ndarray, features: slice | np.ndarray = slice(None)) -> np.ndarray:
        columns = _feature_numbers(features, self.n_features)
        block = np.empty((len(subjects), len(columns)), self.dtype)
        start = 0
        for member in self.members:
            places = np.flatnonzero((columns >= start) & (columns < start + member.n_features))
            if len(places):
                block[:, as_slice(places)] = member.read(subjects, columns[places] - start)
            start += member.n_features
        return block


AnyReader = Reader | JoinedReader


def feature_blocks(start: int, stop: int, width: int = CHUNK_COLUMNS) -> list[slice]:
    """Blocks of a fixed width, so that sums do not depend on how the input was chunked."""
    return [slice(left, min(left + width, stop)) for left in range(start, stop, width)]


def blocks_ahead(reader: AnyReader, subjects: np.ndarray, span: slice) -> Iterator[slice]:
    """The feature blocks of a span, with the disk kept one block ahead of the caller."""
    blocks = feature_blocks(span.start, span.stop)
    for number, block in enumerate(blocks):
        if isinstance(reader, Reader):
            start = block.stop if number else block.start
            following = blocks[min(number + 1, len(blocks) - 1)]
            reader.announce(subjects, slice(start, following.stop))
        yield block


@dataclass(frozen=True)
class View:
    """A reader, and the identity of its features."""

    reader: Reader
    features: pd.Index | None = None  # Names, or voxel or vertex numbers in `space`. None if they are unlabelled.
    space: Space | None = None

    @staticmethod
    def empty(path: str, n_subjects: int, n_features: int, features: pd.Index | None, space: Space | None) -> "View":
        """Return a view that no subject has."""
        reader = Reader(path, np.empty((0, n_features), np.float32), np.full(n_subjects, ABSENT))
        return View(reader, features, space)

    def with_rows(self, rows: np.ndarray) -> "View":
        """Return this view for other subjects, given each one's row in the matrix or ABSENT."""
        return replace(self, reader=replace(self.reader, rows=rows))

    def matched_to(self, features: pd.Index | None, count: int, space: Space | None) -> "View":
        """This view with exactly the features that a model was fitted on, in their order."""
        reader = self.reader
        if space is not None and self.space is not None and not _same_space(space, self.space):
            raise InputError(
                f"View {reader.path!r} lies on another grid or surface than the one the model was fitted on. "
                "Ingest it with the same mask."
            )
        if features is None or self.features is None:
            if reader.n_features != count:
                raise InputError(
                    f"View {reader.path!r} has {reader.n_features} features, but the model was fitted on {count}. "
                    "Give the same features."
                )
            return self
        if features.equals(self.features):
            return self
        places = self.features.get_indexer(features)
        if (places < 0).all() and (space or {}).get("format") == "matrix":
            places = _as_in_format_1(self.features).get_indexer(_as_in_format_1(features))
        lost = features[places < 0]
        if len(lost):
            extra = self.features.difference(features, sort=False)
            renamed = f" It also has {some(extra)}: if those are new names, 'rename' them." if len(extra) else ""
            raise InputError(
                f"View {reader.path!r} lacks {len(lost)} of the {count} features that the model was fitted on: "
                f"{some(lost)}. Add them, as empty columns if they were not measured.{renamed}"
            )
        columns = places if reader.columns is None else reader.columns[places]
        return replace(self, reader=replace(reader, columns=columns), features=features)


def _same_space(a: Space, b: Space) -> bool:
    """Equal, but for the rounding that image headers put on an affine, and for what only figures read."""
    if "format" not in a or "format" not in b:  # A table has coordinates at most.
        return True
    keys = a.keys() - {"anatomy"}
    return keys == b.keys() - {"anatomy"} and all(
        np.allclose(a[key], b[key], atol=1e-3) if key == "affine" else a[key] == b[key] for key in keys
    )


def _as_in_format_1(edges: pd.Index) -> pd.Index:
    """Stores and models of format 1 call the connection between a and b "a_b"."""
    return edges.str.replace(EDGE, "_")


@dataclass(frozen=True)
class Data:
    """Views aligned on one list of subjects.

    Attributes
    ----------
    subjects
        The ids as the user gave them, or row numbers.
    views
        The views, by path.
    variables
        The subject variables. Those that are declared categorical have pandas' `category` dtype.
    labelled
        Whether `subjects` are ids to match on.
    one_order
        Whether every labelled input listed the same subjects in the same order.
    numeric
        The variables that are declared to be numbers.
    groups
        The variable that the cohort declares as its default groups.
    absent
        The views and branches that the cohort declares it never collected. They are not among `views`.
    history
        Who was left out before the cohort was stored, and which outcomes were derived from dates.
    """

    subjects: pd.Index
    views: dict[str, View]
    variables: pd.DataFrame = field(default_factory=pd.DataFrame)
    labelled: bool = True
    one_order: bool = True
    numeric: frozenset[str] = frozenset()
    groups: str | None = None
    absent: tuple[str, ...] = ()
    history: History = History()

    def declares_absent(self, path: str) -> bool:
        """Return whether a view is lacking on purpose, and not through a misspelt name."""
        return any(is_within(path, node) for node in self.absent)

    def only(self, nodes: list[str]) -> "Data":
        """The views at or below these paths."""
        if not len(nodes):
            raise InputError(f"views is empty. Leave it out, or choose from {some(self.views, 20)}.")
        for node in nodes:
            if not any(is_within(path, node) for path in self.views):
                raise InputError(f"There is no view or branch {node!r}. The views are {some(self.views, 20)}.")
        kept = {path: view for path, view in self.views.items() if any(is_within(path, n) for n in nodes)}
        return replace(self, views=kept)

    def joined(self, node: str) -> AnyReader:
        """All the features at or below a path, as one reader. Its columns follow the views' sorted paths."""
        members = tuple(self.views[path].reader for path in sorted(self.views) if is_within(path, node))
        return members[0] if len(members) == 1 else JoinedReader(node, members)

    def take(self, positions: np.ndarray) -> "Data":
        """The subjects at these positions."""
        views = {path: view.with_rows(view.reader.rows[positions]) for path, view in self.views.items()}
        variables = self.variables.iloc[positions] if len(self.variables.columns) else self.variables
        return replace(self, subjects=self.subjects[positions], views=views, variables=variables)
