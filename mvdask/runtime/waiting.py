"""Wait for a cluster's tasks, but not for ever where no worker can take them."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, TypeVar

import dask.config
from dask.utils import parse_timedelta

from mvdask.errors import MvdaskError

if TYPE_CHECKING:  # it is slow to import
    from distributed import Client, Future

T = TypeVar("T")
POLL_SECONDS = 2
WorkerInfo = dict[str, Any]  # as `Client.scheduler_info` gives it


def completed(client: Client, futures: list[Future]) -> Generator[Future, None, None]:
    """Each future once it is done; those left on an early exit are cancelled.

    While no worker can take a task, wait, and in the end give up.
    """
    from distributed import as_completed

    finished = as_completed(futures)
    watch = _StallWatch(client)
    del futures  # a result is freed once it has been yielded and used
    try:
        while not finished.is_empty():
            with finished.thread_condition:
                ready = finished.thread_condition.wait_for(finished.has_ready, POLL_SECONDS)
            if ready:
                watch.reset()
                yield from finished.next_batch(block=False)
            else:
                watch.check()
    finally:
        unfinished = list(finished.futures)
        if unfinished:
            with contextlib.suppress(Exception):  # the scheduler may be what failed
                client.cancel(unfinished)


class _StallWatch:
    """Dask would wait for ever on a cluster that has no workers, or whose workers have all paused for memory."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._since: dict[str, float] = {}  # when the present stall began, by its cause

    def reset(self) -> None:
        self._since.clear()

    def check(self) -> None:
        workers = self._client.scheduler_info(n_workers=-1).get("workers", {}).values()
        if not workers:
            self._check_empty()
        elif all(_is_stuck(worker) for worker in workers):
            self._check_paused()
        else:
            self.reset()

    def _check_empty(self) -> None:
        patience = dask.config.get("mvdask.worker-timeout", "15 minutes")
        address = self._client.scheduler.address
        if "empty" not in self._since:
            print(f"Waiting up to {patience} for a worker to join {address}.", file=sys.stderr)
        if self._has_lasted("empty", patience):
            raise MvdaskError(
                f"No worker joined {address} in {patience}. Look at the workers' logs and at the "
                "queue of pods or jobs. To wait longer, set DASK_MVDASK__WORKER_TIMEOUT, such as to '2 hours'."
            )

    def _check_paused(self) -> None:
        patience = dask.config.get("mvdask.pause-timeout", "2 minutes")
        if self._has_lasted("paused", patience):
            raise MvdaskError(
                f"Every worker has been paused for lack of memory for {patience}. Give them more, and repeat the call."
            )

    def _has_lasted(self, cause: str, patience: str) -> bool:
        now = time.monotonic()
        self._since = {cause: self._since.get(cause, now)}
        return now - self._since[cause] > parse_timedelta(patience)


def _is_stuck(worker: WorkerInfo) -> bool:
    """A paused worker finishes its running tasks, which may free the memory that it needs to go on."""
    running = worker["metrics"].get("task_counts", {}).get("executing", 0)
    return worker["status"] == "paused" and not running


def result_of(client: Client, future: Future[T]) -> T:
    [done] = completed(client, [future])
    return done.result()
