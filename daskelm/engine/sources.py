"""The three places that rows come from: memory, storage, and other dask tasks."""

import math
import uuid
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
from dask.task_spec import DataNode, List, Task, TaskRef

from daskelm.errors import InputError

_OBJECT_BYTES = 64  # a pointer and a short string
_LAZY_CHUNK_BYTES = 16 * 2**20

_by_dask_name: "weakref.WeakValueDictionary[str, StoredSource]" = weakref.WeakValueDictionary()


class Source(ABC):
    """An array that can be read a range of rows at a time."""

    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_rows: int = 1  # rows that are loaded together, whether or not all are wanted
    digest: str | None = None  # of its rows, once a checkpoint has needed it

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def n_columns(self) -> int:
        """A vector has one."""
        return math.prod(self.shape[1:])

    @property
    def row_bytes(self) -> int:
        size = _OBJECT_BYTES if self.dtype.hasobject else self.dtype.itemsize
        return self.n_columns * size

    def signature(self) -> Any:
        """Plain values that change whenever the rows do, if there are any to be had cheaply."""
        return None

    @abstractmethod
    def task(self, start: int, stop: int, batch_rows: int) -> Task:
        """A part of a leaf's task, which evaluates to these rows in consecutive blocks."""

    @abstractmethod
    def graph(self) -> Mapping[Any, Any]:
        """Everything that `task` refers to."""

    @abstractmethod
    def held_bytes(self, threads: int, leaf_rows: int, batch_rows: int) -> int:
        """The memory that reading takes while this many leaves run."""


class InMemorySource(Source):
    """A NumPy array, or anything else at hand whose rows can be sliced, such as a CSR matrix."""

    def __init__(self, array: Any) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def task(self, start: int, stop: int, batch_rows: int) -> Task:
        whole = stop - start == self.shape[0]  # slicing a sparse matrix copies it
        rows = DataNode(None, self.array if whole else self.array[start:stop])
        return Task(
            None, _trimmed, List(List(rows)), DataNode(None, [start, stop]), start, stop, batch_rows
        )

    def graph(self) -> Mapping[Any, Any]:
        return {}

    def held_bytes(self, threads: int, leaf_rows: int, batch_rows: int) -> int:
        if isinstance(self.array, np.ndarray):
            return 0
        copied = _sparse_bytes(self.array) * (leaf_rows < self.shape[0])
        return copied + 2 * threads * batch_rows * self.row_bytes


