"""One proximal Newton step on a working set: the minimum of a penalised quadratic model.

A sweep of coordinate descent decides which coefficients are zero, and conjugate gradients move the rest, which
coordinate descent alone does slowly when features are correlated. Shapes use m coefficients and n rows.
"""

from typing import NamedTuple

import numpy as np

from mvdask.glm.solvers.penalised import Penalties
from mvdask.linalg.kernels import kernel

LANES = 64  # rows are padded to a multiple of this, so that vectorised loops leave no remainder
MAX_CYCLES = 40
MAX_CONJUGATE_STEPS = 60
MAX_HALVINGS = 12


class Accuracy(NamedTuple):
    """When a quadratic model counts as solved: once a sweep gains this share of the first, or next to nothing."""

    forcing: float
    negligible: float  # a gain in the objective


class _Model(NamedTuple):
    design: np.ndarray  # (m, n) in float32, a row for each coefficient
    curvature: np.ndarray  # (n,) in float32
    residual: np.ndarray  # (n,) in float32, the model's slope on each row at `target`
    target: np.ndarray  # (m,), the coefficients after the step
    diagonal: np.ndarray  # (m,), of the Hessian; only for the working coefficients
    working: np.ndarray  # the coefficients that may move


@kernel
def newton_step(
    design: np.ndarray,
    derivatives: tuple[np.ndarray, np.ndarray],
    b: np.ndarray,
    penalties: Penalties,
    accuracy: Accuracy,
    result: tuple[np.ndarray, np.ndarray],
) -> float:
    """Fill `result` with the step s, (m,), and its effect on each row, (n,). Returns s'Hs, or NaN if it failed.

    `derivatives` holds the loss's slope and curvature on each row, at the coefficients `b`.
    """
    slope, curvature = derivatives
    step, effect = result
    model = _model_at(design, slope, curvature, b, penalties)
    goal = 0.0
    gain = np.nan
    for cycle in range(MAX_CYCLES):
        change = _sweep(model, penalties)
        if not cycle:
            goal = max(accuracy.forcing * change, 6e-3 * accuracy.negligible)
        elif change <= goal:
            gain = 0.0
            break
        _conjugate_step(model, penalties, goal / 2)

    single = np.zeros(len(effect), np.float32)
    for a in range(len(b)):
        step[a] = model.target[a] - b[a]
        if step[a] != 0:
            _add(design, a, np.float32(step[a]), single)
            gain += penalties.l2[a] * step[a] ** 2
    for i in range(len(effect)):
        effect[i] = single[i]
        gain += curvature[i] * effect[i] ** 2
    return gain


@kernel
def _model_at(
    design: np.ndarray, slope: np.ndarray, curvature: np.ndarray, b: np.ndarray, penalties: Penalties
) -> _Model:
    """The model at `b`. A coefficient works if it is not zero, or if it violates its KKT condition there."""
    l1, l2, positive = penalties
    m, n = design.shape
    residual = np.empty(n, np.float32)
    weight = np.empty(n, np.float32)
    for i in range(n):
        residual[i] = slope[i]
        weight[i] = curvature[i]
    target = np.empty(m)
    diagonal = np.empty(m)
    working = np.empty(m, np.int64)
    size = 0
    for a in range(m):
        target[a] = b[a]
        if b[a] == 0:
            gradient = _dot(design, a, residual)
            if not (-gradient if positive[a] else abs(gradient)) > l1[a]:
                continue
        square = np.float32(0)
        for i in range(n):
            square += weight[i] * design[a, i] * design[a, i]
        diagonal[a] = square + l2[a] + 1e-200
        working[size] = a
        size += 1
    return _Model(design, weight, residual, target, diagonal, working[:size])


@kernel
def _sweep(model: _Model, penalties: Penalties) -> float:
    """Minimise over each coefficient in turn, by soft thresholding. Returns about twice the objective's fall."""
    design, curvature, residual, target, diagonal, working = model
    l1, l2, positive = penalties
    change = 0.0
    for a in working:
        partial = (diagonal[a] - l2[a]) * target[a] - _dot(design, a, residual)
        shrunk = max(partial - l1[a], 0.0) if partial > 0 or positive[a] else min(partial + l1[a], 0.0)
        best = shrunk / diagonal[a]
        if best != target[a]:
            move = np.float32(best - target[a])
            for i in range(len(residual)):
                residual[i] += move * curvature[i] * design[a, i]
            change += diagonal[a] * (best - target[a]) ** 2
            target[a] = best
    return change


