"""Reads AnnData's nullable columns, which are an array of values and a mask of the nulls."""

from collections.abc import Iterator

import numpy as np

from daskelm.engine.sources import StoredSource
from daskelm.errors import DamagedFileError

_BLOCK_ROWS = 2**20  # how many rows are read at a time while a column's dtype is chosen
_MAX_EXACT_INTEGER = 2**53  # float64 holds every integer up to this one


def with_nulls(values: StoredSource, mask: StoredSource) -> StoredSource:
    """Return the column as a source. It keeps the dtype of its values if it has no nulls.

    Otherwise integers become floats with NaN, as pandas converts them. Booleans, text, and
    integers that a float would round become objects with None.
    """
    if mask.shape != values.shape:
        raise DamagedFileError(
            f"{values.path} has the shape {values.shape}, but its mask has {mask.shape}."
        )
    if not any(block.any() for block in _read_blocks(mask)):
        return values
    dtype = np.dtype(float if _has_float_safe_integers(values) else object)
    return _MaskedRows(values, mask, dtype)


class _MaskedRows(StoredSource):
    """A source that reads values as `dtype`, with NaN or None wherever the mask is set."""

    def __init__(self, values: StoredSource, mask: StoredSource, dtype: np.dtype) -> None:
        super().__init__(values.shape, dtype, values.chunk_rows)
        self.values = values
        self.mask = mask
        self.path = values.path

    def read(self, start: int, stop: int) -> np.ndarray:
        values = self.values.read(start, stop).astype(self.dtype)
        values[self.mask.read(start, stop).astype(bool)] = None if self.dtype.hasobject else np.nan
        return values


def _has_float_safe_integers(values: StoredSource) -> bool:
    """Return whether the values are integers that float64 holds exactly. This reads them."""
    if values.dtype.kind not in "iu":
        return False
    return all(
        block.min() >= -_MAX_EXACT_INTEGER and block.max() <= _MAX_EXACT_INTEGER
        for block in _read_blocks(values)
    )


def _read_blocks(source: StoredSource) -> Iterator[np.ndarray]:
    return source.blocks(0, source.shape[0], _BLOCK_ROWS)
