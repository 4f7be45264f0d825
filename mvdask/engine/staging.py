"""Make inputs readable from any task, and find room for scratch files."""

import contextlib
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import replace

import dask
import numpy as np
import pandas as pd
from dask.utils import format_bytes

from mvdask.cohort.inputs import as_view, from_cohort
from mvdask.cohort.store import open_cohort
from mvdask.cohort.views import ABSENT, Data, Reader, View
from mvdask.cohort.writer import write_data
from mvdask.errors import InputError
from mvdask.runtime import files
from mvdask.runtime.cluster import current_client, on_worker, resources
from mvdask.runtime.settings import current

SMALL_BYTES = 2**26


def scratch_root() -> str | None:
    """A folder that every worker sees: the checkpoint folder, or on one machine its temporary folder."""
    return current().checkpoint or (on_worker(tempfile.gettempdir) if resources().one_machine else None)


def check_scratch(purpose: str, size: int) -> str:
    """The `scratch_root`, if there is one with room."""
    root = scratch_root()
    if root is None:
        raise InputError(
            f"{purpose} take {format_bytes(size)} in a folder that every worker sees. "
            "Name one with mvdask.settings(checkpoint=...) or --checkpoint."
        )
    free = on_worker(files.free_bytes, root)
    if free < size:
        raise InputError(
            f"{purpose} take {format_bytes(size)} in {root}, which has {format_bytes(int(free))} free. "
            "Free some space, keep checkpoints elsewhere, or keep none."
        )
    return root


@contextlib.contextmanager
def scratch_folder(purpose: str, size: int) -> Iterator[str]:
    root = check_scratch(purpose, size)
    folder = f"{root}/mvdask-scratch-{uuid.uuid4().hex}"
    on_worker(files.make_private_folder, folder)
    try:
        yield folder
    finally:
        with contextlib.suppress(Exception):  # the cluster may be gone, and that error matters more
            on_worker(files.remove, folder)


@contextlib.contextmanager
def staged(data: Data) -> Iterator[Data]:
    """The same data without Dask arrays, or arrays too large to send to a worker.

    Views are read many times, in blocks of the engine's choosing. So those are written once to a scratch store,
    unless they are small enough to load.
    """
    matrices = {path: view.reader.matrix for path, view in data.views.items()}
    lazy = {path: matrix for path, matrix in matrices.items() if dask.is_dask_collection(matrix)}
    if lazy and sum(matrix.nbytes for matrix in lazy.values()) <= SMALL_BYTES:
        loaded = {path: _loaded(data.views[path], matrix) for path, matrix in dask.compute(lazy)[0].items()}
        data = replace(data, views=data.views | loaded)
        lazy = {}
    arrays = {path: matrix for path, matrix in matrices.items() if isinstance(matrix, np.ndarray)}
    if arrays and current_client() and sum(m.nbytes for m in arrays.values()) > resources().task_bytes / 4:
        lazy |= arrays
    if not lazy:
        yield data
        return
    size = sum(matrix.nbytes for matrix in lazy.values())
    with scratch_folder("Views that are not in a cohort store", size) as folder:
        bare = {path: View(data.views[path].reader) for path in lazy}
        write_data(f"{folder}/views", Data(pd.RangeIndex(len(data.subjects)), bare))
        stored = from_cohort(open_cohort(f"{folder}/views")).views
        views = {path: replace(data.views[path], reader=view.reader) for path, view in stored.items()}
        yield replace(data, views=data.views | views)


def _loaded(view: View, matrix: np.ndarray) -> View:
    old = view.reader
    rows = as_view(old.path, matrix)[0].reader.rows
    return replace(
        view, reader=Reader(old.path, matrix, np.where(old.rows != ABSENT, rows[old.rows], ABSENT), old.columns)
    )
