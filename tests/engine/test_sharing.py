"""Jobs that share a process, a worker or a machine with others."""

import copy
import logging
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import dask
import joblib
import numpy as np
import pytest
from dask.callbacks import Callback
from distributed import Client, LocalCluster

import daskelm as de
from daskelm.engine import machine, reduce
from daskelm.engine.broadcast import broadcast
from daskelm.engine.machine import Machine
from daskelm.maths import jit
from tests.helpers import assert_close, regression

X, y = regression(3000)

JOBS = {
    "predict": lambda: de.ELMRegressor(20).fit(X, y).predict(X),
    "cached H": lambda: de.ELMRegressor(20, loss="huber", cache="disk", tol=0.1).fit(X, y),
    "stability": lambda: de.estimate_stability(de.ELMRegressor(20).fit(X, y), X, y),
}


@pytest.fixture
def planned_predictions(monkeypatch):
    monkeypatch.setattr("daskelm.engine.mapping._INSTANT", 0)


def global_state():
    return copy.deepcopy(dask.config.config), set(Callback.active)


@pytest.mark.parametrize("job", JOBS)
def test_dasks_settings_are_untouched_during_and_after_two_jobs(
    job, many_tasks, planned_predictions
):
    seen, batches = [], reduce.cut_into_batches

    def observed(*arguments):
        seen.append(global_state())
        return batches(*arguments)

    with (
        Callback(),
        mock.patch.object(reduce, "cut_into_batches", observed),
        ThreadPoolExecutor(2) as pool,
    ):
        before = global_state()
        for future in [pool.submit(JOBS[job]), pool.submit(JOBS[job])]:
            future.result()
        assert seen
        assert all(state == before for state in [*seen, global_state()])


def test_dasks_settings_are_untouched_while_a_cluster_works(client, many_tasks):
    seen, get = [], client.get

    def observed(*arguments, **options):
        seen.append(global_state())
        return get(*arguments, **options)

    before = global_state()
    with mock.patch.object(client, "get", observed):
        de.ELMRegressor(20).fit(X, y)
    assert seen
    assert all(state == before for state in seen)


def test_a_large_object_outlives_the_workers_that_hold_it(client):
    value = {"large": np.arange(2e6).reshape(2, -1).T, "small": [np.arange(3), np.empty(0)]}
    future = broadcast(client, "setup", value)
    future.result()
    client.restart_workers(client.who_has(future)[future.key])
    np.testing.assert_equal(client.submit(dict, future).result(), value)


def test_a_task_of_a_worker_plans_for_its_share(client):
    def share(threads):
        from distributed import get_worker

        unset = dask.config.set(num_workers=None)  # which it may have inherited from another test
        with unset, mock.patch.object(get_worker().state, "nthreads", threads):
            found = Machine.current()
        return found.threads, found.limit, found.limit - max(found.held, 250 * 10**6)

    usable = 14 * 10**8  # of the worker's 2 GB
    assert client.submit(share, 1).result()[:2] == (1, usable)
    threads, _, room = client.submit(share, 4).result()
    assert (threads, room) == (1, (usable - 250 * 10**6) // 4)


def test_a_fit_in_a_task_stays_on_its_worker(client):
    def fit(X, y):
        import dask.array as da

        # A worker inherits this setting if it starts after its client.
        with dask.config.set(scheduler="dask.distributed"):
            assert Machine.current().scheduler is None
            return de.ELMRegressor(20, random_state=0).fit(da.from_array(X, 500), y).predict(X)

    expected = de.ELMRegressor(20, random_state=0).fit(X, y).predict(X)
    assert_close(client.submit(fit, X, y).result(), expected)


@pytest.mark.parametrize(
    ("options", "threads"),
    [
        ({"n_jobs": 1}, 8),
        ({"n_jobs": 2, "backend": "threading"}, 1),
        ({"n_jobs": 2, "backend": "loky", "inner_max_num_threads": 4}, 4),
    ],
)
def test_a_joblib_job_plans_for_its_share(monkeypatch, options, threads):
    def share():
        jit.load_numba()  # Until numba is loaded, a plan reserves memory for it.
        with mock.patch.multiple(machine, CPU_COUNT=8, _free_memory=lambda _: 32 * 10**9):
            found = Machine.current()
        return found.threads, found.limit - found.held

    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    with joblib.parallel_config(**options):
        assert joblib.Parallel()([joblib.delayed(share)()]) == [(threads, threads * 3 * 10**9)]


@pytest.mark.slow
def test_an_empty_cluster_is_planned_for_the_workers_that_come(many_tasks, caplog):
    planned, tree = [], reduce.tree

    def observed(job, rows, plan, progress):
        planned.append((plan.machine.threads, plan.machine.limit))
        return tree(job, rows, plan, progress)

    expected = de.ELMRegressor(20, random_state=0).fit(X, y).predict(X)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=0, threads_per_worker=3, memory_limit="2GB", **loopback) as empty,
        Client(empty),
        mock.patch.object(reduce, "tree", observed),
        caplog.at_level(logging.INFO, "daskelm"),
    ):
        empty.adapt(minimum=0, maximum=1, interval="100ms", wait_count=1000)
        model = de.ELMRegressor(20, random_state=0).fit(X, y)
    assert set(planned) == {(3, 14 * 10**8)}
    assert "no workers yet" in caplog.text
    assert_close(model.predict(X), expected)
