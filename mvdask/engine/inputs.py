"""Readers, problems and folds as graph inputs, each sent to the workers once."""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mvdask.cohort.views import AnyReader, Data, Reader
from mvdask.engine.plan import Shape
from mvdask.engine.problem import Problem
from mvdask.engine.readers import members
from mvdask.glm.folds import Folds, plan_folds
from mvdask.runtime.checkpoint import digest
from mvdask.runtime.cluster import check_shared, resources
from mvdask.runtime.graph import Graph, Ref, map_tasks


def fingerprints(data: Data) -> dict[str, str]:
    """A digest of each view's values. Stores are asked on the workers; arrays are hashed where they are."""
    stored = {path: view.reader for path, view in data.views.items() if not hasattr(view.reader.matrix, "ndim")}
    found = dict(zip(stored, map_tasks(Reader.fingerprint, stored.values())))
    return {path: found.get(path) or view.reader.fingerprint() for path, view in data.views.items()}


def folds_of(problem: Problem) -> Folds:
    return plan_folds(problem.splitter, problem.y, problem.groups)


def shape_of(reader: AnyReader, n: int) -> Shape:
    return Shape(reader.path, n, reader.n_features, reader.dtype.itemsize)


class Workspace:
    """A graph over staged data."""

    def __init__(self, data: Data) -> None:
        self.data, self.graph, self.resources = data, Graph(), resources()
        if self.graph.folder:
            check_shared(self.graph.folder)

    @cached_property
    def _view_keys(self) -> dict[str, str]:
        # Within one graph a path is key enough; only checkpoints outlive the data.
        return fingerprints(self.data) if self.graph.folder else {path: path for path in self.data.views}

    def afresh(self) -> "Workspace":
        """The same data under an empty graph, without reading the fingerprints again."""
        fresh = copy.copy(self)
        fresh._view_keys, fresh.graph = self._view_keys, Graph()
        return fresh

    def key(self, reader: AnyReader, *parts: object) -> str:
        """A key for something computed from a view's values and `parts`."""
        return digest([self._view_keys[member.path] for member in members(reader)], *parts)

    def folds(self, problem: Problem) -> Ref:
        return self.graph.add(folds_of, self.graph.share(problem), key=problem.key)


@dataclass(frozen=True, eq=False)
class Request:
    """One view, fitted on one training set."""

    reader: AnyReader
    learner: Any
    problem: Problem
    key: str  # equal for equal requests

    @staticmethod
    def of(space: Workspace, reader: AnyReader, learner: Any, problem: Problem) -> "Request":
        return Request(reader, learner, problem, space.key(reader, problem.key, learner))
