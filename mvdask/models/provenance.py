"""What a run was asked, on which data and with which software. It holds no value of any one subject."""

import platform
from importlib.metadata import version
from typing import Any

import pandas as pd
from sklearn.base import BaseEstimator

import mvdask
from mvdask.engine.workspace import fingerprints
from mvdask.models.analysis import Analysis
from mvdask.runtime.checkpoint import digest

_LIBRARIES = ("dask", "distributed", "numba", "numpy", "pandas", "scikit-learn", "scipy", "xarray", "zarr")


def table_digest(table: pd.DataFrame | None) -> str | None:
    return None if table is None else digest(list(table.columns), pd.util.hash_pandas_object(table).to_numpy())


def _plain(value: object) -> str | int | float | None:
    return value if value is None or isinstance(value, str | int | float) else repr(value)


def provenance(model: BaseEstimator, analysis: Analysis) -> dict[str, Any]:
    """A JSON-ready record, for an analysis whose data is staged."""
    return {
        "model": type(model).__name__,
        "parameters": {name: _plain(value) for name, value in model.get_params(deep=False).items()},
        "outcome": analysis.outcome,
        "outcome_names": list(analysis.outcome_names),
        "subjects": len(analysis.y),
        "covariates": [] if analysis.covariates is None else [str(name) for name in analysis.covariates],
        "confounds": [] if analysis.confounds is None else [str(name) for name in analysis.confounds],
        "sample_weight": analysis.weights_name,
        **analysis.data.history.record(analysis.outcome, len(analysis.y)),
        "fingerprints": {
            "views": fingerprints(analysis.data),
            "subjects": digest(analysis.data.subjects.to_numpy()),
            "outcome": digest(analysis.y),
            "groups": None if analysis.groups is None else digest(analysis.groups),
            "covariates": table_digest(analysis.covariates),
            "confounds": table_digest(analysis.confounds),
            "sample_weight": None if analysis.weights is None else digest(analysis.weights),
        },
        "versions": {
            "mvdask": mvdask.__version__,
            "python": platform.python_version(),
            **{name: version(name) for name in _LIBRARIES},
        },
    }
