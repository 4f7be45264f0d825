"""One proximal Newton step on a working set: the minimum of a penalised quadratic model.

A sweep of coordinate descent decides which coefficients are zero, and conjugate gradients move the rest, which
coordinate descent alone does slowly when features are correlated. The cost lies in reading the features, so a sweep
and a conjugate step each read them once. Shapes use m coefficients and n rows.

If the loss is no sum over rows, a sweep works on the diagonal bound on its Hessian. Conjugate gradients take the
Hessian itself, and the model's slope carries what the bound leaves out of the step so far.
"""

from typing import NamedTuple

import numpy as np

from mvdask.glm.compiled import Coupling, coupled
from mvdask.glm.solvers.penalised import Penalties
from mvdask.glm.solvers.working_set.columns import (
    Design,
    add_four,
    add_one,
    dot_four,
    four_places,
    local_model,
    zero_gradients,
)
from mvdask.linalg.kernels import dot, subroutine

LANES = 64  # rows are padded to a multiple of this, so that vectorised loops leave no remainder
MAX_CYCLES = 40
MAX_CONJUGATE_STEPS = 60
MAX_HALVINGS = 12
SWEEP_SHARE = 6e-3  # a sweep may gain as little as this share of what is left to gain
NEAR_SCORE = 0.95  # a zero coefficient with a gradient above this share of its L1 penalty may enter within the step


class Accuracy(NamedTuple):
    """When a quadratic model counts as solved: once a sweep gains this share of the first, or next to nothing."""

    forcing: float
    negligible: float  # a gain in the objective


class Model(NamedTuple):
    """The loss's quadratic model at some coefficients, and a step from there."""

    design: Design
    slope: np.ndarray  # (n,) in float32, like the next two
    curvature: np.ndarray
    effect: np.ndarray  # of the step, on each row
    target: np.ndarray  # (m,), the coefficients after the step
    diagonal: np.ndarray  # (m,), of the Hessian; only for the working coefficients
    working: np.ndarray  # the coefficients that may move
    coupling: Coupling
    carried: np.ndarray  # (n,) the coupling times the effect, which has been taken from `slope`; or empty


@subroutine
def model_at(
    design: Design,
    derivatives: tuple[np.ndarray, np.ndarray, Coupling],
    b: np.ndarray,
    penalties: Penalties,
    may_enter: bool,
) -> Model:
    """The model at `b`. A zero coefficient works if it is unpenalised, or if it `may_enter` and is near to doing so."""
    l1, _, positive = penalties
    n = design.table.shape[1]
    slope = np.empty(n, np.float32)
    curvature = np.empty(n, np.float32)
    for i in range(n):
        slope[i] = derivatives[0][i]
        curvature[i] = derivatives[1][i]
    working = np.empty(len(b), np.int64)
    gradients = np.zeros(len(b))
    if may_enter:
        zero_gradients(design, b[None], slope[None], gradients[None])
    size = 0
    for a in range(len(b)):
        descent = -gradients[a] if positive[a] else abs(gradients[a])
        working[size] = a
        size += b[a] != 0 or descent >= NEAR_SCORE * l1[a]
    coupling = derivatives[2]
    carried = np.zeros(n if coupling.address else 0)
    effect = np.zeros(n, np.float32)
    return Model(design, slope, curvature, effect, b.copy(), np.empty(len(b)), working[:size], coupling, carried)


@subroutine
def _coupled(model: Model, effect: np.ndarray) -> np.ndarray:
    """The coupling times an effect, (n,). It is empty for a separable loss, so that loops over it do nothing."""
    if not model.coupling.address:
        return model.carried
    direction = np.empty((1, len(effect)))
    for i in range(len(effect)):
        direction[0, i] = effect[i]
    return coupled(model.coupling, direction)[0]


@subroutine
def _carry(model: Model, change: np.ndarray) -> None:
    """Allow in the slope for a change in the coupling times the effect."""
    for i in range(len(change)):
        model.carried[i] += change[i]
        model.slope[i] -= change[i]


