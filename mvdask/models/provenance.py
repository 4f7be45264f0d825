"""What a run was asked, on which data and with which software. It holds no value of any one subject."""

import platform
from importlib.metadata import version
from typing import Any

import pandas as pd

import mvdask
from mvdask.engine.inputs import fingerprints
from mvdask.models.task import Task
from mvdask.runtime.checkpoint import digest

_LIBRARIES = ("dask", "distributed", "numba", "numpy", "pandas", "scikit-learn", "scipy", "xarray", "zarr")


def table_digest(table: pd.DataFrame | None) -> str | None:
    return None if table is None else digest(list(table.columns), pd.util.hash_pandas_object(table).to_numpy())


def provenance(model: Any, task: Task) -> dict[str, Any]:
    """A JSON-ready record, for a task whose data is staged."""
    plain = (str, int, float, bool, type(None))
    return {
        "model": type(model).__name__,
        "parameters": {k: v if isinstance(v, plain) else repr(v) for k, v in model.get_params(deep=False).items()},
        "outcome": task.outcome,
        "subjects": len(task.y),
        "covariates": [] if task.covariates is None else [str(name) for name in task.covariates],
        "confounds": [] if task.confounds is None else [str(name) for name in task.confounds],
        "fingerprints": {
            "views": fingerprints(task.data),
            "subjects": digest(task.data.subjects.to_numpy()),
            "outcome": digest(task.y),
            "groups": None if task.groups is None else digest(task.groups),
            "covariates": table_digest(task.covariates),
            "confounds": table_digest(task.confounds),
        },
        "versions": {
            "mvdask": mvdask.__version__,
            "python": platform.python_version(),
            **{name: version(name) for name in _LIBRARIES},
        },
    }
