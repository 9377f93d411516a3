"""Zarr arrays as sources of rows."""

import socket
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from daskelm.data.manifest import CRC_BYTES, Manifest, chunk_file, layout, stored_crc
from daskelm.engine.sources import Stored
from daskelm.errors import DamagedFileError
from daskelm.maths.scaling import ColumnStats


class ZarrRows(Stored):
    """Any zarr array."""

    def __init__(self, array: zarr.Array, path: Path | None = None) -> None:
        dtype = np.dtype(object) if array.dtype.kind == "T" else array.dtype
        super().__init__(array.shape, dtype, array.chunks[0])
        self.array, self.path = array, path

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.asarray(self.array[start:stop], self.dtype)


class CheckedRows(ZarrRows):
    """An array of one of our stores, each chunk of which is checked as it is read."""

    path: Path

    def __init__(self, array: zarr.Array, store: Path, name: str, manifest: Manifest) -> None:
        super().__init__(array, store / name)
        if layout(array) != manifest.layouts[name]:
            raise DamagedFileError(
                f"{self.path} has changed since it was written: it was {manifest.layouts[name]} "
                f"and is now {layout(array)}. Write the store again."
            )
        self.checksums = manifest.checksums[name]
        self.columns = manifest.columns if name == "X" else None

    def read(self, start: int, stop: int) -> np.ndarray:
        chunks = range(start // self.chunk_rows, -(-stop // self.chunk_rows))
        try:
            block = super().read(start, stop)
        except (ValueError, RuntimeError) as error:
            for index in chunks:
                self._check(index, decode=True)
            raise DamagedFileError(f"{self.path} cannot be read: {error}") from error
        for index in chunks:  # after the read, so that a store replaced meanwhile is caught too
            self._check(index)
        return block

    def _check(self, index: int, decode: bool = False) -> None:
        file, start = chunk_file(self.path, index, self.ndim), index * self.chunk_rows
        try:
            if stored_crc(file) == self.checksums[CRC_BYTES * index : CRC_BYTES * (index + 1)]:
                if decode:
                    super().read(start, start + 1)
                return
            fault = "has been altered or cut short"
        except FileNotFoundError:
            fault = "is missing"
            if not self.path.exists():
                raise DamagedFileError(
                    f"{self.path} cannot be found on {socket.gethostname()}. It has been removed, "
                    "or this is a worker that does not share the file system."
                ) from None
        except (ValueError, RuntimeError):
            fault = "has been altered"
        last = min(start + self.chunk_rows, self.shape[0]) - 1
        raise DamagedFileError(
            f"The chunk {file} (rows {start:,} to {last:,}) {fault}. Restore it, or write the "
            "store again."
        )


def known_statistics(source: Any) -> ColumnStats | None:
    """The statistics of a source's columns, if its store keeps them."""
    return source.columns if isinstance(source, CheckedRows) else None
