"""Turn what users pass as X into `Data`, matching subjects by id wherever there are ids."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from operator import methodcaller
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from dask import is_dask_collection
from xarray.core.indexing import LazilyIndexedArray

from mvdask.cohort.chunks import CHUNK_COLUMNS
from mvdask.cohort.hierarchy import check_paths
from mvdask.cohort.history import History
from mvdask.cohort.store import LazyMatrix
from mvdask.cohort.variables import CATEGORICAL, CODING, NUMERIC, SubjectTable, as_categories
from mvdask.cohort.views import ABSENT, Data, Reader, View, empty_rows
from mvdask.errors import InputError, some

# Subjects by features: a NumPy, Dask or sparse array, a DataFrame, a Series, a DataArray, an AnnData,
# or whatever NumPy converts.
MatrixLike: TypeAlias = Any
_TABLE = "The subject table"
DENSE_CELLS = 2**24  # A larger sparse matrix is made dense a block at a time.


def _is_a(value: object, module: str, name: str) -> bool:
    """Test for a class without importing its module: no value can have that class unless the module is loaded."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def is_anndata(value: object) -> bool:
    return _is_a(value, "anndata", "AnnData")


def is_mudata(value: object) -> bool:
    return _is_a(value, "mudata", "MuData")


def is_sparse(value: object) -> bool:
    return _is_a(value, "scipy.sparse", "sparray") or _is_a(value, "scipy.sparse", "spmatrix")


