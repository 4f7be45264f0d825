"""Checkpoints, and runs that lose the client, a read or the disk."""

import contextlib
import errno
import signal
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from cohorts import make_views
from deploy.processes import eventually
from distributed import Event
from numpy.testing import assert_allclose, assert_array_equal

import mvdask
from mvdask.cli import main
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


FIT = "fit c --outcome y --inner-folds 3 --out run"
CLIENT = """
import fnmatch, os, signal, sys, mvdask
from mvdask.cli import main
from mvdask.runtime import files
write = files.write_bytes
def write_and_die(url, *parts):
    write(url, *parts)
    if fnmatch.fnmatch(url, sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
files.write_bytes = write_and_die
with mvdask.settings(memory="3MB"):
    sys.exit(main(sys.argv[2:]))
"""


@contextlib.contextmanager
def started(folder, *options, last_file="", **kwargs):
    """A client that is killed once it has written a file whose path matches `last_file`."""
    command = [sys.executable, "-c", CLIENT, last_file, *FIT.split(), *options]
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **kwargs
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_killed_client_resumes(cohort, tmp_path, monkeypatch, calls):
    for last_file in ("*/tile-*", "*/fit_tiled-*"):
        with started(tmp_path, last_file=last_file) as process:
            assert process.wait() == -signal.SIGKILL, process.stderr.read()
    monkeypatch.chdir(tmp_path)
    calls.clear()
    with mvdask.settings(**TILES):
        assert main(FIT.split()) == 0
    assert not calls["write_checked"] and not calls["fit_tiled"]
    resumed = pd.read_csv(tmp_path / "run/cv_predictions.csv", index_col=0)
    assert_allclose(resumed, fit(cohort, **TILES), rtol=1e-12)


@contextlib.contextmanager
def workers_held_up(client):
    """Within the block every worker's thread is taken, so other work only waits. It gives the number of those tasks."""
    release = Event()
    waiting = [client.submit(release.wait, workers=[worker], pure=False) for worker in client.nthreads()]
    try:
        yield len(waiting)
    finally:
        release.set()
        client.gather(waiting)


def test_ctrl_c_cancels_the_clusters_work(cohort, tmp_path, on_cluster):
    def tasks(dask_scheduler):
        return len(dask_scheduler.tasks)

    def allow_interrupts():  # a test run in the background inherits them ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with on_cluster() as client, workers_held_up(client) as held:
        eventually(lambda: client.run_on_scheduler(tasks) == held)
        with started(tmp_path, "--scheduler", client.scheduler.address, preexec_fn=allow_interrupts) as process:
            eventually(lambda: client.run_on_scheduler(tasks) > held)
            process.send_signal(signal.SIGINT)
            assert process.wait() == 130 and "interrupted" in process.stderr.read()
        eventually(lambda: client.run_on_scheduler(tasks) == held)
