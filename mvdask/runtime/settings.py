"""Settings that change how a job runs. Its result then differs only as that of two forms does."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from os import PathLike
from typing import Literal, get_args

from dask.utils import parse_bytes

from mvdask.errors import InputError, some
from mvdask.runtime.files import locate

FormName = Literal["direct", "gram", "tiled", "tall", "working_set", "shared"]


@dataclass(frozen=True)
class Settings:
    memory: int | None = None
    workers: int | None = None
    checkpoint: str | None = None
    progress: bool | None = None
    form: FormName | None = None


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
    form: FormName | None = None,
) -> Iterator[None]:
    """Set how the jobs inside a ``with`` block run. Arguments left out keep their value.

    Parameters
    ----------
    memory
        What one task may use, such as ``"4GB"``. Default: a worker thread's share of the memory.
    workers
        Threads to use when there is no ``distributed.Client``. Default: every core. On a cluster that scales
        itself, the most threads that it may grow to, which the plans then allow for.
    checkpoint
        Folder or URL, seen by every worker, that keeps Grams and finished fits so that a job can resume.
    progress
        Whether to show progress bars. Default: in terminals and notebooks.
    form
        Fit every view that has a `Penalty` in this form: "direct", "gram", "tiled", "tall" or "working_set". "shared"
        makes an evaluation's ridges share one Gram wherever they can. Default: the fastest that fits in memory. It
        serves tests and timings.

    Examples
    --------
    >>> with mvdask.settings(memory="2GB", checkpoint="run/checkpoints"):
    ...     model.fit(cohort, "diagnosis")
    """
    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}.")
    if form not in (None, *get_args(FormName)):
        raise InputError(f"form must be one of {some(get_args(FormName))}, not {form!r}.")
    outer = current()
    inner = Settings(
        memory=outer.memory if memory is None else memory_in_bytes(memory),
        workers=workers or outer.workers,
        checkpoint=outer.checkpoint if checkpoint is None else locate(checkpoint),
        progress=outer.progress if progress is None else progress,
        form=form or outer.form,
    )
    with using(inner):
        yield


@contextmanager
def using(chosen: Settings) -> Iterator[None]:
    token = _current.set(chosen)
    try:
        yield
    finally:
        _current.reset(token)
