"""The columns of any library's data frame, as Arrow arrays.

polars, Arrow and the like hand theirs over through Arrow's stream interface. pandas is converted a
column at a time, since its columns may hold what Arrow has no type for.
"""

import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from daskelm.errors import InputError

_UNSUPPORTED_TYPE = pa.struct([])  # stands in for a type that Arrow lacks


def is_a(value: Any, module: str, *kinds: str) -> bool:
    """Return whether a value is of an optional library's class, without importing the library."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, kind) for kind in kinds))


def is_frame(value: Any) -> bool:
    """Return whether a value is a data frame of any library. A polars LazyFrame is refused."""
    if is_a(value, "polars", "LazyFrame"):
        raise InputError(
            "A polars LazyFrame cannot be read more than once. Call collect() on it or, if it is "
            "larger than memory, sink_parquet(), and give the file to daskelm.pipeline."
        )
    has_arrow_stream = hasattr(type(value), "__arrow_c_stream__") and hasattr(
        type(value), "columns"
    )
    return has_arrow_stream or is_a(value, "dask.dataframe", "DataFrame")


def is_grid(value: Any) -> bool:
    """Return whether a value is an xarray Dataset, whose cells are rows."""
    return is_a(value, "xarray", "Dataset")


def column_labels(frame: Any) -> list[Any]:
    """Return the labels of a data frame's columns, which need not be strings."""
    return list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)


def arrow_columns(frame: Any, positions: Iterable[int]) -> list[Any]:
    """Return the columns at these positions of an in-memory frame, as Arrow arrays."""
    if is_a(frame, "pandas", "DataFrame"):
        return [_from_pandas(series) for _, series in frame.iloc[:, list(positions)].items()]
    try:
        table = pa.table(frame)
    except pa.ArrowException as error:
        raise InputError(f"The data frame cannot be read as Arrow columns: {error}") from error
    return [_combine_chunks(table.column(position)) for position in positions]


def to_float_matrix(frame: Any, positions: list[int]) -> np.ndarray | None:
    """Return columns of a pandas frame as a float matrix, which is quicker than through Arrow.

    Return None for another library's frame, or unless all have NumPy's integer or float dtypes.
    """
    if not is_a(frame, "pandas", "DataFrame"):
        return None
    used = frame if positions == list(range(frame.shape[1])) else frame.iloc[:, positions]
    if not all(map(_is_numpy_number, set(used.dtypes))):
        return None
    return np.array(used.to_numpy(float), order="C")


def has_only_numbers(frame: Any) -> bool:
    """Return whether all the columns of a frame are integers, floats or booleans."""
    if is_a(frame, "pandas", "DataFrame") or is_a(frame, "dask.dataframe", "DataFrame"):
        return all(dtype.kind in "biuf" for dtype in frame.dtypes)
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    return all(any(test(kind) for test in tests) for kind in pa.table(frame).schema.types)


def column_values(array: Any) -> np.ndarray | None:
    """Return the values of a frame or a column with nullable numbers, which NumPy would misread.

    NumPy makes objects of a frame's numbers, and rounds 64-bit integers if there is a null among
    them. Return None for anything that NumPy can be left to convert.
    """
    if is_frame(array) and has_only_numbers(array):
        return _numeric_frame_values(array)
    return _nullable_integer_values(array)


def _numeric_frame_values(frame: Any) -> np.ndarray | None:
    """Return a frame of numbers as a matrix with NaN for nulls, or None if NumPy can do that."""
    if is_a(frame, "pandas", "DataFrame") and all(map(_is_numpy_number, set(frame.dtypes))):
        return None
    columns = arrow_columns(frame, range(len(column_labels(frame))))
    if not columns:
        return None
    columns = [
        column.cast(pa.float64(), safe=False) if column.null_count else column for column in columns
    ]
    return np.column_stack([column.to_numpy(zero_copy_only=False) for column in columns])


def _nullable_integer_values(array: Any) -> np.ndarray | None:
    """Return a column of integers with nulls as floats, or as objects if floats would round them.

    Return None for anything else.
    """
    if is_a(array, "pandas", "Series"):
        if not (array.dtype.kind in "iu" and array.hasnans):
            return None
        column = pa.array(array)
    elif isinstance(array, pa.Array):
        column = array
    elif is_a(array, "polars", "Series") or isinstance(array, pa.ChunkedArray):
        column = _combine_chunks(pa.chunked_array(array))
    else:
        return None
    if not (pa.types.is_integer(column.type) and column.null_count):
        return None
    floats = column.to_numpy(zero_copy_only=False)
    if (np.abs(floats) >= 2**53).any():
        return np.array(column.to_pylist(), object)
    return floats


def _is_numpy_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf"


def _combine_chunks(column: Any) -> Any:
    """Return an Arrow column as one array, without a copy if it is one already."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _is_pandas_only_type(index: Any) -> bool:
    """Return whether an index holds intervals or periods, which are pandas' own types."""
    return is_a(index, "pandas", "IntervalIndex", "PeriodIndex")


def _to_text(series: Any) -> Any:
    """Return any pandas column as text, spelled as pandas writes it to CSV."""
    return pa.array(series.astype(str).to_numpy(object), pa.string(), mask=series.isna().to_numpy())


def _from_pandas(series: Any) -> Any:
    """Convert a pandas column of any dtype to an Arrow array."""
    if _is_numpy_number(series.dtype):
        dtype = series.dtype.newbyteorder("=")
        if dtype.kind == "f" and dtype != np.float32:  # Arrow does little with the others
            dtype = np.dtype(float)
        return pa.array(series.to_numpy(dtype), from_pandas=True)
    if series.dtype.kind == "c":
        return pa.repeat(pa.scalar({}, _UNSUPPORTED_TYPE), len(series))
    if hasattr(series, "cat") and _is_pandas_only_type(
        series.cat.categories
    ):  # as `pandas.cut` makes
        return _to_text(series).dictionary_encode()
    if hasattr(series, "sparse"):
        series = series.sparse.to_dense()
    try:
        return _combine_chunks(pa.array(series, from_pandas=True))
    except (pa.ArrowException, OverflowError):  # the objects are of mixed types
        return _from_mixed_objects(series)


def _require_one_shape(name: Any, cells: list[Any]) -> None:
    """Refuse arrays of several dimensions that differ in shape, which flattening would hide."""
    shapes = {row: cell.shape for row, cell in enumerate(cells) if getattr(cell, "ndim", 1) > 1}
    first = next(iter(shapes.values()), None)
    for row, shape in shapes.items():
        if shape != first:
            raise InputError(
                f"Column {name!r} has an array of shape {shape} in row {row + 1:,} (counting from "
                f"1), where earlier rows have {first}. Its arrays must have one shape."
            )


def _from_mixed_objects(series: Any) -> Any:
    """Return arrays of any shape and numeric type as flat lists, and all else as a file's cells."""
    is_null = series.isna().tolist()
    cells = [None if null else cell for cell, null in zip(series, is_null, strict=True)]
    if all(isinstance(cell, np.ndarray | list | tuple | None) for cell in cells):
        _require_one_shape(series.name, cells)
        with suppress(TypeError, ValueError):
            lists = [None if cell is None else np.asarray(cell, float).ravel() for cell in cells]
            return pa.array(lists, pa.large_list(pa.float64()))
    return _to_text(series)
