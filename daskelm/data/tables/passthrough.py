"""Columns that are not inputs, such as ids to copy to the output and groups, in a scratch file."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from daskelm.data.tables.column_coder import decode
from daskelm.errors import InputError


@dataclass
class PassthroughColumns:
    """Columns that pass through a job unchanged, stored on disk as a series of Arrow batches."""

    path: Path
    names: list[str]
    starts: list[int] = field(default_factory=lambda: [0])  # each batch's first row, then the end
    offsets: list[int] = field(default_factory=lambda: [0])  # the same boundaries, in bytes
    schemas: list[Any] = field(default_factory=list)  # the Arrow schema of each batch
    schema: Any = None  # the Arrow schema to which every batch can be cast

    def append(self, arrays: Sequence[Any]) -> None:
        """Write a batch of rows, given as one Arrow array for each column, at the file's end."""
        batch = pa.record_batch(list(map(decode, arrays)), names=self.names)
        try:
            both = [self.schema or batch.schema, batch.schema]
            self.schema = pa.unify_schemas(both, promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(
                f"The columns to keep have different types in different files: {error}"
            ) from error
        with self.path.open("ab") as file:
            self.offsets.append(self.offsets[-1] + file.write(batch.serialize()))
        self.starts.append(self.starts[-1] + len(batch))
        self.schemas.append(batch.schema)

    @property
    def row_bytes(self) -> int:
        """The mean size of a row, in the batch where that is largest."""
        sizes = np.diff(self.offsets) / np.maximum(np.diff(self.starts), 1)
        return int(sizes.max(initial=0)) + 1

    def read(self, start: int, stop: int) -> Any:
        """Return the rows from `start` to `stop` as an Arrow table."""
        first = bisect_right(self.starts, start) - 1
        last = bisect_right(self.starts, stop - 1)
        sizes = np.diff(self.offsets[first : last + 1]).tolist()
        with pa.memory_map(str(self.path)) as file:
            file.seek(self.offsets[first])
            batches = [
                pa.ipc.read_record_batch(file.read_buffer(size), schema).cast(self.schema)
                for size, schema in zip(sizes, self.schemas[first:last], strict=True)
            ]
            table = pa.Table.from_batches(batches, self.schema)
            offset = start - self.starts[first]
            # Taking the rows copies them, so that nothing keeps the file mapped.
            return table.take(np.arange(offset, min(offset + stop - start, len(table))))
