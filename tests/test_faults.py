"""Checkpoints, and runs that lose a worker, the client, a read or the disk."""

import contextlib
import errno
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from cohorts import make_views
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from s3 import SECRET, s3_server

import mvdask
from mvdask.engine import grams
from mvdask.engine.forms import direct, gram, tiled
from mvdask.models.analysis import OuterFold
from mvdask.models.cross_fitting import run_folds
from mvdask.runtime import files

TILES = {"memory": "3MB"}  # small enough that the wide view is tiled


@pytest.fixture(scope="module")
def source():
    views, y = make_views(240, {"wide": 600, "a/narrow": 5, "a/other": 8})
    return views, pd.DataFrame({"y": y, "other": y[::-1]})


@pytest.fixture
def cohort(tmp_path, source):
    return mvdask.write_cohort(tmp_path / "c", *source)


def fit(cohort, outcome="y", **settings):
    with mvdask.settings(**settings):
        return mvdask.StaPLRClassifier(cv=3).fit(cohort, outcome).cv_predictions_.to_numpy()


@pytest.fixture
def calls(monkeypatch):
    """Counts the heavy steps."""
    counts = Counter()

    def count(owner, name):
        original = getattr(owner, name)

        def counted(*args, **kwargs):
            counts[name] += 1
            return original(*args, **kwargs)

        counted.__name__ = name
        monkeypatch.setattr(owner, name, counted)

    for step in ((grams, "stream_grams"), (direct, "fit_direct"), (gram, "fit_from_gram"), (tiled, "fit_tiled")):
        count(*step)
    count(files, "write_checked")
    count(files, "read_checked")
    return counts


def heavy(calls):
    done = {name: count for name, count in calls.items() if name != "read_checked"}
    calls.clear()
    return done


@pytest.mark.parametrize(
    ("settings", "build", "solve"), [({}, "stream_grams", "fit_from_gram"), (TILES, "write_checked", "fit_tiled")]
)
def test_checkpoints_are_reused_redone_if_torn_and_never_stale(cohort, source, tmp_path, calls, settings, build, solve):
    settings = {"checkpoint": tmp_path / "k", **settings}
    expected = fit(cohort, **settings)
    everything = heavy(calls)
    assert everything.keys() == {build, solve, "fit_direct"}
    assert_array_equal(fit(cohort, **settings), expected)
    assert not heavy(calls)

    fit(cohort, "other", **settings)
    assert heavy(calls).keys() == {solve, "fit_direct"}

    for path in (tmp_path / "k").iterdir():
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert_array_equal(fit(cohort, **settings), expected)
    assert heavy(calls) == everything

    views, subjects = source
    cohort = mvdask.write_cohort(tmp_path / "c", views | {"wide": views["wide"][::-1]}, subjects, overwrite=True)
    assert_array_equal(fit(cohort, **settings), fit(cohort, memory=settings.get("memory")))
    assert not np.array_equal(fit(cohort, **settings)[:, 0], expected[:, 0])


def test_more_outer_folds_cost_no_more_reads(cohort, calls):
    model, reads = mvdask.StaPLRClassifier(cv=3), []
    for k in (2, 8):
        fold = np.arange(240) % k
        folds = [OuterFold(np.flatnonzero(fold != i), np.flatnonzero(fold == i)) for i in range(k)]
        run_folds(model, model.read_analysis(cohort, "y"), folds)
        reads.append(calls.pop("read_checked"))
    assert reads == [3, 3]


def test_a_lost_chunk_names_its_view(cohort, tmp_path):
    (tmp_path / "c/views/wide/X/c/0/0").unlink()
    for settings in ({}, TILES, {"checkpoint": tmp_path / "k"}):
        with pytest.raises(mvdask.StoreError, match="view 'wide' is lost"):
            fit(cohort, **settings)


def test_a_passing_read_error_is_outlasted_and_a_lasting_one_reported(cohort, monkeypatch):
    expected, read, failures = fit(cohort), files._read_local, iter([True, True, False, True])

    def flaky(*args):
        if next(failures, False):
            raise OSError(errno.EIO, "Input/output error")
        return read(*args)

    monkeypatch.setattr(files, "READ_PAUSES", (0, 0, 0))
    monkeypatch.setattr(files, "_read_local", flaky)
    assert_array_equal(fit(cohort), expected)
    failures = iter([True] * 99)
    with pytest.raises(mvdask.StoreError, match="Cannot read view .* Input/output error"):
        fit(cohort)


