"""Runs independent pieces of work that read no rows, each as a `dask.delayed` task.

With `run_tasks` they get what a pass gets: the memory plan, a progress bar, the cluster and the
checkpoint. `run_on_threads` is for short work on arrays that this process holds.
"""

import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

import dask

from daskelm.engine import checkpoint
from daskelm.engine.blas import blas_threads
from daskelm.engine.broadcast import as_delayed
from daskelm.engine.executor import Executor, this_process
from daskelm.engine.fingerprint import digest
from daskelm.engine.machine import Machine
from daskelm.engine.plan import FLOPS_PER_SECOND, Cost, max_parallel_tasks
from daskelm.engine.progress import Progress
from daskelm.errors import MemoryLimitError

T = TypeVar("T")

_MIN_THREADED_SECONDS = 0.02  # of a task; for less, threads cost more than they save


def run_tasks(
    name: str,
    work: Callable[[Any], Iterable[T]],
    arguments: Sequence[Any],
    *,
    cost: Cost,
    identity: Any,
    types: Sequence[type],
    unit: str,
) -> list[list[T]]:
    """Run `work` on each argument in parallel, and return all that each call yields.

    `cost.task_bytes` is the memory of one task. Each task's results are saved in the checkpoint,
    under `identity`, which must cover all that they depend on. The checkpoint needs to know the
    `types` that they hold beside plain values and arrays. The progress bar counts `unit`.
    """
    count = len(arguments)
    saved = checkpoint.current()
    prefix = digest(identity) if saved else None
    results: list[Any] = [
        saved.recall(f"{prefix}-{i}", types) if saved else None for i in range(count)
    ]
    missing = [i for i in range(count) if results[i] is None]

    machine = Machine.current().wait_for_workers()
    threads = max_parallel_tasks(name, cost, machine)
    with Progress(name, count, None, unit=f" {unit}") as progress:
        progress.advance(count - len(missing))

        def keep_result(position: int, result: list[T]) -> None:
            index = missing[position]
            results[index] = result
            if saved:
                saved.record(f"{prefix}-{index}", types, result)
            progress.advance(1)

        label = name.replace(" ", "_")  # which the dashboard shows
        token = uuid.uuid4().hex
        with Executor(machine, threads=threads, progress=progress) as executor:
            shared = as_delayed(machine.client, f"{label}-setup", _Work(work, progress))
            run = dask.delayed(_Work.run)
            tasks = [
                run(shared, arguments[i], dask_key_name=(f"{label}-{token}", i)) for i in missing
            ]
            executor.compute_each(tasks, keep_result)
    return results


def run_on_threads(work: Callable[[T], None], arguments: Sequence[T], cost: Cost) -> None:
    """Call `work` on each argument in this process, as many at a time as cores and memory allow.

    `cost.task_bytes` and `cost.finish_flops` are those of one call. The caller has planned for one
    at a time, so nothing is refused.
    """
    threads = 1
    if len(arguments) > 1 and cost.finish_flops > _MIN_THREADED_SECONDS * FLOPS_PER_SECOND:
        machine = this_process()
        with suppress(MemoryLimitError):
            threads = min(max_parallel_tasks("solving", cost, machine), len(arguments))
    if threads == 1:
        for argument in arguments:
            work(argument)
        return
    tasks = [dask.delayed(work, pure=False)(argument) for argument in arguments]
    with Executor(machine, threads=threads, blas_threads=machine.threads // threads) as executor:
        executor.compute(dask.delayed(tasks))


class _Work(Generic[T]):
    """What all the tasks share. It is one opaque node of the graph, so a worker is sent it once."""

    def __init__(self, work: Callable[[Any], Iterable[T]], progress: Progress) -> None:
        self._work = work
        self._progress = progress

    def run(self, argument: Any) -> list[T]:
        """Work on one argument. It gives up between results if the job has stopped."""
        results = []
        with blas_threads(1):
            for result in self._work(argument):
                results.append(result)
                self._progress.raise_if_stopped()
        return results
