"""A view as the working-set solver sees it."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from mvdask.glm.objective import Objective
from mvdask.glm.solvers.working_set.screening import KktCheck, KktQuery, screen
from mvdask.glm.solvers.working_set.segments import (
    PenalisedObjective,
    Segment,
    SolvedSegment,
    solve_segments,
    working_table,
)


class WideView(Protocol):
    """The scaled view X, wherever it is kept."""

    n_features: int
    variances: np.ndarray  # under any weights of the rows
    capacity: int  # features that a task can hold

    def run(self, penalised: PenalisedObjective, segments: list[Segment]) -> tuple[list[SolvedSegment], list[KktCheck]]:
        """Each segment's solutions, and from one pass over the view a check for each that has rows to query."""

    def matmul(self, features: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """coefficients @ X[:, features]', as (k, rows)."""

    def rmatmul(self, duals: np.ndarray) -> np.ndarray:
        """duals @ X, as (k, features)."""

    def gram(self, multipliers: np.ndarray) -> np.ndarray:
        """The Gram of X * multipliers, in float64."""


def queries_of(solved: list[SolvedSegment]) -> list[KktQuery]:
    return [segment.query for segment in solved if segment.query is not None]


def without_queries(solved: list[SolvedSegment]) -> list[SolvedSegment]:
    """A query takes as much room as a feature, and is of no use once it is answered."""
    return [replace(segment, query=None) if segment.query else segment for segment in solved]


def solve_and_check(
    table: np.ndarray, penalised: PenalisedObjective, segments: list[Segment]
) -> tuple[list[SolvedSegment], list[KktCheck]]:
    """`WideView.run`, given the `working_table` of the whole view."""
    columns = table[penalised.objective.n_free :, : penalised.objective.n_rows]
    solved = solve_segments(np.arange(len(columns)), table, penalised, segments)
    queries = queries_of(solved)
    lists = screen([(0, columns.T)], queries, penalised.shrinkage)
    return without_queries(solved), [KktCheck.of(query, [found]) for query, found in zip(queries, lists)]


class InMemory:
    """A `WideView` of values of shape (rows, features)."""

    def __init__(self, values: np.ndarray, weight: np.ndarray | None = None) -> None:
        self._table = np.ascontiguousarray(values.T, np.float32)
        self.n_features = len(self._table)
        self.capacity = self.n_features
        if weight is None:
            self.variances = np.einsum("ij,ij->i", self._table, self._table, dtype=float) / len(values)
        else:
            self.variances = np.einsum("ij,ij,j->i", self._table, self._table, weight / weight.sum(), dtype=float)
        self._last: tuple[Objective, np.ndarray] | None = None  # an objective and its working table

    def run(self, penalised: PenalisedObjective, segments: list[Segment]) -> tuple[list[SolvedSegment], list[KktCheck]]:
        return solve_and_check(self._working_table(penalised), penalised, segments)

    def matmul(self, features: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        return coefficients @ self._table[features]

    def rmatmul(self, duals: np.ndarray) -> np.ndarray:
        return duals @ self._table.T

    def gram(self, multipliers: np.ndarray) -> np.ndarray:
        weighted = self._table * multipliers[:, None]
        return weighted.T @ weighted

    def _working_table(self, penalised: PenalisedObjective) -> np.ndarray:
        """Of all the features. It is built once for an objective, and then serves as their only copy."""
        objective = penalised.objective
        if self._last is None or self._last[0] is not objective:
            table = working_table([self._table], penalised)
            self._table = table[objective.n_free :, : objective.n_rows]
            self._last = (objective, table)
        return self._last[1]
