"""The layout of a cohort store, and opening one. docs/store.md describes the format."""

import json
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import zarr
from xarray.backends import BackendArray
from xarray.core import indexing
from zarr.codecs import BytesCodec, Crc32cCodec

from mvdask.cohort.chunks import StoredMatrix, chunk_shape
from mvdask.cohort.variables import CATEGORICAL, CODING, NUMERIC, SubjectTable, check_variable_names, storable
from mvdask.errors import StoreError
from mvdask.runtime import files
from mvdask.runtime.cluster import on_worker

FORMAT = 2
_GROUP = {"zarr_format": 3, "node_type": "group"}


@dataclass(frozen=True)
class StoredView:
    matrix: StoredMatrix
    present: np.ndarray
    features: pd.Index | None
    attrs: dict[str, Any]


def open_cohort(path: str | os.PathLike[str]) -> xr.DataTree:
    """Open a cohort store, reading no view's values until they are needed.

    The root holds the `subject` coordinate and the subject variables. Each leaf under `views` holds the
    matrix `X` and the flag `present`.
    """
    root, views = on_worker(read_layout, files.locate(path))
    nodes = {"/": root}
    for view_path, view in views.items():
        matrix = xr.Variable(("subject", "feature"), indexing.LazilyIndexedArray(LazyMatrix(view.matrix)))
        coords = {} if view.features is None else {"feature": view.features}
        nodes[f"/views/{view_path}"] = xr.Dataset(
            {"X": matrix, "present": ("subject", view.present)}, coords, view.attrs
        )
    return xr.DataTree.from_dict(nodes)


class LazyMatrix(BackendArray):
    """Lets xarray select from a stored matrix without reading it."""

    def __init__(self, matrix: StoredMatrix) -> None:
        self.matrix, self.shape, self.dtype = matrix, matrix.shape, matrix.dtype

    def __getitem__(self, key: Any) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        rows, columns = (np.arange(size)[part] for size, part in zip(self.shape, key))
        block = on_worker(self.matrix.read, np.atleast_1d(rows), np.atleast_1d(columns))
        return block.reshape(rows.shape + columns.shape)


def root_attrs(url: str) -> dict[str, Any] | None:
    """The root's attributes, or None if `url` is no cohort store."""
    try:
        attrs = json.loads(files.read_bytes(f"{url}/zarr.json")).get("attributes", {})
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return attrs if "mvdask_format" in attrs else None


def read_layout(url: str) -> tuple[xr.Dataset, dict[str, StoredView]]:
    """Everything in a store but the views' values."""
    attrs = root_attrs(url)
    if attrs is None:
        fault = "is not a cohort store" if files.exists(url) else "does not exist, or the workers cannot see it"
        raise StoreError(f"{url} {fault}. Check the path, or make a store with `mvdask ingest` or write_cohort.")
    if attrs["mvdask_format"] > FORMAT:
        raise StoreError(f"{url} has format {attrs['mvdask_format']}, from a newer mvdask. Upgrade mvdask.")
    if not attrs["views"]:
        raise StoreError(f"{url} was never finished. Run the command that was writing it again.")
    if attrs["mvdask_format"] == 1:
        attrs = _from_format_1(attrs)
    codings = {name: {CODING: coding} for coding in (CATEGORICAL, NUMERIC) for name in attrs[coding]}
    part = "The subject table"
    try:
        columns = {name: _read_vector(f"{url}/{name}") for name in attrs["variables"]}
        root = xr.Dataset(
            {name: ("subject", values, codings.get(name)) for name, values in columns.items()},
            {"subject": _read_vector(f"{url}/subject")},
            attrs,
        )
        views = {}
        for path in attrs["views"]:
            part = f"View {path!r}"
            views[path] = _read_view(url, path)
    except (OSError, ValueError, KeyError) as error:
        raise StoreError(
            f"{part} of {url} is damaged or incomplete ({error}). Restore the store or write it again."
        ) from None
    return root, views


def _from_format_1(attrs: dict[str, Any]) -> dict[str, Any]:
    """Format 1 declares nothing, but its counts hold "families" exactly when a kinship file made `family`."""
    has_kinship = "families" in attrs.get("ingested", {}).get("[subjects]", {})
    return {**attrs, CATEGORICAL: [], NUMERIC: [], "groups": "family" if has_kinship else None}


def _read_view(url: str, path: str) -> StoredView:
    leaf = f"{url}/views/{path}"
    attrs = _metadata(leaf)["attributes"]
    features = pd.Index(_read_vector(f"{leaf}/feature")) if attrs["named"] else None
    return StoredView(stored_matrix(url, path), _read_vector(f"{leaf}/present"), features, attrs)


def stored_matrix(url: str, path: str) -> StoredMatrix:
    array = f"{url}/views/{path}/X"
    meta = _metadata(array)
    chunks = meta["chunk_grid"]["configuration"]["chunk_shape"]
    return StoredMatrix(path, array, tuple(meta["shape"]), tuple(chunks), np.dtype(meta["data_type"]))


def _metadata(url: str) -> dict[str, Any]:
    return json.loads(files.read_bytes(f"{url}/zarr.json"))


