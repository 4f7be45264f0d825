"""Send each view's fits to the form that its plan names."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from mvdask.cohort.views import AnyReader
from mvdask.engine.forms import FORMS
from mvdask.engine.gram_store import current_store
from mvdask.engine.plan import Planned, ViewPlan, Workload
from mvdask.engine.planner import plan_views
from mvdask.engine.results import ViewFit, absent_view
from mvdask.engine.workspace import Request, Workspace
from mvdask.errors import some
from mvdask.glm.estimators import Learner
from mvdask.glm.penalty import PenaltyGrid
from mvdask.runtime.cluster import Resources
from mvdask.runtime.cores import one_blas_thread
from mvdask.runtime.driving import add_driver
from mvdask.runtime.graph import Graph, Ref

THREADS_PER_DRIVER = 2


def fit_views(space: Workspace, requests: list[Request]) -> dict[str, Ref[ViewFit]]:
    """Each request's fit, by key. Forms that take rounds of graphs are computed before it returns."""
    space.look_again()
    fits: dict[str, Ref[ViewFit]] = {}
    by_view = defaultdict(list)
    for request in {request.key: request for request in requests}.values():
        if request.is_trainable:
            by_view[space.key(request.reader, request.training.standardize, _kind(request.learner))].append(request)
        else:
            fits[request.key] = space.graph.add(absent_view, space.graph.share(request.training))

    groups = list(by_view.values())
    fits |= _run(space, groups, [_with_cohort_gram(Workload.of(group), group[0].reader) for group in groups])
    left = [[request for request in group if request.key not in fits] for group in groups]
    left = [group for group in left if group]
    return fits | _run(space, left, [Workload.of(group) for group in left])


def _run(space: Workspace, groups: list[list[Request]], workloads: list[Workload]) -> dict[str, Ref[ViewFit]]:
    by_form = defaultdict(list)
    for plan, group in zip(plan_views(workloads, space.resources), groups):
        by_form[FORMS[plan.form]].append(Planned(plan, group))
    # Every view is planned and checked first, so that a job that cannot fit fails at once.
    for form, planned in by_form.items():
        form.check(space, planned)
    fits: dict[str, Ref[ViewFit]] = {}
    with one_blas_thread():
        for form, planned in by_form.items():
            driven = [view for view in planned if _is_driven_by_a_worker(view.plan, space.resources)]
            others = [view for view in planned if not _is_driven_by_a_worker(view.plan, space.resources)]
            fits |= form.fit(space, others)
            fits |= _fit_from_workers(space, driven)
    return fits


def _is_driven_by_a_worker(plan: ViewPlan, resources: Resources) -> bool:
    """A spread fit's solver trades vectors with the workers in every round, so it belongs beside them if it fits."""
    held = plan.task_bytes + plan.kept_bytes * plan.in_memory / resources.threads
    has_room = held + plan.client_bytes <= resources.task_bytes
    return plan.is_spread and plan.work.is_glm and has_room and not resources.one_machine


def _fit_from_workers(space: Workspace, planned: list[Planned]) -> dict[str, Ref[ViewFit]]:
    """Views side by side, as many as there is memory for and each with some threads to itself."""
    fits: dict[str, Ref[ViewFit]] = {}
    while planned:
        space.look_again()
        sizes = np.cumsum([plan.kept_bytes * plan.in_memory + plan.client_bytes for plan, _ in planned])
        count = int(np.count_nonzero(sizes <= space.resources.total_bytes / 3))
        count = max(1, min(count, space.resources.threads // THREADS_PER_DRIVER))
        graph = Graph()
        drivers = [add_driver(graph, fit_spread, space.afresh(), graph.share(view)) for view in planned[:count]]
        for found in graph.compute(drivers, f"Fitting {some(view.plan.work.path for view in planned[:count])}"):
            fits |= {key: space.graph.share(fit) for key, fit in found.items()}
        planned = planned[count:]
    return fits


def fit_spread(space: Workspace, view: Planned) -> dict[str, ViewFit]:
    fits = FORMS[view.plan.form].fit(space, [view])
    return dict(zip(fits, space.graph.compute(list(fits.values()))))


def _with_cohort_gram(work: Workload, reader: AnyReader) -> Workload:
    store = current_store()
    placed = None if store is None else store.place(reader)
    return work if placed is None else replace(work, cohort_rows=placed.size)


def _kind(learner: Learner) -> object:
    """Learners of a kind share a plan and their reads. A grid's lambdas may differ between its training sets."""
    return learner.l1_ratios if isinstance(learner, PenaltyGrid) else learner
