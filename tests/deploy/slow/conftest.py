import os
from pathlib import Path

import pytest
from deploy.processes import Processes
from deploy.slow.control_plane import ControlPlane, Release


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
