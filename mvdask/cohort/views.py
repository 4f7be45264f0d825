"""The one reader of views: whatever the user gave, models see subjects by features through `View.read`."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from mvdask.cohort.chunks import CHUNK_COLUMNS, StoredMatrix, as_slice, outer
from mvdask.cohort.hierarchy import is_within
from mvdask.errors import InputError, some
from mvdask.runtime.checkpoint import digest

ABSENT = -1


def working_dtype(dtype: Any) -> np.dtype:
    """Float32 where that loses nothing."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


@dataclass(frozen=True)
class Reader:
    """What a task needs to read a view: a matrix, and which of its rows and columns make the view."""

    path: str
    matrix: Any  # a StoredMatrix or a NumPy array; a Dask array until the engine has staged it
    rows: np.ndarray  # for each subject, its row in the matrix, or ABSENT
    columns: np.ndarray | None = None

    @property
    def n_features(self) -> int:
        return self.matrix.shape[1] if self.columns is None else len(self.columns)

    @property
    def dtype(self) -> np.dtype:
        return working_dtype(self.matrix.dtype)

    @property
    def present(self) -> np.ndarray:
        return self.rows != ABSENT

    def read(self, subjects: np.ndarray, features: slice | np.ndarray = slice(None)) -> np.ndarray:
        """The block for these subject positions, C-contiguous, with NaN for what is missing. Never write to it."""
        rows, columns = self._locate(subjects, features)
        there = rows != ABSENT
        if isinstance(self.matrix, StoredMatrix):
            found = self.matrix.read(rows[there], columns)
        else:
            found = self.matrix[outer(as_slice(rows[there]), as_slice(columns))]
        if there.all():
            return np.ascontiguousarray(found, self.dtype)
        block = np.full((len(rows), len(columns)), np.nan, self.dtype)
        block[there] = found
        return block

    def announce(self, subjects: np.ndarray, features: slice) -> None:
        """Say that this block will be read soon."""
        if isinstance(self.matrix, StoredMatrix):
            rows, columns = self._locate(subjects, features)
            self.matrix.announce(rows[rows != ABSENT], columns)

    def _locate(self, subjects: np.ndarray, features: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        columns = np.arange(*features.indices(self.n_features)) if isinstance(features, slice) else features
        return self.rows[subjects], columns if self.columns is None else self.columns[columns]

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
        columns = np.arange(*features.indices(self.n_features)) if isinstance(features, slice) else features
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
            reader.announce(subjects, slice(block.stop if number else block.start, blocks[: number + 2][-1].stop))
        yield block


@dataclass(frozen=True)
class View:
    """A reader, and the identity of its features."""

    reader: Reader
    features: pd.Index | None = None  # names, or voxel or vertex numbers in `space`; None if unlabelled
    space: dict[str, Any] | None = None

    def matched_to(self, features: pd.Index | None, count: int, space: dict[str, Any] | None) -> "View":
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
        if len(lost := features[places < 0]):
            raise InputError(
                f"View {reader.path!r} lacks {len(lost)} of the {count} features that the model was fitted on: "
                f"{some(lost)}. Add them, as empty columns if they were not measured."
            )
        columns = places if reader.columns is None else reader.columns[places]
        return replace(self, reader=replace(reader, columns=columns), features=features)


def _same_space(a: dict[str, Any], b: dict[str, Any]) -> bool:
    """Equal, but for the rounding that image headers put on an affine."""
    return a.keys() == b.keys() and all(
        np.allclose(a[key], b[key], atol=1e-3) if key == "affine" else a[key] == b[key] for key in a
    )


@dataclass(frozen=True)
class Data:
    """Views aligned on one list of subjects."""

    subjects: pd.Index  # ids as the user gave them, or row numbers
    views: dict[str, View]
    variables: pd.DataFrame = field(default_factory=pd.DataFrame)
    labelled: bool = True  # whether `subjects` are ids to match on
    one_order: bool = True  # whether every labelled input listed the same subjects in the same order
    numeric: frozenset[str] = frozenset()  # the variables declared to be numbers; categories have their own dtype
    groups: str | None = None  # the variable that the cohort declares as its default groups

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
        views = {
            path: replace(view, reader=replace(view.reader, rows=view.reader.rows[positions]))
            for path, view in self.views.items()
        }
        variables = self.variables.iloc[positions] if len(self.variables.columns) else self.variables
        return replace(self, subjects=self.subjects[positions], views=views, variables=variables)
