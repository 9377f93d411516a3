"""The three places that rows come from: memory, storage, and other dask tasks.

A source gives a leaf its rows of one array as consecutive slices, whose lengths suit its chunks.
`rows.cut_into_batches` then lines up the slices of X, y and the weights.
"""

import copy
import math
import uuid
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
from dask.task_spec import DataNode, List, Task, TaskRef

from daskelm.engine.sparse import (
    as_batch,
    as_sliceable,
    entries_of,
    entries_per_row,
    join,
    sparse_bytes,
    to_dense,
)
from daskelm.errors import InputError

_OBJECT_BYTES = 64  # assumed for a Python object in an array: a pointer and a short string
_LAZY_CHUNK_BYTES = 16 * 2**20  # of a chunk of the dask array that `to_dask` makes
_MAX_SPARSE_CHUNKS = 2**16  # of such an array of sparse rows, few of which fill a dense chunk

# The source of each array that `to_dask` has made.
_by_dask_name: "weakref.WeakValueDictionary[str, StoredSource]" = weakref.WeakValueDictionary()


class Source(ABC):
    """An array that can be read a range of rows at a time."""

    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_rows: int = 1  # rows that are loaded together, whether or not all are needed
    n_entries: int | None = None  # in a row, on average, if its batches are sparse
    digest: str | None = None  # of its rows, once a checkpoint has needed it

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def n_columns(self) -> int:
        """The number of values in a row. A vector has one."""
        return math.prod(self.shape[1:])

    @property
    def row_bytes(self) -> int:
        """The size of one row in a batch. A sparse one is given room for twice the mean."""
        if self.n_entries:
            return 2 * self.n_entries * (self.dtype.itemsize + 8)
        return self.dense_row_bytes

    @property
    def dense_row_bytes(self) -> int:
        size = _OBJECT_BYTES if self.dtype.hasobject else self.dtype.itemsize
        return self.n_columns * size

    def with_dense_batches(self) -> Self:
        """Return a source of the same rows, whose batches are NumPy arrays."""
        if not self.n_entries:
            return self
        dense = copy.copy(self)
        dense.n_entries = None
        return dense

    def signature(self) -> Any:
        """Return plain values that change whenever the rows do, or None if none come cheaply."""
        return None

    @abstractmethod
    def task(self, start: int, stop: int, batch_rows: int) -> Task:
        """Return the part of a leaf's task that evaluates to these rows, in consecutive slices."""

    @abstractmethod
    def graph(self) -> Mapping[Any, Any]:
        """Return the nodes of the dask graph that `task` refers to."""

    @abstractmethod
    def held_bytes(self, threads: int, leaf_rows: int, batch_rows: int) -> int:
        """Return the memory that reading takes while `threads` leaves of this length run."""


