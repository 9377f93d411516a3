"""Streams a JSON Lines file through pyarrow's JSON reader."""

import json
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, starmap
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json

from daskelm.data.tables import names, streams
from daskelm.data.tables.batches import Batching, require_room
from daskelm.data.tables.dialect import NoRows
from daskelm.data.tables.json_types import JsonType, to_array
from daskelm.data.tables.options import MAX_COLUMNS, MAX_ROW_BYTES
from daskelm.errors import InputError, warn

MAX_DEPTH = 32  # of objects and lists within one another

_PARSER_BYTES = 24 * 2**20  # what parsing a block holds
_COLUMN_BYTES = 4000  # what it holds for each column
_CELL_BYTES = 12  # what it holds for each key that an object has, or lacks
_MAX_CELLS = 2**20  # the most such cells that are parsed at a time

_CONVERT = (
    "Save it with one object on each line, as jq -c '.[]' does with an array, or pandas' "
    "to_json(orient='records', lines=True)."
)


class JsonLinesFile:
    """A file with one JSON object on each line. A nested object gives columns such as `user.id`.

    Any row may bring a new key or a wider type, so the file is read twice: for its columns, and
    then for their cells. pyarrow is always told the types, since it would infer them from the first
    block alone, round long integers and drop time zones. It is given one block at a time, so that
    it does not read ahead. A block that it refuses goes through Python's parser, which is slower
    but takes any types, and knows the line of a fault.
    """

    named = True
    bytes_read = 0

    def __init__(self, path: Path, encoding: str | None, known_names: Collection[str]) -> None:
        """Read the whole file to find its columns, which may have `known_names`."""
        self.path = path
        self._to_utf8 = streams.Utf8Transcoder(path, encoding)
        self._type = JsonType()
        self._n_fields = 0
        self._n_rows = 0
        self._find_types()
        if not self._n_rows:
            raise NoRows(f"{path.name} has no rows.")
        self._columns = list(self._type.columns())
        if not self._columns:
            raise InputError(f"{path.name} has no columns: its objects are all empty.")
        self.names = names.tidy((".".join(keys) for keys, _ in self._columns), path.name)
        is_nested = any(field.kinds & {dict, list} for field in self._type.fields.values())
        is_expected = any(i is not None for i in names.match(known_names, self.names))
        if self._n_rows == 1 and is_nested and not is_expected:
            warn(f"{path.name} is one JSON object, and so one row. Is it a whole table? {_CONVERT}")

    def __str__(self) -> str:
        return "JSON Lines"

    def reader_bytes(self, positions: Sequence[int]) -> int:
        return _PARSER_BYTES + _COLUMN_BYTES * self._n_fields

    def batches(self, positions: Sequence[int], batching: Batching) -> Iterator[Any]:
        top_keys = set()
        for position in positions:
            keys, column = self._columns[position]
            top_keys.add(keys[0])
            if len(column.kinds) > 1 and column.kinds & {dict, list}:
                warn(
                    f"Column {self.names[position]!r} of {self.path.name} mixes lists or objects "
                    "with other values, so it is read as text. Write null where it has no value."
                )
        row_type = pa.struct(field for field in self._type.to_arrow() if field.name in top_keys)
        # An object is parsed whole, so some of the columns that it gives may not be wanted.
        parsed = [i for i, (keys, _) in enumerate(self._columns) if keys[0] in top_keys]
        wanted = [bisect_left(parsed, position) for position in positions]
        for first_line, lines in chain.from_iterable(starmap(self._split, self._read_lines())):
            rows = _parse_with_arrow(lines, row_type, other_keys="ignore")
            if rows is None:
                rows = to_array(self._parse_with_python(lines, first_line), row_type)
            table = pa.Table.from_struct_array(rows)
            while any(map(pa.types.is_struct, table.schema.types)):
                table = table.flatten()
            yield from table.select(wanted).to_batches()

    def _find_types(self) -> None:
        """Widen the rows' type by each block that does not fit it, and count the rows."""
        row_type = pa.struct([])
        for first_line, lines in self._read_lines():
            pieces = (
                _parse_with_arrow(piece, row_type, other_keys="error")
                for _, piece in self._split(first_line, lines)
            )
            fits = (rows is not None and self._type.add_array(rows) for rows in pieces)
            if not (self._n_rows and all(fits)):
                self._type.add_values(self._parse_with_python(lines, first_line))
                self._n_fields = self._type.count_fields()
                if self._n_fields > MAX_COLUMNS:
                    raise InputError(
                        f"{self.path.name} has {self._n_fields:,} different keys by line "
                        f"{first_line + len(lines) - 1:,}; the limit is {MAX_COLUMNS:,} columns. "
                        f"If it is one JSON document: {_CONVERT}"
                    )
                require_room(self.reader_bytes(()), self.path.name, "save it with fewer keys")
                row_type = self._type.to_arrow()
            self._n_rows += sum(map(bool, lines))

    def _read_lines(self) -> Iterator[tuple[int, list[bytes]]]:
        """Yield blocks of trimmed lines that are not all blank, each with its first's number."""
        first_line = 1
        with streams.open_unpacked(self.path) as (content, file):
            text = self._to_utf8(streams.read_blocks(content, self.path))
            try:
                for block in streams.cut_at_lines(text, self.path):
                    self.bytes_read = file.tell()
                    lines = list(map(bytes.strip, block.splitlines()))
                    if len(lines[0]) > MAX_ROW_BYTES:  # No other can span several blocks.
                        raise streams.RowTooLong
                    if any(lines):
                        yield first_line, lines
                    first_line += len(lines)
            except streams.RowTooLong:
                raise InputError(
                    f"Line {first_line:,} of {self.path.name} is longer than the limit of "
                    f"{MAX_ROW_BYTES >> 20} MiB. If it is one JSON document: {_CONVERT}"
                ) from None

    def _split(self, first: int, lines: list[bytes]) -> Iterator[tuple[int, list[bytes]]]:
        """Halve the lines until they fit in memory, where each object has a cell for every key."""
        n_cells = b"".join(lines).count(b"{") * self._n_fields
        if n_cells > _MAX_CELLS and len(lines) > 1:
            half = len(lines) // 2
            yield from self._split(first, lines[:half])
            yield from self._split(first + half, lines[half:])
        elif any(lines):
            if n_cells > _MAX_CELLS:
                source = f"line {first:,} of {self.path.name}"
                require_room(_CELL_BYTES * n_cells, source, "save it with fewer keys")
            yield first, lines

    def _parse_with_python(self, lines: list[bytes], first_line: int) -> list[dict[str, Any]]:
        """Return the object on each line that is not blank, or raise an error with the line."""
        rows: list[dict[str, Any]] = []
        for number, line in enumerate(lines, first_line):
            try:
                if line:
                    rows.append(_parse_line(line))
            except ValueError as error:
                is_first = not (rows or self._n_rows)
                if is_first and (line.startswith(b"[") or line.endswith((b"{", b"[", b","))):
                    raise InputError(
                        f"{self.path.name} is JSON, but not JSON Lines. {_CONVERT}"
                    ) from None
                raise InputError(
                    f"Line {number:,} of {self.path.name} {error}: "
                    f"{line[:80].decode(errors='ignore')!r}. Correct or remove it."
                ) from None
        return rows


