"""Applies a model to every cell of a grid, lazily. A masked cell's results are NaN."""

import math
from collections.abc import Mapping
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

# The dimensions of a result that follow the grid's, each with its labels or None.
Axes = Mapping[str, Any]


def map_cells(
    outputs: RowOutputs,
    X: xr.Dataset,
    *,
    axes: Mapping[str, Axes],
    schema: Schema | None,
    n_inputs: int,
) -> xr.Dataset:
    """Return a variable for each of the outputs, with the coordinates of X. Nothing is computed."""
    found, schema = variables.model_inputs(X, schema, n_inputs)
    inputs = [X.variables[name] for name in found]
    coder = CellCoder.of(schema, inputs, reports=True)
    n_results = sum(math.prod(example.shape[1:]) for example in outputs.example.values())
    row_bytes = coder.dtype.itemsize * n_inputs + 8 * n_results
    blocks = Blocks.of(inputs, variables.grid_dims(inputs), row_bytes)
    shared = as_delayed(active_client(), "predicting-setup", (outputs, coder))
    by_block = blocks.map(_apply, [shared, *map(blocks.broadcast, inputs)], (), object)

    coordinates = {name: c for name, c in X.coords.items() if set(c.dims) <= set(blocks.dims)}
    result = xr.Dataset(coords=coordinates)
    for name, example in outputs.example.items():
        data = blocks.map(itemgetter(name), [by_block], example.shape[1:], _with_nan(example.dtype))
        labels = {dim: values for dim, values in axes[name].items() if values is not None}
        result[name] = xr.DataArray(data, labels, dims=(*blocks.dims, *axes[name]))
    return result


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
