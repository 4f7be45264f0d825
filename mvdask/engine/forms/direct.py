"""A narrow view, whole in one task: a ridge on its principal axes, and any other penalty by Newton's method."""

import numpy as np

from mvdask.cohort.views import AnyReader
from mvdask.engine.forms.base import Form, source_of
from mvdask.engine.plan import ITERATIONS, Cost, Planned, ViewPlan, Workload
from mvdask.engine.results import ViewFit, glm_result, naming
from mvdask.engine.scaled_view import ScaledView, learn
from mvdask.engine.training import TrainingSet
from mvdask.engine.workspace import Workspace
from mvdask.glm.backends import LARGEST_EIGENPROBLEM, fit_features
from mvdask.glm.folds import Folds
from mvdask.glm.penalty import Penalty, PenaltyGrid
from mvdask.runtime.cluster import Resources
from mvdask.runtime.graph import Ref

MOST_ROWS = 20_000
MOST_NEWTON_FEATURES = 64
NEWTON_STEPS = 90  # about thirty lambdas, at three steps each


def is_narrow(work: Workload) -> bool:
    """Whether a ridge is cheaper on the features than on their Gram."""
    return 2 * work.p <= work.n or work.p <= min(work.n, LARGEST_EIGENPROBLEM)


def newton_seconds(n: int, p: int, fits: int) -> float:
    return NEWTON_STEPS * fits * (n * (3 + 0.1 * p + 0.03 * min(p, MOST_NEWTON_FEATURES) ** 2) * 1e-9 + 2e-6)


class Direct(Form):
    name = "direct"

    def supports(self, work: Workload) -> bool:
        return work.is_glm

    def suits(self, work: Workload, resources: Resources) -> bool:
        if work.n > MOST_ROWS:
            return False
        if work.is_plain_ridge:
            return is_narrow(work)
        return work.p <= MOST_NEWTON_FEATURES and not isinstance(work.learner, PenaltyGrid)

    def plans(self, work: Workload, resources: Resources) -> list[ViewPlan]:
        rank = min(work.n, work.p)
        ridge = 32 * rank**2 + work.solver_bytes(rank)
        newton = 16 * work.p**2 + work.columns * (4 * work.n + 96 * work.p)
        size = work.cells * (work.itemsize + 48) + (ridge if work.is_plain_ridge else newton)
        return [ViewPlan(work, self.name, size, shares_read=True)]

    def cost(self, plan: ViewPlan, flops: float) -> Cost:
        work = plan.work
        if work.is_plain_ridge:
            operations = 6 * work.cells * work.p + 20 * work.p**3 + 4 * ITERATIONS * work.columns * work.cells
            seconds = operations / flops + ITERATIONS * work.row_seconds
        else:
            seconds = newton_seconds(work.n, work.p, work.columns)
        return Cost(reads=1, tasks=1 + work.sets, compute_seconds=work.sets * seconds)

    def fit(self, space: Workspace, planned: list[Planned]) -> dict[str, Ref[ViewFit]]:
        fits = {}
        for view in planned:
            source = source_of(space, view)
            for request in view.requests:
                fits[request.key] = space.graph.add(
                    fit_direct, source, *space.inputs(request), key=request.key, save=True
                )
        return fits


def fit_direct(reader: AnyReader, training: TrainingSet, folds: Folds, penalty: Penalty) -> ViewFit:
    rows = training.on(reader.present)
    scaling = learn(reader, rows.train, training.standardize, rows.weight)
    view = ScaledView(reader, rows.train, scaling)
    values = view.read(np.float64)
    with naming(reader.path):
        fit = fit_features(values, rows.objective(folds), penalty)
    return glm_result(reader, rows, scaling, fit, view.of_subjects(rows.test).matmul(fit.coef), values.T.dot)
