import gc

import pytest
from distributed import Client, LocalCluster
from hypothesis import HealthCheck, settings

from tests.helpers import tiny_tasks

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()  # or each of a plan's collections would walk through every library


@pytest.fixture(scope="session")
def cluster():
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit="2GB",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    ) as running:
        yield running


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        yield connected


@pytest.fixture
def many_tasks():
    with tiny_tasks():
        yield


@pytest.fixture(params=["threads", "cluster"])
def anywhere(request, many_tasks):
    if request.param == "cluster":
        request.getfixturevalue("client")


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path
