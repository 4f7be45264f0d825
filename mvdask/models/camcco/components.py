"""Each modality as a small `Block` that keeps its subjects' geometry, and the way back from there to its features.

A narrow modality is its scaled features. Any other becomes principal scores: from its Gram, or, where subjects are
too many for that, from passes over its features. Only the shape decides, so results do not depend on the cluster.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from dask.utils import format_bytes

from mvdask.cohort.views import AnyReader
from mvdask.engine.grams import Grams, add_grams, gram_spans, gram_task_bytes, sets_per_read
from mvdask.engine.passes import Coefficients, add_rmatmuls, add_scaling, add_up, batched
from mvdask.engine.plan import Cost, Costed, Machine, ViewPlan, Workload
from mvdask.engine.readers import loaded, narrowed
from mvdask.engine.scaled_view import ScaledView, finite, learn, strips
from mvdask.engine.workspace import Workspace
from mvdask.errors import InputError
from mvdask.linalg.eigen import FLOAT32_RESOLUTION, FLOAT64_RESOLUTION, gram_axes
from mvdask.linalg.scaling import LearntScaling, Scaling, Standardize
from mvdask.models.camcco.mcca import Block
from mvdask.runtime.cluster import Resources
from mvdask.runtime.graph import Ref

MOST_EXACT = 500  # the highest rank at which a modality keeps all its components by default
LEADING = 128  # how many it keeps above that
# Past these, a sketch costs less than a Gram and its eigenvectors.
MOST_GRAM_TRAIN = 1000
MOST_GRAM_ROWS = 2500
OVERSAMPLING = 16
POWER_STEPS = 2
COPIES = 6  # of the blocks, that a fold holds at once


@dataclass(frozen=True)
class Source:
    """A modality, and how to reduce it."""

    reader: AnyReader
    standardize: Standardize
    max_rank: int | None

    def width(self, n: int) -> int:
        """The block's most columns, for `n` training subjects."""
        rank = min(n, self.reader.n_features)
        if self.max_rank:
            return min(rank, self.max_rank)
        return rank if rank <= MOST_EXACT else LEADING

    def reduction(self, n_train: int, n_rows: int) -> Literal["direct", "gram", "sketch"]:
        """How the block is made, for so many training subjects among so many rows."""
        if self.width(n_train) == self.reader.n_features:
            return "direct"
        return "gram" if n_train <= MOST_GRAM_TRAIN and n_rows <= MOST_GRAM_ROWS else "sketch"

    def having(self, rows: np.ndarray) -> np.ndarray:
        return rows[self.reader.present[rows]]


class _Split(NamedTuple):
    """A training set's subjects who have the modality, and which of all its subjects those are."""

    train: np.ndarray
    test: np.ndarray
    present: np.ndarray


def blocks_bytes(resources: Resources, sources: Sequence[Source], train: np.ndarray, n_rows: int) -> int:
    """The size of one training set's blocks, if a task can hold the copies that a fold needs."""
    size = 8 * n_rows * sum(source.width(len(source.having(train))) for source in sources)
    if COPIES * size > resources.task_bytes:
        raise InputError(
            f"Fusing {len(sources)} modalities of {n_rows:,} subjects needs {format_bytes(COPIES * size)} for one "
            f"task, but each worker thread has {format_bytes(resources.task_bytes)} to use. Lower max_rank, "
            "join views into fewer modalities, or give workers more memory."
        )
    return size


