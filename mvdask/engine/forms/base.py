"""What every form tells the planner, and does for the runner."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar

from mvdask.cohort.views import AnyReader
from mvdask.engine.plan import Cost, Planned, ViewPlan, Workload
from mvdask.engine.readers import loaded
from mvdask.engine.results import ViewFit
from mvdask.engine.workspace import Workspace, subjects_of
from mvdask.runtime.cluster import Resources
from mvdask.runtime.graph import Ref


class Form(ABC):
    name: ClassVar[str]
    way_out: ClassVar[str] = ""  # what a user can do, apart from adding memory, if even this form does not fit

    @abstractmethod
    def supports(self, work: Workload) -> bool:
        """Whether it can fit this learner and loss at all."""

    @abstractmethod
    def suits(self, work: Workload, resources: Resources) -> bool:
        """Whether it is a good choice for this shape."""

    @abstractmethod
    def plans(self, work: Workload, resources: Resources) -> list[ViewPlan]:
        """Ways to lay the work out, with the memory that each needs; the fastest first."""

    def as_one_task(self, plan: ViewPlan, plenty: bool, resources: Resources) -> ViewPlan | None:
        """The plan with each fit as one task, if that is better. `plenty` says that the fits fill the workers."""
        return None

    @abstractmethod
    def cost(self, plan: ViewPlan, flops: float) -> Cost:
        """`flops` is one thread's float32 operations a second."""

    def check(self, space: Workspace, planned: list[Planned]) -> None:  # noqa: B027
        """Refuse, before any form starts, what would fail later."""

    @abstractmethod
    def fit(self, space: Workspace, planned: list[Planned]) -> dict[str, Ref[ViewFit]]:
        """Each request's fit, by key. Any that it leaves out is planned again, with nothing shared."""


def in_one_task(plan: ViewPlan, size: int, resources: Resources) -> ViewPlan | None:
    """The plan of a form that spreads its fits, for when each takes one task of this size; None if that is too much."""
    if size > resources.task_bytes:
        return None
    with_view = size + plan.work.cells * plan.work.itemsize
    shares_read = plan.work.sets > 1 and with_view <= resources.task_bytes
    task_bytes = with_view if shares_read else size
    return replace(
        plan,
        task_bytes=task_bytes,
        client_bytes=0,
        kept_bytes=0,
        in_memory=True,
        is_spread=False,
        shares_read=shares_read,
    )


def source_of(space: Workspace, planned: Planned) -> Ref[AnyReader]:
    """The view's reader, which holds the view in memory if the plan shares one read."""
    source = space.graph.share(planned.requests[0].reader)
    return space.graph.add(loaded, source, subjects_of(planned.requests)) if planned.plan.shares_read else source
