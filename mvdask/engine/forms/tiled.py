"""A ridge on a wide view whose Gram is too large for one task. Each of the solver's products is one small graph."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mvdask.engine.forms.base import Form
from mvdask.engine.passes import add_matmul, add_rmatmuls, add_scaling, pass_spans
from mvdask.engine.plan import (
    ITERATIONS,
    READ_BYTES_PER_SECOND,
    SECONDS_PER_SCALED_CELL,
    SKINNY_PRODUCT,
    Cost,
    Planned,
    ViewPlan,
    Workload,
    too_large,
)
from mvdask.engine.results import ViewFit, glm_predictions, linear_view, naming, paired_duals, with_model
from mvdask.engine.staging import check_scratch
from mvdask.engine.tiles import MOST_VARIANCE_RATIO, GramOrder, TiledGram, has_tiles, tile_layouts, tiled_grams
from mvdask.engine.training import Weight
from mvdask.engine.workspace import Request, Workspace, by_training_rows
from mvdask.errors import ConvergenceError
from mvdask.glm.backends import GramProducts
from mvdask.glm.fitting import GlmFit, fit_glm
from mvdask.glm.solvers.designs import GramOperator
from mvdask.linalg.scaling import LearntScaling, has_gross_outlier
from mvdask.runtime.cluster import Resources
from mvdask.runtime.graph import Graph, Ref, has_checkpoint, resumed
from mvdask.runtime.progress import progress_bar
from mvdask.runtime.settings import current


class Tiled(Form):
    name = "tiled"

    def supports(self, work: Workload) -> bool:
        return work.is_plain_ridge

    def suits(self, work: Workload, resources: Resources) -> bool:
        return 20 * work.p > work.n or not work.is_overdetermined

    def plans(self, work: Workload, resources: Resources) -> list[ViewPlan]:
        client = work.solver_bytes(work.n) * 5 // 4
        plans = []
        for layout in tile_layouts(work, 4, resources):
            copies = work.row_sets if current().checkpoint else not layout.in_memory
            plans.append(replace(layout, client_bytes=client, scratch_bytes=copies * layout.kept_bytes))
        return plans

    def cost(self, plan: ViewPlan, flops: float) -> Cost:
        work = plan.work
        bands = -(-work.n // plan.rows)
        tiles = bands * (bands + 1) // 2
        pass_tasks = len(pass_spans(work.n, work.p))
        reads = work.row_sets * (1 + bands) + 2 * work.sets
        product = SKINNY_PRODUCT * 2 * work.columns * work.n**2 / flops
        product += 0 if plan.in_memory else plan.kept_bytes / READ_BYTES_PER_SECOND
        building = work.row_sets * work.n * work.cells / flops + reads * work.cells * SECONDS_PER_SCALED_CELL / 2
        return Cost(
            reads=reads,
            tasks=work.row_sets * (pass_tasks + 2 * tiles) + work.sets * (pass_tasks + ITERATIONS * 3 * tiles),
            compute_seconds=building + work.sets * ITERATIONS * product,
            client_seconds=work.sets * ITERATIONS * 3 * work.row_seconds,
            most_threads=tiles,
        )

    def check(self, space: Workspace, planned: list[Planned]) -> None:
        sizes = [view.plan.scratch_bytes for view in planned]
        folder = space.graph.folder
        if any(sizes) and not has_tiles(folder):
            check_scratch("The Gram tiles", sum(sizes) if folder else max(sizes))

    def fit(self, space: Workspace, planned: list[Planned]) -> dict[str, Ref[ViewFit]]:
        fits: dict[str, GlmFit] = {}
        waiting = []
        for plan, requests in planned:
            pending = [request for request in requests if not has_checkpoint("fit_tiled", request.key)]
            waiting += _grams_wanted(plan, pending)
            # A checkpoint that is lost between these two looks is made again.
            for request in set(requests) - set(pending):
                fits[request.key] = resumed("fit_tiled", request.key, partial(_fit_alone, space, plan, request))
        while waiting:
            count = _grams_at_once([wanted.plan for wanted in waiting], space.resources)
            fits |= _fit_together(space, waiting[:count])
            del waiting[:count]
        return {
            request.key: space.graph.share(result)
            for _, requests in planned
            for same in by_training_rows(requests)
            for request, result in zip(same, _results(same, [fits[request.key] for request in same]))
        }


class _Wanted(NamedTuple):
    """A Gram, by its sorted subjects, and the requests that it serves."""

    plan: ViewPlan
    subjects: np.ndarray
    weight: Weight
    requests: list[Request]


def _grams_wanted(plan: ViewPlan, requests: list[Request]) -> list[_Wanted]:
    wanted = []
    for same in by_training_rows(requests):
        rows = same[0].rows
        order = np.argsort(rows.train, kind="stable")
        wanted.append(_Wanted(plan, rows.train[order], None if rows.weight is None else rows.weight[order], same))
    return wanted


def _grams_at_once(plans: list[ViewPlan], resources: Resources) -> int:
    """Enough to give every thread a few tiles, as far as memory allows."""
    bands = -(-plans[0].work.n // plans[0].rows)
    count = max(1, 4 * resources.most_threads // (bands * (bands + 1)))
    while count > 1 and sum(plan.kept_bytes for plan in plans[:count] if plan.in_memory) > resources.total_bytes / 3:
        count -= 1
    return count


def _add_scaling(space: Workspace, wanted: _Wanted) -> tuple[Ref[LearntScaling], str]:
    """A ref to the scaling of a Gram's subjects, and its key."""
    reader = wanted.requests[0].reader
    standardize = wanted.requests[0].training.standardize
    key = space.key(reader, wanted.subjects, standardize, wanted.weight)
    source = space.graph.share(reader)
    return add_scaling(space.graph, source, wanted.subjects, reader.n_features, standardize, key, wanted.weight), key


