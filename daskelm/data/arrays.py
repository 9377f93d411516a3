"""Turns the arrays that users pass into sources of rows, and checks their shapes."""

from typing import Any

import dask.array as da
import numpy as np
import zarr

from daskelm.data.store_reader import ZarrRows
from daskelm.engine.sources import Source, Stored, as_source, dense
from daskelm.errors import InputError


def is_lazy(array: Any) -> bool:
    """Whether the array may be larger than memory."""
    return isinstance(array, da.Array | zarr.Array | zarr.Group | Source)


def to_dask(array: Any, name: str) -> da.Array:
    """A lazy array as a dask array. Nothing is computed."""
    if isinstance(array, zarr.Group):
        raise InputError(
            f"{name} is a zarr group, which holds {sorted(array)}. Pass one of its arrays, or use "
            "open_dataset."
        )
    if isinstance(array, zarr.Array) and array.ndim:
        array = ZarrRows(array)
    return array.to_dask() if isinstance(array, Stored) else array


def to_source(array: Any, name: str) -> Source:
    if not isinstance(array, Source):
        array = to_dask(array, name) if is_lazy(array) else _in_memory(array)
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


def require_numbers(array: Any, name: str) -> None:
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, but its dtype is {array.dtype}.")


def _in_memory(array: Any) -> np.ndarray:
    values = dense(array)
    if values.dtype.kind == "U" and not isinstance(array, np.ndarray):
        # NumPy would spell a NaN among words as the label "nan".
        mixed = np.asarray(array, dtype=object)
        return values if all(isinstance(value, str) for value in mixed.flat) else mixed
    if values.dtype.kind == "T":
        return values.astype(object)
    if values.dtype == object and all(isinstance(v, int | float | np.number) for v in values.flat):
        return np.array(values.tolist())
    return values
