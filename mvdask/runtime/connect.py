"""Attach to a scheduler, or start a local cluster."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import dask.config
from dask.system import CPU_COUNT

from mvdask.errors import InputError
from mvdask.runtime.allocator import WORKER_ENVIRONMENT
from mvdask.runtime.cluster import SchedulerError, check_worker_memory
from mvdask.runtime.memory import memory_pool
from mvdask.runtime.settings import memory_in_bytes

if TYPE_CHECKING:  # it is slow to import
    from distributed import Client, LocalCluster


def attach(address: str | None = None) -> Client:
    """Connect to a Dask scheduler, on which later calls then run. Certificates come from Dask's configuration.

    Parameters
    ----------
    address
        Such as ``"tls://host:8786"``. Default: DASK_SCHEDULER_ADDRESS.

    Returns
    -------
    distributed.Client
        The current client. Close it, or use it in a ``with`` block, to go back to this machine's cores.

    Examples
    --------
    >>> with mvdask.attach("tls://scheduler:8786"):
    ...     model.fit(cohort, "diagnosis")
    """
    from distributed import Client, Security

    address = address or dask.config.get("scheduler-address", None)
    if not address:
        raise InputError("Give the scheduler's address, such as 'tls://host:8786', or set DASK_SCHEDULER_ADDRESS.")
    security = Security()
    encrypted = address.startswith("tls://")
    if encrypted and not (security.tls_ca_file and security.tls_client_cert):  # type: ignore[attr-defined]
        raise InputError(
            f"{address} needs a certificate. Set DASK_DISTRIBUTED__COMM__TLS__CA_FILE, "
            "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT and DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY."
        )
    options = {"timeout": dask.config.get("mvdask.scheduler-timeout", "10 seconds"), "security": security}
    try:
        Client(address, set_as_default=False, **options).close()  # one that fails to start can stay the default
        return Client(address, **options)
    except (ValueError, RuntimeError, FileNotFoundError) as error:
        raise InputError(f"Cannot use the address {address} with Dask's settings here: {error}") from None
    except OSError:
        also = "that the certificate is this cluster's" if encrypted else "whether it needs tls://"
        raise SchedulerError(
            f"No Dask scheduler accepts a connection at {address}. Check the address, that it runs, and {also}."
        ) from None


def _loopback_cluster(**options: object) -> LocalCluster:
    """Every port is on loopback: a Dask port runs any code sent to it."""
    from distributed import LocalCluster

    return LocalCluster(
        **options,
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    )


@contextlib.contextmanager
def local_cluster(workers: int | None = None, memory: int | str | None = None) -> Iterator[Client]:
    """A client of single-threaded worker processes, with `memory` for each."""
    if workers is not None and workers < 1:
        raise InputError(f"A cluster needs at least 1 worker, not {workers}.")
    count = workers or CPU_COUNT
    limit = memory_pool().size // count if memory is None else memory_in_bytes(memory)
    check_worker_memory(limit)
    from distributed import Client

    # With no dashboard to show them, profiles and fast ticks only take time from the workers' cores.
    quiet = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "500ms"}
    # Workers fill the cores, so a thread count that the user set for one process would have them compete.
    one_thread = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    allocator = {name: os.environ.get(name, value) for name, value in WORKER_ENVIRONMENT.items()}
    with (
        dask.config.set(quiet),
        _inherited(allocator | one_thread),
        _loopback_cluster(n_workers=count, threads_per_worker=1, memory_limit=limit, host="127.0.0.1") as cluster,
        Client(cluster) as client,
    ):
        yield client


@contextlib.contextmanager
def _inherited(variables: dict[str, str]) -> Iterator[None]:
    """Pass variables to the processes that start within the block."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextlib.contextmanager
def thread_cluster(threads: int | None = None) -> Iterator[Client]:
    """A client of threads in this process, which other calls do not pick up."""
    from distributed import Client

    size = {"n_workers": 1, "threads_per_worker": threads or CPU_COUNT, "memory_limit": 0}
    with (
        _loopback_cluster(**size, processes=False, protocol="inproc://") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
