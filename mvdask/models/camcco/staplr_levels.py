"""A multi-class model's decisions, each made by a StaPLR model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mvdask.cohort.hierarchy import is_within
from mvdask.cohort.views import Data
from mvdask.models.analysis import Analysis, OuterFold
from mvdask.models.camcco.bayes import mean_auc
from mvdask.models.camcco.decisions import Answer, Sides
from mvdask.models.camcco.outer_folds import Trace
from mvdask.models.camcco.search import Strategy
from mvdask.models.cross_fitting import run_folds
from mvdask.models.staplr.estimators import StaPLRClassifier
from mvdask.runtime.schemas import saved


@saved("StackedDecision", "sides model auc")
@dataclass(frozen=True)
class StackedDecision:
    """One level's StaPLR model."""

    sides: Sides
    model: StaPLRClassifier  # Its class 1 is the first side.
    auc: float  # Of the stack, on its views' out-of-fold predictions.

    def modalities(self, known: Sequence[str]) -> list[str]:
        return [path for path in known if any(is_within(view, path) for view in self.model.selected_views_)]

    def answer(self, data: Data, covariates: pd.DataFrame | None, confounds: pd.DataFrame | None) -> Answer:
        probabilities = self.model.predict_screened(data, covariates, confounds)
        return _answer(self.sides, probabilities, data, self.model.selected_views_, covariates is not None)


@dataclass(frozen=True)
class _Level:
    """One level of one outer fold."""

    place: int  # Of the outer fold.
    number: int
    sides: Sides
    fold: OuterFold  # It trains on the two sides only.


def _answer(sides: Sides, probabilities: np.ndarray, data: Data, views: list[str], has_covariates: bool) -> Answer:
    present = [np.full(len(probabilities), has_covariates), *(data.views[view].reader.present for view in views)]
    return Answer(sides, probabilities[:, ::-1], np.any(present, axis=0))


def _levels(
    analysis: Analysis, strategy: Strategy, folds: Sequence[OuterFold], layouts: Sequence[list[Sides]]
) -> Iterator[tuple[Analysis, list[_Level]]]:
    """The levels that use the same modalities, and so share their reads, with a two-class analysis of those."""
    by_modalities = defaultdict(list)
    for place, (fold, layout) in enumerate(zip(folds, layouts)):
        classes = np.unique(fold.of(analysis).y, return_inverse=True)[1]
        for number, sides in enumerate(layout):
            rows = fold.train[np.isin(classes[fold.train], sides[0] + sides[1])]
            level = _Level(place, number, sides, OuterFold(rows, fold.test, np.isin(classes, sides[0]).astype(int)))
            by_modalities[strategy.given(number) or strategy.modalities].append(level)
    for paths, levels in by_modalities.items():
        yield replace(levels[0].fold.of(analysis), data=analysis.data.only(list(paths))), levels


def fit_levels(
    stacker: StaPLRClassifier, analysis: Analysis, strategy: Strategy, layout: list[Sides]
) -> list[StackedDecision]:
    """Fit each level on the subjects of its two sides. The analysis is screened already."""
    decisions = {}
    for own, levels in _levels(analysis, strategy, [OuterFold.whole(analysis)], [layout]):
        for level, model in zip(levels, stacker.fit_each(own, [level.fold for level in levels])):
            auc = mean_auc(model.training_predictions_.T, level.fold.of(own).y[level.fold.train])
            decisions[level.number] = StackedDecision(level.sides, model, float(auc))
    return [decisions[number] for number in range(len(layout))]


def cross_fit_levels(
    stacker: StaPLRClassifier,
    analysis: Analysis,
    strategy: Strategy,
    folds: Sequence[OuterFold],
    layouts: Sequence[list[Sides]],
) -> list[Trace]:
    """The levels of every outer fold, fitted together so that they share their reads."""
    answers: list[dict[int, Answer]] = [{} for _ in folds]
    used: list[list[str]] = [[] for _ in folds]
    for binary, levels in _levels(analysis, strategy, folds, layouts):
        data = binary.data
        for level, result in zip(levels, run_folds(stacker, binary, [level.fold for level in levels])):
            views = [view for view in data.views if result.details["selected"][view]]
            tested = data.take(level.fold.test)
            answer = _answer(level.sides, result.predictions, tested, views, analysis.covariates is not None)
            answers[level.place][level.number] = answer
            used[level.place] += views
    return [Trace([own[number] for number in sorted(own)], views) for own, views in zip(answers, used)]
