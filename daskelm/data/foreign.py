"""The zarr stores of other tools, with the conventions of xarray and AnnData."""

import re
import zipfile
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
from daskelm.engine.sources import StoredSource, cut_points
from daskelm.errors import DamagedFileError, InputError, format_values
from daskelm.storage import remote
from daskelm.storage.files import ZARR_MARKERS, has_zarr_metadata, is_file, is_folder

ABSENT_CHUNKS = ("warn", "error", "ignore")

_DEEPEST = 4
_NULLABLE_ENCODINGS = ("nullable-integer", "nullable-boolean", "nullable-string-array")


class ZarrRows(StoredSource):
    """Any zarr array. Its values are decoded as xarray does it."""

    def __init__(
        self, array: zarr.Array, path: Path | None = None, inventory: ChunkInventory | None = None
    ) -> None:
        self.array, self.path = array, path
        self._guarded = GuardedArray(array, path, inventory or ChunkInventory.of(array, path))
        self._decoder = CFDecoder.of(array)
        super().__init__(array.shape, self._decoder.dtype, array.chunks[0])

    def read(self, start: int, stop: int) -> np.ndarray:
        values = self._decoder.decode(self._guarded.read(start, stop))
        self._guarded.require_same_layout()
        return values

    def blocks(self, start: int, stop: int, batch_rows: int) -> Iterator[np.ndarray]:
        """Yield the rows in blocks. The metadata is checked only once, with the last of them."""
        *earlier, final = pairwise(cut_points(start, stop, self.block_rows(batch_rows)))
        for first, last in earlier:
            yield self._decoder.decode(self._guarded.read(first, last))
        yield self.read(*final)

    def signature(self) -> Any:
        if self.path is None or remote.is_http(self.path):
            return None
        files = self.array.path, remote.listing(self.path)
        if self._decoder.was_misread:  # so that a checkpoint of those values is not resumed
            return files, self._decoder.unpacked.str
        return files


class Categories(StoredSource):
    """Codes into a list of labels, as AnnData keeps a categorical column. -1 is missing."""

    def __init__(self, codes: StoredSource, labels: np.ndarray) -> None:
        super().__init__(codes.shape, np.dtype(object), codes.chunk_rows)
        self.codes, self.path = codes, codes.path
        self.labels = np.array([*labels.tolist(), None], dtype=object)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.labels[self.codes.read(start, stop)]


class Flattened(StoredSource):
    """Images, or any other arrays, as one flat row each."""

    def __init__(self, source: StoredSource) -> None:
        super().__init__((source.shape[0], source.n_columns), source.dtype, source.chunk_rows)
        self.source, self.path = source, source.path

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.source.read(start, stop).reshape(stop - start, self.shape[1])

    def signature(self) -> Any:
        return self.source.signature()


