"""Cuts the variables of a grid into the same blocks of cells, each of which is one task."""

import math
import uuid
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import dask.array as da
import numpy as np
import xarray as xr

from daskelm.data.tables.batches import require_room
from daskelm.engine.machine import Machine
from daskelm.errors import DamagedFileError

_BLOCK_BYTES = 2**23  # of a block's rows
_MAX_HELD_BYTES = 2**26  # of the chunks that may wait in memory only to keep the cells in C order

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Blocks:
    """The blocks of a grid, and the order in which their cells are rows.

    That is C order, as xarray's `stack` gives it, unless the variables are stored in large tiles.
    C order would then need many tiles in memory at once, so the rows go tile by tile.
    """

    dims: tuple[Hashable, ...]
    shape: Shape
    block_shape: Shape
    tile_shape: Shape  # a whole number of blocks

    @classmethod
    def of(
        cls,
        variables: Sequence[Any],
        dims: Iterable[Hashable],
        row_bytes: int,
        *,
        in_c_order: bool = False,
    ) -> Self:
        """Choose the blocks for aligned xarray variables, whose cells give rows of this size."""
        dims = tuple(dims)
        sizes = {dim: size for variable in variables for dim, size in variable.sizes.items()}
        shape = tuple(sizes[dim] for dim in dims)
        chunk_shape = _stored_chunk_shape(max(variables, key=lambda v: v.nbytes), dims)
        cell_bytes = sum(v.dtype.itemsize for v in variables if v.ndim == len(dims))
        held_cells = _held_in_c_order(shape, chunk_shape)
        tile_shape = shape
        if held_cells * cell_bytes > _MAX_HELD_BYTES and not in_c_order:
            tile_shape, held_cells = chunk_shape, math.prod(chunk_shape)
        _require_room_for(held_cells * cell_bytes)
        block_shape = _cut_tile(tile_shape, shape, max(_BLOCK_BYTES // row_bytes, 1))
        return cls(dims, shape, block_shape, tile_shape)

    @property
    def chunks(self) -> tuple[Shape, ...]:
        """The blocks' lengths along each dimension, as dask gives them."""
        return da.core.normalize_chunks(self.block_shape, self.shape)

    def broadcast(self, variable: Any) -> da.Array:
        """Return an xarray variable as a dask array of the whole grid, chunked by the blocks."""
        own = {
            dim: size
            for dim, size in zip(self.dims, self.block_shape, strict=True)
            if dim in variable.dims
        }
        if not variable.chunks:  # Each task reads whole chunks, so that none is decoded twice.
            stored = zip(own.items(), _stored_chunk_shape(variable, tuple(own)), strict=True)
            whole = {dim: math.ceil(size / length) * length for (dim, size), length in stored}
            variable = _VariableReader(variable).to_dask(whole)
        chunked = variable.transpose(*own).chunk(own)
        with_new_axes = tuple(slice(None) if dim in own else None for dim in self.dims)
        return da.broadcast_to(da.asarray(chunked.data)[with_new_axes], self.shape, self.chunks)

    def map(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        row_shape: Shape,
        dtype: Any,
    ) -> da.Array:
        """Return a function's result for each cell, with the axes of `row_shape` after the grid's.

        The function gets the blocks of broadcast variables, and any delayed arguments as they are.
        """
        n_dims = len(self.dims)
        return da.map_blocks(
            function,
            *arguments,
            name=f"cells-{uuid.uuid4().hex}",
            chunks=(*self.chunks, *row_shape),
            new_axis=range(n_dims, n_dims + len(row_shape)) or None,
            meta=np.empty((0,) * (n_dims + len(row_shape)), dtype),
        )

    def to_rows(self, array: da.Array) -> da.Array:
        """Return an array of the grid's cells as one of rows, with a chunk for each block."""
        rows = da.reshape_blockwise(array, (math.prod(self.shape), *array.shape[len(self.dims) :]))
        if self.tile_shape == self.shape:
            return rows
        positions = np.indices(tuple(map(len, self.chunks))).reshape(len(self.dims), -1)
        tiles = (positions.T * self.block_shape // self.tile_shape).T
        return rows.blocks[np.lexsort(tiles[::-1]).tolist()]


class _VariableReader:
    """Reads parts of a variable that dask does not hold, and names it if that fails."""

    def __init__(self, variable: Any) -> None:
        self._variable = variable
        self.shape = variable.shape
        self.dtype = variable.dtype
        self.ndim = variable.ndim

    def to_dask(self, chunks: dict[Hashable, int]) -> Any:
        """Return the variable with these chunks. Its values are neither copied nor hashed."""
        dims = self._variable.dims
        data = da.from_array(
            self,
            chunks=tuple(chunks[dim] for dim in dims),
            name=f"variable-{uuid.uuid4().hex}",
            fancy=False,
            meta=np.empty((0,) * self.ndim, self.dtype),
        )
        return xr.Variable(dims, data)

    def __getitem__(self, index: Any) -> np.ndarray:
        try:
            return self._variable[index].values
        except (RuntimeError, ValueError, OSError) as error:
            source = self._variable.encoding.get("source", "A variable")
            raise DamagedFileError(f"{source} is damaged or cannot be read: {error}") from error


def _stored_chunk_shape(variable: Any, dims: tuple[Hashable, ...]) -> Shape:
    """Return the shape of the cells that are read together, which is one for an array in memory."""
    if variable.chunks:
        sizes = {dim: max(lengths) for dim, lengths in variable.chunksizes.items()}
    else:
        sizes = variable.encoding.get("preferred_chunks", {})
    return tuple(min(sizes.get(dim, 1), variable.sizes.get(dim, 1)) for dim in dims)


def _held_in_c_order(shape: Shape, chunk_shape: Shape) -> int:
    """Return the most cells that are in memory at once, if such chunks are read in C order."""
    for axis, length in enumerate(chunk_shape):
        if length > 1:
            return length * math.prod(shape[axis + 1 :])
    return 1


def _cut_tile(tile_shape: Shape, shape: Shape, max_cells: int) -> Shape:
    """Return the shape of the largest blocks that are consecutive cells of a tile, in C order."""
    block_shape = list(tile_shape)
    for axis, length in enumerate(tile_shape):
        most = max_cells // math.prod(tile_shape[axis + 1 :])
        if most >= length:
            break
        if length == shape[axis]:
            block_shape[axis] = max(most, 1)
        else:  # No block may reach into the next tile.
            block_shape[axis] = max(n for n in range(1, max(most, 1) + 1) if length % n == 0)
    return tuple(block_shape)


def _require_room_for(n_bytes: int) -> None:
    """Refuse chunks that are too large. One set is in use while the next is read and decoded."""
    if n_bytes > _MAX_HELD_BYTES and not Machine.current().client:
        require_room(3 * n_bytes, "the map", "store it in smaller chunks, of few times each")
