"""Writes our stores: zarr 3 groups whose arrays are chunked alike, by rows."""

import math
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
from daskelm.engine.reduce import Pass, Tiles, merged, run
from daskelm.engine.rows import Rows, Tile
from daskelm.errors import InputError, listed
from daskelm.maths.scaling import ColumnStats

_CHUNK_BYTES, _MOST_CHUNK_ROWS = 4 * 2**20, 2**17
_TEXT_BYTES = 32

Chunk = dict[str, np.ndarray]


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
        self, path: Path, examples: Chunk, n_rows: int, most_rows: int = _MOST_CHUNK_ROWS
    ) -> None:
        """`examples` gives each array's dtype and the shape of its rows."""
        self.path = path
        self.row_bytes = max(
            math.prod(example.shape[1:]) * (_TEXT_BYTES if _is_text(example) else example.itemsize)
            for example in examples.values()
        )
        # A power of two, as tiles are, so that training never has to join two chunks' rows.
        fitting = 2 ** (max(_CHUNK_BYTES // self.row_bytes, 1).bit_length() - 1)
        self.chunk_rows = min(fitting, most_rows, _MOST_CHUNK_ROWS, 2 ** (n_rows - 1).bit_length())
        group = zarr.create_group(path, attributes=UNFINISHED)
        self.arrays = {
            name: group.create_array(
                name,
                shape=(n_rows, *example.shape[1:]),
                dtype=str if _is_text(example) else example.dtype.newbyteorder("="),
                chunks=(self.chunk_rows, *example.shape[1:]),
                compressors=[BloscCodec(cname="lz4", shuffle="shuffle"), Crc32cCodec()],
                chunk_key_encoding={"name": "default", "separator": "."},
                config={"write_empty_chunks": True},
            )
            for name, example in examples.items()
        }

    def fill(self, name: str, rows: Rows, make: Callable[[Tile], Chunk], cost: Cost) -> Written:
        """Write `make(tile)` for all the rows, in one pass."""
        row_bytes = cost.row_bytes + 5 * self.row_bytes
        cost = replace(cost, row_bytes=row_bytes, tile_rows=self.chunk_rows, whole_tiles=True)
        cost = replace(cost, flops=cost.flops + 200 * self.row_bytes)
        return run(Pass(name, partial(self._write_tiles, make), cost), rows)

    def write_chunk(self, start: int, chunk: Chunk) -> Written:
        checksums = {}
        for name, values in chunk.items():
            array = self.arrays[name]
            array[start : start + len(values)] = _storable(name, values, start)
            file = chunk_file(self.path / name, start // self.chunk_rows, array.ndim)
            checksums[name] = stored_crc(file)
        return Written(checksums, ColumnStats.of(chunk["X"]) if "X" in chunk else None)

    def finish(self, written: Written, schema: str | None = None) -> None:
        layouts = {name: layout(array) for name, array in self.arrays.items()}
        manifest = Manifest(layouts, written.checksums, written.columns, schema)
        zarr.open_group(self.path, mode="r+").attrs.update(manifest.attributes())

    def _write_tiles(self, make: Callable[[Tile], Chunk], tiles: Tiles) -> Written:
        return merged(self.write_chunk(tile.start, make(tile)) for tile in tiles)


def _is_text(values: np.ndarray) -> bool:
    return values.dtype.kind in "OSTU"


def _storable(name: str, values: np.ndarray, start: int) -> np.ndarray:
    if values.dtype == object:
        for index, value in enumerate(values.flat):
            if not isinstance(value, str):
                row = start + index * len(values) // values.size
                raise InputError(
                    f"{name} is stored as text, but row {row:,} holds {listed([value])}. Give it "
                    "one type, and leave out rows with no label."
                )
    return values.astype(np.dtypes.StringDType()) if _is_text(values) else values
