"""Attach to a scheduler, or start a local cluster."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from dask.system import CPU_COUNT

from mvdask.errors import InputError, MvdaskError
from mvdask.runtime.settings import memory_in_bytes

CONNECT_SECONDS = 10


def attach(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address, timeout=CONNECT_SECONDS)
    except OSError:
        raise MvdaskError(f"No Dask scheduler answers at {address}. Check the address and that it runs.") from None


@contextlib.contextmanager
def local_cluster(workers: int | None = None, memory: int | str | None = None) -> Iterator[Any]:
    """A client of single-threaded workers. Every port is on loopback: a Dask port runs any code sent to it."""
    from distributed import Client, LocalCluster

    if workers is not None and workers < 1:
        raise InputError(f"A cluster needs at least 1 worker, not {workers}.")
    with (
        LocalCluster(
            n_workers=workers or CPU_COUNT,
            threads_per_worker=1,
            memory_limit="auto" if memory is None else memory_in_bytes(memory),
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client
