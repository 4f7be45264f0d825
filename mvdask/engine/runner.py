"""Send each view's fits to the form that its plan names."""

from collections import defaultdict
from dataclasses import replace

from mvdask.cohort.views import AnyReader
from mvdask.engine.forms import FORMS
from mvdask.engine.gram_store import current_store
from mvdask.engine.plan import Planned, Workload
from mvdask.engine.planner import plan_views
from mvdask.engine.results import absent_view
from mvdask.engine.workspace import Request, Workspace
from mvdask.glm.estimators import Learner
from mvdask.glm.penalty import PenaltyGrid
from mvdask.runtime.graph import Ref, one_blas_thread


def fit_views(space: Workspace, requests: list[Request]) -> dict[str, Ref]:
    """A ref to each request's `ViewFit`, by key. Forms that take rounds of graphs are computed before it returns."""
    fits: dict[str, Ref] = {}
    by_view = defaultdict(list)
    for request in {request.key: request for request in requests}.values():
        if request.reader.present[request.training.train].any():
            by_view[space.key(request.reader, request.training.standardize, _kind(request.learner))].append(request)
        else:
            fits[request.key] = space.graph.add(absent_view, space.graph.share(request.training))

    groups = list(by_view.values())
    fits |= _run(space, groups, [_with_cohort_gram(Workload.of(group), group[0].reader) for group in groups])
    left = [[request for request in group if request.key not in fits] for group in groups]
    left = [group for group in left if group]
    return fits | _run(space, left, [Workload.of(group) for group in left])


def _run(space: Workspace, groups: list[list[Request]], workloads: list[Workload]) -> dict[str, Ref]:
    by_form = defaultdict(list)
    for plan, group in zip(plan_views(workloads, space.resources), groups):
        by_form[FORMS[plan.form]].append(Planned(plan, group))
    # Every view is planned and checked first, so that a job that cannot fit fails at once.
    for form, planned in by_form.items():
        form.check(space, planned)
    fits: dict[str, Ref] = {}
    with one_blas_thread():
        for form, planned in by_form.items():
            fits |= form.fit(space, planned)
    return fits


def _with_cohort_gram(work: Workload, reader: AnyReader) -> Workload:
    store = current_store()
    placed = store and store.place(reader)
    return replace(work, cohort_rows=placed.size) if placed else work


def _kind(learner: Learner) -> object:
    """Learners of a kind share a plan and their reads. A grid's lambdas may differ between its training sets."""
    return learner.l1_ratios if isinstance(learner, PenaltyGrid) else learner
