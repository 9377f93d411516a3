"""The names that labelled arrays give to their columns: xarray's coordinates, and AnnData's."""

import math
from collections.abc import Sequence
from itertools import product
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import zarr

from daskelm.data.foreign import Hierarchy
from daskelm.data.tables import names
from daskelm.data.tables.options import MAX_COLUMNS
from daskelm.data.tables.schema import Schema


def schema_of_labels(labels: Sequence[Any]) -> Schema | None:
    """Return a schema with these names, unless they repeat or are only the columns' numbers."""
    texts = [_text(label) for label in labels]
    usable = all(texts) and len(set(texts)) == len(texts) <= MAX_COLUMNS
    return Schema.of_names(texts) if usable and texts != names.positional(len(texts)) else None


def schema_of_data_array(array: Any) -> Schema | None:
    if array.ndim != 2 or array.dims[1] not in array.coords:
        return None
    return schema_of_labels(array[array.dims[1]].values)


def schema_in_store(store: Hierarchy, name: str, shape: tuple[int, ...]) -> Schema | None:
    """Return the names of an array's columns, or of its cells if each row is flattened."""
    if len(shape) < 2 or math.prod(shape[1:]) > MAX_COLUMNS:
        return None
    node, folder = store.node(name), PurePosixPath(name).parent

    def coordinate(path: Any, length: int) -> np.ndarray | None:
        if store.node(str(path)) is None:
            return None
        source = store.source(str(path), "ignore")
        return source.read(0, length) if source.shape == (length,) else None

    dimensions = _dimensions(node)
    if dimensions is None:
        table = store.node("var") if name == "X" or folder.name == "layers" else None
        index = table.attrs.get("_index") if isinstance(table, zarr.Group) else None
        labels = coordinate(f"var/{index}", shape[1]) if index and len(shape) == 2 else None
        return None if labels is None else schema_of_labels(labels.tolist())

    axes = list(zip(dimensions[1:], shape[1:], strict=True))
    coordinates = [coordinate(folder / axis, length) if name else None for axis, length in axes]
    if len(shape) == 2:
        return None if coordinates[0] is None else schema_of_labels(coordinates[0].tolist())
    ticks = [
        [f"{axis}={tick}" for tick in _ticks(values, length)]
        for (axis, length), values in zip(axes, coordinates, strict=True)
    ]
    return schema_of_labels([",".join(sorted(cell)) for cell in product(*ticks)])


def _dimensions(node: Any) -> Sequence[str] | None:
    if not isinstance(node, zarr.Array):
        return None
    found = getattr(node.metadata, "dimension_names", None) or node.attrs.get("_ARRAY_DIMENSIONS")
    if isinstance(found, list | tuple) and len(found) == node.ndim and all(found[1:]):
        return list(map(str, found))
    return None


def _ticks(values: np.ndarray | None, length: int) -> Sequence[Any]:
    """Numbers count by their rank, so that patches of a map from other places still match."""
    if values is None:
        return range(length)
    if values.dtype.kind in "OSTU":
        return list(map(_text, values.tolist()))
    return values.argsort(kind="stable").argsort().tolist()


def _text(label: Any) -> str:
    if isinstance(label, float | np.floating):
        return f"{label:.7g}"  # the same in either precision
    return (label.decode(errors="replace") if isinstance(label, bytes) else str(label)).strip()
