"""Where a pass runs, and how many threads and how much memory it has there."""

import ctypes
import gc
import math
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import dask.config
import psutil
from dask.system import CPU_COUNT

from daskelm.engine import cluster, settings

if TYPE_CHECKING:
    from distributed import Client, Worker

_MAX_THREADS = 1024  # a plan that does not fit is tried with each smaller number
_SHARE_OF_FREE = 0.75  # of the free memory that a job may take, if the user has set no limit
_SHARE_OF_WORKER = 0.7  # of a worker's memory that a job may take; dask pauses a worker at 0.8
_WORKER_BYTES = 250 * 10**6  # what a worker holds once it has loaded libraries and compiled code
_COMPILER_BYTES = 130 * 10**6  # that numba takes, to load and to compile the loops of a prediction
_CGROUP_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Machine:
    """The threads and memory of this process, or of each of a cluster's worker processes."""

    threads: int  # in one process
    limit: int  # bytes that the process may hold
    held: int  # bytes that it holds already, or will once numba is loaded
    processes: int = 1  # the number of workers, on a cluster
    client: "Client | None" = None  # that of the cluster, or None for this process
    scheduler: Any = None  # the user's choice in dask's configuration, if not threads or a client
    is_assumed: bool = False  # whether the sizes are a guess, for a cluster with no workers yet

    @classmethod
    def current(cls) -> Self:
        """Return the cluster of the active client if there is one, and otherwise this process."""
        if client := active_client():
            return cls._of_cluster(client)
        return replace(cls.local(), scheduler=configured_scheduler())

    @classmethod
    def local(cls) -> Self:
        """Return the threads of this process, whatever scheduler or client the user has set.

        A task of a dask worker or of joblib gets its share, since others run beside it. Any
        job may come to load numba, so numba's memory counts as held even before it is loaded.
        """
        held = psutil.Process().memory_info().rss
        worker = _current_worker()
        if worker:
            threads = 1
            share = 1 / max(worker.state.nthreads, CPU_COUNT)
        else:
            threads = _joblib_threads() or CPU_COUNT
            share = threads / CPU_COUNT
        limit = settings.memory_limit() or held + int(share * _SHARE_OF_FREE * _free_memory(held))
        if worker and (worker_limit := _worker_limit(worker.memory_manager.memory_limit)):
            task_room = max(worker_limit - _WORKER_BYTES, 0) // worker.state.nthreads
            limit = min(max(held, _WORKER_BYTES) + task_room, worker_limit)
        if "numba" not in sys.modules:
            held += _COMPILER_BYTES
        threads = dask.config.get("num_workers", None) or threads
        return cls(threads=min(threads, _MAX_THREADS), limit=limit, held=held)

    def wait_for_workers(self) -> Self:
        """Return this machine once it has a worker, and is no longer a guess."""
        machine = self
        while machine.is_assumed:
            assert machine.client is not None
            cluster.wait_for_worker(machine.client)
            machine = self._of_cluster(machine.client)
        return machine

    def with_memory_released(self) -> Self:
        """Return this machine with the most room that can be found for a plan that did not fit."""
        if self.client:
            return self.wait_for_workers()
        release_memory(collect=True)
        return replace(self.local(), scheduler=self.scheduler)

    @staticmethod
    def free_memory() -> int:
        """Return the bytes of memory that this process could still take, whatever its limit."""
        return _free_memory(psutil.Process().memory_info().rss)

    @classmethod
    def _of_cluster(cls, client: "Client") -> Self:
        """Describe a cluster by the most threads and the least memory of any of its workers."""
        if client.status != "running":
            raise cluster.lost_cluster_error(ConnectionError(f"the client is {client.status}"))
        by_address = client.scheduler_info(n_workers=-1)["workers"]
        cluster.check_builds(client, list(by_address))
        workers = list(by_address.values())
        if not workers:  # an adaptive cluster starts them once there is work; assume modest ones
            limit = settings.memory_limit() or 4 * 10**9
            return cls(
                threads=1,
                limit=limit,
                held=_WORKER_BYTES,
                processes=16,
                client=client,
                is_assumed=True,
            )
        limits = [size for w in workers if (size := _worker_limit(w["memory_limit"]))]
        unmanaged = [w["metrics"]["memory"] - w["metrics"]["managed_bytes"] for w in workers]
        return cls(
            threads=max(worker["nthreads"] for worker in workers),
            limit=min(limits, default=cls.local().limit // len(workers)),
            held=max(_WORKER_BYTES, *unmanaged),
            processes=len(workers),
            client=client,
        )


def release_memory(collect: bool = False) -> None:
    """Hand freed memory back to the system. glibc keeps it, where it counts against the limit."""
    if collect:
        gc.collect()
    if sys.platform == "linux":
        with suppress(OSError, AttributeError):  # another C library
            ctypes.CDLL("libc.so.6").malloc_trim(0)


def configured_scheduler() -> Any:
    """Return the local scheduler that the user has set, or None to use our own threads."""
    scheduler = _scheduler_setting()
    if scheduler in ("threads", "threading") or _current_worker() or active_client():
        return None
    return scheduler


def active_client() -> "Client | None":
    """Return the `distributed.Client` that jobs are to use, or None to run them in this process."""
    if "distributed" not in sys.modules:  # then there is none, and the import is slow
        return None
    from distributed import Client, default_client

    scheduler = _scheduler_setting()
    if isinstance(scheduler, Client):
        return scheduler
    if _current_worker():
        return None  # a job inside a task stays there: waiting on other tasks could deadlock
    if scheduler in (None, "distributed", "dask.distributed"):
        with suppress(ValueError):
            return default_client()
    return None


def _scheduler_setting() -> Any:
    """Return the scheduler in dask's configuration. dask takes a name in any case."""
    scheduler = dask.config.get("scheduler", None)
    return scheduler.lower() if isinstance(scheduler, str) else scheduler


def _current_worker() -> "Worker | None":
    """Return the dask worker whose task this thread is running."""
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].get_worker()
    return None


