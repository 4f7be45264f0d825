"""The machines at hand: the current ``distributed.Client``, or else this one's cores."""

from __future__ import annotations

import contextlib
import pkgutil
import sys
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakKeyDictionary

import dask.config
from dask.system import CPU_COUNT

from mvdask import __version__
from mvdask.errors import InputError, MvdaskError, StoreError, is_s3_error, some
from mvdask.runtime import files
from mvdask.runtime.memory import Pool, memory_pool
from mvdask.runtime.settings import current
from mvdask.runtime.waiting import WorkerInfo, result_of

if TYPE_CHECKING:  # it is slow to import
    from distributed import Client

T = TypeVar("T")
PROCESS_BYTES = 350 * 2**20  # what a worker holds before its first task: Python, Dask, Numba
# Compiling every model's kernels takes a worker to 450 MiB, and Dask stops giving it tasks at 80% of its limit.
LEAST_WORKER_BYTES = 700 * 10**6
MOST_EXPECTED_WORKERS = 64  # of an autoscaler that has no limit


class SchedulerError(MvdaskError, ConnectionError):
    """The scheduler cannot be reached, or was lost. The same call may succeed later."""


@dataclass
class _Checked:
    """What is known of one client's workers, so that each is asked once."""

    pools: dict[str, Pool] = field(default_factory=dict)  # of those that run this version of mvdask
    sharing: set[tuple[str, str]] = field(default_factory=set)  # (folder, worker)
    loss_reported: bool = False


_checked: WeakKeyDictionary[Client, _Checked] = WeakKeyDictionary()
_acting: ContextVar[Client | None] = ContextVar("mvdask_acting_client", default=None)


@contextlib.contextmanager
def acting_as_client(client: Client) -> Iterator[None]:
    """Within the block, the running task computes its graphs through this client."""
    token = _acting.set(client)
    try:
        yield
    finally:
        _acting.reset(token)


def _check_not_cancelled() -> None:
    """Dask cannot stop a running task, so one that computes graphs must notice for itself that no one waits for it."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    if task is None or task.state == "cancelled":
        raise MvdaskError("The job was cancelled.")


def current_client() -> Client | None:
    """The user's client, or None. Inside a task it is None, unless the task is `acting_as_client`."""
    if _acting.get() is not None:
        _check_not_cancelled()
        return _acting.get()
    distributed = sys.modules.get("distributed")  # no client can exist without it, and it is slow to import
    if distributed is None:
        return None
    from distributed.worker import thread_state

    if hasattr(thread_state, "execution_state"):
        return None
    try:
        client = distributed.default_client()
    except ValueError:
        if _unreported_losses():  # a client that closed itself must not give way to this machine in silence
            raise _lost() from None
        return None
    if client.status != "running":  # it would queue our calls in silence while it tries to reconnect
        raise _lost()
    return client


def _unreported_losses() -> list[_Checked]:
    return [
        known for client, known in list(_checked.items()) if client.scheduler_comm is None and not known.loss_reported
    ]


def _lost() -> SchedulerError:
    for known in _unreported_losses():
        known.loss_reported = True
    return SchedulerError(
        "The connection to the Dask scheduler was lost. Connect again and repeat the call: "
        "with a checkpoint folder, it resumes."
    )


@contextlib.contextmanager
def scheduler_watched(client: Client) -> Iterator[None]:
    """Explain the errors that follow when the scheduler goes away within the block."""
    try:
        yield
    except (CancelledError, OSError, RuntimeError) as error:
        if client.status != "running" or getattr(error, "reason", None) == "scheduler-connection-lost":
            raise _lost() from None
        raise


def on_worker(function: Callable[..., T], *args: object) -> T:
    """Call a function where the data can be seen."""
    client = current_client()
    if client is None:
        return function(*args)
    with scheduler_watched(client), _access_explained(args):
        if client not in _checked:
            _workers(client)
        return result_of(client, client.submit(function, *args, pure=False))


