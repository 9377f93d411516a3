"""The columns of any library's data frame, as Arrow arrays.

polars, Arrow and the like hand theirs over through Arrow's stream interface. pandas is converted a
column at a time, since its columns may hold what Arrow has no type for.
"""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from daskelm.errors import InputError

_UNUSABLE = pa.struct([])  # stands in for a type that Arrow lacks


def is_a(value: Any, module: str, *kinds: str) -> bool:
    """Return whether a value is of an optional library's class, without importing the library."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, kind) for kind in kinds))


def is_frame(value: Any) -> bool:
    if is_a(value, "polars", "LazyFrame"):
        raise InputError(
            "A polars LazyFrame cannot be read more than once. Call collect() on it or, if it is "
            "larger than memory, sink_parquet(), and give the file to daskelm.pipeline."
        )
    speaks_arrow = hasattr(type(value), "__arrow_c_stream__") and hasattr(type(value), "columns")
    return speaks_arrow or is_a(value, "dask.dataframe", "DataFrame")


def column_labels(frame: Any) -> list[Any]:
    return list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)


def arrow_columns(frame: Any, places: Iterable[int]) -> list[Any]:
    """Return the columns at these positions of a frame that is in memory."""
    if is_a(frame, "pandas", "DataFrame"):
        return [_from_pandas(series) for _, series in frame.iloc[:, list(places)].items()]
    try:
        table = pa.table(frame)
    except pa.ArrowException as error:
        raise InputError(f"The data frame cannot be read as Arrow columns: {error}") from error
    return [_whole(table.column(place)) for place in places]


def plain_numbers(frame: Any, places: list[int]) -> np.ndarray | None:
    """Return columns of a pandas frame as floats, if all are NumPy's numbers. That is quick."""
    if not is_a(frame, "pandas", "DataFrame"):
        return None
    used = frame if places == list(range(frame.shape[1])) else frame.iloc[:, places]
    if not all(map(_is_plain, set(used.dtypes))):
        return None
    return np.array(used.to_numpy(float), order="C")


def holds_only_numbers(frame: Any) -> bool:
    if is_a(frame, "pandas", "DataFrame") or is_a(frame, "dask.dataframe", "DataFrame"):
        return all(dtype.kind in "biuf" for dtype in frame.dtypes)
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    return all(any(test(kind) for test in tests) for kind in pa.table(frame).schema.types)


def column_values(array: Any) -> np.ndarray | None:
    """Return the values of a frame or a column with nullable numbers, which NumPy would misread.

    It makes objects of a frame's, and rounds 64-bit integers if there is a null among them.
    """
    if is_frame(array) and holds_only_numbers(array):
        if is_a(array, "pandas", "DataFrame") and all(map(_is_plain, set(array.dtypes))):
            return None
        columns = arrow_columns(array, range(len(column_labels(array))))
        columns = [c.cast(pa.float64(), safe=False) if c.null_count else c for c in columns]
        return (
            np.column_stack([c.to_numpy(zero_copy_only=False) for c in columns])
            if columns
            else None
        )
    if is_a(array, "pandas", "Series"):
        column = pa.array(array) if array.dtype.kind in "iu" and array.hasnans else None
    elif is_a(array, "polars", "Series") or isinstance(array, pa.Array | pa.ChunkedArray):
        column = array if isinstance(array, pa.Array) else _whole(pa.chunked_array(array))
    else:
        return None
    if column is None or not (pa.types.is_integer(column.type) and column.null_count):
        return None
    rounded = column.to_numpy(zero_copy_only=False)
    return np.array(column.to_pylist(), object) if (np.abs(rounded) >= 2**53).any() else rounded


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf"


def _whole(column: Any) -> Any:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _has_own_type(index: Any) -> bool:
    return is_a(index, "pandas", "IntervalIndex", "PeriodIndex")


def _as_text(series: Any) -> Any:
    """Return any pandas column as text, spelled as pandas writes it to CSV."""
    return pa.array(series.astype(str).to_numpy(object), pa.string(), mask=series.isna().to_numpy())


def _from_pandas(series: Any) -> Any:
    if _is_plain(series.dtype):
        dtype = series.dtype.newbyteorder("=")
        if dtype.kind == "f" and dtype != np.float32:  # Arrow does little with the others
            dtype = np.dtype(float)
        return pa.array(series.to_numpy(dtype), from_pandas=True)
    if series.dtype.kind == "c":
        return pa.repeat(pa.scalar({}, _UNUSABLE), len(series))
    if hasattr(series, "cat") and _has_own_type(series.cat.categories):  # as `pandas.cut` makes
        return _as_text(series).dictionary_encode()
    if hasattr(series, "sparse"):
        series = series.sparse.to_dense()
    try:
        return _whole(pa.array(series, from_pandas=True))
    except (pa.ArrowException, OverflowError):  # objects of mixed types, read as a file's cells are
        return _as_text(series)
