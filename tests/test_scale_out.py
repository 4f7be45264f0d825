"""Solvers beside distant workers, and plans for a cluster that grows."""

import time
from concurrent.futures import ThreadPoolExecutor

import dask
import pytest
from cohorts import make_views
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import mvdask
from mvdask import Penalty, StaPLRClassifier
from mvdask.engine.forms import working_set
from mvdask.glm import fitting
from mvdask.runtime.cluster import resources

QUIET = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
VIEWS, Y = make_views(120, {"a": 300, "b": 300})


@pytest.fixture(scope="module")
def distant():
    """This loopback address is not the client's own, so the workers count as being on other machines."""
    with LocalCluster(n_workers=2, host="127.0.0.2", **QUIET | {"threads_per_worker": 2}) as cluster:
        yield cluster


@pytest.mark.parametrize(
    ("form", "base"), [("tiled", Penalty(lambdas=[10, 1])), ("working_set", Penalty(1, lambdas=[0.2, 0.1]))]
)
def test_no_solver_runs_in_a_distant_client(distant, form, base, monkeypatch):
    model = StaPLRClassifier(base=base, cv=3)
    expected = model.fit(VIEWS, Y).cv_predictions_
    monkeypatch.setattr(working_set, "SMALL_CELLS", 0)
    monkeypatch.setattr(fitting, "tune", None)  # in this process only
    with Client(distant), mvdask.settings(form=form):
        assert_allclose(model.fit(VIEWS, Y).cv_predictions_, expected, atol=1e-3)


def test_a_solver_on_a_worker_stops_when_its_client_leaves(distant):
    def products():
        prefix = distant.scheduler.task_prefixes.get("tile_product")
        return prefix.state_counts["memory"] if prefix else 0

    def fit():
        with mvdask.settings(form="tiled"):
            StaPLRClassifier(base=Penalty(rule="1se")).fit(VIEWS, Y)  # thousands of rounds

    before = products()
    with ThreadPoolExecutor(1) as pool:
        with Client(distant):
            running = pool.submit(fit)
            while products() == before and not running.done():
                time.sleep(0.01)
        with pytest.raises(mvdask.MvdaskError):
            running.result()
    left_at = products()
    with Client(distant) as client:
        while any(client.run(lambda dask_worker: len(dask_worker.state.long_running)).values()):
            time.sleep(0.05)
    assert products() - left_at < 200


def test_a_small_elastic_net_is_one_task_on_a_cluster_and_equals_its_rounds(on_cluster, monkeypatch):
    views, y = make_views(100, {"v": 85})
    model = mvdask.ElasticNetClassifier(l1_ratios=[0.5, 1], n_lambdas=6, cv=3)
    results = []
    with on_cluster():
        for is_one_task in (True, False):
            assert (mvdask.plan(model, views, y).views["tasks"].item() == 1) == is_one_task
            results.append(model.fit(views, y).predict_proba(views))
            monkeypatch.setattr(working_set, "SMALL_GRID_CELLS_ON_A_CLUSTER", 0)
    assert_allclose(*results, atol=1e-5)


def test_an_autoscaling_cluster_is_planned_for_its_full_size():
    views, y = make_views(60_000, {"a": 100})

    def tasks():
        return mvdask.plan(StaPLRClassifier(), views, y).views["tasks"].item()

    with (
        LocalCluster(n_workers=1, host="127.0.0.1", protocol="tcp", processes=False, **QUIET) as cluster,
        Client(cluster),
    ):
        assert tasks() == 1
        with dask.config.set({"mvdask.most-threads": 8}):
            assert tasks() > 100
        cluster.adapt(minimum=1, maximum=6, interval="1h")
        assert (resources().threads, resources().most_threads) == (1, 6)
        assert tasks() > 100
