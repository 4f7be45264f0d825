"""Run work that takes many rounds of graphs from a worker, so that a distant client is in none of them."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from mvdask.runtime.cluster import acting_as_client
from mvdask.runtime.graph import Graph, Ref
from mvdask.runtime.settings import Settings, current, using

T = TypeVar("T")


def add_driver(graph: Graph, function: Callable[..., T], *args: object) -> Ref[T]:
    """A ref to `function(*args)`, as a task that may compute graphs of its own on the same cluster."""
    return graph.add(drive, replace(current(), progress=False), function, *args)


def drive(settings: Settings, function: Callable[..., T], *args: object) -> T:
    from distributed import worker_client

    # The task gives up its thread of the worker's pool, so the graphs that it waits for can run there too.
    with worker_client() as client, acting_as_client(client), using(settings):
        return function(*args)
