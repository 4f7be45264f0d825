"""A ridge on a wide view whose Gram is too large for one task. Each of the solver's products is one small graph."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mvdask.cohort.chunks import CHUNK_COLUMNS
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
from mvdask.engine.results import ViewFit, glm_result, naming
from mvdask.engine.scaled_view import ROWS_PER_READ
from mvdask.engine.staging import check_scratch
from mvdask.engine.tiles import GramOrder, TiledGram, tiled_grams
from mvdask.engine.workspace import Request, Workspace, by_training_rows, subjects_of
from mvdask.errors import ConvergenceError
from mvdask.glm.backends import GramProducts
from mvdask.glm.fitting import fit_glm
from mvdask.glm.solvers.designs import GramOperator
from mvdask.linalg.scaling import LearntScaling, has_gross_outlier
from mvdask.runtime.cluster import Resources, on_worker
from mvdask.runtime.files import names_in
from mvdask.runtime.graph import Graph, Ref, has_checkpoint, resumed
from mvdask.runtime.progress import progress_bar
from mvdask.runtime.settings import current

EDGES = (5120, 4096, 2560, 1280, 640, 320, 160, 80, 40)
MOST_VARIANCE_RATIO = 1e6  # between features, for float32 tiles


class Tiled(Form):
    name = "tiled"

    def supports(self, work: Workload) -> bool:
        return work.is_plain_ridge

    def suits(self, work: Workload, resources: Resources) -> bool:
        return 20 * work.p > work.n

    def plans(self, work: Workload, resources: Resources) -> list[ViewPlan]:
        return [_layout(work, edge, 4, resources) for edge in EDGES]

    def cost(self, plan: ViewPlan, flops: float) -> Cost:
        work = plan.work
        bands = -(-work.n // plan.rows)
        tiles = bands * (bands + 1) // 2
        pass_tasks = len(pass_spans(work.n, work.p))
        reads = work.grams * (1 + bands) + 2 * work.sets
        product = SKINNY_PRODUCT * 2 * work.columns * work.n**2 / flops
        product += 0 if plan.in_memory else plan.kept_bytes / READ_BYTES_PER_SECOND
        building = work.grams * work.n * work.cells / flops + reads * work.cells * SECONDS_PER_SCALED_CELL / 2
        return Cost(
            reads=reads,
            tasks=work.grams * (pass_tasks + 2 * tiles) + work.sets * (pass_tasks + ITERATIONS * 3 * tiles),
            compute_seconds=building + work.sets * ITERATIONS * product,
            client_seconds=work.sets * ITERATIONS * 3 * work.row_seconds,
            most_threads=tiles,
        )

    def check(self, space: Workspace, planned: list[Planned]) -> None:
        sizes = [view.plan.scratch_bytes for view in planned]
        folder = space.graph.folder
        if folder and any(name.startswith("tile-") for name in on_worker(names_in, folder)):
            return  # they may all be there already
        if any(sizes):
            check_scratch("The Gram tiles", sum(sizes) if folder else max(sizes))

    def fit(self, space: Workspace, planned: list[Planned]) -> dict[str, Ref]:
        fits: dict[str, ViewFit] = {}
        waiting = []
        for plan, requests in planned:
            pending = [request for request in requests if not has_checkpoint("fit_tiled", request.key)]
            waiting += _grams_wanted(space, plan, pending)
            # A checkpoint that is lost between these two looks is made again.
            for request in set(requests) - set(pending):
                fits[request.key] = resumed("fit_tiled", request.key, partial(_fit_alone, space, plan, request))
        while waiting:
            count = _grams_at_once([wanted.plan for wanted in waiting], space.resources)
            fits |= _fit_together(space, waiting[:count])
            del waiting[:count]
        return {key: space.graph.share(fit) for key, fit in fits.items()}


def _layout(work: Workload, most_edge: int, itemsize: int, resources: Resources) -> ViewPlan:
    """The plan for tiles of at most this edge, with `itemsize` bytes a cell."""
    bands = max(4, 2 * -(-work.n // (2 * most_edge)))
    edge = -(-work.n // bands)
    sums = (8 + itemsize) * edge**2
    blocks = min(work.p, CHUNK_COLUMNS) * (2 * itemsize * edge + work.itemsize * min(edge, ROWS_PER_READ))
    task = sums + blocks + 32 * work.p
    kept = itemsize * edge**2 * bands * (bands + 1) // 2
    in_memory = task * resources.threads + kept <= 0.8 * resources.total_bytes
    scratch = kept * work.grams if current().checkpoint else kept * (not in_memory)
    client = work.solver_bytes(work.n) * 5 // 4
    return ViewPlan(work, Tiled.name, task, client, edge, kept, in_memory, scratch, is_spread=True)


class _Wanted(NamedTuple):
    """A Gram, by its sorted subjects, and the requests that it serves."""

    plan: ViewPlan
    subjects: np.ndarray
    requests: list[Request]


def _grams_wanted(space: Workspace, plan: ViewPlan, requests: list[Request]) -> list[_Wanted]:
    sets = by_training_rows(requests)
    if len(sets) > 1 and not requests[0].training.standardize:
        shared = _Wanted(plan, subjects_of(requests), requests)
        [scaling] = space.graph.compute([_add_scaling(space, shared)[0]])
        if (scaling.observed == len(shared.subjects)).all():  # only a centre is learnt, and each fit removes that
            return [shared]
    return [_Wanted(plan, np.sort(same[0].rows.train), same) for same in sets]


def _grams_at_once(plans: list[ViewPlan], resources: Resources) -> int:
    """Enough to give every thread a few tiles, as far as memory allows."""
    bands = -(-plans[0].work.n // plans[0].rows)
    count = max(1, 4 * resources.threads // (bands * (bands + 1)))
    while count > 1 and sum(plan.kept_bytes for plan in plans[:count] if plan.in_memory) > resources.total_bytes / 3:
        count -= 1
    return count


def _add_scaling(space: Workspace, wanted: _Wanted) -> tuple[Ref, str]:
    """A ref to the scaling of a Gram's subjects, and its key."""
    reader = wanted.requests[0].reader
    standardize = wanted.requests[0].training.standardize
    key = space.key(reader, wanted.subjects, standardize)
    source = space.graph.share(reader)
    return add_scaling(space.graph, source, wanted.subjects, reader.n_features, standardize, key), key


