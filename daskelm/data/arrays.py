"""Turns the arrays that users pass into sources of rows, and checks their shapes.

Optional libraries are recognised without being imported.
"""

from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.sparse

from daskelm.data.axes import schema_of_data_array, schema_of_labels
from daskelm.data.frame_columns import column_labels, column_values, is_a, is_frame
from daskelm.data.raw import Hdf5Rows, RawFile
from daskelm.data.tables.schema import Schema
from daskelm.engine.sources import Source, StoredSource, as_source, schema_of
from daskelm.engine.sparse import as_sliceable, to_dense
from daskelm.errors import InputError, format_values


def find_schema(array: Any) -> Schema | None:
    """Return an array's schema, or one made from its column names, or None if it has neither."""
    if is_frame(array):
        labels = column_labels(array)
        is_named = all(isinstance(label, str) for label in labels)
        return schema_of_labels(labels) if is_named else None
    if is_a(array, "xarray", "DataArray"):
        return schema_of_data_array(array)
    return schema_of(array)


def is_lazy(array: Any) -> bool:
    """Return whether an array may be larger than memory, so that its results should be lazy too."""
    return (
        isinstance(array, Source)
        or is_a(array, "zarr", "Array", "Group")
        or is_a(array, "h5py", "Dataset")
        or dask.is_dask_collection(array)
    )


def is_sliceable(array: Any) -> bool:
    """Return whether an array is in this process, but best converted to NumPy a batch at a time."""
    return (
        isinstance(array, np.memmap)
        or scipy.sparse.issparse(array)
        or is_a(array, "xarray", "DataArray")
    )


def to_dask(array: Any, name: str) -> da.Array:
    """Return a lazy array as a dask array. `name` is what messages call it.

    Nothing is computed, except to choose the dtype for a dask series of nullable integers or
    booleans.
    """
    is_group = is_a(array, "zarr", "Group")
    if is_group or is_a(array, "xarray", "Dataset"):
        kind = "a zarr group" if is_group else "an xarray Dataset"
        raise InputError(
            f"{name} is {kind}, which holds {format_values(sorted(array))}. Pass one of its arrays."
        )
    if is_a(array, "xarray", "DataArray"):
        return array.data
    if is_a(array, "dask.dataframe", "Series", "DataFrame"):
        return _frame_to_dask_array(array)
    if is_a(array, "zarr", "Array") and array.ndim:
        from daskelm.data.foreign import open_users_array

        array = open_users_array(array, name)
    elif is_a(array, "h5py", "Dataset") and array.ndim:
        array = Hdf5Rows(array)
    return array.to_dask() if isinstance(array, StoredSource) else array


def to_array(array: Any, name: str) -> Any:
    """Return a dask array for what is lazy, and otherwise something whose rows can be sliced."""
    return to_dask(array, name) if is_lazy(array) else _to_in_memory(array)


def to_source(array: Any, name: str) -> Source:
    """Return any supported array as a `Source` of rows. `name` is what messages call it."""
    if not isinstance(array, Source):
        array = RawFile.from_memmap(array) or to_array(array, name)
    if array.ndim == 0:
        raise InputError(f"{name} must have one row for each sample, but it is a single value.")
    return as_source(array)


def check_inputs(X: Any) -> None:
    """Raise InputError unless X is a matrix of real numbers that is not empty."""
    if X.ndim != 2:
        raise InputError(
            f"X must have a row for each sample and a column for each input, but its shape is "
            f"{X.shape}. Reshape your data, as with X.reshape(len(X), -1)."
        )
    require_numbers(X, "X")
    if 0 in X.shape:
        raise InputError(f"X is empty: its shape is {X.shape}.")


def check_targets(y: Source) -> None:
    """Raise InputError unless y is a vector or a matrix, of real numbers or labels."""
    if y.ndim > 2 or 0 in y.shape[1:]:
        raise InputError(f"y must be a vector or a matrix, but its shape is {y.shape}.")
    if y.dtype.kind in "cV":
        raise InputError(f"y must hold real numbers or labels, but its dtype is {y.dtype}.")


def check_weights(weight: Source) -> None:
    """Raise InputError unless the sample weights are a vector of real numbers."""
    if weight.ndim != 1:
        raise InputError(f"sample_weight must be a vector, but its shape is {weight.shape}.")
    require_numbers(weight, "sample_weight")


def check_groups(groups: Source) -> None:
    """Raise InputError unless the groups are a vector."""
    if groups.ndim != 1:
        raise InputError(f"groups must be a vector, but its shape is {groups.shape}.")


def require_numbers(array: Any, name: str) -> None:
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, but its dtype is {array.dtype}.")


def _frame_to_dask_array(frame: Any) -> da.Array:
    """Return a dask data frame or series as a dask array, with a chunk for each partition."""
    column_dtypes = list(frame.dtypes) if frame.ndim == 2 else [frame.dtype]
    dtype, options = _choose_array_dtype(frame, column_dtypes)
    chunk_shape = (np.nan, len(column_dtypes)) if frame.ndim == 2 else (np.nan,)
    chunks = [
        da.from_delayed(partition.to_numpy(dtype, **options), chunk_shape, dtype)
        for partition in frame.to_delayed()
    ]
    return da.concatenate(chunks, allow_unknown_chunksizes=True)


def _choose_array_dtype(frame: Any, column_dtypes: list[Any]) -> tuple[np.dtype, dict[str, Any]]:
    """Return the NumPy dtype for a dask frame's values, and the options that `to_numpy` needs."""
    if all(isinstance(dtype, np.dtype) for dtype in column_dtypes):
        return np.result_type(*column_dtypes), {}
    nulls_as_nan = {"na_value": np.nan}
    if frame.ndim == 1 and frame.dtype.kind in "biu":  # labels must stay as they are
        has_nulls, largest = dask.compute(frame.isna().any(), frame.astype(float).abs().max())
        if not has_nulls:
            return np.dtype(frame.dtype.numpy_dtype), {}
        if largest >= 2**53:  # a float would round it
            return np.dtype(object), nulls_as_nan
    is_numeric = all(dtype.kind in "biuf" for dtype in column_dtypes)
    return np.dtype(float if is_numeric else object), nulls_as_nan


def _to_in_memory(array: Any) -> Any:
    """Return what is not lazy as a NumPy array, or as something else whose rows can be sliced."""
    if scipy.sparse.issparse(array):
        return as_sliceable(array)
    if is_sliceable(array) or hasattr(array, "coded"):  # the latter is an encoded data frame
        return array
    values = column_values(array)
    if values is None:
        values = to_dense(array)
    if values.dtype.kind == "U" and not isinstance(array, np.ndarray):
        # NumPy would spell a NaN among words as the label "nan".
        mixed = np.asarray(array, dtype=object)
        return values if all(isinstance(value, str) for value in mixed.flat) else mixed
    if values.dtype.kind == "T":
        return values.astype(object)
    if values.dtype == object and all(isinstance(v, int | float | np.number) for v in values.flat):
        return np.array(values.tolist())
    return values
