"""Each modality as a small `Block` that keeps its subjects' geometry, and the way back from there to its features.

A narrow modality is its scaled features. Any other becomes principal scores: from its Gram, or, where subjects are
too many for that, from passes over its features. Only the shape decides, so results do not depend on the cluster.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from dask.utils import format_bytes

from mvdask.cohort.views import AnyReader
from mvdask.engine.grams import Grams, add_grams, spans
from mvdask.engine.inputs import Workspace, shape_of
from mvdask.engine.passes import add_rmatmul, add_scaling, add_up
from mvdask.engine.plan import plan_gram
from mvdask.engine.readers import loaded, narrowed
from mvdask.engine.scaled_view import ScaledView, finite, learn, strips
from mvdask.engine.view_fits import batched
from mvdask.errors import InputError
from mvdask.glm.fitting import FLOAT32_RESOLUTION, FLOAT64_RESOLUTION, above_rounding
from mvdask.linalg.scaling import LearntScaling, Scaling, Standardize
from mvdask.models.camcco.mcca import Block
from mvdask.runtime.graph import Ref

MOST_EXACT, LEADING = 500, 128  # by default a modality of higher rank than the first keeps so many components
MOST_GRAM_TRAIN, MOST_GRAM_ROWS = 1000, 2500  # past these, a sketch costs less than a Gram and its eigenvectors
OVERSAMPLING, POWER_STEPS = 16, 2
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
        return min(rank, self.max_rank) if self.max_rank else rank if rank <= MOST_EXACT else LEADING

    def is_narrow(self, n: int) -> bool:
        return self.width(n) == self.reader.n_features

    def having(self, rows: np.ndarray) -> np.ndarray:
        return rows[self.reader.present[rows]]


def blocks_bytes(space: Workspace, sources: Sequence[Source], train: np.ndarray, n_rows: int) -> int:
    """The size of one training set's blocks, if a task can hold the copies that a fold needs."""
    size = 8 * n_rows * sum(source.width(len(source.having(train))) for source in sources)
    if COPIES * size > space.resources.task_bytes:
        raise InputError(
            f"Fusing {len(sources)} modalities of {n_rows:,} subjects needs {format_bytes(COPIES * size)} for one "
            f"task, but each worker thread has {format_bytes(space.resources.task_bytes)} to use. Lower max_rank, "
            "join views into fewer modalities, or give workers more memory."
        )
    return size


def add_blocks(space: Workspace, source: Source, splits: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[Ref]:
    """For each (train, test), a ref to the `Block` of those subjects in that order, learnt from `train` alone."""
    graph, reader, blocks = space.graph, source.reader, {}
    keys = [space.key(reader, *split, source.standardize, source.max_rank) for split in splits]
    everyone, from_grams = source.having(np.unique(np.concatenate([np.r_[split] for split in splits]))), []
    for key, split in dict(zip(keys, splits)).items():
        (train, test), present = map(source.having, split), reader.present[np.r_[split]]
        if not len(train):
            blocks[key] = graph.share(Block(np.zeros((len(present), 0)), np.zeros_like(present), np.zeros((0, 0))))
        elif source.is_narrow(len(train)):
            table = graph.add(loaded, graph.share(reader), everyone, key=space.key(reader, everyone))
            blocks[key] = graph.add(feature_block, table, source.standardize, train, test, present)
        elif len(train) <= MOST_GRAM_TRAIN and len(everyone) <= MOST_GRAM_ROWS:
            from_grams.append((key, train, test, present))
        else:
            blocks[key] = _add_sketch(space, source, train, test, present, key)
    for sets in batched(from_grams, plan_gram(shape_of(reader, max(len(everyone), 1))).sets_per_read):
        grams = add_grams(space, reader, everyone, [train for _, train, *_ in sets], source.standardize)
        for number, (key, train, test, present) in enumerate(sets):
            blocks[key] = graph.add(gram_block, grams, number, train, test, present, source.width(len(train)))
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
    values, vectors = np.linalg.eigh(gram)
    kept = np.flatnonzero(above_rounding(values, resolution * values[-1]))[::-1][:rank]
    return vectors[:, kept] / np.sqrt(values[kept])


def gram_block(grams: Grams, number: int, train: np.ndarray, test: np.ndarray, present: np.ndarray, rank: int) -> Block:
    gram, cross = grams.centred(number, train, test)
    dual = _leading(gram, rank, FLOAT64_RESOLUTION if grams.is_precise else FLOAT32_RESOLUTION)
    return _spread(np.vstack([gram @ dual, cross @ dual]), present, dual)


def _add_sketch(
    space: Workspace, source: Source, train: np.ndarray, test: np.ndarray, present: np.ndarray, key: str
) -> Ref:
    """Subspace iteration on the Gram, which is never formed: a few thin products cost less than its n^2 p."""
    graph, rank = space.graph, source.width(len(train))
    shared, rows = graph.share(source), graph.share(train)

    def times_gram(dual: Ref, subjects: Ref) -> Ref:
        parts = spans(len(train), source.reader.n_features)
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
    graph, reader, train = space.graph, source.reader, source.having(train)
    inputs = (graph.share(reader), train, reader.n_features, source.standardize)
    if not len(train):
        zeros = np.zeros(reader.n_features)
        return graph.share((Scaling(zeros, zeros), np.outer(zeros, np.zeros(weights.shape[1]))))
    if source.is_narrow(len(train)):
        return graph.add(unscaled, add_scaling(graph, *inputs, space.key(reader, train, source.standardize)), weights)
    return graph.add(unscaled_coefficients, add_rmatmul(graph, *inputs, graph.add(dual_weights, block, weights)))


def dual_weights(block: Block, weights: np.ndarray) -> np.ndarray:
    return np.asarray(block.dual) @ weights


def unscaled(scaling: LearntScaling, weights: np.ndarray) -> tuple[Scaling, np.ndarray]:
    return scaling.to_save(), scaling.factor[:, None] * weights


def unscaled_coefficients(coefficients: tuple[LearntScaling, np.ndarray]) -> tuple[Scaling, np.ndarray]:
    return unscaled(*coefficients)
