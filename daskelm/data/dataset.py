"""Datasets on disk: a zarr group with the arrays X, y and sample_weight."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import zarr

from daskelm.data.arrays import check_inputs, check_targets, check_weights, to_source
from daskelm.data.files import ZARR_MARKERS, PathLike, existing, written_aside
from daskelm.data.manifest import Manifest, layout
from daskelm.data.store_reader import CheckedRows, ZarrRows
from daskelm.data.store_writer import Chunk, StoreWriter
from daskelm.engine.plan import Cost
from daskelm.engine.rows import Rows, Tile
from daskelm.engine.sources import Stored
from daskelm.errors import DamagedFileError, InputError, listed


@dataclass(frozen=True)
class Dataset:
    """An opened store. Its arrays are lazy; one that the store does not have is None."""

    path: Path
    X: da.Array
    y: da.Array | None
    sample_weight: da.Array | None

    def __repr__(self) -> str:
        arrays = {name: a for name, a in vars(self).items() if isinstance(a, da.Array)}
        shapes = ", ".join(f"{name}: {a.shape} {a.dtype}" for name, a in arrays.items())
        return f"Dataset({str(self.path)!r}, {shapes})"


def write_dataset(
    path: PathLike, X: Any, y: Any = None, sample_weight: Any = None, *, overwrite: bool = False
) -> Dataset:
    """Write arrays of any size and chunking to a compressed, checksummed zarr store.

    Parameters
    ----------
    path : str or path
        The folder to create. It appears only once it is whole.
    X : array of shape (n_samples, n_features)
        A NumPy, dask or zarr array of numbers. Its dtype is kept.
    y : array of shape (n_samples,) or (n_samples, n_targets), optional
        Numbers or text labels.
    sample_weight : array of shape (n_samples,), optional
    overwrite : bool
        Whether to replace a store that is there already.

    Returns
    -------
    Dataset
        The new store, opened.
    """
    given = {"X": X, "y": y, "weight": sample_weight}
    sources = {name: to_source(a, name) for name, a in given.items() if a is not None}
    for name, check in {"X": check_inputs, "y": check_targets, "weight": check_weights}.items():
        if name in sources:
            check(sources[name])
    rows = Rows.of(**sources)
    empty = {name: np.empty((0, *s.shape[1:]), s.dtype) for name, s in sources.items()}
    inputs = [s.path for s in sources.values() if isinstance(s, Stored) and s.path]
    with written_aside(path, overwrite, inputs) as partial:
        writer = StoreWriter(partial, _named(Tile(0, 0, **empty)), len(rows))
        writer.finish(writer.fill("writing", rows, _named, Cost()))
    return open_dataset(path)


def open_dataset(
    path: PathLike,
    *,
    x: str = "X",
    y: str | None = "y",
    sample_weight: str | None = "sample_weight",
) -> Dataset:
    """Open a zarr store, read-only. No rows are read until they are needed.

    Parameters
    ----------
    path : str or path
    x, y, sample_weight : str
        The names of the arrays within the store. None leaves y or the weights out, and so does a
        store that has no array of the default name.
    """
    folder = existing(path)
    group = _open_group(folder)
    manifest = Manifest.read(group, folder)

    def array(name: str | None, optional: str | None = None) -> da.Array | None:
        ours = manifest is not None and name in manifest.checksums
        if name is None or (name == optional and not ours and name not in group):
            return None
        node = _member(group, folder, name, ours)
        if manifest and ours:
            return CheckedRows(node, folder, name, manifest).to_dask()
        return ZarrRows(node, folder / name).to_dask()

    inputs = array(x)
    assert inputs is not None
    return Dataset(folder, inputs, array(y, "y"), array(sample_weight, "sample_weight"))


def describe_store(path: Path) -> dict[str, Any]:
    """The arrays of any store, and whether it is one of ours."""
    group = _open_group(path)
    manifest = Manifest.read(group, path)
    arrays = (
        {name: _member(group, path, name, True) for name in manifest.checksums}
        if manifest
        else {
            name: node
            for name, node in sorted(group.members(max_depth=None))
            if isinstance(node, zarr.Array)
        }
    )
    return {
        "kind": "store",
        "zarr_format": group.metadata.zarr_format,
        "checksums": manifest is not None,
        "arrays": {
            name: {**layout(array), "bytes": array.nbytes} for name, array in arrays.items()
        },
    }


def _named(tile: Tile) -> Chunk:
    arrays = {"X": tile.X, "y": tile.y, "sample_weight": tile.weight}
    return {name: values for name, values in arrays.items() if values is not None}


def _open_group(path: Path) -> zarr.Group:
    if not any((path / marker).is_file() for marker in ZARR_MARKERS):
        raise InputError(f"{path} is not a zarr store: it has no zarr.json or .zgroup.")
    try:
        node = zarr.open(path, mode="r")
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedFileError(f"The metadata of {path} cannot be read: {error}") from error
    if isinstance(node, zarr.Array):
        raise InputError(f"{path} is a single array, not a group with the arrays X and y.")
    return node


def _member(group: zarr.Group, path: Path, name: str, ours: bool) -> zarr.Array:
    try:
        node = group.get(name)
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedFileError(f"The metadata of {path / name} cannot be read: {error}") from error
    if isinstance(node, zarr.Array):
        return node
    if ours:
        raise DamagedFileError(f"{path} has lost its array {name!r}. Write the store again.")
    raise InputError(
        f"{path} has no array {name!r}. It holds {listed(sorted(group), 20)}: name the ones to "
        "use with x= and y=."
    )
