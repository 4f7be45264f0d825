"""A wide view under a penalty that is not plain ridge: paths on working sets of features, checked by passes."""

from functools import partial

import numpy as np

from mvdask.cohort.views import AnyReader
from mvdask.engine.forms.base import Form, in_one_task, source_of
from mvdask.engine.plan import BYTES_PER_HELD_CELL, SECONDS_PER_SCALED_CELL, Cost, Planned, ViewPlan, Workload
from mvdask.engine.results import ViewFit, glm_result, naming
from mvdask.engine.scaled_view import ScaledView, learn
from mvdask.engine.spans import BYTES_PER_WORKING_CELL, Spans, StreamedView, capacity
from mvdask.engine.training import TrainingSet
from mvdask.engine.workspace import Request, Workspace, subjects_of
from mvdask.glm.backends import WorkingSets
from mvdask.glm.fitting import fit_glm
from mvdask.glm.folds import Folds
from mvdask.glm.penalty import Penalty, PenaltyGrid
from mvdask.glm.solvers.working_set.wide_view import InMemory
from mvdask.runtime.cluster import Resources
from mvdask.runtime.graph import Ref, resumed
from mvdask.runtime.progress import progress_bar

# Up to these sizes, a lone fit is quicker in one task than in rounds: under one penalty, and under a grid of them.
SMALL_CELLS = 2**24
SMALL_GRID_CELLS = 2**12
SMALL_GRID_CELLS_ON_A_CLUSTER = 2**16  # where each round costs more
LEAST_COLUMNS = 64  # that a task must hold, for a block of features and the solutions that are checked against it
# In a typical search.
LAMBDAS = 100
ROUNDS = 25
SWEEPS = 12


class WorkingSet(Form):
    name = "working_set"

    def supports(self, work: Workload) -> bool:
        return work.is_glm

    def suits(self, work: Workload, resources: Resources) -> bool:
        return not work.is_plain_ridge

    def plans(self, work: Workload, resources: Resources) -> list[ViewPlan]:
        """How large a working set grows is known only as it runs, so a task may take all that it is allowed."""
        columns = max(min(capacity(work.n, resources), work.p + LAMBDAS * work.columns), min(work.p, LEAST_COLUMNS))
        task = BYTES_PER_WORKING_CELL * work.n * columns
        solutions = 8 * LAMBDAS * work.columns * min(work.p, 2 * work.n) + 64 * work.p
        size = work.cells * work.itemsize
        shares_read = work.sets > 1 and size <= resources.total_bytes / 3
        kept = size if shares_read else 0
        return [ViewPlan(work, self.name, task, solutions, kept_bytes=kept, is_spread=True, shares_read=shares_read)]

    def as_one_task(self, plan: ViewPlan, plenty: bool, resources: Resources) -> ViewPlan | None:
        work = plan.work
        small_grid = SMALL_GRID_CELLS_ON_A_CLUSTER if resources.is_cluster else SMALL_GRID_CELLS
        if not plenty and work.cells > (small_grid if isinstance(work.learner, PenaltyGrid) else SMALL_CELLS):
            return None
        return in_one_task(plan, BYTES_PER_HELD_CELL * work.cells + plan.client_bytes, resources)

    def cost(self, plan: ViewPlan, flops: float) -> Cost:
        work = plan.work
        checks = ROUNDS * 2 * work.columns * work.cells / flops
        # A sweep is bound by memory, and so runs at about a tenth of a product's speed.
        sweeps = LAMBDAS * work.columns * SWEEPS * 40 * work.n * min(work.p, work.n // 2) / flops
        passes = work.sets * (2 * ROUNDS if plan.is_spread else 1)
        return Cost(
            reads=1 if plan.shares_read else passes,
            tasks=work.sets * (ROUNDS * 30 if plan.is_spread else 1),
            compute_seconds=work.sets * (checks + sweeps) + passes * work.cells * SECONDS_PER_SCALED_CELL / 2,
        )

    def fit(self, space: Workspace, planned: list[Planned]) -> dict[str, Ref[ViewFit]]:
        graph = space.graph
        fits = {}
        for view in planned:
            if view.plan.is_spread:
                spans = Spans(view.requests[0].reader, subjects_of(view.requests), view.plan, space.resources)
                for request in view.requests:
                    # Both layouts keep one checkpoint, so a job resumes on a machine that would choose the other.
                    fit = resumed("fit_working_set", request.key, partial(fit_streamed, spans, request))
                    fits[request.key] = graph.share(fit)
            else:
                source = source_of(space, view)
                for request in view.requests:
                    fits[request.key] = graph.add(
                        fit_working_set, source, *space.inputs(request), key=request.key, save=True
                    )
        return fits


def fit_working_set(reader: AnyReader, training: TrainingSet, folds: Folds, penalty: Penalty) -> ViewFit:
    """The whole fit in one task, with the scaled view in memory."""
    rows = training.on(reader.present)
    scaling = learn(reader, rows.train, training.standardize, rows.weight)
    view = ScaledView(reader, rows.train, scaling)
    with naming(reader.path):
        fit = fit_glm(WorkingSets(InMemory(view.read(), rows.weight)), rows.objective(folds), penalty)
    return glm_result(reader, rows, scaling, fit, view.of_subjects(rows.test).matmul(fit.coef), view.rmatmul)


def fit_streamed(spans: Spans, request: Request) -> ViewFit:
    rows = request.rows
    with naming(request.reader.path), progress_bar(f"Fitting paths on {request.reader.path}", None, "round") as bar:
        view = StreamedView(spans, rows, bar.update)
        fit = fit_glm(WorkingSets(view), rows.objective(request.training.folds()), request.penalty)
    features = np.flatnonzero(fit.coef)
    [effects] = view.matmul(features, fit.coef[None, features], rows.test)
    return glm_result(request.reader, rows, view.scaling, fit, effects, lambda duals: view.rmatmul(duals[None])[0])
