"""Reads the names of a labelled array's columns, from xarray's coordinates or AnnData's `var`."""

import math
from collections.abc import Sequence
from itertools import product
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

import numpy as np

from daskelm.data.frame_columns import is_a
from daskelm.data.tables import names
from daskelm.data.tables.options import MAX_COLUMNS
from daskelm.data.tables.schema import Schema

if TYPE_CHECKING:
    from daskelm.data.foreign import ZarrHierarchy


def schema_of_labels(labels: Sequence[Any]) -> Schema | None:
    """Return a schema whose columns have these labels as their names.

    Return None if a label is empty or repeated, if there are too many, or if they are only the
    columns' numbers.
    """
    texts = [_format_label(label) for label in labels]
    is_usable = all(texts) and len(set(texts)) == len(texts) and len(texts) <= MAX_COLUMNS
    if not is_usable or texts == names.positional_names(len(texts)):
        return None
    return Schema.of_names(texts)


def schema_of_data_array(array: Any) -> Schema | None:
    """Return a schema from the column coordinate of an xarray matrix, or None if it has none."""
    if array.ndim != 2 or array.dims[1] not in array.coords:
        return None
    return schema_of_labels(array[array.dims[1]].values)


def schema_in_store(store: "ZarrHierarchy", name: str, shape: tuple[int, ...]) -> Schema | None:
    """Return a schema with the names of a stored array's columns, or None if it has none.

    With more than two dimensions, it names the cells of a flattened row, as in "x=0,y=3".
    """
    if len(shape) < 2 or math.prod(shape[1:]) > MAX_COLUMNS:
        return None
    dimensions = _dimension_names(store.node(name))
    if dimensions is None:
        return _anndata_schema(store, name, shape)

    folder = PurePosixPath(name).parent
    axes = list(zip(dimensions[1:], shape[1:], strict=True))
    # A store that is one array has no name for it, and no coordinates beside it.
    coordinates = [
        _read_coordinate(store, str(folder / axis), length) if name else None
        for axis, length in axes
    ]
    if len(shape) == 2:
        return None if coordinates[0] is None else schema_of_labels(coordinates[0].tolist())
    labels_by_axis = [
        [f"{axis}={label}" for label in _axis_labels(coordinate, length)]
        for (axis, length), coordinate in zip(axes, coordinates, strict=True)
    ]
    return schema_of_labels([",".join(sorted(cell)) for cell in product(*labels_by_axis)])


def holds_variables(store: "ZarrHierarchy") -> bool:
    """Return whether a store has no X, and arrays at its root with xarray's named dimensions."""
    if store.is_one_array or store.node("X") is not None:
        return False
    arrays = (array for name, array in store.arrays().items() if "/" not in name)
    return any(_dimension_names(array) for array in arrays)


def _anndata_schema(store: "ZarrHierarchy", name: str, shape: tuple[int, ...]) -> Schema | None:
    """Return a schema from the index of AnnData's `var`, if the array is its X or a layer."""
    if name != "X" and PurePosixPath(name).parent.name != "layers":
        return None
    variables: Any = store.node("var")
    if not is_a(variables, "zarr", "Group"):
        return None
    index_name = variables.attrs.get("_index")
    if not index_name or len(shape) != 2:
        return None
    labels = _read_coordinate(store, f"var/{index_name}", shape[1])
    return None if labels is None else schema_of_labels(labels.tolist())


def _read_coordinate(store: "ZarrHierarchy", name: str, length: int) -> np.ndarray | None:
    """Read a vector from a store, or return None if there is none of that name and length."""
    if store.node(name) is None:
        return None
    source = store.open_source(name, absent_chunks="ignore")
    return source.read(0, length) if source.shape == (length,) else None


def _dimension_names(node: Any) -> Sequence[str] | None:
    """Return the names of a zarr array's dimensions, if all but perhaps the first have one."""
    if not is_a(node, "zarr", "Array"):
        return None
    dimensions = getattr(node.metadata, "dimension_names", None)
    if not dimensions:
        dimensions = node.attrs.get("_ARRAY_DIMENSIONS")
    if not isinstance(dimensions, list | tuple) or len(dimensions) != node.ndim:
        return None
    return list(map(str, dimensions)) if all(dimensions[1:]) else None


def _axis_labels(values: np.ndarray | None, length: int) -> Sequence[Any]:
    """Return a label for each position along an axis, from the values of its coordinate.

    Numbers are replaced by their ranks, so that patches from other parts of a map still match.
    """
    if values is None:
        return range(length)
    if values.dtype.kind in "OSTU":
        return list(map(_format_label, values.tolist()))
    return values.argsort(kind="stable").argsort().tolist()


def _format_label(label: Any) -> str:
    if isinstance(label, float | np.floating):
        return f"{label:.7g}"  # the same in either precision
    if isinstance(label, bytes):
        return label.decode(errors="replace").strip()
    return str(label).strip()