@contextlib.contextmanager
def _access_explained(args: tuple[object, ...]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not isinstance(error, PermissionError) and not is_s3_error(error):
            raise
        path = args[0] if args and isinstance(args[0], str) else "the data"
        raise StoreError(
            f"The workers have no access to {path}: {error}. They use their own mounts, permissions and "
            "credentials, not those of this session."
        ) from None


def _workers(client: Client) -> dict[str, WorkerInfo]:
    """At least one worker, by address. Newcomers are checked first."""
    while True:
        workers = client.scheduler_info(n_workers=-1).get("workers", {})
        checked = _checked.get(client) or _Checked()
        newcomers = [address for address in workers if address not in checked.pools]
        if newcomers:
            for address in newcomers:
                check_worker_memory(workers[address]["memory_limit"])
            _check_versions(client, newcomers)
            checked.pools |= client.run(memory_pool, workers=newcomers, on_error="ignore")
            _checked[client] = checked
        answering = {address: worker for address, worker in workers.items() if address in checked.pools}
        if answering:
            return answering
        result_of(client, client.submit(int, pure=False))  # a task in the queue makes an autoscaler start a worker


def check_worker_memory(limit: int | None) -> None:
    """Refuse a limit under which a worker would pause for ever, or be killed. Zero and None mean no limit."""
    if limit and limit < LEAST_WORKER_BYTES:
        raise InputError(
            f"A worker with {limit / 1e6:,.0f}MB of memory cannot run mvdask: each needs at least "
            f"{LEAST_WORKER_BYTES / 1e6:,.0f}MB, most of it for Python and its libraries. Raise --memory, or the "
            "cluster's memory_limit, or start fewer workers."
        )


def _check_versions(client: Client, workers: list[str]) -> None:
    ask = pkgutil.resolve_name, "mvdask:__version__"  # a call that can be unpickled without mvdask
    answers = client.run(*ask, workers=workers, on_error="return")
    found = {f"The worker {address}": answer for address, answer in answers.items()}
    try:
        found["The scheduler"] = client.run_on_scheduler(*ask)  # it unpickles graphs
    except ImportError as error:
        found["The scheduler"] = error
    for who, version in found.items():
        # Any other error is a worker that has just left.
        if isinstance(version, ImportError | AttributeError | str) and version != __version__:
            has = f"has mvdask {version}" if isinstance(version, str) else "does not have mvdask"
            raise MvdaskError(
                f"{who} {has}, but this session has {__version__}. "
                "Install the same version for the scheduler and every worker, and restart them."
            )


def check_shared(folder: str) -> None:
    """Refuse a folder in which a file that one worker writes is not seen by all."""
    client = current_client()
    if client is None:
        return
    with scheduler_watched(client):
        workers = list(_workers(client))
        sharing = _checked[client].sharing
        if sharing.issuperset((folder, address) for address in workers):
            return
        probe = f"{folder}/.{uuid.uuid4().hex}"
        on_worker(files.write_bytes, probe, b"")
        seen = client.run(_sees, probe, workers=workers, on_error="ignore")
        seeing = [address for address in seen if seen[address]]
        client.run(files.remove, probe, workers=seeing[:1], on_error="ignore")
    blind = [address for address in seen if not seen[address]]
    if blind:
        raise StoreError(
            f"The workers do not share {folder}: a file that one wrote there is not seen by {some(blind, 3)}. "
            "Keep checkpoints on a volume that all of them mount, or behind a URL that all of them can read."
        )
    sharing.update((folder, address) for address in seen)


def _sees(url: str) -> bool:
    with contextlib.suppress(Exception):  # each file system has its own errors for missing credentials
        return files.exists(url)
    return False


@dataclass(frozen=True)
class Resources:
    threads: int
    task_bytes: int  # what each thread may use for data
    one_machine: bool  # whether every worker sees the same temporary folder
    growth: int = 0  # further threads that an autoscaler may add
    is_cluster: bool = False  # whether every graph goes through a scheduler

    @property
    def most_threads(self) -> int:
        return self.threads + self.growth

    @property
    def total_bytes(self) -> int:
        return self.threads * self.task_bytes


def resources() -> Resources:
    client = current_client()
    chosen = current()
    if client is None:
        threads = chosen.workers or CPU_COUNT
        return Resources(threads, chosen.memory or int(0.7 * memory_pool().size) // threads, one_machine=True)
    with scheduler_watched(client):
        workers = _workers(client)
    pools = _checked[client].pools
    drawing = Counter(pools[address] for address in workers)

    def task_bytes(address: str) -> int:
        fair = pools[address].size // drawing[pools[address]]
        limit = min(workers[address]["memory_limit"] or fair, fair)
        return usable_bytes(limit) // workers[address]["nthreads"]

    share = min(map(task_bytes, workers))
    threads = sum(worker["nthreads"] for worker in workers.values())
    return Resources(
        threads=threads,
        task_bytes=min(share, chosen.memory or share),
        one_machine=all(_is_here(address, worker) for address, worker in workers.items()),
        growth=max(_most_threads(client, threads // len(workers)) - threads, 0),
        is_cluster=True,
    )


def _most_threads(client: Client, threads_per_worker: int) -> int:
    """What the cluster may grow to: as the settings or the environment say, or as its own autoscaler does; else 0."""
    stated = current().workers or dask.config.get("mvdask.most-threads", 0)
    if stated:
        return int(stated)
    most_workers = getattr(getattr(client.cluster, "_adaptive", None), "maximum", 0)
    return int(min(most_workers, MOST_EXPECTED_WORKERS)) * threads_per_worker


def _is_here(address: str, worker: WorkerInfo) -> bool:
    return worker["host"] in ("127.0.0.1", "::1") or address.startswith("inproc:")


def usable_bytes(worker_limit: int) -> int:
    """What tasks may use: a Dask worker pauses at 80% of its limit."""
    return max(int(0.8 * worker_limit) - PROCESS_BYTES, worker_limit // 10)
