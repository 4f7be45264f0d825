"""Saved models: a folder with `model.npz`, which holds the model, and `model.json`, which says what it is."""

import json
import os
import zipfile
from collections.abc import Sequence
from typing import Any

import mvdask
from mvdask.errors import StoreError
from mvdask.runtime import files, records
from mvdask.runtime.schemas import FORMAT, SchemaError


def save_model(model: Any, path: str | os.PathLike[str]) -> None:
    url = files.locate(path)
    about = {"mvdask_model_format": FORMAT, "mvdask": mvdask.__version__, "class": type(model).__name__}
    files.write_bytes(f"{url}/model.npz", records.dumps(model))
    files.write_bytes(f"{url}/model.json", json.dumps(about, indent=1).encode())


def is_model(url: str) -> bool:
    return files.exists(f"{url}/model.json") or files.exists(f"{url}/model/model.json")


def load_model(path: str | os.PathLike[str], trusted: Sequence[str] = ()) -> Any:
    """Read a saved model, or the model of a run folder.

    `trusted` names the classes from outside scikit-learn that a custom learner may need.
    """
    url = files.locate(path)
    if not is_model(url):
        raise StoreError(f"There is no saved model in {url}. Give the folder that `save` or `mvdask fit` wrote.")
    url = url if files.exists(f"{url}/model.json") else f"{url}/model"
    try:
        about = json.loads(files.read_bytes(f"{url}/model.json"))
        if about["mvdask_model_format"] > FORMAT:
            raise StoreError(f"{url} was saved by mvdask {about['mvdask']} in a newer format. Upgrade mvdask.")
        return records.loads(files.read_bytes(f"{url}/model.npz"), trusted)
    except (zipfile.BadZipFile, json.JSONDecodeError, SchemaError, KeyError, EOFError, FileNotFoundError) as error:
        raise StoreError(f"The model in {url} is damaged ({error}). Restore it, or fit it again.") from None