def test_a_full_disk_stops_the_run_which_then_resumes(cohort, tmp_path, monkeypatch, calls):
    write, room = files._write_local, iter(range(6))

    def filling(path, parts):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, parts)

    with monkeypatch.context() as patch, pytest.raises(mvdask.StoreError, match="No space left.*run the same command"):
        patch.setattr(files, "_write_local", filling)
        fit(cohort, checkpoint=tmp_path / "k", workers=1, **TILES)
    calls.clear()
    assert_array_equal(fit(cohort, checkpoint=tmp_path / "k", **TILES), fit(cohort, **TILES))
    assert calls["write_checked"] == 10 - 5  # the scaling and five of the ten tiles were kept


def wait_until(condition):
    for _ in range(12_000):
        if condition():
            return
        time.sleep(0.005)
    raise TimeoutError


@pytest.fixture
def client():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def undisturbed(cohort):
    return fit(cohort, **TILES)


def test_workers_killed_added_and_retired_mid_run(cohort, undisturbed, client):
    def tasks_run(name):
        prefix = client.cluster.scheduler.task_prefixes.get(name)
        return prefix.state_counts["memory"] if prefix else 0

    def kill_a_worker():
        os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)

    def swap_a_worker():
        old = next(iter(client.nthreads()))
        client.cluster.scale(3)
        client.retire_workers([old])

    faults = [
        ("gram_tiles", 2, kill_a_worker),
        ("tile_product", 30, kill_a_worker),
        ("tile_product", 150, swap_a_worker),
    ]
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(fit, cohort, **TILES)
        for name, count, fault in faults:
            wait_until(lambda name=name, count=count: tasks_run(name) >= count or run.done())
            assert not run.done(), run.exception()
            fault()
        assert_array_equal(run.result(), undisturbed)


CLIENT = """
import sys, mvdask
from mvdask.cli import main
with mvdask.settings(memory="3MB"):
    sys.exit(main("fit c --outcome y --inner-folds 3 --out run".split() + sys.argv[1:]))
"""


@contextlib.contextmanager
def started(folder, *options, **kwargs):
    command = [sys.executable, "-c", CLIENT, *options]
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **kwargs
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_killed_client_resumes(cohort, tmp_path):
    for stage in ("tile-*[0-9]", "fit_tiled*.npz"):
        with started(tmp_path) as process:
            wait_until(lambda stage=stage: any((tmp_path / "run/checkpoints").glob(stage)))
            process.kill()
        assert not (tmp_path / "run/run.json").exists()
    with started(tmp_path) as process:
        assert process.wait() == 0
    resumed = pd.read_csv(tmp_path / "run/cv_predictions.csv", index_col=0)
    assert_allclose(resumed, fit(cohort, **TILES), rtol=1e-12)


def test_ctrl_c_cancels_the_clusters_work(cohort, tmp_path, on_cluster):
    def tasks(dask_scheduler):
        return len(dask_scheduler.tasks)

    def allow_interrupts():  # a test run in the background inherits them ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with (
        on_cluster() as client,
        started(tmp_path, "--scheduler", client.scheduler.address, preexec_fn=allow_interrupts) as process,
    ):
        wait_until(lambda: client.run_on_scheduler(tasks) > 10)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130 and "interrupted" in process.stderr.read()
        wait_until(lambda: client.run_on_scheduler(tasks) == 0)


ON_S3 = """
import sys, numpy as np, fsspec, mvdask
from mvdask.cli import main
from mvdask.runtime import graph
from distributed.protocol.pickle import dumps
secret, run_here = sys.argv[1].encode(), graph._run_here
def checked(tasks, *args):
    assert secret not in dumps(tasks)
    return run_here(tasks, *args)
graph._run_here = checked
local = mvdask.open_cohort("c")
views = {path: local["views"][path]["X"] for path in local.attrs["views"]}
for overwrite in (False, True):
    mvdask.write_cohort("s3://cohorts/c", views, local.to_dataset().to_dataframe(), overwrite=overwrite)
with mvdask.settings(memory="3MB"):
    for _ in range(2):
        assert main("fit s3://cohorts/c --outcome y --inner-folds 3 --out s3://cohorts/run".split()) == 0
assert main("predict s3://cohorts/run s3://cohorts/c --out s3://cohorts/p.csv".split()) == 0
s3 = fsspec.filesystem("s3")
s3.get("cohorts/run/cv_predictions.csv", "from_s3.csv")
assert any("/tile-" in path for path in s3.find("cohorts/run"))
assert not any(secret in content for content in s3.cat(s3.find("cohorts")).values())
"""


def test_store_checkpoints_and_outputs_on_s3(cohort, tmp_path):
    with s3_server() as environment:
        command = [sys.executable, "-c", ON_S3, SECRET]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert SECRET not in done.stdout + done.stderr
    from_s3 = pd.read_csv(tmp_path / "from_s3.csv", index_col=0)
    assert_allclose(from_s3, fit(cohort, **TILES), rtol=1e-12)
