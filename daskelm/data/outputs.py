"""Writes a result for each row, in order, as zarr, Parquet or CSV."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from daskelm.data.manifest import UNFINISHED
from daskelm.data.store_writer import Chunk, StoreWriter
from daskelm.data.tables.carried import Carried
from daskelm.engine import checkpoint
from daskelm.engine.fingerprint import digest
from daskelm.engine.mapping import stream
from daskelm.engine.plan import Cost
from daskelm.engine.rows import Batch, Rows
from daskelm.errors import InputError, format_values, printable, warn
from daskelm.storage.files import PathLike, atomic_write, atomic_write_store, check_output, locate
from daskelm.storage.stored_names import stored_as

STANDARD_OUTPUT = "-"
_SUFFIXES = (".zarr", ".parquet", ".csv")
_ROW_GROUP_BYTES = 8 * 2**20
_CARRIED_BYTES = 2 * 2**20  # how much of the kept columns is read at a time
_CARRIED_COPIES = 5  # how many copies the plan allows for, while they are converted and stored

# Text that a spreadsheet would take for a formula, unless it is only a signed number.
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^ *[+-](\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?$"


def check_destination(out: PathLike, overwrite: bool, inputs: Iterable[PathLike]) -> None:
    if out != STANDARD_OUTPUT:
        check_output(out, overwrite, inputs)
        if locate(out).suffix.lower() not in _SUFFIXES:
            raise InputError(
                f"Cannot tell what format {out} should have. End its name in .zarr, .parquet or "
                ".csv, or use - for standard output."
            )


@stored_as("Results", "make example cost titles")
@dataclass(frozen=True)
class Results:
    """Named arrays with a row for each row of a tile."""

    make: Callable[[Batch], Chunk]
    example: Chunk  # of no rows
    cost: Cost
    titles: Sequence[Any] = ()  # of a matrix's columns, which are otherwise numbered

    def columns(self, chunk: Chunk) -> dict[str, np.ndarray]:
        columns = {}
        for name, values in chunk.items():
            if values.ndim == 1:
                columns[name] = values
            else:
                titles = self.titles if len(self.titles) else range(values.shape[1])
                columns |= {f"{name}_{t}": v for t, v in zip(titles, values.T, strict=True)}
        return columns


def write_rows(
    out: PathLike, results: Results, rows: Rows, overwrite: bool, carried: Carried | None = None
) -> None:
    """Write the results for all the rows, after any carried columns."""
    ours = {*results.example, *results.columns(results.example)}
    if carried and (taken := ours.intersection(carried.names)):
        raise InputError(
            f"A column to keep may not be called {format_values(taken)}, as the output's is."
        )
    suffix, cost = locate(out).suffix.lower(), results.cost
    if carried and suffix != ".parquet":
        _require_text(carried)
    if suffix == ".zarr":
        _write_store(out, results, rows, overwrite, carried)
        return
    with nullcontext() if out == STANDARD_OUTPUT else atomic_write(out, overwrite) as path:
        columns = results.columns(results.example).values()
        size = sum(column.itemsize + 8 * column.dtype.hasobject for column in columns)
        chunks = stream("predicting", results.make, rows, cost, size)
        tables = _tables(map(results.columns, chunks), carried)
        if path is None:
            sys.stdout.flush()
            _write_csv(
                sys.stdout.buffer, map(_printable, tables) if sys.stdout.isatty() else tables
            )
        else:
            with path.open("wb") as file:
                (_write_parquet if suffix == ".parquet" else _write_csv)(file, tables)


def _write_store(
    out: PathLike, results: Results, rows: Rows, overwrite: bool, carried: Carried | None
) -> None:
    """Each worker writes its own chunks."""
    resumes = checkpoint.current() is not None and carried is None
    name = digest((results.make, rows)) if resumes else None
    with atomic_write_store(out, overwrite, UNFINISHED, kept_as=name) as path:
        cost = results.cost
        if carried:
            carried = replace(carried, names=_array_names(carried.names, results.example))
            cost = replace(cost, row_bytes=cost.row_bytes + _CARRIED_COPIES * carried.row_bytes)
        example = _as_arrays(carried, 0, 1) | results.example
        chunk_rows = min(4 * cost.batch_rows, _most_rows_at_once(carried))
        writer = StoreWriter(path, example, len(rows), chunk_rows)
        make = partial(_chunk, results, carried)
        stored_name = "predicting" if resumes else None
        writer.finish(writer.fill("predicting", rows, make, cost, stored_name))


@stored_as("_chunk")
def _chunk(results: Results, carried: Carried | None, batch: Batch) -> Chunk:
    return _as_arrays(carried, batch.start, batch.stop) | results.make(batch)


def _as_arrays(carried: Carried | None, start: int, stop: int) -> Chunk:
    """Carried columns as text."""
    if carried is None:
        return {}
    columns = zip(carried.names, carried.read(start, stop).columns, strict=True)
    return {name: _as_text(column).fill_null("").to_numpy() for name, column in columns}


def _array_names(columns: list[str], taken: Iterable[str]) -> list[str]:
    """Return names that can only be those of arrays, and differ on any file system."""
    used, names = {name.casefold() for name in taken}, []
    for column in columns:
        safe = re.sub(r"[^\w -]|^X$|^_", "-", column)
        candidates = chain([safe], (f"{safe}{number}" for number in count(2)))
        names.append(name := next(name for name in candidates if name.casefold() not in used))
        used.add(name.casefold())
        if name != safe:
            warn(f"The column {column!r} is kept as the array {name!r}, since {safe!r} is taken.")
    return names


def _require_text(carried: Carried) -> None:
    for field in carried.schema:
        try:
            _as_text(pa.chunked_array([pa.nulls(1, field.type)]))
        except pa.ArrowException:
            raise InputError(
                f"The column {field.name!r} holds {field.type}, which only an output that ends in "
                ".parquet can keep."
            ) from None


def _is_text(kind: Any) -> bool:
    types = pa.types
    is_string = types.is_string(kind) or types.is_large_string(kind)
    return is_string or types.is_binary(kind) or types.is_large_binary(kind)


def _as_text(column: Any) -> Any:
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid as error:
        raise InputError(
            "A column to keep holds bytes that are not text, which only an output that ends in "
            ".parquet can keep."
        ) from error


def _printable(table: Any) -> Any:
    """Return a table whose text cannot control a terminal."""
    columns = []
    for column in table.columns:
        if _is_text(column.type):
            cells = _as_text(column).to_pylist()
            column = pa.array([cell and printable(cell) for cell in cells], pa.string())
        columns.append(column)
    return pa.table(columns, names=list(map(printable, table.column_names)))


def _tables(chunks: Iterable[Chunk], carried: Carried | None) -> Iterator[Any]:
    start, step = 0, _most_rows_at_once(carried)
    for columns in chunks:
        table = pa.table(columns)
        for offset in range(0, len(table), step):
            part = table.slice(offset, step)
            kept = carried.read(start, start + len(part)) if carried else pa.table({})
            yield pa.table(kept.columns + part.columns, kept.column_names + part.column_names)
            start += len(part)


def _most_rows_at_once(carried: Carried | None) -> int:
    """Carried columns may hold long texts, so fewer of their rows are taken at a time."""
    if carried is None:
        return sys.maxsize
    return max(_CARRIED_BYTES // carried.row_bytes, 1)


def _write_csv(file: IO[bytes], tables: Iterable[Any]) -> None:
    for index, table in enumerate(tables):
        names = _inert(pa.array(table.column_names)).to_pylist()
        safe = pa.table([_inert(column) for column in table.columns], names=names)
        pyarrow.csv.write_csv(safe, file, pyarrow.csv.WriteOptions(include_header=index == 0))
    file.flush()


def _inert(column: Any) -> Any:
    """A column in which a leading ' keeps any text from running as a formula."""
    if not _is_text(column.type):
        return column
    column = _as_text(column)
    risky = pc.and_not(
        pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _NUMBER)
    )
    return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)


def _write_parquet(file: IO[bytes], tables: Iterable[Any]) -> None:
    tables = iter(tables)
    group = [next(tables)]
    with pq.ParquetWriter(file, group[0].schema) as writer:
        for table in tables:
            if sum(part.nbytes for part in group) > _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group.clear()
            group.append(table)
        writer.write_table(pa.concat_tables(group))
