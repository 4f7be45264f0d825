"""The one place that chooses a view's form. It is plain arithmetic on shapes and memory, and reads no data."""

import time
from collections import Counter

import numpy as np

from mvdask.engine.forms import FORMS
from mvdask.engine.forms.base import Form
from mvdask.engine.plan import Costed, Machine, ViewPlan, Workload, too_large
from mvdask.errors import InputError, some
from mvdask.runtime.cluster import Resources
from mvdask.runtime.cluster import resources as current_resources
from mvdask.runtime.graph import map_tasks
from mvdask.runtime.settings import current


def plan_views(workloads: list[Workload], resources: Resources) -> list[ViewPlan]:
    """A plan for each workload, all of which are to run together."""
    plans = [plan_view(work, resources) for work in workloads]
    fits: Counter[str] = Counter()
    for plan in plans:
        fits[plan.form] += plan.work.sets
    # One task for each fit beats spreading each over the workers, if there are enough fits to keep them all busy.
    threads = resources.most_threads
    plenty = {form: count >= 2 * threads or threads == 1 for form, count in fits.items()}
    return [FORMS[plan.form].as_one_task(plan, plenty[plan.form], resources) or plan for plan in plans]


def plan_with_costs(workloads: list[Workload], machine: Machine) -> list[Costed]:
    plans = plan_views([work for work in workloads if work.n], machine.resources)
    return [Costed(plan, FORMS[plan.form].cost(plan, machine.flops)) for plan in plans]


def measure_machine() -> Machine:
    """The current workers, with one quick measure of their speed."""
    return Machine(current_resources(), map_tasks(measure_flops, [768])[0])


def measure_flops(size: int) -> float:
    matrix = np.ones((size, size), np.float32)
    best = np.inf
    for _ in range(3):
        start = time.thread_time()
        matrix @ matrix
        best = min(best, time.thread_time() - start)
    return 2 * size**3 / max(best, 1e-6)


def plan_view(work: Workload, resources: Resources) -> ViewPlan:
    """The first form that suits the work and fits in memory, or else the one that the settings force."""
    forms = _candidates(work, resources)
    plans = [plan for form in forms for plan in form.plans(work, resources)]
    for plan in plans:
        if plan.task_bytes <= resources.task_bytes:
            return plan
    error = too_large(work, min(plan.task_bytes for plan in plans), resources)
    raise InputError(f"{error} {forms[-1].way_out}".strip())


def _candidates(work: Workload, resources: Resources) -> list[Form]:
    able = [form for form in FORMS.values() if form.supports(work)]
    forced = current().form
    suitable = [form for form in able if form.suits(work, resources)] or able
    if forced is None or not work.is_glm:
        return suitable
    chosen = [form for form in able if form.name == forced]
    if forced == "shared":  # a training set may turn out to need a Gram of its own
        return chosen + suitable
    if not chosen:
        raise InputError(
            f"The form {forced!r} cannot fit view {work.path!r} with its penalty. "
            f"Choose among {some(form.name for form in able)}, or leave the choice to the planner."
        )
    return chosen
