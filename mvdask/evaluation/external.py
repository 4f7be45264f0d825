"""A separate test cohort, appended to the training cohort so that it is one more split."""

from dataclasses import replace
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import clone

from mvdask.cohort.chunks import chunk_shape
from mvdask.cohort.inputs import as_text
from mvdask.cohort.views import ABSENT, Data, Reader, feature_blocks
from mvdask.errors import InputError, some
from mvdask.models.analysis import Analysis, make_analysis, vector


def with_test_cohort(model: Any, analysis: Analysis, test: Any, given: dict[str, Any]) -> Analysis:
    """`given` holds the caller's y, groups, covariates and confounds, which must also cover the test subjects."""
    X, own = (test[0], {"y": test[1]}) if isinstance(test, tuple) and len(test) == 2 else (test, {})
    data = clone(model)._training_data(X)
    for role, value in given.items():
        if role not in own and value is not None and not _names_or_ids(value, analysis.data, data):
            raise InputError(
                f"With test=, {role} must name subject variables, or be a pandas object indexed by the ids of both "
                "cohorts. The test cohort's outcome may also be given as test=(X, y)."
            )
    other = make_analysis(data, **given | own)
    subjects = _subjects(analysis.data, data)
    groups = None
    if given["groups"] is not None:
        ours, theirs = (as_text(pd.Index(vector(d, given["groups"], "groups"))) for d in (analysis.data, data))
        _refuse_shared(ours, theirs, "groups")
        groups = pd.factorize(ours.append(theirs))[0]
    covariates, confounds = (
        None if first is None else pd.concat([first, second]).set_axis(subjects)
        for first, second in ((analysis.covariates, other.covariates), (analysis.confounds, other.confounds))
    )
    y = pd.concat([pd.Series(analysis.y), pd.Series(other.y)]).to_numpy()
    return Analysis(_appended(analysis.data, data, subjects), y, analysis.outcome, groups, covariates, confounds)


def _names_or_ids(value: Any, *cohorts: Data) -> bool:
    if isinstance(value, pd.Series | pd.DataFrame) or isinstance(value, xr.DataArray) and value.indexes:
        return all(data.labelled for data in cohorts)
    return isinstance(value, str) or (
        isinstance(value, list | tuple) and all(isinstance(v, str) and v in cohorts[0].variables for v in value)
    )


def _subjects(train: Data, test: Data) -> pd.Index:
    if not (train.labelled and test.labelled):
        return pd.RangeIndex(len(train.subjects)).append(test.subjects)
    _refuse_shared(as_text(train.subjects), as_text(test.subjects), "subject ids")
    return train.subjects.append(test.subjects)


def _refuse_shared(train: pd.Index, test: pd.Index, what: str) -> None:
    if len(shared := train.intersection(test)):
        raise InputError(
            f"The test cohort shares {len(shared)} {what} with the training cohort: {some(shared)}. "
            "Remove them from one, or rename them if they are different people."
        )


def _appended(train: Data, test: Data, subjects: pd.Index) -> Data:
    if lacking := [path for path in train.views if path not in test.views]:
        raise InputError(f"The test cohort lacks the views {some(lacking, 20)}. Add them, or evaluate without them.")
    views = {}
    for path, view in train.views.items():
        readers = view.reader, test.views[path].matched_to(view.features, view.reader.n_features, view.space).reader
        present = np.concatenate([reader.present for reader in readers])
        rows = np.where(present, np.arange(len(present)), ABSENT)
        views[path] = replace(view, reader=Reader(path, da.concatenate([_lazy(r) for r in readers]), rows))
    variables = pd.DataFrame()
    if len(train.variables.columns) and len(test.variables.columns):
        variables = pd.concat([train.variables, test.variables], join="inner").set_axis(subjects)
    return Data(subjects, views, variables, train.labelled and test.labelled, False)


def _lazy(reader: Reader) -> da.Array:
    if dask.is_dask_collection(reader.matrix):
        matrix = reader.matrix if reader.columns is None else reader.matrix[:, reader.columns]
        return da.where(reader.present[:, None], matrix[reader.rows].astype(reader.dtype), np.nan)
    n, shared = len(reader.rows), dask.delayed(reader, traverse=False)

    def block(rows: slice, columns: slice) -> da.Array:
        shape = (rows.stop - rows.start, columns.stop - columns.start)
        return da.from_delayed(shared.read(np.arange(rows.start, rows.stop), columns), shape, reader.dtype)

    bands = feature_blocks(0, n, chunk_shape(n, reader.n_features)[0])
    return da.block([[block(rows, columns) for columns in feature_blocks(0, reader.n_features)] for rows in bands])
