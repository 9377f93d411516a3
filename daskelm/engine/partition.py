"""Sorts rows into partitions in one pass, and works on each partition as a `dask.delayed` task.

This is how the many small trainings of hypothesis stability and of the Bag of Little Bootstraps
run in parallel: see `Partitions.map`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import getitem
from typing import Any, TypeVar

import dask
import numpy as np

from daskelm.engine.executor import Executor, this_process
from daskelm.engine.machine import Machine
from daskelm.engine.plan import Cost, make_plan
from daskelm.engine.progress import Progress
from daskelm.engine.reduce import Batches, NoSummary, Pass, leaf_tasks
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.running import run_pass
from daskelm.engine.scratch import ScratchFile, StoredArray
from daskelm.engine.tasks import run_tasks

T = TypeVar("T")

# A function that returns the records of a batch, and the number of the partition of each.
Partitioner = Callable[[Batch], tuple[np.ndarray, np.ndarray]]

_MAX_BYTES_IN_MEMORY = 2**25  # larger partitions go to disk
_WRITE_BUFFER_BYTES = 2**23  # in each leaf, so that it writes large pieces


@dataclass(frozen=True)
class Partitions:
    """Records that have been sorted into partitions, each in no certain order."""

    pieces: list[Any]  # for each partition, what a task is given as its arrays of records
    identity: Any  # all that the records depend on, for the checkpoint's keys

    def map(
        self,
        name: str,
        work: Callable[[np.ndarray], Iterable[T]],
        cost: Cost,
        types: Sequence[type] = (),
    ) -> list[T]:
        """Run `work` on every partition in parallel, and return all that it yields, in order.

        `cost.task_bytes` is the memory of one task. Each task's results are saved in the
        checkpoint, which needs to know the `types` that they hold beside plain values and arrays.
        """
        results = run_tasks(
            name,
            partial(_read_and_work, work),
            self.pieces,
            cost=cost,
            identity=(self.identity, work),
            types=types,
            unit="batches",
        )
        return [item for result in results for item in result]


@contextmanager
def partition_rows(
    partitioner: Partitioner, rows: Rows, *, count: int, size: int, cost: Cost
) -> Iterator[Partitions]:
    """Sort the rows into `count` partitions of about `size` bytes in all, in one pass.

    The partitions stay on a cluster's workers, or else in a scratch file, until the `with` ends.
    """
    cost = replace(cost, task_bytes=cost.task_bytes + 3 * _WRITE_BUFFER_BYTES)
    identity = (partitioner, rows)
    machine = Machine.current().wait_for_workers()
    if machine.client:
        plan = make_plan("drawing", rows, cost, machine)
        with (
            Progress("drawing", len(rows), machine.client) as progress,
            Executor(machine) as executor,
        ):
            split_leaf = partial(_split_leaf, partitioner, count)
            leaves = leaf_tasks("drawing", split_leaf, rows, plan=plan, progress=progress)
            join = dask.delayed(np.concatenate)
            take = dask.delayed(getitem)
            joined = [join([take(leaf, i) for leaf in leaves]) for i in range(count)]
            yield Partitions([[partition] for partition in executor.persist(joined)], identity)
        return

    with ScratchFile(size, in_memory=size <= _MAX_BYTES_IN_MEMORY) as file:
        writer = _PartitionWriter(file, partitioner, count)
        cost = replace(cost, shared_bytes=cost.shared_bytes + 2 * min(size, _MAX_BYTES_IN_MEMORY))
        run_pass(Pass("drawing", writer.write_leaf, cost), rows, this_process())
        yield Partitions(writer.pieces, identity)


def _read_and_work(
    work: Callable[[np.ndarray], Iterable[T]], pieces: Sequence[np.ndarray | StoredArray]
) -> Iterable[T]:
    """Read one partition and work on it."""
    if not pieces:
        return ()
    return work(np.asarray(pieces[0]) if len(pieces) == 1 else np.concatenate(pieces))


class _PartitionWriter:
    """Writes each leaf's records to a scratch file, in one piece for each partition at a time."""

    def __init__(self, file: ScratchFile, partitioner: Partitioner, count: int) -> None:
        self._file = file
        self._partitioner = partitioner
        self.pieces: list[list[StoredArray]] = [[] for _ in range(count)]

    def write_leaf(self, batches: Batches) -> NoSummary:
        """Write the records of one leaf. Several threads may do so at once."""
        buffered: list[tuple[np.ndarray, np.ndarray]] = []
        for batch in batches:
            buffered.append(self._partitioner(batch))
            if sum(records.nbytes for records, _ in buffered) > _WRITE_BUFFER_BYTES:
                self._flush(buffered)
        if buffered:
            self._flush(buffered)
        return NoSummary()

    def _flush(self, buffered: list[tuple[np.ndarray, np.ndarray]]) -> None:
        """Write the buffered records, and empty the buffer."""
        records, partitions = map(np.concatenate, zip(*buffered, strict=True))
        buffered.clear()
        for i in np.unique(partitions).tolist():
            self.pieces[i].append(self._file.store(records[partitions == i]))


def _split_leaf(partitioner: Partitioner, count: int, batches: Batches) -> list[np.ndarray]:
    """Return a leaf's records for each partition."""
    records, partitions = map(np.concatenate, zip(*map(partitioner, batches), strict=True))
    return [records[partitions == i] for i in range(count)]
