"""View fits that are one task each: from the features of a narrow view, or from a Gram that fits in memory."""

import numpy as np

from mvdask.cohort.views import AnyReader
from mvdask.engine.grams import Grams
from mvdask.engine.inputs import Workspace
from mvdask.engine.passes import add_rmatmul
from mvdask.engine.problem import LinearView, Problem, ViewFit, naming, with_model
from mvdask.engine.scaled_view import ScaledView, learn
from mvdask.glm import fitting as glm
from mvdask.glm.folds import Folds
from mvdask.glm.penalty import Penalty
from mvdask.linalg.scaling import LearntScaling
from mvdask.runtime.graph import Ref


def fit_direct(reader: AnyReader, problem: Problem, folds: Folds, penalty: Penalty) -> ViewFit:
    sample = problem.on(reader.present)
    scaling = learn(reader, sample.train, problem.standardize)
    view = ScaledView(reader, sample.train, scaling)
    weights = None if penalty.weights is None else np.asarray(penalty.weights, float)
    with naming(reader.path):
        fit = glm.fit_features(view.read(np.float64), sample.batch(folds), penalty, weights)
    linear = view.of_subjects(sample.test).matmul(fit.coef)
    return sample.linear_result(fit, linear, sample.empty_cells(scaling), LinearView.of(fit, scaling, fit.coef))


def fit_from_gram(
    grams: Grams, number: int, path: str, n_features: int, problem: Problem, folds: Folds, penalty: Penalty
) -> ViewFit:
    """The result's model is the dual `GlmFit`, for `add_coefficients` to finish."""
    present = np.zeros(1 + max(problem.train.max(), problem.test.max(initial=0), grams.subjects[-1]), bool)
    present[grams.subjects] = True
    sample = problem.on(present)
    gram, cross = grams.centred(number, sample.train, sample.test)
    with naming(path):
        fit = glm.fit_gram(gram, n_features, sample.batch(folds), penalty, grams.is_precise)
    return sample.linear_result(fit, cross @ fit.coef, int(grams.empty_cells[number]), fit)


def add_coefficients(space: Workspace, reader: AnyReader, problem: Problem, fit: Ref) -> Ref:
    """The second pass, which turns a dual fit into feature coefficients."""
    graph, train = space.graph, problem.on(reader.present).train
    dual = graph.add(dual_of, fit)
    return graph.add(
        attach_coefficients,
        fit,
        add_rmatmul(graph, graph.share(reader), train, reader.n_features, problem.standardize, dual),
    )


def dual_of(fit: ViewFit) -> np.ndarray:
    return fit.model.coef


def attach_coefficients(fit: ViewFit, pulled_back: tuple[LearntScaling, np.ndarray]) -> ViewFit:
    return with_model(fit, LinearView.of(fit.model, *pulled_back))