def _fit_alone(space: Workspace, plan: ViewPlan, request: Request) -> ViewFit:
    return _fit_together(space, _grams_wanted(space, plan, [request]))[request.key]


def _fit_together(space: Workspace, wanted: list[_Wanted]) -> dict[str, ViewFit]:
    """Build these Grams at once, in float32. What that cannot resolve is fitted afterwards, in float64."""
    graph = space.graph
    refs, keys = zip(*(_add_scaling(space, each) for each in wanted))
    scalings = graph.persist(refs)
    ratios = graph.compute([graph.add(variance_ratio, scaling) for scaling in scalings])
    orders = [
        GramOrder(each.requests[0].reader, each.subjects, scaling, key, each.plan, np.float32)
        for each, scaling, key in zip(wanted, scalings, keys)
    ]
    fits: dict[str, ViewFit] = {}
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
    plans = [_layout(order.plan.work, edge, 8, resources) for edge in EDGES]
    for plan in plans:
        if plan.task_bytes <= resources.task_bytes:
            return order._replace(plan=plan, dtype=np.float64)
    raise too_large(order.plan.work, plans[-1].task_bytes, resources)


def _fit_those_that_converge(gram: TiledGram, requests: list[Request]) -> dict[str, ViewFit]:
    fits = {}
    for request in requests:
        try:
            fits[request.key] = _resume(gram, request)
        except ConvergenceError:
            continue
    return fits


def _resume(gram: TiledGram, request: Request) -> ViewFit:
    return resumed("fit_tiled", request.key, partial(fit_tiled, gram, request))


def fit_tiled(gram: TiledGram, request: Request) -> ViewFit:
    """Fit on a Gram of the training subjects, or on an unscaled one that has further subjects."""
    reader = request.reader
    training = request.training
    rows = request.rows
    places = np.searchsorted(gram.order.subjects, rows.train)
    is_own = np.array_equal(gram.order.subjects, rows.train)

    def multiply(block: np.ndarray) -> np.ndarray:
        bar.update()
        if is_own:
            return gram.multiply(block)
        padded = np.zeros((len(block), len(gram.diagonal)), block.dtype)
        padded[:, places] = block - block.mean(axis=1, keepdims=True)
        product = np.ascontiguousarray(gram.multiply(padded)[:, places])
        return product - product.mean(axis=1, keepdims=True)

    share = len(places) / len(gram.diagonal)
    operator = GramOperator(multiply, gram.diagonal[places], gram.frobenius * share, reader.n_features)
    with progress_bar(f"Solving {reader.path}", None, "round") as bar:
        fit = fit_glm(GramProducts(operator, gram.order.dtype), rows.objective(training.folds()), request.penalty)
    graph = Graph()
    source = graph.share(reader)
    products = add_rmatmuls(
        graph, source, reader.n_features, training.standardize, [(rows.train, graph.share(fit.coef))]
    )
    [(scaling, coef)] = graph.compute(products, f"Coefficients of {reader.path}")
    [effects] = graph.compute([add_matmul(graph, source, rows.test, scaling, coef)])
    return glm_result(reader, rows, scaling, replace(fit, coef=coef), effects)
