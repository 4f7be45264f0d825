"""What one band of rows adds to a pass of `streaming.py`.

A separable loss takes one step, `loss_sums`. Any other needs each fit's linear predictor on all rows at once, so it
takes three: every band's `effects_on`, then `coupled_slopes` for some fits, and then every band's `gradient_sums`.
"""

from dataclasses import dataclass

import numpy as np

from mvdask.glm.compiled import (
    CompiledObjective,
    compile_objective,
    derivatives_and_held_out_loss,
    row_vectors,
    training_weights,
)
from mvdask.glm.folds import TRAIN
from mvdask.glm.losses import Loss
from mvdask.glm.objective import Objective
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
    outcome: np.ndarray  # `Loss.outcome`

    @staticmethod
    def of(objective: Objective, rows: slice) -> "BandObjective":
        target = objective.target.take(rows)
        return BandObjective(objective.loss, target, objective.folds.roles[:, rows], objective.loss.outcome(target))

    def compiled(self, fits: np.ndarray) -> CompiledObjective:
        """For these fits' summed losses."""
        return compile_objective(self.loss, self.target, self.outcome, self.roles[fits], np.ones(len(fits)))


def loss_sums(band: BandObjective, values: np.ndarray, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
    """For each fit: its held-out loss, its curvature, and its gradient in the intercept and each column.

    Shapes: `values` (rows, columns); `states` (k, 1 + columns); the result (k, 3 + columns).
    """
    sums = np.zeros((len(fits), GRADIENT + 1 + values.shape[1]))
    intercepts = states[:, 0].copy()
    coefficients = states[:, 1:].astype(values.dtype)
    whole = band.compiled(fits)
    for start in range(0, len(values), ROWS_IN_CACHE):
        rows = values[start : start + ROWS_IN_CACHE]
        effects = coefficients @ rows.T
        _to_slopes(whole, start, effects, intercepts, sums)
        sums[:, GRADIENT + 1 :] += effects @ rows
    return sums


def effects_on(values: np.ndarray, states: np.ndarray) -> np.ndarray:
    """The linear predictors without their intercepts, as (k, rows)."""
    return states[:, 1:].astype(values.dtype) @ values.T


def coupled_slopes(
    whole: BandObjective, fits: np.ndarray, states: np.ndarray, effects: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The first three columns of `loss_sums`, and the slopes, (k, rows), from every band's effects."""
    sums = np.zeros((len(fits), GRADIENT + 1))
    slopes = np.hstack(effects)
    _to_slopes(whole.compiled(fits), 0, slopes, states[:, 0].copy(), sums)
    return sums, slopes


def gradient_sums(values: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The other columns of `loss_sums`, from a band's slopes."""
    sums = np.zeros((len(slopes), values.shape[1]))
    for start in range(0, len(values), ROWS_IN_CACHE):
        sums += slopes[:, start : start + ROWS_IN_CACHE] @ values[start : start + ROWS_IN_CACHE]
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
            whole.held_out,
            whole.separable,
            whole.has_intercept,
            whole.y[rows],
            whole.outcome[rows] if whole.separable else whole.outcome,
            whole.weight[rows],
            whole.offset[rows],
            whole.roles[j][rows].reshape(1, n),
            whole.n_train,
        )
        for i in range(n):
            eta[i] = effects[j, i] + intercepts[j]
        training_weights(objective, 0, weights)
        sums[j, LOSS] += derivatives_and_held_out_loss(objective, 0, eta, weights, slope, curvature)
        sums[j, CURVATURE] += total(curvature)
        sums[j, GRADIENT] += total(slope)
        for i in range(n):
            effects[j, i] = slope[i]
