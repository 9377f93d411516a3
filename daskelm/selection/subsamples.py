"""Small subsamples of the rows, drawn at random and without overlap, however they are sorted."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from daskelm.engine.machine import Machine
from daskelm.engine.partition import Partitions, partition_rows
from daskelm.engine.plan import Cost
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.sparse import SparseBatch
from daskelm.maths.features.layer import LayerShape
from daskelm.maths.features.scaling import as_floats
from daskelm.maths.features.targets import Targets
from daskelm.maths.hashing import permute_indices
from daskelm.maths.linear.moments import EncodedBatch
from daskelm.passes.checks import filter_rows
from daskelm.storage.stored_names import stored_as

T = TypeVar("T")

# A task takes a partition of several subsamples, so that there are few tasks to schedule.
_PARTITION_BYTES = 2**23  # at most, unless one subsample is larger
_MIN_TASKS_PER_THREAD = 16  # if there are that many subsamples

_RECORD_ENTRIES = 16  # of a sparse row that one record holds


@stored_as("Blocks", "count size n_usable n_rows seed")
@dataclass(frozen=True)
class Subsamples:
    """Disjoint random subsamples of the rows. It is also a `FoldAssigner`.

    Each row gets a position in a random permutation of all the rows, and subsample i has those
    whose positions are from i · span up to (i + 1) · span.
    """

    count: int
    size: int  # the usable rows of a subsample, on average: the others have positions too
    n_usable: int
    n_rows: int
    seed: int

    leaf_step = 0

    @property
    def span(self) -> int:
        """The number of positions in a subsample."""
        return self.size * self.n_rows // self.n_usable

    def assign(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield the batches with a cell for each subsample, and a last one for the other rows."""
        for batch in batches:
            yield replace(batch, groups=np.minimum(self._positions(batch) // self.span, self.count))

    def draw(
        self, rows: Rows, targets: Targets, missing: str
    ) -> AbstractContextManager[Partitions]:
        """Sort the subsamples' rows into partitions of a few subsamples each, in one pass."""
        machine = Machine.current()
        record_bytes = self.record_bytes(rows, targets)
        min_tasks = _MIN_TASKS_PER_THREAD * machine.threads * machine.processes
        max_per_partition = _PARTITION_BYTES // (self.size * record_bytes)
        per_partition = max(min(self.count // min_tasks, max_per_partition), 1)
        return partition_rows(
            partial(self._partition, targets, missing, per_partition),
            rows.without("groups"),
            count=math.ceil(self.count / per_partition),
            size=self.count * self.size * record_bytes,
            cost=Cost(flops=20 * record_bytes + 5000, row_bytes=3 * record_bytes),
        )

    @stored_as("each")
    def apply_to_each(
        self, work: Callable[[int, EncodedBatch], T], records: np.ndarray
    ) -> Iterator[T]:
        """Yield `work(number, rows)` for each subsample in one partition's records."""
        order = records["position"].argsort(kind="stable")
        numbers, firsts = np.unique(records["position"][order] // self.span, return_index=True)
        for number, members in zip(numbers.tolist(), np.split(order, firsts[1:]), strict=False):
            yield work(number, _from_records(records, members))

    def partition_bytes(self, rows: Rows, targets: Targets, shape: LayerShape) -> int:
        """Return the memory that a task needs for the rows of its partition, with such a layer."""
        size = 3 * max(_PARTITION_BYTES, self.size * self.record_bytes(rows, targets))
        if rows["X"].n_entries and not shape.takes_sparse_rows:
            size += 24 * self.size * shape.n_inputs
        return size

    @staticmethod
    def record_bytes(rows: Rows, targets: Targets) -> int:
        """Return the bytes of one row's records: its X, Y, weight and position."""
        X = rows["X"]
        itemsize = as_floats(np.empty(0, X.dtype)).itemsize
        other_bytes = 8 * targets.n_columns + 16
        if X.n_entries:
            n_records = X.n_entries // _RECORD_ENTRIES + 2
            return n_records * (_RECORD_ENTRIES * (itemsize + 8) + 8 + other_bytes)
        return X.shape[1] * itemsize + other_bytes

    def _positions(self, batch: Batch) -> np.ndarray:
        """Return each row's position in the random permutation."""
        return permute_indices(np.arange(batch.start, batch.stop), self.n_rows, self.seed)

    @stored_as("_sort")
    def _partition(
        self, targets: Targets, missing: str, per_partition: int, batch: Batch
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a record for each of a batch's rows that is in a subsample, and its partition."""
        batch, _ = filter_rows(replace(batch, groups=self._positions(batch)), missing)
        batch = batch.select(batch.groups < self.count * self.span)
        Y, weight = targets.encode(batch.y, batch.weight)
        records = _to_records(batch.X, {"Y": Y, "weight": weight, "position": batch.groups})
        records = records[records["weight"] > 0]  # a class may have weight 0
        return records, records["position"] // (self.span * per_partition)


def _to_records(X: Any, others: dict[str, np.ndarray]) -> np.ndarray:
    """Return records of one size: one for a dense row, and as many as a sparse one needs."""
    if isinstance(X, SparseBatch):
        lengths = np.diff(X.indptr)
        counts = lengths // _RECORD_ENTRIES + 1
        shifts = (counts.cumsum() - counts) * _RECORD_ENTRIES - X.indptr[:-1]
        places = np.arange(X.nnz) + shifts.repeat(lengths)
        entries = {"X": as_floats(X.data), "columns": X.indices.astype(np.int64)}
        fields = {"n_columns": np.full(counts.sum(), X.shape[1])}
        for name, values in entries.items():
            fields[name] = np.zeros((counts.sum(), _RECORD_ENTRIES), values.dtype)
            fields[name].flat[places] = values
        fields |= {name: values.repeat(counts, axis=0) for name, values in others.items()}
    else:
        fields = {"X": as_floats(X)} | others
    dtype = [(name, values.dtype, values.shape[1:]) for name, values in fields.items()]
    records = np.empty(len(fields["X"]), dtype)
    for name, values in fields.items():
        records[name] = values
    return records


def _from_records(records: np.ndarray, members: np.ndarray) -> EncodedBatch:
    """Return the rows that some of the records hold. `members` lists those in order of position."""
    X, Y, weight = (records[name][members] for name in EncodedBatch._fields)
    if "columns" not in (records.dtype.names or ()):
        return EncodedBatch(X, Y, weight)
    _, firsts = np.unique(records["position"][members], return_index=True)
    indptr = np.r_[firsts, len(members)] * _RECORD_ENTRIES
    shape = len(firsts), records["n_columns"][0]
    matrix = SparseBatch((X.ravel(), records["columns"][members].ravel(), indptr), shape)
    matrix.eliminate_zeros()
    return EncodedBatch(matrix, Y[firsts], weight[firsts])
