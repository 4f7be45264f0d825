"""A view with far more subjects than features, under any penalty: bands of rows, and a pass for each step."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mvdask.cohort.views import AnyReader
from mvdask.engine.bands import BandedRows
from mvdask.engine.forms import direct
from mvdask.engine.forms.base import Form, in_one_task, source_of
from mvdask.engine.passes import AnyGraph, add_matmul, add_rmatmul, add_scaling
from mvdask.engine.plan import (
    BYTES_PER_HELD_CELL,
    SECONDS_PER_SCALED_CELL,
    SKINNY_PRODUCT,
    Cost,
    Planned,
    ViewPlan,
    Workload,
)
from mvdask.engine.results import ViewFit, glm_result, naming
from mvdask.engine.scaled_view import BLOCK_CELLS
from mvdask.engine.spans import capacity
from mvdask.engine.training import TrainingSet
from mvdask.engine.workspace import Request, Workspace
from mvdask.glm.backends import RowPasses
from mvdask.glm.fitting import fit_glm
from mvdask.glm.folds import Folds
from mvdask.glm.penalty import Penalty, PenaltyGrid
from mvdask.runtime.cluster import Resources
from mvdask.runtime.graph import Graph, Inline, Ref, resumed
from mvdask.runtime.progress import progress_bar

BAND_CELLS = 2**23
SMALL_CELLS = 2**22  # quicker in one task than in rounds, however many workers idle
LEAST_GRID_CELLS = 2**20  # below this, a grid of elastic nets is quicker on working sets
LEAST_ROWS_PER_FEATURE = 20  # for a sparse penalty to gain from passes over the rows
PASSES = 60  # in a typical search


class Tall(Form):
    name = "tall"

    def supports(self, work: Workload) -> bool:
        return work.is_glm

    def suits(self, work: Workload, resources: Resources) -> bool:
        if work.is_plain_ridge:
            # Where a fit can interpolate, passes stop early in the directions that only the penalty holds.
            return 2 * work.p <= work.n and work.is_overdetermined
        is_small = work.cells < LEAST_GRID_CELLS and work.p <= capacity(work.n, resources)
        if isinstance(work.learner, PenaltyGrid) and is_small:
            return False
        # Only exact Newton steps are sure to finish an unpenalised refit of separable classes.
        fits_one_task = work.n <= direct.MOST_ROWS and BYTES_PER_HELD_CELL * work.cells <= resources.task_bytes
        if isinstance(work.learner, Penalty) and work.learner.relax and fits_one_task:
            return False
        return work.n >= LEAST_ROWS_PER_FEATURE * work.p

    def plans(self, work: Workload, resources: Resources) -> list[ViewPlan]:
        kept = work.n * (4 * work.p + work.fits + 8)
        solver = 10 * work.fits * work.n + 32 * work.p**2
        slopes = 0 if work.separable else 9 * work.columns * work.n  # on their way between bands and fits
        plans = []
        rows = max(256, min(BAND_CELLS // work.p, work.n // 8, 2**16))
        while rows >= 64:
            task = rows * (work.p * (2 * work.itemsize + 8) + 16 * work.columns) + 32 * work.p**2
            in_memory = task * resources.threads + kept + slopes <= 0.7 * resources.total_bytes
            plans.append(ViewPlan(work, self.name, task, solver, rows, kept, in_memory, is_spread=True))
            rows //= 2
        return plans

    def as_one_task(self, plan: ViewPlan, plenty: bool, resources: Resources) -> ViewPlan | None:
        if not plenty and plan.work.cells > SMALL_CELLS:
            return None
        return in_one_task(plan, plan.task_bytes + plan.kept_bytes + plan.client_bytes, resources)

    def cost(self, plan: ViewPlan, flops: float) -> Cost:
        work = plan.work
        reads = work.sets * (3 if plan.in_memory else 3 + PASSES * (1 if work.separable else 2))
        one_pass = SKINNY_PRODUCT * 4 * work.columns * work.cells / flops + work.row_seconds
        seconds = work.sets * (work.cells * work.p / flops + PASSES * one_pass)
        return Cost(
            reads=1 if plan.shares_read else reads,
            tasks=work.sets * (PASSES * 2 * -(-work.n // plan.rows) if plan.is_spread else 1),
            compute_seconds=seconds + reads * work.cells * SECONDS_PER_SCALED_CELL,
            client_seconds=work.sets * 20 * work.p**3 / flops,
        )

    def fit(self, space: Workspace, planned: list[Planned]) -> dict[str, Ref[ViewFit]]:
        graph = space.graph
        fits = {}
        spread = []
        for view in planned:
            source = source_of(space, view)
            for request in view.requests:
                if view.plan.is_spread:
                    spread.append((view.plan, request))
                else:
                    inputs = (source, *space.inputs(request), view.plan)
                    fits[request.key] = graph.add(fit_tall, *inputs, key=request.key, save=True)
        return fits | {key: graph.share(fit) for key, fit in _fit_spread(spread).items()}


def _fit_spread(spread: list[tuple[ViewPlan, Request]]) -> dict[str, ViewFit]:
    """One fit at a time, each over all the workers."""
    by_training: dict[str, list[tuple[ViewPlan, Request]]] = {}
    for plan, request in spread:
        by_training.setdefault(request.training.key, []).append((plan, request))
    fits = {}
    with progress_bar("Fitting tall views" if spread else None, len(spread), "fit") as bar:
        for views in by_training.values():
            folds = views[0][1].training.folds()  # drawing them takes seconds at this size
            for plan, request in views:
                inputs = (request.reader, request.training, folds, request.penalty, plan, Graph, request.key)
                fits[request.key] = resumed("fit_tall", request.key, partial(fit_tall, *inputs))
                bar.update()
    return fits


def fit_tall(
    reader: AnyReader,
    training: TrainingSet,
    folds: Folds,
    penalty: Penalty,
    plan: ViewPlan,
    new_graph: Callable[[], AnyGraph] = Inline,
    key: str = "",
) -> ViewFit:
    """As one task by default; given `Graph`, the bands spread over the workers."""
    rows = training.on(reader.present)
    graph = new_graph()
    source = graph.share(reader)
    learnt = add_scaling(graph, source, rows.train, reader.n_features, training.standardize, key, rows.weight)
    refs: list[Ref] = [source, learnt]
    source, held_scaling = graph.persist(refs)
    [scaling] = graph.compute([held_scaling])

    objective = rows.objective(folds)
    train = rows.train
    # Rows move only within half a block, so that a read needs hardly more chunks.
    order = None if training.time is None else objective.target.by_time(1 + BLOCK_CELLS // (2 * reader.n_features))
    if order is not None:
        objective = objective.take(order)
        train = train[order]

    def matmul(coef: np.ndarray, subjects: np.ndarray = train) -> np.ndarray:
        return graph.compute([add_matmul(graph, source, subjects, scaling, coef)])[0]

    def rmatmul(duals: np.ndarray) -> np.ndarray:
        product = add_rmatmul(graph, source, rows.train, reader.n_features, held_scaling, graph.share(duals))
        return graph.compute([product])[0].products

    bands = partial(BandedRows, new_graph, source, held_scaling, train, plan)
    with naming(reader.path):
        fit = fit_glm(RowPasses(bands, scaling.factor != 0, matmul), objective, penalty)
    fit = fit if order is None else fit.unsorted(order)
    return glm_result(reader, rows, scaling, fit, matmul(fit.coef, rows.test), rmatmul)
