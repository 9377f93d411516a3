"""Finds how much memory the batches of an Arrow IPC file take, before any is read.

pyarrow reads and unpacks a record batch whole, and cannot tell its size first. The sizes are in
the file's metadata, which are FlatBuffers tables that the Arrow format defines in Message.fbs and
File.fbs.
"""

import struct
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import pyarrow as pa

from daskelm.errors import warn

FILE_MAGIC = b"ARROW1"
STREAM_MAGIC = b"\xff\xff\xff\xff"  # This begins each message.

# These are the positions of the fields that are used: of a Footer, a Message, a DictionaryBatch
# and a RecordBatch.
_DICTIONARY_BLOCKS, _BATCH_BLOCKS = 2, 3
_HEADER_TYPE, _HEADER, _BODY_LENGTH = 1, 2, 3
_DATA, _IS_DELTA = 1, 2
_BUFFERS, _COMPRESSION, _VARIADIC_COUNTS = 2, 3, 4

_DICTIONARY_BATCH, _RECORD_BATCH = 2, 3  # the types of header


class _Table(NamedTuple):
    """A FlatBuffers table, which begins at `start` in `data`."""

    data: bytes
    start: int = 0

    def read(self, layout: str, position: int) -> int:
        return struct.unpack_from(layout, self.data, position)[0]

    def follow(self, position: int) -> Self:
        """Return the table or vector that the offset at this position points to."""
        return self._replace(start=position + self.read("<I", position))

    def find(self, field: int) -> int:
        """Return the position of a field, or 0 if it is absent."""
        index = self.start - self.read("<i", self.start)
        slot = 4 + 2 * field
        offset = self.read("<H", index + slot) if slot < self.read("<H", index) else 0
        return self.start + offset if offset else 0

    def number(self, field: int, layout: str) -> int:
        position = self.find(field)
        return self.read(layout, position) if position else 0

    def table(self, field: int) -> Self:
        return self.follow(self.find(field))

    def vector(self, field: int, layout: str) -> list[tuple[int, ...]]:
        if not self.find(field):
            return []
        first = self.table(field).start + 4
        size = self.read("<I", first - 4) * struct.calcsize(layout)
        return list(struct.iter_unpack(layout, self.data[first : first + size]))


def peak_bytes(path: Path, schema: Any, fields: Collection[int], is_stream: bool) -> int:
    """Return the memory that the dictionaries and the largest record batch take, for those fields.

    Raise a ValueError or a struct.error if the metadata are damaged.
    """
    largest = 0
    dictionaries: dict[int, int] = {}
    with path.open("rb") as file:
        messages = _walk_stream(file, path) if is_stream else _walk_file(file)
        for message, body in messages:
            header_type = message.number(_HEADER_TYPE, "B")
            header = message.table(_HEADER)
            if header_type == _DICTIONARY_BATCH:
                key = header.number(0, "<q")
                earlier = dictionaries.get(key, 0) if header.number(_IS_DELTA, "B") else 0
                batch = header.table(_DATA)
                size = _held_bytes(file, body, batch, batch.vector(_BUFFERS, "<QQ"))
                dictionaries[key] = earlier + size
            elif header_type == _RECORD_BATCH:
                size = _held_bytes(file, body, header, _select_buffers(header, schema, fields))
                if is_stream:  # There the other fields are read too, though not unpacked.
                    body_bytes = message.number(_BODY_LENGTH, "<Q")
                    size = body_bytes + size if header.find(_COMPRESSION) else body_bytes
                largest = max(largest, size)
    return largest + sum(dictionaries.values())


def _walk_file(file: IO[bytes]) -> Iterator[tuple[_Table, int]]:
    """Yield each message that a file's footer lists, with the position of its body."""
    end = file.seek(-4 - len(FILE_MAGIC), 2)
    size = int.from_bytes(file.read(4), "little")
    file.seek(end - size)
    footer = _Table(file.read(size)).follow(0)
    for field in (_DICTIONARY_BLOCKS, _BATCH_BLOCKS):
        for start, metadata_bytes, _ in footer.vector(field, "<qi4xq"):
            file.seek(start)
            yield _Table(_read_metadata(file, end)).follow(0), start + metadata_bytes


def _walk_stream(file: IO[bytes], path: Path) -> Iterator[tuple[_Table, int]]:
    """Yield each message of a stream, with the position of its body, and check how it ends."""
    end = path.stat().st_size
    position = 0
    while position < end:
        file.seek(position)
        metadata = _read_metadata(file, end)
        if not metadata:
            if file.tell() < end:
                raise ValueError("it goes on after the end of its stream")
            return
        message = _Table(metadata).follow(0)
        body = file.tell()
        position = body + message.number(_BODY_LENGTH, "<Q")
        if position > end:
            raise ValueError("it ends within a record batch")
        yield message, body
    warn(f"{path.name} lacks the mark that ends an Arrow stream, so it may have been cut short.")


def _read_metadata(file: IO[bytes], end: int) -> bytes:
    """Return the metadata of the message that comes next, which the end of a stream lacks."""
    prefix = file.read(4)
    [size] = struct.unpack("<I", file.read(4) if prefix == STREAM_MAGIC else prefix)
    if file.tell() + size > end:
        raise ValueError("it ends within a message")
    return file.read(size)


def _select_buffers(batch: _Table, schema: Any, fields: Collection[int]) -> list[tuple[int, ...]]:
    """Return the offset and the length of each buffer that those fields have in a record batch."""
    buffers = batch.vector(_BUFFERS, "<QQ")
    if len(fields) == len(schema):
        return buffers
    variadic_counts = (count for [count] in batch.vector(_VARIADIC_COUNTS, "<Q"))
    selected = []
    first = 0
    for index, arrow_type in enumerate(schema.types):
        count = _count_buffers(arrow_type, variadic_counts)
        if index in fields:
            selected += buffers[first : first + count]
        first += count
    return selected


def _count_buffers(arrow_type: Any, variadic_counts: Iterator[int]) -> int:
    """Return how many buffers a field of this type has in a record batch, with its children's."""
    types = pa.types
    arrow_type = getattr(arrow_type, "storage_type", arrow_type)
    if types.is_string_view(arrow_type) or types.is_binary_view(arrow_type):
        return 2 + next(variadic_counts, 0)
    count = arrow_type.num_buffers
    if any(test(arrow_type) for test in (types.is_null, types.is_union, types.is_run_end_encoded)):
        count -= 1  # These have no validity bitmap.
    children = (arrow_type.field(i).type for i in range(arrow_type.num_fields))
    return count + sum(_count_buffers(child, variadic_counts) for child in children)


def _held_bytes(file: IO[bytes], body: int, batch: _Table, buffers: list[tuple[int, ...]]) -> int:
    """Return the size of some buffers as they are stored and, if they are compressed, unpacked."""
    size = sum(length for _, length in buffers)
    if batch.find(_COMPRESSION):
        for offset, length in buffers:
            if length:  # It begins with its unpacked size, or with -1 if it was left as it is.
                file.seek(body + offset)
                size += max(struct.unpack("<q", file.read(8))[0], 0)
    return size
