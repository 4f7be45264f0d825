"""Too little memory ends in a message, and only the workers that mvdask starts get its allocator settings."""

import os
import subprocess
import sys

import dask.config
import pytest
from cohorts import make_views
from deploy.processes import listening_hosts
from distributed import Client

import mvdask
from mvdask.cli import main
from mvdask.runtime import cluster, waiting
from mvdask.runtime.allocator import WORKER_ENVIRONMENT
from mvdask.runtime.connect import _loopback_cluster, local_cluster, thread_cluster

IN_PROCESS = {"n_workers": 1, "processes": False, "protocol": "inproc://"}


@pytest.mark.parametrize("options", ["--memory 100MB", "--workers 1 --memory 400MB", "--workers 1000000"])
def test_a_command_refuses_small_workers_before_it_starts_any(options, capsys, monkeypatch):
    monkeypatch.delattr("distributed.LocalCluster")
    assert main(f"info cohort.zarr {options}".split()) == 1
    assert "each needs at least 700MB" in capsys.readouterr().err


def test_a_users_cluster_of_small_workers_is_refused():
    with (
        _loopback_cluster(**IN_PROCESS, memory_limit="400MB") as small,
        Client(small),
        pytest.raises(mvdask.InputError, match="worker with 400MB .* at least 700MB"),
    ):
        mvdask.StaPLRClassifier().fit(*make_views())


def test_workers_that_stay_paused_end_the_call(monkeypatch):
    monkeypatch.setattr(waiting, "POLL_SECONDS", 0.1)
    with (
        dask.config.set({"distributed.worker.memory.pause": 0.001, "mvdask.pause-timeout": "1 second"}),
        _loopback_cluster(**IN_PROCESS, memory_limit="4GB") as full,
        Client(full),
        pytest.raises(mvdask.MvdaskError, match="paused for lack of memory"),
    ):
        mvdask.StaPLRClassifier().fit(*make_views())


def test_a_local_cluster_of_the_least_memory_fits_listens_on_loopback_and_reuses_freed_arrays(monkeypatch):
    for name in WORKER_ENVIRONMENT:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "16")
    with local_cluster(1, cluster.LEAST_WORKER_BYTES) as client:
        assert mvdask.StaPLRClassifier(cv=3).fit(*make_views()).selected_views_
        [environment] = client.run(lambda: dict(os.environ)).values()
        assert cluster.resources().task_bytes == cluster.usable_bytes(cluster.LEAST_WORKER_BYTES)
        with thread_cluster(1):
            assert listening_hosts(os.getpid()) == {"127.0.0.1"}
    assert environment.items() >= WORKER_ENVIRONMENT.items()
    assert not WORKER_ENVIRONMENT.keys() & os.environ.keys()
    assert (environment["OPENBLAS_NUM_THREADS"], os.environ["OPENBLAS_NUM_THREADS"]) == ("1", "16")


def test_importing_leaves_the_allocator_alone():
    code = """
import sys
sys.addaudithook(lambda event, args: event == "ctypes.dlsym" and print(args[1]))
import mvdask
mvdask.StaPLRClassifier
"""
    environment = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}  # as Dask's nanny leaves it
    assert "mallopt" not in subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
