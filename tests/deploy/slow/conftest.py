import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from deploy.processes import Processes
from deploy.slow.control_plane import ControlPlane, Release
from deploy.slow.node import Node
from deploy.study import simulate
from ports import free_ports
from s3 import SECRET, s3_server
from s3fs import S3FileSystem


@pytest.fixture(scope="session", autouse=True)
def tools():
    if "MVDASK_DEPLOY_TOOLS" not in os.environ:
        pytest.skip("run by .ci/deploy")
    return Path(os.environ["MVDASK_DEPLOY_TOOLS"])


@pytest.fixture(scope="session")
def plane(tools, tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("kubernetes")) as processes:
        yield ControlPlane(tools, processes)


@pytest.fixture
def release(plane):
    return Release(plane)


@pytest.fixture
def node(release, processes, tools):
    return Node(release, processes, tools)


@pytest.fixture
def site(release, tmp_path):
    """An S3 server with a cohort, its keys in a Secret, and values for the chart that keep to loopback."""
    port, http_port = free_ports(2)
    with s3_server() as reach:
        endpoint = reach.pop("AWS_ENDPOINT_URL")
        release.kubectl("create", "secret", "generic", "keys", *(f"--from-literal={k}={v}" for k, v in reach.items()))
        s3 = S3FileSystem(key="test", secret=SECRET, endpoint_url=endpoint, use_listings_cache=False)
        s3.put(simulate(tmp_path / "cohort"), "cohorts/study", recursive=True)
        values = {
            "data": {"secret": "keys", "endpoint": endpoint},
            "scheduler": {"host": "127.0.0.1", "port": port, "httpPort": http_port},
            "worker": {"minimum": 2, "threads": 1, "memory": "2Gi"},
        }
        yield SimpleNamespace(s3=s3, port=port, http=f"http://127.0.0.1:{http_port}", values=values)