@kernel
def _conjugate_step(model: _Model, penalties: Penalties, goal: float) -> None:
    """Minimise over the non-zero coefficients as if their signs were fixed, then stop at zero those that cross it."""
    design, _, residual, target, _, working = model
    l1, l2, positive = penalties
    free = np.empty(len(working), np.int64)
    gradient = np.empty(len(working))
    count = 0
    for a in working:
        if target[a] != 0:
            free[count] = a
            gradient[count] = _dot(design, a, residual) + l2[a] * target[a] + (l1[a] if target[a] > 0 else -l1[a])
            count += 1
    free = free[:count]
    weighted_effect = np.empty(len(residual), np.float32)
    move = _conjugate_gradients(model, penalties, free, gradient, goal)

    trial = np.empty(count)
    t = 1.0
    for _ in range(MAX_HALVINGS):
        linear_change = 0.0
        for f in range(count):
            a = free[f]
            crosses = (l1[a] > 0 or positive[a]) and (target[a] + t * move[f]) * target[a] < 0
            trial[f] = -target[a] if crosses else t * move[f]
            linear_change += gradient[f] * trial[f]
        if linear_change + _curvature_along(model, l2, free, trial, weighted_effect) / 2 <= 0:
            for f in range(count):
                target[free[f]] += trial[f]
            for i in range(len(residual)):
                residual[i] += weighted_effect[i]
            return
        t /= 2


@kernel
def _conjugate_gradients(
    model: _Model, penalties: Penalties, free: np.ndarray, gradient: np.ndarray, goal: float
) -> np.ndarray:
    """Solve H[free, free] move = -gradient, until the signs that it implies are more wrong than its values."""
    design, _, residual, target, diagonal, _ = model
    l1, l2, positive = penalties
    count = len(free)
    weighted_effect = np.empty(len(residual), np.float32)
    move = np.empty(count)
    remainder = np.empty(count)
    direction = np.empty(count)
    hessian_product = np.empty(count)
    product = 0.0
    for f in range(count):
        move[f] = 0.0
        remainder[f] = -gradient[f]
        direction[f] = remainder[f] / diagonal[free[f]]
        product += remainder[f] * direction[f]
    for _ in range(MAX_CONJUGATE_STEPS):
        if product <= goal:
            break
        curvature = _curvature_along(model, l2, free, direction, weighted_effect)
        if not curvature > 0:
            break
        for f in range(count):
            hessian_product[f] = _dot(design, free[f], weighted_effect) + l2[free[f]] * direction[f]
        t = product / curvature
        previous = product
        product = 0.0
        overshoot = 0.0
        for f in range(count):
            a = free[f]
            move[f] += t * direction[f]
            remainder[f] -= t * hessian_product[f]
            product += remainder[f] ** 2 / diagonal[a]
            if (l1[a] > 0 or positive[a]) and (target[a] + move[f]) * target[a] < 0:
                overshoot += diagonal[a] * (target[a] + move[f]) ** 2
        if overshoot > product:
            break
        for f in range(count):
            direction[f] = remainder[f] / diagonal[free[f]] + product / previous * direction[f]
    return move


@kernel
def _curvature_along(
    model: _Model, l2: np.ndarray, free: np.ndarray, direction: np.ndarray, weighted_effect: np.ndarray
) -> float:
    """d'Hd, for a direction in the `free` coefficients. Leaves W X d in `weighted_effect`, (n,)."""
    design = model.design
    weight = model.curvature
    for i in range(len(weighted_effect)):
        weighted_effect[i] = 0
    curvature = 0.0
    for f in range(len(free)):
        _add(design, free[f], np.float32(direction[f]), weighted_effect)
        curvature += l2[free[f]] * direction[f] ** 2
    for i in range(len(weighted_effect)):
        curvature += weight[i] * weighted_effect[i] * weighted_effect[i]
        weighted_effect[i] *= weight[i]
    return curvature


# These two index the design in place, since taking a row of it costs as much as the arithmetic.
@kernel
def _dot(design: np.ndarray, a: int, vector: np.ndarray) -> float:
    """design[a] @ vector, in float32."""
    result = np.float32(0)
    for i in range(len(vector)):
        result += design[a, i] * vector[i]
    return np.float64(result)


@kernel
def _add(design: np.ndarray, a: int, multiple: np.float32, vector: np.ndarray) -> None:
    """vector += multiple * design[a]"""
    for i in range(len(vector)):
        vector[i] += multiple * design[a, i]
