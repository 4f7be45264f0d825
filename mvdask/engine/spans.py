"""A wide view as runs of features on the workers, with one graph for each round of the working-set solver."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from mvdask.cohort.chunks import CHUNK_COLUMNS
from mvdask.cohort.views import AnyReader
from mvdask.engine.bands import BandedRows
from mvdask.engine.passes import add_running_sum, add_up, join_scalings
from mvdask.engine.plan import ViewPlan, too_large
from mvdask.engine.readers import feature_runs, loaded, narrowed
from mvdask.engine.scaled_view import ScaledView, learn
from mvdask.engine.training import ViewRows
from mvdask.glm.solvers.working_set.banded import solve_in_passes
from mvdask.glm.solvers.working_set.screening import KktCheck, KktQuery, Shortlist, screen, union
from mvdask.glm.solvers.working_set.segments import (
    PenalisedObjective,
    Segment,
    SolvedSegment,
    chains,
    solve_segments,
    working_table,
)
from mvdask.glm.solvers.working_set.wide_view import queries_of, solve_and_check, without_queries
from mvdask.linalg.scaling import LearntScaling, Scaling
from mvdask.runtime.cluster import Resources
from mvdask.runtime.graph import Graph, Ref

T = TypeVar("T")

BYTES_PER_WORKING_CELL = 16  # the working set's pieces, their join, a segment's design, and a block being read
TASKS_PER_THREAD = 3
MOST_HELD_CELLS = 2**23  # of a view that is kept whole between rounds, on every worker
CHAIN_GAIN = 2  # how many times faster segments are solved in a chain


def capacity(n: int, resources: Resources) -> int:
    """How many features of n subjects one task can hold as a working set."""
    return resources.task_bytes // (BYTES_PER_WORKING_CELL * n)


class Spans:
    """The view's runs of features, which all its training sets share."""

    def __init__(self, reader: AnyReader, subjects: np.ndarray, plan: ViewPlan, resources: Resources) -> None:
        self.plan = plan
        self.resources = resources
        self.block_width = int(np.clip(capacity(len(subjects), resources) // 4, 1, CHUNK_COLUMNS))
        blocks = feature_runs(reader, self.block_width)
        count = max(TASKS_PER_THREAD * resources.most_threads, 4 * plan.kept_bytes // resources.task_bytes)
        shares = _equal_shares(blocks, count, [block.stop - block.start for block in blocks])
        self.runs = [slice(share[0].start, share[-1].stop) for share in shares]
        self.reader = reader
        self._subjects = subjects

    @cached_property
    def readers(self) -> list[Ref[AnyReader]]:
        """A ref to each run's reader. They are made on first use, since every fit may have its checkpoint."""
        graph = Graph()
        readers = [graph.share(narrowed(self.reader, run)) for run in self.runs]
        if self.plan.shares_read:
            readers = [graph.add(loaded, reader, self._subjects) for reader in readers]
        return graph.persist(readers)

    def plan_bands(self, n: int, width: int, n_segments: int) -> ViewPlan:
        """For a working set of n subjects. Its bands are kept if they take up to half of the free memory."""
        resources = self.resources
        row_bytes = BYTES_PER_WORKING_CELL * (width + n_segments)
        if row_bytes > resources.task_bytes:
            raise too_large(self.plan.work, row_bytes, resources)
        rows = min(resources.task_bytes // row_bytes, -(-n // resources.most_threads))
        in_memory = 4 * n * width <= (resources.total_bytes - self.plan.kept_bytes) / 2
        return replace(self.plan, rows=rows, in_memory=in_memory)


_ViewParts = tuple[Ref[AnyReader], Ref[np.ndarray], Ref[Scaling]]  # of a `ScaledView`


class _Held(NamedTuple):
    """An objective, and what the workers keep for its rounds on a whole view."""

    penalised: PenalisedObjective
    shared: Ref[PenalisedObjective]
    table: Ref[np.ndarray]


class StreamedView:
    """The `WideView` of one training set. Each method is one graph, whose tasks read a block at a time."""

    def __init__(self, spans: Spans, rows: ViewRows, count_round: Callable[[], object]) -> None:
        self._spans = spans
        self._subjects = rows.train
        self._count_round = count_round
        graph = Graph()
        inputs = (graph.share(self._subjects), rows.training.standardize, graph.share(rows.weight))
        self._scalings = graph.persist([graph.add(learn, reader, *inputs) for reader in spans.readers])
        self.scaling: LearntScaling = graph.compute([graph.add(join_scalings, self._scalings)])[0]
        self.variances = self.scaling.variance
        self.n_features = len(self.variances)
        self.capacity = capacity(len(self._subjects), spans.resources)
        self._held: _Held | None = None

    def run(self, penalised: PenalisedObjective, segments: list[Segment]) -> tuple[list[SolvedSegment], list[KktCheck]]:
        features = union(segment.candidates for segment in segments)
        # A solution's slopes take as much room as a feature, and are all kept only if they are to be checked.
        checked = sum(len(segment.lambdas) for segment in segments if segment.screened)
        room = self.capacity - max(checked, *(len(segment.lambdas) for segment in segments))
        if 2 * self.n_features <= room and self.n_features * len(self._subjects) <= MOST_HELD_CELLS:
            return self._round_on_whole_view(penalised, segments)
        if len(features) <= room:
            return self._round(penalised, segments, features)
        too_wide = [len(segment.candidates) + len(segment.lambdas) > self.capacity for segment in segments]
        if len(segments) == 1 or (all(too_wide) and checked <= self.capacity):
            return self._round_in_bands(penalised, segments, features)
        if any(too_wide) and not all(too_wide):
            in_first = np.array(too_wide)
        else:
            in_first = np.arange(len(segments)) < len(segments) // 2
        solved: dict[int, SolvedSegment] = {}
        checks: dict[int, KktCheck] = {}
        for places in (np.flatnonzero(in_first).tolist(), np.flatnonzero(~in_first).tolist()):
            own_solved, own_checks = self.run(penalised, [segments[place] for place in places])
            solved.update(zip(places, own_solved))
            checks.update(zip((place for place in places if len(solved[place].queried)), own_checks))
        return [solved[place] for place in sorted(solved)], [checks[place] for place in sorted(checks)]

    def matmul(self, features: np.ndarray, coefficients: np.ndarray, subjects: np.ndarray | None = None) -> np.ndarray:
        subjects = self._subjects if subjects is None else subjects
        if not len(features) or not len(subjects):
            return np.zeros((len(coefficients), len(subjects)))
        graph = Graph()
        parts = [
            graph.add(matmul_span, *view, features[own] - run.start, coefficients[:, own])
            for view, run, own in zip(self._views(graph, subjects), self._spans.runs, self._by_run(features))
            if own.stop > own.start
        ]
        return graph.compute([graph.add(add_up, parts)])[0].T

    def rmatmul(self, duals: np.ndarray) -> np.ndarray:
        graph = Graph()
        parts = [graph.add(rmatmul_span, *view, duals, self._spans.block_width) for view in self._views(graph)]
        return np.hstack(graph.compute(parts))

    def gram(self, multipliers: np.ndarray) -> np.ndarray:
        graph = Graph()
        parts = (
            graph.add(weighted_gram, *view, multipliers[run], self._spans.block_width)
            for view, run in zip(self._views(graph), self._spans.runs)
        )
        return graph.compute([add_running_sum(graph, parts)])[0]

    def _round(
        self, penalised: PenalisedObjective, segments: list[Segment], features: np.ndarray
    ) -> tuple[list[SolvedSegment], list[KktCheck]]:
        """Fetch the working set, solve the segments on it, and check them in one pass."""
        self._count_round()
        graph = Graph()
        views = self._views(graph)
        shared = graph.share(penalised)
        inputs = (graph.share(features), self._add_table(graph, views, features, shared), shared)
        parts = [graph.add(solve_segments, *inputs, graph.share(share)) for share in self._shares(segments)]
        solved = graph.add(join_solutions, parts)
        if not any(segment.screened for segment in segments):
            return graph.compute([solved])[0], []
        refs: list[Ref] = [solved, self._add_checks(graph, views, shared, graph.add(join_queries, parts))]
        found, checks = graph.compute(refs)
        return found, checks

    def _round_on_whole_view(
        self, penalised: PenalisedObjective, segments: list[Segment]
    ) -> tuple[list[SolvedSegment], list[KktCheck]]:
        """The same, for a small view. It is read once, and each task checks its own solutions."""
        self._count_round()
        if self._held is None or self._held.penalised is not penalised:
            graph = Graph()
            shared = graph.share(penalised)
            table = self._add_table(graph, self._views(graph), np.arange(self.n_features), shared)
            refs: list[Ref] = [shared, table]
            self._held = _Held(penalised, *graph.persist(refs))
        _, shared, table = self._held
        graph = Graph()
        tasks = [graph.add(solve_and_check, table, shared, graph.share(share)) for share in self._shares(segments)]
        parts = graph.compute(tasks)
        return [found for solved, _ in parts for found in solved], [check for _, checks in parts for check in checks]

    def _round_in_bands(
        self, penalised: PenalisedObjective, segments: list[Segment], features: np.ndarray
    ) -> tuple[list[SolvedSegment], list[KktCheck]]:
        """The same, for a working set that no task can hold. The workers share its rows."""
        self._count_round()
        objective = penalised.objective
        graph = Graph()
        columns: list[Ref] = [
            graph.share(narrowed(self._spans.reader, features)),
            graph.share(self.scaling.take(features)),
        ]
        source, scaling = graph.persist(columns)
        plan = self._spans.plan_bands(len(self._subjects), objective.n_free + len(features), len(segments))
        rows = BandedRows(Graph, source, scaling, self._subjects, plan, objective)
        solved = solve_in_passes(rows, features, self.variances[features], penalised, segments)
        queries = queries_of(solved)
        if not queries:
            return solved, []
        graph = Graph()
        checks = self._add_checks(graph, self._views(graph), graph.share(penalised), graph.share(queries))
        return without_queries(solved), graph.compute([checks])[0]

    def _shares(self, segments: list[Segment]) -> list[list[Segment]]:
        """The segments of each task. A chain is quicker in one task, so it is cut only to keep many threads busy."""
        threads = self._spans.resources.most_threads
        units = chains(segments)
        if CHAIN_GAIN * len(units) < threads:
            units = [[segment] for segment in segments]
        costs = [sum((2 + len(segment.lambdas)) * (1 + len(segment.candidates)) for segment in unit) for unit in units]
        shares = _equal_shares(units, 2 * TASKS_PER_THREAD * threads, costs)
        return [[segment for unit in share for segment in unit] for share in shares]

    def _add_table(
        self, graph: Graph, views: list[_ViewParts], features: np.ndarray, penalised: Ref[PenalisedObjective]
    ) -> Ref[np.ndarray]:
        pieces = [
            graph.add(fetch, *view, features[own] - run.start)
            for view, run, own in zip(views, self._spans.runs, self._by_run(features))
        ]
        return graph.add(working_table, pieces, penalised)

    def _add_checks(
        self, graph: Graph, views: list[_ViewParts], penalised: Ref[PenalisedObjective], queries: Ref[list[KktQuery]]
    ) -> Ref[list[KktCheck]]:
        """One pass over the view, which answers every query."""
        width = self._spans.block_width
        lists = [
            graph.add(screen_span, *view, run.start, width, penalised, queries)
            for view, run in zip(views, self._spans.runs)
        ]
        return graph.add(join_shortlists, lists, queries)

    def _views(self, graph: Graph, subjects: np.ndarray | None = None) -> list[_ViewParts]:
        """For each run, the parts of its `ScaledView`."""
        rows = graph.share(self._subjects if subjects is None else subjects)
        return [(reader, rows, scaling) for reader, scaling in zip(self._spans.readers, self._scalings)]

    def _by_run(self, features: np.ndarray) -> list[slice]:
        """For each run, its places among the sorted features."""
        return [slice(*np.searchsorted(features, [run.start, run.stop])) for run in self._spans.runs]


def _equal_shares(items: Sequence[T], count: int, costs: list[int]) -> list[Sequence[T]]:
    """At most `count` runs of the items, of about equal cost."""
    ends = np.cumsum(costs)
    cuts = np.unique([0, *np.searchsorted(ends, ends[-1] * np.arange(1, count) / count, side="right"), len(items)])
    return [items[start:stop] for start, stop in zip(cuts, cuts[1:])]


def fetch(reader: AnyReader, subjects: np.ndarray, scaling: Scaling, features: np.ndarray) -> np.ndarray:
    return ScaledView(reader, subjects, scaling).columns(features)


def screen_span(
    reader: AnyReader,
    subjects: np.ndarray,
    scaling: Scaling,
    start: int,
    width: int,
    penalised: PenalisedObjective,
    queries: list[KktQuery],
) -> list[Shortlist]:
    """`start` is the number of the span's first feature, and `width` that of the features in a block."""
    blocks = ScaledView(reader, subjects, scaling).blocks(width=width)
    return screen(((start + run.start, block) for run, block in blocks), queries, penalised.shrinkage)


def matmul_span(
    reader: AnyReader, subjects: np.ndarray, scaling: Scaling, features: np.ndarray, coefficients: np.ndarray
) -> np.ndarray:
    return ScaledView(reader, subjects, scaling).of_features(features).matmul(coefficients.T)


def rmatmul_span(
    reader: AnyReader, subjects: np.ndarray, scaling: Scaling, duals: np.ndarray, width: int
) -> np.ndarray:
    return np.hstack([duals @ block for _, block in ScaledView(reader, subjects, scaling).blocks(np.float64, width)])


def weighted_gram(
    reader: AnyReader, subjects: np.ndarray, scaling: Scaling, multipliers: np.ndarray, width: int
) -> np.ndarray:
    return ScaledView(reader, subjects, scaling).gram(np.float64, multipliers=multipliers, width=width)


def join_solutions(parts: list[list[SolvedSegment]]) -> list[SolvedSegment]:
    return [segment for part in parts for segment in without_queries(part)]


def join_queries(parts: list[list[SolvedSegment]]) -> list[KktQuery]:
    return [query for part in parts for query in queries_of(part)]


def join_shortlists(parts: list[list[Shortlist]], queries: list[KktQuery]) -> list[KktCheck]:
    return [KktCheck.of(query, lists) for query, *lists in zip(queries, *parts)]
