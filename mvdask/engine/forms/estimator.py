"""A view under any learner but a `Penalty`: whole in a task, or streamed through `partial_fit` if it is too large."""

from dataclasses import replace
from functools import partial

import dask.array as da
import numpy as np
from sklearn.base import BaseEstimator, clone

from mvdask.cohort.views import AnyReader
from mvdask.engine.estimator_view import EstimatorView
from mvdask.engine.forms.base import Form
from mvdask.engine.passes import add_scaling
from mvdask.engine.plan import BYTES_PER_HELD_CELL, Cost, Planned, ViewPlan, Workload
from mvdask.engine.results import ViewFit, predicted, with_model
from mvdask.engine.scaled_view import ScaledView, learn
from mvdask.engine.training import TrainingSet
from mvdask.engine.workspace import Request, Workspace
from mvdask.errors import InputError
from mvdask.glm import estimators
from mvdask.glm.folds import HELD_OUT, TRAIN, Folds
from mvdask.glm.forest import Forest
from mvdask.glm.gaussian_kernel import GaussianKernel
from mvdask.linalg.scaling import LearntScaling
from mvdask.runtime.cluster import Resources
from mvdask.runtime.graph import Ref, resumed

Scaled = tuple[LearntScaling, np.ndarray]
FoldFit = tuple[np.ndarray, EstimatorView | None]


class Estimator(Form):
    name = "estimator"
    way_out = "Or use the default learner for it, or one that has partial_fit."

    def supports(self, work: Workload) -> bool:
        return not work.is_glm

    def suits(self, work: Workload, resources: Resources) -> bool:
        return True

    def plans(self, work: Workload, resources: Resources) -> list[ViewPlan]:
        whole = ViewPlan(work, self.name, BYTES_PER_HELD_CELL * work.cells)
        in_bands = ViewPlan(work, self.name, resources.task_bytes, is_spread=True)
        return [whole, in_bands] if hasattr(work.learner, "partial_fit") else [whole]

    def cost(self, plan: ViewPlan, flops: float) -> Cost:
        models = plan.work.sets * round(plan.work.fits**0.5)
        return Cost(reads=models if plan.is_spread else 2 * plan.work.sets, tasks=models, compute_seconds=np.nan)

    def check(self, space: Workspace, planned: list[Planned]) -> None:
        for plan, requests in planned:
            training = requests[0].training
            if plan.is_spread and (training.confounds is not None or training.weight is not None):
                wanted = "weight" if training.confounds is None else "remove confounds from"
                raise InputError(
                    f"View {plan.work.path!r} is too large to {wanted} for "
                    f"{type(plan.work.learner).__name__}. Use the default learner for it, or give workers more memory."
                )

    def fit(self, space: Workspace, planned: list[Planned]) -> dict[str, Ref[ViewFit]]:
        return {request.key: _add_fit(space, plan, request) for plan, requests in planned for request in requests}


def _add_fit(space: Workspace, plan: ViewPlan, request: Request) -> Ref[ViewFit]:
    """Another's fitted estimator is never checkpointed, since it may not be one that can be stored."""
    graph = space.graph
    training = request.training
    if plan.is_spread:
        fit = partial(fit_incrementally, space, request)
        return graph.share(fit() if training.keep_models else resumed("fit_incrementally", request.key, fit))
    inputs = (graph.share(request.reader), graph.share(training), space.folds(training))
    if isinstance(request.learner, Forest | GaussianKernel):
        return graph.add(cross_fit, *inputs, graph.share(request.learner), key=request.key, save=True)
    scaled = graph.add(read_scaled, *inputs[:2])
    n_models = 1 + len(training.splitter.split(training.y, training.groups))
    fits = [graph.add(fit_fold, scaled, *inputs, request.learner, model) for model in range(n_models)]
    return graph.add(gather_folds, fits, scaled, *inputs, key=request.key, save=not training.keep_models)


def read_scaled(reader: AnyReader, training: TrainingSet) -> Scaled:
    rows = training.on(reader.present)
    scaling = learn(reader, rows.train, training.standardize, rows.weight)
    return scaling, ScaledView(reader, rows.train, scaling).read(np.float64)


def cross_fit(reader: AnyReader, training: TrainingSet, folds: Folds, learner: Forest | GaussianKernel) -> ViewFit:
    """For a learner that gives its own out-of-fold predictions.

    The confounds stay in the features, since no fold's model is fitted apart. They must be taken from the output.
    """
    rows = training.on(reader.present)
    scaling, features = read_scaled(reader, training)
    estimator, out_of_fold = learner.cross_fit(features, replace(rows.objective(folds), confounds=None))
    view = EstimatorView(scaling.to_save(), None, estimator)
    test = estimators.predict_mean(estimator, view.features(reader, rows.test, None))
    return with_model(predicted(rows, out_of_fold, test), view, reader, rows, scaling)


def fit_fold(
    scaled: Scaled, reader: AnyReader, training: TrainingSet, folds: Folds, learner: BaseEstimator, model: int
) -> FoldFit:
    """The held-out predictions; and for model 0, which holds nobody out, the fitted view."""
    scaling, features = scaled
    objective = training.on(reader.present).objective(folds)
    slopes = objective.confound_regression.slopes(model, features)
    if objective.confounds is not None:
        features = features - objective.confounds @ slopes
    estimator, held_out = estimators.fit_model(learner, features, objective, model)
    return held_out, None if model else EstimatorView(scaling.to_save(), slopes, estimator)


def gather_folds(
    fits: list[FoldFit], scaled: Scaled, reader: AnyReader, training: TrainingSet, folds: Folds
) -> ViewFit:
    rows = training.on(reader.present)
    view = fits[0][1]
    assert view is not None
    out_of_fold = estimators.gather_out_of_fold(rows.objective(folds), [held_out for held_out, _ in fits])
    test = estimators.predict_mean(view.estimator, view.features(reader, rows.test, rows.test_confounds))
    return with_model(predicted(rows, out_of_fold, test), view, reader, rows, scaled[0])


def fit_incrementally(space: Workspace, request: Request) -> ViewFit:
    """One pass of `partial_fit` for each model, over the rows in random order."""
    from dask_ml.wrappers import Incremental

    graph = space.graph
    reader = request.reader
    training = request.training
    rows = request.rows
    objective = rows.objective(training.folds())
    key = space.key(reader, rows.train, training.standardize, rows.weight)
    learnt = add_scaling(
        graph, graph.share(reader), rows.train, reader.n_features, training.standardize, key, rows.weight
    )
    [scaling] = graph.compute([learnt])
    views = []
    held_out = []
    for model, roles in enumerate(objective.folds.roles[: objective.folds.n_models]):
        view = EstimatorView(scaling.to_save(), None, estimators.stand_in(objective, model))
        if view.estimator is None:
            order = np.random.default_rng(training.splitter.seed).permutation(np.flatnonzero(roles == TRAIN))
            features = view.lazy_features(reader, rows.train[order], None)
            targets = da.from_array(estimators.targets(objective)[order], features.chunks[:1])
            classes = {"classes": [0, 1]} if estimators.gives_probabilities(request.learner) else {}
            learner = Incremental(clone(request.learner), shuffle_blocks=False).fit(features, targets, **classes)
            view = replace(view, estimator=learner.estimator_)
        views.append(view)
        held_out.append(view.predict(reader, rows.train[roles == HELD_OUT], None))
    result = predicted(
        rows, estimators.gather_out_of_fold(objective, held_out), views[0].predict(reader, rows.test, None)
    )
    return with_model(result, views[0], reader, rows, scaling)
