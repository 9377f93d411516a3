"""Sends a large object, such as a hidden layer, to a cluster once for all the tasks that use it.

Scattered data is lost with the workers that hold it, and dask warns of a graph above 10 MB. So the
object goes as small tasks, one for each piece of its pickle, which the scheduler can run again.
"""

import pickle
import uuid
from typing import TYPE_CHECKING, Any

import dask
import numpy as np
from dask.delayed import Delayed

if TYPE_CHECKING:
    from distributed import Client, Future

_PIECE_BYTES = 4 * 2**20  # of the pickle, in one task
_SMALL_BUFFER_BYTES = 2**18  # smaller arrays stay inside the pickle, to keep the pieces few


def broadcast(client: "Client", name: str, value: Any) -> "Future | None":
    """Return a future of the value, or None if it is small enough to be a node of a graph."""
    parts = _pickle(value)
    if sum(map(len, parts)) <= _PIECE_BYTES:
        return None
    key = f"{name.replace(' ', '_')}-{uuid.uuid4().hex}"
    pieces = [
        [
            client.submit(np.asarray, part[start : start + _PIECE_BYTES], pure=False)
            for start in range(0, len(part), _PIECE_BYTES)
        ]
        for part in parts
    ]
    return client.submit(_unpickle, pieces, key=key)


def as_delayed(client: "Client | None", name: str, value: Any) -> Delayed:
    """Return the value as one node, into which dask does not look."""
    if client and (future := broadcast(client, name, value)):
        return dask.delayed(future)
    return dask.delayed(value, name=f"{name}-{uuid.uuid4().hex}", traverse=False)


def _pickle(value: Any) -> list[np.ndarray]:
    """Return the bytes of the pickle, and then those of each large array, which are not copied."""
    from distributed.protocol.pickle import dumps

    buffers: list[pickle.PickleBuffer] = []
    large: list[Any] = []

    def keep_inside(buffer: pickle.PickleBuffer) -> bool:
        is_small = buffer.raw().nbytes < _SMALL_BUFFER_BYTES
        if not is_small:
            large.append(buffer.raw())
        return is_small

    inner = dumps(value, protocol=5, buffer_callback=buffers.append)  # as dask pickles a graph
    outer = pickle.dumps((inner, buffers), protocol=5, buffer_callback=keep_inside)
    return [np.frombuffer(part, np.uint8) for part in (outer, *large)]


def _unpickle(pieces: list[list[np.ndarray]]) -> Any:
    """Return the value from the pieces of each part that `_pickle` gave."""
    outer, *large = (np.concatenate(part) for part in pieces)
    inner, buffers = pickle.loads(outer.data, buffers=large)
    return pickle.loads(inner, buffers=buffers)
