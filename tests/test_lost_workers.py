"""Runs whose workers die, join or retire. They share a cluster, since starting workers takes most of their time."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from cohorts import make_messy, make_views
from deploy.processes import eventually
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import mvdask
from mvdask import Penalty, StaPLRClassifier


@pytest.fixture(scope="module")
def cluster():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        yield cluster


def process_ids(client):
    return list(client.run(os.getpid, on_error="ignore").values())


def disturbed(client, run, faults):
    """The result of `run`, when each (name, count, fault) strikes once that many tasks of the name have finished."""

    def finished(name):
        prefix = client.cluster.scheduler.task_prefixes.get(name)
        return prefix.state_counts["memory"] if prefix else 0

    before = {name: finished(name) for name, _, _ in faults}
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        for name, count, fault in faults:
            due = before[name] + count
            eventually(lambda name=name, due=due: finished(name) >= due or running.done(), pause=0.002)
            assert not running.done(), running.exception()
            fault()
        return running.result()


def test_workers_killed_while_folds_share_a_gram_on_disk(cluster, tmp_path):
    X, y = make_messy()
    cohort = mvdask.write_cohort(tmp_path / "c", {"v": X})
    model = StaPLRClassifier(base=Penalty(lambdas=[3.0]), meta=Penalty(lambdas=[0.01]), cv=3)

    def run():
        with mvdask.settings(form="shared", memory="1.2MB"):
            return mvdask.evaluate(model, cohort, y, cv=12).predictions

    expected = run()
    with Client(cluster) as client:
        eventually(lambda: len(process_ids(client)) >= 2)
        workers = process_ids(client)

        def kill_the_next():
            os.kill(workers.pop(), signal.SIGKILL)

        faults = [("side_by_side", 1, kill_the_next), ("gram_product_span", 1, kill_the_next)]
        assert_allclose(disturbed(client, run, faults), expected, atol=1e-6)


def test_workers_killed_added_and_retired_in_a_tiled_fit(cluster, tmp_path):
    views, y = make_views(240, {"wide": 600, "a/narrow": 5, "a/other": 8})
    cohort = mvdask.write_cohort(tmp_path / "c", views)

    def run():
        with mvdask.settings(memory="3MB"):
            return StaPLRClassifier(cv=3).fit(cohort, y).cv_predictions_

    expected = run()
    with Client(cluster) as client:
        eventually(lambda: len(process_ids(client)) >= 2)

        def kill_a_worker():
            os.kill(process_ids(client)[0], signal.SIGKILL)

        def swap_a_worker():
            old = next(iter(client.nthreads()))
            cluster.scale(3)
            client.retire_workers([old])

        faults = [
            ("gram_tiles", 2, kill_a_worker),
            ("tile_product", 30, kill_a_worker),
            ("tile_product", 150, swap_a_worker),
        ]
        assert_array_equal(disturbed(client, run, faults), expected)
