"""A ridge on a wide view whose Gram fits in one task. One read gives the Grams of many training sets."""

from dataclasses import replace

import numpy as np

from mvdask.cohort.views import AnyReader
from mvdask.engine.forms.base import Form
from mvdask.engine.forms.direct import is_narrow
from mvdask.engine.grams import Grams, add_grams, gram_spans, gram_task_bytes, sets_per_read
from mvdask.engine.passes import Coefficients, add_rmatmul, add_rmatmuls, batched, pass_spans
from mvdask.engine.plan import ITERATIONS, SECONDS_PER_SCALED_CELL, Cost, Planned, ViewPlan, Workload
from mvdask.engine.readers import ViewOutline
from mvdask.engine.results import ViewFit, glm_predictions, linear_view, naming, paired_duals, with_model
from mvdask.engine.training import TrainingSet
from mvdask.engine.workspace import Request, Workspace, by_training_rows, subjects_of
from mvdask.glm.backends import fit_gram
from mvdask.glm.folds import Folds
from mvdask.glm.penalty import Penalty
from mvdask.linalg.scaling import LearntScaling
from mvdask.runtime.cluster import Resources
from mvdask.runtime.graph import Ref

MOST_ROWS = 4_000  # past this a solve is worth spreading over workers


class Gram(Form):
    name = "gram"

    def supports(self, work: Workload) -> bool:
        return work.is_plain_ridge

    def suits(self, work: Workload, resources: Resources) -> bool:
        return not is_narrow(work) and work.n <= MOST_ROWS

    def plans(self, work: Workload, resources: Resources) -> list[ViewPlan]:
        plans = []
        for sets in dict.fromkeys([min(sets_per_read(work.n), work.sets), 1]):
            solving = 8 * work.n**2 * (sets + 3) + work.solver_bytes(work.n)
            size = max(gram_task_bytes(work.n, work.p, work.itemsize, sets), solving)
            plans.append(ViewPlan(work, self.name, size, sets_per_read=sets))
        return plans

    def cost(self, plan: ViewPlan, flops: float) -> Cost:
        work = plan.work
        batches = -(-work.sets // plan.sets_per_read)
        scaling = work.cells * SECONDS_PER_SCALED_CELL
        solve = ITERATIONS * (4 * work.columns * work.n**2 / flops + 2 * work.row_seconds)
        return Cost(
            reads=batches + 1,
            tasks=batches * (len(gram_spans(work.n, work.p)) + 1) + work.sets + len(pass_spans(work.n, work.p)),
            compute_seconds=work.grams * (work.n * work.cells / flops + scaling) + scaling + work.sets * solve,
        )

    def fit(self, space: Workspace, planned: list[Planned]) -> dict[str, Ref[ViewFit]]:
        fits: dict[str, Ref[ViewFit]] = {}
        for plan, requests in planned:
            for sets in batched(by_training_rows(requests), plan.sets_per_read):
                grams = _add_grams(space, sets)
                duals = _add_dual_fits(space, sets, grams)
                wanted = [request for same in sets for request in same if request.training.keep_models]
                fits |= duals | add_models(space, wanted, duals, grams if len(sets) == 1 else None)
        return fits


def _add_grams(space: Workspace, sets: list[list[Request]]) -> Ref[Grams]:
    first = sets[0][0]
    subjects = subjects_of([request for requests in sets for request in requests])
    trains = [requests[0].training.train for requests in sets]
    weights = [requests[0].training.weight for requests in sets]
    return add_grams(space, first.reader, subjects, trains, first.training.standardize, weights)


def _add_dual_fits(space: Workspace, sets: list[list[Request]], grams: Ref[Grams]) -> dict[str, Ref[ViewFit]]:
    graph = space.graph
    outline = graph.share(ViewOutline.of(sets[0][0].reader))
    return {
        request.key: graph.add(
            fit_from_gram, grams, number, outline, *space.inputs(request), key=request.key, save=True
        )
        for number, requests in enumerate(sets)
        for request in requests
    }


def fit_from_gram(
    grams: Grams, number: int, view: ViewOutline, training: TrainingSet, folds: Folds, penalty: Penalty
) -> ViewFit:
    """If a model is wanted, the result's is the dual `GlmFit`, for `add_models` to finish."""
    rows = training.on(view.present)
    gram, cross = grams.centred(number, rows.train, rows.test, rows.weight)
    with naming(view.path):
        fit = fit_gram(gram, view.n_features, rows.objective(folds), penalty, grams.is_precise)
    return replace(glm_predictions(rows, fit, cross @ fit.coef), model=fit if training.keep_models else None)


def add_models(
    space: Workspace, requests: list[Request], fits: dict[str, Ref[ViewFit]], lone: Ref[Grams] | None = None
) -> dict[str, Ref[ViewFit]]:
    """The second pass, which turns dual fits into coefficients and patterns. `lone` is their one set's `Grams`."""
    if not requests:
        return {}
    graph = space.graph
    reader = requests[0].reader
    source = graph.share(reader)
    duals = [(request.rows.train, graph.add(dual_of, fits[request.key])) for request in requests]
    if lone is None or len(requests) > 1:
        weights = [request.rows.weight for request in requests]
        products = add_rmatmuls(graph, source, reader.n_features, requests[0].training.standardize, duals, weights)
    else:
        [(train, dual)] = duals
        products = [add_rmatmul(graph, source, train, reader.n_features, graph.add(scaling_of, lone), dual)]
    return {
        request.key: graph.add(attach_model, fits[request.key], product, source, graph.share(request.training))
        for request, product in zip(requests, products)
    }


def scaling_of(grams: Grams) -> LearntScaling:
    assert grams.scaling is not None
    return grams.scaling


def dual_of(fit: ViewFit) -> np.ndarray:
    return paired_duals(fit.model)


def attach_model(fit: ViewFit, coefficients: Coefficients, reader: AnyReader, training: TrainingSet) -> ViewFit:
    scaling, products = coefficients
    model = linear_view(fit.model, scaling, *products.T)
    return with_model(fit, model, reader, training.on(reader.present), scaling)