class InMemorySource(Source):
    """A NumPy array, or anything else in memory whose rows can be sliced, such as a CSR matrix."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.shape = array.shape
        self.dtype = array.dtype
        self.n_entries = entries_of(array)

    def task(self, start: int, stop: int, batch_rows: int) -> Task:
        is_whole = stop - start == self.shape[0]  # slicing a sparse matrix copies it
        chunk = DataNode(None, self.array if is_whole else self.array[start:stop])
        bounds = DataNode(None, [start, stop])
        slicer = partial(_slice_chunks, is_sparse=bool(self.n_entries))
        return Task(None, slicer, List(List(chunk)), bounds, start, stop, batch_rows)

    def graph(self) -> Mapping[Any, Any]:
        return {}

    def held_bytes(self, threads: int, leaf_rows: int, batch_rows: int) -> int:
        if isinstance(self.array, np.ndarray):
            return 0
        # Each leaf gets a copy of its rows of a sparse matrix, and each batch is another.
        copied_bytes = sparse_bytes(self.array) if leaf_rows < self.shape[0] else 0
        return copied_bytes + 2 * threads * batch_rows * self.row_bytes


class StoredSource(Source):
    """Rows that a leaf reads for itself, a slice at a time, so a long leaf takes no more memory."""

    path: Path | None = None
    schema: Any = None  # of the table that the rows were made from
    copies = 3  # of a slice while it is read: compressed, decoded and assembled

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, chunk_rows: int) -> None:
        self.shape = shape
        self.dtype = dtype
        self.chunk_rows = max(chunk_rows, 1)
        # Never named after the path: a cluster would serve a rewritten store's old rows.
        self._key = f"source-{uuid.uuid4().hex}"

    @abstractmethod
    def read(self, start: int, stop: int) -> Any:
        """Read the rows from `start` to `stop` into an array, or into a CSR matrix."""

    def slice_rows(self, min_rows: int) -> int:
        """Return how many rows to read at a time: `min_rows`, rounded up to whole chunks."""
        return -(-min_rows // self.chunk_rows) * self.chunk_rows

    @property
    def lazy_chunk_rows(self) -> int:
        """The rows that one task of a lazy array reads."""
        return self.slice_rows(max(_LAZY_CHUNK_BYTES // max(self.row_bytes, 1), 1))

    def blocks(self, start: int, stop: int, batch_rows: int) -> Iterator[np.ndarray]:
        """Read the rows from `start` to `stop`, in slices of as many chunks as a batch needs."""
        for first, last in pairwise(cut_points(start, stop, self.slice_rows(batch_rows))):
            yield as_batch(self.read(first, last), bool(self.n_entries))

    def task(self, start: int, stop: int, batch_rows: int) -> Task:
        return Task(None, type(self).blocks, TaskRef(self._key), start, stop, batch_rows)

    def graph(self) -> Mapping[Any, Any]:
        return {self._key: DataNode(self._key, self)}

    def held_bytes(self, threads: int, leaf_rows: int, batch_rows: int) -> int:
        slice_rows = max(self.chunk_rows, min(self.slice_rows(batch_rows), leaf_rows))
        copies = self.copies
        if slice_rows < leaf_rows:  # the slice before is still in use
            copies += 1
        return threads * copies * min(slice_rows, self.shape[0]) * self.row_bytes

    def to_dask(self) -> da.Array:
        """Return the rows as a dense dask array, which `as_source` traces back to this source."""
        rows = self.lazy_chunk_rows
        if self.n_entries:
            rows = max(_LAZY_CHUNK_BYTES // self.dense_row_bytes, 1)
            rows = max(rows, self.shape[0] // _MAX_SPARSE_CHUNKS)
        array = da.from_array(
            self,
            chunks=(rows, *self.shape[1:]),
            name=f"read-{uuid.uuid4().hex}",
            fancy=False,
            meta=np.empty((0,) * self.ndim, self.dtype),
        )
        _by_dask_name[array.name] = self
        return RowArray.of(array, self.schema)

    @staticmethod
    def of_dask_array(array: Any) -> "StoredSource | None":
        """Return the source of an unchanged array from `to_dask`, and None for any other."""
        return _by_dask_name.get(array.name) if isinstance(array, da.Array) else None

    def __getitem__(self, index: tuple[Any, ...]) -> np.ndarray:
        rows, *columns = index
        if not isinstance(rows, slice):
            return to_dense(self.read(rows, rows + 1))[(0, *columns)]
        indices = range(*rows.indices(self.shape[0]))
        first, last = sorted((indices[0], indices[-1])) if indices else (0, -1)
        return to_dense(self.read(first, last + 1))[(slice(None, None, indices.step), *columns)]


class RowRange(StoredSource):
    """Consecutive rows of a stored source, which are read as that source reads them."""

    def __init__(self, source: StoredSource, start: int, stop: int) -> None:
        super().__init__((stop - start, *source.shape[1:]), source.dtype, source.chunk_rows)
        self.source = source
        self.offset = start
        self.path = source.path
        self.schema = source.schema
        self.n_entries = source.n_entries
        self.copies = source.copies
        if start % source.chunk_rows:  # batches then span two chunks
            self.copies += 1

    def read(self, start: int, stop: int) -> Any:
        return self.source.read(self.offset + start, self.offset + stop)

    def blocks(self, start: int, stop: int, batch_rows: int) -> Iterator[np.ndarray]:
        source = self.source if self.n_entries else self.source.with_dense_batches()
        return source.blocks(self.offset + start, self.offset + stop, batch_rows)


class RowArray(da.Array):
    """A dask array that keeps the schema of its columns when rows are selected from it."""

    schema: Any = None

    @classmethod
    def of(cls, array: da.Array, schema: Any) -> Self:
        """Return the same dask array, with this schema."""
        meta = da.utils.meta_from_array(array)
        row_array = cls(array.__dask_graph__(), array.name, array.chunks, meta=meta)
        row_array.schema = schema
        return row_array

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            rows, *columns = index or [Ellipsis]
        else:
            rows, columns = index, []
        takes_every_column = all(
            column is Ellipsis or (type(column) is slice and column == slice(None))
            for column in columns
        )
        has_extra_axes = len(columns) >= max(self.ndim, 2)
        if not takes_every_column or has_extra_axes or rows is None or rows is Ellipsis:
            return super().__getitem__(index)
        if isinstance(rows, slice) and (source := StoredSource.of_dask_array(self)):
            start, stop, step = rows.indices(source.shape[0])
            if step == 1 and start < stop:
                return RowRange(source, start, stop).to_dask()
        selected = super().__getitem__(index)
        return self.of(selected, self.schema) if selected.ndim == self.ndim else selected

    def rechunk(self, *arguments: Any, **options: Any) -> Self:
        return self.of(super().rechunk(*arguments, **options), self.schema)

    def persist(self, **options: Any) -> Self:
        return self.of(super().persist(**options), self.schema)


class DaskSource(Source):
    """A dask array that does not come straight from a stored source.

    Its chunks are the results of other tasks, so a leaf holds all of its chunks at once.
    """

    def __init__(self, array: da.Array) -> None:
        if any(math.isnan(size) for size in array.shape):
            array = array.copy().compute_chunk_sizes()
        if array.ndim > 2:
            array = array.rechunk(dict.fromkeys(range(2, array.ndim), -1))
        self.array = array
        self.shape = array.shape
        self.dtype = array.dtype
        self.bounds = np.cumsum([0, *array.chunks[0]])  # each chunk's first row, and then the end
        self.chunk_rows = max(*array.chunks[0], 1)
        self.packed_row_bytes = self.row_bytes  # of a row as a chunk holds it, dense or sparse
        self._is_packed = hasattr(da.utils.meta_from_array(array), "nnz")
        if self._is_packed:  # judge by the first chunks
            first_chunks = dask.compute(*array.to_delayed()[:1].ravel())
            n_rows = max(first_chunks[0].shape[0], 1)
            self.packed_row_bytes = 1 + 2 * sum(map(sparse_bytes, first_chunks)) // n_rows
            n_entries = sum(getattr(chunk, "nnz", chunk.size) for chunk in first_chunks)
            self.n_entries = entries_per_row(n_entries, (n_rows, *self.shape[1:]))

    def task(self, start: int, stop: int, batch_rows: int) -> Task:
        first = int(np.searchsorted(self.bounds, start, side="right")) - 1
        last = int(np.searchsorted(self.bounds, stop))
        column_indices = list(np.ndindex(self.array.numblocks[1:]))
        chunks = [
            List(*(TaskRef((self.array.name, i, *j)) for j in column_indices))
            for i in range(first, last)
        ]
        bounds = DataNode(None, self.bounds[first : last + 1])
        slicer = partial(_slice_chunks, is_sparse=bool(self.n_entries))
        return Task(None, slicer, List(*chunks), bounds, start, stop, batch_rows)

    def graph(self) -> Mapping[Any, Any]:
        return self.array.__dask_graph__()

    def held_bytes(self, threads: int, leaf_rows: int, batch_rows: int) -> int:
        # Each running leaf has its chunks, the next leaf's are arriving, and making one takes
        # about two more.
        loaded_rows = min((threads + 1) * (leaf_rows + self.chunk_rows), self.shape[0])
        temporary_rows = 2 * min(threads * self.chunk_rows, self.shape[0])
        size = (loaded_rows + temporary_rows) * self.packed_row_bytes
        if self._is_packed:  # the batches are copies
            size += 2 * threads * batch_rows * self.row_bytes
        return size


def as_source(array: Source | da.Array | np.ndarray) -> Source:
    """Return the source that reads an array. For one from `to_dask`, that is the stored source."""
    if isinstance(array, Source):
        return array
    if isinstance(array, da.Array):
        return StoredSource.of_dask_array(array) or DaskSource(array)
    return InMemorySource(array)


def cut_points(start: int, stop: int, step: int) -> list[int]:
    """Return `start`, the multiples of `step` between it and `stop`, and `stop`."""
    return [start, *range((start // step + 1) * step, stop, step), stop]


def _slice_chunks(
    chunks: list[list[Any]], bounds: Any, start: int, stop: int, batch_rows: int, *, is_sparse: bool
) -> Iterator[Any]:
    """Yield the rows from `start` to `stop` as slices of at most `batch_rows` rows.

    `chunks[i]` lists the chunks that lie side by side from row `bounds[i]` to row `bounds[i + 1]`.
    """
    for side_by_side, (first, last) in zip(chunks, pairwise(bounds), strict=True):
        if side_by_side[0].shape[0] != last - first:
            raise InputError(
                f"The dask chunk at row {first:,} should have {last - first:,} rows but has "
                f"{side_by_side[0].shape[0]:,}. Call compute_chunk_sizes() on the array."
            )
        side_by_side = [as_sliceable(chunk) for chunk in side_by_side]
        for low, high in pairwise(cut_points(max(start, first), min(stop, last), batch_rows)):
            rows = slice(low - first, high - first)
            parts = [as_batch(chunk[rows], is_sparse) for chunk in side_by_side]
            yield parts[0] if len(parts) == 1 else join(parts, axis=1)


def schema_of(array: Any) -> Any:
    """Return the schema by which a dask array's rows were made, or None if it is not known."""
    holder = array if isinstance(array, RowArray) else StoredSource.of_dask_array(array)
    return None if holder is None else holder.schema
