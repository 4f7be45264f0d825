"""Write arrays to a cohort store, out of core."""

import contextlib
import os
import uuid
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from dask import is_dask_collection

from mvdask.cohort import store
from mvdask.cohort.chunks import StoredMatrix, as_slice, outer
from mvdask.cohort.inputs import MatrixLike, as_text, from_mapping, is_mudata
from mvdask.cohort.variables import SubjectTable, check_groups, check_variable_names
from mvdask.cohort.views import ABSENT, Data, Reader, feature_blocks
from mvdask.errors import InputError, StoreError, some
from mvdask.runtime import files
from mvdask.runtime.cluster import current_client, on_worker
from mvdask.runtime.graph import Graph, Ref

CELLS_PER_TASK = 2**23


def write_cohort(
    path: str | os.PathLike[str],
    views: Mapping[str, MatrixLike | None],
    subjects: pd.DataFrame | None = None,
    *,
    numeric: str | Collection[str] = (),
    groups: str | None = None,
    overwrite: bool = False,
) -> xr.DataTree:
    """Write views to a new cohort store, and open it.

    Parameters
    ----------
    path
        A folder or an fsspec URL.
    views
        View path -> subjects by features: a NumPy, Dask or sparse array, a DataFrame, a DataArray or an AnnData.
        A MuData serves as the whole mapping, and its `obs` as `subjects`. Labelled views
        are matched by subject id; the others follow the order of `subjects`. NaN marks an empty cell.
        None declares a view or branch that this cohort never collected, so that a model which has it can predict.
    subjects
        Subject variables, such as the outcome, with the ids as the index or in a column `subject`. A column of
        pandas' `category` dtype stays categories, even if they are coded as numbers.
    numeric
        The subject variables that are quantities, though they may look like codes.
    groups
        The subject variable, such as a family or a person with several visits, whose subjects stay together in
        every fold unless a call names other groups.
    overwrite
        Replace a store that is already there, once the new one is whole.

    Returns
    -------
    xarray.DataTree
        The new cohort, as `open_cohort` returns it.

    Examples
    --------
    >>> table = pd.DataFrame({"diagnosis": ["AD", "control"], "site": pd.Categorical([1, 2])}, index=["s1", "s2"])
    >>> cohort = mvdask.write_cohort("cohort.zarr", {"mri/thickness": np.ones((2, 68))}, table)
    """
    url = files.locate(path)
    if is_mudata(views):
        modalities: MatrixLike = views
        views = dict(modalities.mod)
        subjects = modalities.obs if subjects is None else subjects
    if not isinstance(views, Mapping) or not isinstance(subjects, pd.DataFrame | None):
        raise InputError("views must be a dict, as in {'mri/thickness': table}, and subjects a pandas DataFrame.")
    if subjects is not None and "subject" in subjects.columns:
        subjects = subjects.set_index("subject")
    numeric = frozenset([numeric] if isinstance(numeric, str) else numeric)
    _check_declarations(pd.DataFrame() if subjects is None else subjects.rename(columns=str), numeric, groups)
    data = replace(from_mapping(views, subjects), numeric=numeric, groups=groups)
    for view_path in data.views:
        store.check_folder_names(url, view_path)
    replacing = on_worker(check_target, url, overwrite)
    home = on_worker(files.behind_links, url) if replacing else url
    draft = f"{home}.{uuid.uuid4().hex[:8]}.partial" if replacing else url
    try:
        write_data(draft, data)
    except BaseException:
        with contextlib.suppress(Exception):
            on_worker(files.remove, draft)
        raise
    if replacing:
        on_worker(store.replace_store, draft, home)
    return store.open_cohort(url)


def _check_declarations(subjects: pd.DataFrame, numeric: frozenset[str], groups: str | None) -> None:
    if not isinstance(groups, str | None):
        raise InputError("groups must be the name of one column of subjects, as in groups='family'.")
    check_variable_names(list(subjects.columns))
    for name in [*numeric, groups]:
        if name is not None and name not in subjects:
            raise InputError(f"subjects has no column {name!r} to declare. It has {some(subjects, 20) or 'none'}.")
    for name in numeric:
        if not pd.api.types.is_numeric_dtype(subjects[name].infer_objects()):
            raise InputError(f"numeric names {name!r}, whose dtype is {subjects[name].dtype}. Convert it to numbers.")
    if groups is not None:
        check_groups(subjects[groups])


