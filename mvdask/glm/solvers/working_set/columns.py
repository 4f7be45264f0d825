"""Products with the columns of a working set, four at a time.

Four columns share each load and store of a vector, and keep more reads from memory in flight. That is up to twice as
fast as one at a time. The table is indexed in place, since taking a row of it costs as much as the arithmetic.
Sums are in float32. Shapes use m coefficients and n rows.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from mvdask.linalg.kernels import FASTMATH, subroutine

inlined = njit(inline="always", error_model="numpy", fastmath=FASTMATH)
Four = tuple[int, int, int, int]  # rows of a table


class Design(NamedTuple):
    """Some columns of a table that many fits share."""

    table: np.ndarray  # (columns, n) in float32
    places: np.ndarray  # (m,), each coefficient's row of the table


@inlined
def four_places(places: np.ndarray, chosen: np.ndarray, first: int) -> Four:
    """Of the `chosen` coefficients from `first` on. The last of them stands in for any that are lacking."""
    last = len(chosen) - 1
    return (
        places[chosen[first]],
        places[chosen[min(first + 1, last)]],
        places[chosen[min(first + 2, last)]],
        places[chosen[min(first + 3, last)]],
    )


@inlined
def dot_four(table: np.ndarray, four: Four, vector: np.ndarray, products: np.ndarray) -> None:
    """products = table[four] @ vector"""
    a, b, c, d = four
    ga = gb = gc = gd = np.float32(0)
    for i in range(len(vector)):
        ga += table[a, i] * vector[i]
        gb += table[b, i] * vector[i]
        gc += table[c, i] * vector[i]
        gd += table[d, i] * vector[i]
    for j, product in enumerate((ga, gb, gc, gd)):
        products[j] = product


@inlined
def add_four(table: np.ndarray, four: Four, multiples: np.ndarray, vector: np.ndarray) -> None:
    """vector += multiples @ table[four]"""
    a, b, c, d = four
    ma = multiples[0]
    mb = multiples[1]
    mc = multiples[2]
    md = multiples[3]
    for i in range(len(vector)):
        vector[i] += ma * table[a, i] + mb * table[b, i] + mc * table[c, i] + md * table[d, i]


@subroutine
def add_one(table: np.ndarray, place: int, multiple: np.float32, vector: np.ndarray) -> None:
    """vector += multiple * table[place]"""
    for i in range(len(vector)):
        vector[i] += multiple * table[place, i]


@inlined
def local_model(
    table: np.ndarray,
    four: Four,
    rows: tuple[np.ndarray, np.ndarray, np.ndarray],
    gradients: np.ndarray,
    hessian: np.ndarray,
) -> None:
    """Fill in a quadratic model's `gradients`, (4,), and the lower triangle of its `hessian`, (4, 4).

    `rows` holds the model's slope and curvature on each row, and how far each row has moved since.
    """
    a, b, c, d = four
    slope, curvature, effect = rows
    ga = gb = gc = gd = np.float32(0)
    aa = ba = bb = ca = cb = cc = da = db = dc = dd = np.float32(0)
    for i in range(len(effect)):
        residual = slope[i] + curvature[i] * effect[i]
        xa = table[a, i]
        xb = table[b, i]
        xc = table[c, i]
        xd = table[d, i]
        ga += xa * residual
        gb += xb * residual
        gc += xc * residual
        gd += xd * residual
        wa = curvature[i] * xa
        wb = curvature[i] * xb
        wc = curvature[i] * xc
        aa += xa * wa
        ba += xb * wa
        bb += xb * wb
        ca += xc * wa
        cb += xc * wb
        cc += xc * wc
        da += xd * wa
        db += xd * wb
        dc += xd * wc
        dd += xd * curvature[i] * xd
    for j, gradient in enumerate((ga, gb, gc, gd)):
        gradients[j] = gradient
    hessian[0, 0] = aa
    hessian[1, 0] = ba
    hessian[1, 1] = bb
    hessian[2, 0] = ca
    hessian[2, 1] = cb
    hessian[2, 2] = cc
    hessian[3, 0] = da
    hessian[3, 1] = db
    hessian[3, 2] = dc
    hessian[3, 3] = dd


@subroutine
def zero_gradients(design: Design, b: np.ndarray, slopes: np.ndarray, gradients: np.ndarray) -> None:
    """Fill in `gradients`, (k, m), for `slopes`, (k, n), wherever `b`, (k, m), is zero. Each column is read once."""
    table, places = design
    k, m = b.shape
    chosen = np.empty(m, np.int64)
    count = 0
    for a in range(m):
        zeros = 0
        for row in range(k):
            zeros += b[row, a] == 0
        chosen[count] = a
        count += zeros > 0
    chosen = chosen[:count]
    products = np.empty(4)
    for first in range(0, count, 4):
        four = four_places(places, chosen, first)
        for row in range(k):
            dot_four(table, four, slopes[row], products)
            for j in range(min(4, count - first)):
                gradients[row, chosen[first + j]] = products[j]
