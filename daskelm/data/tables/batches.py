"""Cuts a table into batches, and keeps their parsing within the memory limit."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from daskelm.engine import checkpoint
from daskelm.engine.machine import Machine, release_memory
from daskelm.engine.settings import format_size
from daskelm.errors import MemoryLimitError

BATCH_BYTES = 8 * 2**20  # the size of a batch when memory is plentiful
_MIN_BATCH_BYTES = 2**20

# A batch is in memory as cells, as text and twice as coded rows, beside the pieces of the next one.
# Arrow's allocator holds about as much again.
_COPIES = 10
_FIXED_BYTES = 16 * 2**20  # the memory that coding takes whatever the size of a batch

# At most this many arrays wait to be joined, since each takes about a kilobyte beside its cells.
_MAX_PENDING_ARRAYS = 10_000


@dataclass(frozen=True)
class Batching:
    """The size of a table's batches: large for speed, unless memory is short.

    Release 0.1.0 summed each column's mean batch by batch, so the last bits of its fill values
    follow from where it cut. A checkpoint that it began has a digest of those bits, and is
    therefore resumed with the same cuts: from all the columns, with nothing spared for memory.
    """

    size: int = BATCH_BYTES  # in bytes
    as_in_first_release: bool = False

    @classmethod
    def current(cls) -> Self:
        """Return the batching that suits the free memory, or the checkpoint being resumed."""
        saved = checkpoint.current()
        if saved and saved.is_of_first_release:
            return cls(as_in_first_release=True)
        machine = Machine.local()
        affordable = (machine.limit - machine.held) // (8 * _COPIES)
        return cls(min(max(affordable, _MIN_BATCH_BYTES), BATCH_BYTES))

    @property
    def working_bytes(self) -> int:
        """The memory that it takes to code such batches."""
        return _FIXED_BYTES + _COPIES * self.size

    def regroup(self, batches: Iterable[Any]) -> Iterator[Any]:
        """Join small batches, since each column of each batch costs a few calls in Python."""
        group: list[Any] = []
        group_bytes = 0
        for batch in batches:
            batch_bytes = batch.get_total_buffer_size()
            if self.as_in_first_release:
                is_full = group_bytes > self.size
            else:
                coded_bytes = 8 * batch.num_rows * batch.num_columns
                batch_bytes = max(batch_bytes, coded_bytes)
                is_full = group_bytes + batch_bytes > self.size
            if group and (is_full or batch.schema != group[0].schema):
                yield _join(group)
                group = []
                group_bytes = 0
            group.append(batch)
            group_bytes += batch_bytes
            if len(group) > 1 and len(group) * batch.num_columns > _MAX_PENDING_ARRAYS:
                group = [pa.concat_batches(group)]
        if group:
            yield _join(group)


def read_ahead(batches: Iterator[Any]) -> Iterator[Any]:
    """Yield the batches, while another thread reads the next one."""
    with ThreadPoolExecutor(1) as reader:
        pending = reader.submit(next, batches, None)
        while (batch := pending.result()) is not None:
            pending = reader.submit(next, batches, None)
            yield batch


def _join(batches: list[Any]) -> Any:
    return pa.concat_batches(batches) if len(batches) > 1 else batches[0]


def require_room(needed: int, source: str, advice: str) -> None:
    """Raise a MemoryLimitError unless the process can take this many more bytes."""
    machine = Machine.local()
    if machine.held + needed > machine.limit:
        pa.default_memory_pool().release_unused()
        release_memory()
        machine = Machine.local()
    if machine.held + needed > machine.limit:
        raise MemoryLimitError(
            f"Reading {source} needs at least {format_size(machine.held + needed)} in this "
            f"process, counting the {format_size(machine.held)} that it holds already, but the "
            f"memory limit is {format_size(machine.limit)}. Raise the limit, or {advice}."
        )