def densified(matrix: MatrixLike) -> MatrixLike:
    """Return a sparse matrix as a NumPy array, or as a Dask array if it is large. What it leaves out is 0."""
    if np.prod(matrix.shape) <= DENSE_CELLS:
        return matrix.toarray()
    import dask.array as da

    blocks = da.from_array(matrix.tocsr(), (DENSE_CELLS // CHUNK_COLUMNS, CHUNK_COLUMNS), asarray=False, fancy=False)
    return blocks.map_blocks(methodcaller("toarray"), meta=np.empty((0, 0), matrix.dtype))


def from_mudata(modalities: MatrixLike) -> Data:
    """Make a view of each modality of a MuData, whose `obs` gives the subject variables."""
    return from_mapping(dict(modalities.mod), modalities.obs)


def as_text(ids: pd.Index) -> pd.Index:
    """Return ids as text. Whole floats lose their ".0", which pandas adds to numeric ids beside a gap."""
    if ids.dtype.kind == "f" and (ids == ids.to_numpy().round()).all():
        ids = ids.astype(np.int64)
    return ids.to_flat_index().astype(str)


def check_ids(ids: pd.Index, owner: str) -> pd.Index:
    """Return the ids as text, if each names one subject."""
    if ids.to_flat_index().hasnans:
        raise InputError(f"{owner} has rows without a subject id. Fill in or drop those rows.")
    text = as_text(ids)
    if text.has_duplicates:
        raise InputError(
            f"{owner} has duplicate subject ids: {some(text[text.duplicated()].unique())}. Keep one row for each, "
            "or give each visit its own id and pass the person as `groups`."
        )
    return text


def from_cohort(tree: xr.DataTree) -> Data:
    """Take the subjects and views of an open cohort, or of a selection from one. No view is read."""
    if "views" not in tree.children or "subject" not in tree.indexes:
        raise InputError(
            "X is a DataTree, but not a cohort. Pass the root that open_cohort returns, and select subjects from it "
            "with a list, as in cohort.sel(subject=[...])."
        )
    subjects = tree.indexes["subject"]
    check_ids(subjects, "The cohort")
    leaves = {leaf.path.removeprefix(tree["views"].path + "/"): leaf for leaf in tree["views"].leaves}
    paths = [path for path in dict.fromkeys([*tree.attrs.get("views", []), *leaves]) if path in leaves]
    check_paths(paths)
    views = {}
    for path in paths:
        leaf = leaves[path].to_dataset(inherit=False)
        view, _ = as_view(path, leaf["X"])
        rows = np.where(leaf["present"].to_numpy(), view.reader.rows, ABSENT)
        views[path] = replace(view.with_rows(rows), space=leaf.attrs.get("space"))
    table = _subject_table(tree)
    return Data(
        subjects,
        views,
        table.variables,
        numeric=table.numeric,
        groups=table.groups,
        absent=tuple(tree.attrs.get("absent", ())),
        history=History.of(tree.attrs),
    )


def _subject_table(tree: xr.DataTree) -> SubjectTable:
    arrays = {str(name): array for name, array in tree.data_vars.items() if array.dims == ("subject",)}
    columns = {name: array.to_numpy() for name, array in arrays.items()}
    variables = pd.DataFrame(columns, index=tree.indexes["subject"]).replace("", np.nan)
    for name, array in arrays.items():
        if array.attrs.get(CODING) == CATEGORICAL or isinstance(array.dtype, pd.CategoricalDtype):
            variables[name] = as_categories(variables[name])
    numeric = frozenset(name for name, array in arrays.items() if array.attrs.get(CODING) == NUMERIC)
    return SubjectTable(variables, numeric, tree.attrs.get("groups"))


def from_mapping(arrays: Mapping[str, MatrixLike | None], table: pd.DataFrame | None = None) -> Data:
    """Align views on the table's subjects, or on the first view's, with unseen ids appended.

    None in a view's place declares that the view or branch was never collected.
    """
    check_paths(list(arrays))
    absent = tuple(path for path, array in arrays.items() if array is None)
    parsed = {path: as_view(path, array) for path, array in arrays.items() if array is not None}
    if not parsed:
        raise InputError("Every view is None. Give at least one, as in {'mri/thickness': table}.")
    labels = {} if table is None else {_TABLE: table.index}
    labels |= {f"View {path!r}": ids for path, (_, ids) in parsed.items() if ids is not None}
    if labels:
        subjects, places = _union(labels)
    else:
        first_view, _ = next(iter(parsed.values()))
        subjects = pd.RangeIndex(len(first_view.reader.rows))
        places = {}
    one_order = all(place is None for place in places.values())
    views = {}
    for path, (view, ids) in parsed.items():
        rows = view.reader.rows
        if ids is None and table is not None and len(rows) == len(table):
            # The table's subjects come first.
            rows = np.pad(rows, (0, len(subjects) - len(rows)), constant_values=ABSENT)
        elif ids is None and not (one_order and len(rows) == len(subjects)):
            raise InputError(
                f"View {path!r} has {len(rows)} rows and no subject ids, so it cannot be matched to the "
                f"{len(subjects)} subjects of the other inputs. Give it ids, or give all inputs the same rows."
            )
        place = places.get(f"View {path!r}")
        views[path] = view.with_rows(rows if place is None else np.where(place < 0, ABSENT, rows[place]))
    variables = pd.DataFrame() if table is None else table.set_axis(as_text(table.index)).reindex(as_text(subjects))
    return Data(subjects, views, variables, labelled=bool(labels), one_order=one_order, absent=absent)


def _union(labels: dict[str, pd.Index]) -> tuple[pd.Index, dict[str, np.ndarray | None]]:
    """Return all subjects, and each input's row for each of them, or None where that is simply its own order."""
    first_owner, subjects = next(iter(labels.items()))
    known = check_ids(subjects, first_owner)
    texts = {owner: known if ids.equals(subjects) else check_ids(ids, owner) for owner, ids in labels.items()}
    for owner, text in texts.items():
        if text is known:
            continue
        unseen = known.get_indexer(text) < 0
        if unseen.any():
            subjects = subjects.append(labels[owner][unseen])
            known = known.append(text[unseen])
    places = {owner: None if text.equals(known) else text.get_indexer(known) for owner, text in texts.items()}
    holders = np.sum([np.ones(len(known), bool) if place is None else place >= 0 for place in places.values()], 0)
    for owner, place in reversed(places.items()):
        if place is not None and holders[place >= 0].max(initial=0) < 2:
            other = next(text for name, text in texts.items() if name != owner)
            raise InputError(
                f"{owner} shares no subject id with the other inputs: it has {some(texts[owner], 2)} where they "
                f"have {some(other, 2)}. Index every table by the same ids."
            )
    return subjects, places


def as_view(path: str, array: MatrixLike) -> tuple[View, pd.Index | None]:
    """Return a view in its own row order, and its subject ids if it has any."""
    ids = None
    features = None
    if isinstance(array, pd.Series):
        array = array.to_frame()
    if isinstance(array, xr.DataArray) and array.ndim == 2:
        array = array.transpose("subject", ...) if array.dims[1] == "subject" else array
        ids = array.indexes.get(array.dims[0])
        features = array.indexes.get(array.dims[1])
        stored = _stored_reader(path, array.variable)
        if stored is not None:
            return View(stored, features), ids
        array = array.data
    elif is_anndata(array):
        if array.X is None:
            raise InputError(f"View {path!r} is an AnnData without X. Give one of its layers, with to_df(layer).")
        ids = array.obs_names
        features = array.var_names
        array = (array.to_memory() if array.isbacked else array).X
    elif is_mudata(array):
        raise InputError(f"View {path!r} is a MuData, which has several views. Pass it as X, or give one modality.")
    elif isinstance(array, pd.DataFrame):
        ids = array.index
        features = array.columns
        array = _frame_values(path, array)
    matrix = _numeric_matrix(path, array)
    rows = np.arange(matrix.shape[0])
    if isinstance(matrix, np.ndarray):
        rows[empty_rows(matrix)] = ABSENT
    return View(Reader(path, matrix, rows), None if features is None else _feature_labels(path, features)), ids


def _frame_values(path: str, frame: pd.DataFrame) -> np.ndarray:
    text = [name for name, dtype in frame.infer_objects().dtypes.items() if dtype.kind not in "biuf"]
    if text:
        raise InputError(
            f"View {path!r} has columns that are not numbers: {some(text)}. "
            "Make the subject id the index, and drop or encode the others."
        )
    return frame.to_numpy(np.float32 if (frame.dtypes == np.float32).all() else float, na_value=np.nan)


def _feature_labels(path: str, features: pd.Index) -> pd.Index:
    labels = features if features.dtype.kind in "iu" else features.to_flat_index().astype(str)
    if labels.has_duplicates:
        twice = some(labels[labels.duplicated()].unique())
        raise InputError(f"View {path!r} has duplicate feature names: {twice}. Rename or drop them.")
    return labels


def _stored_reader(path: str, variable: xr.Variable) -> Reader | None:
    """See through xarray's lazy selection to the store, so that workers read the chunks themselves."""
    lazy = variable._data  # The public `.data` would load it.
    if not (isinstance(lazy, LazilyIndexedArray) and isinstance(lazy.array, LazyMatrix)):
        return None
    matrix = lazy.array.matrix
    row_key, column_key = lazy.key.tuple
    every_column = np.arange(matrix.shape[1])
    columns = every_column[column_key]
    rows = np.arange(matrix.shape[0])[row_key]
    return Reader(path, matrix, rows, None if np.array_equal(columns, every_column) else columns)


def _numeric_matrix(path: str, array: MatrixLike) -> MatrixLike:
    """Return a NumPy or Dask array of numbers, whose shape is known."""
    if is_sparse(array):
        array = densified(array)
    if isinstance(array, np.ma.MaskedArray):
        array = np.ma.filled(array.astype(float), np.nan)
    matrix: MatrixLike = array if is_dask_collection(array) and hasattr(array, "chunks") else np.asarray(array)
    if is_dask_collection(matrix) and np.isnan(matrix.shape).any():
        matrix = matrix.compute_chunk_sizes()
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise InputError(f"View {path!r} has shape {matrix.shape}. Give a dense array of subjects by features.")
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"View {path!r} holds {matrix.dtype} values. Convert it to numbers, with NaN for gaps.")
    return matrix
