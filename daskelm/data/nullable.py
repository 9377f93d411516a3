"""AnnData's nullable columns, which are an array of values and a mask of the nulls."""

from collections.abc import Iterator

import numpy as np

from daskelm.engine.sources import StoredSource
from daskelm.errors import DamagedFileError

_BLOCK_ROWS = 2**20
_LARGEST_EXACT = 2**53  # of the integers that float64 holds without gaps


def with_nulls(values: StoredSource, mask: StoredSource) -> StoredSource:
    """Return the column as a source. It keeps the dtype of its values if it has no nulls.

    Otherwise integers become floats with NaN, as pandas converts them. Booleans, text, and
    integers that a float would round become objects with None.
    """
    if mask.shape != values.shape:
        raise DamagedFileError(
            f"{values.path} has the shape {values.shape}, but its mask has {mask.shape}."
        )
    if not any(block.any() for block in _blocks(mask)):
        return values
    return _Masked(values, mask, np.dtype(float if _fits_floats(values) else object))


class _Masked(StoredSource):
    def __init__(self, values: StoredSource, mask: StoredSource, dtype: np.dtype) -> None:
        super().__init__(values.shape, dtype, values.chunk_rows)
        self.values, self.mask, self.path = values, mask, values.path

    def read(self, start: int, stop: int) -> np.ndarray:
        values = self.values.read(start, stop).astype(self.dtype)
        values[self.mask.read(start, stop).astype(bool)] = None if self.dtype.hasobject else np.nan
        return values


def _fits_floats(values: StoredSource) -> bool:
    if values.dtype.kind not in "iu":
        return False
    return all(
        block.min() >= -_LARGEST_EXACT and block.max() <= _LARGEST_EXACT
        for block in _blocks(values)
    )


def _blocks(source: StoredSource) -> Iterator[np.ndarray]:
    return source.blocks(0, source.shape[0], _BLOCK_ROWS)
