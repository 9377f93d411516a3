"""Writes our stores: zarr 3 groups whose arrays are chunked alike, by rows."""

import math
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from daskelm.data.manifest import UNFINISHED, Manifest, chunk_file, layout, stored_crc
from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Batches, Memo, Pass, merge_all
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.running import run_pass
from daskelm.errors import InputError, format_values
from daskelm.maths.features.scaling import ColumnStats
from daskelm.storage import remote
from daskelm.storage.files import require_present
from daskelm.storage.stored_names import stored_as

_CHUNK_BYTES, _MOST_CHUNK_ROWS = 4 * 2**20, 2**17
_TEXT_BYTES = 32

Chunk = dict[str, np.ndarray]


@stored_as("Written", "checksums columns")
@dataclass(frozen=True)
class Written:
    """What the manifest needs to know of a run of chunks."""

    checksums: dict[str, bytes]
    columns: ColumnStats | None

    def merge(self, other: Self) -> Self:
        checksums = {name: crcs + other.checksums[name] for name, crcs in self.checksums.items()}
        columns = self.columns and other.columns and self.columns.merge(other.columns)
        return type(self)(checksums, columns)


class StoreWriter:
    """A store in the making. Each chunk is written whole, by one task."""

    def __init__(
        self, path: Path, examples: Chunk, n_rows: int, max_rows: int = _MOST_CHUNK_ROWS
    ) -> None:
        """`examples` gives each array's dtype and the shape of its rows.

        What an interrupted writer left at the path is carried on with.
        """
        self.path = path
        self.row_bytes = max(
            math.prod(example.shape[1:]) * (_TEXT_BYTES if _is_text(example) else example.itemsize)
            for example in examples.values()
        )
        # A power of two, as tiles are, so that training never has to join two chunks' rows.
        fitting = 2 ** (max(_CHUNK_BYTES // self.row_bytes, 1).bit_length() - 1)
        self.chunk_rows = min(fitting, max_rows, _MOST_CHUNK_ROWS, 2 ** (n_rows - 1).bit_length())
        group = zarr.open_group(remote.zarr_store(path, read_only=False), mode="a")
        self._token = group.attrs.get("writing") or uuid.uuid4().hex
        group.attrs.put(UNFINISHED | {"writing": self._token})
        self.arrays = {
            name: group.require_array(
                name,
                shape=(n_rows, *example.shape[1:]),
                dtype=np.dtypes.StringDType()
                if _is_text(example)
                else example.dtype.newbyteorder("="),
                chunks=(self.chunk_rows, *example.shape[1:]),
                compressors=[BloscCodec(cname="lz4", shuffle="shuffle"), Crc32cCodec()],
                chunk_key_encoding={"name": "default", "separator": "."},
            ).with_config({"write_empty_chunks": True})
            for name, example in examples.items()
        }

    def fill(
        self,
        name: str,
        rows: Rows,
        make: Callable[[Batch], Chunk],
        cost: Cost,
        stored_name: str | None = None,
    ) -> Written:
        """Write `make(batch)` for all the rows, in one pass. With a stored name it resumes."""
        row_bytes = cost.row_bytes + 5 * self.row_bytes
        cost = replace(cost, row_bytes=row_bytes, batch_rows=self.chunk_rows, whole_batches=True)
        cost = replace(cost, flops=cost.flops + 200 * self.row_bytes)
        identity = self._token, self.chunk_rows, make, rows
        memo = Memo(stored_name, (Written,), identity) if stored_name else None
        return run_pass(Pass(name, partial(self._write_batches, make), cost, memo), rows)

    def write_chunk(self, start: int, chunk: Chunk) -> Written:
        checksums = {}
        for name, values in chunk.items():
            write = partial(self._write_array, name, start, _storable(name, values, start))
            checksums[name] = remote.with_retries(self.path, write)
        return Written(checksums, ColumnStats.of(chunk["X"]) if "X" in chunk else None)

    def finish(self, written: Written, schemas: dict[str, str] | None = None) -> None:
        """`schemas` describe the columns of X and y, as JSON."""
        schemas = schemas or {}
        layouts = {name: layout(array) for name, array in self.arrays.items()}
        manifest = Manifest(
            layouts, written.checksums, written.columns, schemas.get("X"), schemas.get("y")
        )
        store, attributes = remote.zarr_store(self.path, read_only=False), manifest.attributes()
        remote.with_retries(
            self.path, lambda: zarr.open_group(store, mode="r+").attrs.put(attributes)
        )

    def _write_array(self, name: str, start: int, values: np.ndarray) -> bytes:
        array = self.arrays[name]
        array[start : start + len(values)] = values
        return stored_crc(chunk_file(self.path / name, start // self.chunk_rows, array.ndim))

    def _write_batches(self, make: Callable[[Batch], Chunk], batches: Batches) -> Written:
        require_present(self.path / "zarr.json")  # or a worker would write to a disk of its own
        return merge_all(self.write_chunk(batch.start, make(batch)) for batch in batches)


def _is_text(values: np.ndarray) -> bool:
    return values.dtype.kind in "OSTU"


def _storable(name: str, values: np.ndarray, start: int) -> np.ndarray:
    if values.dtype == object:
        for index, value in enumerate(values.flat):
            if not isinstance(value, str):
                row = start + index * len(values) // values.size
                raise InputError(
                    f"{name} is stored as text, but row {row:,} holds {format_values([value])}. Give it "
                    "one type, and leave out rows with no label."
                )
    return values.astype(np.dtypes.StringDType()) if _is_text(values) else values
