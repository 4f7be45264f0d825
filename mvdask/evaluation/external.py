"""A separate test cohort, appended to the training cohort so that it is one more split."""

from dataclasses import dataclass, replace

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import is_classifier

from mvdask.cohort.chunks import chunk_shape
from mvdask.cohort.inputs import as_text
from mvdask.cohort.views import ABSENT, Data, Reader, View, feature_blocks
from mvdask.errors import InputError, some
from mvdask.models import reading
from mvdask.models.analysis import Analysis, Groups, group_codes, make_analysis
from mvdask.models.base import CohortEstimator
from mvdask.models.matching import PerSubject, vector
from mvdask.models.reading import CohortLike, Features
from mvdask.models.survival import is_survival


@dataclass(frozen=True)
class GivenVariables:
    """The subject variables of a call, as the caller gave them."""

    y: PerSubject
    groups: Groups
    covariates: PerSubject | None
    confounds: PerSubject | None
    sample_weight: PerSubject | None


def with_test_cohort(
    model: CohortEstimator, analysis: Analysis, test: CohortLike | tuple[CohortLike, PerSubject], given: GivenVariables
) -> Analysis:
    """The analysis with the test subjects after its own. What is `given` must cover them too."""
    has_outcome = isinstance(test, tuple) and len(test) == 2
    X, y = test if isinstance(test, tuple) and has_outcome else (test, given.y)
    data = reading.separate_views(X) if reading.has_separate_views(X) else reading.training_data(X, model.views)[0]
    for role, value in vars(given).items():
        is_needed = value is not None and value is not False and not (role == "y" and has_outcome)
        if is_needed and not _names_or_ids(value, analysis.data, data):
            raise InputError(
                f"With test=, {role} must name subject variables, or be a pandas object indexed by the ids of both "
                "cohorts. The test cohort's outcome may also be given as test=(X, y)."
            )
    other = make_analysis(
        data, y, given.groups, given.covariates, given.confounds, given.sample_weight, is_survival(analysis.y)
    )
    if is_classifier(model):
        other = with_classes(other, pd.unique(analysis.y))
    joined = _appended(analysis.data, other.data)
    both = replace(
        analysis,
        data=joined,
        y=_outcomes(analysis.y, other.y),
        weights=None if analysis.weights is None else np.r_[analysis.weights, other.weights],
        groups=_groups(analysis, other, given.groups),
        covariates=_stacked(analysis.covariates, other.covariates, joined.subjects),
        confounds=_stacked(analysis.confounds, other.confounds, joined.subjects),
        grouping=other.grouping if analysis.groups is None else analysis.grouping,
    )
    if not is_classifier(model):
        model.check_analysis(both)
    return both


def _outcomes(train: np.ndarray, test: np.ndarray) -> np.ndarray:
    if not is_survival(train):
        return pd.concat([pd.Series(train), pd.Series(test)]).to_numpy()
    if train.dtype != test.dtype:
        raise InputError("Only one of the two cohorts has a time of entry. Give it for both, or for neither.")
    return np.concatenate([train, test])


def with_classes(test: Analysis, classes: np.ndarray) -> Analysis:
    """A test cohort with its outcome in the training cohort's type. One may have 0 and 1 for the other's flags."""
    places = {label: place for place, label in enumerate(classes.tolist())}
    labels = test.y.tolist()
    unknown = set(labels) - places.keys()
    if unknown:
        raise InputError(
            f"The test cohort has the classes {some(unknown)}, which the training cohort lacks. "
            "Use the same labels in both, or leave those subjects out."
        )
    return replace(test, y=classes[[places[label] for label in labels]])


def _names_or_ids(value: PerSubject, train: Data, test: Data) -> bool:
    if isinstance(value, pd.Series | pd.DataFrame) or isinstance(value, xr.DataArray) and value.indexes:
        return train.labelled and test.labelled
    if isinstance(value, list | tuple):
        return all(isinstance(item, str) and item in train.variables for item in value)
    return isinstance(value, str)


