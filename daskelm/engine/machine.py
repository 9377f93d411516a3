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

_MOST_THREADS = 1024  # a plan that does not fit is tried with each smaller number
_SHARE_OF_FREE = 0.75
_SHARE_OF_WORKER = 0.7  # dask pauses a worker at 0.8
_WORKER_BYTES = 250 * 10**6  # that one holds once it has loaded the libraries and the kernels
_CGROUP_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Machine:
    """This process, or each of a cluster's worker processes."""

    threads: int  # in one process
    limit: int  # bytes that the process may hold
    held: int  # bytes that it holds already
    processes: int = 1
    client: "Client | None" = None
    scheduler: Any = None  # the user's choice in dask's configuration, if not threads or a client
    is_assumed: bool = False  # whether the sizes are a guess, for a cluster with no workers yet

    @classmethod
    def current(cls) -> Self:
        """The cluster of the active client if there is one, and otherwise this process."""
        if client := active_client():
            return cls._cluster(client)
        return replace(cls.local(), scheduler=configured_scheduler())

    @classmethod
    def local(cls) -> Self:
        """Return the threads of this process, whatever scheduler or client the user has set.

        A task of a dask worker or of joblib gets its share, since others run beside it.
        """
        held, worker = psutil.Process().memory_info().rss, _current_worker()
        threads = 1 if worker else _joblib_threads() or CPU_COUNT
        share = 1 / max(worker.state.nthreads, CPU_COUNT) if worker else threads / CPU_COUNT
        limit = settings.memory_limit() or held + int(share * _SHARE_OF_FREE * _free_memory(held))
        if worker and (whole := _worker_limit(worker.memory_manager.memory_limit)):
            room = max(whole - _WORKER_BYTES, 0) // worker.state.nthreads
            limit = min(max(held, _WORKER_BYTES) + room, whole)
        threads = dask.config.get("num_workers", None) or threads
        return cls(min(threads, _MOST_THREADS), limit, held)

    def wait_for_workers(self) -> Self:
        """Return this machine once it has a worker, and is no longer a guess."""
        machine = self
        while machine.is_assumed:
            assert machine.client is not None
            cluster.wait_for_worker(machine.client)
            machine = self._cluster(machine.client)
        return machine

    def with_memory_released(self) -> Self:
        """Return this machine with the most room that can be found for a plan that did not fit."""
        if self.client:
            return self.wait_for_workers()
        release_memory(collect=True)
        return replace(self.local(), scheduler=self.scheduler)

    @staticmethod
    def free_memory() -> int:
        return _free_memory(psutil.Process().memory_info().rss)

    @classmethod
    def _cluster(cls, client: "Client") -> Self:
        if client.status != "running":
            raise cluster.lost_cluster_error(ConnectionError(f"the client is {client.status}"))
        members = client.scheduler_info(n_workers=-1)["workers"]
        cluster.check_builds(client, list(members))
        workers = list(members.values())
        if not workers:  # an adaptive cluster starts them once there is work; assume modest ones
            limit = settings.memory_limit() or 4 * 10**9
            return cls(1, limit, _WORKER_BYTES, 16, client, is_assumed=True)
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
    """Return the local scheduler that the user has set, or None if our own threads are to be used."""
    scheduler = dask.config.get("scheduler", None)
    if scheduler in ("threads", "threading") or _current_worker() or active_client():
        return None
    return scheduler


def active_client() -> "Client | None":
    if "distributed" not in sys.modules:  # then there is none, and the import is slow
        return None
    from distributed import Client, default_client

    scheduler = dask.config.get("scheduler", None)
    if isinstance(scheduler, Client):
        return scheduler
    if _current_worker():
        return None  # a job inside a task stays there: waiting on other tasks could deadlock
    if scheduler in (None, "distributed", "dask.distributed"):
        with suppress(ValueError):
            return default_client()
    return None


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
    """What the machine has free or, if that is less, what a container leaves to this process."""
    return max(int(min(psutil.virtual_memory().available, _container_limit() - held)), 0)


@cache  # reading the files would take longer than a small fit
def _container_limit() -> float:
    limit = math.inf
    for file in _cgroup_files():
        with suppress(OSError, ValueError):  # absent, or "max"
            limit = min(limit, int(file.read_text()))
    return limit


def _cgroup_files() -> list[Path]:
    """Limits at the root, as a container has them, and above this process, as Slurm sets them."""
    files = [Path(name) for name in _CGROUP_FILES]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if controller in ("", "memory"):
                root, path = files[controller == "memory"], Path(group.lstrip("/"))
                files += [root.parent / part / root.name for part in (path, *path.parents)][:-1]
    return files
