"""A table's coded rows, in memory and in scratch files. `schema.py` says what the codes are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import Path
from typing import Self

import numpy as np

from daskelm.data.raw import RawFile
from daskelm.engine.sources import cut_points

_COPIED_BYTES = 2**20  # at a time, when a vector column gets a new file


@dataclass(frozen=True)
class CodedBatch:
    """Some coded rows: one float for each cell, and the numbers of the vector columns beside them.

    A vector's cell is 0 if all its numbers are finite, and NaN otherwise. A column has no matrix
    for as long as it has had only nulls.
    """

    cells: np.ndarray  # (rows, columns)
    vectors: dict[int, np.ndarray] = field(default_factory=dict)  # (rows, size), by column

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return type(self)(self.cells[rows], {j: v[rows] for j, v in self.vectors.items()})

    @classmethod
    def concatenate(cls, batches: Iterator[Self], n_rows: int) -> Self:
        """Join batches that have this many rows in all, without holding them all at once."""
        first = next(batches)
        joined = cls(
            np.empty((n_rows, first.cells.shape[1])),
            {j: np.empty((n_rows, matrix.shape[1])) for j, matrix in first.vectors.items()},
        )
        start = 0
        for batch in chain([first], batches):
            rows = slice(start, start + len(batch))
            joined.cells[rows] = batch.cells
            for j, matrix in batch.vectors.items():
                joined.vectors[j][rows] = matrix
            start = rows.stop
        return joined


class CodedFiles:
    """Coded rows in a folder: a file of the cells, and one for each vector column."""

    def __init__(self, folder: Path, n_columns: int) -> None:
        """Start with no rows, in place of any that the folder has."""
        self.cells = RawFile(folder / "rows", (0, n_columns), np.dtype(float))
        self.vectors: dict[int, RawFile] = {}
        self.cells.path.write_bytes(b"")

    def __len__(self) -> int:
        return self.cells.shape[0]

    def append(self, batch: CodedBatch) -> None:
        """Write more rows at the files' ends."""
        for j, matrix in batch.vectors.items():
            file = self.vectors.get(j)
            if file is None or not np.can_cast(matrix.dtype, file.dtype):
                file = self.vectors[j] = self._start_vector_file(j, matrix)
            file.append(matrix)
        self.cells.append(batch.cells)

    def read(self, start: int, stop: int, columns: Sequence[int] | None = None) -> CodedBatch:
        """Read a range of rows, of the columns at these positions or else of all."""
        if columns is None:
            columns = range(self.cells.shape[1])
        blocks = self.cells.small_blocks(start, stop)
        cells = np.concatenate([block.take(columns, axis=1) for block in blocks])
        files = {k: self.vectors[j] for k, j in enumerate(columns) if j in self.vectors}
        return CodedBatch(cells, {k: file.read(start, stop) for k, file in files.items()})

    def ranges(self, n_bytes: int) -> Iterator[tuple[int, int]]:
        """Yield consecutive ranges that cover the rows, each of about this size."""
        row_bytes = sum(file.row_bytes for file in (self.cells, *self.vectors.values()))
        return pairwise(cut_points(0, len(self), max(n_bytes // row_bytes, 1)))

    def _start_vector_file(self, j: int, like: np.ndarray) -> RawFile:
        """Return a file for rows like these, which holds the column's rows so far.

        Those were all null, or else narrower numbers than these.
        """
        size = like.shape[1]
        file = RawFile(self.cells.path.with_name(f"{j}.{like.dtype}"), (0, size), like.dtype)
        file.path.write_bytes(b"")
        earlier = self.vectors.get(j)
        step = max(_COPIED_BYTES // file.row_bytes, 1)
        for start, stop in pairwise(cut_points(0, len(self), step)):
            nulls = np.broadcast_to(np.nan, (stop - start, size))
            file.append(earlier.read(start, stop) if earlier else nulls)
        return file
