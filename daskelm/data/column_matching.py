"""Selects and orders an array's named columns to match a model's inputs, or refuses the array."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa

from daskelm.data.tables import frames, names
from daskelm.data.tables.schema import Column, Schema
from daskelm.engine.sources import StoredSource
from daskelm.engine.sparse import to_dense
from daskelm.errors import InputError, format_values

Conversion = Callable[[np.ndarray], np.ndarray]


def match_model_columns(array: Any, array_schema: Schema, model_schema: Schema) -> Any:
    """Return the model's inputs, from an array whose columns `array_schema` describes."""
    if model_schema.names_only and not array_schema.named:
        return array
    if array_schema.names_only:
        positions = frames.find_positions(array_schema.header, model_schema)
        if _needs_encoding(model_schema, len(positions)):
            encode = partial(_encode_block, model_schema, positions)
            return _convert_columns(array, encode, n_columns=len(model_schema.inputs), dtype=float)
    else:
        positions = _find_input_positions(array_schema, model_schema)
    if positions == list(range(array.shape[1])):
        return array
    return select_columns(array, positions)


def select_columns(array: Any, positions: list[int]) -> Any:
    """Return the columns at these positions. The result is lazy if the array is."""
    select = partial(_take_columns, np.array(positions))
    source = StoredSource.of_dask_array(array)
    if source and source.n_entries:
        return _ConvertedRows(source, select, len(positions), array.dtype, is_sparse=True).to_dask()
    return _convert_columns(array, select, n_columns=len(positions), dtype=array.dtype)


def _take_columns(positions: np.ndarray, block: Any) -> Any:
    return block.take(positions, axis=1) if isinstance(block, np.ndarray) else block[:, positions]


def _needs_encoding(model_schema: Schema, n_columns: int) -> bool:
    """Return whether columns of numbers must be encoded or imputed to be the model's inputs."""
    return (
        len(model_schema.inputs) != n_columns
        or model_schema.missing == "impute"
        or bool(model_schema.missing_values)
        or any(column.kind != "number" for column in model_schema.columns)
    )


def _find_input_positions(array_schema: Schema, model_schema: Schema) -> list[int]:
    """Return where the model's inputs are among an imported table's, if it was encoded alike."""
    model_names = [column.name for column in model_schema.columns]
    array_names = [column.name for column in array_schema.columns]
    matches = names.match(model_names, array_names)
    starts = np.cumsum([0, *(len(column.inputs) for column in array_schema.columns)]).tolist()
    positions: list[int] = []
    differing = []
    for column, j in zip(model_schema.columns, matches, strict=True):
        if j is not None and _has_same_encoding(column, array_schema.columns[j]):
            positions += range(starts[j], starts[j + 1])
        else:
            differing.append(column.name)
    if differing:
        raise InputError(
            f"The data was imported with another schema than the model's: they differ in "
            f"{format_values(differing, 4)}. Give the table itself or, if the model was trained on "
            "a store, import it again with like= and that store."
        )
    return positions


def _has_same_encoding(first: Column, second: Column) -> bool:
    """Return whether two columns turn the same cells into the same inputs.

    A fill value matters only if some cell was filled, and then the column has an indicator.
    """
    layouts = [
        (c.kind, c.levels, len(c.fills), bool(c.pooled), c.indicator, bool(c.zone))
        for c in (first, second)
    ]
    if layouts[0] != layouts[1]:
        return False
    fills = [(c.fill, *c.fills) for c in (first, second)]
    return not first.indicator or np.allclose(fills[0], fills[1], rtol=1e-9, atol=1e-12)


def _encode_block(model_schema: Schema, positions: list[int], block: np.ndarray) -> np.ndarray:
    """Encode the columns at these positions as the model's schema encodes a table's cells."""
    columns = [
        pa.array(block[:, position].astype(float), from_pandas=True) for position in positions
    ]
    return model_schema.expand(frames.code_columns(model_schema, columns, report=True))


class _ConvertedRows(StoredSource):
    """Stored rows whose columns are converted as they are read.

    With `is_sparse`, the conversion takes sparse rows and keeps them so.
    """

    def __init__(
        self,
        source: StoredSource,
        convert: Conversion,
        n_columns: int,
        dtype: Any,
        *,
        is_sparse: bool = False,
    ) -> None:
        super().__init__((source.shape[0], n_columns), np.dtype(dtype), source.chunk_rows)
        self.source = source
        self.convert = convert
        self.path = source.path
        self.schema = None
        self.n_entries = source.n_entries if is_sparse else None
        read_bytes = source.row_bytes if is_sparse else source.dense_row_bytes
        self.copies = 1 + math.ceil(source.copies * read_bytes / self.row_bytes)

    def read(self, start: int, stop: int) -> Any:
        block = self.source.read(start, stop)
        return self.convert(block if self.n_entries else to_dense(block))


def _convert_columns(array: Any, convert: Conversion, n_columns: int, dtype: Any) -> Any:
    """Apply `convert` to an array's rows: lazily for a dask array, and otherwise at once.

    `n_columns` and `dtype` describe what `convert` returns.
    """
    if source := StoredSource.of_dask_array(array):
        return _ConvertedRows(source, convert, n_columns, dtype).to_dask()
    if not isinstance(array, da.Array):
        return convert(to_dense(array))
    chunks = (array.chunks[0], (n_columns,))
    meta = np.empty((0, 0), dtype)
    return array.rechunk({1: -1}).map_blocks(convert, chunks=chunks, meta=meta)
