"""Views fitted on working sets of their features: in one task if small, else in rounds of graphs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mvdask.cohort.chunks import CHUNK_COLUMNS
from mvdask.cohort.views import AnyReader, feature_blocks
from mvdask.engine.inputs import Request, Workspace, folds_of, shape_of
from mvdask.engine.passes import add_matmul, join_scalings, learn_span, pass_spans
from mvdask.engine.plan import BYTES_PER_HELD_CELL, too_large
from mvdask.engine.problem import LinearView, Problem, Sample, ViewFit, naming
from mvdask.engine.readers import members, narrowed, offsets
from mvdask.engine.scaled_view import ScaledView, learn
from mvdask.glm.folds import Folds
from mvdask.glm.penalty import Penalty
from mvdask.glm.solvers.working_set.paths import InMemory, Matrix
from mvdask.glm.solvers.working_set.screening import Probe, Shortlist, Survey, screen, union
from mvdask.glm.solvers.working_set.segments import Job, Setup, Stretch, solve_jobs
from mvdask.glm.solvers.working_set.solver import fit_sparse
from mvdask.linalg.scaling import Scaling
from mvdask.runtime.cluster import Resources
from mvdask.runtime.graph import Graph, Ref, recall, remember

MOST_CELLS_IN_A_TASK = 2**24  # a larger view is worth spreading over the workers
WORKING_SET_BYTES = 16  # for each cell: its pieces, their join, a job's design, and a block being read
TASKS_PER_THREAD = 3


def fit_sparse_view(space: Workspace, request: Request) -> Ref:
    """A ref to the `ViewFit` of any `Penalty`."""
    graph, reader, problem, available = space.graph, request.reader, request.problem, space.resources
    sample = problem.on(reader.present)
    cells = (len(sample.train) + len(sample.test)) * reader.n_features
    if cells <= MOST_CELLS_IN_A_TASK and BYTES_PER_HELD_CELL * cells <= available.task_bytes:
        inputs = (graph.share(reader), graph.share(problem), space.folds(problem), request.learner)
        return graph.add(fit_in_memory, *inputs, key=request.key, save=True)
    if (fit := recall("fit_streamed", request.key)) is None:
        matrix = Streamed(reader, sample.train, problem.standardize, available)

        def on_test_rows(coef: np.ndarray) -> np.ndarray:
            return matrix.image(np.flatnonzero(coef), coef[None, coef != 0], sample.test)[0]

        fit = _fit(reader.path, matrix, matrix.scaling, sample, folds_of(problem), request.learner, on_test_rows)
        remember("fit_streamed", request.key, fit)
    return graph.share(fit)


def fit_in_memory(reader: AnyReader, problem: Problem, folds: Folds, penalty: Penalty) -> ViewFit:
    sample = problem.on(reader.present)
    scaling = learn(reader, sample.train, problem.standardize)
    view = ScaledView(reader, sample.train, scaling)
    on_test_rows = view.of_subjects(sample.test).matmul
    return _fit(reader.path, InMemory(view.read()), scaling, sample, folds, penalty, on_test_rows)


def _fit(
    path: str, matrix: Matrix, scaling: Scaling, sample: Sample, folds: Folds, penalty: Penalty,
    on_test_rows: Callable[[np.ndarray], np.ndarray],
) -> ViewFit:  # fmt: skip
    with naming(path):
        fit = fit_sparse(matrix, sample.batch(folds), penalty)
    return sample.linear_result(
        fit, on_test_rows(fit.coef), sample.empty_cells(scaling), LinearView.of(fit, scaling, fit.coef)
    )


class Streamed:
    """A view that stays where it is stored. Each method is one graph, whose tasks read a block at a time."""

    def __init__(self, reader: AnyReader, subjects: np.ndarray, standardize: bool, available: Resources) -> None:
        self.reader, self.subjects, self.available, self.n_features = reader, subjects, available, reader.n_features
        self.capacity = available.task_bytes // (WORKING_SET_BYTES * len(subjects))
        width, starts = int(np.clip(self.capacity // 4, 1, CHUNK_COLUMNS)), offsets(reader).tolist()
        blocks = [block for ends in zip(starts, starts[1:]) for block in feature_blocks(*ends, width)]
        self._spans = _shares(blocks, TASKS_PER_THREAD * available.threads, [b.stop - b.start for b in blocks])
        graph = Graph()
        source = graph.share(reader)
        scaling = graph.add(
            join_scalings,
            [
                graph.add(learn_span, source, subjects, span, standardize)
                for span in pass_spans(len(subjects), reader.n_features)
            ],
        )
        self._source, held = graph.persist([graph.add(ScaledView, source, subjects, scaling), scaling])
        [self.scaling] = graph.compute([held])
        self.empty_cells = [
            int((member.present[subjects].sum() - observed).sum())
            for member, observed in zip(members(reader), np.split(self.scaling.observed, starts[1:-1]))
        ]
        self.variances = self.scaling.variance

    def run(self, setup: Setup, jobs: list[Job]) -> tuple[list[Stretch], list[Survey]]:
        features = union(job.candidates for job in jobs)
        # A solution's residuals take as much room as a feature, and are all kept only if they are to be screened.
        residuals = max(sum(len(job.lambdas) for job in jobs if job.screened), *(len(job.lambdas) for job in jobs))
        if len(features) + residuals <= self.capacity:
            return self._round(setup, jobs, features)
        if len(jobs) == 1:
            needed = (len(features) + residuals) * WORKING_SET_BYTES * len(self.subjects)
            raise too_large(shape_of(self.reader, len(self.subjects)), needed, self.available)
        first, second = self.run(setup, jobs[: len(jobs) // 2]), self.run(setup, jobs[len(jobs) // 2 :])
        return first[0] + second[0], first[1] + second[1]

    def _round(self, setup: Setup, jobs: list[Job], features: np.ndarray) -> tuple[list[Stretch], list[Survey]]:
        graph = Graph()
        cuts = np.searchsorted(features, [spans[0].start for spans in self._spans[1:]])
        pieces = [graph.add(fetch, self._source, part) for part in np.split(features, cuts)]
        shared = graph.share(setup)
        inputs = graph.share(features), graph.add(np.concatenate, pieces), shared
        costs = [len(job.lambdas) * (1 + len(job.candidates)) for job in jobs]
        shares = _shares(jobs, 2 * TASKS_PER_THREAD * self.available.threads, costs)
        solved = [graph.add(solve_jobs, *inputs, graph.share(share)) for share in shares]
        stretches = graph.add(collect, solved, 0)
        if not any(job.screened for job in jobs):
            return graph.compute([stretches])[0], []
        probes = graph.add(collect, solved, 1)
        lists = [graph.add(screen_span, self._source, graph.share(spans), shared, probes) for spans in self._spans]
        found, surveys = graph.compute([stretches, graph.add(join_shortlists, lists, probes)])
        return found, surveys

    def image(self, features: np.ndarray, coefficients: np.ndarray, subjects: np.ndarray | None = None) -> np.ndarray:
        subjects, graph = self.subjects if subjects is None else subjects, Graph()
        if not len(features):
            return np.zeros((len(coefficients), len(subjects)))
        source = graph.share(narrowed(self.reader, features))
        return graph.compute([add_matmul(graph, source, subjects, self.scaling.take(features), coefficients.T)])[0].T

    def pull_back(self, duals: np.ndarray) -> np.ndarray:
        graph = Graph()
        parts = [graph.add(pull_back_span, self._source, graph.share(spans), duals) for spans in self._spans]
        return np.hstack(graph.compute(parts))

    def gram(self, multipliers: np.ndarray) -> np.ndarray:
        graph, total = Graph(), None
        for spans in self._spans:
            part = graph.add(weighted_gram, self._source, graph.share(spans), graph.share(multipliers))
            total = part if total is None else graph.add(np.add, total, part)
        return graph.compute([total])[0]


def _shares(items: list[Any], count: int, costs: list[int]) -> list[list[Any]]:
    """At most `count` runs of the items, of about equal cost."""
    ends = np.cumsum(costs)
    cuts = np.unique([0, *np.searchsorted(ends, ends[-1] * np.arange(1, count) / count, side="right"), len(items)])
    return [items[start:stop] for start, stop in zip(cuts, cuts[1:])]


def fetch(view: ScaledView, features: np.ndarray) -> np.ndarray:
    return view.columns(features)


def collect(solved: list[tuple[list[Stretch], list[Probe]]], part: int) -> list[Any]:
    return [item for pair in solved for item in pair[part]]


def screen_span(view: ScaledView, spans: list[slice], setup: Setup, probes: list[Probe]) -> list[Shortlist]:
    return screen(
        ((span.start, view.of_features(span).read()) for span in spans), probes, setup.weights, setup.positive
    )


def join_shortlists(parts: list[list[Shortlist]], probes: list[Probe]) -> list[Survey]:
    return [Survey.of(probe, lists) for probe, *lists in zip(probes, *parts)]


def pull_back_span(view: ScaledView, spans: list[slice], duals: np.ndarray) -> np.ndarray:
    return view.of_features(slice(spans[0].start, spans[-1].stop)).rmatmul(duals.T).T


def weighted_gram(view: ScaledView, spans: list[slice], multipliers: np.ndarray) -> np.ndarray:
    return sum(view.of_features(span).gram(np.float64, multipliers=multipliers[span]) for span in spans)
