"""Each kind of table file as a stream of Arrow batches."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from daskelm.data.tables import names, streams
from daskelm.data.tables.batches import Batching
from daskelm.data.tables.delimited import DelimitedFile
from daskelm.data.tables.options import MAX_COLUMNS, ReadOptions
from daskelm.data.tables.parquet import ParquetFile
from daskelm.data.tables.schema import Schema
from daskelm.errors import InputError

# This matches one line of an svmlight file.
_SVMLIGHT = re.compile(rb"[+-]?[\d.]+(e[+-]?\d+)?([ \t]+(qid|\d+):[-+.\deE]+)*[ \t]*(#.*)?")


class TableFile(Protocol):
    """An open table file of any format, whose columns can be streamed."""

    path: Path
    names: list[str]
    named: bool  # whether the file gives the names; if not, they are the columns' numbers
    bytes_read: int  # how far the reading has got, for the progress report

    def batches(self, positions: Sequence[int], batching: Batching) -> Iterator[Any]:
        """Yield the columns at these positions, which are distinct and in ascending order."""

    def reader_bytes(self, positions: Sequence[int]) -> int:
        """Return about how much memory the reader takes for those columns, beside a batch."""


def detect_format(path: Path, options: ReadOptions) -> str:
    """Return the format that the options name, or else the one that the file's start shows."""
    if options.format:
        return options.format
    with streams.open_unpacked(path) as (content, _):
        start = next(streams.read_blocks(content, path), b"")
    if start.startswith(b"PARE") and (path.suffix == ".parquet" or b"\0" in start):
        raise InputError(f"{path.name} is an encrypted Parquet file. Decrypt it first.")
    if start.startswith((b"PAR1\x15", b"\x93NUMPY")):
        return "parquet" if start.startswith(b"PAR1") else "npy"
    lines = start.removeprefix(b"\xef\xbb\xbf").splitlines()[:50]
    if re.match(rb'\s*(\[\s*)?\{\s*"', b"".join(lines[:3])):
        raise InputError(f"{path.name} is JSON, which daskelm does not read. Save it as CSV.")
    return "svmlight" if _is_svmlight(lines, path) else "csv"


def _is_svmlight(lines: list[bytes], path: Path) -> bool:
    """Return whether a file's first lines are each a number followed by index:value pairs."""
    complete = lines[:-1] or lines  # The last may be cut short.
    rows = [line.strip() for line in complete if line.strip()[:1] not in (b"", b"#")]
    if not rows or not all(map(_SVMLIGHT.fullmatch, rows[:3])):
        return False
    has_pairs = sum(row.count(b":") for row in rows) > len(rows)
    return has_pairs or path.suffix.endswith(("svm", "svmlight"))


def open_file(
    path: Path,
    options: ReadOptions,
    known_names: Collection[str] = (),
    trained: Schema | None = None,
) -> TableFile:
    """Open a text, Parquet or .npy table.

    For a text table, the header may have `known_names`, and `trained` is the schema of
    the model that it is read for.
    """
    kind = detect_format(path, options)
    if kind == "svmlight":
        raise InputError(f"{path.name} is an svmlight file, and cannot be mixed with tables.")
    if kind == "csv":
        return DelimitedFile(path, options, known_names, trained)
    with streams.open_unpacked(path) as (content, packed):
        if content is not packed:
            raise InputError(f"{path.name} is a compressed {kind} file. Unpack it first.")
    try:
        file = ParquetFile(path) if kind == "parquet" else NpyFile(path)
    except InputError:
        raise
    except (pa.ArrowException, ValueError, EOFError, OSError, SyntaxError, TokenError) as error:
        raise InputError(f"{path.name} cannot be read as {kind}: {error}") from error
    if len(file.names) > MAX_COLUMNS:
        raise InputError(
            f"{path.name} has {len(file.names):,} columns; the limit is {MAX_COLUMNS:,}."
        )
    return file


class NpyFile:
    """A .npy file as a table. It holds a matrix, a vector, records, or images to be flattened."""

    bytes_read = 0

    def __init__(self, path: Path) -> None:
        self.path = path
        array = self._map_file()
        if array.ndim == 0 or array.dtype.kind == "c":
            raise ValueError(f"it holds {array.dtype} of shape {array.shape}")
        self.named = array.dtype.names is not None
        if array.dtype.names:
            self.names = list(array.dtype.names)
        else:
            self.names = names.positional_names(min(math.prod(array.shape[1:]), 10 * MAX_COLUMNS))

    def __str__(self) -> str:
        return "NumPy array"

    def reader_bytes(self, positions: Sequence[int]) -> int:
        return 0

    def batches(self, positions: Sequence[int], batching: Batching) -> Iterator[Any]:
        n_rows = len(self._map_file())
        row_bytes = 8 * max(len(self.names), 1)
        batch_rows = max(batching.size // row_bytes, 64)
        for start in range(0, n_rows, batch_rows):
            # The file is mapped anew for each batch, so that the earlier pages are let go.
            batch = self._map_file()[start : start + batch_rows]
            batch = batch.astype(batch.dtype.newbyteorder("="))
            columns = (
                [batch[name] for name in self.names]
                if self.named
                else batch.reshape(len(batch), -1).T
            )
            self.bytes_read = self.path.stat().st_size * (start + len(batch)) // n_rows
            arrays = [self._to_arrow(columns[i]) for i in positions]
            yield pa.record_batch(arrays, names=[self.names[i] for i in positions])

    def _to_arrow(self, values: np.ndarray) -> Any:
        """Return one column as an Arrow array, with floats of any width as float64."""
        if values.dtype.kind == "f":  # Arrow has nothing longer, and does little with float16.
            values = values.astype(float, copy=False)
        try:
            return pa.array(np.asarray(values))
        except (pa.ArrowException, ValueError) as error:
            kind = np.dtype((values.dtype, values.shape[1:]))
            raise InputError(f"{self.path.name} has a column of {kind}: {error}") from error

    def _map_file(self) -> np.ndarray:
        return np.lib.format.open_memmap(self.path, mode="r")
