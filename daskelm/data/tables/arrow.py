"""Streams some columns of an Arrow IPC file, in the file format (Feather) or the stream format."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from daskelm.data.tables import arrow_sizes, names
from daskelm.data.tables.batches import Batching, require_room
from daskelm.data.tables.column_coder import decode
from daskelm.data.tables.dialect import NoRows
from daskelm.errors import InputError

_COLUMN_BYTES = 2000  # what pyarrow's reader holds for each column, beside its cells
_MAX_TEXT_ROWS = 2**10  # the rows in a batch, if any column is not of a primitive type

_ADVICE = (
    "save it in smaller record batches, as pyarrow.feather.write_feather(chunksize=) does, or as "
    "Parquet"
)


class ArrowFile:
    """An Arrow IPC file as a table, without any index that pandas or dask saved with no name.

    One record batch is in memory at a time. The file is read and not mapped, since mapped pages
    would count as the process's memory.
    """

    named = True
    bytes_read = 0

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            magic = file.read(len(arrow_sizes.FILE_MAGIC))
        if magic.startswith(b"FEA1"):
            raise InputError(
                f"{path.name} is in version 1 of Feather, which cannot be streamed. Save it again "
                "with a current pandas, pyarrow or R's arrow."
            )
        self._is_stream = magic != arrow_sizes.FILE_MAGIC
        with self._open([]) as (reader, _):
            self._schema = reader.schema
            header = self._schema.names
        self._fields = [i for i, name in enumerate(header) if not names.is_hidden_index(name)]
        self.names = names.tidy([header[i] for i in self._fields], path.name)
        if not self.names:
            raise NoRows(f"{path.name} has no columns.")

    def __str__(self) -> str:
        return "Arrow stream" if self._is_stream else "Arrow file"

    def reader_bytes(self, positions: Sequence[int]) -> int:
        """Return the reader's memory without a record batch, for which `batches` asks itself."""
        return _COLUMN_BYTES * len(self.names)

    def batches(self, positions: Sequence[int], batching: Batching) -> Iterator[Any]:
        fields = [self._fields[position] for position in positions]
        with self._open(fields) as (reader, file):
            needed = arrow_sizes.peak_bytes(self.path, self._schema, set(fields), self._is_stream)
            require_room(batching.working_bytes + needed, self.path.name, _ADVICE)
            for batch in self._read_record_batches(reader, file):
                # Without this, text that is not UTF-8 would fail far from here.
                batch.validate(full=True)
                yield from _cut(batch, batching)
                del batch  # Or two would be in memory at once.

    def _read_record_batches(self, reader: Any, file: Any) -> Iterator[Any]:
        """Yield the file's own batches, and keep `bytes_read` up to date."""
        if self._is_stream:
            for batch in reader:
                self.bytes_read = file.tell()
                yield batch
                del batch
        else:
            for index in range(reader.num_record_batches):
                self.bytes_read = file.size() * (index + 1) // reader.num_record_batches
                yield reader.get_batch(index)

    @contextmanager
    def _open(self, fields: list[int]) -> Iterator[tuple[Any, Any]]:
        """Yield a reader of those fields, or else of all, and its file. Explain any damage."""
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        open_reader = pa.ipc.open_stream if self._is_stream else pa.ipc.open_file
        with pa.OSFile(str(self.path)) as file:
            try:
                yield open_reader(file, options=options), file
            except InputError:
                raise
            except (pa.ArrowException, OSError, ValueError, struct.error) as error:
                raise InputError(
                    f"{self.path.name} is damaged, cut short or not an Arrow file: {error}"
                ) from error


def _cut(batch: Any, batching: Batching) -> Iterator[Any]:
    """Yield a record batch in pieces of the batching's size, which share no memory with it."""
    row_bytes = 16 * batch.num_columns + batch.get_total_buffer_size() // max(len(batch), 1)
    n_rows = max(batching.size // row_bytes, 1)
    if not all(map(pa.types.is_primitive, batch.schema.types)):
        n_rows = min(n_rows, _MAX_TEXT_ROWS)  # Text may be far longer decoded, or in some rows.
    for start in range(0, len(batch), n_rows):
        columns = list(map(_copy, batch.slice(start, n_rows).columns))
        yield pa.record_batch(columns, names=batch.schema.names)


def _copy(column: Any) -> Any:
    """Return a copy of a slice. A category gets a dictionary of only the levels that it has."""
    values = decode(column)
    if pa.types.is_dictionary(column.type) and not pa.types.is_nested(values.type):
        return values.dictionary_encode()
    return pa.concat_arrays([values])
