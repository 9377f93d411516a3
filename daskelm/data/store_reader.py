"""The arrays of our own stores, as sources of rows."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import google_crc32c
import numcodecs
import numpy as np
import zarr

from daskelm.data.manifest import CRC_BYTES, Manifest, chunk_file, layout
from daskelm.data.tables.schema import Schema
from daskelm.engine.sources import StoredSource
from daskelm.errors import DamagedFileError
from daskelm.maths.features.scaling import ColumnStats
from daskelm.storage.files import require_present
from daskelm.storage.remote import is_remote, with_retries


class CheckedRows(StoredSource):
    """An array of one of our stores.

    Each chunk is checked against the manifest before it is decoded. The codecs are known, so they
    are called directly, which is also several times quicker than zarr's asynchronous pipeline.
    """

    path: Path
    copies = 2

    def __init__(self, array: zarr.Array, store: Path, name: str, manifest: Manifest) -> None:
        super().__init__(array.shape, _dtype(array), array.chunks[0])
        self.path = store / name
        if layout(array) != manifest.layouts[name]:
            raise DamagedFileError(
                f"{self.path} has changed since it was written: it was {manifest.layouts[name]} "
                f"and is now {layout(array)}. Write the store again."
            )
        self.checksums = manifest.checksums[name]
        self.columns = manifest.columns if name == "X" else None
        if name == "X" and manifest.schema:
            self.schema = Schema.from_json(manifest.schema)

    def read(self, start: int, stop: int) -> np.ndarray:
        first, last = start // self.chunk_rows, -(-stop // self.chunk_rows)
        chunks = np.empty((last - first, self.chunk_rows, *self.shape[1:]), self.dtype)
        for index, chunk in enumerate(chunks, first):
            packed = self._verified(index)
            if self.dtype.hasobject:
                chunk.flat = numcodecs.VLenUTF8().decode(numcodecs.Blosc().decode(packed))
            else:
                numcodecs.Blosc().decode(packed, out=chunk.view(np.uint8))
        self._announce(range(last, 2 * last - first))
        offset = first * self.chunk_rows
        return chunks.reshape(-1, *self.shape[1:])[start - offset : stop - offset]

    def signature(self) -> Any:
        return self.shape, self.dtype.name, self.checksums

    def _announce(self, indices: range) -> None:
        """Have the system fetch the next chunks from the disk while these are worked on."""
        if hasattr(os, "posix_fadvise") and not is_remote(self.path):
            for index in indices:
                with suppress(OSError), chunk_file(self.path, index, self.ndim).open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)

    def _verified(self, index: int) -> bytes:
        """A chunk's compressed bytes."""
        file = chunk_file(self.path, index, self.ndim)
        try:
            packed, stated = with_retries(file, partial(_content, file))
        except FileNotFoundError:
            require_present(self.path)
            fault = "is missing"
        else:
            found = google_crc32c.value(packed).to_bytes(CRC_BYTES, "little")
            if found == stated == self.checksums[CRC_BYTES * index : CRC_BYTES * (index + 1)]:
                return packed
            fault = "has been altered or cut short"
        start = index * self.chunk_rows
        last = min(start + self.chunk_rows, self.shape[0]) - 1
        raise DamagedFileError(
            f"The chunk {file} (rows {start:,} to {last:,}) {fault}. Restore it, or write the "
            "store again."
        )


def known_statistics(source: Any) -> ColumnStats | None:
    """The statistics of a source's columns, if its store keeps them."""
    return source.columns if isinstance(source, CheckedRows) else None


def _content(file: Path) -> tuple[bytes, bytes]:
    """The compressed bytes and their CRC. A local file is read in those parts, to spare a copy."""
    if is_remote(file):
        whole = file.read_bytes()
        return whole[:-CRC_BYTES], whole[-CRC_BYTES:]
    with file.open("rb") as stream:
        return stream.read(max(file.stat().st_size - CRC_BYTES, 0)), stream.read()


def _dtype(array: zarr.Array) -> np.dtype:
    return np.dtype(object) if array.dtype.kind == "T" else array.dtype
