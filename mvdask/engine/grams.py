"""Grams that fit in one worker, for many training sets from one read of the view."""

from dataclasses import dataclass, replace

import numpy as np

from mvdask.cohort.chunks import CHUNK_COLUMNS
from mvdask.cohort.views import AnyReader, Reader, feature_blocks
from mvdask.engine.passes import add_up
from mvdask.engine.readers import members, narrowed
from mvdask.engine.scaled_view import ScaledView, finite, learn, strips
from mvdask.engine.training import Weight
from mvdask.engine.workspace import Workspace
from mvdask.linalg.scaling import WIDE_SPREAD, LearntScaling, Standardize, has_gross_outlier
from mvdask.runtime.graph import Ref
from mvdask.runtime.schemas import checkpointed

BATCH_BYTES = 2**26  # of Grams, that one read builds
FLOPS_PER_SPAN = 4e9
MOST_SPANS = 8


@checkpointed
@dataclass
class Grams:
    """For each training set, Z Z' over `subjects`, with Z scaled and filled by that set's statistics."""

    subjects: np.ndarray  # sorted positions in the cohort
    shared: np.ndarray | None  # the part that is the same for all sets
    own: np.ndarray | None  # (sets, subjects, subjects)
    sizes: np.ndarray  # the lowest typical variance of a block, and the highest variance of any feature
    scaling: LearntScaling | None = None  # kept for a lone set, whose coefficients then need not learn it again

    @property
    def is_precise(self) -> bool:
        """Whether features or subjects differ so much in scale that eigenvalues below float32's reach matter."""
        return bool(self.sizes[1] > WIDE_SPREAD * self.sizes[0])

    def centred(
        self, number: int, train: np.ndarray, test: np.ndarray, weight: Weight = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Set `number`'s train-by-train and test-by-train Grams, about the weighted mean of `train`."""
        rows = np.searchsorted(self.subjects, np.concatenate([train, test]))
        parts = [part for part in (self.shared, None if self.own is None else self.own[number]) if part is not None]
        gram = add_up(parts)[rows].take(rows[: len(train)], axis=1)
        # (x_i - m).(x_j - m) = K_ij - k_i - k_j + m.m, where k_i is x_i's mean product with the training rows.
        shares = np.full(len(train), 1 / len(train)) if weight is None else weight / weight.sum()
        gram -= (gram @ shares)[:, None]
        gram -= shares @ gram[: len(train)]
        return gram[: len(train)], gram[len(train) :]


def gram_spans(n: int, p: int) -> list[slice]:
    """Runs of whole feature blocks, one for each task. Only the shape counts, so sums do not depend on the cluster."""
    blocks = -(-p // CHUNK_COLUMNS)
    count = max(1, min(int(n * n * p / FLOPS_PER_SPAN), MOST_SPANS, blocks))
    return feature_blocks(0, p, -(-blocks // count) * CHUNK_COLUMNS)


def sets_per_read(n: int) -> int:
    """How many training sets' Grams to build from one read."""
    return max(1, BATCH_BYTES // (8 * n * n))


def gram_task_bytes(n: int, p: int, itemsize: int, sets: int) -> int:
    """The most that a task holds while the Grams of so many training sets are built and added up."""
    grams = 8 * n * n * sets
    building = grams + 8 * n * n + n * min(p, CHUNK_COLUMNS) * (2 * itemsize + 8)
    return max(building, grams * (len(gram_spans(n, p)) + 1))


def add_grams(
    space: Workspace,
    reader: AnyReader,
    subjects: np.ndarray,
    trains: list[np.ndarray],
    standardize: Standardize,
    weights: list[Weight] | None = None,
) -> Ref[Grams]:
    """The Grams of those of `subjects` who have the view. Joined views share their members' tasks."""
    graph = space.graph
    parts = []
    subjects = np.unique(subjects[reader.present[subjects]])
    counts = _counts(subjects, trains, weights or [None] * len(trains))
    key = space.key(reader, subjects, counts, standardize)
    for member in members(reader):
        if member is not reader and member.present[subjects].all():
            parts.append(add_grams(space, member, subjects, trains, standardize, weights))
            continue
        for span in gram_spans(len(subjects), member.n_features):  # a member that some lack reads as empty cells
            inputs = (graph.share(member), subjects, counts, span, standardize)
            parts.append(graph.add(stream_grams, *inputs, key=f"{key}{member.path}{span}"))
    return graph.add(sum_grams, parts, key=key, save=isinstance(reader, Reader))


def _counts(subjects: np.ndarray, trains: list[np.ndarray], weights: list[Weight]) -> np.ndarray:
    """Each subject's weight in each training set, as (sets, subjects). Without weights it is a mask."""
    if all(weight is None for weight in weights):
        return np.array([np.isin(subjects, train) for train in trains])
    size = 1 + max(subjects.max(), *(train.max() for train in trains))
    return np.array([np.bincount(train, weight, size)[subjects] for train, weight in zip(trains, weights)], float)


def stream_grams(
    reader: Reader, subjects: np.ndarray, counts: np.ndarray, span: slice, standardize: Standardize
) -> Grams:
    n = len(subjects)
    trains = [subjects[own > 0] for own in counts]
    weights = [None if own.dtype == bool else own[own > 0] for own in counts]
    grams = Grams(subjects, None, None, np.array([np.inf, 0.0]))
    lone_scalings = []
    for strip in strips(narrowed(reader, span), subjects, most_cells=np.inf):
        # Unscaled and complete, a block serves every set, since each is centred afterwards.
        if not standardize and len(trains) > 1:
            scaling = learn(strip, subjects, False)
            if (scaling.observed == n).all():
                # Unlike the mean, a median cannot be dragged so far by one subject that float32 loses the rest.
                centre = np.median(strip.read(subjects[:: max(1, n // 5)]), axis=0).astype(float)
                grams.shared = np.zeros((n, n)) if grams.shared is None else grams.shared
                _add_product(grams, grams.shared, strip, replace(scaling, mean=centre))
                continue
        grams.own = np.zeros((len(trains), n, n)) if grams.own is None else grams.own
        for number, (train, weight) in enumerate(zip(trains, weights)):
            scaling = learn(strip, train, standardize, weight)
            _add_product(grams, grams.own[number], strip, scaling)
            lone_scalings += [scaling] if len(trains) == 1 else []
    grams.scaling = LearntScaling.join(lone_scalings) if lone_scalings else None
    for part in (grams.shared, grams.own):
        if part is not None:
            finite(reader, part.diagonal(axis1=-2, axis2=-1))
    return grams


def _add_product(grams: Grams, total: np.ndarray, strip: AnyReader, scaling: LearntScaling) -> None:
    view = ScaledView(strip, grams.subjects, scaling)
    ratio = scaling.variance_ratio
    product = view.gram(scaling.dtype)
    with np.errstate(invalid="ignore", over="ignore"):  # infinities are reported afterwards, by name
        if has_gross_outlier(product.diagonal()):
            product = view.gram(np.float64)
            ratio = np.inf
        total += product
    largest = scaling.variance.max()
    if largest:
        grams.sizes[:] = min(grams.sizes[0], largest / ratio), max(grams.sizes[1], largest)


def sum_grams(parts: list[Grams]) -> Grams:
    def total(matrices: list[np.ndarray | None]) -> np.ndarray | None:
        found = [matrix for matrix in matrices if matrix is not None]
        return add_up(found) if found else None

    sizes = np.array([min(part.sizes[0] for part in parts), max(part.sizes[1] for part in parts)])
    shared = total([part.shared for part in parts])
    own = total([part.own for part in parts])
    scalings = [part.scaling for part in parts if part.scaling is not None]
    return Grams(parts[0].subjects, shared, own, sizes, LearntScaling.join(scalings) if scalings else None)
