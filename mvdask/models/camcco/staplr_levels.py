"""A multi-class model's decisions, each made by a StaPLR model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.base import clone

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


def _as_binary(classes: np.ndarray, sides: Sides, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those of `rows` that the decision is about, and its outcome for everyone."""
    return rows[np.isin(classes[rows], sides[0] + sides[1])], np.isin(classes, sides[0]).astype(int)


def fit_levels(
    stacker: StaPLRClassifier, analysis: Analysis, strategy: Strategy, layout: list[Sides]
) -> list[StackedDecision]:
    """Fit each level on the subjects of its two sides. The analysis is screened already."""
    classes = np.unique(analysis.y, return_inverse=True)[1]
    decisions = []
    for number, sides in enumerate(layout):
        rows, y = _as_binary(classes, sides, np.arange(len(classes)))
        data = analysis.data.only(list(strategy.given(number) or strategy.modalities))
        level = replace(analysis, data=data, y=y).take(rows)
        model = clone(stacker).fit_screened(level)
        added = None if model.covariates_ is None else model.covariates_.apply(level.covariates)
        outputs = {view: column.to_numpy() for view, column in model.cv_predictions_.items()}
        stacked = model.stack_.predict(outputs, len(rows), added)
        decisions.append(StackedDecision(sides, model, float(mean_auc(np.array([-stacked, stacked]), level.y))))
    return decisions


def cross_fit_levels(
    stacker: StaPLRClassifier,
    analysis: Analysis,
    strategy: Strategy,
    folds: Sequence[OuterFold],
    layouts: Sequence[list[Sides]],
) -> list[Trace]:
    """The levels of every outer fold, fitted together so that they share their reads."""
    by_modalities = defaultdict(list)
    for place, (fold, layout) in enumerate(zip(folds, layouts)):
        classes = np.unique(fold.of(analysis).y, return_inverse=True)[1]
        for number, sides in enumerate(layout):
            rows, y = _as_binary(classes, sides, fold.train)
            level = _Level(place, number, sides, OuterFold(rows, fold.test, y))
            by_modalities[strategy.given(number) or strategy.modalities].append(level)
    answers: list[dict[int, Answer]] = [{} for _ in folds]
    used: list[list[str]] = [[] for _ in folds]
    for paths, levels in by_modalities.items():
        data = analysis.data.only(list(paths))
        binary = replace(levels[0].fold.of(analysis), data=data)
        for level, result in zip(levels, run_folds(stacker, binary, [level.fold for level in levels])):
            views = [view for view in data.views if result.details["selected"][view]]
            tested = data.take(level.fold.test)
            answer = _answer(level.sides, result.predictions, tested, views, analysis.covariates is not None)
            answers[level.place][level.number] = answer
            used[level.place] += views
    return [Trace([own[number] for number in sorted(own)], views) for own, views in zip(answers, used)]
