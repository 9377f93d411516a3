"""Data, oracles and small tools that the tests share."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import dask
import numpy as np
import psutil
import pytest
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from daskelm.engine import plan
from daskelm.engine.machine import release_memory
from daskelm.maths import jit

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"


def needs_shared(test):
    """Mark a test that reads the real data: it is slow, and is skipped where they are absent."""
    skip = pytest.mark.skipif(not SHARED.is_dir(), reason=f"no real data at {SHARED}")
    return pytest.mark.slow(skip(test))


def regression(n=600, d=5, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d)) * rng.uniform(0.5, 20, d) + rng.uniform(-50, 50, d)
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    return X, np.sin(Z[:, 0]) + Z[:, -1] * Z[:, d // 2] + 0.1 * rng.standard_normal(n) + 3


def classification(n=600, d=5, labels=("ant", "bee", "cat"), seed=0):
    X, y = regression(n, d, seed)
    rank = np.argsort(np.argsort(y))
    return X, np.asarray(labels)[rank * len(labels) // n]


def ridge_oracle(model, X, y, weight=None):
    """What scikit-learn predicts for X from the model's hidden features."""
    H = np.asarray(model.hidden_features(X), float)
    return Ridge(alpha=model.alpha, solver="svd").fit(H, y, weight).predict(H)


def assert_close(actual, expected, tolerance=1e-8):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def chunkings(n):
    """Any way to cut n rows, empty chunks included."""
    cuts = st.lists(st.integers(0, n), max_size=8)
    return cuts.map(lambda inner: tuple(np.diff([0, *sorted(inner), n]).tolist()))


@contextmanager
def tiny_tasks(batch_bytes=30_000):
    """Make small data take many batches and leaves, as large data does."""
    sizes = {"_SHORTEST_LEAF": 1e-9, "_USUAL_LEAF": 1e-9, "_BATCH_BYTES": batch_bytes}
    sizes |= {"_LEAVES_PER_WORKER_THREAD": 4, "_MERGES_PER_LEAF": 0}
    with mock.patch.multiple(plan, **sizes, _MERGE_BYTES=30_000), dask.config.set(num_workers=2):
        yield


@contextmanager
def counting_computes():
    calls = []

    def scheduler(graph, keys, **options):
        calls.append(keys)
        return dask.get(graph, keys, **options)

    with dask.config.set(scheduler=scheduler):
        yield calls


def room_for(extra):
    """A memory limit that leaves this many bytes above what the test process holds."""
    jit.load_numba()  # or a job would keep some of the room for it
    release_memory(collect=True)
    return psutil.Process().memory_info().rss + int(extra)


def run_python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
