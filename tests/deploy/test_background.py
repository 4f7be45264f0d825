import contextlib
import time
from concurrent.futures import CancelledError

import dask
import numpy as np
import pytest
from deploy.processes import eventually

import mvdask
from mvdask.runtime.cluster import current_client, on_worker
from mvdask.runtime.graph import map_tasks


@pytest.fixture(params=["threads", "cluster"])
def place(request):
    with request.getfixturevalue("on_cluster")() if request.param == "cluster" else contextlib.nullcontext() as client:
        yield client


def test_job_keeps_the_callers_settings_and_gives_the_plain_result(place, tmp_path):
    rng = np.random.default_rng(0)
    y = np.arange(40) % 2
    views = {name: rng.normal(size=(40, 5)) + y[:, None] for name in "ab"}
    scheduler = dask.config.get("scheduler", None)
    with mvdask.settings(checkpoint=tmp_path):
        job = mvdask.start(mvdask.StaPLRClassifier(cv=3).fit, views, y)
    assert current_client() is place
    fitted = job.result()
    assert job.status == "finished" and job.progress.done == job.progress.total > 0
    assert list(tmp_path.glob("*.npz"))
    assert dask.config.get("scheduler", None) == scheduler
    np.testing.assert_allclose(fitted.weights_, mvdask.StaPLRClassifier(cv=3).fit(views, y).weights_, rtol=1e-6)


def test_cancelling_drops_the_jobs_tasks_and_no_others(place, tmp_path):
    gate, cleaned = tmp_path / "gate", tmp_path / "cleaned"

    def task(number):
        (tmp_path / f"{number}.begun").touch()
        while not gate.exists():
            time.sleep(0.01)
        time.sleep(0.2)

    def work():
        try:
            map_tasks(task, range(50))
        finally:
            on_worker(cleaned.touch)

    with mvdask.settings(workers=2):
        job = mvdask.start(work)
    eventually(lambda: list(tmp_path.glob("*.begun")) and job.progress.step)
    other = mvdask.start(map_tasks, abs, [-1, -2])
    assert repr(job) == "<Job running: step 1, 0 of 50 tasks>"
    with pytest.raises(TimeoutError):
        job.result(timeout=0.01)

    job.cancel()
    gate.touch()
    with pytest.raises(CancelledError):
        job.result()
    assert job.status == "cancelled" and cleaned.exists()
    assert other.result() == [1, 2]  # on the cluster, it stood behind all 50 in the queue
    assert len(list(tmp_path.glob("*.begun"))) < 25


def test_failure_is_shown_and_raised(tmp_path):
    job = mvdask.start(mvdask.open_cohort, tmp_path / "absent")
    with pytest.raises(mvdask.StoreError, match="does not exist"):
        job.result()
    assert job.status == "failed" and "does not exist" in repr(job)
    with pytest.raises(mvdask.InputError, match="takes a function"):
        mvdask.start(job)
