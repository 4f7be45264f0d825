"""Scores over all repeats, with intervals that resample subjects or whole groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mvdask.evaluation.metrics import LIMITS, METRICS, Classification, Detection, Regression

RESAMPLES = 2000
MOST_BLOCKS = 2000  # more subjects or groups than this are resampled in random blocks, which keeps the variance


@dataclass(frozen=True)
class Estimate:
    by_repeat: np.ndarray
    deviations: np.ndarray  # of the mean over repeats, in each resample
    limits: tuple[float, float]

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Paired: both were scored on the same folds and the same resamples."""
        return Estimate(self.by_repeat - other.by_repeat, self.deviations - other.deviations, (-np.inf, np.inf))

    def row(self) -> dict[str, float]:
        """The mean and SD over repeats, and the 95% interval."""
        values = pd.Series(self.by_repeat)
        low, high = np.clip(values.mean() + np.quantile(self.deviations, [0.025, 0.975]), *self.limits)
        return {"mean": values.mean(), "sd": values.std(), "low": low, "high": high}

    def paired_row(self, reference: "Estimate") -> dict[str, float]:
        gap = (self - reference).row()
        return self.row() | {"difference": gap["mean"], "difference_low": gap["low"], "difference_high": gap["high"]}


@dataclass(frozen=True)
class Scorer:
    kind: str  # a key of METRICS
    y: np.ndarray  # class numbers, or the outcome
    positive: int
    fold: np.ndarray  # (repeats, subjects)
    groups: np.ndarray
    seed: int

    @property
    def primary(self) -> str:
        return METRICS[self.kind][0]

    @cached_property
    def _resampling(self) -> tuple[np.ndarray, np.ndarray]:
        """Each subject's block, and for each resample how much more often than once it draws each block."""
        rng, group = np.random.default_rng([self.seed, 2]), pd.factorize(self.groups)[0]
        count = min(group.max() + 1, MOST_BLOCKS)
        block = (rng.permutation(group.max() + 1) % count)[group]
        return block, rng.multinomial(count, np.full(count, 1 / count), RESAMPLES) - 1.0

    def score(
        self,
        predictions: np.ndarray,
        metrics: Sequence[str],
        among: np.ndarray | None = None,
        label: int | None = None,
    ) -> dict[str, Estimate]:
        """Score (repeats, subjects, labels), on all subjects or a mask of them; with `label`, that class alone."""
        block, extra = self._resampling
        values = np.full((len(metrics), len(predictions)), np.nan)
        influence = np.zeros((len(metrics), extra.shape[1]))
        columns = classes_covered(predictions)
        wanted = np.ones(len(self.y), bool) if among is None else among
        if len(columns) < predictions.shape[2]:
            wanted = wanted & np.isin(self.y, columns)
        for repeat, predicted in enumerate(predictions if len(columns) else ()):
            if len(rows := np.flatnonzero(wanted & ~np.isnan(predicted[:, columns[0]]))):
                case = self._case(predicted[rows][:, columns], rows, repeat, columns, label)
                for number, metric in enumerate(metrics):
                    score = getattr(case, metric)()
                    values[number, repeat] = score.value
                    influence[number] += np.bincount(block[rows], score.influence, extra.shape[1])
        deviations = influence @ extra.T / np.maximum(np.isfinite(values).sum(axis=1, keepdims=True), 1)
        return {m: Estimate(values[i], deviations[i], LIMITS.get(m, (0, 1))) for i, m in enumerate(metrics)}

    def headline(self, predictions: np.ndarray, among: np.ndarray | None = None) -> Estimate:
        return self.score(predictions, [self.primary], among)[self.primary]

    def point(self, predicted: np.ndarray) -> float:
        """The leading metric of the first repeat's (subjects, labels), with no interval."""
        rows = np.flatnonzero(self.fold[0] >= 0)
        case = self._case(predicted[rows], rows, 0, np.arange(predicted.shape[1]), None)
        return float(getattr(case, self.primary)().value)

    def _case(
        self, predicted: np.ndarray, rows: np.ndarray, repeat: int, columns: np.ndarray, label: int | None
    ) -> Any:
        if self.kind in ("gaussian", "poisson"):
            return Regression(self.y[rows], predicted[:, 0])
        whole = Classification(np.searchsorted(columns, self.y[rows]), predicted, self.fold[repeat, rows])
        if label is not None:
            return whole.classes[columns.tolist().index(label)]
        if len(columns) > 2:
            return whole
        side = self.positive if self.kind == "binary" else 1
        return Detection(whole.y == side, predicted[:, side], predicted.argmax(axis=1) == side, whole.fold)


def classes_covered(predictions: np.ndarray) -> np.ndarray:
    """The columns that hold predictions. A model of some of the classes leaves the others NaN."""
    return np.flatnonzero([not np.isnan(predictions[..., k]).all() for k in range(predictions.shape[-1])])
