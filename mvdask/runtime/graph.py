"""A Dask graph that runs the same way on local threads and on a cluster, and resumes from checkpoints."""

from __future__ import annotations

import contextlib
import uuid
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import dask.threaded
from dask.core import flatten, get_dependencies
from dask.system import CPU_COUNT
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.tokenize import normalize_token
from dask.typing import Key
from tqdm import tqdm

from mvdask.errors import MvdaskError
from mvdask.runtime import checkpoint, files
from mvdask.runtime.cluster import current_client, on_worker, scheduler_watched
from mvdask.runtime.cores import one_blas_thread
from mvdask.runtime.progress import progress_bar
from mvdask.runtime.settings import current
from mvdask.runtime.waiting import completed

if TYPE_CHECKING:  # they are slow to import
    import dask.array
    import numpy as np
    from distributed import Client, Future

Item = TypeVar("Item")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Tasks = dict[Key, Any]  # Dask's graph: its own task objects, or the tuples that an array's graph may still hold


class Ref(Generic[T_co]):
    """The type of a result that only tasks may use: one that is still to come, or that `Graph.persist` holds.

    It has no instances. The object is Dask's `TaskRef`, a future, or on local threads the value itself.
    """


class Graph:
    """Collects tasks; `compute` and `persist` then run those that the wanted results need."""

    def __init__(self) -> None:
        self._name = uuid.uuid4().hex
        self._tasks: Tasks = {}
        self._known: dict[Hashable, TaskRef] = {}
        self._saved: dict[Key, str] = {}
        self._shared: dict[int, tuple[object, TaskRef]] = {}
        self.folder = current().checkpoint

    def __len__(self) -> int:
        return len(self._tasks)

    def add(self, function: Callable[..., T], *args: object, key: str | None = None, save: bool = False) -> Ref[T]:
        """Add a call. Arguments may be refs or lists of refs.

        Calls with the same `key` are one task. With `save`, its result is checkpointed under that key, which
        must then be a digest of all that the result depends on.
        """
        label = _label(function)
        if key is not None and (label, key) in self._known:
            return cast("Ref[T]", self._known[label, key])
        name = (f"{label}-{self._name}", len(self._tasks))
        inputs = [_as_input(arg) for arg in args]
        if save and self.folder:
            self._saved[name] = checkpoint.url_of(self.folder, label, str(key))
            self._tasks[name] = Task(name, _call_and_save, self._saved[name], function, *inputs)
        else:
            self._tasks[name] = Task(name, function, *inputs)
        ref = TaskRef(name)
        if key is not None:
            self._known[label, key] = ref
        return cast("Ref[T]", ref)

    def saved_results(self, function: Callable[..., T], keys: Sequence[str]) -> dict[str, Ref[T]]:
        """A ref to each result that a call of `function` has checkpointed under one of these keys."""
        if not self.folder:
            return {}
        listed = set(on_worker(files.names_in, self.folder))
        urls = {key: checkpoint.url_of(self.folder, _label(function), key) for key in keys}
        return {key: self.add(checkpoint.load, url) for key, url in _whole_checkpoints(urls, listed).items()}

    def share(self, value: T) -> Ref[T]:
        """Put a value in the graph once, however many tasks use it."""
        if id(value) not in self._shared:
            name = (f"input-{self._name}", len(self._tasks))
            self._tasks[name] = DataNode(name, value)
            self._shared[id(value)] = value, TaskRef(name)
        return cast("Ref[T]", self._shared[id(value)][1])

    def blocks(self, array: dask.array.Array) -> dict[tuple[int, ...], Ref[np.ndarray]]:
        """Take in a Dask array, and return a ref to each of its blocks."""
        self._tasks.update(array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__()))
        return {key[1:]: cast("Ref[np.ndarray]", TaskRef(key)) for key in flatten(array.__dask_keys__())}

    def compute(self, refs: Sequence[Ref[T]], title: str | None = None) -> list[T]:
        """Run the graph, and bring the results here."""
        held = self.persist(refs, title)
        client = current_client()
        if client is None:
            return cast("list[T]", held)
        with scheduler_watched(client):
            return client.gather(held)

    def persist(self, refs: Sequence[Ref[T]], title: str | None = None) -> list[Ref[T]]:
        """Run the graph, and leave the results where they are, as inputs for later tasks."""
        pending = {place: cast(TaskRef, ref).key for place, ref in enumerate(refs) if type(ref) is TaskRef}
        keys = list(dict.fromkeys(pending.values()))
        if not keys:
            return list(refs)
        tasks = self._needed(keys)
        client = current_client()
        with progress_bar(title, len(tasks)) as bar:
            results = _run_here(tasks, keys, bar) if client is None else _run_there(client, tasks, keys, bar)
        held = dict(zip(keys, cast("list[Ref[T]]", results)))
        return [held[pending[place]] if place in pending else ref for place, ref in enumerate(refs)]

    def _needed(self, keys: list[Key]) -> Tasks:
        """The tasks behind `keys`, cut off wherever a whole checkpoint can stand in."""
        listed = set(on_worker(files.names_in, self.folder)) if self._saved and self.folder else set()
        needed: Tasks = {}
        while keys:
            urls = {key: self._saved[key] for key in keys if key in self._saved}
            needed |= {key: Task(key, checkpoint.load, url) for key, url in _whole_checkpoints(urls, listed).items()}
            for key in keys:
                needed.setdefault(key, self._tasks[key])
            inputs = dict.fromkeys(dep for key in keys for dep in self._inputs(needed[key]))
            keys = [key for key in inputs if key in self._tasks and key not in needed]
        return needed

    def _inputs(self, task: Any) -> Iterable[Key]:
        return task.dependencies if hasattr(task, "dependencies") else get_dependencies(self._tasks, task=task)


