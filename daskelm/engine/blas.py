"""Keeps BLAS from starting threads of its own in tasks that already fill the cores."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_restore = ExitStack()
_users = 0


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 (it brings its own BLAS, which must be loaded to be found)

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Allow BLAS at most `count` threads.

    The setting is shared by the process, so tasks that overlap must not each restore it: the
    first to enter saves it, and the last to leave puts it back.
    """
    global _users
    with _lock:
        libraries = _libraries()
        allowed = min([count, *(library["num_threads"] for library in libraries.info())])
        limiter = libraries.limit(limits=allowed)
        if not _users:
            _restore.callback(limiter.restore_original_limits)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _restore.close()
