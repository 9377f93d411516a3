"""Datasets on disk: a zarr group with the arrays X, y, sample_weight and groups."""

from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import dask.array as da
import numpy as np
import zarr

from daskelm.data.alignment import aligned
from daskelm.data.arrays import (
    check_groups,
    check_inputs,
    check_targets,
    check_weights,
    names_of,
    to_source,
)
from daskelm.data.axes import schema_in_store
from daskelm.data.foreign import ABSENT_CHUNKS, Flattened, Hierarchy
from daskelm.data.frame_columns import holds_only_numbers, is_frame
from daskelm.data.manifest import UNFINISHED, Manifest, layout
from daskelm.data.store_reader import CheckedRows
from daskelm.data.store_writer import Chunk, StoreWriter
from daskelm.data.tables import frames
from daskelm.data.tables.schema import Schema
from daskelm.engine.plan import Cost
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.sources import StoredSource
from daskelm.errors import DamagedFileError, InputError, format_values
from daskelm.storage.files import PathLike, atomic_write_store, exists, require_existing


@dataclass(frozen=True)
class Dataset:
    """An opened store. Its arrays are lazy; one that the store does not have is None.

    `dataset[:500]` gives the dataset of those rows, with the same schema and the same fast reads.
    """

    path: Path
    X: da.Array
    y: da.Array | None
    sample_weight: da.Array | None
    groups: da.Array | None = None

    def __getitem__(self, rows: Any) -> Self:
        """Select rows by a slice, a mask or an array of row numbers."""
        if isinstance(rows, str | tuple | Integral):
            raise TypeError(f"A Dataset takes a slice or an array of rows, not {rows!r}.")
        arrays = {name: a for name, a in vars(self).items() if isinstance(a, da.Array)}
        return replace(self, **{name: array[rows] for name, array in arrays.items()})

    def __repr__(self) -> str:
        arrays = {name: a for name, a in vars(self).items() if isinstance(a, da.Array)}
        shapes = ", ".join(f"{name}: {a.shape} {a.dtype}" for name, a in arrays.items())
        return f"Dataset({str(self.path)!r}, {shapes})"


def write_dataset(
    path: PathLike,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    groups: Any = None,
    overwrite: bool = False,
) -> Dataset:
    """Write arrays of any size and chunking to a compressed, checksummed zarr store.

    Parameters
    ----------
    path : str or path
        The folder or the fsspec URL to create. It appears only once it is whole.
    X : array of shape (n_samples, n_features)
        An array of numbers, of any kind that the estimators take. Its dtype and the names of its
        columns are kept. A data frame with other columns is encoded as `import_table` would.
    y : array of shape (n_samples,) or (n_samples, n_targets), optional
        Numbers or text labels.
    sample_weight : array of shape (n_samples,), optional
    groups : array of shape (n_samples,), optional
        Numbers or text, by which validation keeps rows together.
    overwrite : bool
        Whether to replace a store that is there already.

    Returns
    -------
    Dataset
        The new store, opened.
    """
    X, y, sample_weight, groups = aligned(X=X, y=y, sample_weight=sample_weight, groups=groups)
    schemas = {"X": names_of(X), "y": names_of(y)}
    if is_frame(X) and not holds_only_numbers(X):
        schemas["X"], X = frames.learn(X, "impute")
    given = {"X": X, "y": y, "weight": sample_weight, "groups": groups}
    sources = {name: to_source(a, name) for name, a in given.items() if a is not None}
    checks = {
        "X": check_inputs,
        "y": check_targets,
        "weight": check_weights,
        "groups": check_groups,
    }
    for name, source in sources.items():
        checks[name](source)
    rows = Rows.of(**sources)
    empty = {name: np.empty((0, *s.shape[1:]), s.dtype) for name, s in sources.items()}
    inputs = [s.path for s in sources.values() if isinstance(s, StoredSource) and s.path]
    with atomic_write_store(path, overwrite, UNFINISHED, inputs) as partial:
        writer = StoreWriter(partial, _named(Batch(0, 0, **empty)), len(rows))
        texts = {name: schema.to_json() for name, schema in schemas.items() if schema}
        writer.finish(writer.fill("writing", rows, _named, Cost()), texts)
    return open_dataset(path)


