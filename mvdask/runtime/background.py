"""Run a long call without blocking a notebook."""

import contextlib
import contextvars
import sys
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar, cast

from dask.core import flatten

from mvdask.errors import InputError
from mvdask.runtime.cluster import current_client, scheduler_watched
from mvdask.runtime.connect import thread_cluster
from mvdask.runtime.cores import one_blas_thread
from mvdask.runtime.settings import current

P = ParamSpec("P")
T = TypeVar("T")


class Progress(NamedTuple):
    """A call runs as a series of graphs, whose number is not known beforehand."""

    step: int  # the number of the graph that is running
    done: int  # of its tasks
    total: int


class _Step(NamedTuple):
    """Replaced whole, since another thread reads it."""

    number: int
    futures: list[weakref.ref[Any]]  # one that is gone has been used, and so is done


class _JobClient:
    """Stands in for a client within one job, and so knows which tasks are that job's."""

    def __init__(self) -> None:
        self.client: Any = None
        self.cancelled = False
        self._lock = threading.Lock()  # no task may slip in between the flag and the cancelling
        self._futures: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._step = _Step(0, [])

    def __getattr__(self, name: str) -> Any:
        return getattr(self.client, name)

    def submit(self, *args: Any, **kwargs: Any) -> Any:
        if sys.exception() is not None:  # a cancelled job still removes its scratch files on the way out
            return self.client.submit(*args, **kwargs)
        return self._send(self.client.submit, *args, **kwargs)

    def get(self, *args: Any, sync: bool = True, **kwargs: Any) -> Any:
        futures = self._send(self.client.get, *args, sync=False, **kwargs)
        self._step = _Step(self._step.number + 1, [weakref.ref(future) for future in flatten([futures])])
        return self.client.gather(futures) if sync else futures

    def _send(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            if self.cancelled:
                raise CancelledError
            futures = method(*args, **kwargs)
            self._futures.update({id(future): future for future in flatten([futures])})
        return futures

    def progress(self) -> Progress:
        step = self._step
        futures = [ref() for ref in step.futures]
        done = sum(future is None or future.done() for future in futures)
        return Progress(step.number, done, len(futures))

    def stop(self) -> None:
        with self._lock:
            self.cancelled = True
            futures = list(self._futures.values())
            if futures:
                self.client.cancel(futures)


class Job(Generic[T]):
    """A call that `start` has set going."""

    def __init__(self, call: Callable[[], T]) -> None:
        self._tasks = _JobClient()
        self._tasks.client = current_client()
        self._outcome: Future[T] = Future()
        # A copy of the context carries the caller's settings beyond their `with` block.
        threading.Thread(target=contextvars.copy_context().run, args=(self._run, call), daemon=True).start()

    def _run(self, call: Callable[[], T]) -> None:
        from distributed import Client

        try:
            with contextlib.ExitStack() as stack:
                if self._tasks.client is None:  # Dask's plain thread pool cannot be stopped from outside
                    stack.enter_context(one_blas_thread())
                    self._tasks.client = stack.enter_context(thread_cluster(current().workers))
                stand_in = cast(Client, self._tasks)
                with Client.as_current(stand_in):
                    # It also sets Dask's scheduler for the whole process, so keep only its context.
                    context = contextvars.copy_context()
                with scheduler_watched(stand_in):
                    result = context.run(call)
        except BaseException as error:
            self._outcome.set_exception(CancelledError("The job was cancelled.") if self._tasks.cancelled else error)
        else:
            self._outcome.set_result(result)

    @property
    def status(self) -> str:
        """One of "running", "cancelling", "cancelled", "failed" and "finished"."""
        if not self.done():
            return "cancelling" if self._tasks.cancelled else "running"
        error = self._outcome.exception()
        if error is None:
            return "finished"
        return "cancelled" if isinstance(error, CancelledError) else "failed"

    @property
    def progress(self) -> Progress:
        """The number of the graph that is running, and how many of its tasks are done."""
        return self._tasks.progress()

    def done(self) -> bool:
        return self._outcome.done()

    def result(self, timeout: float | None = None) -> T:
        """Wait for the call's result, or raise its error. An interrupt or a timeout leaves the job running."""
        return self._outcome.result(timeout)

    def cancel(self) -> None:
        """Drop the job's tasks. Those that have begun run to their end, and checkpoints are kept."""
        if not self.done():
            self._tasks.stop()

    def __repr__(self) -> str:
        status = self.status
        progress = self.progress
        if status == "running" and progress.step:
            return f"<Job running: step {progress.step}, {progress.done:,} of {progress.total:,} tasks>"
        return f"<Job failed: {self._outcome.exception()}>" if status == "failed" else f"<Job {status}>"


def start(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Job[T]:
    """Call ``function(*args, **kwargs)`` in the background, with the present client and `settings`.

    Parameters
    ----------
    function
        Any call that runs on mvdask's graphs, such as `evaluate` or a model's `fit`.
    *args, **kwargs
        Its arguments.

    Returns
    -------
    Job
        It has `status`, `progress`, `result()` and `cancel()`.

    Examples
    --------
    >>> job = mvdask.start(mvdask.evaluate, model, cohort, "diagnosis", repeats=10)
    >>> job.progress
    >>> result = job.result()  # or job.cancel()
    """
    if not callable(function):
        raise InputError("start takes a function and then its arguments, as in start(model.fit, cohort, 'diagnosis').")
    return Job(lambda: function(*args, **kwargs))
