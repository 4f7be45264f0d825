"""A session whose workers alone can reach the S3 server that holds the store."""

import os
import pickle

import numpy as np
import pandas as pd
import pytest
from deploy.processes import Processes
from deploy.study import COHORT
from distributed import Client
from ports import free_ports
from s3 import s3_server
from s3fs import S3FileSystem

import mvdask

STORE = "s3://cohorts/study.zarr"
WIDE = {"n_subjects": 200, "views": COHORT["views"] | {"functional/alff": 20_000}}


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with (
        s3_server() as reach,
        Processes(tmp_path_factory.mktemp("remote")) as processes,
        pytest.MonkeyPatch.context() as here,
    ):
        # This process and the scheduler get no keys, and an endpoint at which nothing listens.
        for name, value in (reach | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_ports(1)[0]}"}).items():
            here.setenv(name, value)
        here.delenv("AWS_ACCESS_KEY_ID")
        here.delenv("AWS_SECRET_ACCESS_KEY")
        S3FileSystem.clear_instance_cache()
        scheduler = processes.scheduler()
        processes.worker(scheduler.address, "--nthreads=2", env=os.environ | reach | {"OMP_NUM_THREADS": "1"})
        with Client(scheduler.address):
            mvdask.simulate_cohort(STORE, **WIDE)
        yield scheduler.address
    S3FileSystem.clear_instance_cache()


def session(cohort, checkpoint):
    model = mvdask.StaPLRClassifier(cv=3, pos_label="AD")
    with mvdask.settings(checkpoint=checkpoint, progress=True):
        result = mvdask.start(mvdask.evaluate, model, cohort, "diagnosis", cv=3, compare="all", ablate=True).result()
    model.fit(cohort, "diagnosis")
    return result, model.predict_proba(cohort), cohort["views/structural/area/X"][:2, :3].to_numpy()


def test_client_that_cannot_read_the_store_gets_the_local_results(address, tmp_path, capsys, monkeypatch):
    with pytest.raises(Exception, match="credentials"):
        mvdask.open_cohort(STORE)

    received, gather = [], Client._gather_remote

    async def measured(*args, **kwargs):
        response = await gather(*args, **kwargs)
        received.append(len(pickle.dumps(response["data"])))
        return response

    monkeypatch.setattr(Client, "_gather_remote", measured)
    with Client(address):
        result, probabilities, corner = session(mvdask.open_cohort(STORE), "s3://cohorts/checkpoints")
    assert "Outer folds" in capsys.readouterr().err
    # Two models and the features' stability take about 100 bytes a feature, where the views take 800.
    assert 0 < sum(received) < 200 * sum(WIDE["views"].values())

    expected = session(mvdask.simulate_cohort(tmp_path / "cohort", **WIDE), tmp_path / "checkpoints")
    np.testing.assert_allclose(result.predictions, expected[0].predictions, atol=1e-6)
    pd.testing.assert_frame_equal(result.comparison(), expected[0].comparison())
    np.testing.assert_allclose(probabilities, expected[1], atol=1e-6)
    np.testing.assert_array_equal(corner, expected[2])


def test_path_that_workers_cannot_read_is_named(address):
    with Client(address), pytest.raises(mvdask.StoreError, match="s3://cohorts/other .* the workers cannot see it"):
        mvdask.open_cohort("s3://cohorts/other")