class Hierarchy:
    """A store opened read-only: a folder or a zip, with or without metadata at its root."""

    def __init__(self, path: Path) -> None:
        self.path, self.root = path, ""
        self._is_folder = not remote.is_remote(path) and path.is_dir()
        self.store: Any = remote.zarr_store(path, read_only=True)
        self.is_zip = is_file(path)
        if self.is_zip:
            if remote.is_remote(path):
                raise InputError(f"{path} is a file. On object storage, a store must be unzipped.")
            self.store = zarr.storage.ZipStore(path, mode="r")
            self.root = min(self.node_names(), key=len, default="")  # a zipped folder
        if not is_store(path):
            raise InputError(
                f"{path} is not a zarr store: it has no zarr.json, .zgroup or .zarray."
            )

    def node_names(self) -> list[str]:
        if remote.is_http(self.path):
            names = self._consolidated_names()
        else:
            names = remote.with_retries(self.path, lambda: _node_names(self.path))
        return sorted({name.removeprefix(self.root).lstrip("/") for name in names})

    def _consolidated_names(self) -> list[str]:
        """Return the nodes that the root's metadata names, for a store that cannot be listed."""
        root = self.node("")
        if not isinstance(root, zarr.Group) or root.metadata.consolidated_metadata is None:
            return ["", "X", "y"]  # all that can be guessed
        return list(root.metadata.consolidated_metadata.flattened_metadata)

    def node(self, name: str) -> zarr.Array | zarr.Group | None:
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
        return isinstance(self.node(""), zarr.Array)

    def arrays(self) -> dict[str, zarr.Array]:
        nodes = {name: self.node(name) for name in self.node_names()}
        return {name: node for name, node in nodes.items() if isinstance(node, zarr.Array)}

    def source(self, name: str, absent_chunks: str) -> StoredSource:
        node, path = self.node(name), self.path if self.is_zip else self.path / name
        attributes: dict[str, Any] = dict(node.attrs) if node is not None else {}
        encoding = attributes.get("encoding-type")
        if isinstance(node, zarr.Array) and node.ndim:
            rows = ZarrRows(node, path, check_chunks(node, self.path / name, absent_chunks, path))
            if not isinstance(attributes.get("categories"), str):
                return rows
            levels = self.source(
                str(PurePosixPath(name).parent / attributes["categories"]), "ignore"
            )
            return Categories(rows, levels.read(0, levels.shape[0]))
        if encoding == "categorical":
            levels = self.source(f"{name}/categories", "ignore")
            return Categories(
                self.source(f"{name}/codes", absent_chunks), levels.read(0, levels.shape[0])
            )
        if encoding in _NULLABLE_ENCODINGS:
            # zarr writes no chunk of the mask for rows without nulls, so that is worth no warning.
            mask = self.source(f"{name}/mask", "error" if absent_chunks == "error" else "ignore")
            return with_nulls(self.source(f"{name}/values", absent_chunks), mask)
        if encoding == "csr_matrix":
            data, indices, indptr = (
                self.source(f"{name}/{p}", absent_chunks) for p in ("data", "indices", "indptr")
            )
            return SparseRows(data, indices, indptr, tuple(attributes["shape"]))
        if encoding == "csc_matrix":
            raise InputError(
                f"{path} is stored by columns (CSC), so it cannot be streamed. Save it as CSR."
            )
        inside = [n for n in self.arrays() if node is None or n.startswith(f"{name}/")]
        fault = (
            f"has no array {name!r}"
            if node is None
            else f"has no rows at {name!r}, which is a group or one value"
        )
        raise InputError(
            f"{self.path} {fault}. It holds {format_values(inside, 20) or 'no arrays'}: name the "
            "ones to use with x= and y=."
        )


def is_store(path: Path) -> bool:
    if remote.is_remote(path):  # where a look into every folder would take too long
        return is_folder(path) and has_zarr_metadata(path)
    if has_zarr_metadata(path):
        return True
    return (path.is_dir() or path.is_file()) and bool(_node_names(path))


def check_chunks(
    array: zarr.Array, name: Any, absent_chunks: str = "warn", path: Path | None = None
) -> ChunkInventory:
    """List an array's chunks, and treat those that it lacks as `absent_chunks` says."""
    return ChunkInventory.of(array, path).checked(name, absent_chunks)


def _node_names(path: Path) -> list[str]:
    if is_file(path):
        try:
            with zipfile.ZipFile(path) as archive:
                files = [PurePosixPath(name) for name in archive.namelist()]
        except (zipfile.BadZipFile, NotImplementedError, UnicodeError):
            return []
        return ["/".join(file.parts[:-1]) for file in files if file.name in ZARR_MARKERS]
    found, folders = [], [path]
    for _ in range(_DEEPEST + 1):
        nodes = [folder for folder in folders if has_zarr_metadata(folder)]
        found += ["/".join(folder.relative_to(path).parts) for folder in nodes]
        folders = [c for f in folders if not _is_array(f) for c in f.iterdir() if is_folder(c)]
    return found


def _is_array(folder: Path) -> bool:
    file = folder / "zarr.json"
    is_version_3 = is_file(file) and not re.search(rb'"node_type":\s*"group"', file.read_bytes())
    return is_version_3 or is_file(folder / ".zarray")
