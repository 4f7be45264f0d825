"""The layout of a cohort store, and opening one. docs/store.md describes the format."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import zarr
from numpy.typing import DTypeLike
from xarray.backends import BackendArray
from xarray.core import indexing
from zarr.abc.buffer import Buffer
from zarr.buffer import cpu
from zarr.codecs import BytesCodec, Crc32cCodec
from zarr.storage import MemoryStore

from mvdask.cohort.chunks import StoredMatrix, chunk_shape
from mvdask.cohort.hierarchy import as_path_part, branches_of
from mvdask.cohort.variables import CATEGORICAL, CODING, NUMERIC, SubjectTable, check_variable_names, storable
from mvdask.errors import InputError, StoreError
from mvdask.runtime import files
from mvdask.runtime.checkpoint import digest
from mvdask.runtime.cluster import on_worker

FORMAT = 2
_GROUP = {"zarr_format": 3, "node_type": "group"}
_WINDOWS_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|.*[. ]", re.IGNORECASE)

Attrs = dict[str, Any]  # The JSON attributes of a Zarr group.


@dataclass(frozen=True)
class StoredView:
    matrix: StoredMatrix
    present: np.ndarray
    features: pd.Index | None
    attrs: Attrs


def open_cohort(path: str | os.PathLike[str]) -> xr.DataTree:
    """Open a cohort store, reading no view's values until they are needed.

    Parameters
    ----------
    path
        A folder or an fsspec URL.

    Returns
    -------
    xarray.DataTree
        The root holds the `subject` coordinate and the subject variables. Each leaf under `views` holds the
        matrix `X` and the flag `present`. Reading a view that has changed since raises `StoreError`.

    Examples
    --------
    >>> cohort = mvdask.open_cohort("cohort.zarr")
    >>> cohort["views/blood/X"].to_pandas()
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
        self.matrix = matrix
        self.shape = matrix.shape
        self.dtype = matrix.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[int | slice | np.ndarray, ...]) -> np.ndarray:
        rows = np.arange(self.shape[0])[key[0]]
        columns = np.arange(self.shape[1])[key[1]]
        block = on_worker(self.matrix.read, np.atleast_1d(rows), np.atleast_1d(columns))
        return block.reshape(rows.shape + columns.shape)


def root_attrs(url: str) -> Attrs | None:
    """Read the root's attributes, or return None if `url` is no cohort store."""
    try:
        attrs = json.loads(files.read_bytes(f"{url}/zarr.json")).get("attributes", {})
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return attrs if "mvdask_format" in attrs else None


def read_layout(url: str) -> tuple[xr.Dataset, dict[str, StoredView]]:
    """Read everything in a store but the views' values."""
    attrs = _finished_attrs(url)
    with _reading(url, "The subject table"):
        root = _read_root(url, _from_format_1(attrs) if attrs["mvdask_format"] == 1 else attrs)
    views = {}
    for path in attrs["views"]:
        with _reading(url, f"View {path!r}"):
            views[path] = _read_view(url, path)
    if root_attrs(url) != attrs:
        raise StoreError(f"{url} was written again while it was being opened. Open it again once that has finished.")
    return root, views


def _finished_attrs(url: str) -> Attrs:
    attrs = root_attrs(url)
    if attrs is None:
        fault = "is not a cohort store" if files.exists(url) else "does not exist, or the workers cannot see it"
        raise StoreError(f"{url} {fault}. Check the path, or make a store with `mvdask ingest` or write_cohort.")
    if attrs["mvdask_format"] > FORMAT:
        raise StoreError(f"{url} has format {attrs['mvdask_format']}, from a newer mvdask. Upgrade mvdask.")
    if not attrs["views"]:
        raise StoreError(f"{url} was never finished. Run the command that was writing it again.")
    return attrs


