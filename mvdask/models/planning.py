"""What a job will need, worked out from shapes alone."""

from collections import Counter
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pandas as pd
from dask.utils import format_bytes, format_time

from mvdask.cohort.hierarchy import ROOT
from mvdask.engine.forms.direct import newton_seconds
from mvdask.engine.plan import READ_BYTES_PER_SECOND, SECONDS_PER_TASK, Costed, Machine
from mvdask.engine.planner import measure_machine
from mvdask.engine.scaled_view import BLOCK_CELLS
from mvdask.engine.staging import check_scratch
from mvdask.errors import InputError
from mvdask.models.base import CohortEstimator
from mvdask.models.matching import PerSubject
from mvdask.models.reading import CohortLike
from mvdask.runtime.allocator import LARGEST_REUSED_BYTES
from mvdask.runtime.cluster import PROCESS_BYTES
from mvdask.runtime.settings import current

_SIZES = ("task_memory", "kept_in_memory", "scratch", "read")


@dataclass(frozen=True, repr=False)
class Plan:
    """What a job will need. Sizes are in bytes.

    Attributes
    ----------
    views
        A row for each view and learner: its shape, its form, its memory and its cost. `cpu_seconds` is NaN where a
        learner's time cannot be known.
    threads, memory_per_thread
        The workers' threads, and what each needs, with the worker process's own memory that its threads share.
    client_memory, scratch, bytes_read, tasks
        What the calling process holds, the scratch disk, and the totals over all views.
    seconds
        The estimated time, without that of the learners whose time cannot be known.
    """

    views: pd.DataFrame
    threads: int
    memory_per_thread: int
    client_memory: int
    scratch: int
    bytes_read: int
    tasks: int
    seconds: float

    def __repr__(self) -> str:
        table = self.views.assign(**{name: self.views[name].map(format_bytes) for name in _SIZES})
        is_partial = self.views["cpu_seconds"].isna().any()
        totals = {
            "Worker threads": f"{self.threads}",
            "Memory for each": format_bytes(self.memory_per_thread),
            "Client memory": format_bytes(self.client_memory),
            "Scratch disk": format_bytes(self.scratch),
            "Data read": format_bytes(self.bytes_read),
            "Tasks": f"{self.tasks:,}",
            "Estimated time": ("over " if is_partial else "") + format_time(self.seconds),
        }
        lines = [f"{name:16} {value}" for name, value in totals.items()]
        text = table.to_string(index_names=False, float_format="{:.2f}".format, na_rep="unknown")
        return "\n".join([text, "", *lines])


def plan(model: CohortEstimator, X: CohortLike, y: PerSubject, *, cv: int | None = None, repeats: int = 1) -> Plan:
    """Plan a fit or an evaluation on the current workers and settings, without reading any view.

    A job that cannot fit raises the same error that it would raise when started.

    Parameters
    ----------
    model
        Any estimator of mvdask. It is not changed.
    X, y
        As for `model.fit`.
    cv, repeats
        To plan an evaluation, its number of outer folds and of repeats.

    Returns
    -------
    Plan

    Examples
    --------
    >>> print(mvdask.plan(mvdask.StaPLRClassifier(), cohort, "diagnosis", cv=10))  # doctest: +SKIP
    """
    if not isinstance(model, CohortEstimator):
        raise InputError(f"plan needs an mvdask estimator, such as StaPLRClassifier(), not {model!r}.")
    if (cv, repeats) != (None, 1) and not (isinstance(cv, Integral) and int(cv) >= 2 and repeats >= 1):
        raise InputError("To plan an evaluation, give a number of folds from 2 up, and at least 1 repeat.")
    analysis = model.read_analysis(X, y)
    machine = measure_machine()
    sets = 1 + (cv or 0) * repeats
    views = model.plan_views(analysis, sets, machine)
    if not views:
        raise InputError("No subject has any of the views, so there is nothing to plan.")
    result = summarise(views, machine, model.plan_branches(analysis.data))
    if result.scratch:
        check_scratch("The Gram tiles", result.scratch)
    return result


def summarise(views: list[Costed], machine: Machine, branches: dict[str, list[str]]) -> Plan:
    """Add up the views' plans, and the stacking of these branches' children."""
    threads = machine.resources.threads
    table = pd.DataFrame([_row(view) for view in views], _labels(views))
    works = [view.plan.work for view in views]
    n = max(work.n for work in works)
    sets = works[0].sets
    fits = max(work.fits for work in works)

    known = [_worker_seconds(view, np.nan_to_num(view.cost.compute_seconds)) for view in views]
    longest = sum(seconds / view.cost.most_threads for seconds, view in zip(known, views))
    seconds = max(sum(known) / threads, longest) + sum(view.cost.client_seconds for view in views)
    for path, children in branches.items():
        stacking = sets * newton_seconds(n, len(children), round(fits**0.5) if path == ROOT else fits)
        seconds += stacking / min(threads, sets * len(branches))

    # Each view's tiles or bands are dropped before the next view's are made.
    held = (table["task_memory"] + table["kept_in_memory"] * 1.25 / threads).max()
    solver = max(view.plan.client_bytes for view in views)
    # Whatever the form, the passes that check, scale and predict a view hold one block of it, with its copies.
    block = max(min(work.cells, BLOCK_CELLS) * (3 * work.itemsize + 8) for work in works)
    kept_by_allocator = 2 * LARGEST_REUSED_BYTES
    return Plan(
        views=table,
        threads=threads,
        memory_per_thread=int(PROCESS_BYTES + kept_by_allocator + block + held),
        client_memory=PROCESS_BYTES + solver + 48 * int(table["features"].sum()) + 32 * n * len(table),
        scratch=int(table["scratch"].sum() if current().checkpoint else table["scratch"].max()),
        bytes_read=int(table["read"].sum()),
        tasks=int(table["tasks"].sum()) + sets * (1 + len(branches)),
        seconds=seconds,
    )


def _labels(views: list[Costed]) -> list[str]:
    """Each view's path, numbered where it has several learners."""
    totals = Counter(view.plan.work.path for view in views)
    seen: Counter[str] = Counter()
    labels = []
    for view in views:
        path = view.plan.work.path
        seen[path] += 1
        labels.append(path if totals[path] == 1 else f"{path} ({seen[path]})")
    return labels


def _row(view: Costed) -> dict[str, object]:
    plan, cost = view
    return {
        "subjects": plan.work.n,
        "features": plan.work.p,
        "form": plan.form,
        "fits": plan.work.fits * plan.work.sets,
        "task_memory": plan.task_bytes,
        "kept_in_memory": plan.kept_bytes * plan.in_memory,
        "scratch": plan.scratch_bytes,
        "read": _bytes_read(view),
        "tasks": cost.tasks,
        "cpu_seconds": _worker_seconds(view, cost.compute_seconds),
    }


def _bytes_read(view: Costed) -> int:
    return int(view.cost.reads * view.plan.work.cells * view.plan.work.itemsize)


def _worker_seconds(view: Costed, compute_seconds: float) -> float:
    return compute_seconds + _bytes_read(view) / READ_BYTES_PER_SECOND + view.cost.tasks * SECONDS_PER_TASK
