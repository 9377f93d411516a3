"""Runs the tasks of every job, and is the only module that chooses where.

Tasks go to the cluster of the active client if there is one, otherwise to the scheduler that the
user has set in dask's configuration, and otherwise to a pool of threads that fits the memory plan.
After an error or a Ctrl-C no further task starts, and those in this process stop where they can.
"""

import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TypeVar

import dask
from dask.callbacks import Callback
from dask.delayed import Delayed

from daskelm.engine.blas import blas_threads
from daskelm.engine.cluster import explain_cluster_errors
from daskelm.engine.machine import Machine, configured_scheduler, release_memory
from daskelm.engine.progress import Progress

if TYPE_CHECKING:
    from distributed import Future

Collection = TypeVar("Collection")  # a Delayed or a dask array
OnResult = Callable[[int, Any], None]  # takes a task's position and its result


class Executor:
    """Runs the tasks of one job. Use it in a `with` block, which stops them if the job fails.

    Parameters
    ----------
    machine : Machine
        Its client or its scheduler, if it has one, runs the tasks.
    threads : int
        How many tasks run at once on our own threads.
    blas_threads : int
        How many threads BLAS may start in each of those tasks.
    progress : Progress, optional
        If the job fails, tasks in this process give up when they next report to it.
    """

    def __init__(
        self,
        machine: Machine,
        *,
        threads: int = 1,
        blas_threads: int = 1,
        progress: Progress | None = None,
    ) -> None:
        self._client = machine.client
        self._scheduler = machine.scheduler
        self._threads = threads
        self._blas_threads = blas_threads
        self._progress = progress or Progress.hidden()
        self._futures: weakref.WeakSet[Future] = weakref.WeakSet()
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        """Begin a block in which a cluster's failures become a ClusterError."""
        if self._client:
            self._exit_stack.enter_context(explain_cluster_errors(self._client))
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: Any) -> None:
        """Stop the job's remaining tasks, if the block has failed."""
        if kind is not None:
            self._progress.stop()
            for future in list(self._futures):  # a traceback would otherwise keep them running
                future.release()
        self._exit_stack.__exit__(kind, *error)

    def compute(self, task: Delayed) -> Any:
        """Return the result of one task, with all those that it depends on run in parallel."""
        if self._client:
            return task.compute(scheduler=self._client)
        return self._compute_locally([task], callbacks=[])[0]

    def compute_each(self, tasks: Sequence[Delayed], on_result: OnResult) -> None:
        """Run tasks in parallel, and pass each result to `on_result` as soon as it is ready."""
        if self._client:
            from distributed import as_completed

            futures = self._client.compute(list(tasks))
            self._futures.update(futures)
            positions = {future: position for position, future in enumerate(futures)}
            for future in as_completed(futures):
                on_result(positions[future], future.result())
            return

        pending = {task.key: position for position, task in enumerate(tasks)}

        def after_task(key: Any, result: Any, *_: Any) -> None:
            if key in pending:
                on_result(pending.pop(key), result)

        results = self._compute_locally(tasks, callbacks=[(None, None, None, after_task, None)])
        for position in pending.values():  # a scheduler of the user's may ignore callbacks
            on_result(position, results[position])

    def persist(self, collections: Sequence[Collection]) -> list[Collection]:
        """Start work on the cluster, and return collections whose results stay on the workers.

        Without a cluster the collections are returned as they are, to be computed later.
        """
        if not self._client:
            return list(collections)
        from distributed import futures_of

        persisted = list(dask.persist(*collections, scheduler=self._client))
        self._futures.update(futures_of(persisted))
        return persisted

    def wait(self, persisted: Any) -> None:
        """Wait until the cluster has a persisted collection, and raise its error if it failed."""
        import distributed

        futures = distributed.futures_of(persisted)
        distributed.wait(futures)
        for future in futures:
            if future.status in ("error", "cancelled"):
                future.result()

    def _compute_locally(self, tasks: Sequence[Delayed], callbacks: list[Any]) -> tuple[Any, ...]:
        """Run tasks on the user's scheduler, or else on our threads."""
        # Given no callbacks, dask takes the user's out of a global set and puts them back
        # afterwards, so computations that overlap would lose them.
        callbacks = [*Callback.active, *callbacks]
        with blas_threads(self._blas_threads):
            if self._scheduler:
                # "processes" would hand out six tasks at a time, and a Ctrl-C would wait for all.
                options = {"scheduler": self._scheduler, "callbacks": callbacks, "chunksize": 1}
                results = dask.compute(*tasks, **options)
            else:
                results = self._compute_on_threads(tasks, callbacks)
        release_memory()
        return results

    def _compute_on_threads(
        self, tasks: Sequence[Delayed], callbacks: list[Any]
    ) -> tuple[Any, ...]:
        """Run dask's scheduler in a thread of its own, since its wait can sleep through Ctrl-C."""
        with ThreadPoolExecutor(self._threads, "daskelm") as pool, ThreadPoolExecutor(1) as aside:
            try:
                results = aside.submit(dask.compute, *tasks, scheduler=pool, callbacks=callbacks)
                while not results.done():
                    wait([results], timeout=0.1)
                return results.result()
            except BaseException:
                self._progress.stop()
                pool.shutdown(cancel_futures=True)
                raise


def compute(task: Delayed) -> Any:
    """Return the result of a graph that needs no plan, since its tasks and results are small."""
    machine = Machine.current()
    with Executor(machine, threads=machine.threads) as executor:
        return executor.compute(task)


def this_process() -> Machine:
    """Return the machine for tasks that use this process's arrays or its scratch file.

    They follow the user's scheduler too, unless it would run them in other processes.
    """
    scheduler = configured_scheduler()
    if scheduler and not _runs_in_this_process(scheduler):
        scheduler = None
    return replace(Machine.local(), scheduler=scheduler)


def _runs_in_this_process(scheduler: Any) -> bool:
    """Return whether a scheduler's tasks share our memory. One that has no name is tried out."""
    if isinstance(scheduler, str):
        return scheduler in ("sync", "synchronous", "single-threaded")
    calls: list[bool] = []
    dask.delayed(calls.append)(True).compute(scheduler=scheduler)
    return bool(calls)
