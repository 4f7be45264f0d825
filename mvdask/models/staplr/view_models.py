"""One output for a view, from the fits of its learners: in fitting, and in prediction."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from mvdask.cohort.views import AnyReader
from mvdask.engine.estimator_view import EstimatorView
from mvdask.engine.predict import predict_views
from mvdask.engine.results import LinearView, ViewFit, predicted
from mvdask.engine.training import TrainingSet
from mvdask.glm.estimators import Predictor
from mvdask.glm.folds import Folds
from mvdask.glm.losses import Loss
from mvdask.models.staplr.confound_effect import ConfoundEffect, learn_confound_effect
from mvdask.models.staplr.portfolio import fit_shares
from mvdask.runtime.schemas import saved


@saved("ViewMember", "name share model confound_effect")
@dataclass(frozen=True)
class Member:
    """One of a view's fitted learners."""

    name: str
    share: float
    model: LinearView | EstimatorView | None  # None if its share is zero
    confound_effect: ConfoundEffect | None


@saved("CompositeView", "members pattern")
@dataclass(frozen=True)
class CompositeView:
    """A view whose output is the weighted mean of its learners' outputs, each less what the confounds add to it."""

    members: list[Member]
    pattern: np.ndarray | None  # that of its first `Penalty`, whatever that one's share

    @property
    def estimator(self) -> Predictor:
        """The fitted estimator of a view that has only one."""
        model = self.members[0].model
        if len(self.members) > 1 or not isinstance(model, EstimatorView):
            raise AttributeError("This view has several learners. Find each in its `members`.")
        return model.estimator


ViewModel: TypeAlias = LinearView | EstimatorView | CompositeView


def join_learners(fits: list[ViewFit], to_deconfound: dict[str, bool], training: TrainingSet, folds: Folds) -> ViewFit:
    """The view's fit, from its learners' fits. `to_deconfound` has their names, in the same order."""
    present = np.zeros(1 + max(training.train.max(), training.test.max(initial=0)), bool)
    present[training.test] = ~np.isnan(fits[0].test)
    present[training.train] = ~np.isnan(fits[0].out_of_fold)
    rows = training.on(present)
    if not len(rows.in_train):
        return fits[0]
    objective = rows.objective(folds)
    out_of_fold = np.column_stack([fit.out_of_fold[rows.in_train] for fit in fits])
    test = np.column_stack([fit.test[rows.in_test] for fit in fits])

    effects: list[ConfoundEffect | None] = [None] * len(fits)
    for place, wanted in enumerate(to_deconfound.values()):
        if wanted and rows.test_confounds is not None:
            effect, out_of_fold[:, place] = learn_confound_effect(out_of_fold[:, place], objective)
            test[:, place] = effect.remove(test[:, place], rows.test_confounds)
            effects[place] = effect

    response = objective.loss.working_response(objective.target)
    shares, joined = fit_shares(out_of_fold, response, objective.folds, rows.weight)
    members = map(Member, to_deconfound, shares.tolist(), [fit.model for fit in fits], effects)
    pattern = next((fit.model.pattern for fit in fits if isinstance(fit.model, LinearView)), None)
    model = CompositeView([m if m.share else replace(m, model=None, confound_effect=None) for m in members], pattern)
    result = predicted(rows, joined, test @ shares)
    return replace(result, model=model if training.keep_models else None, empty_cells=fits[0].empty_cells)


def predict_outputs(
    models: Sequence[Mapping[str, ViewModel]],
    readers: Mapping[str, AnyReader],
    family: Loss,
    confounds: np.ndarray | None,
) -> list[dict[str, np.ndarray]]:
    """For each response's models: each view's predicted means, NaN for subjects without it."""
    members = [{path: _members(model) for path, model in own.items()} for own in models]
    by_view: dict[str, list[LinearView | EstimatorView]] = defaultdict(list)
    for own in members:
        for path, listed in own.items():
            by_view[path] += [member.model for member in listed if member.model is not None]
    predictions = {path: iter(found) for path, found in predict_views(by_view, readers, family, confounds).items()}
    return [{path: _joined(listed, predictions[path], confounds) for path, listed in own.items()} for own in members]


def _members(model: ViewModel) -> list[Member]:
    """Those that have a share."""
    if isinstance(model, CompositeView):
        return [member for member in model.members if member.model is not None]
    return [Member("", 1.0, model, None)]


def _joined(members: list[Member], predictions: Iterator[np.ndarray], confounds: np.ndarray | None) -> np.ndarray:
    """It takes one of the predictions for each member."""
    parts = []
    for member, means in zip(members, predictions):
        if member.confound_effect is not None and confounds is not None:
            means = member.confound_effect.remove(means, confounds)
        parts.append(member.share * means)
    return np.sum(parts, axis=0)
