"""View fits that are one task each: from the features of a narrow view, or from a Gram that fits in memory."""

import numpy as np

from mvdask.cohort.views import AnyReader
from mvdask.engine.grams import Grams
from mvdask.engine.inputs import Workspace
from mvdask.engine.passes import add_pull_back
from mvdask.engine.problem import LinearView, Problem, ViewFit, finite, naming, with_model
from mvdask.glm import fitting as glm
from mvdask.glm.folds import Folds
from mvdask.glm.penalty import Penalty
from mvdask.linalg.scaling import Scaling, learn_scaling
from mvdask.runtime.graph import Ref


def read_view(reader: AnyReader, subjects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of a narrow view, read once for all training sets. `subjects` is sorted."""
    return subjects, reader.read(subjects)


def fit_direct(
    table: tuple[np.ndarray, np.ndarray], reader: AnyReader, problem: Problem, folds: Folds, penalty: Penalty
) -> ViewFit:
    sample, (subjects, values) = problem.on(reader.present), table
    train, test = (values[np.searchsorted(subjects, rows)] for rows in (sample.train, sample.test))
    scaling = finite(reader, learn_scaling(train, problem.standardize))
    weights = None if penalty.weights is None else np.asarray(penalty.weights, float)
    with naming(reader.path):
        fit = glm.fit_features(scaling.apply(train, np.float64), sample.batch(folds), penalty, weights)
    linear = finite(reader, scaling.apply(test, np.float64)) @ fit.coef
    return sample.linear_result(fit, linear, scaling.empty_cells, LinearView.of(fit, scaling, fit.coef))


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
        add_pull_back(graph, graph.share(reader), train, reader.n_features, problem.standardize, dual),
    )


def dual_of(fit: ViewFit) -> np.ndarray:
    return fit.model.coef


def attach_coefficients(fit: ViewFit, pulled_back: tuple[Scaling, np.ndarray]) -> ViewFit:
    return with_model(fit, LinearView.of(fit.model, *pulled_back))
