"""Products of a large matrix with a few vectors. BLAS first copies the matrix, which then takes most of its time."""

import numpy as np

from mvdask.linalg.kernels import kernel, read_only, subroutine

MOST_VECTORS = 40
RUN = 2048  # of columns, so that four rows of the matrix stay in the first-level cache


def times_transposed(block: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """block @ matrix', for a `block` of shape (k, n) and a `matrix` of shape (m, n)."""
    is_single = block.dtype == matrix.dtype == np.float32
    if not (is_single and 1 < len(block) <= MOST_VECTORS and matrix.flags.c_contiguous):
        return block @ matrix.T
    product = np.zeros((len(block), len(matrix)), np.float32)
    _add_products(read_only(np.ascontiguousarray(block)), read_only(matrix), product)
    return product


@kernel
def _add_products(block: np.ndarray, matrix: np.ndarray, product: np.ndarray) -> None:
    """Twelve sums at a time, of four rows by three vectors, fill the registers. The last stands in for any lacking."""
    k, n = block.shape
    m = len(matrix)
    sums = np.empty((3, 4), np.float32)
    for top in range(0, m, 4):
        rows = (top, min(top + 1, m - 1), min(top + 2, m - 1), min(top + 3, m - 1))
        for left in range(0, n, RUN):
            for first in range(0, k, 3):
                vectors = (first, min(first + 1, k - 1), min(first + 2, k - 1))
                _twelve_sums(block, vectors, matrix, rows, (np.uint64(left), np.uint64(min(left + RUN, n))), sums)
                for a in range(min(3, k - first)):
                    for i in range(min(4, m - top)):
                        product[first + a, top + i] += sums[a, i]


@subroutine
def _twelve_sums(
    block: np.ndarray,
    vectors: tuple[int, int, int],
    matrix: np.ndarray,
    rows: tuple[int, int, int, int],
    run: tuple[np.uint64, np.uint64],
    sums: np.ndarray,
) -> None:
    """sums = block[vectors, run] @ matrix[rows, run]'"""
    u, v, w = vectors
    a, b, c, d = rows
    ua = ub = uc = ud = va = vb = vc = vd = wa = wb = wc = wd = np.float32(0)
    for j in range(run[0], run[1]):
        ua += block[u, j] * matrix[a, j]
        ub += block[u, j] * matrix[b, j]
        uc += block[u, j] * matrix[c, j]
        ud += block[u, j] * matrix[d, j]
        va += block[v, j] * matrix[a, j]
        vb += block[v, j] * matrix[b, j]
        vc += block[v, j] * matrix[c, j]
        vd += block[v, j] * matrix[d, j]
        wa += block[w, j] * matrix[a, j]
        wb += block[w, j] * matrix[b, j]
        wc += block[w, j] * matrix[c, j]
        wd += block[w, j] * matrix[d, j]
    for place, value in enumerate((ua, ub, uc, ud, va, vb, vc, vd, wa, wb, wc, wd)):
        sums[place // 4, place % 4] = value
