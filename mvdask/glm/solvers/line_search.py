"""What the Newton methods share: a linear predictor from coefficients, and how much of a step is safe."""

import numpy as np

from mvdask.glm.compiled import CompiledObjective, loss_value
from mvdask.glm.solvers.penalised import Penalties
from mvdask.linalg.kernels import kernel, subroutine

LEAST_CURVATURE = 1e-4  # ends fits that separate the classes on unpenalised columns, whose optimum is infinite
MAX_HALVINGS = 200


@subroutine
def combine(columns: np.ndarray, b: np.ndarray, eta: np.ndarray) -> None:
    """eta = b @ columns, skipping the zeros of b. Shapes: `columns` (width, rows); `b` (width,); `eta` (rows,)."""
    for i in range(len(eta)):
        eta[i] = 0.0
    for a in range(len(b)):
        column = columns[a]
        coefficient = b[a]
        if coefficient != 0:
            for i in range(len(eta)):
                eta[i] += coefficient * column[i]


@kernel
def step_length(
    objective: CompiledObjective,
    weights: np.ndarray,
    penalties: Penalties,
    position: tuple[np.ndarray, np.ndarray],
    step: tuple[np.ndarray, np.ndarray],
) -> float:
    """1 while the step moves no training row far; otherwise halved until the objective falls. NaN if it never does.

    `position` and `step` each hold coefficients, (width,), and the linear predictor that goes with them, (rows,).
    """
    b, eta = position
    b_step, eta_step = step
    far = 0
    for i in range(len(weights)):
        far += (abs(eta_step[i]) > 1) & (weights[i] > 0)
    if not far:
        return 1.0
    trial = np.empty(len(eta))
    t = 0.0
    start = 0.0
    for attempt in range(MAX_HALVINGS):
        for i in range(len(eta)):
            trial[i] = eta[i] + t * eta_step[i]
        value = loss_value(objective, trial, weights)
        for a in range(len(b)):
            moved = b[a] + t * b_step[a]
            value += penalties.l1[a] * abs(moved) + penalties.l2[a] * moved**2 / 2
        if not attempt:
            start = value
        elif value <= start + 1e-14 * abs(start):
            return t
        t = t / 2 if attempt else 1.0
    return np.nan
