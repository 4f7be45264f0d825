"""Attach to a scheduler, or start a local cluster."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import dask.config
from dask.system import CPU_COUNT

from mvdask.errors import InputError
from mvdask.runtime.cluster import SchedulerError
from mvdask.runtime.settings import memory_in_bytes


def attach(address: str | None = None) -> Any:
    """Connect to a Dask scheduler, and return the ``distributed.Client`` that later calls run on.

    The address defaults to DASK_SCHEDULER_ADDRESS. Certificates come from Dask's configuration.
    """
    from distributed import Client, Security

    address = address or dask.config.get("scheduler-address", None)
    if not address:
        raise InputError("Give the scheduler's address, such as 'tls://host:8786', or set DASK_SCHEDULER_ADDRESS.")
    security: Any = Security()
    encrypted = address.startswith("tls://")
    if encrypted and not (security.tls_ca_file and security.tls_client_cert):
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


def _loopback_cluster(**options: Any) -> Any:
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
def local_cluster(workers: int | None = None, memory: int | str | None = None) -> Iterator[Any]:
    """A client of single-threaded worker processes."""
    from distributed import Client

    if workers is not None and workers < 1:
        raise InputError(f"A cluster needs at least 1 worker, not {workers}.")
    limit = "auto" if memory is None else memory_in_bytes(memory)
    size = {"n_workers": workers or CPU_COUNT, "threads_per_worker": 1, "memory_limit": limit}
    # With no dashboard to show them, profiles and fast ticks only take time from the workers' cores.
    quiet = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "500ms"}
    with dask.config.set(quiet), _loopback_cluster(**size, host="127.0.0.1") as cluster, Client(cluster) as client:
        yield client


@contextlib.contextmanager
def thread_cluster(threads: int | None = None) -> Iterator[Any]:
    """A client of threads in this process, which other calls do not pick up."""
    from distributed import Client

    size = {"n_workers": 1, "threads_per_worker": threads or CPU_COUNT, "memory_limit": 0}
    with (
        _loopback_cluster(**size, processes=False, protocol="inproc://") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
