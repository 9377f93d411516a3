"""Reads the zarr stores of other tools, with the conventions of xarray and AnnData."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import zarr

from daskelm.data.cf import CFDecoder
from daskelm.data.chunks import ChunkInventory, GuardedArray
from daskelm.data.nullable import with_nulls
from daskelm.data.raw import SparseRows
from daskelm.data.store_layout import is_store, list_nodes
from daskelm.engine.sources import StoredSource, cut_points
from daskelm.errors import DamagedFileError, InputError, format_values
from daskelm.storage import remote
from daskelm.storage.files import is_file

ABSENT_CHUNKS = ("warn", "error", "ignore")  # the values that `absent_chunks=` takes

_NULLABLE_ENCODINGS = ("nullable-integer", "nullable-boolean", "nullable-string-array")


class ZarrRows(StoredSource):
    """A source that reads any zarr array, and decodes its values as xarray does."""

    def __init__(
        self, array: zarr.Array, path: Path | None = None, inventory: ChunkInventory | None = None
    ) -> None:
        self.array = array
        self.path = path
        self._guarded = GuardedArray(array, path, inventory or ChunkInventory.of(array, path))
        self._decoder = CFDecoder.of(array)
        super().__init__(array.shape, self._decoder.dtype, array.chunks[0])

    def read(self, start: int, stop: int) -> np.ndarray:
        values = self._decoder.decode(self._guarded.read(start, stop))
        self._guarded.require_same_layout()
        return values

    def blocks(self, start: int, stop: int, batch_rows: int) -> Iterator[np.ndarray]:
        """Yield the rows in blocks. The metadata is checked only once, with the last of them."""
        *earlier, final = pairwise(cut_points(start, stop, self.slice_rows(batch_rows)))
        for first, last in earlier:
            yield self._decoder.decode(self._guarded.read(first, last))
        yield self.read(*final)

    def signature(self) -> Any:
        if self.path is None or remote.is_http(self.path):
            return None
        files = self.array.path, remote.list_files(self.path)
        if self._decoder.was_misread:  # so that a checkpoint of those values is not resumed
            return files, self._decoder.unpacked.str
        return files


class CategoricalRows(StoredSource):
    """A source of labels, stored as codes into a list as AnnData does. The code -1 is missing."""

    def __init__(self, codes: StoredSource, labels: np.ndarray) -> None:
        super().__init__(codes.shape, np.dtype(object), codes.chunk_rows)
        self.codes = codes
        self.path = codes.path
        self.labels = np.array([*labels.tolist(), None], dtype=object)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return the labels of these rows, with None where the code is -1."""
        return self.labels[self.codes.read(start, stop)]


class FlattenedRows(StoredSource):
    """A source that reads images, or any other arrays, as one flat row each."""

    def __init__(self, source: StoredSource) -> None:
        super().__init__((source.shape[0], source.n_columns), source.dtype, source.chunk_rows)
        self.source = source
        self.path = source.path

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.source.read(start, stop).reshape(stop - start, self.shape[1])

    def signature(self) -> Any:
        return self.source.signature()


