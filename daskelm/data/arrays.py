"""Turns the arrays that users pass into sources of rows, and checks their shapes.

Optional libraries are recognised without being imported.
"""

from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.sparse
import zarr

from daskelm.data.axes import schema_of_data_array, schema_of_labels
from daskelm.data.chunks import ChunkInventory
from daskelm.data.foreign import ZarrRows, check_chunks
from daskelm.data.frame_columns import column_labels, column_values, is_a, is_frame
from daskelm.data.raw import Hdf5Rows, RawFile
from daskelm.data.tables.schema import Schema
from daskelm.engine.sources import Source, StoredSource, as_source, schema_of, to_dense
from daskelm.errors import InputError, format_values


def names_of(array: Any) -> Schema | None:
    """Return the schema that an array brings with it, or one of the names of its columns."""
    if is_frame(array):
        labels = column_labels(array)
        named = all(isinstance(label, str) for label in labels)
        return schema_of_labels(labels) if named else None
    return schema_of_data_array(array) if is_a(array, "xarray", "DataArray") else schema_of(array)


def is_lazy(array: Any) -> bool:
    """Whether the array may be larger than memory, so that results for it should be lazy too."""
    stored = isinstance(array, zarr.Array | zarr.Group | Source) or is_a(array, "h5py", "Dataset")
    return stored or dask.is_dask_collection(array)


def is_sliceable(array: Any) -> bool:
    """Whether the array is in this process, and is better made plain a tile at a time."""
    return (
        isinstance(array, np.memmap)
        or scipy.sparse.issparse(array)
        or is_a(array, "xarray", "DataArray")
    )


def to_dask(array: Any, name: str) -> da.Array:
    """A lazy array as a dask array. Nothing is computed."""
    if isinstance(array, zarr.Group) or is_a(array, "xarray", "Dataset"):
        kind = "a zarr group" if isinstance(array, zarr.Group) else "an xarray Dataset"
        raise InputError(
            f"{name} is {kind}, which holds {format_values(sorted(array))}. Pass one of its arrays."
        )
    if is_a(array, "xarray", "DataArray"):
        return array.data
    if is_a(array, "dask.dataframe", "Series", "DataFrame"):
        return _from_partitions(array)
    if isinstance(array, zarr.Array) and array.ndim:
        local = isinstance(array.store, zarr.storage.LocalStore)
        inventory = check_chunks(array, name)
        array = _local_zarr(array, inventory) if local else ZarrRows(array, None, inventory)
    elif is_a(array, "h5py", "Dataset") and array.ndim:
        array = Hdf5Rows(array)
    return array.to_dask() if isinstance(array, StoredSource) else array


def to_array(array: Any, name: str) -> Any:
    """Return a dask array for what is lazy, and otherwise something whose rows can be sliced."""
    return to_dask(array, name) if is_lazy(array) else _in_memory(array)


def to_source(array: Any, name: str) -> Source:
    if not isinstance(array, Source):
        array = RawFile.under(array) or to_array(array, name)
    if array.ndim == 0:
        raise InputError(f"{name} must have one row for each sample, but it is a single value.")
    return as_source(array)


def check_inputs(X: Any) -> None:
    if X.ndim != 2:
        raise InputError(
            f"X must have a row for each sample and a column for each input, but its shape is "
            f"{X.shape}. Reshape your data, as with X.reshape(len(X), -1)."
        )
    require_numbers(X, "X")
    if 0 in X.shape:
        raise InputError(f"X is empty: its shape is {X.shape}.")


def check_targets(y: Source) -> None:
    if y.ndim > 2 or 0 in y.shape[1:]:
        raise InputError(f"y must be a vector or a matrix, but its shape is {y.shape}.")
    if y.dtype.kind in "cV":
        raise InputError(f"y must hold real numbers or labels, but its dtype is {y.dtype}.")


def check_weights(weight: Source) -> None:
    if weight.ndim != 1:
        raise InputError(f"sample_weight must be a vector, but its shape is {weight.shape}.")
    require_numbers(weight, "sample_weight")


def check_groups(groups: Source) -> None:
    if groups.ndim != 1:
        raise InputError(f"groups must be a vector, but its shape is {groups.shape}.")


def require_numbers(array: Any, name: str) -> None:
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, but its dtype is {array.dtype}.")


def _local_zarr(array: Any, inventory: ChunkInventory) -> ZarrRows:
    """Opened again by its absolute path, which workers in other directories can follow."""
    root = Path(array.store.root).resolve()
    reopened = zarr.open_array(root, path=array.path, mode="r")
    return ZarrRows(reopened, root / array.path, inventory)


def _from_partitions(lazy: Any) -> da.Array:
    kinds = list(lazy.dtypes) if lazy.ndim == 2 else [lazy.dtype]
    plain = all(isinstance(kind, np.dtype) for kind in kinds)
    numeric = all(kind.kind in "biuf" for kind in kinds)
    dtype = np.result_type(*kinds) if plain else np.dtype(float if numeric else object)
    options = {} if plain else {"na_value": np.nan}
    if lazy.ndim == 1 and not plain and lazy.dtype.kind in "biu":  # labels must stay as they are
        has_nulls, largest = dask.compute(lazy.isna().any(), lazy.astype(float).abs().max())
        if not has_nulls:
            dtype, options = np.dtype(lazy.dtype.numpy_dtype), {}
        elif largest >= 2**53:
            dtype = np.dtype(object)
    shape = (np.nan, len(kinds))[: lazy.ndim]
    parts = [da.from_delayed(p.to_numpy(dtype, **options), shape, dtype) for p in lazy.to_delayed()]
    return da.concatenate(parts, allow_unknown_chunksizes=True)


def _in_memory(array: Any) -> Any:
    if scipy.sparse.issparse(array):
        return array.tocsr()
    if is_sliceable(array) or hasattr(array, "coded"):
        return array
    values = column_values(array)
    values = to_dense(array) if values is None else values
    if values.dtype.kind == "U" and not isinstance(array, np.ndarray):
        # NumPy would spell a NaN among words as the label "nan".
        mixed = np.asarray(array, dtype=object)
        return values if all(isinstance(value, str) for value in mixed.flat) else mixed
    if values.dtype.kind == "T":
        return values.astype(object)
    if values.dtype == object and all(isinstance(v, int | float | np.number) for v in values.flat):
        return np.array(values.tolist())
    return values
