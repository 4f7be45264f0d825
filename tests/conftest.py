import contextlib
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """Public cohorts and reference results, which their licences keep out of the repository."""
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the public data in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def _cluster_address():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def on_cluster(_cluster_address):
    """`with on_cluster():` runs a block on a real two-worker cluster that all tests share."""
    from distributed import Client

    @contextlib.contextmanager
    def connect():
        with Client(_cluster_address) as client:
            yield client

    return connect
