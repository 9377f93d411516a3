"""Settings and fixtures for all the tests."""

import gc
import sys

import dask.config
import pytest
from distributed import Client, LocalCluster
from distributed.utils import get_mp_context
from hypothesis import HealthCheck, settings

from tests.helpers import ROOT, tiny_tasks

# What a worker would spend seconds importing. It still imports daskelm itself, as a user's does.
WORKER_LIBRARIES = [
    "dask.array",
    "dask.dataframe",
    "distributed",
    "hypothesis",
    "numba",
    "pytest",
    "scipy.stats",
    "sklearn.linear_model",
    "zarr",
]

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_configure():
    """Make the tests' clusters cheap to start, and cheap to keep while they are idle."""
    dask.config.set(
        {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "500ms"}
    )
    if sys.platform == "linux":
        dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})
        get_mp_context().set_forkserver_preload(WORKER_LIBRARIES)


@pytest.hookimpl(tryfirst=True)  # before -m selects by the marks
def pytest_collection_modifyitems(items):
    """Mark as slow every test that asks for the cluster, and all those in faults/."""
    for item in items:
        if "cluster" in item.fixturenames or item.path.is_relative_to(ROOT / "tests" / "faults"):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Spend less time in the garbage collector."""
    gc.freeze()  # or each of a plan's collections would walk through every library
    gc.set_threshold(20_000)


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


@pytest.fixture(params=["threads", pytest.param("cluster", marks=pytest.mark.slow)])
def anywhere(request, many_tasks):
    """Run the test in many small tasks, once on threads and once on the cluster."""
    if request.param == "cluster":
        request.getfixturevalue("client")


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty folder that is the working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
