"""Send each view's fits to the form that its plan names."""

from collections import defaultdict

from mvdask.engine.forms import FORMS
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

    # Every view is planned and checked first, so that a job that cannot fit fails at once.
    groups = list(by_view.values())
    by_form = defaultdict(list)
    for plan, group in zip(plan_views([Workload.of(group) for group in groups], space.resources), groups):
        by_form[FORMS[plan.form]].append(Planned(plan, group))
    for form, planned in by_form.items():
        form.check(space, planned)
    with one_blas_thread():
        for form, planned in by_form.items():
            fits |= form.fit(space, planned)
    return fits


def _kind(learner: Learner) -> object:
    """Learners of a kind share a plan and their reads. A grid's lambdas may differ between its training sets."""
    return learner.l1_ratios if isinstance(learner, PenaltyGrid) else learner
