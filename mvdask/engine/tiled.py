"""Views whose Gram is too large for one task: keep its lower triangle as tiles, and multiply by them in rounds.

The solver runs in the calling process. Each of its products with the Gram is one small graph.
"""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from operator import getitem
from typing import Any

import numpy as np

from mvdask.cohort.views import AnyReader, feature_blocks
from mvdask.engine.inputs import Workspace, folds_of
from mvdask.engine.passes import add_matmul, add_rmatmul, add_scaling, add_up
from mvdask.engine.plan import ViewPlan
from mvdask.engine.problem import LinearView, Problem, ViewFit, naming
from mvdask.engine.scaled_view import ScaledView, finite
from mvdask.engine.staging import scratch_folder
from mvdask.errors import InputError, StoreError
from mvdask.glm import fitting as glm
from mvdask.glm.penalty import Penalty
from mvdask.linalg.scaling import Scaling, has_gross_outlier
from mvdask.runtime import files
from mvdask.runtime.graph import Graph, Ref
from mvdask.runtime.progress import progress_bar

MOST_SPREAD = 1e6  # of the features' variances, for float32 tiles
_thread = threading.local()


@dataclass
class Tile:
    shape: tuple[int, int]
    url: str | None
    values: np.ndarray | None

    def __sizeof__(self) -> int:  # what the scheduler weighs when it places a task
        return 200 if self.values is None else self.values.nbytes

    def load(self) -> np.ndarray:
        """The values, good until this thread's next load."""
        if self.values is not None or self.url is None:
            # A tile that moved between workers may lie misaligned, and NumPy would then round differently.
            self.values = np.require(np.asarray(self.values), requirements="A")
            return self.values
        size = 4 * self.shape[0] * self.shape[1] + files.CHECKSUM_BYTES
        if len(getattr(_thread, "room", ())) < size:
            _thread.room = np.empty(size, np.uint8)
        try:
            return files.read_checked(self.url, self.shape, np.float32, _thread.room)
        except (OSError, files.ChecksumError):
            raise StoreError(f"The Gram tile {self.url} is lost or damaged. Run the same command again.") from None


def gram_tiles(reader: AnyReader, scaling: Scaling, wanted: list[list[Any]], keep: bool) -> list[Tile]:
    return [gram_tile(reader, scaling, left, right, url, keep) for left, right, url in wanted]


def gram_tile(
    reader: AnyReader, scaling: Scaling, left: np.ndarray, right: np.ndarray | None, url: str | None, keep: bool
) -> Tile:
    """Z[left] @ Z[right]'; `right` is None on the diagonal. A whole tile already at `url` is not made again."""
    shape = (len(left), len(left if right is None else right))
    try:
        values = files.read_checked(url, shape, np.float32) if url else None
    except (OSError, files.ChecksumError):
        values = None
    if values is None:
        values = ScaledView(reader, left, scaling).gram(np.float32, right).astype(np.float32, copy=False)
        if url:
            files.write_checked(url, finite(reader, values))
    return Tile(shape, url, values if keep else None)


def tile_norms(tile: Tile, diagonal: bool) -> tuple[np.ndarray, float]:
    """The tile's part of the Gram's diagonal, and of its squared Frobenius norm."""
    values = tile.load()
    squares = glm.frobenius_norm(values) ** 2
    return (values.diagonal().astype(float), squares) if diagonal else (np.zeros(0), 2 * squares)


