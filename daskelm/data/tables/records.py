"""Rows that are given as dicts, such as the body of a web request."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from daskelm.data.frame_columns import is_grid
from daskelm.data.tables import names
from daskelm.data.tables.schema import Column, Schema
from daskelm.errors import InputError, format_values


def are_records(value: Any) -> bool:
    """Return whether a value is a dict, or a list of them."""
    if isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, Mapping) and not (is_grid(value) or scipy.sparse.issparse(value))


def to_frame(records: Mapping | Sequence[Mapping], schema: Schema | None) -> Any:
    """Return the schema's columns as an Arrow table. None stands for an empty cell.

    A dict is one row, unless it has a list for each column that takes single values.
    """
    if schema is None:
        raise InputError(
            "A dict names its columns, but this model was trained on an array, whose columns have "
            "no names. Give the values in their order, as a list of rows."
        )
    if isinstance(records, Mapping):
        columns = _pick_values(records, schema, "The dict")
        plain = [cell for cell, c in zip(columns, schema.columns, strict=True) if not c.fills]
        if not (plain and all(map(_is_list, plain))):
            columns = [[cell] for cell in columns]
    else:
        rows = [_pick_values(row, schema, f"Row {i}") for i, row in enumerate(records)]
        columns = list(zip(*rows, strict=True))
    arrays = [_to_array(cells, c) for cells, c in zip(columns, schema.columns, strict=True)]
    if len(set(map(len, arrays))) > 1:
        raise InputError("The dict's lists differ in length. Each must have a value for each row.")
    return pa.table(arrays, names=[column.name for column in schema.columns])


def _pick_values(record: Any, schema: Schema, subject: str) -> list[Any]:
    """Return a dict's values for the schema's columns. It may have other keys too."""
    if not isinstance(record, Mapping):
        raise InputError(f"{subject} is a {type(record).__name__}, where the first is a dict.")
    needed = [column.name for column in schema.columns]
    positions = names.match(needed, names.tidy(record, subject))
    if absent := [name for name, i in zip(needed, positions, strict=True) if i is None]:
        raise InputError(
            f"{subject} lacks columns that the model needs: {format_values(absent)}. For an empty "
            "cell, give None."
        )
    values = list(record.values())
    return [values[i] for i in positions if i is not None]


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or np.ndim(value) > 0


def _to_array(cells: Any, column: Column) -> Any:
    """Return a column's cells as an Arrow array. Those of mixed types are read as text is."""
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        if not _is_list(cells) or any(map(_is_list, cells)):
            raise InputError(f"Column {column.name!r} cannot be read: {error}") from error
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())
