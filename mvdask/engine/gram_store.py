"""One Gram for each view of a cohort, kept for all the fits on any of its subjects."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mvdask.cohort.chunks import StoredMatrix
from mvdask.cohort.views import ABSENT, AnyReader, Data, JoinedReader, Reader
from mvdask.engine.cohort_gram import CohortGram, DenseGram, StoredGram
from mvdask.engine.grams import add_grams, gram_task_bytes
from mvdask.engine.passes import add_scaling
from mvdask.engine.plan import Workload
from mvdask.engine.readers import members
from mvdask.engine.staging import scratch_folder, scratch_root
from mvdask.engine.tiles import GramOrder, TiledGram, tile_layouts
from mvdask.engine.workspace import Workspace
from mvdask.linalg.scaling import Standardize
from mvdask.runtime.cluster import Resources
from mvdask.runtime.graph import Ref

HELD_SHARE = 4  # Grams may take one part in this many of the workers' memory, and the rest go to disk


@dataclass(frozen=True)
class Placed:
    """A view as the store's cohort has it, and where the subjects of another reader of it lie in its Gram."""

    whole: AnyReader
    places: np.ndarray  # for each of the other reader's subjects; ABSENT if the Gram lacks them

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.whole.present))


class GramStore:
    def __init__(self, data: Data, cleanup: contextlib.ExitStack) -> None:
        self._data = data
        self._cleanup = cleanup
        self._grams: dict[str, Ref[CohortGram]] = {}
        self._held_bytes = 0

    @cached_property
    def _space(self) -> Workspace:
        return Workspace(self._data)

    def place(self, reader: AnyReader) -> Placed | None:
        """None unless the reader shows some subjects of one of the cohort's views, or of several side by side."""
        wholes = [self._data.views[part.path].reader for part in members(reader) if part.path in self._data.views]
        if len(wholes) < len(members(reader)) or not all(map(_shows_the_same, wholes, members(reader))):
            return None
        whole = JoinedReader(reader.path, tuple(wholes)) if isinstance(reader, JoinedReader) else wholes[0]
        in_gram = np.cumsum(whole.present) - 1
        places = np.full(len(reader.present), ABSENT)
        for part, own in zip(members(reader), wholes):
            by_row = np.full(own.matrix.shape[0], ABSENT)
            by_row[own.rows[own.present]] = in_gram[own.present]
            places[part.present] = by_row[part.rows[part.present]]
        return Placed(whole, places)

    @property
    def is_empty(self) -> bool:
        return not self._grams

    def built(self, whole: AnyReader, standardize: Standardize) -> Ref[CohortGram] | None:
        """A view's Gram, if some fit has asked for it."""
        return None if self.is_empty else self._grams.get(self._space.key(whole, standardize))

    def grams(self, wanted: list[tuple[AnyReader, Standardize]], resources: Resources) -> list[Ref[CohortGram]]:
        """The Gram of each whole view. Those that are new are built together, in one graph."""
        space = self._space.afresh()
        keys = [space.key(reader, standardize) for reader, standardize in wanted]
        new = {key: view for key, view in zip(keys, wanted) if key not in self._grams}
        refs = [self._add_gram(space, *view, resources) for view in new.values()]
        self._grams |= zip(new, space.graph.persist(refs, "Grams"))
        return [self._grams[key] for key in keys]

    def _add_gram(
        self, space: Workspace, reader: AnyReader, standardize: Standardize, resources: Resources
    ) -> Ref[CohortGram]:
        graph = space.graph
        subjects = np.flatnonzero(reader.present)
        work = Workload(reader.path, len(subjects), reader.n_features, reader.dtype.itemsize, None, fits=0)
        size = 4 * work.n**2
        has_room = self._held_bytes + size <= resources.total_bytes / HELD_SHARE
        layouts = [plan for plan in tile_layouts(work, 4, resources) if plan.task_bytes <= resources.task_bytes]
        if fits_in_a_task(work, resources) and (has_room or not layouts or scratch_root() is None):
            self._held_bytes += size
            return graph.add(DenseGram.of, add_grams(space, reader, subjects, [subjects], standardize))

        layout = layouts[0]
        purpose = f"The Gram tiles of view {reader.path!r}"
        folder = graph.folder or self._cleanup.enter_context(scratch_folder(purpose, layout.kept_bytes))
        key = space.key(reader, subjects, standardize, None)
        scaling = add_scaling(graph, graph.share(reader), subjects, reader.n_features, standardize, key)
        order = GramOrder(reader, subjects, scaling, key, replace(layout, in_memory=False), np.float32)
        tiled = TiledGram(graph, order, folder)
        return graph.add(StoredGram.of, tiled.bands, tiled.places, tiled.tiles, tiled.add_norms(graph), scaling)


def fits_in_a_task(work: Workload, resources: Resources) -> bool:
    """Whether the Gram can be built, and then solved on, as one array."""
    return max(gram_task_bytes(work.n, work.p, work.itemsize, 1), 24 * work.n**2) <= resources.task_bytes


def _shows_the_same(a: Reader, b: Reader) -> bool:
    """Whether two readers differ only in their subjects."""
    are_stored = isinstance(a.matrix, StoredMatrix) and isinstance(b.matrix, StoredMatrix)
    same_matrix = a.matrix is b.matrix or (are_stored and a.matrix == b.matrix)
    if a.columns is None or b.columns is None:
        return same_matrix and a.columns is b.columns
    return same_matrix and np.array_equal(a.columns, b.columns)


_current: ContextVar[GramStore | None] = ContextVar("mvdask_grams", default=None)


def current_store() -> GramStore | None:
    return _current.get()


@contextlib.contextmanager
def keeping_grams(data: Data) -> Iterator[None]:
    """Within the block, fits on any subjects of this staged data may share one Gram for each view.

    Inside another such block it does nothing, since that one's cohort is the larger.
    """
    if current_store() is not None:
        yield
        return
    with contextlib.ExitStack() as cleanup:
        token = _current.set(GramStore(data, cleanup))
        cleanup.callback(_current.reset, token)
        yield
