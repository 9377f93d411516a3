"""Tasks on arrays that are too large to hold together.

On a cluster the arrays stay with the workers, which spill them to disk as they are set to, and
make again those that are lost. In one process they are kept in a scratch file.
"""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import starmap
from typing import IO, Any, Self

import dask.threaded
import numpy as np
from dask.delayed import Delayed
from dask.task_spec import TaskRef

from daskelm.engine import checkpoint
from daskelm.engine.blas import blas_threads
from daskelm.engine.cache import scratch_file
from daskelm.engine.checkpoint import Checkpoint
from daskelm.engine.cluster import explain_cluster_errors
from daskelm.engine.machine import Machine, release_memory
from daskelm.engine.plan import Plan, make_plan, replan_for_cluster
from daskelm.engine.progress import Progress
from daskelm.engine.reduce import NO_CALLBACKS, Graph, Pass, tree
from daskelm.engine.rows import Rows
from daskelm.engine.running import execute_resumably, key_of
from daskelm.errors import DamagedFileError, warn
from daskelm.storage.files import require_present
from daskelm.storage.stored_names import stored_as


@stored_as("Block", "values")
@dataclass(frozen=True)
class Block:
    """A summary that is one array of sums."""

    values: np.ndarray

    def merge(self, other: Self) -> Self:
        return type(self)(self.values + other.values)

    def __sizeof__(self) -> int:
        return self.values.nbytes


class Spread:
    """A graph in the making, whose nodes each give an array."""

    def __init__(self, machine: Machine, shelf: "_Shelf | None") -> None:
        self._machine, self._shelf, self._graph = machine, shelf, Graph(machine.client)

    def sums(self, jobs: list[Pass[Block]], rows: Rows) -> list[TaskRef]:
        """Run passes that cost no more than the first, and leave their results where they are."""
        name, cost = jobs[0].name, jobs[0].cost
        plan = make_plan(name, rows, cost, self._machine)
        with Progress(name, len(jobs), None, unit=" tiles") as progress:
            results = self._on_workers if self._machine.client else self._here
            nodes = []
            for node in results(jobs, rows, plan):
                nodes.append(node)
                progress.report(0, len(nodes), len(jobs))
        return nodes

    def given(self, array: np.ndarray) -> TaskRef:
        return self._graph.given("given", array)

    def task(self, name: str, function: Callable[..., np.ndarray], *inputs: Any) -> TaskRef:
        """The function must not write to its inputs."""
        return self._graph.add(name, _call, self._shelf, function, *inputs)

    def compute(self, wanted: list[TaskRef], threads: int) -> list[np.ndarray]:
        """It ends the graph, so that each array is let go after its last use."""
        graph, keys = dict(self._graph), [node.key for node in wanted]
        self._graph.clear()
        if client := self._machine.client:
            with explain_cluster_errors(client):
                futures = client.get(graph, keys, sync=False)
                graph.clear()
                return client.gather(futures)
        with blas_threads(self._machine.threads // threads), ThreadPoolExecutor(threads) as pool:
            results = dask.threaded.get(graph, keys, pool=pool, callbacks=NO_CALLBACKS)
            return list(map(_loaded, results))

    def _here(self, jobs: Iterable[Pass[Block]], rows: Rows, plan: Plan) -> Iterator[TaskRef]:
        assert self._shelf is not None
        for job in jobs:
            # The graph must not hold on to the slot, so its node hands it over.
            slot = [self._shelf.put(execute_resumably(job, rows, plan, Progress.hidden()).values)]
            yield self._graph.add("tile", slot.pop)

    def _on_workers(self, jobs: Iterable[Pass[Block]], rows: Rows, plan: Plan) -> Iterator[TaskRef]:
        """No more passes are under way than keep the workers busy."""
        client, saved, running = self._machine.client, checkpoint.current(), deque[Any]()
        assert client is not None
        with explain_cluster_errors(client):
            for job in jobs:
                plan = replan_for_cluster(plan, job.name, rows, job.cost)
                key = key_of(job, rows) if saved else ""
                future = client.compute(_block_task(job, rows, plan, saved, key))
                self._graph[future.key] = future
                running.append((future, saved, key))
                slots = plan.threads * plan.machine.processes
                while (len(running) - 1) * len(plan.leaves) >= slots:
                    yield _finished(*running.popleft())
            yield from starmap(_finished, running)


@contextmanager
def block_graph(size: int, largest: int) -> Iterator[Spread]:
    """For arrays of `size` bytes in all, and of `largest` at most."""
    if (machine := Machine.current().wait_for_workers()).client:
        yield Spread(machine, None)
        return
    with scratch_file(size) as file:
        yield Spread(machine, _Shelf(file, largest))


def _block_task(
    job: Pass[Block], rows: Rows, plan: Plan, saved: Checkpoint | None, key: str
) -> Delayed:
    """The workers write it to the checkpoint, and read it from there, themselves."""
    if saved and (saved.recall(key, [Block]) or [None])[0] == rows.stop:
        return dask.delayed(_recalled, pure=False)(saved, key)
    root = tree(job, rows, plan, Progress.hidden())
    return dask.delayed(_summed, pure=False)(root, saved, key, rows.stop)


def _summed(block: Block, saved: Checkpoint | None, key: str, stop: int) -> np.ndarray:
    if saved:
        saved.record(key, [Block], (stop, block))
    return block.values


def _recalled(saved: Checkpoint, key: str) -> np.ndarray:
    require_present(saved.folder)
    if (found := saved.recall(key, [Block])) is None:
        raise DamagedFileError(
            f"A tile in {saved.folder} can no longer be read. Run the job again."
        )
    return found[1].values


def _finished(future: Any, saved: Checkpoint | None, key: str) -> TaskRef:
    from distributed import wait

    wait(future)
    if future.status in ("error", "cancelled"):
        future.result()
    if saved and not saved.holds(key):
        warn(f"The workers cannot write to {saved.folder}, so the checkpoint gets no tiles.")
    return TaskRef(future.key)


def _call(shelf: "_Shelf | None", function: Callable[..., np.ndarray], *inputs: Any) -> Any:
    if shelf:
        return shelf.put(function(*map(_loaded, inputs)))
    release_memory()  # what the worker has spilled
    with blas_threads(1):
        return function(*inputs)


def _loaded(value: Any) -> Any:
    return value.read() if isinstance(value, _Slot) else value


class _Shelf:
    """A file of equal slots. One is free again once nothing refers to it."""

    def __init__(self, file: IO[bytes], slot_bytes: int) -> None:
        self._file, self._slot_bytes, self._lock = file, slot_bytes, threading.Lock()
        self._free: list[int] = []
        self._end = 0

    def put(self, array: np.ndarray) -> "_Slot | np.ndarray":
        """Arrays that are thin beside the slots stay in memory."""
        if not self._slot_bytes / 16 < array.nbytes <= self._slot_bytes:
            return array
        with self._lock:
            offset = self._free.pop() if self._free else self._end
            self._end = max(self._end, offset + self._slot_bytes)
            self._file.seek(offset)
            self._file.write(np.ascontiguousarray(array).data)
        weakref.finalize(slot := _Slot(self, offset, array.shape), self._free.append, offset)
        return slot

    def read(self, offset: int, shape: tuple[int, ...]) -> np.ndarray:
        array = np.empty(shape)
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(array.data)  # type: ignore[attr-defined]
        return array


@dataclass(frozen=True, eq=False)
class _Slot:
    shelf: _Shelf
    offset: int
    shape: tuple[int, ...]

    def read(self) -> np.ndarray:
        return self.shelf.read(self.offset, self.shape)
