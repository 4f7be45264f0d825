"""Let a few long tasks use all the cores of the process that they run in."""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from dask.system import CPU_COUNT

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
