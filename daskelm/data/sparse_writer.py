"""Writes a sparse X into one of our stores, as the three arrays of a CSR matrix.

The layout is AnnData's. An entry's place depends on all the rows before it, so the rows are read in
parallel, a round at a time, and this process appends them.
"""

from itertools import pairwise
from operator import attrgetter

import numpy as np

from daskelm.data.store_writer import StoreWriter
from daskelm.engine.mapping import map_batches
from daskelm.engine.plan import Cost
from daskelm.engine.progress import Progress
from daskelm.engine.rows import Rows
from daskelm.engine.sources import Source, cut_points

_CHUNK_VALUES = 2**17  # of each array
_ROUND_BYTES = 2**26  # of the rows that are read before any is written, unless a chunk is larger


def write_sparse_inputs(writer: StoreWriter, X: Source) -> dict[str, bytes]:
    """Write X as the group "X" of the writer's store, and return its arrays' checksums."""
    writer.add_group("X", {"encoding-type": "csr_matrix", "shape": list(X.shape)})
    index_dtype = np.dtype(np.int32 if X.shape[1] < 2**31 else np.int64)
    data = _Appender(writer, "X/data", X.dtype)
    indices = _Appender(writer, "X/indices", index_dtype)
    indptr = _Appender(writer, "X/indptr", np.dtype(np.int64))
    indptr.append(np.zeros(1, np.int64))

    rows = Rows.of(X=X)
    round_rows = max(_ROUND_BYTES // X.row_bytes // X.chunk_rows, 1) * X.chunk_rows
    cost = Cost(shared_bytes=min(round_rows, len(rows)) * X.row_bytes)
    with Progress("writing", len(rows), None) as progress:
        for start, stop in pairwise(cut_points(0, len(rows), round_rows)):
            for batch in map_batches(attrgetter("X"), rows.between(start, stop), cost):
                indptr.append(data.length + batch.indptr[1:].astype(np.int64))
                indices.append(batch.indices)
                data.append(batch.data)
            progress.advance(stop - start)
    return {array.name: array.finish() for array in (data, indices, indptr)}


class _Appender:
    """A vector in a store that grows by whole chunks, until it is finished."""

    def __init__(self, writer: StoreWriter, name: str, dtype: np.dtype) -> None:
        self.name = name
        self.length = 0  # counting the values that wait for their chunk to be full
        self._writer = writer
        self._waiting = np.empty(0, dtype)
        self._checksums: list[bytes] = []
        writer.add_array(name, self._waiting, n_rows=0, chunk_rows=_CHUNK_VALUES)

    def append(self, values: np.ndarray) -> None:
        self.length += len(values)
        self._waiting = np.concatenate([self._waiting, values], dtype=self._waiting.dtype)
        while len(self._waiting) >= _CHUNK_VALUES:
            self._write_chunk()

    def finish(self) -> bytes:
        """Write the last chunk, and return the checksums of all."""
        if len(self._waiting):
            self._write_chunk()
        return b"".join(self._checksums)

    def _write_chunk(self) -> None:
        chunk, self._waiting = np.split(self._waiting, [_CHUNK_VALUES])
        self._checksums.append(self._writer.append_chunk(self.name, chunk))