class StoredSource(Source):
    """Rows that a leaf reads for itself, block by block, so a long leaf takes no more memory."""

    path: Path | None = None
    schema: Any = None  # of the table that the rows were made from
    copies = 3  # of a block while it is read: compressed, decoded and assembled

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, chunk_rows: int) -> None:
        self.shape, self.dtype, self.chunk_rows = shape, dtype, max(chunk_rows, 1)
        # Never named after the path: a cluster would serve a rewritten store's old blocks.
        self._key = f"source-{uuid.uuid4().hex}"

    @abstractmethod
    def read(self, start: int, stop: int) -> np.ndarray: ...

    def block_rows(self, wanted: int) -> int:
        return -(-wanted // self.chunk_rows) * self.chunk_rows

    def blocks(self, start: int, stop: int, batch_rows: int) -> Iterator[np.ndarray]:
        for first, last in pairwise(cut_points(start, stop, self.block_rows(batch_rows))):
            yield self.read(first, last)

    def task(self, start: int, stop: int, batch_rows: int) -> Task:
        return Task(None, type(self).blocks, TaskRef(self._key), start, stop, batch_rows)

    def graph(self) -> Mapping[Any, Any]:
        return {self._key: DataNode(self._key, self)}

    def held_bytes(self, threads: int, leaf_rows: int, batch_rows: int) -> int:
        rows = max(self.chunk_rows, min(self.block_rows(batch_rows), leaf_rows))
        lingering = rows < leaf_rows  # the block before is still in use
        return threads * (self.copies + lingering) * min(rows, self.shape[0]) * self.row_bytes

    def to_dask(self) -> da.Array:
        """A dask array, which `as_source` can trace back to this source."""
        rows = self.block_rows(max(_LAZY_CHUNK_BYTES // max(self.row_bytes, 1), 1))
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
    def find_behind(array: Any) -> "StoredSource | None":
        """The source of an array that `to_dask` made and that has not been changed since."""
        return _by_dask_name.get(array.name) if isinstance(array, da.Array) else None

    def __getitem__(self, index: tuple[Any, ...]) -> np.ndarray:
        rows, *columns = index
        if not isinstance(rows, slice):
            return self.read(rows, rows + 1)[(0, *columns)]
        wanted = range(*rows.indices(self.shape[0]))
        first, last = sorted((wanted[0], wanted[-1])) if wanted else (0, -1)
        return self.read(first, last + 1)[(slice(None, None, wanted.step), *columns)]


class RowRange(StoredSource):
    """Consecutive rows of a stored source, which are read as that source reads them."""

    def __init__(self, source: StoredSource, start: int, stop: int) -> None:
        super().__init__((stop - start, *source.shape[1:]), source.dtype, source.chunk_rows)
        self.source, self.offset = source, start
        self.path, self.schema = source.path, source.schema
        self.copies = source.copies + bool(start % source.chunk_rows)  # tiles then span two chunks

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.source.read(self.offset + start, self.offset + stop)

    def blocks(self, start: int, stop: int, batch_rows: int) -> Iterator[np.ndarray]:
        return self.source.blocks(self.offset + start, self.offset + stop, batch_rows)


class RowArray(da.Array):
    """A dask array that keeps the schema of its columns when rows are selected from it."""

    schema: Any = None

    @classmethod
    def of(cls, array: da.Array, schema: Any) -> Self:
        meta = da.utils.meta_from_array(array)
        twin = cls(array.__dask_graph__(), array.name, array.chunks, meta=meta)
        twin.schema = schema
        return twin

    def __getitem__(self, index: Any) -> Any:
        rows, *columns = (index or [Ellipsis]) if isinstance(index, tuple) else [index]
        every_column = all(
            c is Ellipsis or (type(c) is slice and c == slice(None)) for c in columns
        )
        if (
            not every_column
            or len(columns) >= max(self.ndim, 2)
            or rows is None
            or rows is Ellipsis
        ):
            return super().__getitem__(index)
        if isinstance(rows, slice) and (source := StoredSource.find_behind(self)):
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
    """Any other dask array. Its chunks are other tasks' results, so a leaf holds all of its own."""

    def __init__(self, array: da.Array) -> None:
        if any(math.isnan(size) for size in array.shape):
            array = array.copy().compute_chunk_sizes()
        if array.ndim > 2:
            array = array.rechunk(dict.fromkeys(range(2, array.ndim), -1))
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.bounds = np.cumsum([0, *array.chunks[0]])
        self.chunk_rows = max(*array.chunks[0], 1)
        self.packed_row_bytes = self.row_bytes
        if hasattr(da.utils.meta_from_array(array), "nnz"):  # sparse: judge by the first chunks
            first = dask.compute(*array.to_delayed()[:1].ravel())
            self.packed_row_bytes = 1 + 2 * sum(map(_sparse_bytes, first)) // max(
                first[0].shape[0], 1
            )

    def task(self, start: int, stop: int, batch_rows: int) -> Task:
        first = int(np.searchsorted(self.bounds, start, side="right")) - 1
        last = int(np.searchsorted(self.bounds, stop))
        across = list(np.ndindex(self.array.numblocks[1:]))
        chunks = [
            List(*(TaskRef((self.array.name, i, *j)) for j in across)) for i in range(first, last)
        ]
        bounds = DataNode(None, self.bounds[first : last + 1])
        return Task(None, _trimmed, List(*chunks), bounds, start, stop, batch_rows)

    def graph(self) -> Mapping[Any, Any]:
        return self.array.__dask_graph__()

    def held_bytes(self, threads: int, leaf_rows: int, batch_rows: int) -> int:
        # Each running leaf has its chunks, the next leaf's are arriving, and making one takes
        # about two more.
        loaded = min((threads + 1) * (leaf_rows + self.chunk_rows), self.shape[0])
        making = 2 * min(threads * self.chunk_rows, self.shape[0])
        batches = (
            2 * threads * batch_rows * self.row_bytes * (self.packed_row_bytes != self.row_bytes)
        )
        return (loaded + making) * self.packed_row_bytes + batches


def as_source(array: Source | da.Array | np.ndarray) -> Source:
    if isinstance(array, Source):
        return array
    if isinstance(array, da.Array):
        return StoredSource.find_behind(array) or DaskSource(array)
    return InMemorySource(array)


def cut_points(start: int, stop: int, step: int) -> list[int]:
    """start, the multiples of `step` that follow it, and stop."""
    return [start, *range((start // step + 1) * step, stop, step), stop]


def _trimmed(
    chunks: list[list[Any]], bounds: Any, start: int, stop: int, batch_rows: int
) -> Iterator[np.ndarray]:
    for across, (first, last) in zip(chunks, pairwise(bounds), strict=True):
        if across[0].shape[0] != last - first:
            raise InputError(
                f"The dask chunk at row {first:,} should have {last - first:,} rows but has "
                f"{across[0].shape[0]:,}. Call compute_chunk_sizes() on the array."
            )
        across = [as_sliceable(chunk) for chunk in across]
        for a, b in pairwise(cut_points(max(start, first), min(stop, last), batch_rows)):
            parts = [to_dense(chunk[a - first : b - first]) for chunk in across]
            yield parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


def schema_of(array: Any) -> Any:
    """The schema that a dask array's rows were made by, if it is known."""
    described = array if isinstance(array, RowArray) else StoredSource.find_behind(array)
    return None if described is None else described.schema


def as_sliceable(block: Any) -> Any:
    return block.tocsr() if hasattr(block, "tocsr") else block


def _sparse_bytes(block: Any) -> int:
    return getattr(block, "nnz", 0) * (block.dtype.itemsize + 8)


def to_dense(block: Any) -> np.ndarray:
    """A block as a plain NumPy array, in which a masked cell is a missing value."""
    if hasattr(block, "todense"):
        return np.asarray(block.todense())
    if np.ma.is_masked(block):
        return block.astype(float if block.dtype.kind in "biuf" else object).filled(np.nan)
    return np.asarray(block)
