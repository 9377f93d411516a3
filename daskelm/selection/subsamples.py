"""Little blocks of rows, drawn at random and without overlap, however the rows are sorted."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from daskelm.engine.machine import Machine
from daskelm.engine.partition import Partitions, partition_rows
from daskelm.engine.plan import Cost
from daskelm.engine.rows import Batch, Rows
from daskelm.maths.features.scaling import as_floats
from daskelm.maths.features.targets import Targets
from daskelm.maths.hashing import permute_indices
from daskelm.maths.linear.moments import EncodedBatch
from daskelm.passes.checks import filter_rows
from daskelm.storage.stored_names import stored_as

T = TypeVar("T")

_BATCH_BYTES, _BATCHES_PER_THREAD = 2**23, 16


@stored_as("Blocks", "count size n_usable n_rows seed")
@dataclass(frozen=True)
class Subsamples:
    """Each row draws a ticket, and a block takes a run of tickets."""

    count: int
    size: int  # of a block, on average: rows that are not usable draw tickets too
    n_usable: int
    n_rows: int
    seed: int

    leaf_step = 0

    @property
    def span(self) -> int:
        return self.size * self.n_rows // self.n_usable

    def assign(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """As a dealer, with a cell for each block and a last one for the other rows."""
        for batch in batches:
            yield replace(batch, groups=np.minimum(self._tickets(batch) // self.span, self.count))

    def draw(
        self, rows: Rows, targets: Targets, missing: str
    ) -> AbstractContextManager[Partitions]:
        """In batches, so that there are few tasks to schedule. It takes one pass."""
        machine, record = Machine.current(), self.record_bytes(rows, targets)
        tasks = _BATCHES_PER_THREAD * machine.threads * machine.processes
        blocks_per_task = max(min(self.count // tasks, _BATCH_BYTES // (self.size * record)), 1)
        sorter = partial(self._sort, targets, missing, blocks_per_task)
        size, cost = self.count * self.size * record, Cost(20 * record + 5000, 3 * record)
        count = math.ceil(self.count / blocks_per_task)
        return partition_rows(sorter, rows.without("groups"), count=count, size=size, cost=cost)

    @stored_as("each")
    def each(self, work: Callable[[int, EncodedBatch], T], records: np.ndarray) -> Iterator[T]:
        """Yield `work(number, rows)` for each subsample in one partition's records."""
        order = records["ticket"].argsort()
        numbers, firsts = np.unique(records["ticket"][order] // self.span, return_index=True)
        for number, chosen in zip(numbers.tolist(), np.split(order, firsts[1:]), strict=False):
            yield work(
                number, EncodedBatch(*(records[name][chosen] for name in EncodedBatch._fields))
            )

    def partition_bytes(self, rows: Rows, targets: Targets) -> int:
        return 3 * max(_BATCH_BYTES, self.size * self.record_bytes(rows, targets))

    @staticmethod
    def record_bytes(rows: Rows, targets: Targets) -> int:
        X = rows["X"]
        return X.shape[1] * as_floats(np.empty(0, X.dtype)).itemsize + 8 * targets.n_columns + 16

    def _tickets(self, batch: Batch) -> np.ndarray:
        return permute_indices(np.arange(batch.start, batch.stop), self.n_rows, self.seed)

    @stored_as("_sort")
    def _sort(
        self, targets: Targets, missing: str, blocks_per_task: int, batch: Batch
    ) -> tuple[np.ndarray, np.ndarray]:
        batch = filter_rows(replace(batch, groups=self._tickets(batch)), missing)[0]
        batch = batch.select(batch.groups < self.count * self.span)
        Y, weight = targets.encode(batch.y, batch.weight)
        fields = {"X": as_floats(batch.X), "Y": Y, "weight": weight, "ticket": batch.groups}
        records = np.empty(len(batch), [(k, v.dtype, v.shape[1:]) for k, v in fields.items()])
        for name, values in fields.items():
            records[name] = values
        records = records[weight > 0]  # a class may have weight 0
        return records, records["ticket"] // (self.span * blocks_per_task)
