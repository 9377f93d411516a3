"""Streams some columns of a Parquet file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from daskelm.data.tables import names
from daskelm.data.tables.batches import Batching, require_room
from daskelm.data.tables.dialect import NoRows
from daskelm.errors import InputError

_BUFFER_BYTES = 2**14  # of the file, for each column
_PAGE_BYTES, _PAGE_ROWS = 2**20, 2**11  # writers end a page at this size, but look only so often
_COLUMN_BYTES = 14_000  # what pyarrow's reader holds for each, beside its pages
_FOOTER_GROWTH = 10  # once it is parsed
_FEWEST_ROWS, _MOST_ROWS, _MOST_TEXT_ROWS = 64, 2**16, 2**10


class ParquetFile:
    named, bytes_read = True, 0

    def __init__(self, path: Path) -> None:
        import pyarrow.parquet as pq

        with path.open("rb") as file:
            file.seek(-8, 2)
            footer_bytes = min(int.from_bytes(file.read(4), "little"), file.tell())
        require_room(_FOOTER_GROWTH * footer_bytes, path.name, "save it in fewer row groups")
        self.path, self._metadata = path, pq.read_metadata(path)
        self._groups = list(map(self._metadata.row_group, range(self._metadata.num_row_groups)))
        self._n_rows = sum(group.num_rows for group in self._groups)  # the footer's may be wrong
        if not self._n_rows:
            raise NoRows(f"{path.name} has no rows.")
        self._fields = [
            field
            for field in self._metadata.schema.to_arrow_schema()
            if not names.is_hidden_index(field.name)
        ]
        self.names = names.tidy([field.name for field in self._fields], path.name)

    def __str__(self) -> str:
        return "Parquet"

    def held_bytes(self, places: Sequence[int]) -> int:
        """Each column has a page open, both as it is stored and unpacked."""
        n_rows, sizes = self._column_bytes(places)
        return sum(
            _COLUMN_BYTES + 2 * min(size, max(_PAGE_BYTES, _PAGE_ROWS * size // n_rows))
            for size in sizes
        )

    def batches(self, places: Sequence[int], batching: Batching) -> Iterator[Any]:
        import pyarrow.parquet as pq

        columns = [self._fields[place].name for place in places]
        size, done, step = self.path.stat().st_size, 0, self._step(places, batching)
        try:
            with pq.ParquetFile(
                self.path,
                metadata=self._metadata,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",  # nanoseconds overflow after the year 2262
            ) as file:
                for batch in file.iter_batches(step, columns=columns, use_threads=False):
                    batch.validate(full=True)  # or text that is not UTF-8 would fail far from here
                    done += len(batch)
                    self.bytes_read = size * done // self._n_rows
                    yield batch.select(columns)
        except (pa.ArrowException, OSError) as error:
            fault = "is encrypted" if "crypt" in str(error).lower() else "is damaged"
            raise InputError(f"{self.path.name} {fault}: {error}") from error

    def _step(self, places: Sequence[int], batching: Batching) -> int:
        """Return the rows in a batch. Text may be far longer decoded than its stored size shows."""
        if batching.as_in_first_release:
            return min(max(batching.size // (16 * len(places)), _FEWEST_ROWS), _MOST_ROWS)
        n_rows, sizes = self._column_bytes(places)
        row_bytes = 16 * len(places) + sum(sizes) // n_rows
        has_text = not all(pa.types.is_primitive(self._fields[place].type) for place in places)
        limit = _MOST_TEXT_ROWS if has_text else _MOST_ROWS
        return min(max(batching.size // row_bytes, _FEWEST_ROWS), limit)

    def _column_bytes(self, places: Sequence[int]) -> tuple[int, list[int]]:
        """Return the rows of the largest row group, and those columns' unpacked sizes in it."""
        wanted = {self._fields[place].name for place in places}
        group = max(self._groups, key=lambda group: (group.num_rows > 0, group.total_byte_size))
        return group.num_rows, [
            chunk.total_uncompressed_size
            for chunk in map(group.column, range(group.num_columns))
            if {chunk.path_in_schema, chunk.path_in_schema.partition(".")[0]} & wanted
        ]
