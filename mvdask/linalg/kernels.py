"""How every compiled loop is built, and the two reductions that most of them need."""

import numpy as np
from numba import njit

# Sums may be reordered to vectorise, but NaN must survive to be caught.
kernel = njit(nogil=True, cache=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp"})


@kernel
def dot(a: np.ndarray, b: np.ndarray) -> float:
    """The inner product of two vectors, summed in float64. Only the first `len(a)` entries of `b` count."""
    result = 0.0
    for i in range(len(a)):
        result += a[i] * b[i]
    return result


@kernel
def total(a: np.ndarray) -> float:
    """The sum of a vector, in float64."""
    result = 0.0
    for i in range(len(a)):
        result += a[i]
    return result


def read_only(array: np.ndarray) -> np.ndarray:
    """Numba compiles anew for the read-only arrays that stores and clusters deliver, so make all of them so."""
    view = array.view()
    view.flags.writeable = False
    return view