@subroutine
def minimise(model: Model, penalties: Penalties, accuracy: Accuracy) -> float:
    """Move the model's target to its minimum. Returns what the last sweep gained, or NaN if it failed."""
    change = _sweep(model, penalties)
    goal = max(accuracy.forcing * change, SWEEP_SHARE * accuracy.negligible)
    for _ in range(MAX_CYCLES):
        if change <= goal:
            return change
        _conjugate_step(model, penalties, goal / 2)
        change = _sweep(model, penalties)
    return np.nan


@subroutine
def read_step(model: Model, b: np.ndarray, penalties: Penalties, result: tuple[np.ndarray, np.ndarray]) -> float:
    """Fill `result` with the step s from `b` to the target, and with its effect. Returns s'Hs."""
    step, effect = result
    gain = 0.0
    for a in range(len(b)):
        step[a] = model.target[a] - b[a]
        gain += penalties.l2[a] * step[a] ** 2
    for i in range(len(effect)):
        effect[i] = model.effect[i]
        gain += model.curvature[i] * effect[i] ** 2
    return max(gain - dot(model.carried, effect), 0.0) if len(model.carried) else gain


@subroutine
def _sweep(model: Model, penalties: Penalties) -> float:
    """Minimise over each coefficient in turn, by soft thresholding. Returns about twice the objective's fall."""
    (table, places), slope, curvature, effect, target, diagonal, working, _, carried = model
    l1, l2, positive = penalties
    change = 0.0
    gradients = np.empty(4)
    hessian = np.empty((4, 4))
    moves = np.empty(4, np.float32)
    for first in range(0, len(working), 4):
        four = four_places(places, working, first)
        local_model(table, four, (slope, curvature, effect), gradients, hessian)
        for j in range(4):
            moves[j] = 0
        for j in range(min(4, len(working) - first)):
            a = working[first + j]
            partial = hessian[j, j] * target[a] - gradients[j]
            for earlier in range(j):
                partial -= hessian[j, earlier] * moves[earlier]
            diagonal[a] = hessian[j, j] + l2[a] + 1e-200
            shrunk = max(partial - l1[a], 0.0) if partial > 0 or positive[a] else min(partial + l1[a], 0.0)
            best = shrunk / diagonal[a]
            change += diagonal[a] * (best - target[a]) ** 2
            moves[j] = best - target[a]
            target[a] = best
        add_four(table, four, moves, effect)
    if len(carried):
        shared = _coupled(model, effect)
        for i in range(len(shared)):
            shared[i] -= carried[i]
        _carry(model, shared)
    return change


class _Face(NamedTuple):
    """The coefficients that are not zero, and a move of theirs. All but `effect` have a number for each."""

    free: np.ndarray
    gradient: np.ndarray  # of the model with its penalty, before the move
    move: np.ndarray
    effect: np.ndarray  # (n,) in float32


@subroutine
def _conjugate_step(model: Model, penalties: Penalties, goal: float) -> None:
    """Minimise over the non-zero coefficients as if their signs were fixed, then stop at zero those that cross it."""
    (table, places), _, curvature, effect, target, _, _, _, _ = model
    l1, l2, positive = penalties
    free, gradient, move, move_effect = _conjugate_gradients(model, penalties, goal)
    trial = np.empty(len(free))
    trial_effect = np.empty(len(effect), np.float32)
    t = 1.0
    for _ in range(MAX_HALVINGS):
        for i in range(len(effect)):
            trial_effect[i] = np.float32(t) * move_effect[i]
        change = 0.0
        for f in range(len(free)):
            a = free[f]
            trial[f] = t * move[f]
            if (l1[a] > 0 or positive[a]) and (target[a] + trial[f]) * target[a] < 0:
                add_one(table, places[a], np.float32(-target[a] - trial[f]), trial_effect)
                trial[f] = -target[a]
            change += (gradient[f] + l2[a] * trial[f] / 2) * trial[f]
        for i in range(len(effect)):
            change += curvature[i] * trial_effect[i] * trial_effect[i] / 2
        shared = _coupled(model, trial_effect)
        if change - dot(shared, trial_effect) / 2 <= 0:
            _carry(model, shared)
            for f in range(len(free)):
                target[free[f]] += trial[f]
            for i in range(len(effect)):
                effect[i] += trial_effect[i]
            return
        t /= 2


