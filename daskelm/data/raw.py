"""Sources of rows beside zarr: raw files, sparse rows and HDF5."""

import mmap
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy.sparse

from daskelm.engine.sources import Stored, edges
from daskelm.errors import DamagedFileError
from daskelm.storage.files import require_present

_SMALL_BLOCK = 2**20


class RawFile(Stored):
    """An array in C order in a file. Unlike the pages of a memory map, what is read is let go."""

    path: Path
    copies = 1

    def __init__(
        self, path: Path, shape: tuple[int, ...], dtype: np.dtype, offset: int = 0
    ) -> None:
        super().__init__(shape, dtype, 1)
        self.path, self.offset = path, offset

    @classmethod
    def under(cls, array: Any) -> Self | None:
        """The file of a whole, unchanged memory map."""
        whole = isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap)
        if whole and array.mode != "c" and array.flags.c_contiguous and array.filename:
            path = Path(array.filename)
            return cls(path, array.shape, array.dtype, array.offset) if path.is_file() else None
        return None

    def read(self, start: int, stop: int) -> np.ndarray:
        require_present(self.path)
        count = (stop - start) * self.n_columns
        values = np.fromfile(
            self.path, self.dtype, count, offset=self.offset + start * self.row_bytes
        )
        if values.size < count:
            raise DamagedFileError(f"{self.path} has been cut short.")
        return values.reshape(stop - start, *self.shape[1:])

    def small_blocks(self, start: int, stop: int) -> Iterator[np.ndarray]:
        for first, last in pairwise(edges(start, stop, max(_SMALL_BLOCK // self.row_bytes, 1))):
            yield self.read(first, last)


class SparseRows(Stored):
    """A CSR matrix whose three arrays are in storage. It is made dense a tile at a time."""

    copies = 2

    def __init__(
        self, data: Stored, indices: Stored, indptr: Stored, shape: tuple[int, int]
    ) -> None:
        super().__init__(shape, data.dtype, 1)
        self.data, self.indices, self.indptr, self.path = data, indices, indptr, data.path

    def read(self, start: int, stop: int) -> np.ndarray:
        ends = self.indptr.read(start, stop + 1).astype(np.int64)
        indices, data = (
            part.read(int(ends[0]), int(ends[-1])) for part in (self.indices, self.data)
        )
        if (
            (np.diff(ends) < 0).any()
            or len(data) != ends[-1] - ends[0]
            or indices.min(initial=0) < 0
        ):
            raise DamagedFileError(
                f"The sparse matrix at {self.path} is damaged near row {start:,}."
            )
        width = max(self.shape[1], int(indices.max(initial=0)) + 1)
        rows = scipy.sparse.csr_array((data, indices, ends - ends[0]), shape=(stop - start, width))
        return (rows[:, : self.shape[1]] if width > self.shape[1] else rows).toarray()


class Hdf5Rows(Stored):
    """An h5py dataset. A worker opens the file for itself."""

    path: Path

    def __init__(self, dataset: Any) -> None:
        text = dataset.dtype.kind == "O"
        super().__init__(dataset.shape, dataset.dtype, (dataset.chunks or (1,))[0])
        self.path, self.name, self.text = Path(dataset.file.filename).resolve(), dataset.name, text
        self._dataset = dataset

    def read(self, start: int, stop: int) -> np.ndarray:
        if self._dataset is not None:
            return self._read(self._dataset, start, stop)
        import h5py

        require_present(self.path)
        with h5py.File(self.path, "r") as file:
            return self._read(file[self.name], start, stop)

    def _read(self, dataset: Any, start: int, stop: int) -> np.ndarray:
        return (dataset.asstr() if self.text else dataset)[start:stop]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_dataset": None}
