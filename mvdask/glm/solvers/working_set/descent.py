"""One stretch of one elastic-net path, on a working set of features held in memory.

It minimises mean(loss) + sum(l1 * |b|) + sum(l2 * b^2) / 2 by proximal Newton. In each quadratic model, a sweep of
coordinate descent decides which coefficients are zero and conjugate gradients move the rest, which coordinate descent
alone does slowly when features are correlated. `design` has one float32 row for each coefficient. Steps are found in
float32 and added up in float64, so each corrects the rounding of the last.
"""

import numpy as np

from mvdask.glm.families import HELD_OUT, derivatives, total_loss
from mvdask.glm.solvers.newton import LEAST_CURVATURE, combine, step_length
from mvdask.linalg.kernels import kernel, total

LANES = 64  # rows are padded to a multiple of this, so that vectorised loops leave no remainder
MAX_STEPS = 50
MAX_CYCLES = 40
MAX_CONJUGATE_STEPS = 60
FORCING = 2e-2  # the share of its squared gradient that may remain when a quadratic model counts as solved


@kernel
def walk(
    code: int, design: np.ndarray, y: np.ndarray, role: np.ndarray, scale: float, weights: np.ndarray,
    positive: np.ndarray, l1_ratio: float, lambdas: np.ndarray, tolerance: float,
    path: np.ndarray, slopes: np.ndarray, losses: np.ndarray,
) -> int:  # fmt: skip
    """Given row 0 of `path`, solve each later lambda into its row. Returns the first row that did not converge."""
    m, n = design.shape
    eta, moved, slope, curvature = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    l1, l2, step = np.empty(m), np.empty(m), np.empty(m)
    for k in range(1, len(lambdas)):
        b, reach = path[k], 0.0
        if k > 1:
            reach = min(np.log(lambdas[k - 1] / lambdas[k]) / np.log(lambdas[k - 2] / lambdas[k - 1]), 1.0)
        for a in range(m):
            l1[a], l2[a] = lambdas[k] * weights[a] * l1_ratio, lambdas[k] * weights[a] * (1 - l1_ratio)
            guess = path[k - 1, a] + reach * (path[k - 1, a] - path[max(k - 2, 0), a])
            b[a] = guess if guess * path[k - 1, a] > 0 else 0.0
        combine(design, b, eta)
        converged = False
        for _ in range(MAX_STEPS):
            derivatives(code, eta, y, role, scale, slope, curvature)
            enough = tolerance * max(total(curvature), LEAST_CURVATURE)
            gain = newton_step(design, slope, curvature, b, l1, l2, positive, FORCING, enough, step, moved)
            t = step_length(code, y, role, scale, eta, moved, b, step, l1, l2)
            if not t * gain >= 0:
                break
            for a in range(m):
                b[a] += t * step[a]
            for i in range(n):
                eta[i] += t * moved[i]
            if gain <= enough:
                converged = True
                break
        if not converged:
            return k
        derivatives(code, eta, y, role, scale, slopes[k], curvature)
        losses[k] = total_loss(code, eta, y, role, HELD_OUT)
    return len(lambdas)


@kernel
def newton_step(
    design: np.ndarray, slope: np.ndarray, curvature: np.ndarray, b: np.ndarray, l1: np.ndarray, l2: np.ndarray,
    positive: np.ndarray, forcing: float, enough: float, step: np.ndarray, moved: np.ndarray,
) -> float:  # fmt: skip
    """Fill in the step s and its effect on each row. Returns s'Hs, or NaN if the model is too ill-conditioned."""
    m, n = design.shape
    residual, weight, image = np.empty(n, np.float32), np.empty(n, np.float32), np.empty(n, np.float32)
    for i in range(n):
        residual[i], weight[i] = slope[i], curvature[i]
    working, diagonal, target, size = np.empty(m, np.int64), np.empty(m), np.empty(m), 0
    for a in range(m):
        target[a] = b[a]
        if b[a] == 0:
            pull = -_dot(design, a, residual)
            if not (pull if positive[a] else abs(pull)) > l1[a]:
                continue
        square = np.float32(0)
        for i in range(n):
            square += weight[i] * design[a, i] * design[a, i]
        working[size], diagonal[a] = a, square + l2[a] + 1e-200
        size += 1

    goal, gain = 0.0, np.nan
    for cycle in range(MAX_CYCLES):
        change = _sweep(design, weight, residual, target, l1, l2, positive, diagonal, working, size)
        goal = goal if cycle else max(forcing * change, 0.3 * FORCING * enough)
        if cycle and change <= goal:
            gain = 0.0
            break
        _conjugate_step(design, weight, residual, target, l1, l2, positive, diagonal, working, size, goal / 2)

    _clear(image)
    for a in range(m):
        step[a] = target[a] - b[a]
        if step[a] != 0:
            _add(design, a, np.float32(step[a]), image)
            gain += l2[a] * step[a] ** 2
    for i in range(n):
        moved[i] = image[i]
        gain += curvature[i] * moved[i] ** 2
    return gain


