"""Keeps a record made from each row for later passes: in memory, on disk or on the workers.

A record is one element of a NumPy array with a structured dtype, such as a row of H with its Y.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise

import dask.array as da
import numpy as np

from daskelm.engine.executor import Executor, this_process
from daskelm.engine.machine import Machine
from daskelm.engine.plan import Cost, make_plan
from daskelm.engine.progress import Progress
from daskelm.engine.reduce import Batches, NoSummary, Pass, leaf_tasks
from daskelm.engine.rows import Rows
from daskelm.engine.running import run_pass
from daskelm.engine.scratch import ScratchFile
from daskelm.engine.sources import StoredSource, cut_points

# A function that yields the records of a leaf in slices, each after the number of its first row.
MakeRecords = Callable[[Batches], Iterator[tuple[int, np.ndarray]]]

_WORKER_CHUNK_BYTES = 2**25  # the size of a chunk of records on a cluster, if there are enough


@contextmanager
def cache_records(
    make_records: MakeRecords, rows: Rows, *, dtype: np.dtype, cost: Cost, place: str
) -> Iterator[tuple[Rows, Machine]]:
    """Store the records in one pass. Yield them as the X of new rows, with the machine to read on.

    A cluster's workers hold the records, and spill them as they are set to. Otherwise `place` is
    "memory" or "disk", and only this process can reach them.
    """
    machine = Machine.current().wait_for_workers()
    if machine.client:
        array = _cache_on_workers(make_records, rows, dtype=dtype, cost=cost, machine=machine)
        yield Rows.of(X=array), Machine.current()
        return

    size = len(rows) * dtype.itemsize
    with ExitStack() as stack:
        if place == "memory":
            records: np.ndarray | _RecordsOnDisk = np.empty(len(rows), dtype)
            cost = replace(cost, shared_bytes=cost.shared_bytes + size)
        else:
            records = _RecordsOnDisk(stack.enter_context(ScratchFile(size)), len(rows), dtype)
        job = Pass("storing", partial(_store_leaf, records, make_records), cost)
        run_pass(job, rows, this_process())
        yield Rows.of(X=records), this_process()


class _RecordsOnDisk(StoredSource):
    """A vector of records in a scratch file, which can be assigned to by slices."""

    copies = 1

    def __init__(self, file: ScratchFile, n_rows: int, dtype: np.dtype) -> None:
        super().__init__((n_rows,), dtype, 1)
        self._file = file

    def __setitem__(self, rows: slice, records: np.ndarray) -> None:
        self._file.write(rows.start * self.row_bytes, records)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._file.map(start * self.row_bytes, stop - start, self.dtype)


def _store_leaf(
    records: np.ndarray | _RecordsOnDisk, make_records: MakeRecords, batches: Batches
) -> NoSummary:
    for start, part in make_records(batches):
        records[start : start + len(part)] = part
    return NoSummary()


def _cache_on_workers(
    make_records: MakeRecords, rows: Rows, *, dtype: np.dtype, cost: Cost, machine: Machine
) -> da.Array:
    """Return the records as a persisted dask array, with one chunk for each leaf."""
    rows_per_thread = -(-len(rows) // (machine.processes * machine.threads))
    max_rows = min(_WORKER_CHUNK_BYTES // dtype.itemsize, rows_per_thread)
    step = cost.leaf_step or 1
    leaf_rows = max(max_rows // step, 1) * step
    leaves = list(pairwise(cut_points(0, len(rows), leaf_rows)))
    chunk_bytes = leaves[0][1] * dtype.itemsize
    cost = replace(cost, task_bytes=cost.task_bytes + 2 * chunk_bytes)
    plan = replace(make_plan("storing", rows, cost, machine), leaves=leaves)

    with Executor(machine) as executor, Progress("storing", len(rows), machine.client) as progress:
        join_leaf = partial(_join_records, make_records)
        tasks = leaf_tasks("storing", join_leaf, rows, plan=plan, progress=progress)
        chunks = [
            da.from_delayed(task, (stop - start,), dtype)
            for task, (start, stop) in zip(tasks, leaves, strict=True)
        ]
        (array,) = executor.persist([da.concatenate(chunks)])
        executor.wait(array)
    return array


def _join_records(make_records: MakeRecords, batches: Batches) -> np.ndarray:
    """Return all the records of one leaf as one array."""
    # The slices may all be one buffer, so each is copied before the next is made.
    return np.concatenate([part.copy() for _, part in make_records(batches)])