def plan_modalities(sources: Sequence[Source], n_subjects: int, sets: int, machine: Machine) -> list[Costed]:
    """The plan for reducing each modality. How long the search among them takes depends on what it finds."""
    everyone = np.arange(n_subjects)
    fusing = COPIES * blocks_bytes(machine.resources, sources, everyone, n_subjects)
    planned = []
    for source in sources:
        reader = source.reader
        n = len(source.having(everyone))
        if not n:
            continue
        work = Workload(reader.path, n, reader.n_features, reader.dtype.itemsize, None, fits=0, sets=sets)
        form = source.reduction(n, n)
        together = min(sets, sets_per_read(n))
        reads = {"direct": 2, "gram": 1 + -(-sets // together), "sketch": 1 + sets * (POWER_STEPS + 1)}[form]
        reducing = gram_task_bytes(n, work.p, work.itemsize, together) if form == "gram" else 0
        cost = Cost(reads, tasks=sets + reads * len(gram_spans(n, work.p)), compute_seconds=np.nan)
        planned.append(Costed(ViewPlan(work, form, max(fusing, reducing)), cost))
    return planned


def add_blocks(space: Workspace, source: Source, splits: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[Ref]:
    """For each (train, test), a ref to the `Block` of those subjects in that order, learnt from `train` alone."""
    graph = space.graph
    reader = source.reader
    keys = [space.key(reader, *split, source.standardize, source.max_rank) for split in splits]
    everyone = source.having(np.unique(np.concatenate([np.r_[split] for split in splits])))
    blocks = {}
    from_grams = {}
    for key, (train, test) in dict(zip(keys, splits)).items():
        split = _Split(source.having(train), source.having(test), reader.present[np.r_[train, test]])
        reduction = source.reduction(len(split.train), len(everyone))
        if not len(split.train):
            nobody = np.zeros_like(split.present)
            blocks[key] = graph.share(Block(np.zeros((len(nobody), 0)), nobody, np.zeros((0, 0))))
        elif reduction == "direct":
            held = graph.add(loaded, graph.share(reader), everyone, key=space.key(reader, everyone))
            blocks[key] = graph.add(feature_block, held, source.standardize, *split)
        elif reduction == "gram":
            from_grams[key] = split
        else:
            blocks[key] = _add_sketch(space, source, split, key)
    for batch in batched(from_grams.items(), sets_per_read(max(len(everyone), 1))):
        grams = add_grams(space, reader, everyone, [split.train for _, split in batch], source.standardize)
        for number, (key, split) in enumerate(batch):
            blocks[key] = graph.add(gram_block, grams, number, *split, source.width(len(split.train)))
    return [blocks[key] for key in keys]


def _spread(values: np.ndarray, present: np.ndarray, dual: np.ndarray | None = None) -> Block:
    block = Block(np.zeros((len(present), values.shape[1])), present, dual)
    block.values[present] = values
    return block


def feature_block(
    reader: AnyReader, standardize: Standardize, train: np.ndarray, test: np.ndarray, present: np.ndarray
) -> Block:
    view = ScaledView(reader, np.r_[train, test], learn(reader, train, standardize))
    return _spread(finite(reader, view.read(np.float64)), present)


def _leading(gram: np.ndarray, rank: int, resolution: float) -> np.ndarray:
    """The leading eigenvectors, scaled so that V' gram V = I."""
    return gram_axes(gram, resolution).duals[:, ::-1][:, :rank]


def gram_block(grams: Grams, number: int, train: np.ndarray, test: np.ndarray, present: np.ndarray, rank: int) -> Block:
    gram, cross = grams.centred(number, train, test)
    dual = _leading(gram, rank, FLOAT64_RESOLUTION if grams.is_precise else FLOAT32_RESOLUTION)
    return _spread(np.vstack([gram @ dual, cross @ dual]), present, dual)


def _add_sketch(space: Workspace, source: Source, split: _Split, key: str) -> Ref:
    """Subspace iteration on the Gram, which is never formed: a few thin products cost less than its n^2 p."""
    graph = space.graph
    train, test, present = split
    rank = source.width(len(train))
    shared = graph.share(source)
    rows = graph.share(train)

    def times_gram(dual: Ref, subjects: Ref) -> Ref:
        parts = gram_spans(len(train), source.reader.n_features)
        return graph.add(add_up, [graph.add(gram_product, shared, rows, subjects, span, dual) for span in parts])

    probes = graph.add(random_probes, len(train), rank + OVERSAMPLING)
    for _ in range(POWER_STEPS):
        probes = graph.add(orthonormal, times_gram(probes, rows))
    images = times_gram(probes, graph.share(np.r_[train, test]))
    return graph.add(sketched_block, probes, images, present, rank, key=key)


def random_probes(n: int, count: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((n, min(n, count)))


def orthonormal(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.qr(vectors)[0]


def gram_product(source: Source, train: np.ndarray, subjects: np.ndarray, span: slice, dual: np.ndarray) -> np.ndarray:
    """Z[subjects] @ Z[train]' @ dual, over one span of the features."""
    total = np.zeros((len(subjects), dual.shape[1]))
    for strip in strips(narrowed(source.reader, span), subjects):
        scaling = learn(strip, train, source.standardize)
        view = ScaledView(strip, train, scaling)
        total += view.of_subjects(subjects).matmul(view.rmatmul(dual, scaling.dtype))
    return total


def sketched_block(probes: np.ndarray, images: np.ndarray, present: np.ndarray, rank: int) -> Block:
    # However rough the probes, this makes the directions X' dual orthonormal, and the scores exact along them.
    whitening = _leading(probes.T @ images[: len(probes)], rank, FLOAT32_RESOLUTION)
    return _spread(images @ whitening, present, probes @ whitening)


def add_feature_weights(space: Workspace, source: Source, block: Ref, train: np.ndarray, weights: np.ndarray) -> Ref:
    """A ref to the modality's scaling, and to the features' weights per unit that match `weights` on the block."""
    graph = space.graph
    reader = source.reader
    train = source.having(train)
    if not len(train):
        zeros = np.zeros(reader.n_features)
        return graph.share((Scaling(zeros, zeros), np.zeros((reader.n_features, weights.shape[1]))))
    if source.reduction(len(train), len(train)) == "direct":
        key = space.key(reader, train, source.standardize)
        scaling = add_scaling(graph, graph.share(reader), train, reader.n_features, source.standardize, key)
        return graph.add(unscaled, scaling, weights)
    duals = [(train, graph.add(dual_weights, block, weights))]
    [coefficients] = add_rmatmuls(graph, graph.share(reader), reader.n_features, source.standardize, duals)
    return graph.add(unscaled_coefficients, coefficients)


def dual_weights(block: Block, weights: np.ndarray) -> np.ndarray:
    return np.asarray(block.dual) @ weights


def unscaled(scaling: LearntScaling, weights: np.ndarray) -> tuple[Scaling, np.ndarray]:
    return scaling.to_save(), scaling.factor[:, None] * weights


def unscaled_coefficients(coefficients: Coefficients) -> tuple[Scaling, np.ndarray]:
    return unscaled(*coefficients)
