"""Writes a result for each row, in order, as zarr, Parquet or CSV."""

import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from daskelm.data.files import PathLike, check_output, written_aside
from daskelm.data.store_writer import Chunk, StoreWriter
from daskelm.engine.mapping import RowMap, stream
from daskelm.engine.rows import Rows, Tile
from daskelm.errors import InputError

STANDARD_OUTPUT = "-"
_SUFFIXES = (".zarr", ".parquet", ".csv")
_ROW_GROUP_BYTES = 8 * 2**20

# Text that a spreadsheet would take for a formula, unless it is only a signed number.
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def check_destination(out: PathLike, overwrite: bool, inputs: Iterable[PathLike]) -> None:
    if out != STANDARD_OUTPUT:
        check_output(out, overwrite, inputs)
        if Path(out).suffix.lower() not in _SUFFIXES:
            raise InputError(
                f"Cannot tell what format {out} should have. End its name in .zarr, .parquet or "
                ".csv, or use - for standard output."
            )


def write_rows(out: PathLike, function: RowMap, rows: Rows, overwrite: bool) -> None:
    """Write `function` of all the rows under the name "prediction"."""
    make = partial(_chunk, function.apply)
    suffix = Path(out).suffix.lower()
    with nullcontext() if out == STANDARD_OUTPUT else written_aside(out, overwrite) as path:
        if path and suffix == ".zarr":  # each worker writes its own chunks
            example = {"prediction": np.empty((0, *function.row_shape), function.dtype)}
            writer = StoreWriter(path, example, len(rows), most_rows=4 * function.cost.tile_rows)
            writer.finish(writer.fill(function.name, rows, make, function.cost))
            return
        size = function.row_bytes + 8 * function.dtype.hasobject
        tables = map(_table, stream(function.name, make, rows, function.cost, size))
        if path is None:
            sys.stdout.flush()
            _write_csv(sys.stdout.buffer, tables)
        else:
            with path.open("wb") as file:
                (_write_parquet if suffix == ".parquet" else _write_csv)(file, tables)


def _chunk(apply: Callable[[Tile], np.ndarray], tile: Tile) -> Chunk:
    return {"prediction": apply(tile)}


def _table(chunk: Chunk) -> Any:
    import pyarrow as pa

    columns = {}
    for name, values in chunk.items():
        if values.ndim == 1:
            columns[name] = values
        else:
            columns.update({f"{name}_{j}": values[:, j] for j in range(values.shape[1])})
    return pa.table(columns)


def _write_csv(file: IO[bytes], tables: Iterable[Any]) -> None:
    import pyarrow as pa
    import pyarrow.csv

    for index, table in enumerate(tables):
        names = _inert(pa.array(table.column_names)).to_pylist()
        safe = pa.table([_inert(column) for column in table.columns], names=names)
        pyarrow.csv.write_csv(safe, file, pyarrow.csv.WriteOptions(include_header=index == 0))
    file.flush()


def _inert(column: Any) -> Any:
    """A column in which a leading ' keeps any text from running as a formula."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_binary(column.type):
        column = column.cast(pa.string())
    if not pa.types.is_string(column.type):
        return column
    risky = pc.and_not(
        pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _NUMBER)
    )
    return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)


def _write_parquet(file: IO[bytes], tables: Iterable[Any]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    tables = iter(tables)
    group = [next(tables)]
    with pq.ParquetWriter(file, group[0].schema) as writer:
        for table in tables:
            if sum(part.nbytes for part in group) > _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group.clear()
            group.append(table)
        writer.write_table(pa.concat_tables(group))
