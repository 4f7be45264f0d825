"""Saved evaluations: a folder with `evaluation.npz`, `evaluation.json` and the fitted model."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from mvdask.errors import StoreError
from mvdask.models.base import CohortEstimator
from mvdask.models.saving import load_model
from mvdask.runtime import files, records
from mvdask.runtime.headers import read_header, write_header


class SavedEvaluation(NamedTuple):
    """The fields of an `Evaluation`, in the order that it takes them."""

    dataset: xr.Dataset
    details: dict[str, dict[str, pd.DataFrame]]
    tables: dict[str, pd.DataFrame]
    record: dict[str, Any]
    model: CohortEstimator


def save_evaluation(result: SavedEvaluation, path: str | os.PathLike[str]) -> None:
    url = files.locate(path)
    arrays = {name: (array.dims, array.to_numpy()) for name, array in result.dataset.variables.items()}
    content = records.dumps([arrays, result.dataset.attrs, result.details, result.tables])
    files.remove(f"{url}/evaluation.json")  # it is written last, so half a save is never taken for a whole one
    result.model.save(f"{url}/model")
    files.write_bytes(f"{url}/evaluation.npz", content)
    write_header(f"{url}/evaluation.json", "evaluation", {"record": result.record})


def read_evaluation(path: str | os.PathLike[str], trusted: Sequence[str]) -> SavedEvaluation:
    url = files.locate(path)
    if not files.exists(f"{url}/evaluation.json"):
        raise StoreError(f"There is no evaluation in {url}. Give the folder that `save` or `mvdask evaluate` wrote.")
    try:
        header = read_header(f"{url}/evaluation.json", "evaluation", record=dict)
        content = records.loads(files.read_bytes(f"{url}/evaluation.npz"), trusted)
        if not isinstance(content, list):
            raise records.DamageError("evaluation.npz holds something else")
    except (records.DamageError, FileNotFoundError) as error:
        raise StoreError(f"The evaluation in {url} is damaged ({error}). Restore it, or run it again.") from None
    arrays, attrs, details, tables = content
    model = load_model(f"{url}/model", trusted)
    return SavedEvaluation(xr.Dataset(arrays, attrs=attrs), details, tables, header["record"], model)
