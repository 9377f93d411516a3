"""Jobs that give a result for each row: lazily, into an array, or in order to a writer."""

import math
import uuid
from collections.abc import Callable, Iterator, Sized
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import Any, Generic, Self, TypeVar

import dask.array as da
import numpy as np

from daskelm.engine.blas import blas_threads
from daskelm.engine.broadcast import as_delayed
from daskelm.engine.executor import this_process
from daskelm.engine.machine import Machine, active_client
from daskelm.engine.plan import FLOPS_PER_SECOND, Cost, make_plan
from daskelm.engine.progress import Progress
from daskelm.engine.reduce import Batches, Memo, Pass
from daskelm.engine.rows import Batch, Rows, cut_into_batches
from daskelm.engine.running import execute_resumably, run_pass
from daskelm.engine.sources import Source, StoredSource, cut_points
from daskelm.engine.sparse import as_batch, as_sliceable, entries_of, join
from daskelm.storage.stored_names import stored_as

T = TypeVar("T")

_LAZY_CHUNK_BYTES = 64 * 2**20  # the size of a lazy result's chunks, if those of X are too long
_ROUND_BYTES = 8 * 2**20  # of the results of one round, for each process
_INSTANT = 0.02  # seconds of work that are not worth a plan


@stored_as("Collected", "parts")
@dataclass(frozen=True)
class BatchResults(Generic[T]):
    """A summary that keeps each batch's result, in order."""

    parts: list[T]

    @classmethod
    @stored_as("of")
    def of(cls, function: Callable[[Batch], T], batches: Batches) -> Self:
        """Apply the function to each batch of a leaf."""
        return cls([function(batch) for batch in batches])

    def merge(self, other: Self) -> Self:
        return type(self)(self.parts + other.parts)


@dataclass(frozen=True)
class RowMap:
    """A function from a batch to an array with one row for each of the batch's, and its cost."""

    name: str  # as in "predicting": shown in the progress bar, the dashboard and messages
    apply: Callable[[Batch], np.ndarray]
    row_shape: tuple[int, ...]  # of one row of the result
    dtype: np.dtype
    cost: Callable[[int | None], Cost]  # given the entries in a row, if the rows are sparse

    @property
    def row_bytes(self) -> int:
        """The size of one row of the result."""
        return math.prod(self.row_shape) * self.dtype.itemsize


def map_in_memory(function: RowMap, X: Any) -> np.ndarray:
    """Apply the function to rows that are in this process's memory, and return one array."""
    cost = function.cost(entries_of(X))
    if X.shape[0] * cost.flops < _INSTANT * FLOPS_PER_SECOND:
        return _apply_in_batches(function, Batch(0, X.shape[0], X))

    out = np.empty((X.shape[0], *function.row_shape), function.dtype)

    def fill(batch: Batch) -> None:
        out[batch.start : batch.stop] = function.apply(batch)

    cost = replace(cost, shared_bytes=cost.shared_bytes + out.nbytes)
    job = Pass(function.name, partial(BatchResults.of, fill), cost)
    run_pass(job, Rows.of(X=X), this_process())
    return out


