"""Applies a model to every cell of a grid, lazily. A masked cell's results are NaN."""

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import xarray as xr

from daskelm.data.grids import variables
from daskelm.data.grids.blocks import Blocks
from daskelm.data.grids.cells import CellCoder
from daskelm.data.outputs import RowOutputs
from daskelm.data.store_writer import Chunk
from daskelm.data.tables.schema import Schema
from daskelm.engine.blas import blas_threads
from daskelm.engine.broadcast import as_delayed
from daskelm.engine.machine import active_client
from daskelm.engine.rows import Batch


def map_cells(
    outputs: RowOutputs,
    X: xr.Dataset,
    *,
    schema: Schema | None,
    n_inputs: int,
    classes: np.ndarray | None,
    target_names: Sequence[str] | None,
) -> xr.Dataset:
    """Return a variable for each of the outputs, with the coordinates of X. Nothing is computed."""
    found, schema = variables.model_inputs(X, schema, n_inputs)
    inputs = [variables.decode(X.variables[name]) for name in found]
    variables.report_renamed_dims(found, inputs)
    coder = CellCoder.of(schema, inputs, reports=True)
    n_results = sum(math.prod(example.shape[1:]) for example in outputs.example.values())
    row_bytes = coder.dtype.itemsize * n_inputs + 8 * n_results
    blocks = Blocks.of(inputs, variables.grid_dims(inputs), row_bytes)
    shared = as_delayed(active_client(), "predicting-setup", (outputs, coder))
    by_block = blocks.map(_apply, [shared, *map(blocks.broadcast, inputs)], (), object)

    coordinates = {name: c for name, c in X.coords.items() if set(c.dims) <= set(blocks.dims)}
    result = xr.Dataset(coords=coordinates)
    labels = {"class": classes, "target": target_names, "bound": ("lower", "upper")}
    for name, example in outputs.example.items():
        data = blocks.map(itemgetter(name), [by_block], example.shape[1:], _with_nan(example.dtype))
        dims = _own_dims(name, example.ndim - 1, has_classes=classes is not None)
        own = {dim: _as_coordinate(labels[dim]) for dim in dims if labels.get(dim) is not None}
        result[name] = xr.DataArray(data, own, dims=(*blocks.dims, *dims))
        result[name].encoding = _grid_mapping(inputs)
    return result


def _grid_mapping(inputs: list[Any]) -> dict[str, str]:
    """Return the encoding that links the inputs to their map projection, if they have one."""
    for variable in inputs:
        if name := {**variable.attrs, **variable.encoding}.get("grid_mapping"):
            return {"grid_mapping": name}
    return {}


def _own_dims(output: str, n_dims: int, *, has_classes: bool) -> list[str]:
    """Return the names of the dimensions that one cell's result has."""
    if output == "features":
        return ["unit"]
    if output == "interval":
        return ["target", "bound"][-n_dims:]
    return ["class" if has_classes else "target"] * n_dims


def _as_coordinate(labels: Any) -> np.ndarray:
    """Return labels with any text as objects, which zarr and NetCDF store at any length."""
    values = np.asarray(labels)
    return values.astype(object) if values.dtype.kind == "U" else values


def _with_nan(dtype: np.dtype) -> np.dtype:
    """Return the type that holds such values and NaN."""
    if dtype.kind in "biu":
        return np.dtype(float)
    return dtype if dtype.kind == "f" else np.dtype(object)


def _apply(shared: tuple[RowOutputs, CellCoder], *blocks: np.ndarray) -> Chunk:
    """Return each output for a block's cells, with its own axes after the block's."""
    outputs, coder = shared
    is_usable = coder.masking.is_usable(blocks)
    X = coder.code(blocks, is_usable)
    cells = np.flatnonzero(is_usable)
    results = {
        name: np.full((is_usable.size, *example.shape[1:]), np.nan, _with_nan(example.dtype))
        for name, example in outputs.example.items()
    }
    with blas_threads(1):
        for start in range(0, len(X), outputs.cost.batch_rows):
            rows = slice(start, start + outputs.cost.batch_rows)
            batch = Batch(start, start + len(X[rows]), X[rows])
            for name, values in outputs.make(batch).items():
                results[name][cells[rows]] = values
    return {name: flat.reshape(is_usable.shape + flat.shape[1:]) for name, flat in results.items()}
