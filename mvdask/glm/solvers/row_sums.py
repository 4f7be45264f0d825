"""What one band of rows adds to a pass of `streaming.py`."""

from dataclasses import dataclass

import numpy as np

from mvdask.glm.compiled import (
    CompiledObjective,
    compile_objective,
    derivatives,
    held_out_loss,
    row_vectors,
    training_weights,
)
from mvdask.glm.folds import TRAIN
from mvdask.glm.losses import Loss
from mvdask.glm.target import Target
from mvdask.linalg.kernels import kernel, total

ROWS_IN_CACHE = 2048
LOSS, CURVATURE, GRADIENT = range(3)  # the columns of `loss_sums`; the gradient's run to the end


@dataclass(frozen=True)
class BandObjective:
    """An objective's part for some of its rows."""

    loss: Loss
    target: Target
    roles: np.ndarray  # (fits, rows)


def loss_sums(band: BandObjective, values: np.ndarray, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
    """For each fit: its held-out loss, its curvature, and its gradient in the intercept and each column.

    Shapes: `values` (rows, columns); `states` (k, 1 + columns); the result (k, 3 + columns).
    """
    sums = np.zeros((len(fits), GRADIENT + 1 + values.shape[1]))
    intercepts = states[:, 0].copy()
    coefficients = states[:, 1:].astype(values.dtype)
    whole = compile_objective(band.loss, band.target, band.target.y, band.roles[fits], np.ones(len(fits)))
    for start in range(0, len(values), ROWS_IN_CACHE):
        rows = values[start : start + ROWS_IN_CACHE]
        effects = coefficients @ rows.T
        _to_slopes(whole, start, effects, intercepts, sums)
        sums[:, GRADIENT + 1 :] += effects @ rows
    return sums


def confound_sums(band: BandObjective, values: np.ndarray, n_confounds: int) -> np.ndarray:
    """C' W X for each fit, as (fits, confounds, other columns), from `values` whose last columns are C."""
    weights = ((band.roles == TRAIN) * band.target.weight_or_ones).astype(values.dtype)
    others, confounds = np.split(values, [-n_confounds], axis=1)
    return np.stack([(weights * column) @ others for column in confounds.T], axis=1, dtype=float)


@kernel
def _to_slopes(
    whole: CompiledObjective, start: int, effects: np.ndarray, intercepts: np.ndarray, sums: np.ndarray
) -> None:
    """Overwrite `effects`, (k, rows from `start`), with the loss's slopes, and add to the first columns of `sums`."""
    n = effects.shape[1]
    rows = slice(start, start + n)
    weights, eta, slope, curvature = row_vectors(n)
    for j in range(len(effects)):
        objective = CompiledObjective(
            whole.value,
            whole.derivatives,
            whole.coupling,
            whole.separable,
            whole.y[rows],
            whole.outcome[rows],
            whole.weight[rows],
            whole.offset[rows],
            whole.roles[j][rows].reshape(1, n),
            whole.n_train,
        )
        for i in range(n):
            eta[i] = effects[j, i] + intercepts[j]
        training_weights(objective, 0, weights)
        derivatives(objective, eta, weights, slope, curvature)
        sums[j, LOSS] += held_out_loss(objective, 0, eta)
        sums[j, CURVATURE] += total(curvature)
        sums[j, GRADIENT] += total(slope)
        for i in range(n):
            effects[j, i] = slope[i]
