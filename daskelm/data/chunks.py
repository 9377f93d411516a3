"""Reads another tool's zarr array so that a lost chunk is an error.

zarr writes no chunk that is all fill values, and reads any absent chunk as such. The chunks are
therefore listed when the array is opened, and each one that was there must stay.
"""

import math
import os
import re
import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.core.sync import collect_aiterator
from zarr.storage import FsspecStore, LocalStore, StorePath, WrapperStore

from daskelm.data.raw import require_shape
from daskelm.errors import DamagedFileError, InputError, warn
from daskelm.storage.files import require_present
from daskelm.storage.remote import with_retries

_NUMBER = re.compile(r"\d+")
_METADATA_FILES = ("zarr.json", ".zarray", ".zattrs")
_DECODING_ERRORS = (ValueError, RuntimeError, EOFError, zlib.error, zipfile.BadZipFile)


@dataclass(frozen=True)
class ChunkInventory:
    """The chunks that an array had when it was opened. Of a sharded array, it has the shards."""

    total: int  # how many chunks the array's shape calls for
    noun: str  # "chunks" or "shards", for messages
    fill_value: Any
    is_listed: bool  # False if the store cannot list its files, as a web server cannot
    present: np.ndarray | None = None  # the sorted keys, or None if every chunk is required

    @classmethod
    def of(cls, array: zarr.Array, path: Path | None) -> Self:
        """List the chunks that an array has in its store now."""
        chunk_shape = array.shards or array.chunks
        grid = [
            -(-size // max(length, 1))
            for size, length in zip(array.shape, chunk_shape, strict=True)
        ]
        inventory = cls(
            total=math.prod(grid),
            noun="shards" if array.shards else "chunks",
            fill_value=array.fill_value,
            is_listed=_can_list(array.store),
        )
        if not inventory.is_listed:
            return inventory
        all_keys = with_retries(path or Path(), lambda: _list_keys(array))
        chunk_keys = [key for key in all_keys if _is_chunk_key(array, grid, key)]
        if len(chunk_keys) == inventory.total:
            return inventory
        return replace(inventory, present=np.array(sorted(chunk_keys), "S"))

    def check_absent(self, name: Any, absent_chunks: str) -> Self:
        """Warn of absent chunks, refuse them or allow them, as `absent_chunks` says.

        Return the inventory to read by. With "ignore" and no listing, it requires no chunk.
        """
        if absent_chunks == "ignore":
            return self if self.is_listed else replace(self, present=np.array([], "S"))
        if self.present is None:
            return self
        n_absent = self.total - len(self.present)
        problem = f"{name} lacks {n_absent:,} of its {self.total:,} {self.noun}"
        if absent_chunks == "error":
            raise DamagedFileError(f"{problem}.")
        warn(
            f"{problem}. They are read as {self.fill_value or 0}, which is right unless they have "
            "been lost. absent_chunks='error' refuses such a store."
        )
        return self

    def is_required(self, key: str) -> bool:
        """Return whether it is an error for the chunk with this key to be absent."""
        if self.present is None:
            return True
        position = self.present.searchsorted(key.encode())
        return key.encode() in self.present[position : position + 1].tolist()


class GuardedArray:
    """A zarr array whose reads fail if it has lost chunks since it was opened."""

    def __init__(self, array: zarr.Array, path: Path | None, inventory: ChunkInventory) -> None:
        self._path = path
        self._name = str(path or "the zarr array")
        store = _GuardedStore(
            array.store, prefix=_key_prefix(array), inventory=inventory, name=self._name
        )
        metadata: Any = array.metadata
        self._array = zarr.Array(zarr.AsyncArray(metadata, StorePath(store, array.path)))

    def read(self, start: int, stop: int) -> np.ndarray:
        """Read a range of rows. A chunk that is lost or cannot be decoded is a DamagedFileError."""
        try:
            return np.asarray(with_retries(self._path or Path(), lambda: self._array[start:stop]))
        except _DECODING_ERRORS as error:
            self.require_same_layout()  # a store that has gone or shrunk is the better explanation
            if isinstance(error, InputError):
                raise
            raise DamagedFileError(
                f"Rows {start:,} to {stop - 1:,} of {self._name} cannot be decoded: {error}"
            ) from error

    def require_same_layout(self) -> None:
        """Raise DamagedFileError if the array has lost rows, or its layout has changed.

        Call this after reading, since an array that has shrunk pads its last chunk with fills.
        """
        opened = self._array
        try:
            current = with_retries(self._path or Path(), self._reopen)
        except (FileNotFoundError, *_DECODING_ERRORS) as error:
            if self._path:
                require_present(self._path)
            raise DamagedFileError(
                f"The metadata of {self._name} can no longer be read: {error}"
            ) from error
        require_shape(self._name, opened.shape, current.shape)
        if (current.chunks, current.dtype) != (opened.chunks, opened.dtype):
            raise DamagedFileError(
                f"{self._name} has been written again since it was opened. Run the job again."
            )

    def _reopen(self) -> zarr.Array:
        array = self._array
        return zarr.open_array(
            array.store, path=array.path, mode="r", zarr_format=array.metadata.zarr_format
        )


class _GuardedStore(WrapperStore[Store]):
    """A read-only view of a store, which raises where zarr would use the fill value."""

    def __init__(self, store: Store, prefix: str, inventory: ChunkInventory, name: str) -> None:
        super().__init__(store)
        self._prefix = prefix
        self._inventory = inventory
        self._name = name

    @property
    def read_only(self) -> bool:
        return True

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        content = await super().get(key, prototype, byte_range)
        chunk = key.removeprefix(self._prefix)
        if chunk in _METADATA_FILES:
            return content
        subject = f"The chunk {chunk} of {self._name}"
        if content is not None and len(content) == 0:  # zarr takes an empty shard for an absent one
            raise DamagedFileError(f"{subject} has been cut short. Restore it.")
        if content is not None or not self._inventory.is_required(chunk):
            return content
        if self._inventory.is_listed:
            raise DamagedFileError(f"{subject} has gone since the store was opened. Restore it.")
        raise DamagedFileError(
            f"{subject} is absent, and its server cannot list which chunks were written. If it "
            "held only fill values, open the store with absent_chunks='ignore'."
        )


def _can_list(store: Store) -> bool:
    """Return whether a store can list its files.

    zarr claims that it can list a web server, and then finds nothing on most of them.
    """
    is_http = isinstance(store, FsspecStore) and store.path.startswith(("http://", "https://"))
    return store.supports_listing and not is_http


def _list_keys(array: zarr.Array) -> set[str]:
    """Return the keys of all the files under an array, relative to it."""
    if isinstance(array.store, LocalStore):  # zarr's own listing is three times as slow
        root = str(array.store.root / array.path)
        return {
            f"{folder.removeprefix(root).replace(os.sep, '/')}/{name}".lstrip("/")
            for folder, _, names in os.walk(root, followlinks=True)
            for name in names
        }
    prefix = _key_prefix(array)
    keys = collect_aiterator(array.store.list_prefix(prefix))
    return {key.removeprefix(prefix) for key in keys if key.startswith(prefix)}


def _key_prefix(array: zarr.Array) -> str:
    return f"{array.path}/" if array.path else ""


def _is_chunk_key(array: zarr.Array, grid: list[int], key: str) -> bool:
    """Return whether a key is that of a chunk within the array, and not some other file's."""
    position = tuple(map(int, _NUMBER.findall(key)))
    if len(position) != len(grid) or any(i >= n for i, n in zip(position, grid, strict=True)):
        return False
    return array.metadata.encode_chunk_key(position) == key
