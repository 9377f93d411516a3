"""The commands on maps, which are zarr stores or NetCDF files of variables over a grid.

This module needs xarray, so it is imported only once a command has been given a map.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from daskelm.data.dataset import Dataset
from daskelm.data.grids import files, rows
from daskelm.data.outputs import RowOutputs
from daskelm.data.tables.names import as_list
from daskelm.data.tables.table import Table, TableRequest
from daskelm.errors import InputError, format_values
from daskelm.estimators.trained import TrainedModel
from daskelm.storage.files import PathLike


@contextmanager
def open_rows(path: Path, request: TableRequest, absent_chunks: str) -> Iterator[Table]:
    """Open a map's cells as the rows of a fit or a score."""
    with files.open_grid(path, absent_chunks) as grid:
        picked = request.targets or (request.schema.target_columns if request.schema else ())
        if not picked:
            raise InputError(
                f"Name the variable to predict with target=: {format_values(list(grid), 20)}. If "
                "one of those is a matrix of inputs, name it with x= too."
            )
        targets, weight, groups, dropped = (
            files.find_variables(grid, columns, path.name)
            for columns in (
                picked,
                as_list(request.sample_weight),
                as_list(request.groups),
                request.drop,
            )
        )
        arrays = (
            grid[targets] if len(targets) > 1 else grid[targets[0]],
            grid[weight[0]] if weight else None,
            grid[groups[0]] if groups else None,
        )
        if request.n_inputs:
            X = grid.drop_vars(set(grid).intersection(targets))
            found = rows.new_rows(X, *arrays, schema=request.schema, n_inputs=request.n_inputs)
        else:
            X = grid.drop_vars(set(grid).intersection([*targets, *weight, *groups, *dropped]))
            missing = request.missing or "error"
            found = rows.training_rows(
                X, *arrays, missing=missing, in_time_order=request.in_time_order
            )
        yield Table(Dataset(path, *found))


def predict(
    model: TrainedModel,
    outputs: RowOutputs,
    path: Path,
    out: PathLike,
    *,
    absent_chunks: str,
    overwrite: bool,
) -> int:
    """Write the outputs for every cell as a map, and return the number of cells."""
    if not str(out).lower().endswith((".zarr", ".nc")):
        raise InputError(f"{path.name} is a map, so its predictions need a name in .zarr or .nc.")
    with files.open_grid(path, absent_chunks) as grid:
        results = model.map_cells(outputs, grid)
        files.write_grid(results, out, overwrite)
        return results["prediction"].size // model.n_y_columns


def describe(path: Path) -> dict[str, Any]:
    """Return what `info` gives for a NetCDF file."""
    with files.open_grid(path, absent_chunks="ignore") as grid:
        return {
            "kind": "map",
            "dimensions": {str(dim): size for dim, size in grid.sizes.items()},
            "variables": {str(name): list(map(str, array.dims)) for name, array in grid.items()},
        }
