"""How tasks share the cores of their process: one BLAS thread each, and one pool for the few that are long."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController

from mvdask.runtime.settings import current

Item = TypeVar("Item")
T = TypeVar("T")


def map_on_cores(function: Callable[[Item], T], items: Sequence[Item]) -> Iterator[T]:
    """The results in order. All tasks of a process share one pool, so together they use no more threads than it has."""
    threads = _threads_here()
    return map(function, items) if threads == 1 or len(items) == 1 else _pool(threads).map(function, items)


def _threads_here() -> int:
    if "distributed" in sys.modules:  # it is slow to import, and a worker has it already
        from distributed import get_worker

        try:
            return int(get_worker().state.nthreads)
        except ValueError:
            pass
    return current().workers or CPU_COUNT


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "mvdask-cores")


@functools.cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (its own BLAS must be loaded to be limited)

    return ThreadpoolController()


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Tasks already fill the cores; threads within them would only compete."""
    with _blas().limit(limits=1, user_api="blas"):
        yield
