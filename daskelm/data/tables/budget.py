"""Keeps the parsing of a table within the memory limit."""

import pyarrow as pa

from daskelm.engine.machine import Machine, release_memory
from daskelm.engine.settings import format_size
from daskelm.errors import MemoryLimitError

BATCH_BYTES, _SMALL_BATCH_BYTES = 8 * 2**20, 2**20

# A batch is there as cells, as text and twice as coded rows, beside the pieces of the next one.
# Arrow's allocator holds about as much again.
_COPIES, _FIXED_BYTES = 10, 16 * 2**20


def batch_bytes() -> int:
    """Return the size of a batch of cells: large for speed, unless memory is short."""
    machine = Machine.local()
    affordable = (machine.limit - machine.held) // (8 * _COPIES)
    return min(max(affordable, _SMALL_BATCH_BYTES), BATCH_BYTES)


def working_bytes(batch: int) -> int:
    """Return the memory that it takes to code batches of this size."""
    return _FIXED_BYTES + _COPIES * batch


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
