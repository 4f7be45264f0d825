"""Saved evaluations: a folder with `evaluation.npz`, `evaluation.json` and the fitted model."""

import json
import os
import zipfile
from collections.abc import Sequence
from typing import Any

import xarray as xr

import mvdask
from mvdask.errors import StoreError
from mvdask.models.saving import load_model
from mvdask.runtime import files, records
from mvdask.runtime.schemas import FORMAT


def save_evaluation(result: Any, path: str | os.PathLike[str]) -> None:
    url = files.locate(path)
    arrays = {name: (array.dims, array.to_numpy()) for name, array in result.dataset.variables.items()}
    content = records.dumps([arrays, result.dataset.attrs, result.details, result.tables])
    files.remove(f"{url}/evaluation.json")  # it is written last, so half a save is never taken for a whole one
    result.model.save(f"{url}/model")
    files.write_bytes(f"{url}/evaluation.npz", content)
    about = {"mvdask_evaluation_format": FORMAT, "mvdask": mvdask.__version__, "record": result.record}
    files.write_bytes(f"{url}/evaluation.json", json.dumps(about, indent=1).encode())


def read_evaluation(path: str | os.PathLike[str], trusted: Sequence[str]) -> tuple[Any, ...]:
    """The fields of an `Evaluation`."""
    url = files.locate(path)
    if not files.exists(f"{url}/evaluation.json"):
        raise StoreError(f"There is no evaluation in {url}. Give the folder that `save` or `mvdask evaluate` wrote.")
    try:
        about = json.loads(files.read_bytes(f"{url}/evaluation.json"))
        if about["mvdask_evaluation_format"] > FORMAT:
            raise StoreError(f"{url} was saved by mvdask {about['mvdask']} in a newer format. Upgrade mvdask.")
        arrays, attrs, details, tables = records.loads(files.read_bytes(f"{url}/evaluation.npz"))
        record = about["record"]
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError, FileNotFoundError) as error:
        raise StoreError(f"The evaluation in {url} is damaged ({error}). Restore it, or run it again.") from None
    return xr.Dataset(arrays, attrs=attrs), details, tables, record, load_model(f"{url}/model", trusted)
