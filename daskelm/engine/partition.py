"""Sorts rows into piles in one pass, and works on the piles as parallel dask.delayed tasks."""

import io
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import getitem
from typing import IO, Any, Self, TypeVar

import dask
import numpy as np
from dask.delayed import Delayed

from daskelm.engine import checkpoint
from daskelm.engine.blas import blas_threads
from daskelm.engine.broadcast import as_delayed
from daskelm.engine.cache import scratch_file
from daskelm.engine.cluster import explain_cluster_errors
from daskelm.engine.fingerprint import digest
from daskelm.engine.machine import Machine, release_memory
from daskelm.engine.plan import Cost, make_plan, max_parallel_tasks
from daskelm.engine.progress import Progress
from daskelm.engine.reduce import NO_CALLBACKS, Batches, Pass, leaf_tasks
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.running import run_pass

T = TypeVar("T")
Sorter = Callable[[Batch], tuple[np.ndarray, np.ndarray]]  # records, and the pile of each

_HELD_BYTES = 2**25  # past these, the piles go to disk
_WAITING_BYTES = 2**23  # in a leaf, so that it writes large pieces


@dataclass(frozen=True)
class Piles:
    piles: list[Delayed]  # each gives its records, in no certain order
    identity: Any  # all that they follow from

    def map(
        self, name: str, work: Callable[[np.ndarray], T], cost: Cost, types: Sequence[type] = ()
    ) -> list[T]:
        """The work's result for each pile. `cost.task_bytes` is what one such task holds.

        The results are made of `types`, beside plain values and arrays.
        """
        saved = checkpoint.current()
        stem = saved and digest((self.identity, work))
        keys = [f"{stem}-{i}" for i in range(len(self.piles))]
        results: dict[int, Any] = {
            i: saved.recall(key, types) if saved else None for i, key in enumerate(keys)
        }
        missing = [i for i, result in results.items() if result is None]
        with Progress(name, len(keys), None, unit=" batches") as progress:
            progress.skip(len(keys) - len(missing))
            for done, (i, result) in enumerate(self._worked(name, work, cost, missing), 1):
                results[i] = result
                if saved:
                    saved.record(keys[i], types, result)
                progress.report(0, done, len(keys))
        return list(results.values())

    def _worked(
        self, name: str, work: Callable[[np.ndarray], T], cost: Cost, which: list[int]
    ) -> Iterator[tuple[int, T]]:
        machine, token = Machine.current().wait_for_workers(), uuid.uuid4().hex
        threads, key = max_parallel_tasks(name, cost, machine), name.replace(" ", "_")
        shared = as_delayed(machine.client, f"{key}-setup", _Work(work))
        apply = dask.delayed(_Work.apply)
        tasks = {
            i: apply(shared, self.piles[i], dask_key_name=(f"{key}-{token}", i)) for i in which
        }
        return _on_cluster(machine.client, tasks) if machine.client else _on_threads(threads, tasks)


@contextmanager
def piled(sorter: Sorter, count: int, size: int, rows: Rows, cost: Cost) -> Iterator[Piles]:
    """`count` piles of about `size` bytes in all. On a cluster they stay with the workers."""
    cost = replace(cost, task_bytes=cost.task_bytes + 3 * _WAITING_BYTES)
    if (machine := Machine.current().wait_for_workers()).client:
        plan = make_plan("drawing", rows, cost, machine)
        with Progress("drawing", len(rows), machine.client) as progress:
            leaves = leaf_tasks("drawing", partial(_pieces, sorter, count), rows, plan, progress)
            join, take = dask.delayed(np.concatenate), dask.delayed(getitem)
            piles = [join([take(leaf, pile) for leaf in leaves]) for pile in range(count)]
            with explain_cluster_errors(machine.client):
                piles = list(dask.persist(*piles, scheduler=machine.client))
            yield Piles(piles, (sorter, rows))
        return
    with io.BytesIO() if size <= _HELD_BYTES else scratch_file(size) as file:
        heap = _Heap(file)
        cost = replace(cost, shared_bytes=cost.shared_bytes + 2 * min(size, _HELD_BYTES))
        run_pass(Pass("drawing", partial(heap.fill, sorter), cost), rows, Machine.local())
        yield Piles(
            [dask.delayed(heap.read, pure=False)(pile) for pile in range(count)], (sorter, rows)
        )


class _Heap:
    """Pieces of all the piles, in one file as they come."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, threading.Lock()
        self._extents: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def fill(self, sorter: Sorter, batches: Batches) -> Self:
        waiting: list[tuple[np.ndarray, np.ndarray]] = []
        for batch in batches:
            waiting.append(sorter(batch))
            self._dtype = waiting[-1][0].dtype
            if sum(records.nbytes for records, _ in waiting) > _WAITING_BYTES:
                self._write(waiting)
        if waiting:
            self._write(waiting)
        return self

    def merge(self, other: Self) -> Self:
        return self

    def read(self, pile: int) -> np.ndarray:
        data = bytearray()
        with self._lock:
            for offset, size in self._extents[pile]:
                self._file.seek(offset)
                data += self._file.read(size)
        return np.frombuffer(data, self._dtype)

    def _write(self, waiting: list[tuple[np.ndarray, np.ndarray]]) -> None:
        records, piles = map(np.concatenate, zip(*waiting, strict=True))
        waiting.clear()
        for pile in np.unique(piles).tolist():
            piece = records[piles == pile].tobytes()
            with self._lock:
                self._extents[pile].append((self._file.seek(0, 2), len(piece)))
                self._file.write(piece)


class _Work:
    """Keeps dask from looking into the function's arguments."""

    def __init__(self, function: Callable[[np.ndarray], Any]) -> None:
        self._function = function

    def apply(self, pile: np.ndarray) -> Any:
        with blas_threads(1):
            return self._function(pile)


def _pieces(sorter: Sorter, count: int, batches: Batches) -> list[np.ndarray]:
    records, piles = map(np.concatenate, zip(*map(sorter, batches), strict=True))
    return [records[piles == pile] for pile in range(count)]


def _on_cluster(client: Any, tasks: dict[int, Delayed]) -> Iterator[tuple[int, Any]]:
    from distributed import as_completed

    with explain_cluster_errors(client):
        places = dict(zip(client.compute(list(tasks.values())), tasks, strict=True))
        for future in as_completed(list(places)):
            yield places[future], future.result()


def _on_threads(threads: int, tasks: dict[int, Delayed]) -> Iterator[tuple[int, Any]]:
    """Each task is computed on its own, so that no pile is read before a thread is free for it."""
    with blas_threads(1), ThreadPoolExecutor(threads, "daskelm") as pool:
        places = {
            pool.submit(task.compute, scheduler="sync", callbacks=NO_CALLBACKS): i
            for i, task in tasks.items()
        }
        try:
            for future in as_completed(places):
                yield places[future], future.result()
        finally:
            pool.shutdown(cancel_futures=True)
    release_memory()