@subroutine
def _conjugate_gradients(model: Model, penalties: Penalties, goal: float) -> _Face:
    """Solve H[free, free] move = -gradient, until the signs that it implies are more wrong than its values."""
    _, slope, curvature, effect, target, diagonal, working, _, _ = model
    l1, l2, positive = penalties
    n = len(effect)
    free = np.empty(len(working), np.int64)
    remainder = np.empty(len(working))
    count = 0
    for a in working:
        free[count] = a
        remainder[count] = -l2[a] * target[a] - (l1[a] if target[a] > 0 else -l1[a])
        count += target[a] != 0
    face = _Face(free[:count], np.empty(count), np.zeros(count), np.zeros(n, np.float32))
    direction = np.zeros(count)
    direction_effect = np.zeros(n, np.float32)
    weighted = np.empty(n, np.float32)
    for i in range(n):
        weighted[i] = slope[i] + curvature[i] * effect[i]
    product = _update_remainder(model, face.free, weighted, remainder, direction_effect)
    for f in range(count):
        face.gradient[f] = -remainder[f]
        direction[f] = remainder[f] / diagonal[free[f]]

    descent_effect = np.empty(n, np.float32)
    for _ in range(MAX_CONJUGATE_STEPS):
        along = 0.0
        for f in range(count):
            along += l2[free[f]] * direction[f] ** 2
        for i in range(n):
            along += curvature[i] * direction_effect[i] * direction_effect[i]
        if product <= goal:
            break
        shared = _coupled(model, direction_effect)
        along -= dot(shared, direction_effect)
        if not along > 0:
            break
        t = product / along
        overshoot = 0.0
        for f in range(count):
            a = free[f]
            face.move[f] += t * direction[f]
            remainder[f] -= t * l2[a] * direction[f]
            if (l1[a] > 0 or positive[a]) and (target[a] + face.move[f]) * target[a] < 0:
                overshoot += diagonal[a] * (target[a] + face.move[f]) ** 2
        for i in range(n):
            face.effect[i] += np.float32(t) * direction_effect[i]
            weighted[i] = np.float32(t) * curvature[i] * direction_effect[i]
        for i in range(len(shared)):
            weighted[i] -= t * shared[i]
        previous = product
        product = _update_remainder(model, face.free, weighted, remainder, descent_effect)
        if overshoot > product:
            break
        for f in range(count):
            direction[f] = remainder[f] / diagonal[free[f]] + product / previous * direction[f]
        for i in range(n):
            direction_effect[i] = descent_effect[i] + np.float32(product / previous) * direction_effect[i]
    return face


@subroutine
def _update_remainder(
    model: Model, free: np.ndarray, weighted: np.ndarray, remainder: np.ndarray, effect: np.ndarray
) -> float:
    """r -= X' weighted; then, for z = r / diagonal, leave X z in `effect` and return r'z. X has the `free` columns."""
    table, places = model.design
    diagonal = model.diagonal
    for i in range(len(effect)):
        effect[i] = 0
    product = 0.0
    gradients = np.empty(4)
    z = np.empty(4, np.float32)
    for first in range(0, len(free), 4):
        four = four_places(places, free, first)
        dot_four(table, four, weighted, gradients)
        for j in range(4):
            z[j] = 0
        for j in range(min(4, len(free) - first)):
            f = first + j
            remainder[f] -= gradients[j]
            z[j] = remainder[f] / diagonal[free[f]]
            product += remainder[f] * z[j]
        add_four(table, four, z, effect)
    return product
