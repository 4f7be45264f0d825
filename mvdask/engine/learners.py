"""Views fitted by any scikit-learn estimator, and the choice of route for all learners but plain ridge."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import dask
import dask.array as da
import numpy as np
from sklearn.base import clone

from mvdask.cohort.views import AnyReader, feature_blocks
from mvdask.engine.inputs import Request, Workspace, folds_of
from mvdask.engine.passes import add_scaling
from mvdask.engine.plan import BYTES_PER_HELD_CELL, Shape, is_for_newton, too_large
from mvdask.engine.problem import Problem, ViewFit, scaling_from_format_1
from mvdask.engine.scaled_view import ScaledView, finite, learn
from mvdask.engine.sparse import fit_sparse_view
from mvdask.errors import InputError
from mvdask.glm import estimators
from mvdask.glm.families import HELD_OUT, TRAIN
from mvdask.glm.folds import Folds
from mvdask.glm.forest import Forest, Trees
from mvdask.glm.gaussian_kernel import FourierModel, GaussianKernel
from mvdask.glm.penalty import Penalty
from mvdask.linalg.scaling import LearntScaling, Scaling
from mvdask.runtime.cluster import Resources, resources
from mvdask.runtime.graph import Ref, recall, remember
from mvdask.runtime.schemas import saved

Route = Callable[[Workspace, Request], Ref]

# The numerics know nothing of storage, so their records are declared here.
saved("Trees", "roots feature threshold children value")(Trees)
saved("FourierModel", "family axes frequencies coef intercept")(FourierModel)


@saved("EstimatorView", "scaling confound_slopes estimator", from_format_1=scaling_from_format_1)
@dataclass(frozen=True)
class EstimatorView:
    """The estimator sees Z - confounds @ confound_slopes."""

    scaling: Scaling
    confound_slopes: np.ndarray | None
    estimator: Any

    def features(self, reader: AnyReader, subjects: np.ndarray, confounds: np.ndarray | None) -> np.ndarray:
        scaled = finite(reader, ScaledView(reader, subjects, self.scaling).read(np.float64))
        return (
            scaled if confounds is None or self.confound_slopes is None else scaled - confounds @ self.confound_slopes
        )


def route(shape: Shape, learner: Any, available: Resources) -> Route | None:
    """How to fit this view; None means directly, in one task."""
    needed = BYTES_PER_HELD_CELL * shape.n * shape.p
    if isinstance(learner, Penalty):
        return None if is_for_newton(shape, available) else fit_sparse_view
    if needed <= available.task_bytes:
        return add_cross_fit if isinstance(learner, Forest | GaussianKernel) else add_fold_tasks
    if isinstance(learner, Forest | GaussianKernel):
        raise InputError(f"{too_large(shape, needed, available)} Or use the default learner for it.")
    if hasattr(learner, "partial_fit"):
        return fit_incrementally
    raise InputError(f"{too_large(shape, needed, available)} Or use a learner that has partial_fit.")


def add_cross_fit(space: Workspace, request: Request) -> Ref:
    """One task, for a learner that gives its own out-of-fold predictions."""
    graph = space.graph
    inputs = (graph.share(request.reader), graph.share(request.problem), space.folds(request.problem))
    return graph.add(cross_fit, *inputs, graph.share(request.learner), key=request.key, save=True)


def cross_fit(reader: AnyReader, problem: Problem, folds: Folds, learner: Forest | GaussianKernel) -> ViewFit:
    """The confounds stay in the features, since no fold's model is fitted apart. They must be taken from the output."""
    sample = problem.on(reader.present)
    scaling, features = read_scaled(reader, problem)
    estimator, out_of_fold = learner.cross_fit(features, replace(sample.batch(folds), confounds=None))
    view = EstimatorView(scaling.to_save(), None, estimator)
    test = estimators.predict_mean(estimator, view.features(reader, sample.test, None))
    return sample.result(out_of_fold, test, np.nan, sample.empty_cells(scaling), view)


def add_fold_tasks(space: Workspace, request: Request) -> Ref:
    """One task for each model of the folds."""
    graph, problem = space.graph, request.problem
    inputs = (graph.share(request.reader), graph.share(problem), space.folds(problem))
    scaled = graph.add(read_scaled, *inputs[:2])
    n_models = 1 + len(problem.splitter.split(problem.y, problem.groups))
    fits = [graph.add(fit_fold, scaled, *inputs, request.learner, model) for model in range(n_models)]
    return graph.add(gather_folds, fits, *inputs, key=request.key, save=not problem.keep_models)


def read_scaled(reader: AnyReader, problem: Problem) -> tuple[LearntScaling, np.ndarray]:
    train = problem.on(reader.present).train
    scaling = learn(reader, train, problem.standardize)
    return scaling, ScaledView(reader, train, scaling).read(np.float64)