def _fit_alone(space: Workspace, plan: ViewPlan, request: Request) -> GlmFit:
    return _fit_together(space, _grams_wanted(plan, [request]))[request.key]


def _fit_together(space: Workspace, wanted: list[_Wanted]) -> dict[str, GlmFit]:
    """Build these Grams at once, in float32. What that cannot resolve is fitted afterwards, in float64."""
    graph = space.graph
    refs, keys = zip(*(_add_scaling(space, each) for each in wanted))
    scalings = graph.persist(refs)
    ratios = graph.compute([graph.add(variance_ratio, scaling) for scaling in scalings])
    orders = [
        GramOrder(each.requests[0].reader, each.subjects, scaling, key, each.plan, np.float32, each.weight)
        for each, scaling, key in zip(wanted, scalings, keys)
    ]
    fits: dict[str, GlmFit] = {}
    single = [place for place, ratio in enumerate(ratios) if ratio <= MOST_VARIANCE_RATIO]
    if single:
        with tiled_grams(space, [orders[place] for place in single]) as grams:
            for place, gram in zip(single, grams):
                if not has_gross_outlier(gram.diagonal):
                    fits |= _fit_those_that_converge(gram, wanted[place].requests)
    for order, each in zip(orders, wanted):
        left = [request for request in each.requests if request.key not in fits]
        if left:
            with tiled_grams(space, [_in_float64(order, space.resources)]) as [gram], naming(order.reader.path):
                fits |= {request.key: _resume(gram, request) for request in left}
    return fits


def variance_ratio(scaling: LearntScaling) -> float:
    return scaling.variance_ratio


def _in_float64(order: GramOrder, resources: Resources) -> GramOrder:
    plans = tile_layouts(order.plan.work, 8, resources)
    for plan in plans:
        if plan.task_bytes <= resources.task_bytes:
            return order._replace(plan=plan, dtype=np.float64)
    raise too_large(order.plan.work, plans[-1].task_bytes, resources)


def _fit_those_that_converge(gram: TiledGram, requests: list[Request]) -> dict[str, GlmFit]:
    fits = {}
    for request in requests:
        try:
            fits[request.key] = _resume(gram, request)
        except ConvergenceError:
            continue
    return fits


def _resume(gram: TiledGram, request: Request) -> GlmFit:
    return resumed("fit_tiled", request.key, partial(fit_tiled, gram, request))


def fit_tiled(gram: TiledGram, request: Request) -> GlmFit:
    """Fit on the Gram of the training subjects, which has them sorted. The coefficients are dual."""
    reader = request.reader
    rows = request.rows
    order = np.argsort(rows.train, kind="stable")
    places = np.argsort(order)

    def multiply(block: np.ndarray) -> np.ndarray:
        bar.update()
        return gram.multiply(block.take(order, axis=1)).take(places, axis=1)

    operator = GramOperator(multiply, gram.diagonal[places], gram.frobenius, reader.n_features)
    with progress_bar(f"Solving {reader.path}", None, "round") as bar:
        objective = rows.objective(request.training.folds())
        return fit_glm(GramProducts(operator, gram.order.dtype), objective, request.penalty)


def _results(requests: list[Request], fits: list[GlmFit]) -> Iterator[ViewFit]:
    """The results of dual fits on the same training subjects. One read gives all their coefficients and patterns."""
    first = requests[0]
    reader = first.reader
    graph = Graph()
    source = graph.share(reader)
    duals = [(first.rows.train, graph.share(np.hstack([paired_duals(fit) for fit in fits])))]
    refs = add_rmatmuls(graph, source, reader.n_features, first.training.standardize, duals, [first.rows.weight])
    [(scaling, products)] = graph.compute(refs, f"Coefficients of {reader.path}")
    for request, fit, pair in zip(requests, fits, np.hsplit(products, len(fits))):
        rows = request.rows
        model = linear_view(fit, scaling, *pair.T)
        [effects] = graph.compute([add_matmul(graph, source, rows.test, scaling, model.coef)])
        yield with_model(glm_predictions(rows, fit, effects), model, reader, rows, scaling)
