"""What a job will need, worked out from shapes alone."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import pandas as pd
from dask.utils import format_bytes, format_time

from mvdask.cohort.hierarchy import ROOT, Hierarchy
from mvdask.engine.costs import branch_seconds, measure_flops, view_cost
from mvdask.engine.plan import Shape, as_one_task, plan_view
from mvdask.engine.staging import check_scratch
from mvdask.errors import InputError
from mvdask.models.staplr.estimators import StaPLRClassifier, StaPLRRegressor
from mvdask.runtime.allocator import LARGEST_REUSED_BYTES
from mvdask.runtime.cluster import PROCESS_BYTES, Resources, resources
from mvdask.runtime.settings import current

_SIZES = ("task_memory", "kept_in_memory", "scratch", "read")


@dataclass(frozen=True, repr=False)
class Plan:
    """Sizes are in bytes. `views` has a row for each view."""

    views: pd.DataFrame
    threads: int
    memory_per_thread: int  # with the worker process's own, which its threads share
    client_memory: int
    scratch: int
    bytes_read: int
    tasks: int
    seconds: float

    def __repr__(self) -> str:
        table = self.views.assign(**{name: self.views[name].map(format_bytes) for name in _SIZES})
        totals = {
            "Worker threads": f"{self.threads}",
            "Memory for each": format_bytes(self.memory_per_thread),
            "Client memory": format_bytes(self.client_memory),
            "Scratch disk": format_bytes(self.scratch),
            "Data read": format_bytes(self.bytes_read),
            "Tasks": f"{self.tasks:,}",
            "Estimated time": format_time(self.seconds),
        }
        lines = [f"{name:16} {value}" for name, value in totals.items()]
        return "\n".join([table.to_string(index_names=False, float_format="{:.2f}".format), "", *lines])


def plan(model: Any, X: Any, y: Any, *, cv: int | None = None, repeats: int = 1) -> Plan:
    """Plan `model.fit(X, y)`, or with `cv` its evaluation, on the current workers and settings. Reads no view.

    A job that cannot fit raises the same error that it would raise when started.
    """
    if (cv, repeats) != (None, 1) and not (isinstance(cv, Integral) and int(cv) >= 2 and repeats >= 1):
        raise InputError("To plan an evaluation, give a number of folds from 2 up, and at least 1 repeat.")
    learners = [getattr(model, "base", None)]
    learners = list(learners[0].values()) if isinstance(learners[0], dict) else learners
    ridge = all(learner is None or getattr(learner, "is_plain_ridge", False) for learner in learners)
    if not (isinstance(model, StaPLRClassifier | StaPLRRegressor) and ridge):
        raise InputError(
            "plan covers StaPLR with ridge in its views, the default. Other models size their work as they run."
        )
    views = model.read_analysis(X, y).data.views
    shapes = [
        Shape(path, int(v.reader.present.sum()), v.reader.n_features, v.reader.dtype.itemsize)
        for path, v in views.items()
    ]
    result = plan_shapes(shapes, resources(), measure_flops(), 1 + (cv or 0) * repeats, model.standardize)
    if result.scratch:
        check_scratch("The Gram tiles", result.scratch)
    return result


def plan_shapes(
    shapes: list[Shape], available: Resources, flops: float, sets: int = 1, standardize: bool = True
) -> Plan:
    rows, client_bytes, waiting, longest = {}, 0, 0.0, 0.0
    views = [plan_view(shape, available) for shape in shapes if shape.n]
    tall_fits = sets * sum(view.form == "tall" for view in views)
    for view in views:
        view, shape = as_one_task(view, tall_fits, available) or view, view.shape
        grams = sets if standardize else min(sets, 2)
        cost, stored = view_cost(view, flops, sets, grams), bool(current().checkpoint)
        rows[shape.path] = {
            "subjects": shape.n,
            "features": shape.p,
            "form": view.form,
            "task_memory": view.task_bytes,
            "kept_in_memory": view.kept_bytes * view.in_memory,
            "scratch": view.kept_bytes * (grams if stored else not view.in_memory) if view.form == "tiled" else 0,
            "read": int(cost.bytes_read),
            "tasks": cost.tasks,
            "cpu_seconds": cost.worker_seconds,
        }
        client_bytes, waiting = max(client_bytes, cost.client_bytes), waiting + cost.client_seconds
        longest += cost.worker_seconds / view.n_tiles if view.form == "tiled" else 0
    table, n = pd.DataFrame.from_dict(rows, orient="index"), max(shape.n for shape in shapes)
    branches = Hierarchy(rows).children
    stacking = sets * sum(branch_seconds(n, len(children), path == ROOT) for path, children in branches.items())
    # Each view's tiles or bands are dropped before the next view's are made.
    held = (table["task_memory"] + table["kept_in_memory"] * 1.25 / available.threads).max()
    seconds = max(table["cpu_seconds"].sum() / available.threads, longest) + stacking / min(
        available.threads, sets * len(branches)
    )
    return Plan(
        table,
        available.threads,
        int(PROCESS_BYTES + 2 * LARGEST_REUSED_BYTES + held),  # the allocator keeps some freed arrays
        PROCESS_BYTES + client_bytes + 48 * int(table["features"].sum()) + 32 * n * len(table),
        int(table["scratch"].sum() if current().checkpoint else table["scratch"].max()),
        int(table["read"].sum()),
        int(table["tasks"].sum()) + sets * (1 + len(branches)),
        seconds + waiting,
    )
