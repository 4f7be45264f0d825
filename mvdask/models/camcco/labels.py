"""The labels as a block for multiview CCA: one-hot, or softened by each subject's nearest neighbours."""

from collections.abc import Sequence

import numpy as np

from mvdask.linalg.kernels import kernel
from mvdask.models.camcco.mcca import Adjusted, Axes, Block

N_NEIGHBOURS = 5
N_LISTED = 64  # so many that those in any training fold include the nearest five
MOST_CANDIDATES = 4000
BAND = 512  # rows whose distances are held at once


def list_neighbours(blocks: Sequence[Block], design: np.ndarray, n_linear: int, rows: np.ndarray) -> np.ndarray:
    """Return (rows, listed): for each of `rows`, the places in `rows` of its nearest others, in order.

    Distances are over the blocks side by side, each with a total variance of 1. No label is used.
    """
    parts = [np.zeros((len(rows), 0))]
    lacking = np.zeros(len(rows))
    for block in blocks:
        view = Adjusted(block, design, n_linear, rows, rows[:0])
        total = np.sum(view.values**2)
        if total:
            parts.append(view.values * np.sqrt(view.present.sum() / total))
            lacking += ~view.present
    values = np.hstack(parts)
    # An absent view sits at the mean, which is near everyone. Its expected distance also has the view's variance.
    norms = np.einsum("ij,ij->i", values, values) + lacking
    # Shuffled, so that ties do not favour the class that the rows happen to begin with.
    pool = np.random.default_rng(0).permutation(len(rows))[:MOST_CANDIDATES]
    candidates = values[pool]
    count = min(N_LISTED, len(pool) - 1)
    nearest = np.empty((len(rows), count), np.int32)
    for start in range(0, len(rows), BAND):
        band = np.arange(start, min(start + BAND, len(rows)))
        distances = np.round(norms[pool] - 2 * values[band] @ candidates.T, 9)
        distances[band[:, None] == pool] = np.inf
        listed = np.sort(np.argpartition(distances, count - 1)[:, :count])
        order = np.take_along_axis(distances, listed, 1).argsort(kind="stable")
        nearest[band] = pool[np.take_along_axis(listed, order, 1)]
    return nearest


def label_block(sides: np.ndarray, train: np.ndarray, neighbours: np.ndarray | None) -> Axes:
    """The coded labels of `train`, from those rows' labels alone. `sides` numbers each row's class from 0.

    With s the share of a subject's neighbours in a class, the soft code is 0.51 + 0.49 s for their own class and
    0.49 s for any other. Without `neighbours` it is one-hot.
    """
    known = np.full(len(sides), -1)
    known[train] = sides[train]
    coded = np.eye(known.max() + 1)[known[train]]
    if neighbours is not None:
        coded = 0.51 * coded + 0.49 * _shares(neighbours[train], known, coded.copy())
    return Axes.of(coded - coded.mean(axis=0), len(train))


@kernel
def _shares(neighbours: np.ndarray, known: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Fill `shares` (subjects, classes) with the classes of each subject's nearest `neighbours` (subjects, listed).

    `known` is each neighbour's class, or -1. A subject with no neighbour of known class keeps their row.
    """
    for i in range(len(neighbours)):
        counts = np.zeros(shares.shape[1])
        found = 0
        for j in neighbours[i]:
            if known[j] >= 0:
                counts[known[j]] += 1
                found += 1
                if found == N_NEIGHBOURS:
                    break
        if found:
            for side in range(len(counts)):
                shares[i, side] = counts[side] / found
    return shares