def fit_fold(
    scaled: tuple[LearntScaling, np.ndarray],
    reader: AnyReader,
    problem: Problem,
    folds: Folds,
    learner: Any,
    model: int,
) -> tuple[np.ndarray, Any]:
    """The held-out predictions; and for model 0, which holds nobody out, the fitted view with its empty cells."""
    (scaling, features), batch, slopes = scaled, problem.on(reader.present).batch(folds), None
    if batch.confounds is not None:
        trained = batch.folds.roles[model] == TRAIN
        slopes = batch.confound_inverses[model] @ (batch.confounds[trained].T @ features[trained])
        features = features - batch.confounds @ slopes
    estimator, held_out = estimators.fit_model(learner, features, batch, model)
    return held_out, None if model else (
        EstimatorView(scaling.to_save(), slopes, estimator),
        problem.on(reader.present).empty_cells(scaling),
    )


def gather_folds(fits: list[tuple[np.ndarray, Any]], reader: AnyReader, problem: Problem, folds: Folds) -> ViewFit:
    sample, (view, empty_cells) = problem.on(reader.present), fits[0][1]
    out_of_fold = estimators.gather_out_of_fold(sample.batch(folds), [held_out for held_out, _ in fits])
    test = estimators.predict_mean(view.estimator, view.features(reader, sample.test, sample.test_confounds))
    return sample.result(out_of_fold, test, np.nan, empty_cells, view)


def lazy_features(view: EstimatorView, reader: AnyReader, subjects: np.ndarray, confounds: np.ndarray | None) -> Any:
    """What the estimator sees, as a Dask array in bands of rows that are read on the workers."""
    p, inputs = reader.n_features, [dask.delayed(item, traverse=False) for item in (view, reader)]
    bands = []
    for band in feature_blocks(0, len(subjects), max(2, resources().task_bytes // (4 * BYTES_PER_HELD_CELL * p))):
        rows = dask.delayed(EstimatorView.features)(
            *inputs, subjects[band], None if confounds is None else confounds[band]
        )
        bands.append(da.from_delayed(rows, (len(subjects[band]), p), float))
    return da.concatenate(bands)


def predict_blockwise(
    view: EstimatorView, reader: AnyReader, subjects: np.ndarray, confounds: np.ndarray | None
) -> Any:
    if not len(subjects):
        return np.zeros(0)
    features = lazy_features(view, reader, subjects, confounds)
    if features.numblocks[0] == 1:  # importing dask-ml takes seconds
        return dask.delayed(estimators.predict_mean)(view.estimator, features).compute()
    from dask_ml.wrappers import ParallelPostFit

    wrapped = ParallelPostFit(view.estimator, predict_meta=np.zeros(1), predict_proba_meta=np.zeros((1, 2)))
    return (
        wrapped.predict_proba(features)[:, 1]
        if estimators.gives_probabilities(view.estimator)
        else wrapped.predict(features)
    ).compute()


def fit_incrementally(space: Workspace, request: Request) -> Ref:
    """One pass of `partial_fit` for each model, over rows in random order, for a view larger than memory."""
    from dask_ml.wrappers import Incremental

    graph, reader, problem = space.graph, request.reader, request.problem
    if problem.confounds is not None:
        raise InputError(
            f"View {reader.path!r} is too large to remove confounds from for {type(request.learner).__name__}. "
            "Use the default learner for it, or give workers more memory."
        )
    if not problem.keep_models and (fit := recall("fit_incrementally", request.key)) is not None:
        return graph.share(fit)
    sample = problem.on(reader.present)
    batch, key = sample.batch(folds_of(problem)), space.key(reader, sample.train, problem.standardize)
    [scaling] = graph.compute(
        [add_scaling(graph, graph.share(reader), sample.train, reader.n_features, problem.standardize, key)]
    )
    views, held_out = [], []
    for model, roles in enumerate(batch.folds.roles[: batch.folds.n_models]):
        view = EstimatorView(scaling.to_save(), None, estimators.stand_in(batch, model))
        if view.estimator is None:
            rows = np.random.default_rng(problem.splitter.seed).permutation(np.flatnonzero(roles == TRAIN))
            features = lazy_features(view, reader, sample.train[rows], None)
            targets = da.from_array(estimators.targets(batch)[rows], features.chunks[:1])
            classes = {"classes": [0, 1]} if estimators.gives_probabilities(request.learner) else {}
            learner = Incremental(clone(request.learner), shuffle_blocks=False).fit(features, targets, **classes)
            view = EstimatorView(scaling.to_save(), None, learner.estimator_)
        views.append(view)
        held_out.append(predict_blockwise(view, reader, sample.train[roles == HELD_OUT], None))
    test = predict_blockwise(views[0], reader, sample.test, None)
    fit = sample.result(
        estimators.gather_out_of_fold(batch, held_out), test, np.nan, sample.empty_cells(scaling), views[0]
    )
    return graph.share(fit if problem.keep_models else remember("fit_incrementally", request.key, fit))
