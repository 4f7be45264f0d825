"""A Gram that is too large for one task, as the tiles of its lower triangle. Each product with it is one graph."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from operator import getitem
from typing import NamedTuple

import numpy as np

from mvdask.cohort.chunks import CHUNK_COLUMNS
from mvdask.cohort.views import AnyReader, feature_blocks
from mvdask.engine.plan import ViewPlan, Workload
from mvdask.engine.scaled_view import ROWS_PER_READ, ScaledView, finite
from mvdask.engine.staging import scratch_folder
from mvdask.engine.training import Weight
from mvdask.engine.workspace import Workspace
from mvdask.errors import StoreError
from mvdask.linalg.eigen import frobenius_norm
from mvdask.linalg.scaling import Scaling
from mvdask.linalg.thin_products import times_transposed
from mvdask.runtime import files
from mvdask.runtime.cluster import Resources, on_worker
from mvdask.runtime.graph import Graph, Ref

EDGES = (5120, 4096, 2560, 1280, 640, 320, 160, 80, 40)
MOST_VARIANCE_RATIO = 1e6  # between features, for float32 tiles

TileNorms = tuple[np.ndarray, float]
_thread = threading.local()


def tile_layouts(work: Workload, itemsize: int, resources: Resources) -> list[ViewPlan]:
    """The ways to tile a Gram with `itemsize` bytes a cell, from the largest tiles down."""
    layouts = []
    for most in EDGES:
        bands = max(4, 2 * -(-work.n // (2 * most)))
        edge = -(-work.n // bands)
        sums = (8 + itemsize) * edge**2
        blocks = min(work.p, CHUNK_COLUMNS) * (2 * itemsize * edge + work.itemsize * min(edge, ROWS_PER_READ))
        task = sums + blocks + 32 * work.p
        kept = itemsize * edge**2 * bands * (bands + 1) // 2
        in_memory = task * resources.threads + kept <= 0.8 * resources.total_bytes
        layouts.append(ViewPlan(work, "tiled", task, rows=edge, kept_bytes=kept, in_memory=in_memory, is_spread=True))
    return layouts


def has_tiles(folder: str | None) -> bool:
    """Whether a checkpoint folder holds tiles, in which case a job may need no more room."""
    return bool(folder) and any(name.startswith("tile-") for name in on_worker(files.names_in, folder))


@dataclass
class Tile:
    shape: tuple[int, int]
    dtype: type[np.floating]
    url: str | None
    values: np.ndarray | None = None

    def __sizeof__(self) -> int:  # what the scheduler weighs when it places a task
        return 200 if self.values is None else self.values.nbytes

    def load(self) -> np.ndarray:
        """The values, good until this thread's next load."""
        if self.values is not None or self.url is None:
            # A tile that moved between workers may lie misaligned, and NumPy would then round differently.
            self.values = np.require(np.asarray(self.values), requirements="A")
            return self.values
        size = np.dtype(self.dtype).itemsize * self.shape[0] * self.shape[1] + files.CHECKSUM_BYTES
        if len(getattr(_thread, "room", ())) < size:
            _thread.room = np.empty(size, np.uint8)
        try:
            return files.read_checked(self.url, self.shape, self.dtype, _thread.room)
        except (OSError, files.ChecksumError):
            raise StoreError(f"The Gram tile {self.url} is lost or damaged. Run the same command again.") from None


class GramOrder(NamedTuple):
    """The Gram to build: of these sorted subjects, under a scaling that the workers hold."""

    reader: AnyReader
    subjects: np.ndarray
    scaling: Ref[Scaling]
    key: str  # stands for the view, the subjects and the scaling
    plan: ViewPlan
    dtype: type[np.floating]
    weight: Weight = None  # the subjects' weights, for its Frobenius norm


