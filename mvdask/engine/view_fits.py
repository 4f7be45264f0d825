"""Send each view's fits down the route that its plan picks, sharing reads and Grams between training sets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from mvdask.engine import dense, learners, tiled
from mvdask.engine.grams import add_grams
from mvdask.engine.inputs import Request, Workspace, folds_of, shape_of
from mvdask.engine.passes import add_scaling
from mvdask.engine.plan import ViewPlan, as_one_task, plan_sparse_tall, plan_view
from mvdask.engine.problem import absent_view
from mvdask.engine.readers import loaded
from mvdask.engine.staging import check_scratch
from mvdask.engine.tall import fit_tall
from mvdask.glm.penalty import Penalty
from mvdask.runtime.checkpoint import digest
from mvdask.runtime.cluster import on_worker
from mvdask.runtime.files import names_in
from mvdask.runtime.graph import Graph, Ref, one_blas_thread, recall, remember
from mvdask.runtime.progress import progress_bar

T = TypeVar("T")


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def subjects_of(requests: list[Request]) -> np.ndarray:
    """Everyone who has the view and is in any of the requests, sorted."""
    wanted = np.zeros_like(present := requests[0].reader.present)
    for request in requests:
        wanted[request.problem.train] = wanted[request.problem.test] = True
    return np.flatnonzero(wanted & present)


def fit_views(space: Workspace, requests: list[Request]) -> dict[str, Ref]:
    """A ref to each request's `ViewFit`, by key. Forms that take rounds of graphs are computed before it returns."""
    fits: dict[str, Ref] = {}
    by_view = defaultdict(list)
    for request in {request.key: request for request in requests}.values():
        if request.reader.present[request.problem.train].any():
            by_view[space.key(request.reader, request.problem.standardize, request.learner)].append(request)
        else:
            fits[request.key] = space.graph.add(absent_view, space.graph.share(request.problem))
    planned, others = defaultdict(list), []
    for group in by_view.values():  # every view is planned first, so that a job that cannot fit fails at once
        reader, learner = group[0].reader, group[0].learner
        shape = shape_of(reader, len(subjects_of(group)))
        if isinstance(learner, Penalty) and learner.is_plain_ridge:
            plan = plan_view(shape, space.resources)
            planned[plan.form].append((plan, group))
        elif isinstance(learner, Penalty) and (tall := plan_sparse_tall(shape, space.resources, learner.relax)):
            planned["tall"].append((tall, group))
        else:
            others.append((learners.route(shape, learner, space.resources), group))
    _check_scratch(space, planned["tiled"])
    for _, group in planned["direct"]:
        fits |= add_direct(space, group)
    for plan, group in planned["gram"]:
        fits |= _add_from_grams(space, plan, group)
    with one_blas_thread():
        fits |= _fit_tall(space, planned["tall"]) | _fit_tiled(space, planned["tiled"])
        for route, group in others:
            fits |= add_direct(space, group) if route is None else {r.key: route(space, r) for r in group}
    return fits


def _inputs(space: Workspace, request: Request) -> tuple[Ref, Ref, Any]:
    return space.graph.share(request.problem), space.folds(request.problem), request.learner


def add_direct(space: Workspace, group: list[Request]) -> dict[str, Ref]:
    graph, source = space.graph, space.graph.share(group[0].reader)
    table = graph.add(loaded, source, subjects_of(group))
    return {r.key: graph.add(dense.fit_direct, table, *_inputs(space, r), key=r.key, save=True) for r in group}


def _by_training_set(group: list[Request]) -> list[list[Request]]:
    """Requests that differ only in their outcome, as permutations do, share a Gram."""
    sets = defaultdict(list)
    for request in group:
        sets[digest(request.problem.train)].append(request)
    return list(sets.values())


def _add_from_grams(space: Workspace, plan: ViewPlan, group: list[Request]) -> dict[str, Ref]:
    fits, reader, standardize = {}, group[0].reader, group[0].problem.standardize
    for sets in batched(_by_training_set(group), plan.sets_per_read):
        subjects = subjects_of([request for requests in sets for request in requests])
        grams = add_grams(space, reader, subjects, [requests[0].problem.train for requests in sets], standardize)
        for number, requests in enumerate(sets):
            for r in requests:
                inputs = (grams, number, reader.path, reader.n_features, *_inputs(space, r))
                fit = space.graph.add(dense.fit_from_gram, *inputs, key=r.key, save=True)
                fits[r.key] = dense.add_coefficients(space, reader, r.problem, fit) if r.problem.keep_models else fit
    return fits


