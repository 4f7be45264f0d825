"""The machines at hand: the current ``distributed.Client``, or else this one's cores."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import psutil
from dask.system import CPU_COUNT

from mvdask.runtime.settings import current

T = TypeVar("T")
PROCESS_BYTES = 350 * 2**20  # what a worker holds before its first task: Python, Dask, Numba


def current_client() -> Any:
    """The user's client, or None. Inside a task it is always None."""
    distributed = sys.modules.get("distributed")  # no client can exist without it, and it is slow to import
    if distributed is None:
        return None
    from distributed.worker import thread_state

    if hasattr(thread_state, "execution_state"):
        return None
    try:
        return distributed.default_client()
    except ValueError:
        return None


def on_worker(function: Callable[..., T], *args: Any) -> T:
    """Call a function where the data can be seen."""
    client = current_client()
    return function(*args) if client is None else client.submit(function, *args, pure=False).result()


@dataclass(frozen=True)
class Resources:
    threads: int
    task_bytes: int  # what each thread may use for data
    one_machine: bool  # whether every worker sees the same temporary folder

    @property
    def total_bytes(self) -> int:
        return self.threads * self.task_bytes


def resources() -> Resources:
    client, chosen = current_client(), current()
    if client is None:
        threads = chosen.workers or CPU_COUNT
        return Resources(threads, chosen.memory or int(0.7 * _machine_bytes()) // threads, True)
    on_worker(int)  # waits for a first worker, and makes an adaptive cluster start one
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    share = min(usable_bytes(w["memory_limit"] or _machine_bytes()) // w["nthreads"] for w in workers)
    local = all(w["host"] in ("127.0.0.1", "::1") or w["type"] == "inproc" for w in workers)
    return Resources(sum(w["nthreads"] for w in workers), min(share, chosen.memory or share), local)


def usable_bytes(worker_limit: int) -> int:
    """What tasks may use: a Dask worker pauses at 80% of its limit."""
    return max(int(0.8 * worker_limit) - PROCESS_BYTES, worker_limit // 10)


def _machine_bytes() -> int:
    """This machine's memory, or its container's or batch job's limit if that is lower."""
    total = psutil.virtual_memory().total
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        try:
            with open(path) as file:
                return min(total, int(file.read()))
        except (OSError, ValueError):
            continue
    return total