class ZarrHierarchy:
    """A store opened read-only: a folder or a zip, with or without metadata at its root."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.root = ""  # the folder within a zip that holds the store, if a folder was zipped
        self._is_folder = not remote.is_remote(path) and path.is_dir()
        self.store: Any = remote.zarr_store(path, read_only=True)
        self.is_zip = is_file(path)
        if self.is_zip:
            if remote.is_remote(path):
                raise InputError(f"{path} is a file. On object storage, a store must be unzipped.")
            self.store = zarr.storage.ZipStore(path, mode="r")
            self.root = min(self.node_names(), key=len, default="")
        if not is_store(path):
            raise InputError(
                f"{path} is not a zarr store: it has no zarr.json, .zgroup or .zarray."
            )

    def node_names(self) -> list[str]:
        """Return the sorted paths of the store's groups and arrays. The root's is empty."""
        if remote.is_http(self.path):
            names = self._consolidated_names()
        else:
            names = remote.with_retries(self.path, lambda: list_nodes(self.path))
        return sorted({name.removeprefix(self.root).lstrip("/") for name in names})

    def _consolidated_names(self) -> list[str]:
        """Return the nodes that the root's metadata names, for a store that cannot be listed."""
        root = self.node("")
        if not isinstance(root, zarr.Group) or root.metadata.consolidated_metadata is None:
            return ["", "X", "y"]  # all that can be guessed
        return list(root.metadata.consolidated_metadata.flattened_metadata)

    def node(self, name: str) -> zarr.Array | zarr.Group | None:
        """Open the array or group at a path within the store, or return None if there is none."""
        inner = f"{self.root}/{name}".strip("/")
        if self._is_folder and not (self.path / inner).exists():  # zarr would try every format
            return None
        try:
            return remote.with_retries(
                self.path, lambda: zarr.open(self.store, mode="r", path=inner)
            )
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedFileError(
                f"The metadata of {self.path / name} cannot be read: {error}"
            ) from error

    @property
    def is_one_array(self) -> bool:
        """Whether the root of the store is an array, and not a group."""
        return isinstance(self.node(""), zarr.Array)

    def arrays(self) -> dict[str, zarr.Array]:
        """Open all the arrays of the store, and return them by path."""
        nodes = {name: self.node(name) for name in self.node_names()}
        return {name: node for name, node in nodes.items() if isinstance(node, zarr.Array)}

    def open_source(self, name: str, absent_chunks: str) -> StoredSource:
        """Return a source for an array, or for a group that AnnData uses to encode one.

        Such a group holds a categorical column, a nullable column or a sparse matrix.
        """
        node = self.node(name)
        path = self.path if self.is_zip else self.path / name
        attributes: dict[str, Any] = dict(node.attrs) if node is not None else {}
        encoding = attributes.get("encoding-type")
        if isinstance(node, zarr.Array) and node.ndim:
            inventory = check_chunks(node, self.path / name, absent_chunks, path=path)
            rows = ZarrRows(node, path, inventory)
            if not isinstance(attributes.get("categories"), str):
                return rows
            categories_name = str(PurePosixPath(name).parent / attributes["categories"])
            categories = self.open_source(categories_name, "ignore")
            return CategoricalRows(rows, categories.read(0, categories.shape[0]))
        if encoding == "categorical":
            categories = self.open_source(f"{name}/categories", "ignore")
            codes = self.open_source(f"{name}/codes", absent_chunks)
            return CategoricalRows(codes, categories.read(0, categories.shape[0]))
        if encoding in _NULLABLE_ENCODINGS:
            # zarr writes no chunk of the mask for rows without nulls, so that is worth no warning.
            absent_mask_chunks = "error" if absent_chunks == "error" else "ignore"
            mask = self.open_source(f"{name}/mask", absent_mask_chunks)
            return with_nulls(self.open_source(f"{name}/values", absent_chunks), mask)
        if encoding == "csr_matrix":
            return SparseRows(
                data=self.open_source(f"{name}/data", absent_chunks),
                indices=self.open_source(f"{name}/indices", absent_chunks),
                indptr=self.open_source(f"{name}/indptr", absent_chunks),
                shape=tuple(attributes["shape"]),
            )
        if encoding == "csc_matrix":
            raise InputError(
                f"{path} is stored by columns (CSC), so it cannot be streamed. Save it as CSR."
            )
        raise self._no_array_error(name, node)

    def _no_array_error(self, name: str, node: zarr.Array | zarr.Group | None) -> InputError:
        """Return the error for a name that has no rows. It lists the arrays that could be meant."""
        if node is None:
            problem = f"has no array {name!r}"
            choices = list(self.arrays())
        else:
            problem = f"has no rows at {name!r}, which is a group or one value"
            choices = [other for other in self.arrays() if other.startswith(f"{name}/")]
        return InputError(
            f"{self.path} {problem}. It holds {format_values(choices, 20) or 'no arrays'}: name "
            "the ones to use with x= and y=."
        )


def open_users_array(array: zarr.Array, name: str) -> ZarrRows:
    """Return the source of an array that the user has opened. `name` is what messages call it.

    A local one is opened again by its absolute path, which workers in other directories can use.
    """
    inventory = check_chunks(array, name)
    if not isinstance(array.store, zarr.storage.LocalStore):
        return ZarrRows(array, inventory=inventory)
    root = Path(array.store.root).resolve()
    return ZarrRows(zarr.open_array(root, path=array.path, mode="r"), root / array.path, inventory)


def check_chunks(
    array: zarr.Array, name: Any, absent_chunks: str = "warn", path: Path | None = None
) -> ChunkInventory:
    """List an array's chunks, and treat those that it lacks as `absent_chunks` says."""
    return ChunkInventory.of(array, path).check_absent(name, absent_chunks)
