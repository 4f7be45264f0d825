"""Readers, training sets and folds as graph inputs, each sent to the workers once."""

import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mvdask.cohort.chunks import StoredMatrix
from mvdask.cohort.views import AnyReader, Data, Reader
from mvdask.engine.readers import members
from mvdask.engine.training import TrainingSet, ViewRows, scaling_key
from mvdask.glm.estimators import Learner
from mvdask.glm.folds import Folds
from mvdask.glm.penalty import Penalty
from mvdask.runtime.checkpoint import digest
from mvdask.runtime.cluster import check_shared, resources
from mvdask.runtime.graph import Graph, Ref, map_tasks


def fingerprints(data: Data) -> dict[str, str]:
    """A digest of each view's values. Stores are asked on the workers; arrays are hashed where they are."""
    stored = {path: view.reader for path, view in data.views.items() if isinstance(view.reader.matrix, StoredMatrix)}
    found = dict(zip(stored, map_tasks(Reader.fingerprint, stored.values())))
    return {path: found.get(path) or view.reader.fingerprint() for path, view in data.views.items()}


class Workspace:
    """A graph over staged data."""

    def __init__(self, data: Data) -> None:
        self.data = data
        self.graph = Graph()
        self.resources = resources()
        if self.graph.folder:
            check_shared(self.graph.folder)

    @cached_property
    def _view_keys(self) -> dict[str, str]:
        # Within one graph a path is key enough; only checkpoints outlive the data.
        return fingerprints(self.data) if self.graph.folder else {path: path for path in self.data.views}

    def afresh(self) -> "Workspace":
        """The same data under an empty graph, without reading the fingerprints again."""
        fresh = copy.copy(self)
        fresh._view_keys = self._view_keys
        fresh.graph = Graph()
        return fresh

    def look_again(self) -> None:
        """Take note of workers that have joined or left."""
        self.resources = resources()

    def key(self, reader: AnyReader, *parts: object) -> str:
        """A key for something computed from a view's values and `parts`."""
        return digest([self._view_keys[member.path] for member in members(reader)], *parts)

    def folds(self, training: TrainingSet) -> Ref[Folds]:
        return self.graph.add(TrainingSet.folds, self.graph.share(training), key=training.key)

    def inputs(self, request: "Request") -> tuple[Ref[TrainingSet], Ref[Folds], Learner]:
        """The arguments of a task that fits a request: its training set, its folds and its learner."""
        return self.graph.share(request.training), self.folds(request.training), request.learner


@dataclass(frozen=True, eq=False)
class Request:
    """One view, fitted on one training set."""

    reader: AnyReader
    learner: Learner
    training: TrainingSet
    key: str  # equal for equal requests

    @staticmethod
    def of(space: Workspace, reader: AnyReader, learner: Learner, training: TrainingSet) -> "Request":
        return Request(reader, learner, training, space.key(reader, training.key, learner))

    @property
    def penalty(self) -> Penalty:
        """The learner, for the forms that support no other kind."""
        assert isinstance(self.learner, Penalty)
        return self.learner

    @property
    def is_trainable(self) -> bool:
        """Whether any training subject who counts has the view."""
        return bool(self.training.target.weight_or_ones[self.reader.present[self.training.train]].any())

    @property
    def rows(self) -> ViewRows:
        return self.training.on(self.reader.present)


def subjects_of(requests: list[Request]) -> np.ndarray:
    """Everyone who has the view and is in any of the requests, sorted."""
    present = requests[0].reader.present
    wanted = np.zeros_like(present)
    for request in requests:
        wanted[request.training.train] = True
        wanted[request.training.test] = True
    return np.flatnonzero(wanted & present)


def by_training_rows(requests: list[Request]) -> list[list[Request]]:
    """The requests, in groups that share a scaling and a Gram."""
    groups: dict[tuple[bytes, bytes], list[Request]] = {}
    for request in requests:
        groups.setdefault(scaling_key(request.training.train, request.training.weight), []).append(request)
    return list(groups.values())
