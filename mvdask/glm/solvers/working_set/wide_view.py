"""A view as the working-set solver sees it."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from mvdask.glm.solvers.working_set.screening import KktCheck, KktQuery, screen, union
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
    variances: np.ndarray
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


class InMemory:
    """A `WideView` of values of shape (rows, features)."""

    def __init__(self, values: np.ndarray) -> None:
        self._table = np.ascontiguousarray(values.T, np.float32)
        self.n_features = len(self._table)
        self.capacity = self.n_features
        self.variances = np.einsum("ij,ij->i", self._table, self._table, dtype=float) / len(values)

    def run(self, penalised: PenalisedObjective, segments: list[Segment]) -> tuple[list[SolvedSegment], list[KktCheck]]:
        features = union(segment.candidates for segment in segments)
        columns = self._table if len(features) == self.n_features else self._table[features]
        solved = solve_segments(features, working_table([columns], penalised), penalised, segments)
        queries = queries_of(solved)
        lists = screen([(0, self._table.T)], queries, penalised.shrinkage)
        return solved, [KktCheck.of(query, [found]) for query, found in zip(queries, lists)]

    def matmul(self, features: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        return coefficients @ self._table[features]

    def rmatmul(self, duals: np.ndarray) -> np.ndarray:
        return duals @ self._table.T

    def gram(self, multipliers: np.ndarray) -> np.ndarray:
        weighted = self._table * multipliers[:, None]
        return weighted.T @ weighted
