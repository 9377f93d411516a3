"""The zarr stores of other tools, with the conventions of xarray and AnnData."""

import base64
import re
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import zarr

from daskelm.data.raw import SparseRows
from daskelm.engine.sources import Stored
from daskelm.errors import DamagedFileError, InputError, listed, warn
from daskelm.storage import remote
from daskelm.storage.files import ZARR_MARKERS, require_present

ABSENT_CHUNKS = ("warn", "error", "ignore")

_DEEPEST = 4


class ZarrRows(Stored):
    """Any zarr array. Packed values are unpacked as xarray does it."""

    def __init__(self, array: zarr.Array, path: Path | None = None) -> None:
        attributes: dict[str, Any] = dict(array.attrs)
        self.array, self.path = array, path
        numeric = array.dtype.kind in "iuf"
        self.scale, self.offset = (
            attributes.get(k) if numeric else None for k in ("scale_factor", "add_offset")
        )
        self.blanks = _blank_values(array, attributes) if numeric else []
        self.unsigned = attributes.get("_Unsigned") == "true" and array.dtype.kind == "i"
        packed = self.blanks or self.scale is not None or self.offset is not None
        dtype = np.dtype(float) if packed else object if array.dtype.kind == "T" else array.dtype
        super().__init__(array.shape, np.dtype(dtype), array.chunks[0])

    def read(self, start: int, stop: int) -> np.ndarray:
        if self.path:  # or zarr would hand out fill values
            require_present(self.path)
        try:
            stored = np.asarray(
                remote.patiently(self.path or Path(), lambda: self.array[start:stop])
            )
        except (ValueError, RuntimeError, zipfile.BadZipFile) as error:
            where = f"Rows {start:,} to {stop - 1:,} of {self.path or 'the zarr array'}"
            raise DamagedFileError(f"{where} cannot be decoded: {error}") from error
        values = stored.view(f"u{stored.itemsize}") if self.unsigned else stored
        values = np.asarray(values, self.dtype)
        if self.blanks:
            values = np.where(
                np.isin(stored, np.array(self.blanks).astype(stored.dtype)), np.nan, values
            )
        if self.scale is not None:
            values = values * self.scale
        return values if self.offset is None else values + self.offset

    def signature(self) -> Any:
        return self.path and (self.array.path, remote.listing(self.path))


class Categories(Stored):
    """Codes into a list of labels, as AnnData keeps a categorical column. -1 is missing."""

    def __init__(self, codes: Stored, labels: np.ndarray) -> None:
        super().__init__(codes.shape, np.dtype(object), codes.chunk_rows)
        self.codes, self.path = codes, codes.path
        self.labels = np.array([*labels.tolist(), None], dtype=object)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.labels[self.codes.read(start, stop)]


class Flattened(Stored):
    """Images, or any other arrays, as one flat row each."""

    def __init__(self, source: Stored) -> None:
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
        if path.is_file():
            if remote.is_remote(path):
                raise InputError(f"{path} is a file. On object storage, a store must be unzipped.")
            self.store = zarr.storage.ZipStore(path, mode="r")
            self.root = min(self.node_names(), key=len, default="")  # a zipped folder
        if not is_store(path):
            raise InputError(
                f"{path} is not a zarr store: it has no zarr.json, .zgroup or .zarray."
            )

    def node_names(self) -> list[str]:
        return sorted({n.removeprefix(self.root).lstrip("/") for n in _node_names(self.path)})

    def node(self, name: str) -> zarr.Array | zarr.Group | None:
        inner = f"{self.root}/{name}".strip("/")
        if self._is_folder and not (self.path / inner).exists():  # zarr would try every format
            return None
        try:
            return remote.patiently(self.path, lambda: zarr.open(self.store, mode="r", path=inner))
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

    def source(self, name: str, absent_chunks: str) -> Stored:
        node, path = self.node(name), self.path if self.path.is_file() else self.path / name
        attributes: dict[str, Any] = dict(node.attrs) if node is not None else {}
        encoding = attributes.get("encoding-type")
        if isinstance(node, zarr.Array) and node.ndim:
            check_chunks(node, self.path / name, absent_chunks)
            if not isinstance(attributes.get("categories"), str):
                return ZarrRows(node, path)
            levels = self.source(
                str(PurePosixPath(name).parent / attributes["categories"]), "ignore"
            )
            return Categories(ZarrRows(node, path), levels.read(0, levels.shape[0]))
        if encoding == "categorical":
            levels = self.source(f"{name}/categories", "ignore")
            return Categories(
                self.source(f"{name}/codes", absent_chunks), levels.read(0, levels.shape[0])
            )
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
            f"{self.path} {fault}. It holds {listed(inside, 20) or 'no arrays'}: name the "
            "ones to use with x= and y=."
        )


def is_store(path: Path) -> bool:
    if remote.patiently(path, lambda: any((path / marker).is_file() for marker in ZARR_MARKERS)):
        return True
    if remote.is_remote(path):  # where a look into every folder would take too long
        return False
    return (path.is_dir() or path.is_file()) and bool(_node_names(path))


def check_chunks(array: zarr.Array, name: Any, absent_chunks: str = "warn") -> None:
    """zarr does not write a chunk that is all fill, so an absent chunk may be that, or be lost."""
    if absent_chunks == "ignore" or not (absent := array.nchunks - array.nchunks_initialized):
        return
    found = f"{name} lacks {absent:,} of its {array.nchunks:,} chunks"
    if absent_chunks == "error":
        raise DamagedFileError(f"{found}.")
    warn(
        f"{found}. They are read as {array.fill_value or 0}, which is right unless they have been "
        "lost. absent_chunks='error' refuses such a store."
    )


def _node_names(path: Path) -> list[str]:
    if path.is_file():
        try:
            with zipfile.ZipFile(path) as archive:
                files = [PurePosixPath(name) for name in archive.namelist()]
        except (zipfile.BadZipFile, NotImplementedError, UnicodeError):
            return []
        return ["/".join(file.parts[:-1]) for file in files if file.name in ZARR_MARKERS]
    found, folders = [], [path]
    for _ in range(_DEEPEST + 1):
        nodes = [f for f in folders if any((f / marker).is_file() for marker in ZARR_MARKERS)]
        found += ["/".join(folder.relative_to(path).parts) for folder in nodes]
        folders = [c for f in folders if not _is_array(f) for c in f.iterdir() if c.is_dir()]
    return found


def _is_array(folder: Path) -> bool:
    file = folder / "zarr.json"
    is_version_3 = file.is_file() and not re.search(rb'"node_type":\s*"group"', file.read_bytes())
    return is_version_3 or (folder / ".zarray").exists()


def _blank_values(array: zarr.Array, attributes: dict[str, Any]) -> list[Any]:
    """The values that xarray reads as NaN. In zarr 2 it keeps _FillValue as the fill value."""
    fill = attributes.get("_FillValue")
    if fill is None and array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attributes:
        fill = array.metadata.fill_value
    if isinstance(fill, str):  # a float, as eight bytes in base64
        fill = np.nan if fill == "NaN" else np.frombuffer(base64.b64decode(fill), "<f8")[0]
    marks = [*np.ravel(attributes.get("missing_value", [])), *([] if fill is None else [fill])]
    return [mark for mark in marks if mark == mark]
