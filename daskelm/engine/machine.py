"""Where a pass runs, and how many threads and how much memory it has there."""

import ctypes
import gc
import math
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

import dask.config
import psutil
from dask.system import CPU_COUNT

from daskelm.engine import cluster, settings

if TYPE_CHECKING:
    from distributed import Client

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

    @classmethod
    def current(cls) -> Self:
        """The cluster of the active client if there is one, and otherwise this process."""
        client = active_client()
        return cls.local() if client is None else cls._cluster(client)

    @classmethod
    def local(cls) -> Self:
        held = psutil.Process().memory_info().rss
        limit = settings.memory_limit() or held + int(_SHARE_OF_FREE * _free_memory(held))
        return cls(dask.config.get("num_workers", None) or CPU_COUNT, limit, held)

    @staticmethod
    def free_memory() -> int:
        return _free_memory(psutil.Process().memory_info().rss)

    @classmethod
    def _cluster(cls, client: "Client") -> Self:
        if client.status != "running":
            raise cluster.lost(ConnectionError(f"the client is {client.status}"))
        members = client.scheduler_info(n_workers=-1)["workers"]
        cluster.check_members(client, list(members))
        workers = list(members.values())
        if not workers:  # an adaptive cluster starts them once there is work; assume modest ones
            return cls(1, settings.memory_limit() or 4 * 10**9, _WORKER_BYTES, 16, client)
        limits = [int(_SHARE_OF_WORKER * w["memory_limit"]) for w in workers if w["memory_limit"]]
        if chosen := settings.memory_limit():
            limits.append(chosen)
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


def active_client() -> "Client | None":
    if "distributed" not in sys.modules:  # then there is none, and the import is slow
        return None
    from distributed import Client, default_client, get_worker

    scheduler = dask.config.get("scheduler", None)
    if isinstance(scheduler, Client):
        return scheduler
    with suppress(ValueError):
        get_worker()
        return None  # a job inside a task stays there: waiting on other tasks could deadlock
    if scheduler in (None, "distributed", "dask.distributed"):
        with suppress(ValueError):
            return default_client()
    return None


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