def tile_product(tile: Tile, left: np.ndarray, right: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    """What the tile adds to the product's two bands, given the block's columns for those bands."""
    values = tile.load()
    return (left @ values, None) if right is None else (right @ values.T, left @ values)


def check_spread(path: str, scaling: Scaling) -> Scaling:
    if scaling.variance_ratio > MOST_SPREAD:
        raise InputError(
            f"The features of view {path!r} differ too much in scale for a Gram of this size. "
            "Use standardize=True, or transform the largest features."
        )
    return scaling


class TiledGram:
    """The Gram of `subjects`, scaled by their own statistics."""

    def __init__(
        self,
        space: Workspace,
        reader: AnyReader,
        subjects: np.ndarray,
        standardize: bool,
        plan: ViewPlan,
        folder: str | None,
    ) -> None:
        """Add the tiles' tasks to the workspace's graph; `build` runs them."""
        graph, key = space.graph, space.key(reader, subjects, standardize)
        self.reader, self.subjects, self.source = reader, subjects, graph.share(reader)
        self.bands = feature_blocks(0, len(subjects), plan.rows)
        self.scaling = add_scaling(graph, self.source, subjects, reader.n_features, standardize, key)
        checked = graph.add(check_spread, reader.path, self.scaling)
        rows = [graph.share(subjects[band]) for band in self.bands]
        # A diagonal tile costs half as much. In pairs, all tasks are equal, and no worker is left waiting at the end.
        tasks = [[(i, j)] for i in range(len(rows)) for j in range(i)]
        tasks += [[(i, i) for i in range(len(rows))[pair]] for pair in feature_blocks(0, len(rows), 2)]
        self.places, self.tiles = [place for task in tasks for place in task], []
        for task in tasks:
            urls = [folder and f"{folder}/tile-{key}-{plan.rows}-{i}-{j}" for i, j in task]
            wanted = [[rows[i], None if i == j else rows[j], url] for (i, j), url in zip(task, urls)]
            made = graph.add(gram_tiles, self.source, checked, wanted, plan.in_memory)
            self.tiles += [graph.add(getitem, made, number) for number in range(len(task))]
        self.trace = self.frobenius = 0.0

    def multiply(self, block: np.ndarray) -> np.ndarray:
        """block @ K, for a block with one vector to a row."""
        graph = Graph()
        parts = [graph.share(np.ascontiguousarray(block[:, band])) for band in self.bands]
        terms: list[list[Ref]] = [[] for _ in parts]
        for (i, j), tile in zip(self.places, self.tiles):
            product = graph.add(tile_product, tile, parts[i], None if i == j else parts[j])
            for side, band in enumerate((i,) if i == j else (i, j)):
                terms[band].append(graph.add(getitem, product, side))
        return np.hstack(graph.compute([graph.add(add_up, column) for column in terms]))


def build(space: Workspace, grams: list[TiledGram]) -> None:
    """Compute several Grams' tiles in one graph, and keep them for the rounds to come."""
    title = f"Gram tiles of {grams[0].reader.path}" + (f" and {len(grams) - 1} more" if len(grams) > 1 else "")
    held = iter(space.graph.persist([ref for g in grams for ref in (g.source, g.scaling, *g.tiles)], title))
    for gram in grams:
        gram.source, gram.scaling, gram.tiles = next(held), next(held), [next(held) for _ in gram.tiles]
        graph = Graph()
        norms = [graph.add(tile_norms, tile, i == j) for (i, j), tile in zip(gram.places, gram.tiles)]
        parts, squares = zip(*graph.compute(norms))
        diagonal = finite(gram.reader, np.concatenate(parts))
        if has_gross_outlier(diagonal):
            raise InputError(
                f"In view {gram.reader.path!r}, the subject in row {gram.subjects[diagonal.argmax()] + 1} holds nearly "
                "all of the variance, which would blur all others in a Gram of this size. Correct or drop that row."
            )
        gram.trace, gram.frobenius = float(diagonal.sum()), float(np.sqrt(sum(squares)))


@contextlib.contextmanager
def tiled_grams(
    space: Workspace, wanted: list[tuple[AnyReader, np.ndarray, bool, ViewPlan]]
) -> Iterator[list[TiledGram]]:
    """Built Grams for each (reader, subjects, standardize, plan). Scratch tiles last as long as the block."""
    with contextlib.ExitStack() as stack:
        folder = space.graph.folder
        if size := sum(plan.kept_bytes for *_, plan in wanted if not plan.in_memory and not folder):
            folder = stack.enter_context(scratch_folder(f"The Gram tiles of view {wanted[0][0].path!r}", size))
        grams = [TiledGram(space, *request, folder) for request in wanted]
        build(space, grams)
        yield grams
        for gram in grams:
            gram.tiles.clear()


def fit_tiled(gram: TiledGram, problem: Problem, penalty: Penalty) -> ViewFit:
    """Fit on a Gram of the training subjects, or on an unscaled one that has further subjects."""
    reader = gram.reader
    sample = problem.on(reader.present)
    rows, exact = np.searchsorted(gram.subjects, sample.train), np.array_equal(gram.subjects, sample.train)

    def multiply(block: np.ndarray) -> np.ndarray:
        bar.update()
        if exact:
            return gram.multiply(block)
        padded = np.zeros((len(block), len(gram.subjects)), np.float32)
        padded[:, rows] = block - block.mean(axis=1, keepdims=True)
        product = np.ascontiguousarray(gram.multiply(padded)[:, rows])
        return product - product.mean(axis=1, keepdims=True)

    share = len(rows) / len(gram.subjects)
    with naming(reader.path), progress_bar(f"Solving {reader.path}", None, "round") as bar:
        batch = sample.batch(folds_of(problem))
        fit = glm.fit_kernel(multiply, gram.trace * share, gram.frobenius * share, reader.n_features, batch, penalty)
    graph = Graph()
    pulled = add_rmatmul(
        graph, gram.source, sample.train, reader.n_features, problem.standardize, graph.share(fit.coef)
    )
    [(scaling, coef)] = graph.compute([pulled], f"Coefficients of {reader.path}")
    [linear] = graph.compute([add_matmul(graph, gram.source, sample.test, scaling, coef)])
    model = LinearView.of(fit, scaling, coef)
    return sample.linear_result(fit, linear, sample.empty_cells(scaling), model)
