import argparse
import contextlib
import os
import threading
import time

import dask
import pytest
from deploy.processes import eventually, kill
from distributed import Client, LocalCluster
from ports import free_ports

import mvdask
from mvdask.cli import main, where
from mvdask.errors import InputError, MvdaskError, StoreError
from mvdask.runtime import cluster, waiting
from mvdask.runtime.cluster import SchedulerError, check_shared, on_worker, resources, usable_bytes
from mvdask.runtime.connect import attach
from mvdask.runtime.graph import map_tasks
from mvdask.runtime.memory import Pool, memory_pool

GIB = 2**30


@pytest.fixture
def empty_cluster(monkeypatch):
    monkeypatch.setattr(waiting, "POLL_SECONDS", 0.05)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    size = {"n_workers": 0, "threads_per_worker": 1, "processes": False, "memory_limit": 0}
    with LocalCluster(**size, **loopback, protocol="tcp://") as empty, Client(empty) as client:
        yield client


def test_cluster_without_workers_says_that_it_waits_and_gives_up(empty_cluster, capsys):
    with dask.config.set({"mvdask.worker-timeout": "0.2s"}), pytest.raises(MvdaskError, match="No worker joined"):
        mvdask.open_cohort("anywhere")
    assert capsys.readouterr().err.count("Waiting up to 0.2s for a worker") == 1


def test_graph_that_loses_its_last_worker_gives_up(empty_cluster, processes, tmp_path):
    worker, begun = processes.worker(empty_cluster.scheduler.address), tmp_path / "begun"
    empty_cluster.wait_for_workers(1)
    threading.Thread(target=lambda: eventually(begun.exists) and kill(worker)).start()
    with dask.config.set({"mvdask.worker-timeout": "0.2s"}), pytest.raises(MvdaskError, match="No worker joined"):
        map_tasks(lambda path: (path.touch(), time.sleep(600)), [begun])
    eventually(lambda: not empty_cluster.cluster.scheduler.tasks)


def test_autoscaler_starts_from_zero(empty_cluster):
    empty_cluster.cluster.adapt(minimum=0, maximum=1, interval="200ms")
    assert resources().threads == 1


def test_workers_under_one_cgroup_split_its_limit(empty_cluster, monkeypatch):
    monkeypatch.setattr(cluster, "memory_pool", lambda: Pool(3 * GIB, "node", "job"))
    empty_cluster.cluster.scale(2)
    empty_cluster.wait_for_workers(2)
    assert resources().task_bytes == usable_bytes(3 * GIB // 2)


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": 4096}),
        ("0::/slurm/job/step", {"slurm/job/step/memory.max": "max", "slurm/job/memory.max": 4096}),
        ("0::/slurm/job", {"slurm/job/memory.max": 8192, "slurm/memory.max": 4096}),
        ("5:cpu:/other\n4:memory:/job", {"memory/job/memory.limit_in_bytes": 4096, "other/memory.max": 1}),
        ("4:memory:/path/on/the/host", {"memory/memory.limit_in_bytes": 4096}),
    ],
)
def test_tightest_cgroup_limit_is_found(tmp_path, membership, limits):
    contents = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": size for name, size in limits.items()}
    for name, content in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert memory_pool(tmp_path).size == 4096


@pytest.mark.parametrize(
    ("source", "message"),
    [("raise ModuleNotFoundError('mvdask')", "does not have mvdask"), ("__version__ = '0.0.1'", "has mvdask 0.0.1")],
)
def test_worker_with_the_wrong_software_is_named(empty_cluster, processes, tmp_path, source, message):
    (tmp_path / "mvdask.py").write_text(source)  # in the worker's folder, it hides the installed package
    processes.worker(empty_cluster.scheduler.address)
    with pytest.raises(MvdaskError, match=f"The worker tcp://127.0.0.1:.* {message}, but this session has"):
        mvdask.open_cohort("anywhere")


def test_folder_must_be_seen_by_every_worker(on_cluster, tmp_path):
    with on_cluster():
        check_shared(str(tmp_path))
        assert not list(tmp_path.iterdir())
        with pytest.raises(StoreError, match="The workers do not share memory://checkpoints"):
            check_shared("memory://checkpoints")  # each process has its own


def test_unusable_addresses(capsys):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    with dask.config.set({"mvdask.scheduler-timeout": "0.2s"}), pytest.raises(SystemExit) as stopped:
        main(["info", "anywhere", "--scheduler", address])
    assert stopped.value.code == where.TRY_AGAIN
    assert f"No Dask scheduler accepts a connection at {address}" in capsys.readouterr().err
    with pytest.raises(InputError, match="needs a certificate"):
        attach(f"tls://{address}")
    with pytest.raises(InputError, match="Cannot use the address"):
        attach(f"http://{address}")
    assert cluster.current_client() is None


def test_lost_scheduler_ends_the_command_and_nothing_runs_here_instead(processes, tmp_path, capsys):
    scheduler, begun = processes.scheduler(), tmp_path / "begun"
    processes.worker(scheduler.address)
    threading.Thread(target=lambda: eventually(begun.exists) and kill(scheduler)).start()
    args = argparse.Namespace(scheduler=scheduler.address, workers=None, memory=None, progress=None)
    with pytest.raises(SystemExit) as stopped, where.connected(args):
        try:
            map_tasks(lambda path: (path.touch(), time.sleep(600)), [begun])
        finally:
            with pytest.raises(SchedulerError):
                on_worker(int)
    assert stopped.value.code == where.TRY_AGAIN
    assert "connection to the Dask scheduler was lost" in capsys.readouterr().err


def test_a_reconnection_that_breaks_does_not_hide_the_lost_scheduler(processes, monkeypatch):
    async def reset_during_handshake(*args, **kwargs):
        raise ValueError("IOStream is not idle; cannot convert to SSL")

    scheduler = processes.scheduler()
    args = argparse.Namespace(scheduler=scheduler.address, workers=None, memory=None, progress=None)
    with pytest.raises(SystemExit) as stopped, where.connected(args):
        client = cluster.current_client()
        monkeypatch.setattr("distributed.client.connect", reset_during_handshake)
        kill(scheduler)
        eventually(lambda: client.status != "running")
        on_worker(int)
    client.status = "closed"  # or it would raise the same error again when it is collected
    assert stopped.value.code == where.TRY_AGAIN


def test_scheduler_lost_while_idle_is_reported_once(processes):
    scheduler = processes.scheduler()
    processes.worker(scheduler.address)
    with contextlib.closing(attach(scheduler.address)) as client:  # as in a notebook, outside `with client`
        assert on_worker(os.getpid) != os.getpid()
        client._timeout = 0.1  # how long it tries to reconnect
        kill(scheduler)
        eventually(lambda: client.status == "closed")
        with pytest.raises(SchedulerError, match="was lost"):
            on_worker(os.getpid)
    assert on_worker(os.getpid) == os.getpid()


def test_workers_without_credentials_are_named_as_the_cause(empty_cluster, processes):
    env = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_ports(1)[0]}"}
    processes.worker(empty_cluster.scheduler.address, env=env | {"HOME": str(processes.folder)})
    with pytest.raises(StoreError, match="The workers have no access to s3://cohorts/a: .* credentials"):
        mvdask.open_cohort("s3://cohorts/a")
