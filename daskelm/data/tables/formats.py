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

_SVMLIGHT = re.compile(rb"[+-]?[\d.]+(e[+-]?\d+)?([ \t]+(qid|\d+):[-+.\deE]+)*[ \t]*(#.*)?")


class TableFile(Protocol):
    path: Path
    names: list[str]
    named: bool
    bytes_read: int

    def batches(self, places: Sequence[int], batching: Batching) -> Iterator[Any]:
        """Yield the columns at these positions, which are distinct and in ascending order."""

    def held_bytes(self, places: Sequence[int]) -> int:
        """Return about how much memory the reader takes for those columns, beside a batch."""


def format_of(path: Path, options: ReadOptions) -> str:
    if options.format:
        return options.format
    with streams.unpacked(path) as (content, _):
        start = next(streams.blocks(content, path), b"")
    if start.startswith(b"PARE") and (path.suffix == ".parquet" or b"\0" in start):
        raise InputError(f"{path.name} is an encrypted Parquet file. Decrypt it first.")
    if start.startswith((b"PAR1\x15", b"\x93NUMPY")):
        return "parquet" if start.startswith(b"PAR1") else "npy"
    lines = start.removeprefix(b"\xef\xbb\xbf").splitlines()[:50]
    if re.match(rb'\s*(\[\s*)?\{\s*"', b"".join(lines[:3])):
        raise InputError(f"{path.name} is JSON, which daskelm does not read. Save it as CSV.")
    rows = [line.strip() for line in lines[:-1] or lines if line.strip()[:1] not in (b"", b"#")]
    pairs = sum(row.count(b":") for row in rows) > len(rows) or path.suffix.endswith(
        ("svm", "svmlight")
    )
    return "svmlight" if rows and pairs and all(map(_SVMLIGHT.fullmatch, rows[:3])) else "csv"


def open_file(
    path: Path, options: ReadOptions, known: Collection[str] = (), trained: Schema | None = None
) -> TableFile:
    kind = format_of(path, options)
    if kind == "svmlight":
        raise InputError(f"{path.name} is an svmlight file, and cannot be mixed with tables.")
    if kind == "csv":
        return DelimitedFile(path, options, known, trained)
    with streams.unpacked(path) as (content, packed):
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
    """A matrix, a vector, records, or images, which are flattened."""

    bytes_read = 0

    def __init__(self, path: Path) -> None:
        self.path = path
        array = self._mapped()
        if array.ndim == 0 or array.dtype.kind == "c":
            raise ValueError(f"it holds {array.dtype} of shape {array.shape}")
        self.named = array.dtype.names is not None
        self.names = list(
            array.dtype.names or names.positional(min(math.prod(array.shape[1:]), 10 * MAX_COLUMNS))
        )

    def __str__(self) -> str:
        return "NumPy array"

    def held_bytes(self, places: Sequence[int]) -> int:
        return 0

    def batches(self, places: Sequence[int], batching: Batching) -> Iterator[Any]:
        rows, step = len(self._mapped()), max(batching.size // (8 * max(len(self.names), 1)), 64)
        for start in range(0, rows, step):
            block = self._mapped()[start : start + step]  # mapped anew, so that pages are let go
            block = block.astype(block.dtype.newbyteorder("="))
            columns = (
                [block[name] for name in self.names]
                if self.named
                else block.reshape(len(block), -1).T
            )
            self.bytes_read = self.path.stat().st_size * (start + len(block)) // rows
            arrays = [self._column(columns[i]) for i in places]
            yield pa.record_batch(arrays, names=[self.names[i] for i in places])

    def _column(self, values: np.ndarray) -> Any:
        if values.dtype.kind == "f":  # Arrow has nothing longer, and does little with float16
            values = values.astype(float, copy=False)
        try:
            return pa.array(np.asarray(values))
        except (pa.ArrowException, ValueError) as error:
            kind = np.dtype((values.dtype, values.shape[1:]))
            raise InputError(f"{self.path.name} has a column of {kind}: {error}") from error

    def _mapped(self) -> np.ndarray:
        return np.lib.format.open_memmap(self.path, mode="r")
