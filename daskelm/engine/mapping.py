"""Jobs that give a result for each row: lazily, into an array, or in order to a writer."""

import math
import uuid
from collections.abc import Callable, Iterator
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
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.running import execute_resumably, run_pass
from daskelm.engine.sources import Source, StoredSource, as_sliceable, cut_points, to_dense
from daskelm.storage.stored_names import stored_as

T = TypeVar("T")

_LAZY_BYTES = 64 * 2**20
_ROUND_BYTES = 8 * 2**20
_INSTANT = 0.02  # seconds of work that are not worth a plan


@stored_as("Collected", "parts")
@dataclass(frozen=True)
class BatchResults(Generic[T]):
    """A summary that keeps each tile's result, in order."""

    parts: list[T]

    @classmethod
    @stored_as("of")
    def of(cls, function: Callable[[Batch], T], batches: Batches) -> Self:
        return cls([function(batch) for batch in batches])

    def merge(self, other: Self) -> Self:
        return type(self)(self.parts + other.parts)


@dataclass(frozen=True)
class RowMap:
    """A function from a tile to an array with one row for each of the tile's."""

    name: str
    apply: Callable[[Batch], np.ndarray]
    row_shape: tuple[int, ...]
    dtype: np.dtype
    cost: Cost

    @property
    def row_bytes(self) -> int:
        return math.prod(self.row_shape) * self.dtype.itemsize


def map_in_memory(function: RowMap, X: Any) -> np.ndarray:
    """The results for rows that are in this process's memory."""
    if X.shape[0] * function.cost.flops < _INSTANT * FLOPS_PER_SECOND:
        return _apply_in_batches(function, Batch(0, X.shape[0], X))

    out = np.empty((X.shape[0], *function.row_shape), function.dtype)

    def fill(batch: Batch) -> None:
        out[batch.start : batch.stop] = function.apply(batch)

    cost = replace(function.cost, shared_bytes=function.cost.shared_bytes + out.nbytes)
    run_pass(
        Pass(function.name, partial(BatchResults.of, fill), cost), Rows.of(X=X), this_process()
    )
    return out


def map_lazily(function: RowMap, X: da.Array) -> da.Array:
    """The results as a dask array. Nothing is computed, not even unknown chunk sizes."""
    X = X.rechunk({1: -1}) if X.numblocks[1] > 1 else X
    most = max(_LAZY_BYTES // function.row_bytes, 1)
    if not math.isnan(X.shape[0]) and max(X.chunks[0]) > 2 * most:
        stored = StoredSource.find_behind(X)
        X = X.rechunk({0: stored.block_rows(most) if stored else most})
    starts = np.cumsum([0, *X.chunks[0]])
    token = uuid.uuid4().hex
    shared = as_delayed(active_client(), f"{function.name}-setup", (function, starts))
    return da.map_blocks(
        _apply_to_chunk,
        X,
        shared,
        name=f"{function.name}-{token}",
        chunks=(X.chunks[0], *function.row_shape),
        drop_axis=() if function.row_shape else 1,
        new_axis=range(2, 1 + len(function.row_shape)) or None,
        meta=np.empty((0, *function.row_shape), function.dtype),
    )


def stream_results(
    name: str, function: Callable[[Batch], T], rows: Rows, cost: Cost, result_bytes: int
) -> Iterator[T]:
    """Each tile's result, in order. Rounds of rows keep the results that wait to a fixed size."""
    machine = Machine.current()
    step = 2 ** max(_ROUND_BYTES * machine.processes // result_bytes, 1).bit_length()
    job = Pass(
        name,
        partial(BatchResults.of, function),
        replace(cost, shared_bytes=cost.shared_bytes + 2 * min(step, len(rows)) * result_bytes),
        Memo("predicting", (BatchResults,)),
    )
    with Progress(name, len(rows), machine.client) as progress:
        for start, stop in pairwise(cut_points(rows.start, rows.stop, step)):
            part = rows.between(start, stop)
            if machine.client:  # workers may have joined
                machine = Machine.current()
            yield from execute_resumably(
                job, part, make_plan(name, part, job.cost, machine), progress
            ).parts


def map_batches(function: Callable[[Batch], T], rows: Rows, cost: Cost) -> list[T]:
    """For a few rows."""
    return run_pass(Pass("sampling", partial(BatchResults.of, function), cost), rows).parts


def first_rows(source: Source, count: int) -> np.ndarray:
    return np.concatenate(map_batches(attrgetter("X"), Rows.of(X=source).head(count), Cost()))


def _apply_to_chunk(
    X: Any, shared: tuple[RowMap, np.ndarray], block_id: tuple[int, ...] = (0,)
) -> np.ndarray:
    function, starts = shared
    start = int(np.nan_to_num(starts[block_id[0]]))  # from the chunk's start, if sizes are unknown
    with blas_threads(1 if len(starts) > 2 else Machine.local().threads):
        return _apply_in_batches(function, Batch(start, start + X.shape[0], as_sliceable(X)))


def _apply_in_batches(function: RowMap, block: Batch) -> np.ndarray:
    out = np.empty((len(block), *function.row_shape), function.dtype)
    for first in range(0, len(block), function.cost.batch_rows):
        X = to_dense(block.X[first : first + function.cost.batch_rows])
        start = block.start + first
        out[first : first + len(X)] = function.apply(Batch(start, start + len(X), X))
    return out