def open_dataset(
    path: PathLike,
    *,
    x: str = "X",
    y: str | None = "y",
    sample_weight: str | None = "sample_weight",
    groups: str | None = "groups",
    flatten: bool = True,
    absent_chunks: str = "warn",
) -> Dataset:
    """Open a zarr store, ours or another tool's, read-only. No rows are read until needed.

    Parameters
    ----------
    path : str or path
        A folder, a zip or an fsspec URL. A store that is one array is taken as X.
    x, y, sample_weight, groups : str
        The paths of the arrays within the store. None leaves any but X out, and so does a store
        that has no array of the default name.
    flatten : bool
        Whether an X of images, or of more than two dimensions otherwise, gets flat rows.
    absent_chunks : {"warn", "error", "ignore"}
        For other tools' stores, where a lost chunk looks like one that is all fill values.
    """
    if absent_chunks not in ABSENT_CHUNKS:
        raise InputError(
            f"absent_chunks= takes {format_values(ABSENT_CHUNKS)}; got {absent_chunks!r}."
        )
    store = Hierarchy(require_existing(path))
    manifest = _manifest(store)

    def source(name: str, flatten: bool = False) -> StoredSource:
        found: StoredSource
        if not manifest or name not in manifest.checksums:
            found = store.source(name, absent_chunks)
            schema = schema_in_store(store, name, found.shape)
            found = Flattened(found) if flatten and found.ndim > 2 else found
            found.schema = schema if found.ndim == 2 else None
            return found
        if store.is_zip:  # zipped: zarr checks each chunk's CRC, and none may be absent
            found = store.source(name, "error")
        else:
            found = CheckedRows(_own_array(store, name), store.path, name, manifest)
        if text := {"X": manifest.schema, "y": manifest.target_schema}.get(name):
            found.schema = Schema.from_json(text)
        return Flattened(found) if flatten and found.ndim > 2 else found

    def optional(name: str | None, default: str) -> da.Array | None:
        ours = manifest is not None and name in manifest.checksums
        if name is None or (name == default and not ours and store.node(name) is None):
            return None
        return source(name).to_dask()

    X = source("" if x == "X" and not manifest and store.is_one_array else x, flatten).to_dask()
    names = {"y": y, "sample_weight": sample_weight, "groups": groups}
    return Dataset(store.path, X, *(optional(name, default) for default, name in names.items()))


def describe_store(path: Path) -> dict[str, Any]:
    """The arrays of any store, and whether it is one of ours."""
    store = Hierarchy(path)
    manifest = _manifest(store)
    arrays = (
        {name: _own_array(store, name) for name in manifest.checksums}
        if manifest
        else store.arrays()
    )
    facts = {
        "kind": "store",
        "checksums": manifest is not None,
        "arrays": {name or "/": {**layout(a), "bytes": a.nbytes} for name, a in arrays.items()},
    }
    return (
        facts | Schema.from_json(manifest.schema).describe()
        if manifest and manifest.schema
        else facts
    )


def _named(batch: Batch) -> Chunk:
    arrays = {"X": batch.X, "y": batch.y, "sample_weight": batch.weight, "groups": batch.groups}
    return {name: values for name, values in arrays.items() if values is not None}


def _manifest(store: Hierarchy) -> Manifest | None:
    root = store.node("")
    if root is None and exists(store.path / "X" / "c.0.0"):
        raise DamagedFileError(f"{store.path} has lost its zarr.json. Write the store again.")
    return Manifest.read(root, store.path) if isinstance(root, zarr.Group) else None


def _own_array(store: Hierarchy, name: str) -> zarr.Array:
    if not isinstance(array := store.node(name), zarr.Array):
        raise DamagedFileError(f"{store.path} has lost its array {name!r}. Write the store again.")
    return array
