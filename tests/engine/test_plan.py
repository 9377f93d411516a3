import sys
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
import zarr

import daskelm as de
from daskelm.data.foreign import ZarrRows
from daskelm.engine import machine
from daskelm.engine.machine import Machine
from daskelm.engine.plan import Cost, make_plan, max_parallel_tasks
from daskelm.engine.rows import Rows
from daskelm.errors import InputError, MemoryLimitError
from daskelm.maths import jit
from tests.helpers import regression, room_for

WIDE_SOLVERS = Cost(flops=2e7, row_bytes=16_000, task_bytes=67 * 10**6, summary_bytes=134 * 10**6)


def store(n, chunk_rows=8192):
    array = zarr.create_array({}, shape=(n, 100), chunks=(chunk_rows, 100), dtype="float32")
    return Rows.of(X=ZarrRows(array))


def test_planned_memory_does_not_grow_with_the_rows():
    laptop = Machine(threads=4, limit=10**10, held=0)
    plans = [make_plan("training", store(n), WIDE_SOLVERS, laptop) for n in (10**7, 10**11)]
    assert plans[0].peak_bytes == plans[1].peak_bytes


@pytest.mark.parametrize("rows", [store(10**7), Rows.of(X=da.zeros((10**7, 100), chunks=10**4))])
def test_a_tighter_limit_gives_a_smaller_plan(rows):
    limits = (10**10, 12 * 10**8, 8 * 10**8)
    plans = [
        make_plan("training", rows, WIDE_SOLVERS, Machine(4, limit, held=0)) for limit in limits
    ]
    assert all(plan.peak_bytes <= limit for plan, limit in zip(plans, limits, strict=True))
    assert plans[0].threads == 4 > plans[-1].threads


@pytest.mark.parametrize("chunk_rows", [1, 10**5])
def test_tasks_have_a_sensible_size_whatever_the_chunks(chunk_rows):
    plan = make_plan(
        "training", store(5 * 10**6, chunk_rows), WIDE_SOLVERS, Machine(2, 10**10, held=0)
    )
    assert 2 <= len(plan.leaves) <= 8
    assert plan.batch_rows >= 4096


def test_a_store_of_tiny_chunks_opens_as_few_dask_chunks():
    assert store(5 * 10**6, 1)["X"].to_dask().npartitions < 200


def test_one_huge_chunk_is_refused_with_the_reason():
    with de.config(memory_limit=room_for(5e8)), pytest.raises(MemoryLimitError) as refusal:
        make_plan("training", store(10**7, 10**7), Cost())
    assert "smaller chunks: one chunk, of 4 GB" in str(refusal.value)


@pytest.mark.parametrize(("n_hidden", "solver"), [(50_000, "gram"), (10**12, "auto")])
def test_a_model_too_wide_is_refused_before_any_row_is_read(n_hidden, solver):
    def unreadable(block):
        raise AssertionError

    X = da.zeros((10**6, 5), chunks=10**5).map_blocks(unreadable, meta=np.empty((0, 0)))
    message = r"needs at least [\d.,]+ [GTP]B .* limit is 3 GB.* fewer hidden units"
    with de.config(memory_limit="3GB"), pytest.raises(MemoryLimitError, match=message):
        de.ELMRegressor(n_hidden, solver=solver).fit(X, X[:, 0])


def test_a_wide_model_on_few_rows_finds_a_solver_that_fits():
    X, y = regression(100)
    with de.config(memory_limit=room_for(4e8)):
        assert de.ELMRegressor(30_000).fit(X, y).solver_ == "dual"


def test_room_is_kept_for_numba_until_it_is_loaded(monkeypatch):
    jit.load_numba()
    held = Machine.local().held
    monkeypatch.delitem(sys.modules, "numba")
    assert Machine.local().held - held > 1e8


def test_tasks_are_refused_only_after_freed_memory_is_released():
    with de.config(memory_limit=room_for(2e8)):
        before_release = replace(Machine.local(), held=Machine.local().limit)
        assert max_parallel_tasks("growing", Cost(task_bytes=10**8), before_release) == 1
        with pytest.raises(MemoryLimitError, match="Growing needs"):
            max_parallel_tasks("growing", Cost(task_bytes=3 * 10**8), before_release)


def test_the_default_limit_respects_a_container(tmp_path, monkeypatch):
    limit = room_for(1e8)
    monkeypatch.delitem(sys.modules, "numba")  # the room for it is within the limit
    (tmp_path / "memory.max").write_text(f"{limit}\n")
    (tmp_path / "unlimited").write_text("max\n")
    monkeypatch.setattr(machine, "_CGROUP_FILES", (tmp_path / "memory.max", tmp_path / "unlimited"))
    monkeypatch.setattr(machine, "_container_limit", machine._container_limit.__wrapped__)
    assert limit - 5e7 < Machine.local().limit < limit


def test_the_plan_follows_the_workers(client):
    found = Machine.current()
    assert (found.processes, found.threads, found.limit) == (2, 1, 14 * 10**8)


@pytest.mark.parametrize("limit", ["lots", "GB", "", -5, 0, "5 parsecs", [1]])
def test_a_senseless_limit_is_refused(limit):
    with pytest.raises(InputError, match="such as '2GB'"):
        de.config(memory_limit=limit)
