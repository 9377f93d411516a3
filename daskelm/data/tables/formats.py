"""Each kind of table file as a stream of Arrow batches."""

import glob
import math
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from tokenize import TokenError
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from daskelm.data.tables import names, streams
from daskelm.data.tables.delimited import DelimitedFile
from daskelm.data.tables.options import MAX_COLUMNS, ReadOptions
from daskelm.errors import InputError
from daskelm.storage.files import PathLike, existing, is_path, locate
from daskelm.storage.remote import is_remote

Paths = PathLike | Iterable[PathLike]

BATCH_BYTES = 8 * 2**20

_SVMLIGHT = re.compile(rb"[+-]?[\d.]+(e[+-]?\d+)?([ \t]+(qid|\d+):[-+.\deE]+)*[ \t]*(#.*)?")


class TableFile(Protocol):
    path: Path
    names: list[str]
    named: bool
    bytes_read: int

    def batches(self) -> Iterator[Any]: ...


def table_files(sources: Paths) -> list[Path]:
    """The files that paths, folders and patterns such as "part-*.csv" stand for."""
    if hasattr(sources, "shape"):
        raise InputError(
            f"This takes paths, not a {type(sources).__name__}. Give arrays and data frames to an "
            "estimator, such as ELMRegressorCV."
        )
    found: list[Path] = []
    for source in [sources] if is_path(sources) else sources:  # type: ignore[union-attr]
        for path in map(existing, _matches(locate(source)) or [source]):  # type: ignore[list-item]
            if not (path.is_file() or path.is_dir()):
                raise InputError(f"{source} is a pipe or a device. Save the table to a file first.")
            inside = (
                [p for p in path.glob("*") if not p.name.startswith((".", "_"))]
                if path.is_dir()
                else [path]
            )
            if not inside or any(p.is_dir() for p in inside):
                raise InputError(f"{source} is neither a zarr store nor a folder of only tables.")
            found += sorted(inside, key=_natural)
    if not found:
        raise InputError("No file was given to read.")
    return found


def _matches(pattern: Path) -> list[Any]:
    if not glob.has_magic(str(pattern)) or pattern.exists():
        return []
    if is_remote(pattern):
        return sorted(pattern.parent.glob(pattern.name), key=_natural)
    return sorted(glob.glob(str(pattern)), key=_natural)  # noqa: PTH207


def format_of(path: Path, options: ReadOptions) -> str:
    if options.format:
        return options.format
    with streams.unpacked(path) as (content, _):
        start = next(streams.blocks(content, path), b"")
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


def open_file(path: Path, options: ReadOptions, known: Collection[str] = ()) -> TableFile:
    kind = format_of(path, options)
    if kind == "svmlight":
        raise InputError(f"{path.name} is an svmlight file, and cannot be mixed with tables.")
    if kind == "csv":
        return DelimitedFile(path, options, known)
    with streams.unpacked(path) as (content, packed):
        if content is not packed:
            raise InputError(f"{path.name} is a compressed {kind} file. Unpack it first.")
    try:
        file = ParquetFile(path) if kind == "parquet" else NpyFile(path)
    except (pa.ArrowException, ValueError, EOFError, OSError, SyntaxError, TokenError) as error:
        raise InputError(f"{path.name} cannot be read as {kind}: {error}") from error
    if len(file.names) > MAX_COLUMNS:
        raise InputError(
            f"{path.name} has {len(file.names):,} columns; the limit is {MAX_COLUMNS:,}."
        )
    return file


def regrouped(batches: Iterable[Any]) -> Iterator[Any]:
    """Larger batches, since each column of each batch costs a few calls in Python."""
    group: list[Any] = []
    size = 0
    for batch in batches:
        if group and (size > BATCH_BYTES or batch.schema != group[0].schema):
            yield pa.concat_batches(group)
            group, size = [], 0
        group.append(batch)
        size += batch.get_total_buffer_size()
    if group:
        yield pa.concat_batches(group)


class ParquetFile:
    named, bytes_read = True, 0

    def __init__(self, path: Path) -> None:
        import pyarrow.parquet as pq

        self.path = path
        self._file = pq.ParquetFile(
            path, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
        )
        self._fields = [
            n for n in self._file.schema_arrow.names if not n.startswith("__index_level_")
        ]
        self._fields = [n for n in self._fields if n != "__null_dask_index__"]
        self.names = names.tidy(self._fields, path.name)

    def __str__(self) -> str:
        return "Parquet"

    def batches(self) -> Iterator[Any]:
        rows, size, done = self._file.metadata.num_rows, self.path.stat().st_size, 0
        step = min(max(BATCH_BYTES // (16 * max(len(self.names), 1)), 64), 2**16)
        try:
            for batch in self._file.iter_batches(step, columns=self._fields, use_threads=False):
                batch.validate(full=True)  # or text that is not UTF-8 would fail far from here
                done += len(batch)
                self.bytes_read = size * done // rows
                yield batch
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{self.path.name} is damaged: {error}") from error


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

    def batches(self) -> Iterator[Any]:
        rows, step = len(self._mapped()), max(BATCH_BYTES // (8 * max(len(self.names), 1)), 64)
        for start in range(0, rows, step):
            block = self._mapped()[start : start + step]  # mapped anew, so that pages are let go
            block = block.astype(block.dtype.newbyteorder("="))
            columns = (
                [block[name] for name in self.names]
                if self.named
                else block.reshape(len(block), -1).T
            )
            self.bytes_read = self.path.stat().st_size * (start + len(block)) // rows
            yield pa.record_batch(list(map(self._column, columns)), names=self.names)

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


def _natural(path: PathLike) -> list[Any]:
    """Sorts part-2 before part-10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", str(path)))]
