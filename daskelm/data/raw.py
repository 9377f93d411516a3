"""Sources that read rows from raw binary files, stored CSR matrices and HDF5 datasets."""

import mmap
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy.sparse

from daskelm.engine.sources import StoredSource, cut_points
from daskelm.engine.sparse import entries_per_row, find_fault
from daskelm.errors import DamagedFileError
from daskelm.storage.files import require_present

_SMALL_BLOCK_BYTES = 2**20  # the size of what `RawFile.small_blocks` reads at a time


def require_shape(name: str, opened: tuple[int, ...], current: tuple[int, ...]) -> None:
    """Refuse an array that has lost rows, or changed its columns. It may have gained rows."""
    if current[1:] != opened[1:] or current[:1] < opened[:1]:
        raise DamagedFileError(
            f"{name} had the shape {opened} when it was opened, and now has {current}. Run the "
            "job again when nothing is writing to it."
        )


class RawFile(StoredSource):
    """A source that reads an array in C order from a file.

    Unlike the pages of a memory map, what has been read does not stay in the process's memory.
    """

    path: Path
    copies = 1

    def __init__(
        self, path: Path, shape: tuple[int, ...], dtype: np.dtype, offset: int = 0
    ) -> None:
        super().__init__(shape, dtype, 1)
        self.path = path
        self.offset = offset

    @classmethod
    def from_memmap(cls, array: Any) -> Self | None:
        """Return a source for the file behind a memory map or a range of its rows, or else None.

        Reading through the map would give zeros, or kill the process, if the file were cut short.
        """
        if not isinstance(array, np.memmap) or array.mode == "c" or not array.flags.c_contiguous:
            return None
        whole: Any = array
        while isinstance(whole.base, np.memmap):
            whole = whole.base
        if not (isinstance(whole.base, mmap.mmap) and whole.filename):
            return None
        path = Path(whole.filename)
        offset = whole.offset + array.ctypes.data - whole.ctypes.data
        return cls(path, array.shape, array.dtype, offset=offset) if path.is_file() else None

    def read(self, start: int, stop: int) -> np.ndarray:
        require_present(self.path)
        count = (stop - start) * self.n_columns
        values = np.fromfile(
            self.path, self.dtype, count, offset=self.offset + start * self.row_bytes
        )
        if values.size < count:
            raise DamagedFileError(f"{self.path} has been cut short.")
        return values.reshape(stop - start, *self.shape[1:])

    def append(self, rows: np.ndarray) -> None:
        """Write more rows at the end of a scratch file, before anything reads it."""
        with self.path.open("ab") as file:
            file.write(np.ascontiguousarray(rows, self.dtype).data)
        self.shape = (self.shape[0] + len(rows), *self.shape[1:])

    def small_blocks(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """Yield a range of rows in blocks of about a megabyte."""
        slice_rows = max(_SMALL_BLOCK_BYTES // self.row_bytes, 1)
        for first, last in pairwise(cut_points(start, stop, slice_rows)):
            yield self.read(first, last)


class SparseRows(StoredSource):
    """A source that reads a CSR matrix from its three stored arrays."""

    copies = 2

    def __init__(
        self,
        data: StoredSource,
        indices: StoredSource,
        indptr: StoredSource,
        shape: tuple[int, int],
        drops_later_columns: bool = False,
    ) -> None:
        """An entry beyond the last column is an error, unless `drops_later_columns`."""
        super().__init__(shape, data.dtype, 1)
        self._drops_later_columns = drops_later_columns
        self.data = data
        self.indices = indices
        self.indptr = indptr
        self.path = data.path
        self.n_entries = entries_per_row(data.shape[0], shape)

    def signature(self) -> Any:
        signatures = [array.signature() for array in (self.data, self.indices, self.indptr)]
        return (self.shape, signatures) if self.n_entries and all(signatures) else None

    def held_bytes(self, threads: int, leaf_rows: int, batch_rows: int) -> int:
        # A batch's entries may begin and end in the middle of a chunk.
        ends = sum(array.held_bytes(threads, 1, 1) for array in (self.data, self.indices))
        return super().held_bytes(threads, leaf_rows, batch_rows) + ends

    def read(self, start: int, stop: int) -> scipy.sparse.csr_array:
        indptr = self.indptr.read(start, stop + 1).astype(np.int64)
        first, last = int(indptr[0]), int(indptr[-1])
        indices = self.indices.read(first, last)
        data = self.data.read(first, last)
        fault = find_fault(indptr, indices, np.inf if self._drops_later_columns else self.shape[1])
        if fault or len(data) != last - first:
            raise DamagedFileError(
                f"The sparse matrix at {self.path} is damaged near row {start:,}: "
                f"{fault or 'some of its entries are missing'}."
            )
        width = max(self.shape[1], int(indices.max(initial=0)) + 1)
        rows = scipy.sparse.csr_array((data, indices, indptr - first), shape=(stop - start, width))
        if width > self.shape[1]:
            rows = rows[:, : self.shape[1]]
        return rows


class Hdf5Rows(StoredSource):
    """A source that reads an h5py dataset. A worker opens the file for itself."""

    path: Path

    def __init__(self, dataset: Any) -> None:
        chunk_rows = dataset.chunks[0] if dataset.chunks else 1
        super().__init__(dataset.shape, dataset.dtype, chunk_rows)
        self.path = Path(dataset.file.filename).resolve()
        self.name = dataset.name
        self.is_text = dataset.dtype.kind == "O"
        self._dataset = dataset
        # There is no size if the file is in memory, or is a Python object.
        self._file_bytes = self.path.stat().st_size if self.path.is_file() else None

    def read(self, start: int, stop: int) -> np.ndarray:
        try:
            return self._read(start, stop)
        finally:  # HDF5 reads zeros past the end of a file that it has open
            self._require_whole_file()

    def _read(self, start: int, stop: int) -> np.ndarray:
        """Read from the open dataset or, in a process that lacks it, from the file by its path."""
        if self._dataset is not None:
            return self._read_from(self._dataset, start, stop)
        import h5py

        require_present(self.path)
        with h5py.File(self.path, "r") as file:
            return self._read_from(file[self.name], start, stop)

    def _read_from(self, dataset: Any, start: int, stop: int) -> np.ndarray:
        values = (dataset.asstr() if self.is_text else dataset)[start:stop]
        require_shape(f"{self.name} in {self.path}", self.shape, dataset.shape)
        return values

    def _require_whole_file(self) -> None:
        if self._file_bytes is None or not self.path.is_file():
            return
        if self.path.stat().st_size < self._file_bytes:
            raise DamagedFileError(f"{self.path} has been cut short since it was opened.")

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the open dataset, which cannot be pickled."""
        return vars(self) | {"_dataset": None}
