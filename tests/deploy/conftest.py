import pytest
from deploy.processes import Processes


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started
