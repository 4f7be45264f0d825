"""Every outer prediction of an evaluation, with its outcome and its folds."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mvdask.cohort.hierarchy import Hierarchy
from mvdask.errors import InputError, some
from mvdask.evaluation.comparisons import MODEL
from mvdask.evaluation.scoring import Scorer
from mvdask.evaluation.thresholds import Threshold
from mvdask.models.base import Label
from mvdask.models.survival import ROLES


class OuterPredictions:
    """The part of an `Evaluation` that holds what was predicted, for whom and by which fit."""

    def __init__(
        self,
        dataset: xr.Dataset,
        details: dict[str, dict[str, pd.DataFrame]],
        tables: dict[str, pd.DataFrame],
        record: dict[str, Any],
    ) -> None:
        self.dataset = dataset
        self.details = details
        self.tables = tables
        self.record = record

    @property
    def predictions(self) -> xr.DataArray:
        """(repeat, subject, label): outer-fold probabilities; means; or log hazards, and the risks by `times`.

        It is NaN where a subject was not tested.
        """
        return self.dataset["predictions"]

    @property
    def kind(self) -> str:
        """The kind of outcome: "binary", "multiclass", "gaussian", "poisson" or "survival"."""
        return str(self.record["kind"])

    @property
    def labels(self) -> list[Label]:
        """The classes. Other outcomes have none."""
        return self.dataset["label"].to_numpy().tolist() if self.scorer.has_classes else []

    @property
    def cases(self) -> np.ndarray | None:
        """A mask of the subjects of the positive class, or of those with an event. Other outcomes have none."""
        if self.kind == "survival":
            return self.scorer.y["event"]
        return self.scorer.y == self.scorer.positive if self.kind == "binary" else None

    @property
    def weights(self) -> np.ndarray | None:
        """The sample weights, if there are any."""
        return self.scorer.sample_weight

    @property
    def threshold(self) -> Threshold | None:
        """The threshold behind accuracy, sensitivity and their like. Only two classes have one."""
        rule = self.scorer.threshold
        if self.kind != "binary":
            return None
        if isinstance(rule, str):
            return Threshold("prevalence", float(self.scorer.cuts.mean()))
        return Threshold("fixed", float(rule))

    @property
    def times(self) -> list[float]:
        """The times since entry at which a survival model's risks are judged."""
        return list(self.dataset.attrs.get("times", ()))

    @property
    def horizon(self) -> float:
        """The last of `times`, at which `metrics()` judges the risks. It is NaN for other outcomes."""
        return self.scorer.horizon

    @property
    def is_validation(self) -> bool:
        """Whether this is what `validate` found of a model that was fitted elsewhere."""
        return bool(self.record.get("validation"))

    @property
    def models(self) -> list[str]:
        """The name "model", then those of the comparisons."""
        return [MODEL, *self.dataset["model"].to_numpy().tolist()]

    @property
    def tested(self) -> np.ndarray:
        """A mask of the subjects who were tested at least once."""
        return self.scorer.fold.max(axis=0) >= 0

    @property
    def scored(self) -> np.ndarray:
        """A mask of those who count in the scores: they were tested, and have a weight."""
        return self.tested & (self.scorer.weight > 0)

    @cached_property
    def hierarchy(self) -> Hierarchy:
        """The views and the branches above them."""
        return Hierarchy(self.tables["views"].index)

    @cached_property
    def scorer(self) -> Scorer:
        """The outcome and the folds, against which any predictions can be scored."""
        refitted = not self.is_validation and self.record["trained_on"] == self.dataset.sizes["subject"]
        return Scorer.of(self.dataset, self.kind, refitted)

    def splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The outer folds.

        Returns
        -------
        list of (train, test)
            The subjects' positions in each outer fit, to pass as `cv` here or in scikit-learn.

        Examples
        --------
        >>> mvdask.evaluate(other_model, cohort, "diagnosis", cv=result.splits())
        """
        splits = []
        for fit, places in enumerate(self.dataset["trained"].to_numpy()):
            train = np.argsort(places)[np.count_nonzero(places == 0) :]
            test = np.flatnonzero((self.scorer.fold == fit).any(axis=0))
            splits.append((train, test))
        return splits

    def predictions_of(self, model: str = MODEL) -> np.ndarray:
        """The outer-fold predictions of the model or of a comparison.

        Parameters
        ----------
        model
            One of `models`.

        Returns
        -------
        ndarray of shape (repeats, subjects, labels)
            NaN where a subject was not tested.

        Examples
        --------
        >>> result.predictions_of("flat: views").mean(axis=0)
        """
        if model not in self.models:
            raise InputError(f"There is no model {model!r} in this evaluation. It has {some(self.models, 20)}.")
        return (self.predictions if model == MODEL else self.dataset["comparisons"].sel(model=model)).to_numpy()

    def _at(self, time: float | None, model: str) -> tuple[Scorer, np.ndarray]:
        """The scorer and a model's predictions, with one of `times` for the horizon."""
        if time is None:
            return self.scorer, self.predictions_of(model)
        if time not in self.times:
            known = f"It has {some(self.times, 10)}. Evaluate with times=[{time}]." if self.times else "Leave it out."
            raise InputError(f"This evaluation has no risks at the time {time!r}. {known}")
        return replace(self.scorer, horizon=time), self.predictions_of(model)[..., : 2 + self.times.index(time)]

    def prediction_table(self) -> pd.DataFrame:
        """The outer-fold predictions as a table.

        Returns
        -------
        DataFrame
            A row for each subject in each repeat that tested them: `repeat`, `fit`, `outcome`, and `prediction` or
            each class's probability. For survival, `time`, `event` and any `entry` stand for the outcome, and the
            log hazard in `prediction` is followed by the risk by each of `times`.

        Examples
        --------
        >>> result.prediction_table().groupby("subject")["p_AD"].mean()
        """
        repeat, subject = np.nonzero(self.scorer.fold >= 0)
        names = [f"p_{label}" for label in self.labels] or ["prediction", *self.dataset.indexes["label"][1:]]
        y = self.scorer.y if self.kind == "survival" else self.dataset["outcome"].to_numpy()
        outcome = {role: y[role] for role in ROLES if role in y.dtype.names} if y.dtype.names else {"outcome": y}
        columns = {
            "repeat": repeat,
            "fit": self.scorer.fold[repeat, subject],
            **{name: values[subject] for name, values in outcome.items()},
            **dict(zip(names, self.predictions_of()[repeat, subject].T)),
        }
        return pd.DataFrame(columns, self.dataset.indexes["subject"][subject])
