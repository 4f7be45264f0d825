"""Scores over all repeats of an evaluation, with what their intervals need."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from mvdask.evaluation.intervals import NEGLIGIBLE, SHARE, Design, Estimate
from mvdask.evaluation.metrics import LIMITS, METRICS, THRESHOLDED, Classification, Detection, Regression, Score


@dataclass(frozen=True)
class Scorer:
    """The outcome and the outer folds, against which any predictions can be scored."""

    kind: str  # a key of METRICS
    y: np.ndarray  # class numbers, or the outcome
    positive: int
    fold: np.ndarray  # (repeats, subjects): the fit that tests each subject, or -1
    trained: np.ndarray  # (fits, subjects): whether each fit trained on each subject
    groups: np.ndarray
    refitted: bool = True  # false for a test cohort, on which the final model itself is tested

    @staticmethod
    def of(dataset: xr.Dataset, kind: str, refitted: bool) -> "Scorer":
        """The scorer of an evaluation's `dataset`."""
        y = dataset["outcome"].to_numpy()
        labels = dataset.indexes["label"]
        return Scorer(
            kind,
            labels.get_indexer(y) if len(labels) > 1 else y.astype(float),
            dataset.attrs["positive"],
            dataset["tested_by"].to_numpy(),
            dataset["trained"].to_numpy() > 0,
            dataset["group"].to_numpy(),
            refitted,
        )

    @property
    def primary(self) -> str:
        """The name of the leading metric."""
        return METRICS[self.kind][0]

    @property
    def has_classes(self) -> bool:
        return self.kind in ("binary", "multiclass")

    @cached_property
    def test_to_train(self) -> float:
        """The size of a test fold over that of its training set."""
        return int(np.sum(self.fold >= 0)) / max(int(self.trained.sum()), 1)

    @cached_property
    def _group_codes(self) -> np.ndarray:
        return pd.factorize(self.groups)[0]

    @cached_property
    def _baselines(self) -> np.ndarray:
        """(fits, labels): the class shares, or the mean outcome, of each training set; of everyone if it is unknown."""
        columns = np.eye(self.y.max() + 1)[self.y] if self.has_classes else self.y[:, None]
        return np.array([(columns[rows] if rows.any() else columns).mean(axis=0) for rows in self.trained])

    def score(
        self,
        predictions: np.ndarray,
        metrics: Sequence[str],
        among: np.ndarray | None = None,
        label: int | None = None,
    ) -> dict[str, Estimate]:
        """Score (repeats, subjects, labels), on all subjects or a mask of them; with `label`, that class alone."""
        columns = classes_covered(predictions)
        wanted = np.ones(len(self.y), bool) if among is None else among
        if len(columns) < predictions.shape[2]:
            wanted = wanted & np.isin(self.y, columns)
        scored = wanted & ~np.isnan(predictions).all(axis=2)
        scores: dict[str, list[Score]] = {metric: [] for metric in metrics}
        for repeat, rows in enumerate(map(np.flatnonzero, scored)):
            case = self.case(predictions[repeat], rows, repeat, columns, label) if len(rows) else None
            for metric in metrics:
                scores[metric].append(getattr(case, metric)() if case else Score.undefined(0))
        return {metric: self._combined(metric, scores[metric], scored) for metric in metrics}

    def _combined(self, metric: str, scores: list[Score], scored: np.ndarray) -> Estimate:
        """One estimate from each repeat's score on the subjects that `scored`, (repeats, subjects), marks."""
        values = np.array([score.value for score in scores])
        defined = np.flatnonzero(~np.isnan(values))
        by_subject = np.zeros(len(self.y))
        by_fit = np.zeros(len(self.trained))
        for repeat in defined:
            influence = scores[repeat].influence
            by_subject[scored[repeat]] += influence / len(defined)
            folds, fold = np.unique(self.fold[repeat, scored[repeat]], return_inverse=True)
            by_fit[folds] = len(folds) * np.bincount(fold, influence) + values[repeat] - values[defined].mean()
        seen = scored.any(axis=0)
        fits = len(np.unique(self.fold[scored]))
        design = Design(
            groups=len(np.unique(self._group_codes[seen])),
            fits=fits,
            folds_per_repeat=fits / len(scores),
            test_to_train=self.test_to_train,
            refitted=self.refitted,
        )
        by_group = np.bincount(self._group_codes, by_subject)
        trials = np.inf
        if len(defined):
            # Hold-outs that are drawn again reach new subjects. Repeated folds do not.
            trials = np.mean([scores[repeat].trials for repeat in defined]) * seen.sum() / scored.sum(axis=1).mean()
            trials /= _design_effect(by_subject, by_group, seen.sum() / design.groups)
        return Estimate(
            values, by_fit, by_group, float(trials), design, LIMITS.get(metric, SHARE), metric in THRESHOLDED
        )

    def headline(self, predictions: np.ndarray, among: np.ndarray | None = None) -> Estimate:
        """The leading metric."""
        return self.score(predictions, [self.primary], among)[self.primary]

    def contrast(self, predictions: np.ndarray, places: np.ndarray) -> Estimate:
        """The leading metric for the class at `places[0]` against those at the other places, on their subjects."""
        among = np.isin(self.y, places)
        y = (self.y == places[0]).astype(int)
        shares = predictions[..., places] + np.finfo(float).tiny
        risk = shares[..., 0] / shares.sum(axis=-1)
        scorer = replace(self, kind="binary", y=y, positive=1, trained=self.trained & among)
        scorer = replace(scorer, fold=np.where(among, self.fold, -1))
        return scorer.headline(np.stack([1 - risk, risk], axis=-1), among)

    def point(self, predicted: np.ndarray, metric: str) -> float:
        """A metric of the first repeat's (subjects, labels), with no interval."""
        rows = np.flatnonzero(self.fold[0] >= 0)
        return float(getattr(self.case(predicted, rows), metric)().value)

    def detections(self, predictions: np.ndarray, label: int) -> list[Detection]:
        """One class against the rest, in each repeat of (repeats, subjects, labels)."""
        columns = np.arange(predictions.shape[2])
        return [
            self._classification(predicted, np.flatnonzero(self.fold[repeat] >= 0), repeat, columns).classes[label]
            for repeat, predicted in enumerate(predictions)
        ]

    def case(
        self,
        predicted: np.ndarray,
        rows: np.ndarray,
        repeat: int = 0,
        columns: np.ndarray | None = None,
        label: int | None = None,
    ) -> Regression | Classification | Detection:
        """Some rows and columns of one repeat's (subjects, labels), as a record whose methods are the metrics."""
        if not self.has_classes:
            return Regression(self.y[rows], predicted[rows, 0], self._baselines[self.fold[repeat, rows], 0])
        columns = np.arange(predicted.shape[1]) if columns is None else columns
        whole = self._classification(predicted, rows, repeat, columns)
        if label is not None:
            return whole.classes[columns.tolist().index(label)]
        if len(columns) > 2:
            return whole
        return whole.classes[self.positive if self.kind == "binary" else 1]

    def _classification(
        self, predicted: np.ndarray, rows: np.ndarray, repeat: int, columns: np.ndarray
    ) -> Classification:
        fold = self.fold[repeat, rows]
        base_rates = self._baselines[fold][:, columns]
        base_rates /= base_rates.sum(axis=1, keepdims=True)
        return Classification(np.searchsorted(columns, self.y[rows]), predicted[rows][:, columns], fold, base_rates)


def _design_effect(by_subject: np.ndarray, by_group: np.ndarray, group_size: float) -> float:
    """How many subjects are worth one independent one. Where nothing shows that, a whole group is."""
    independent = by_subject @ by_subject
    if independent < NEGLIGIBLE:
        return group_size
    return max(1, float(by_group @ by_group / independent))


def classes_covered(predictions: np.ndarray) -> np.ndarray:
    """The columns that hold predictions. A model of some of the classes leaves the others NaN."""
    return np.flatnonzero([not np.isnan(predictions[..., k]).all() for k in range(predictions.shape[-1])])