def _read_vector(url: str) -> np.ndarray:
    if not files.exists(f"{url}/c/0"):  # Zarr would return its fill value in silence
        raise FileNotFoundError(f"{url}/c/0 is lost")
    values = np.asarray(zarr.open_array(url, mode="r", zarr_format=3)[:])
    return values.astype(object) if values.dtype.kind == "T" else values


def _write_vector(url: str, dimension: str, values: np.ndarray) -> None:
    text = values.dtype.kind in "OUT"
    array = zarr.create_array(
        url,
        shape=values.shape,
        chunks=values.shape,
        dtype=str if text else values.dtype,
        compressors=[Crc32cCodec()],
        dimension_names=[dimension],
        config={"write_empty_chunks": True},
        overwrite=True,
    )
    array[:] = values


def _write_group(url: str, attrs: dict[str, Any]) -> None:
    files.write_bytes(f"{url}/zarr.json", json.dumps({**_GROUP, "attributes": attrs}, indent=1).encode())


def begin_store(url: str, table: SubjectTable) -> None:
    """Write the subject table, indexed by id. The store does not open until `commit_store`."""
    subjects = table.variables
    names = [str(name) for name in subjects.columns]
    check_variable_names(names)
    _write_group(url, {"mvdask_format": FORMAT, "views": [], **table.attrs()})
    _write_vector(f"{url}/subject", "subject", subjects.index.to_numpy(object))
    for name, (_, column) in zip(names, subjects.items()):
        _write_vector(f"{url}/{name}", "subject", storable(column))


def restart_store(url: str, table: SubjectTable) -> None:
    """Like `begin_store`, over whatever store is there. Its variables go, and its views stay but are unlisted."""
    if attrs := root_attrs(url):
        _write_group(url, {**attrs, "views": []})
        for name in set(attrs["variables"]).intersection(files.names_in(url)) | {"subject"}:
            files.remove(f"{url}/{name}")
    begin_store(url, table)


def begin_view(url: str, path: str, shape: tuple[int, int], dtype: Any, chunk_rows: int | None = None) -> StoredMatrix:
    """Lay out a view's matrix, to be filled through `StoredMatrix.write`."""
    rows, columns = chunk_shape(*shape)
    zarr.create_array(
        f"{url}/views/{path}/X",
        shape=shape,
        chunks=(chunk_rows or rows, columns),
        dtype=dtype,
        serializer=BytesCodec(endian="little"),
        compressors=[Crc32cCodec()],
        fill_value=np.inf,  # never admitted as data, so other readers can tell a lost chunk too
        dimension_names=["subject", "feature"],
        overwrite=True,
    )
    return stored_matrix(url, path)


def finish_view(url: str, path: str, observed: np.ndarray, features: pd.Index | None, attrs: dict[str, Any]) -> None:
    """Describe a filled view. `observed` counts each subject's non-empty cells.

    `attrs["space"]`, if there, is JSON that says which grid or surface the feature labels index.
    """
    leaf = f"{url}/views/{path}"
    present = observed > 0
    _write_vector(f"{leaf}/present", "subject", present)
    if features is not None:
        _write_vector(f"{leaf}/feature", "feature", features.to_numpy())
    empty = int(present.sum()) * stored_matrix(url, path).shape[1] - int(observed.sum())
    _write_group(leaf, {**attrs, "named": features is not None, "empty_cells": empty})


def view_attrs(url: str, path: str) -> dict[str, Any]:
    """A view's attributes, which are empty unless it was finished."""
    try:
        return _metadata(f"{url}/views/{path}").get("attributes", {})
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}


def remove_view(url: str, path: str) -> None:
    """Its description goes first, so that a half-removed view never looks finished."""
    files.remove(f"{url}/views/{path}/zarr.json")
    files.remove(f"{url}/views/{path}")


def move_matrix(draft: str, url: str, path: str) -> None:
    """Move a filled matrix from one store to another, where `finish_view` then describes it."""
    if files.is_local(url):
        os.makedirs(f"{url}/views/{path}", exist_ok=True)
    files.move(f"{draft}/views/{path}/X", f"{url}/views/{path}/X")


def prune_views(url: str, paths: list[str]) -> None:
    """Remove everything under `views` but these. `commit_store` describes their branches again."""
    branches, wanted = _branches(paths), {f"views/{path}" for path in paths}
    for branch in branches | {"views"}:
        for name in files.names_in(f"{url}/{branch}"):
            if name == "zarr.json":
                files.remove(f"{url}/{branch}/{name}")
            elif (node := f"{branch}/{name}") not in wanted and node not in branches:
                remove_view(url, node.removeprefix("views/"))


def _branches(paths: list[str]) -> set[str]:
    return {f"views/{path}"[:i] for path in paths for i, letter in enumerate(f"views/{path}") if letter == "/"}


def commit_store(url: str, paths: list[str], **attrs: Any) -> None:
    """List the finished views in the root, last of all, which is what lets the store open."""
    for branch in _branches(paths):
        _write_group(f"{url}/{branch}", {})
    _write_group(url, {**(root_attrs(url) or {}), **attrs, "views": paths})


def replace_store(draft: str, url: str) -> None:
    """Put a finished store in another's place. The old one is deleted only once the new one stands."""
    old = f"{draft}.old"
    files.move(url, old)
    files.move(draft, url)
    files.remove(old)