@contextlib.contextmanager
def _reading(url: str, part: str) -> Iterator[None]:
    try:
        yield
    except StoreError:
        raise
    except (FileNotFoundError, ValueError, KeyError) as error:
        raise StoreError(
            f"{part} of {url} is damaged or incomplete ({error}). Restore the store or write it again."
        ) from None
    except OSError as error:
        raise StoreError(f"{part} of {url} cannot be read ({error}). Fix that and open it again.") from None


def _from_format_1(attrs: Attrs) -> Attrs:
    """Format 1 declares nothing, but its counts hold "families" exactly when a kinship file made `family`."""
    has_kinship = "families" in attrs.get("ingested", {}).get("[subjects]", {})
    return {**attrs, CATEGORICAL: [], NUMERIC: [], "groups": "family" if has_kinship else None}


def _read_root(url: str, attrs: Attrs) -> xr.Dataset:
    codings = {name: {CODING: coding} for coding in (CATEGORICAL, NUMERIC) for name in attrs[coding]}
    variables = {name: ("subject", _read_vector(f"{url}/{name}"), codings.get(name)) for name in attrs["variables"]}
    shown = {key: value for key, value in attrs.items() if key != "excluded"}  # Only an ingest needs that.
    return xr.Dataset(variables, {"subject": _read_vector(f"{url}/subject")}, shown)


def _read_view(url: str, path: str) -> StoredView:
    leaf = f"{url}/views/{path}"
    attrs = _metadata(leaf)["attributes"]
    features = pd.Index(_read_vector(f"{leaf}/feature")) if attrs["named"] else None
    matrix = stored_matrix(url, path)
    # Format 1 has no list of the checksums, so each chunk is asked for its own.
    checksums = bytes.fromhex(attrs.pop("checksums")) if "checksums" in attrs else matrix.read_checksums()
    return StoredView(replace(matrix, checksums=checksums), _read_vector(f"{leaf}/present"), features, attrs)


def stored_matrix(url: str, path: str) -> StoredMatrix:
    array = f"{url}/views/{path}/X"
    meta = _metadata(array)
    chunks = meta["chunk_grid"]["configuration"]["chunk_shape"]
    return StoredMatrix(path, array, tuple(meta["shape"]), tuple(chunks), np.dtype(meta["data_type"]))


def _metadata(url: str) -> Attrs:
    return json.loads(files.read_bytes(f"{url}/zarr.json"))


def _read_vector(url: str) -> np.ndarray:
    names = ("zarr.json", "c/0")
    stored: dict[str, Buffer] = {name: cpu.Buffer.from_bytes(files.read_bytes(f"{url}/{name}")) for name in names}
    values = np.asarray(zarr.open_array(MemoryStore(stored), mode="r", zarr_format=3)[:])
    return values.astype(object) if values.dtype.kind == "T" else values


def _write_vector(url: str, dimension: str, values: np.ndarray) -> None:
    text = values.dtype.kind in "OUT"
    stored: dict[str, Buffer] = {}
    array = zarr.create_array(
        MemoryStore(stored),
        shape=values.shape,
        chunks=values.shape,
        dtype=str if text else values.dtype,
        compressors=[Crc32cCodec()],
        dimension_names=[dimension],
        config={"write_empty_chunks": True},
    )
    array[:] = values
    _write_array(url, stored)


def _write_array(url: str, stored: dict[str, Buffer]) -> None:
    """Write what Zarr made in memory. Given the URL itself, it would take some views' names for patterns."""
    for name, content in stored.items():
        files.write_bytes(f"{url}/{name}", content.to_bytes())


def _write_group(url: str, attrs: Attrs) -> None:
    files.write_bytes(f"{url}/zarr.json", json.dumps({**_GROUP, "attributes": attrs}, indent=1).encode())


def begin_store(url: str, table: SubjectTable, attrs: Attrs) -> None:
    """Write the subject table, indexed by id. The store does not open until `commit_store`."""
    subjects = table.variables.rename(columns=str)
    check_variable_names(list(subjects.columns))
    ids = subjects.index.to_numpy(object)
    # By this digest, `read_layout` notices that the subjects were written again while it read.
    layout = {"mvdask_format": FORMAT, "views": [], "subjects_digest": digest(repr(ids.tolist()))}
    _write_group(url, layout | table.attrs() | attrs)
    _write_vector(f"{url}/subject", "subject", ids)
    for name, column in subjects.items():
        _write_vector(f"{url}/{name}", "subject", storable(column))