def map_lazily(function: RowMap, X: da.Array) -> da.Array:
    """Return the function's results as a dask array. Nothing is computed, not even chunk sizes."""
    max_rows = max(_LAZY_CHUNK_BYTES // function.row_bytes, 1)
    if stored := StoredSource.of_dask_array(X):
        return _map_stored(function, stored, max_rows)
    if X.numblocks[1] > 1:
        X = X.rechunk({1: -1})
    if not math.isnan(X.shape[0]) and max(X.chunks[0]) > 2 * max_rows:
        X = X.rechunk({0: max_rows})
    starts = np.cumsum([0, *X.chunks[0]])
    shared = as_delayed(active_client(), f"{function.name}-setup", (function, starts))
    # A vector keeps an axis of columns at first, since dask would copy X to drop it.
    row_shape = function.row_shape or (1,)
    result = da.map_blocks(
        _apply_to_chunk,
        X,
        shared,
        name=f"{function.name}-{uuid.uuid4().hex}",
        chunks=(X.chunks[0], *row_shape),
        new_axis=range(2, 1 + len(row_shape)) or None,
        meta=np.empty((0, *row_shape), function.dtype),
    )
    return result if function.row_shape else result[:, 0]


def _map_stored(function: RowMap, X: StoredSource, max_rows: int) -> da.Array:
    """Return the results as a dask array whose tasks each read their own rows, batch by batch."""
    chunk_rows = X.lazy_chunk_rows
    if chunk_rows > 2 * max_rows:
        chunk_rows = X.slice_rows(max_rows)
    starts = cut_points(0, X.shape[0], chunk_rows)
    return da.map_blocks(
        _apply_to_stored_chunk,
        as_delayed(active_client(), f"{function.name}-setup", (function, X, starts)),
        name=f"{function.name}-{uuid.uuid4().hex}",
        chunks=(tuple(np.diff(starts).tolist()), *((size,) for size in function.row_shape)),
        meta=np.empty((0, *function.row_shape), function.dtype),
    )


def stream_results(
    name: str, function: Callable[[Batch], T], rows: Rows, cost: Cost, result_bytes: int
) -> Iterator[T]:
    """Yield the function's result for each batch, in order.

    The rows are taken in rounds, so that the results that wait to be yielded have a bounded size.
    `result_bytes` is the size of one row's result.
    """
    machine = Machine.current()
    round_rows = 2 ** max(_ROUND_BYTES * machine.processes // result_bytes, 1).bit_length()
    waiting_bytes = 2 * min(round_rows, len(rows)) * result_bytes
    job = Pass(
        name,
        summarise=partial(BatchResults.of, function),
        cost=replace(cost, shared_bytes=cost.shared_bytes + waiting_bytes),
        memo=Memo("predicting", (BatchResults,)),
    )
    with Progress(name, len(rows), machine.client) as progress:
        for start, stop in pairwise(cut_points(rows.start, rows.stop, round_rows)):
            part = rows.between(start, stop)
            if machine.client:  # workers may have joined
                machine = Machine.current()
            plan = make_plan(name, part, job.cost, machine)
            yield from execute_resumably(job, part, plan, progress).parts


def map_batches(function: Callable[[Batch], T], rows: Rows, cost: Cost) -> list[T]:
    """Return the function's result for each batch. All are held at once, so it suits few rows."""
    return run_pass(Pass("sampling", partial(BatchResults.of, function), cost), rows).parts


def first_rows(source: Source, count: int) -> Any:
    """Read the first `count` rows of a source into an array, or into a sparse batch."""
    return join(map_batches(attrgetter("X"), Rows.of(X=source).head(count), Cost()))


def _apply_to_chunk(
    X: Any, shared: tuple[RowMap, np.ndarray], block_id: tuple[int, ...] = (0,)
) -> np.ndarray:
    """Apply the function to one chunk of a dask array. dask supplies `block_id`."""
    function, starts = shared
    # If the chunks' sizes are unknown, rows are numbered from the start of each chunk.
    start = int(np.nan_to_num(starts[block_id[0]]))
    with _blas_threads_among(starts):
        result = _apply_in_batches(function, Batch(start, start + X.shape[0], as_sliceable(X)))
    return result if function.row_shape else result[:, None]


def _apply_to_stored_chunk(
    shared: tuple[RowMap, StoredSource, list[int]], block_id: tuple[int, ...] = (0,)
) -> np.ndarray:
    """Read the rows of one chunk of the result, and apply the function. dask gives `block_id`."""
    function, X, starts = shared
    start, stop = starts[block_id[0] : block_id[0] + 2]
    batch_rows = function.cost(X.n_entries).batch_rows
    out = np.empty((stop - start, *function.row_shape), function.dtype)
    slices = {"X": X.blocks(start, stop, batch_rows)}
    with _blas_threads_among(starts):
        for batch in cut_into_batches(slices, start, stop, batch_rows):
            out[batch.start - start : batch.stop - start] = function.apply(batch)
    return out


def _blas_threads_among(starts: Sized) -> AbstractContextManager[None]:
    """Give BLAS all the cores only if the array with these bounds has a single chunk."""
    return blas_threads(1 if len(starts) > 2 else Machine.local().threads)


def _apply_in_batches(function: RowMap, rows: Batch) -> np.ndarray:
    """Apply the function to any number of rows, a batch at a time, in this thread."""
    out = np.empty((len(rows), *function.row_shape), function.dtype)
    n_entries = entries_of(rows.X)
    batch_rows = function.cost(n_entries).batch_rows
    for first in range(0, len(rows), batch_rows):
        X = as_batch(rows.X[first : first + batch_rows], is_sparse=bool(n_entries))
        start = rows.start + first
        out[first : first + len(X)] = function.apply(Batch(start, start + len(X), X))
    return out
