"""Readers made from others: of a joined view's members, of some features, or of a copy in memory."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from dask.sizeof import sizeof

from mvdask.cohort.views import ABSENT, AnyReader, JoinedReader, Reader, feature_blocks


class EveryonesReader(JoinedReader):
    """Views side by side, that count as present for every subject. One who lacks them all has only empty cells."""

    @property
    def present(self) -> np.ndarray:
        return np.ones(len(self.members[0].rows), bool)


class ViewOutline(NamedTuple):
    """What a task that has a view's Gram still needs to know of the view."""

    path: str
    n_features: int
    present: np.ndarray

    @staticmethod
    def of(reader: AnyReader) -> "ViewOutline":
        return ViewOutline(reader.path, reader.n_features, reader.present)


@sizeof.register(Reader)
@sizeof.register(JoinedReader)
def _bytes_held(reader: AnyReader) -> int:
    """What the scheduler weighs when it places a task."""
    return sum(part.rows.nbytes + getattr(part.matrix, "nbytes", 0) for part in members(reader))


def members(reader: AnyReader) -> tuple[Reader, ...]:
    """The views that make up a reader."""
    return reader.members if isinstance(reader, JoinedReader) else (reader,)


def offsets(reader: AnyReader) -> np.ndarray:
    """Where each member's features start, and where the last one's end."""
    return np.cumsum([0, *(member.n_features for member in members(reader))])


def feature_runs(reader: AnyReader, width: int) -> list[slice]:
    """Runs of at most `width` features, none of which crosses from one member into the next."""
    starts = offsets(reader).tolist()
    return [run for start, stop in zip(starts, starts[1:]) for run in feature_blocks(start, stop, width)]


def narrowed(reader: AnyReader, features: slice | np.ndarray) -> AnyReader:
    """A reader of only a run or a sorted array of the features."""
    if isinstance(features, slice):
        if features.indices(reader.n_features) == (0, reader.n_features, 1):
            return reader
        features = np.arange(*features.indices(reader.n_features))
    if isinstance(reader, Reader):
        return _with_columns(reader, features)
    starts = offsets(reader)
    shares = np.split(features, np.searchsorted(features, starts[1:-1]))
    parts = [_with_columns(part, own - start) for part, start, own in zip(reader.members, starts, shares) if len(own)]
    return parts[0] if len(parts) == 1 else JoinedReader(reader.path, tuple(parts))


def _with_columns(reader: Reader, features: np.ndarray) -> Reader:
    return replace(reader, columns=features if reader.columns is None else reader.columns[features])


def loaded(reader: AnyReader, subjects: np.ndarray) -> AnyReader:
    """A reader of the same view that holds these subjects' rows in memory. Any other subject lacks it."""
    if isinstance(reader, JoinedReader):
        return replace(reader, members=tuple(_loaded_member(member, subjects) for member in reader.members))
    return _loaded_member(reader, subjects)


def _loaded_member(reader: Reader, subjects: np.ndarray) -> Reader:
    subjects = subjects[reader.rows[subjects] != ABSENT]
    rows = np.full(len(reader.rows), ABSENT)
    rows[subjects] = np.arange(len(subjects))
    return Reader(reader.path, reader.read(subjects), rows)