class Inline:
    """Stands in for a `Graph` inside a task: each call runs at once."""

    def add(self, function: Callable[..., T], *args: object, **_: object) -> Ref[T]:
        return cast("Ref[T]", function(*args))

    def share(self, value: T) -> Ref[T]:
        return cast("Ref[T]", value)

    def compute(self, refs: Sequence[Ref[T]], title: str | None = None) -> list[T]:
        return cast("list[T]", list(refs))

    def persist(self, refs: Sequence[Ref[T]], title: str | None = None) -> list[Ref[T]]:
        return list(refs)


def resumed(label: str, key: str, compute: Callable[[], T]) -> T:
    """The result of work that takes many rounds of graphs: from its checkpoint, or else computed and checkpointed.

    `key` must be a digest of all that the result depends on.
    """
    url = _checkpoint_url(label, key)
    if has_checkpoint(label, key):
        return on_worker(checkpoint.load, url)
    result = compute()
    if url:
        on_worker(checkpoint.save, url, result)
    return result


def has_checkpoint(label: str, key: str) -> bool:
    """Whether `resumed` would find its result."""
    url = _checkpoint_url(label, key)
    return bool(url) and on_worker(checkpoint.is_whole, url)


def _checkpoint_url(label: str, key: str) -> str:
    folder = current().checkpoint
    return checkpoint.url_of(folder, label, key) if folder else ""


def map_tasks(function: Callable[[Item], T], items: Iterable[Item], title: str | None = None) -> list[T]:
    """Call a function on each item, in parallel, on the workers."""
    graph = Graph()
    return graph.compute([graph.add(function, item) for item in items], title)


def _label(function: Callable[..., object]) -> str:
    """What a function's tasks and checkpoints are called."""
    return function.__name__.lstrip("_")


def _whole_checkpoints(urls: dict[Item, str], listed: set[str]) -> dict[Item, str]:
    """The URLs that are among the `listed` files of their folder, and are not torn."""
    found = {key: url for key, url in urls.items() if url.rpartition("/")[2] in listed}
    are_whole = map_tasks(checkpoint.is_whole, found.values())
    return {key: url for (key, url), whole in zip(found.items(), are_whole) if whole}


def _as_input(arg: object) -> object:
    if isinstance(arg, list) and any(isinstance(item, TaskRef | list) for item in arg):
        return List(*map(_as_input, arg)) if len(arg) > 1 else List([_as_input(arg[0])])
    return arg


def _call_and_save(url: str, function: Callable[..., T], *args: object) -> T:
    return checkpoint.save(url, function(*args))


def _run_here(tasks: Tasks, keys: list[Key], bar: tqdm) -> Sequence[Any]:
    callbacks = [(None, None, None, lambda *_: bar.update(), None)]  # the fourth hook follows each task
    with one_blas_thread():
        return dask.threaded.get(tasks, keys, num_workers=current().workers or CPU_COUNT, callbacks=callbacks)


class _Unhashed(Tasks):
    """A graph that Dask names at random. It would pickle and hash all the data in a plain dict, only to name it."""


normalize_token.register(_Unhashed, lambda _: uuid.uuid4().hex)


def _run_there(client: Client, tasks: Tasks, keys: list[Key], bar: tqdm) -> list[Future]:
    watched = keys if bar.disable else list(dict.fromkeys([*keys, *tasks]))
    with scheduler_watched(client):
        with warnings.catch_warnings():
            # Arrays ride in the graph because scattered data would be lost with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            futures = client.get(_Unhashed(tasks), watched, sync=False)
        results = futures[: len(keys)]
        finished = completed(client, futures)
        del futures  # each other result is freed once it has been counted and used
        with _cancelled_on_error(client, results), contextlib.closing(finished):
            for future in finished:
                if future.status in ("error", "cancelled"):
                    future.result()
                bar.update()
    return results


@contextlib.contextmanager
def _cancelled_on_error(client: Client, futures: list[Future]) -> Iterator[None]:
    from distributed import KilledWorker

    try:
        yield
    except BaseException as error:
        with contextlib.suppress(Exception):  # the scheduler may be what failed
            client.cancel(futures)
        if isinstance(error, KilledWorker):
            raise MvdaskError(
                f"Workers died repeatedly while running {error.task}, most often for lack of memory. "
                "Give them more, or set a lower memory limit so that tasks are planned smaller."
            ) from None
        raise