def _worker_limit(memory_limit: int | None) -> int | None:
    """Return the bytes that a worker may hold, given the limit that it was started with."""
    limits = [settings.memory_limit(), int(_SHARE_OF_WORKER * (memory_limit or 0))]
    return min(filter(None, limits), default=None)


def _joblib_threads() -> int | None:
    """Return the threads that joblib allows this job, or None outside its parallel jobs.

    joblib gives a worker process its share of the cores in environment variables. It says nothing
    to the jobs that it runs on threads, which therefore take one.
    """
    joblib = sys.modules.get("joblib.parallel")
    if joblib is None or not joblib.get_active_backend()[0].nesting_level:
        return None
    return min(int(os.environ.get("NUMBA_NUM_THREADS", 1)), CPU_COUNT)


def _free_memory(held: int) -> int:
    """Return the free memory of the computer or, if less, what a container leaves this process."""
    return max(int(min(psutil.virtual_memory().available, _container_limit() - held)), 0)


@cache  # reading the files would take longer than a small fit
def _container_limit() -> float:
    """Return the least of the cgroup memory limits in bytes, or inf if there is none."""
    limit = math.inf
    for file in _cgroup_files():
        with suppress(OSError, ValueError):  # absent, or "max"
            limit = min(limit, int(file.read_text()))
    return limit


def _cgroup_files() -> list[Path]:
    """Return the files that may hold a cgroup's memory limit for this process.

    A container has its limit at the root. Slurm sets one on the process's group or on one above it.
    """
    version_2, version_1 = map(Path, _CGROUP_FILES)
    files = [version_2, version_1]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if controller in ("", "memory"):
                root_file = version_1 if controller == "memory" else version_2
                path = Path(group.lstrip("/"))
                groups = [path, *path.parents][:-1]  # the last is the root
                files += [root_file.parent / folder / root_file.name for folder in groups]
    return files