def _fit_tall(space: Workspace, planned: list[tuple[ViewPlan, list[Request]]]) -> dict[str, Ref]:
    """Whole fits as tasks where there are enough to fill the workers; otherwise one at a time, spread over all."""
    graph, fits, spread = space.graph, {}, []
    count = sum(len(group) for _, group in planned)
    for plan, group in planned:
        for r in group:
            if whole := as_one_task(plan, count, space.resources):
                inputs = (graph.share(r.reader), *_inputs(space, r), whole)
                fits[r.key] = graph.add(fit_tall, *inputs, key=r.key, save=True)
            else:
                spread.append((plan, r))
    with progress_bar("Fitting tall views" if spread else None, len(spread), "fit") as bar:
        spread.sort(key=lambda item: item[1].problem.key)  # so that each training set's folds are drawn once
        folds: dict[str, Any] = {}
        for plan, r in spread:
            if (fit := recall("fit_tall", r.key)) is None:
                folds = {r.problem.key: folds.get(r.problem.key) or folds_of(r.problem)}
                fit = fit_tall(r.reader, r.problem, folds[r.problem.key], r.learner, plan, Graph, r.key)
                remember("fit_tall", r.key, fit)
            fits[r.key] = graph.share(fit)
            bar.update()
    return fits


def _check_scratch(space: Workspace, planned: list[tuple[ViewPlan, list[Request]]]) -> None:
    if not planned:
        return
    if folder := space.graph.folder:
        if not any(name.startswith("tile-") for name in on_worker(names_in, folder)):  # else they may all be there
            counts = [len(_by_training_set(group)) if group[0].problem.standardize else 1 for _, group in planned]
            check_scratch("The Gram tiles", sum(plan.kept_bytes * count for (plan, _), count in zip(planned, counts)))
    elif size := max(plan.kept_bytes * (not plan.in_memory) for plan, _ in planned):
        check_scratch("The Gram tiles", size)


def _tiled_grams_wanted(space: Workspace, group: list[Request]) -> list[tuple[np.ndarray, list[Request]]]:
    """The subjects of each Gram that the group needs, and the requests that it serves."""
    reader, sets = group[0].reader, _by_training_set(group)
    if len(sets) > 1 and not group[0].problem.standardize:
        everyone, graph = subjects_of(group), space.graph
        key = space.key(reader, everyone, False)
        [scaling] = graph.compute([add_scaling(graph, graph.share(reader), everyone, reader.n_features, False, key)])
        if (
            scaling.observed == len(everyone)
        ).all():  # only a centre is learnt, and each fit removes that
            return [(everyone, group)]
    return [(np.sort(requests[0].problem.on(reader.present).train), requests) for requests in sets]


def _fit_tiled(space: Workspace, planned: list[tuple[ViewPlan, list[Request]]]) -> dict[str, Ref]:
    fits: dict[str, Any] = {}
    wanted = []
    for plan, group in planned:
        fits |= {r.key: fit for r in group if (fit := recall("fit_tiled", r.key)) is not None}
        if pending := [r for r in group if r.key not in fits]:
            wanted += [(plan, *gram) for gram in _tiled_grams_wanted(space, pending)]
    while wanted:
        # Enough Grams at once to give every thread a few tiles, as far as memory allows.
        plan, threads = wanted[0][0], space.resources.threads
        count = max(1, 2 * threads // plan.n_tiles)
        while (
            count > 1 and sum(p.kept_bytes * p.in_memory for p, *_ in wanted[:count]) > space.resources.total_bytes / 3
        ):
            count -= 1
        now, wanted = wanted[:count], wanted[count:]
        specs = [(rs[0].reader, subjects, rs[0].problem.standardize, plan) for plan, subjects, rs in now]
        with tiled.tiled_grams(space, specs) as grams:
            for gram, (*_, requests) in zip(grams, now):
                for r in requests:
                    fits[r.key] = remember("fit_tiled", r.key, tiled.fit_tiled(gram, r.problem, r.learner))
    return {key: space.graph.share(fit) for key, fit in fits.items()}
