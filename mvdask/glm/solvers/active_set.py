"""The exact minimum of a small quadratic with an L1 penalty and sign constraints."""

import numpy as np

from mvdask.glm.solvers.penalised import Penalties
from mvdask.linalg.kernels import dot, subroutine


@subroutine
def solve_quadratic(
    hessian: np.ndarray,
    gradient: np.ndarray,
    b: np.ndarray,
    penalties: Penalties,
    working: np.ndarray,
    step: np.ndarray,
    least_gain: float,
) -> float:
    """Minimise g's + s'Hs / 2 + sum(l1 |b + s|) over the working set. Fills in `step`, and returns s'Hs.

    Shapes: `hessian` (size, size), its lower triangle; `working` (size,), places in the others, which are (width,).
    """
    l1 = penalties.l1
    positive = penalties.positive
    size = len(working)
    sign = np.empty(size)  # 0 while a coefficient is fixed at zero
    slope = np.empty(size)
    move = np.empty(size)
    free = np.empty(size, np.int64)
    factor = np.empty((size, size))
    for a in range(size):
        w = working[a]
        slope[a] = gradient[w]
        is_smooth = l1[w] == 0 and not positive[w]
        sign[a] = 1.0 if is_smooth else np.sign(b[w])
    for _ in range(20 * size):
        count = 0
        for a in range(size):
            if sign[a] != 0:
                free[count] = a
                move[count] = -slope[a] - sign[a] * l1[working[a]]
                count += 1
        _cholesky_solve(hessian, free[:count], factor, move)

        # Go as far as the first coefficient that reaches zero, and fix it there.
        t = 1.0
        blocker = -1
        for f in range(count):
            w = working[free[f]]
            if (l1[w] > 0 or positive[w]) and sign[free[f]] * (b[w] + step[w] + t * move[f]) < 0:
                t = -(b[w] + step[w]) / move[f]
                blocker = free[f]
        for f in range(count):
            step[working[free[f]]] += t * move[f]
            for a in range(size):
                slope[a] += t * move[f] * hessian[max(a, free[f]), min(a, free[f])]
        if blocker >= 0:
            sign[blocker] = 0.0
            step[working[blocker]] = -b[working[blocker]]
            continue

        # Otherwise free the zero coefficient that would gain the most.
        best = least_gain * hessian[0, 0]
        entrant = -1
        for a in range(size):
            excess = (-slope[a] if positive[working[a]] else abs(slope[a])) - l1[working[a]] * (1 + 1e-9)
            if sign[a] == 0 and excess > 0 and excess**2 / hessian[a, a] > best:
                best = excess**2 / hessian[a, a]
                entrant = a
        if entrant < 0:
            break
        sign[entrant] = 1.0 if slope[entrant] < 0 else -1.0
    gain = 0.0
    for a in range(size):
        gain += step[working[a]] * (slope[a] - gradient[working[a]])
    return gain


@subroutine
def _cholesky_solve(hessian: np.ndarray, free: np.ndarray, factor: np.ndarray, x: np.ndarray) -> None:
    """Overwrite the start of x with H[free, free]^-1 x. `factor` is room of the Hessian's shape."""
    for a in range(len(free)):
        for c in range(a):
            factor[a, c] = (hessian[free[a], free[c]] - dot(factor[a, :c], factor[c, :c])) / factor[c, c]
        diagonal = hessian[free[a], free[a]]
        factor[a, a] = np.sqrt(max(diagonal - dot(factor[a, :a], factor[a, :a]), 1e-13 * diagonal))
        x[a] = (x[a] - dot(factor[a, :a], x[:a])) / factor[a, a]
    for a in range(len(free) - 1, -1, -1):
        x[a] /= factor[a, a]
        for c in range(a):
            x[c] -= factor[a, c] * x[a]