def _parse_with_arrow(lines: list[bytes], row_type: Any, other_keys: str) -> Any:
    """Return the rows as an array of that type, or None unless each line is one that fits it."""
    lines = list(filter(None, lines))
    if not all(line.startswith(b"{") and line.endswith(b"}") for line in lines):
        return None
    text = b"\n".join([*lines, b""])
    try:
        with pa.json.open_json(
            pa.BufferReader(text),
            read_options=pa.json.ReadOptions(use_threads=False, block_size=len(text)),
            parse_options=pa.json.ParseOptions(
                explicit_schema=pa.schema(row_type), unexpected_field_behavior=other_keys
            ),
        ) as reader:
            batch = reader.read_next_batch()
        batch.validate()
    except pa.ArrowException:
        return None
    return batch.to_struct_array() if len(batch) == len(lines) else None


def _parse_line(line: bytes) -> dict[str, Any]:
    """Return a line's object, or raise a ValueError whose text says what the line is or has."""
    try:
        row = _DECODER.decode(line.decode())
        is_too_deep = line.count(b"{") + line.count(b"[") > MAX_DEPTH and _depth(row) > MAX_DEPTH
    except RecursionError:
        is_too_deep = True
    except json.JSONDecodeError as error:
        if line.startswith(b"{") and (error.pos == len(error.doc) or b"}" not in line[-2:]):
            raise ValueError("is cut short") from None
        fault = error.msg.removesuffix(" at")
        raise ValueError(f"is not valid JSON ({fault} at character {error.pos + 1:,})") from None
    if is_too_deep:
        raise ValueError(f"is nested deeper than the limit of {MAX_DEPTH} levels")
    if not isinstance(row, dict):
        raise ValueError("is not a JSON object")
    if b"\\ud" in line.lower():  # A text that was cut within an emoji has half a surrogate pair.
        return json.loads(json.dumps(row, ensure_ascii=False).encode(errors="replace"))
    return row


def _depth(value: Any) -> int:
    """Return how many objects and lists lie within one another in a value."""
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def _make_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return an object's keys and values, refusing a key that comes twice."""
    by_key = dict(pairs)
    if len(by_key) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"has the key {key[:60]!r} twice")
    if "\0" in "".join(by_key):  # pyarrow would cut the name there, and find no values under it.
        raise ValueError("has a key with a zero byte")
    return by_key


# Python writes a missing number as NaN, also among text or 64-bit ids, so that is read as null.
_DECODER = json.JSONDecoder(
    object_pairs_hook=_make_object,
    parse_constant=lambda word: None if word == "NaN" else float(word),
)
