"""A ridge on a wide view, for many training sets, from the one Gram of the whole cohort.

Each set scales the features by its own rows, so its Gram differs a little from the cohort's. It is tuned on the
cohort's, and the models that it keeps are then corrected by passes over the view, which all sets share. A set whose
Gram turns out to be too different gets its own. Solvers run in tasks, so the client holds none of their state.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from operator import getitem
from typing import NamedTuple

import numpy as np

from mvdask.cohort.views import ABSENT
from mvdask.engine.cohort_gram import CohortGram, Placement, centred_products, side_by_side
from mvdask.engine.forms.base import Form
from mvdask.engine.forms.gram import add_models
from mvdask.engine.gram_store import current_store, fits_in_a_task
from mvdask.engine.grams import gram_task_bytes
from mvdask.engine.passes import batched, pass_spans
from mvdask.engine.plan import ITERATIONS, SECONDS_PER_SCALED_CELL, SKINNY_PRODUCT, Cost, Planned, ViewPlan, Workload
from mvdask.engine.readers import ViewOutline
from mvdask.engine.results import ViewFit, glm_predictions
from mvdask.engine.set_passes import SetRows, add_gram_products
from mvdask.engine.staging import check_scratch, scratch_root
from mvdask.engine.tiles import has_tiles, tile_layouts
from mvdask.engine.training import TrainingSet
from mvdask.engine.workspace import Request, Workspace
from mvdask.errors import ConvergenceError
from mvdask.glm.correction import corrected
from mvdask.glm.fitting import Models, summarise, tune_models, with_effects
from mvdask.glm.folds import Folds
from mvdask.glm.penalty import Penalty, PenaltyGrid
from mvdask.runtime.cluster import Resources
from mvdask.runtime.graph import Ref

LEAST_GRAM_FLOPS = 2e9  # a smaller Gram costs less than the rounds that correct for sharing it
LEAST_SHARE = 0.5  # of the Gram's subjects, that the training sets must hold between them
PASS_ROWS = 80  # a correcting pass costs as much as a Gram of so many subjects
BYTES_IN_A_PASS = 2**25  # of products, that one task of a pass may give
MOST_SETS_IN_A_PASS = 100  # past this, the read is no longer what costs
# Errors in the linear predictor, in its natural unit, and the mismatch of two Grams' products as a share of their size.
SETTLED_ERROR = 2e-3
MOST_MISMATCH = 0.1
MOST_CORRECTIONS = 4


class Shared(Form):
    name = "shared"

    def supports(self, work: Workload) -> bool:
        """Only a smooth score's best lambda is sure to move little with the Gram."""
        penalty = work.learner
        if not work.cohort_rows or not isinstance(penalty, Penalty) or isinstance(penalty, PenaltyGrid):
            return False
        return penalty.is_plain_ridge and penalty.metric == "deviance" and penalty.rule == "min"

    def suits(self, work: Workload, resources: Resources) -> bool:
        whole = replace(work, n=work.cohort_rows)
        if work.p < whole.n or work.n < LEAST_SHARE * whole.n:
            return False
        if not fits_in_a_task(whole, resources):
            return True
        is_cheaper = work.sets * PASS_ROWS < work.grams * work.n
        return is_cheaper and whole.n * whole.cells >= LEAST_GRAM_FLOPS

    def plans(self, work: Workload, resources: Resources) -> list[ViewPlan]:
        whole = replace(work, n=work.cohort_rows)
        solver = work.solver_bytes(work.n)
        if fits_in_a_task(whole, resources):
            task = max(gram_task_bytes(whole.n, work.p, work.itemsize, 1), 12 * whole.n**2 + solver)
            return [ViewPlan(work, self.name, task, kept_bytes=4 * whole.n**2)]
        if scratch_root() is None:
            return []
        plans = []
        for tiles in tile_layouts(whole, 4, resources):
            tile = 4 * tiles.rows**2
            at_once = max(1, min((resources.task_bytes - tile) // solver, -(-work.sets // resources.most_threads)))
            task = max(tiles.task_bytes, tile + at_once * solver)
            on_disk = replace(tiles, in_memory=False, scratch_bytes=tiles.kept_bytes, is_spread=False)
            plans.append(replace(on_disk, work=work, form=self.name, task_bytes=task, sets_per_read=at_once))
        return plans

    def cost(self, plan: ViewPlan, flops: float) -> Cost:
        work = plan.work
        bands = -(-work.n // plan.rows) if plan.rows else 0
        solve = ITERATIONS / 2 * (SKINNY_PRODUCT * 2 * work.columns * work.n**2 / flops + 2 * work.row_seconds)
        one_pass = work.cells * (PASS_ROWS / flops + SECONDS_PER_SCALED_CELL)
        return Cost(
            reads=3 + bands,
            tasks=(bands + 1) ** 2 + 3 * len(pass_spans(work.n, work.p)) + 3 * work.sets,
            compute_seconds=work.n * work.cells / flops + work.sets * (solve + one_pass),
        )

    def check(self, space: Workspace, planned: list[Planned]) -> None:
        size = sum(view.plan.scratch_bytes for view in planned)
        store = current_store()
        if size and store and store.is_empty and not has_tiles(space.graph.folder):
            check_scratch("The Gram tiles", size)

    def fit(self, space: Workspace, planned: list[Planned]) -> dict[str, Ref[ViewFit]]:
        """Fit the requests, apart from those that need a Gram of their own."""
        graph = space.graph
        fits = graph.saved_results(finish, [request.key for view in planned for request in view.requests])
        views = [Planned(plan, [each for each in requests if each.key not in fits]) for plan, requests in planned]
        pending = _tune(space, [view for view in views if view.requests])
        for _ in range(1 + MOST_CORRECTIONS):
            refs = graph.persist([each.ref for each in pending], "Solving on each view's Gram" if pending else None)
            verdicts = graph.compute([graph.add(verdict_of, ref) for ref in refs])
            pending = [each._replace(ref=ref) for each, ref in zip(pending, refs)]
            unsettled = []
            for each, verdict in zip(pending, verdicts):
                if verdict is Verdict.SETTLED:
                    key = each.request.key
                    inputs = (each.ref, each.view.outline, *space.inputs(each.request)[:2])
                    fits[key] = graph.add(finish, *inputs, key=key, save=True)
                elif verdict is Verdict.UNSETTLED:
                    unsettled.append(each)
            pending = _correct(space, unsettled)
        for view in planned:
            wanted = [request for request in view.requests if request.key in fits and request.training.keep_models]
            fits |= add_models(space, wanted, fits)
        return fits


class Verdict(Enum):
    SETTLED = auto()
    UNSETTLED = auto()  # it needs another correction
    TOO_FAR = auto()  # it needs a Gram of its own


@dataclass(frozen=True)
class Approximation:
    """A training set's models so far. `effects` are the best guess at their duals' products with its own Gram."""

    verdict: Verdict
    models: Models | None = None
    effects: np.ndarray | None = None  # (models, training subjects and then test subjects)
    last_change: float = 0.0  # the size of the duals' last change, and at first their own size


@dataclass(frozen=True, eq=False)
class _View:
    """Refs to what all of a view's training sets share."""

    gram: Ref[CohortGram]
    outline: Ref[ViewOutline]
    places: Ref[np.ndarray]
    at_once: int  # training sets that one task may solve


class _Pending(NamedTuple):
    request: Request
    ref: Ref[Approximation]
    view: _View


def _tune(space: Workspace, planned: list[Planned]) -> list[_Pending]:
    graph = space.graph
    store = current_store()
    assert store is not None
    placed = [store.place(requests[0].reader) for _, requests in planned]
    wholes = [(own.whole, view.requests[0].training.standardize) for own, view in zip(placed, planned) if own]
    pending = []
    for (plan, requests), own, gram in zip(planned, filter(None, placed), store.grams(wholes, space.resources)):
        outline = graph.share(ViewOutline.of(requests[0].reader))
        view = _View(gram, outline, graph.share(own.places), plan.sets_per_read)
        refs = _add_solves(space, tune_on_cohort, view, [space.inputs(request) for request in requests])
        pending += [_Pending(request, ref, view) for request, ref in zip(requests, refs)]
    return pending


def _correct(space: Workspace, pending: list[_Pending]) -> list[_Pending]:
    """One pass over each view gives the exact products of all its training sets."""
    graph = space.graph
    by_view: dict[_View, list[_Pending]] = {}
    for each in pending:
        by_view.setdefault(each.view, []).append(each)
    result = []
    for view, sets in by_view.items():
        first = sets[0].request
        size = 8 * len(first.reader.present) * round(first.training.n_fits**0.5)
        products = []
        for batch in batched(sets, min(MOST_SETS_IN_A_PASS, max(1, BYTES_IN_A_PASS // size))):
            rows = [SetRows.of(each.request.rows) for each in batch]
            duals = [graph.add(duals_of, each.ref) for each in batch]
            products += add_gram_products(graph, first.reader, first.training.standardize, rows, duals)
        inputs = [[*space.inputs(each.request)[:2], each.ref, exact] for each, exact in zip(sets, products)]
        result += [each._replace(ref=ref) for each, ref in zip(sets, _add_solves(space, correct, view, inputs))]
    return result


def _add_solves(
    space: Workspace, solve: Callable[..., Approximation], view: _View, inputs: Sequence[Sequence[object]]
) -> list[Ref[Approximation]]:
    """A ref to each training set's result. Where a task may solve several, all threads get as many tasks."""
    graph = space.graph
    if view.at_once == 1:
        return [graph.add(solve, view.gram, view.outline, view.places, *own) for own in inputs]
    threads = space.resources.most_threads
    n_tasks = min(threads * -(-len(inputs) // (view.at_once * threads)), len(inputs))
    refs: list[Ref] = []
    for members in np.array_split(np.arange(len(inputs)), n_tasks):
        arguments = [[view.outline, view.places, *inputs[member]] for member in members]
        results = graph.add(side_by_side, solve, view.gram, arguments)
        refs += [graph.add(getitem, results, number) for number in range(len(members))]
    return refs


def tune_on_cohort(
    gram: CohortGram, view: ViewOutline, places: np.ndarray, training: TrainingSet, folds: Folds, penalty: Penalty
) -> Approximation:
    rows = training.on(view.present)
    train = places[rows.train]
    test = places[rows.test]
    is_in_gram = ABSENT not in train and ABSENT not in test and len(np.unique(train)) == len(train)
    if not (gram.is_resolved and is_in_gram):
        return Approximation(Verdict.TOO_FAR)
    objective = rows.objective(folds)
    placement = Placement(train, objective.target.relative_weight)
    try:
        models = tune_models(gram.backend(placement, view.n_features), objective, penalty)
    except ConvergenceError:
        models = None
    if models is None:
        return Approximation(Verdict.TOO_FAR)
    duals = models.coefficients[:, -len(train) :]
    effects = centred_products(gram, duals, placement)[:, np.concatenate([train, test])].astype(float)
    is_own_gram = len(train) == len(gram.diagonal) and rows.weight is None
    verdict = Verdict.SETTLED if is_own_gram else Verdict.UNSETTLED
    return Approximation(verdict, models, effects, float(np.linalg.norm(duals)))


def verdict_of(approximation: Approximation) -> Verdict:
    return approximation.verdict


def duals_of(approximation: Approximation) -> np.ndarray:
    """The duals, (training subjects, models). A stacked view has no covariates, so only the intercept is skipped."""
    assert approximation.models is not None
    return approximation.models.coefficients[:, 1:].T


def correct(
    gram: CohortGram,
    view: ViewOutline,
    places: np.ndarray,
    training: TrainingSet,
    folds: Folds,
    approximation: Approximation,
    exact: np.ndarray,
) -> Approximation:
    """`exact` is the training set's own Gram times the duals, as (training and then test subjects, models)."""
    before = approximation.models
    assert before is not None and approximation.effects is not None
    rows = training.on(view.present)
    objective = rows.objective(folds)
    train = places[rows.train]
    placement = Placement(train, objective.target.relative_weight)
    exact = exact.T
    mismatch = exact - approximation.effects
    unit = np.sqrt(objective.unit)
    # A test row's mismatch has no say in lambda, and a model that is all but null has no lambda to get wrong.
    allowed = MOST_MISMATCH * exact[:, : len(train)].std() + SETTLED_ERROR * unit
    if not mismatch[:, : len(train)].std() <= allowed:
        return Approximation(Verdict.TOO_FAR)
    try:
        models = corrected(before, exact[:, : len(train)], gram.operator(placement, view.n_features), objective)
    except ConvergenceError:
        return Approximation(Verdict.TOO_FAR)
    change = (models.coefficients - before.coefficients)[:, objective.n_free :]
    effects = exact + centred_products(gram, change, placement)[:, np.concatenate([train, places[rows.test]])]
    # The last change of the duals caused this mismatch, and the new one causes its own in proportion.
    size = float(np.linalg.norm(change))
    is_settled = np.abs(mismatch).max() * size <= SETTLED_ERROR * unit * approximation.last_change
    return Approximation(Verdict.SETTLED if is_settled else Verdict.UNSETTLED, models, effects, size)


def finish(approximation: Approximation, view: ViewOutline, training: TrainingSet, folds: Folds) -> ViewFit:
    """If a model is wanted, the result's is the dual `GlmFit`, for `add_models` to finish."""
    assert approximation.models is not None and approximation.effects is not None
    rows = training.on(view.present)
    objective = rows.objective(folds)
    on_train, on_test = np.split(approximation.effects[0], [objective.n_rows])
    fit = with_effects(summarise(approximation.models, objective), objective, on_train)
    return replace(glm_predictions(rows, fit, on_test), model=fit if training.keep_models else None)
