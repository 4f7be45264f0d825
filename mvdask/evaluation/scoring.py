"""Scores over all repeats of an evaluation, with what their intervals need."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from mvdask.evaluation.intervals import NEGLIGIBLE, SHARE, Design, Estimate
from mvdask.evaluation.metrics import (
    LIMITS,
    METRICS,
    THRESHOLDED,
    Classification,
    Detection,
    Regression,
    Score,
    Survival,
)
from mvdask.evaluation.metrics.risk_sets import RiskSets
from mvdask.evaluation.metrics.score import effective_count
from mvdask.evaluation.thresholds import EVEN, Rule, just_above
from mvdask.models.survival import survival_outcome

FEWEST_PER_FOLD = 10

Case = Regression | Classification | Detection | Survival


@dataclass(frozen=True)
class Scorer:
    """The outcome and the outer folds, against which any predictions can be scored.

    Predictions have a column for each class, or one for a number. For survival they open with the log hazard, and end
    with the risk by the horizon.
    """

    kind: str  # a key of METRICS
    y: np.ndarray  # class numbers, or the outcome
    positive: int
    fold: np.ndarray  # (repeats, subjects): the fit that tests each subject, or -1
    trained: np.ndarray  # (fits, subjects): whether each fit trained on each subject
    groups: np.ndarray
    refitted: bool = True  # false for a test cohort, on which the final model itself is tested
    sample_weight: np.ndarray | None = None
    threshold: Rule | np.ndarray = EVEN  # for two classes; an array has one for each fit
    horizon: float = np.nan
    pools_folds: bool = False  # whether to rank subjects across folds, as if each had been left out alone
    training_means: np.ndarray | None = None  # (fits, labels), where the training subjects are not at hand

    @staticmethod
    def of(dataset: xr.Dataset, kind: str, refitted: bool) -> "Scorer":
        """The scorer of an evaluation's `dataset`."""
        arrays = {name: variable.to_numpy() for name, variable in dataset.variables.items()}
        y = arrays["outcome"]
        if kind == "survival":
            y = survival_outcome(arrays["time"], y, arrays.get("entry"))
        else:
            labels = dataset.indexes["label"]
            y = labels.get_indexer(y) if len(labels) > 1 else y.astype(float)
        return Scorer(
            kind=kind,
            y=y,
            positive=dataset.attrs["positive"],
            fold=arrays["tested_by"],
            trained=arrays["trained"] > 0,
            groups=arrays["group"],
            refitted=refitted,
            sample_weight=arrays.get("weight"),
            threshold=dataset.attrs.get("threshold", EVEN),
            horizon=max(dataset.attrs.get("times", ()), default=np.nan),
            training_means=arrays.get("training_mean"),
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
    def weight(self) -> np.ndarray:
        """The sample weights with a mean of one, or ones."""
        return np.ones(len(self.y)) if self.sample_weight is None else self.sample_weight / self.sample_weight.mean()

    @cached_property
    def _baselines(self) -> np.ndarray:
        """(fits, labels): the class shares, or the mean outcome, of each training set; of everyone if it is unknown."""
        if self.training_means is not None:
            return self.training_means
        columns = np.eye(self.y.max() + 1)[self.y] if self.has_classes else self.y[:, None]
        weights = (self.weight * rows if rows.any() else self.weight for rows in self.trained)
        return np.array([weight @ columns / weight.sum() for weight in weights])

    @cached_property
    def cuts(self) -> np.ndarray:
        """(fits,): the risk above which each fit calls a subject a case."""
        if isinstance(self.threshold, str):
            return just_above(self._baselines[:, self.positive])
        return np.broadcast_to(self.threshold, len(self.trained))

    @property
    def _calls_most_probable(self) -> bool:
        return self.kind != "binary" or isinstance(self.threshold, float) and self.threshold == EVEN

    def calls(self, predicted: np.ndarray, fold: np.ndarray) -> np.ndarray:
        """The column that each row of (subjects, classes) is called, by the fit that `fold` names."""
        if self._calls_most_probable:
            return predicted.argmax(axis=1)
        return np.where(predicted[:, self.positive] > self.cuts[fold], self.positive, 1 - self.positive)

    def score(
        self,
        predictions: np.ndarray,
        metrics: Sequence[str],
        among: np.ndarray | None = None,
        label: int | None = None,
    ) -> dict[str, Estimate]:
        """Score (repeats, subjects, labels), on all subjects or a mask of them; with `label`, that class alone."""
        cases, scored = self.cases(predictions, among, label)
        return {metric: self.estimate(metric, _scores(cases, metric), scored) for metric in metrics}

    def cases(
        self, predictions: np.ndarray, among: np.ndarray | None = None, label: int | None = None
    ) -> tuple[list[Case | None], np.ndarray]:
        """Each repeat's `case`, or None if it has no one; and (repeats, subjects), a mask of those who are in it."""
        columns = classes_covered(predictions)
        wanted = self.weight > 0 if among is None else among & (self.weight > 0)
        if self.has_classes and len(columns) < predictions.shape[2]:
            wanted = wanted & np.isin(self.y, columns)
        scored = wanted & ~np.isnan(predictions).all(axis=2)
        cases = [
            self.case(predictions[repeat], rows, repeat, columns, label) if len(rows) else None
            for repeat, rows in enumerate(map(np.flatnonzero, scored))
        ]
        return cases, scored

    def estimate(self, metric: str, scores: list[Score], scored: np.ndarray) -> Estimate:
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
        groups = len(np.unique(self._group_codes[seen]))
        design = Design(
            groups=max(min(groups, 2), round(groups * effective_count(self.weight[seen]) / max(seen.sum(), 1))),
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
            trials /= _design_effect(by_subject, by_group, seen.sum() / groups)
        thresholded = metric in THRESHOLDED or metric == "accuracy" and not self._calls_most_probable
        drift = float(np.mean([score.drift for score in scores])) if self.refitted else 0.0
        return Estimate(values, by_fit, by_group, float(trials), design, LIMITS.get(metric, SHARE), thresholded, drift)

    def for_subgroup(self, members: np.ndarray) -> "Scorer":
        """A subgroup that has a few members in each fold would keep too few of its pairs within them."""
        fold = self.fold[:, members]
        n_folds = len(np.unique(fold[fold >= 0]))
        is_scattered = n_folds > len(fold) and np.count_nonzero(fold >= 0) < FEWEST_PER_FOLD * n_folds
        return replace(self, pools_folds=True) if is_scattered else self

    def headline(self, predictions: np.ndarray, among: np.ndarray | None = None, label: int | None = None) -> Estimate:
        """The leading metric."""
        return self.score(predictions, [self.primary], among, label)[self.primary]

    def contrast(self, predictions: np.ndarray, places: np.ndarray) -> Estimate:
        """The leading metric for the class at `places[0]` against those at the other places, on their subjects."""
        among = np.isin(self.y, places)
        y = (self.y == places[0]).astype(int)
        shares = predictions[..., places] + np.finfo(float).tiny
        risk = shares[..., 0] / shares.sum(axis=-1)
        scorer = replace(self, kind="binary", y=y, positive=1, trained=self.trained & among)
        scorer = replace(scorer, fold=np.where(among, self.fold, -1), training_means=None)
        return scorer.headline(np.stack([1 - risk, risk], axis=-1), among)

    def point(self, predicted: np.ndarray, metric: str) -> float:
        """A metric of the first repeat's (subjects, labels), with no interval."""
        return float(getattr(self.case(predicted, self.tested_rows(0)), metric)().value)

    def tested_rows(self, repeat: int) -> np.ndarray:
        """Those who count in a repeat."""
        return np.flatnonzero((self.fold[repeat] >= 0) & (self.weight > 0))

    def detections(self, predictions: np.ndarray, label: int) -> list[Detection]:
        """One class against the rest, in each repeat of (repeats, subjects, labels)."""
        columns = np.arange(predictions.shape[2])
        return [
            self._classification(predicted, self.tested_rows(repeat), repeat, columns).classes[label]
            for repeat, predicted in enumerate(predictions)
        ]

    def case(
        self,
        predicted: np.ndarray,
        rows: np.ndarray,
        repeat: int = 0,
        columns: np.ndarray | None = None,
        label: int | None = None,
    ) -> Case:
        """Some rows and columns of one repeat's (subjects, labels), as a record whose methods are the metrics."""
        fold = self.fold[repeat, rows]
        if self.kind == "survival":
            sets = RiskSets.of(self.y[rows], self.weight[rows])
            return Survival(sets, predicted[rows, 0], predicted[rows, -1], self.horizon, self._ranked_within(fold))
        if not self.has_classes:
            return Regression(self.y[rows], predicted[rows, 0], self._baselines[fold, 0], self.weight[rows])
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
        y = np.searchsorted(columns, self.y[rows])
        probabilities = predicted[rows][:, columns]
        called = self.calls(probabilities, fold)
        return Classification(y, probabilities, called, self._ranked_within(fold), base_rates, self.weight[rows])

    def _ranked_within(self, fold: np.ndarray) -> np.ndarray:
        return np.arange(len(fold)) if self.pools_folds else fold


def _scores(cases: list[Case | None], metric: str) -> list[Score]:
    return [Score.undefined(0) if case is None else getattr(case, metric)() for case in cases]


def _design_effect(by_subject: np.ndarray, by_group: np.ndarray, group_size: float) -> float:
    """How many subjects are worth one independent one. Where nothing shows that, a whole group is."""
    independent = by_subject @ by_subject
    if independent < NEGLIGIBLE:
        return group_size
    return max(1, float(by_group @ by_group / independent))


def classes_covered(predictions: np.ndarray) -> np.ndarray:
    """The columns that hold predictions. A model of some of the classes leaves the others NaN."""
    return np.flatnonzero([not np.isnan(predictions[..., k]).all() for k in range(predictions.shape[-1])])
