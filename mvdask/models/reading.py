"""Read an estimator's X as views: to fit on, or matched to the features that a model was fitted on."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from dask import is_dask_collection
from sklearn.utils import check_array

from mvdask.cohort.chunks import as_slice
from mvdask.cohort.inputs import (
    MatrixLike,
    densified,
    from_cohort,
    from_mapping,
    from_mudata,
    is_anndata,
    is_mudata,
    is_sparse,
)
from mvdask.cohort.maps import Space
from mvdask.cohort.views import Data, View
from mvdask.errors import InputError, some
from mvdask.models.analysis import Columns
from mvdask.runtime.schemas import saved

SINGLE_VIEW = "all"


@dataclass(frozen=True)
class ReadViews:
    """An X that is read already, so that many analyses can share its matrices."""

    data: Data
    columns: Columns | None  # Only if X was one matrix.


# A cohort, a dict of view path -> matrix, or one matrix.
CohortLike: TypeAlias = xr.DataTree | Mapping[str, MatrixLike | None] | MatrixLike | ReadViews
# An estimator's `views`: the paths to use, or for one matrix each column's path.
ViewChoice: TypeAlias = str | Sequence[str] | Mapping[str, str] | pd.Series | None


@saved("Features", "count names space")
@dataclass(frozen=True)
class Features:
    """Which features of a view a model was fitted on."""

    count: int
    names: pd.Index | None
    space: Space | None

    @staticmethod
    def of(view: View) -> "Features":
        return Features(view.reader.n_features, view.features, view.space)

    @property
    def labels(self) -> pd.Index:
        return pd.RangeIndex(self.count, name="feature") if self.names is None else self.names.rename("feature")


def has_separate_views(X: CohortLike) -> bool:
    return isinstance(X, xr.DataTree | Mapping) or is_mudata(X)


def separate_views(X: CohortLike) -> Data:
    if isinstance(X, xr.DataTree):
        return from_cohort(X)
    return from_mudata(X) if is_mudata(X) else from_mapping(X)  # type: ignore[arg-type]


def chosen(data: Data, views: ViewChoice) -> Data:
    """The views at or below the paths that `views` lists."""
    if views is None:
        return data
    return data.only([views] if isinstance(views, str) else list(views))


def training_data(X: CohortLike, views: ViewChoice) -> tuple[Data, Columns | None]:
    """The views to fit on, and if X is one matrix, how its columns were dealt to them."""
    if isinstance(X, ReadViews):
        return (chosen(X.data, views) if X.columns is None else X.data), X.columns
    if has_separate_views(X):
        return chosen(separate_views(X), views), None
    matrix = as_matrix(X)
    is_named = isinstance(matrix, pd.DataFrame) and all(isinstance(name, str) for name in matrix.columns)
    columns = Columns(_column_paths(matrix, views), matrix.columns.to_numpy(object) if is_named else None)
    return from_mapping(_split(matrix, columns.paths)), columns


def matched(data: Data, needed: Mapping[str, Features], whose: str = "X") -> dict[str, View]:
    """The needed views, with exactly their features. One that the data declares absent is a view that nobody has."""
    lacking = [path for path in needed if path not in data.views and not data.declares_absent(path)]
    if lacking:
        raise InputError(
            f"The model needs the views {some(lacking, 20)}, but {whose} has {some(data.views, 20)}. Check the "
            f"names. If a view was never collected, declare it absent: {{{lacking[0]!r}: None}} in a dict of views, "
            "or `absent = true` in the study file."
        )
    views = {}
    for path, fitted in needed.items():
        if path in data.views:
            views[path] = data.views[path].matched_to(fitted.names, fitted.count, fitted.space)
        else:
            views[path] = View.empty(path, len(data.subjects), fitted.count, fitted.names, fitted.space)
    return views


def matrix_as_views(X: CohortLike, features: Mapping[str, Features], paths: np.ndarray | None, model: str) -> Data:
    """Split one matrix into a fitted model's views: by name if both have names, and else by each column's path."""
    matrix = as_matrix(X)
    names = _distinct_names(features)
    if isinstance(matrix, pd.DataFrame) and names:
        masks = {path: matrix.columns.astype(str).isin(own) for path, own in names.items()}
        if not any(mask.any() for mask in masks.values()):
            examples = some(next(iter(names.values())), 3)
            raise InputError(f"X has none of the model's features, such as {examples}. Name its columns.")
        return from_mapping({path: matrix.loc[:, mask] for path, mask in masks.items() if mask.any()})
    if paths is None:
        raise InputError("The model was fitted on separate views. Pass a cohort, or a dict of path -> array.")
    if matrix.shape[1] != len(paths):
        raise InputError(f"X has {matrix.shape[1]} features, but {model} is expecting {len(paths)} features as input.")
    return from_mapping(_split(matrix, paths))


def _distinct_names(features: Mapping[str, Features]) -> dict[str, pd.Index]:
    """Each view's feature names, if all features have one and no two share it."""
    names = {path: f.names for path, f in features.items() if f.names is not None and f.names.dtype.kind not in "iu"}
    if len(names) < len(features):
        return {}
    first, *others = names.values()
    return names if first.append(others).is_unique else {}


def as_matrix(X: CohortLike) -> MatrixLike:
    if isinstance(X, str | os.PathLike):
        raise InputError(f"X is the path {os.fspath(X)!r}. Open it first, with mvdask.open_cohort.")
    if isinstance(X, list | tuple) and any(getattr(item, "ndim", 0) == 2 for item in X):
        raise InputError("X is a list of matrices. Name each view in a dict, as in {'mri/thickness': table}.")
    if is_anndata(X):
        return X.to_df()  # type: ignore[union-attr]
    if is_sparse(X):
        X = densified(X)
    if isinstance(X, pd.DataFrame | xr.DataArray | np.ma.MaskedArray) or is_dask_collection(X):
        return X
    return check_array(X, ensure_all_finite=False, input_name="X")


def _column_paths(matrix: MatrixLike, views: ViewChoice) -> np.ndarray:
    if views is None:
        return np.full(matrix.shape[1], SINGLE_VIEW)
    if isinstance(views, Mapping | pd.Series) and isinstance(matrix, pd.DataFrame):
        lacking = [name for name in matrix.columns if name not in views]
        if lacking:
            raise InputError(f"views gives no path for the columns {some(lacking)}. Add them, or drop them from X.")
        views = [views[name] for name in matrix.columns]
    if isinstance(views, Mapping | str) or len(views) != matrix.shape[1]:
        raise InputError(f"views must list a path for each of the {matrix.shape[1]} columns of X.")
    return np.array([str(path) for path in views])


def _split(matrix: MatrixLike, paths: np.ndarray) -> dict[str, MatrixLike]:
    codes, names = pd.factorize(paths)
    columns = matrix.iloc if isinstance(matrix, pd.DataFrame) else matrix
    return {str(name): columns[:, as_slice(np.flatnonzero(codes == code))] for code, name in enumerate(names)}