def _groups(train: Analysis, test: Analysis, given: Groups) -> np.ndarray | None:
    if train.groups is None and test.groups is None:
        return None
    ours, theirs = (_group_names(analysis, given) for analysis in (train, test))
    _refuse_shared(pd.Index(ours.dropna()), pd.Index(theirs.dropna()), "groups")
    return group_codes(pd.concat([ours, theirs]))


def _group_names(analysis: Analysis, given: Groups) -> pd.Series:
    """Each subject's group as text, and NaN for one who has none."""
    names = pd.Series(np.nan, range(len(analysis.y)), object)
    if analysis.groups is not None:
        values = vector(analysis.data, analysis.data.groups if given is None else given, "groups")
        names[values.notna().to_numpy()] = as_text(pd.Index(values.dropna().to_numpy())).to_numpy()
    return names


def _stacked(first: pd.DataFrame | None, second: pd.DataFrame | None, subjects: pd.Index) -> pd.DataFrame | None:
    """The columns that both tables have. A category of the first stays one, whatever the second's levels."""
    if first is None or second is None:
        return None
    table = pd.concat([first, second], join="inner").set_axis(subjects)
    return table.astype({name: "category" for name in table if first[name].dtype == "category"})


def _subjects(train: Data, test: Data) -> pd.Index:
    if not (train.labelled and test.labelled):
        return pd.RangeIndex(len(train.subjects)).append(test.subjects)
    _refuse_shared(as_text(train.subjects), as_text(test.subjects), "subject ids")
    return train.subjects.append(test.subjects)


def _refuse_shared(train: pd.Index, test: pd.Index, what: str) -> None:
    shared = train.intersection(test)
    if len(shared):
        raise InputError(
            f"The test cohort shares {len(shared)} {what} with the training cohort: {some(shared)}. "
            "Remove them from one, or rename them if they are different people."
        )


def _appended(train: Data, test: Data) -> Data:
    subjects = _subjects(train, test)
    theirs = reading.matched(test, {path: Features.of(view) for path, view in train.views.items()}, "the test cohort")
    variables = pd.DataFrame()
    if len(train.variables.columns) and len(test.variables.columns):
        variables = _stacked(train.variables, test.variables, subjects)
    return replace(
        train,
        subjects=subjects,
        views={path: _appended_view(view, theirs[path]) for path, view in train.views.items()},
        variables=variables,
        labelled=train.labelled and test.labelled,
        one_order=False,
    )


def _appended_view(first: View, second: View) -> View:
    present = np.concatenate([first.reader.present, second.reader.present])
    if not second.reader.present.any():
        return first.with_rows(np.pad(first.reader.rows, (0, len(second.reader.rows)), constant_values=ABSENT))
    rows = np.where(present, np.arange(len(present)), ABSENT)
    matrix = da.concatenate([_lazy(first.reader), _lazy(second.reader)])
    return replace(first, reader=Reader(first.reader.path, matrix, rows))


def _lazy(reader: Reader) -> da.Array:
    if dask.is_dask_collection(reader.matrix):
        matrix = reader.matrix if reader.columns is None else reader.matrix[:, reader.columns]
        return da.where(reader.present[:, None], matrix[reader.rows].astype(reader.dtype), np.nan)
    n = len(reader.rows)
    shared = dask.delayed(reader, traverse=False)

    def block(rows: slice, columns: slice) -> da.Array:
        shape = (rows.stop - rows.start, columns.stop - columns.start)
        return da.from_delayed(shared.read(np.arange(rows.start, rows.stop), columns), shape, reader.dtype)

    bands = feature_blocks(0, n, chunk_shape(n, reader.n_features)[0])
    return da.block([[block(rows, columns) for columns in feature_blocks(0, reader.n_features)] for rows in bands])
