"""Settings that change how a job runs, never its result."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

from dask.utils import parse_bytes

from mvdask.errors import InputError
from mvdask.runtime.files import locate


@dataclass(frozen=True)
class Settings:
    memory: int | None = None
    workers: int | None = None
    checkpoint: str | None = None
    progress: bool | None = None


_current: ContextVar[Settings] = ContextVar("mvdask_settings")


def current() -> Settings:
    return _current.get(Settings())


def memory_in_bytes(memory: int | str) -> int:
    try:
        size = parse_bytes(memory)
    except ValueError:
        size = 0
    if size < 2**16:
        raise InputError(f"Cannot use {memory!r} as a memory limit. Give a size and a unit, such as '4GB'.")
    return size


@contextmanager
def settings(
    *,
    memory: int | str | None = None,
    workers: int | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: bool | None = None,
) -> Iterator[None]:
    """Set how the jobs inside a ``with`` block run. Arguments left out keep their value.

    Parameters
    ----------
    memory
        What one task may use, such as ``"4GB"``. Default: a worker thread's share of the memory.
    workers
        Threads to use when there is no ``distributed.Client``. Default: every core.
    checkpoint
        Folder or URL, seen by every worker, that keeps Grams and finished fits so that a job can resume.
    progress
        Whether to show progress bars. Default: in terminals and notebooks.
    """
    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}.")
    given: dict[str, Any] = {
        "memory": None if memory is None else memory_in_bytes(memory),
        "workers": workers,
        "checkpoint": None if checkpoint is None else locate(checkpoint),
        "progress": progress,
    }
    token = _current.set(replace(current(), **{k: v for k, v in given.items() if v is not None}))
    try:
        yield
    finally:
        _current.reset(token)
