"""Keeps a record made from each row, for later passes: in memory, on disk, or on the workers."""

import mmap
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import IO, Self

import dask.array as da
import dask.config
import numpy as np
import psutil

from daskelm.engine.cluster import explain_cluster_errors
from daskelm.engine.machine import Machine
from daskelm.engine.plan import Cost, make_plan
from daskelm.engine.progress import Progress
from daskelm.engine.reduce import Batches, Pass, leaf_tasks
from daskelm.engine.rows import Rows
from daskelm.engine.running import run_pass
from daskelm.engine.settings import format_size
from daskelm.engine.sources import StoredSource, cut_points
from daskelm.errors import InputError

Records = Callable[[Batches], Iterator[tuple[int, np.ndarray]]]  # blocks, each with its first row

_BLOCK_BYTES = 2**25  # on a worker
_CACHED_RATE, _DISK_RATE = 4e9, 3e8  # bytes a second for each core, from the page cache or not


@contextmanager
def kept(
    records: Records, dtype: np.dtype, rows: Rows, cost: Cost, place: str
) -> Iterator[tuple[Rows, Machine]]:
    """Yield rows whose X is the records, and the machine on which passes can read them.

    A cluster's workers hold them, and spill as they are set to. Otherwise only the threads of this
    process can reach them.
    """
    if (machine := Machine.current().wait_for_workers()).client:
        yield Rows.of(X=_on_workers(records, dtype, rows, cost, machine)), Machine.current()
        return
    with ExitStack() as stack:
        if place == "memory":
            holder: np.ndarray | _Spill = np.empty(len(rows), dtype)
            cost = replace(cost, shared_bytes=cost.shared_bytes + len(rows) * dtype.itemsize)
        else:
            file = stack.enter_context(scratch_file(len(rows) * dtype.itemsize))
            holder = _Spill(file, len(rows), dtype)
        run_pass(Pass("storing", partial(_Filled.of, records, holder), cost), rows, Machine.local())
        yield Rows.of(X=holder), Machine.local()


def scratch_file(size: int) -> IO[bytes]:
    """A file without a name, which the system removes however the process ends."""
    if size > (free := free_disk()):
        raise InputError(
            f"Storing the rows takes {format_size(size)}, but {_folder()} has {format_size(free)} "
            "free. Point TMPDIR at a larger disk."
        )
    return tempfile.TemporaryFile(dir=_folder())


def free_disk() -> int:
    return shutil.disk_usage(_folder()).free


def disk_rate(size: int) -> float:
    """How fast this many bytes would be read back, or 0 if they should not be written unasked."""
    folder = _folder()
    mounts = [p for p in psutil.disk_partitions(all=True) if folder.is_relative_to(p.mountpoint)]
    mount = max(mounts, key=lambda partition: len(partition.mountpoint), default=None)
    if (mount and mount.fstype in ("tmpfs", "ramfs")) or 2 * size > shutil.disk_usage(folder).free:
        return 0
    return _CACHED_RATE if size < Machine.free_memory() * 0.75 else _DISK_RATE


class _Spill(StoredSource):
    copies = 1

    def __init__(self, file: IO[bytes], n_rows: int, dtype: np.dtype) -> None:
        super().__init__((n_rows,), dtype, 1)
        self._file, self._lock = file, threading.Lock()

    def __setitem__(self, rows: slice, block: np.ndarray) -> None:
        with self._lock:
            self._file.seek(rows.start * self.row_bytes)
            self._file.write(block.view(np.uint8).data)
            self._file.flush()

    def read(self, start: int, stop: int) -> np.ndarray:
        """A map of just these rows is not copied, and its pages leave the process with it."""
        first, last = start * self.row_bytes, stop * self.row_bytes
        page = first - first % mmap.ALLOCATIONGRANULARITY
        mapped = mmap.mmap(self._file.fileno(), last - page, access=mmap.ACCESS_READ, offset=page)
        return np.frombuffer(mapped, self.dtype, offset=first - page)


@dataclass(frozen=True)
class _Filled:
    @classmethod
    def of(cls, records: Records, holder: np.ndarray | _Spill, batches: Batches) -> Self:
        for start, block in records(batches):
            holder[start : start + len(block)] = block
        return cls()

    def merge(self, other: Self) -> Self:
        return self


def _on_workers(
    records: Records, dtype: np.dtype, rows: Rows, cost: Cost, machine: Machine
) -> da.Array:
    from distributed import wait

    most, step = _BLOCK_BYTES // dtype.itemsize, cost.leaf_step or 1
    most = min(most, -(-len(rows) // (machine.processes * machine.threads)))
    leaves = list(pairwise(cut_points(0, len(rows), max(most // step, 1) * step)))
    cost = replace(cost, task_bytes=cost.task_bytes + 2 * leaves[0][1] * dtype.itemsize)
    plan = replace(make_plan("storing", rows, cost, machine), leaves=leaves)
    assert machine.client is not None
    with (
        explain_cluster_errors(machine.client),
        Progress("storing", len(rows), machine.client) as progress,
    ):
        parts = leaf_tasks("storing", partial(_joined, records), rows, plan, progress)
        chunks = [
            da.from_delayed(part, (stop - start,), dtype)
            for part, (start, stop) in zip(parts, leaves, strict=True)
        ]
        array = da.concatenate(chunks).persist(scheduler=machine.client)
        wait(array)
    return array


def _joined(records: Records, batches: Batches) -> np.ndarray:
    return np.concatenate([block.copy() for _, block in records(batches)])


def _folder() -> Path:
    folder = Path(dask.config.get("temporary-directory", None) or tempfile.gettempdir())
    folder.mkdir(parents=True, exist_ok=True)
    return folder.resolve()
