"""An outer fold, or a whole fit, on its way to the engine and back. StaPLR and the elastic net share it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, Protocol, TypeVar

import numpy as np
import pandas as pd

from mvdask.cohort.views import AnyReader
from mvdask.engine.plan import Workload
from mvdask.engine.training import TrainingSet
from mvdask.glm.estimators import Learner
from mvdask.glm.folds import Splitter
from mvdask.glm.target import Target
from mvdask.linalg.scaling import Standardize
from mvdask.models.analysis import Analysis, FoldResult, OuterFold
from mvdask.models.baseline import Baseline
from mvdask.models.cross_fitting import Extras
from mvdask.models.encoding import Encoded, Encoding, with_ones
from mvdask.models.readout import Readout
from mvdask.models.survival import entry_of, is_survival


@dataclass(frozen=True)
class Method:
    """What a model does alike in every fold."""

    readout: Readout
    splitter: Splitter
    standardize: Standardize
    is_stacked: bool

    def encode(self, analysis: Analysis, fold: OuterFold) -> "EncodedFold":
        outcome = fold.of(analysis).y
        responses = self.readout.responses(outcome)[fold.train]
        y = outcome[fold.train]
        time = y["time"].copy() if is_survival(y) else None
        entry = entry_of(y)
        known = responses if time is None else np.column_stack([responses, time])
        covariates = Encoded.of(analysis, "covariates", fold, known)
        confounds = Encoded.of(analysis, "confounds", fold, known)
        trainings = [
            TrainingSet(
                train=fold.train,
                test=fold.test,
                loss=self.readout.loss,
                y=response.copy(),
                groups=None if analysis.groups is None else analysis.groups[fold.train],
                splitter=self.splitter,
                standardize=self.standardize,
                confounds=with_ones(confounds.matrix),
                covariates=covariates.matrix,
                keep_models=not (self.is_stacked and len(fold.test)),
                is_stacked=self.is_stacked,
                weight=None if analysis.weights is None else analysis.weights[fold.train],
                time=time,
                entry=None if entry is None else entry.copy(),
            )
            for response in responses.T
        ]
        return EncodedFold(trainings, self.readout, y, covariates.encoding, confounds.encoding)


@dataclass(frozen=True)
class EncodedFold:
    """A training set for each response. They differ in nothing else, and so share every Gram and read."""

    trainings: list[TrainingSet]
    readout: Readout
    y: np.ndarray  # The training subjects' outcome, as in the analysis.
    covariates: Encoding | None
    confounds: Encoding | None


class Outputs(Protocol):
    """One response's predicted means or log hazards."""

    @property
    def out_of_fold(self) -> np.ndarray:
        """For the training subjects. It is NaN for one whom a splitter never held out."""

    @property
    def test(self) -> np.ndarray:
        """For the test subjects."""


Part = TypeVar("Part", bound=Outputs, covariant=True)


@dataclass(frozen=True)
class FoldFit(Generic[Part]):
    """One model on one fold: the outputs for each response, and what is learnt from those of the training subjects."""

    fold: EncodedFold
    parts: Sequence[Part]

    @cached_property
    def readout(self) -> Readout:
        if self.fold.readout.kind != "multiclass":
            return self.fold.readout
        responses = np.column_stack([training.y for training in self.fold.trainings])
        return self.fold.readout.recalibrated(self._out_of_fold[self._seen], responses[self._seen], self._weights)

    def test_predictions(self) -> np.ndarray:
        return self.readout.predictions(np.column_stack([part.test for part in self.parts]))

    def training_predictions(self) -> np.ndarray:
        return self.readout.predictions(self._out_of_fold)

    def baseline(self) -> Baseline | None:
        """None unless the outcome is survival."""
        if not is_survival(self.fold.y):
            return None
        return Baseline.learn(self.fold.y[self._seen], self._out_of_fold[self._seen, 0], self._weights)

    def result(
        self, details: list[dict[str, pd.Series]], rivals: Mapping[str, "FoldFit[Outputs]"], extras: Extras
    ) -> FoldResult:
        """What the outer fold returns. There are `details` for each response."""
        baselines = {name: rival.baseline() for name, rival in rivals.items()}
        return FoldResult(
            predictions=self.test_predictions(),
            comparisons={name: rival.test_predictions() for name, rival in rivals.items()},
            details=details[0] if len(details) == 1 else {name: _pooled(details, name) for name in details[0]},
            by_class=[] if len(details) == 1 else details,
            training=self.training_predictions() if extras.training else None,
            baseline=self.baseline(),
            baselines={name: baseline for name, baseline in baselines.items() if baseline is not None},
        )

    @cached_property
    def _out_of_fold(self) -> np.ndarray:
        return np.column_stack([part.out_of_fold for part in self.parts])

    @cached_property
    def _seen(self) -> np.ndarray:
        return ~np.isnan(self._out_of_fold).any(axis=1)

    @property
    def _weights(self) -> np.ndarray | None:
        weights = self.fold.trainings[0].weight
        return None if weights is None else weights[self._seen]


def _pooled(details: list[dict[str, pd.Series]], name: str) -> pd.Series:
    """One detail over all classes: whether it holds for any, or its mean, in which a class without it counts as 0."""
    table = pd.concat([own[name] for own in details], axis=1)
    return table.any(axis=1) if details[0][name].dtype == bool else table.sum(axis=1, min_count=1) / len(details)


def expected_work(reader: AnyReader, learner: Learner, trainings: list[TrainingSet], folds: int) -> Workload:
    """That of a view on so many folds like this one. A fold's responses share its Gram."""
    return replace(Workload.expected(reader, learner, trainings[0], folds), sets=folds * len(trainings))


def base_rate(target: Target) -> float:
    """The output of a model that knows nothing: the mean response, or a log relative hazard of zero."""
    return target.mean if target.time is None else 0.0
