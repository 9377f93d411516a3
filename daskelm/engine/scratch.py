"""The scratch file, which holds the arrays that a job has no room for in memory."""

import io
import mmap
import shutil
import tempfile
import threading
import weakref
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import dask.config
import numpy as np
import psutil

from daskelm.engine.machine import Machine
from daskelm.engine.settings import format_size
from daskelm.errors import InputError

# The bytes that one core reads in a second, from a file that fits in free memory and from the disk.
_PAGE_CACHE_RATE = 4e9
_DISK_RATE = 3e8


class ScratchFile:
    """A file without a name, which the system removes however the process ends.

    Any thread of this process may read and write it. `size` is about the bytes that it will hold,
    and is refused if the disk has no room. If `in_memory`, no file is made.
    """

    def __init__(self, size: int, *, in_memory: bool = False) -> None:
        self._file: IO[bytes] = io.BytesIO() if in_memory else _open_temporary_file(size)
        self._lock = threading.Lock()
        self._end = 0  # of the space that `store` has handed out
        self._free_offsets: dict[int, list[int]] = defaultdict(list)  # by the size of the slot

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def write(self, offset: int, array: np.ndarray) -> None:
        """Write an array's bytes at this offset."""
        data = np.ascontiguousarray(array).view(np.uint8).data
        with self._lock:
            self._file.seek(offset)
            self._file.write(data)
            self._file.flush()

    def read(self, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Return a copy of the array at this offset."""
        array = np.empty(shape, dtype)
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(array.view(np.uint8).data)  # type: ignore[attr-defined]
        return array

    def map(self, offset: int, count: int, dtype: np.dtype) -> np.ndarray:
        """Return a read-only vector that is mapped, not copied. Its pages are freed with it."""
        page = offset - offset % mmap.ALLOCATIONGRANULARITY
        length = offset - page + count * dtype.itemsize
        mapped = mmap.mmap(self._file.fileno(), length, access=mmap.ACCESS_READ, offset=page)
        return np.frombuffer(mapped, dtype, offset=offset - page)

    def store(self, array: np.ndarray, slot_bytes: int | None = None) -> "StoredArray":
        """Write an array to unused space, and return a reference to it.

        With `slot_bytes` it takes a slot of that size, which is reused once the reference is gone.
        """
        size = slot_bytes or array.nbytes
        with self._lock:
            if free_offsets := self._free_offsets.get(size):
                offset = free_offsets.pop()
            else:
                offset = self._end
                self._end += size
        self.write(offset, array)
        stored = StoredArray(self, offset, array.shape, array.dtype)
        if slot_bytes:
            weakref.finalize(stored, self._free_offsets[size].append, offset)
        return stored


@dataclass(frozen=True, eq=False, slots=True, weakref_slot=True)
class StoredArray:
    """A reference to an array in a scratch file. `np.asarray` reads it."""

    file: ScratchFile
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.file.read(self.offset, self.shape, self.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as the array itself, since no other process can open the file."""
        return np.asarray, (np.asarray(self),)


def free_disk() -> int:
    """Return the bytes that are free where a scratch file would go."""
    return shutil.disk_usage(_folder()).free


def disk_rate(size: int) -> float:
    """Return the bytes a second at which one core would read back a scratch file of this size.

    It is 0 if such a file should be written only when the user asks: when the folder is really
    memory, or the file would take more than half of the free disk.
    """
    folder = _folder()
    mounts = [p for p in psutil.disk_partitions(all=True) if folder.is_relative_to(p.mountpoint)]
    mount = max(mounts, key=lambda partition: len(partition.mountpoint), default=None)
    is_memory = mount is not None and mount.fstype in ("tmpfs", "ramfs")
    if is_memory or 2 * size > free_disk():
        return 0
    return _PAGE_CACHE_RATE if size < Machine.free_memory() * 0.75 else _DISK_RATE


def _open_temporary_file(size: int) -> IO[bytes]:
    free = free_disk()
    if size > free:
        raise InputError(
            f"Storing the rows takes {format_size(size)}, but {_folder()} has {format_size(free)} "
            "free. Point TMPDIR at a larger disk."
        )
    return tempfile.TemporaryFile(dir=_folder())


def _folder() -> Path:
    """Return dask's temporary directory if the user has set one, and otherwise the system's."""
    folder = Path(dask.config.get("temporary-directory", None) or tempfile.gettempdir())
    folder.mkdir(parents=True, exist_ok=True)
    return folder.resolve()
