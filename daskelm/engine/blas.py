"""Keeps BLAS from starting threads of its own in tasks that already fill the cores."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from itertools import product
from typing import Any

from threadpoolctl import ThreadpoolController

_COLUMNS_PER_THREAD = 1200  # in a factorisation, where more threads would only wait for each other

_lock = threading.Lock()
_saved: list[int] = []  # each library's number of threads before the first user entered
_users = 0  # how many `blas_threads` blocks are open


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Allow BLAS at most `count` threads.

    The setting is shared by the process, so tasks that overlap must not each restore it: the
    first to enter saves it, and the last to leave puts it back.
    """
    global _users
    with _lock:
        current = [get_threads() for get_threads, _ in _controls()]
        if not _users:
            _saved[:] = current
        _set_threads([min(count, threads) for threads in current])
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _set_threads(_saved)


def blas_threads_for(size: int) -> AbstractContextManager[None]:
    """Allow BLAS as many threads as help to factorise a square matrix of this size."""
    return blas_threads(size // _COLUMNS_PER_THREAD + 1)


def _set_threads(counts: list[int]) -> None:
    for (_, set_threads), count in zip(_controls(), counts, strict=True):
        set_threads(count)


@cache
def _controls() -> list[tuple[Callable[[], int], Callable[[int], None]]]:
    """Return the functions that get and set the number of threads of each loaded BLAS library."""
    import scipy.linalg  # noqa: F401 (it brings its own BLAS, which must be loaded to be found)

    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [(library.get_num_threads, _thread_setter(library)) for library in libraries]


def _thread_setter(library: Any) -> Callable[[int], None]:
    """Return the function that sets a library's threads: OpenBLAS's own, where there is one.

    threadpoolctl 3.8 heeds only the first thread that sets OpenBLAS. Through it, a task's limit
    would either do nothing, or make the user's own later limits do nothing.
    """
    if library.internal_api == "openblas":
        loaded = ctypes.CDLL(library.filepath)
        for prefix, suffix in product(("", "scipy_"), ("", "64_", "_64")):
            if function := getattr(loaded, f"{prefix}openblas_set_num_threads{suffix}", None):
                return function
    return library.set_num_threads
