"""What can go wrong on a cluster, said plainly."""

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

_checked: "weakref.WeakKeyDictionary[Client, set[str]]" = weakref.WeakKeyDictionary()


@cache
def build() -> str:
    """The version, and a digest of the source, by which two copies are known to be the same."""
    files = sorted(Path(daskelm.__file__).parent.rglob("*.py"))
    source = b"".join(file.read_bytes().replace(b"\r\n", b"\n") for file in files)
    return f"{daskelm.__version__} (build {hashlib.sha256(source).hexdigest()[:8]})"


def require_build(expected: str, found: str, place: str) -> None:
    if found != expected:
        raise ClusterError(
            f"{place} has {(found and f'daskelm {found}') or 'no daskelm'}, but this client has "
            f"{expected}. Install the same daskelm on the scheduler and on every worker."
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

    if client not in _checked:
        require_build(build(), client.run_on_scheduler(report), "The scheduler")
        _checked[client] = set()
    if new := [address for address in workers if address not in _checked[client]]:
        for address, found in client.run(report, workers=new, on_error="ignore").items():
            require_build(build(), found, f"The worker {address}")
            _checked[client].add(address)


def wait_for_worker(client: "Client") -> None:
    """Run an empty task, since an adaptive cluster starts no worker until there is one."""
    log.info("The cluster has no workers yet. The job will start when one joins.")
    with explain_cluster_errors(client):
        client.submit(int, pure=False).result()


@contextmanager
def explain_cluster_errors(client: "Client") -> Iterator[None]:
    """Around the sending of a graph, and the wait for it."""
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
    return ClusterError(
        f"The job was cancelled, or the scheduler was lost ({str(error).strip() or 'no reason'}). "
        "With checkpoint=, a job can resume from where it was."
    )
