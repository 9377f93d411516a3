"""Keeps the parsing of a table within the memory limit."""

import pyarrow as pa

from daskelm.engine.machine import Machine, release_memory
from daskelm.engine.settings import format_size
from daskelm.errors import MemoryLimitError

BATCH_BYTES = 8 * 2**20

# A batch is there as cells, as text, twice as coded rows, and beside the pieces of the next one.
WORKING_BYTES = 6 * BATCH_BYTES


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
