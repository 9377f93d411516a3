"""Checks that a cluster has the client's daskelm, and explains what goes wrong on it."""

import hashlib
import logging
import weakref
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import daskelm
from daskelm.errors import ClusterError

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger("daskelm")

# The addresses of each client's workers that are known to have our build.
_checked_workers: "weakref.WeakKeyDictionary[Client, set[str]]" = weakref.WeakKeyDictionary()


@cache
def build() -> str:
    """Return the version and a digest of the source, by which two copies are known to be equal."""
    files = sorted(Path(daskelm.__file__).parent.rglob("*.py"))
    source = b"".join(file.read_bytes().replace(b"\r\n", b"\n") for file in files)
    return f"{daskelm.__version__} (build {hashlib.sha256(source).hexdigest()[:8]})"


def require_build(expected: str, actual: str, place: str) -> None:
    """Raise a ClusterError if `place` has another build than the client. "" stands for none."""
    if actual != expected:
        installed = f"daskelm {actual}" if actual else "no daskelm"
        raise ClusterError(
            f"{place} has {installed}, but this client has {expected}. Install the same daskelm on "
            "the scheduler and on every worker."
        )


def check_builds(client: "Client", workers: list[str]) -> None:
    """Ask the scheduler, and each worker that has not been asked yet, which daskelm it has."""

    def report() -> str:  # nested, so that it is sent whole to a process that cannot import it
        try:
            import daskelm
        except ImportError as error:
            return "" if error.name == "daskelm" else f"that cannot be imported ({error})"
        try:
            from daskelm.engine.cluster import build
        except ImportError:
            return getattr(daskelm, "__version__", "")
        return build()

    if client not in _checked_workers:
        require_build(build(), client.run_on_scheduler(report), "The scheduler")
        _checked_workers[client] = set()
    unchecked = [address for address in workers if address not in _checked_workers[client]]
    if unchecked:
        for address, actual in client.run(report, workers=unchecked, on_error="ignore").items():
            require_build(build(), actual, f"The worker {address}")
            _checked_workers[client].add(address)


def wait_for_worker(client: "Client") -> None:
    """Wait for a worker by running an empty task, without which an adaptive cluster starts none."""
    log.info("The cluster has no workers yet. The job will start when one joins.")
    with explain_cluster_errors(client):
        client.submit(int, pure=False).result()


@contextmanager
def explain_cluster_errors(client: "Client") -> Iterator[None]:
    """Turn dead workers, cancellation or a lost scheduler within the block into a ClusterError.

    It belongs around the sending of a graph, and the wait for it.
    """
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    try:
        yield
    except KilledWorker as error:
        raise ClusterError(
            f"{error.allowed_failures + 1} workers in turn died while they ran one task, the last "
            f"at {error.last_worker.address}. They may be out of memory: see their logs, and lower "
            "memory_limit= or give them more."
        ) from error
    except (CancelledError, CommClosedError) as error:
        raise lost_cluster_error(error) from error
    except Exception:
        with suppress(OSError):  # a worker that has joined meanwhile may be the cause
            check_builds(client, list(client.nthreads()))
        raise


def lost_cluster_error(error: Exception) -> ClusterError:
    """Return the error for a job that was cancelled or has lost its scheduler."""
    return ClusterError(
        f"The job was cancelled, or the scheduler was lost ({str(error).strip() or 'no reason'}). "
        "With checkpoint=, a job can resume from where it was."
    )
