"""How every compiled loop is built, and the arithmetic that most of them need."""

import numpy as np
from numba import njit, types
from numba.extending import intrinsic, register_jitable

# Sums may be reordered to vectorise, but NaN must survive to be caught.
FASTMATH = {"reassoc", "contract", "nsz", "arcp"}


def _can_cache() -> bool:
    """Whether Numba finds a writable folder for its cache. A read-only install with no home has none."""
    try:
        njit(cache=True)(_can_cache)
    except RuntimeError:
        return False
    return True


CAN_CACHE = _can_cache()
kernel = njit(nogil=True, cache=CAN_CACHE, error_model="numpy", fastmath=FASTMATH)
# For what only compiled code calls. It gets no entry from Python, which takes as long to compile as a small kernel.
subroutine = register_jitable(cache=CAN_CACHE, error_model="numpy", fastmath=FASTMATH)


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


@intrinsic
def _from_bits(context, bits):  # type: ignore[no-untyped-def]
    def emit(context, builder, signature, args):  # type: ignore[no-untyped-def]
        return builder.bitcast(args[0], context.get_value_type(types.float64))

    return types.float64(types.int64), emit


@intrinsic
def _to_bits(context, number):  # type: ignore[no-untyped-def]
    def emit(context, builder, signature, args):  # type: ignore[no-untyped-def]
        return builder.bitcast(args[0], context.get_value_type(types.int64))

    return types.int64(types.float64), emit


@kernel
def exp(x: float) -> float:
    """exp(x) to 1e-14 for |x| < 700, as 2**k times a series. Unlike the C library's, it vectorises."""
    k = np.floor(x * 1.4426950408889634 + 0.5)
    r = x - k * 0.6931471805599453
    tail = 1 / 720 + r * (1 / 5040 + r * (1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800)))))
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * tail)))))
    return series * _from_bits((np.int64(k) + 1023) << 52)  # type: ignore[call-arg]


@kernel
def log1p(x: float) -> float:
    """log(1 + x) to 1e-14 for x from 0 to 1, as twice the series of artanh(x / (2 + x)). It vectorises."""
    s = x / (2 + x)
    q = s * s
    far = 1 / 17 + q * (1 / 19 + q * (1 / 21 + q * (1 / 23 + q * (1 / 25 + q / 27))))
    near = 1 / 7 + q * (1 / 9 + q * (1 / 11 + q * (1 / 13 + q * (1 / 15 + q * far))))
    return 2 * s * (1 + q * (1 / 3 + q * (1 / 5 + q * near)))


@kernel
def log(x: float) -> float:
    """log(x) from the exponent and the fraction of a positive number. It vectorises, and is finite at 0."""
    bits: int = _to_bits(x)  # type: ignore[call-arg]
    fraction = _from_bits((bits & (2**52 - 1)) | (1023 << 52))  # type: ignore[call-arg]
    return ((bits >> 52) - 1023) * 0.6931471805599453 + log1p(fraction - 1)


def read_only(array: np.ndarray) -> np.ndarray:
    """Numba compiles anew for the read-only arrays that stores and clusters deliver, so make all of them so."""
    view = array.view()
    view.flags.writeable = False
    return view