def restart_store(url: str, table: SubjectTable, attrs: Attrs) -> None:
    """Like `begin_store`, over whatever store is there. Its variables go, and its views stay but are unlisted."""
    old = root_attrs(url)
    if old is not None:
        _write_group(url, {**old, "views": []})
        for name in set(old["variables"]).intersection(files.names_in(url)) | {"subject"}:
            files.remove(f"{url}/{name}")
    begin_store(url, table, attrs)


def check_folder_names(url: str, path: str) -> None:
    """Refuse a view whose path cannot be folders on this machine."""
    for name in path.split("/") if os.name == "nt" and files.is_local(url) else ():
        if as_path_part(name) != name or _WINDOWS_RESERVED.fullmatch(name):
            raise InputError(
                f"View {path!r} cannot be stored on Windows, which forbids a folder called {name!r}. Rename it: avoid "
                'the characters <>:"|?*, a dot or a space at the end, and the names of devices such as aux.'
            )


def begin_view(
    url: str, path: str, shape: tuple[int, int], dtype: DTypeLike, chunk_rows: int | None = None
) -> StoredMatrix:
    """Lay out a view's matrix, to be filled through `StoredMatrix.write`."""
    rows, columns = chunk_shape(*shape)
    stored: dict[str, Buffer] = {}
    zarr.create_array(
        MemoryStore(stored),
        shape=shape,
        chunks=(chunk_rows or rows, columns),
        dtype=dtype,
        serializer=BytesCodec(endian="little"),
        compressors=[Crc32cCodec()],
        fill_value=np.inf,  # Data never holds it, so other readers can tell a lost chunk too.
        dimension_names=["subject", "feature"],
    )
    _write_array(f"{url}/views/{path}/X", stored)
    return stored_matrix(url, path)


def finish_view(url: str, path: str, observed: np.ndarray, features: pd.Index | None, attrs: Attrs) -> None:
    """Describe a filled view. `observed` counts each subject's non-empty cells.

    `attrs["space"]`, if there, is JSON that says which grid or surface the feature labels index.
    """
    leaf = f"{url}/views/{path}"
    present = observed > 0
    _write_vector(f"{leaf}/present", "subject", present)
    if features is not None:
        _write_vector(f"{leaf}/feature", "feature", features.to_numpy())
    matrix = stored_matrix(url, path)
    description = {
        "named": features is not None,
        "empty_cells": int(present.sum()) * matrix.shape[1] - int(observed.sum()),
        "checksums": matrix.read_checksums().hex(),
    }
    _write_group(leaf, attrs | description)


def view_attrs(url: str, path: str) -> Attrs:
    """Read a view's attributes, which are empty unless it was finished."""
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
    leaves = {f"views/{path}" for path in paths}
    branches = branches_of(leaves)
    for branch in branches | {"views"}:
        for name in files.names_in(f"{url}/{branch}"):
            node = f"{branch}/{name}"
            if name == "zarr.json":
                files.remove(f"{url}/{node}")
            elif node not in leaves and node not in branches:
                remove_view(url, node.removeprefix("views/"))


def commit_store(url: str, paths: list[str], attrs: Attrs) -> None:
    """List the finished views in the root, last of all, which is what lets the store open."""
    for branch in branches_of(f"views/{path}" for path in paths):
        _write_group(f"{url}/{branch}", {})
    _write_group(url, {**(root_attrs(url) or {}), **attrs, "views": paths})


def replace_store(draft: str, url: str) -> None:
    """Put a finished store in another's place. The old one is deleted only once the new one stands."""
    old = f"{draft}.old"
    files.move(url, old)
    files.move(draft, url)
    files.remove(old)
