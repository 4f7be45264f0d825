"""Saved models: a folder with `model.npz`, which holds the model, and `model.json`, which says what it is."""

import os
from collections.abc import Sequence
from typing import Any

from sklearn.base import BaseEstimator

from mvdask.errors import StoreError
from mvdask.runtime import files, records
from mvdask.runtime.headers import read_header, write_header


def save_model(model: BaseEstimator, path: str | os.PathLike[str]) -> None:
    url = files.locate(path)
    files.write_bytes(f"{url}/model.npz", records.dumps(model))
    write_header(f"{url}/model.json", "model", {"class": type(model).__name__})


def is_model(url: str) -> bool:
    return files.exists(f"{url}/model.json") or files.exists(f"{url}/model/model.json")


def load_model(path: str | os.PathLike[str], trusted: Sequence[str] = ()) -> Any:
    """Read a saved model, or the model of a run folder. Opening it runs no code that the file chooses.

    Parameters
    ----------
    path
        The folder or URL that `save` or `mvdask fit` wrote.
    trusted
        The full names of the classes and functions that a custom learner needs, beyond scikit-learn's estimators.

    Returns
    -------
    estimator
        The fitted model, of the class that was saved.

    Examples
    --------
    >>> model = mvdask.load_model("run", trusted=["my_lab.learners.Smoother"])
    >>> model.prediction_table(new_cohort)
    """
    url = files.locate(path)
    if not is_model(url):
        raise StoreError(f"There is no saved model in {url}. Give the folder that `save` or `mvdask fit` wrote.")
    if not files.exists(f"{url}/model.json"):
        url = f"{url}/model"
    try:
        read_header(f"{url}/model.json", "model")
        model = records.loads(files.read_bytes(f"{url}/model.npz"), trusted)
        if not isinstance(model, BaseEstimator):
            raise records.DamageError("model.npz holds something else")
    except (records.DamageError, FileNotFoundError) as error:
        raise StoreError(f"The model in {url} is damaged ({error}). Restore it, or fit it again.") from None
    return model
