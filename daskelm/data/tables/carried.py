"""Columns that are no input, such as ids to keep and groups, in a scratch file."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from daskelm.data.tables.column_coder import decoded
from daskelm.errors import InputError


@dataclass
class Carried:
    """Columns as they came, kept on disk batch by batch."""

    path: Path
    names: list[str]
    starts: list[int] = field(default_factory=lambda: [0])
    offsets: list[int] = field(default_factory=lambda: [0])
    schemas: list[Any] = field(default_factory=list)  # of each batch
    schema: Any = None  # that holds them all

    def append(self, arrays: Sequence[Any]) -> None:
        batch = pa.record_batch(list(map(decoded, arrays)), names=self.names)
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
        first, last = bisect_right(self.starts, start) - 1, bisect_right(self.starts, stop - 1)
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