@kernel
def _sweep(
    design: np.ndarray, weight: np.ndarray, residual: np.ndarray, target: np.ndarray, l1: np.ndarray, l2: np.ndarray,
    positive: np.ndarray, diagonal: np.ndarray, working: np.ndarray, size: int,
) -> float:  # fmt: skip
    """Minimise over each coefficient in turn. `residual` is the model's slope on each row, and is kept current."""
    change = 0.0
    for place in range(size):
        a = working[place]
        pull = (diagonal[a] - l2[a]) * target[a] - _dot(design, a, residual)
        best = (max(pull - l1[a], 0.0) if pull > 0 or positive[a] else min(pull + l1[a], 0.0)) / diagonal[a]
        if best != target[a]:
            move = np.float32(best - target[a])
            for i in range(len(residual)):
                residual[i] += move * weight[i] * design[a, i]
            change += diagonal[a] * (best - target[a]) ** 2
            target[a] = best
    return change


@kernel
def _conjugate_step(
    design: np.ndarray, weight: np.ndarray, residual: np.ndarray, target: np.ndarray, l1: np.ndarray, l2: np.ndarray,
    positive: np.ndarray, diagonal: np.ndarray, working: np.ndarray, size: int, goal: float,
) -> None:  # fmt: skip
    """Minimise over the non-zero coefficients as if their signs were fixed, then stop at zero those that cross it."""
    n, count, product = len(residual), 0, 0.0
    free, image = np.empty(size, np.int64), np.empty(n, np.float32)
    gradient, remainder, direction = np.empty(size), np.empty(size), np.empty(size)
    bent, move = np.empty(size), np.empty(size)
    for place in range(size):
        a = working[place]
        if target[a] != 0:
            slope = _dot(design, a, residual) + l2[a] * target[a] + (l1[a] if target[a] > 0 else -l1[a])
            free[count], gradient[count], remainder[count] = a, slope, -slope
            direction[count], move[count] = -slope / diagonal[a], 0.0
            product += slope**2 / diagonal[a]
            count += 1
    for _ in range(MAX_CONJUGATE_STEPS):
        if product <= goal:
            break
        bend = _bend(design, weight, l2, free, count, direction, image)
        if not bend > 0:
            break
        t, previous, product, overshoot, length = product / bend, product, 0.0, 0.0, 0.0
        for f in range(count):
            a = free[f]
            bent[f] = _dot(design, a, image) + l2[a] * direction[f]
        for f in range(count):
            a = free[f]
            move[f] += t * direction[f]
            remainder[f] -= t * bent[f]
            product += remainder[f] ** 2 / diagonal[a]
            length += diagonal[a] * move[f] ** 2
            if (l1[a] > 0 or positive[a]) and (target[a] + move[f]) * target[a] < 0:
                overshoot += diagonal[a] * (target[a] + move[f]) ** 2
        if overshoot > product:  # the signs are now more wrong than the values
            break
        for f in range(count):
            direction[f] = remainder[f] / diagonal[free[f]] + product / previous * direction[f]

    t = 1.0
    for _ in range(12):
        descent = 0.0
        for f in range(count):
            a = free[f]
            crosses = (l1[a] > 0 or positive[a]) and (target[a] + t * move[f]) * target[a] < 0
            direction[f] = -target[a] if crosses else t * move[f]
            descent += gradient[f] * direction[f]
        if descent + _bend(design, weight, l2, free, count, direction, image) / 2 <= 0:
            for f in range(count):
                target[free[f]] += direction[f]
            for i in range(n):
                residual[i] += image[i]
            return
        t /= 2


@kernel
def _bend(
    design: np.ndarray, weight: np.ndarray, l2: np.ndarray, free: np.ndarray, count: int, direction: np.ndarray,
    image: np.ndarray,
) -> float:  # fmt: skip
    """d'Hd, leaving W X d in `image`."""
    _clear(image)
    bend = 0.0
    for f in range(count):
        _add(design, free[f], np.float32(direction[f]), image)
        bend += l2[free[f]] * direction[f] ** 2
    for i in range(len(image)):
        bend += weight[i] * image[i] * image[i]
        image[i] *= weight[i]
    return bend


# These index the design in place, since taking a row of it costs as much as the arithmetic.
@kernel
def _dot(design: np.ndarray, a: int, vector: np.ndarray) -> float:
    result = np.float32(0)
    for i in range(len(vector)):
        result += design[a, i] * vector[i]
    return np.float64(result)


@kernel
def _add(design: np.ndarray, a: int, multiple: np.float32, vector: np.ndarray) -> None:
    for i in range(len(vector)):
        vector[i] += multiple * design[a, i]


@kernel
def _clear(vector: np.ndarray) -> None:
    for i in range(len(vector)):
        vector[i] = 0


@kernel
def strongest_pulls(gradients: np.ndarray, first: np.ndarray, positive: bool, scores: np.ndarray) -> None:
    """Row j of `scores` becomes each feature's strongest pull over rows first[j] to first[j + 1] of `gradients`."""
    for j in range(len(scores)):
        score = scores[j]
        _clear(score)
        for row in range(first[j], first[j + 1]):
            gradient = gradients[row]
            for i in range(len(score)):
                pull = -gradient[i] if positive else abs(gradient[i])
                score[i] = pull if pull > score[i] else score[i]