class TiledGram:
    diagonal: np.ndarray
    frobenius: float

    def __init__(self, graph: Graph, order: GramOrder, folder: str | None) -> None:
        """Add the tiles' tasks to the graph, for `tiled_grams` to run."""
        self.order = order
        self.bands = feature_blocks(0, len(order.subjects), order.plan.rows)
        count = len(self.bands)
        # A diagonal tile costs half as much. In pairs, all tasks are equal, and no worker is left waiting at the end.
        tasks = [[(i, j)] for i in range(count) for j in range(i)]
        tasks += [[(i, i) for i in range(count)[pair]] for pair in feature_blocks(0, count, 2)]
        self.places = [place for task in tasks for place in task]
        self.tiles: list[Ref[Tile]] = []
        view = (graph.share(order.reader), graph.share(order.subjects), order.scaling)
        name = f"tile-{order.key}-{np.dtype(order.dtype).name}-{order.plan.rows}"
        for task in tasks:
            wanted = [(self.bands[i], self.bands[j], folder and f"{folder}/{name}-{i}-{j}") for i, j in task]
            made = graph.add(gram_tiles, *view, wanted, order.dtype, order.plan.in_memory)
            self.tiles += [graph.add(getitem, made, number) for number in range(len(task))]

    def add_norms(self, graph: Graph) -> list[Ref[TileNorms]]:
        weight = self.order.weight
        own = [None if weight is None else weight[band] / weight.mean() for band in self.bands]
        return [graph.add(tile_norms, tile, i == j, own[i], own[j]) for (i, j), tile in zip(self.places, self.tiles)]

    def measure(self) -> None:
        graph = Graph()
        diagonal, self.frobenius = join_norms(graph.compute(self.add_norms(graph)))
        self.diagonal = finite(self.order.reader, diagonal)

    def multiply(self, block: np.ndarray) -> np.ndarray:
        """block @ K, for a block with one vector to a row."""
        graph = Graph()
        parts = [graph.share(np.ascontiguousarray(block[:, band])) for band in self.bands]
        terms: list[list[Ref[np.ndarray]]] = [[] for _ in parts]
        for (i, j), tile in zip(self.places, self.tiles):
            product = graph.add(tile_product, tile, parts[i], None if i == j else parts[j])
            for side, band in enumerate((i,) if i == j else (i, j)):
                terms[band].append(graph.add(getitem, product, side))
        return np.hstack(graph.compute([graph.add(add_products, column) for column in terms]))


@contextlib.contextmanager
def tiled_grams(space: Workspace, orders: list[GramOrder]) -> Iterator[list[TiledGram]]:
    """Build several Grams in one graph. Their tiles, in memory or on scratch disk, last as long as the block."""
    with contextlib.ExitStack() as stack:
        folder = space.graph.folder
        path = orders[0].reader.path
        scratch = sum(order.plan.kept_bytes for order in orders if not order.plan.in_memory)
        if scratch and not folder:
            folder = stack.enter_context(scratch_folder(f"The Gram tiles of view {path!r}", scratch))
        graph = Graph()
        grams = [TiledGram(graph, order, folder) for order in orders]
        title = f"Gram tiles of {path}" + (f" and {len(grams) - 1} more" if len(grams) > 1 else "")
        held = iter(graph.persist([tile for gram in grams for tile in gram.tiles], title))
        for gram in grams:
            gram.tiles = [next(held) for _ in gram.tiles]
            gram.measure()
        del held
        yield grams
        for gram in grams:
            gram.tiles.clear()


def gram_tiles(
    reader: AnyReader,
    subjects: np.ndarray,
    scaling: Scaling,
    wanted: list[tuple[slice, slice, str | None]],
    dtype: type[np.floating],
    keep: bool,
) -> list[Tile]:
    """Z[left] @ Z[right]' for each (left, right, url). A whole tile that is already at its URL is not made again."""
    tiles = []
    for left, right, url in wanted:
        tile = Tile((len(subjects[left]), len(subjects[right])), dtype, url)
        values = _stored_values(tile)
        if values is None:
            view = ScaledView(reader, subjects[left], scaling)
            values = view.gram(dtype, None if left == right else subjects[right]).astype(dtype, copy=False)
            if url:
                files.write_checked(url, finite(reader, values))
        tile.values = values if keep else None
        tiles.append(tile)
    return tiles


def _stored_values(tile: Tile) -> np.ndarray | None:
    try:
        return files.read_checked(tile.url, tile.shape, tile.dtype) if tile.url else None
    except (OSError, files.ChecksumError):
        return None


def tile_norms(tile: Tile, is_diagonal: bool, left: Weight, right: Weight) -> TileNorms:
    """The tile's part of the Gram's diagonal, and of its squared Frobenius norm."""
    values = tile.load()
    squares = frobenius_norm(values, left, right) ** 2
    return (values.diagonal().astype(float), squares) if is_diagonal else (np.zeros(0), 2 * squares)


def join_norms(norms: list[TileNorms]) -> TileNorms:
    """The whole Gram's diagonal and Frobenius norm."""
    return np.concatenate([diagonal for diagonal, _ in norms]), float(np.sqrt(sum(squares for _, squares in norms)))


def tile_product(tile: Tile, left: np.ndarray, right: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    """What the tile adds to the product's two bands, given the block's columns for those bands."""
    values = tile.load()
    return (times_transposed(left, values), None) if right is None else (times_transposed(right, values), left @ values)


def add_products(terms: list[np.ndarray]) -> np.ndarray:
    """The sum in float64 and in the order given, rounded once to the terms' precision."""
    total = terms[0].astype(float)
    for term in terms[1:]:
        total += term
    return total.astype(terms[0].dtype)