def check_target(url: str, overwrite: bool) -> bool:
    """Return whether there is a store to replace. Nothing else is ever written over."""
    if not files.names_in(url):
        return False
    if store.root_attrs(url) is None:
        raise StoreError(f"{url} exists and is not a cohort store, so it is left alone. Choose another path.")
    if not overwrite:
        raise StoreError(f"{url} already exists. Choose another path, or ask to overwrite it.")
    return True


def write_data(url: str, data: Data) -> None:
    """Write a whole store where there is none."""
    ids = as_text(data.subjects)
    variables = data.variables.set_axis(ids) if data.variables.size else pd.DataFrame(index=ids)
    on_worker(store.begin_store, url, SubjectTable(variables, data.numeric, data.groups), {})
    graph = Graph()
    finished = []
    for path, view in data.views.items():
        shape = (len(ids), view.reader.n_features)
        matrix = on_worker(store.begin_view, url, path, shape, view.reader.dtype)
        add_writes = _add_dask_writes if is_dask_collection(view.reader.matrix) else _add_copies
        writes = add_writes(graph, view.reader, matrix)
        attrs = {} if view.space is None else {"space": view.space}
        finished.append(graph.add(_finish, url, matrix, writes, view.features, attrs))
    graph.compute(finished, "Writing views")
    on_worker(store.commit_store, url, list(data.views), {"absent": list(data.absent)})


class _Written(NamedTuple):
    """What a task has written."""

    first_row: int
    observed: np.ndarray  # The number of cells that are not empty, in each of its rows.


def _add_dask_writes(graph: Graph, reader: Reader, matrix: StoredMatrix) -> list[Ref[_Written]]:
    array = reader.matrix.astype(matrix.dtype)
    if not np.array_equal(reader.rows, np.arange(array.shape[0])):
        array = np.where((reader.rows == ABSENT)[:, None], np.nan, array[np.maximum(reader.rows, 0)])
    if reader.columns is not None:
        array = array[:, reader.columns]
    # The nearest whole number of chunks keeps the rechunk local, whatever the input's chunks.
    height, width = matrix.chunks
    rows = height * max(1, array.chunksize[0] // height)
    columns = width * max(1, min(array.chunksize[1] // width, 4 * CELLS_PER_TASK // (rows * width)))
    blocks = graph.blocks(array.rechunk((rows, columns)))
    return [graph.add(_write_block, matrix, i * rows, j * columns, block) for (i, j), block in blocks.items()]


def _add_copies(graph: Graph, reader: Reader, matrix: StoredMatrix) -> list[Ref[_Written]]:
    height, width = matrix.chunks
    columns_per_task = width * max(1, CELLS_PER_TASK // (height * width))
    return [
        graph.add(_copy_block, _block_reader(reader, band, span), matrix, band.start, span.start)
        for band in feature_blocks(0, matrix.shape[0], height)
        for span in feature_blocks(0, matrix.shape[1], columns_per_task)
    ]


def _block_reader(reader: Reader, band: slice, span: slice) -> Reader:
    """Return a reader of one block. For a cluster, it carries no more of an in-memory array than that block."""
    rows = reader.rows[band]
    columns = np.arange(span.start, span.stop) if reader.columns is None else reader.columns[span]
    if isinstance(reader.matrix, StoredMatrix) or current_client() is None:
        return replace(reader, rows=rows, columns=columns)
    there = rows != ABSENT
    block = reader.matrix[outer(as_slice(rows[there]), as_slice(columns))]
    return Reader(reader.path, block, np.where(there, np.cumsum(there) - 1, ABSENT))


def _copy_block(reader: Reader, matrix: StoredMatrix, row: int, column: int) -> _Written:
    return _write_block(matrix, row, column, reader.read(np.arange(len(reader.rows))))


def _write_block(matrix: StoredMatrix, row: int, column: int, block: np.ndarray) -> _Written:
    return _Written(row, matrix.write(row, column, block))


def _finish(
    url: str, matrix: StoredMatrix, writes: list[_Written], features: pd.Index | None, attrs: store.Attrs
) -> None:
    observed = np.zeros(matrix.shape[0], np.int64)
    for first_row, counts in writes:
        observed[first_row : first_row + len(counts)] += counts
    store.finish_view(url, matrix.view, observed, features, attrs)
