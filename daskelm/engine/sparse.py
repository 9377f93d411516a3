"""Sparse rows in batches: when they stay sparse, and the type that they then have."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from daskelm.errors import InputError

# Rows that are narrower or fuller than this are quicker as dense batches.
_MIN_COLUMNS = 128
_MAX_DENSITY = 0.25


class SparseBatch(scipy.sparse.csr_array):
    """A CSR matrix without repeated entries. Like an array, it has a length."""

    @classmethod
    def of(cls, matrix: Any) -> "SparseBatch":
        """Return a CSR matrix as a batch. Repeated entries are summed, in a copy."""
        batch = cls(matrix)
        if not batch.has_canonical_format:
            batch = batch.copy()
            batch.sum_duplicates()
        return batch

    def __len__(self) -> int:
        return self.shape[0]


def entries_per_row(n_entries: int, shape: tuple[int, ...]) -> int | None:
    """Return the mean entries in a row, rounded up, or None if dense batches would be quicker."""
    if len(shape) != 2 or shape[1] < _MIN_COLUMNS:
        return None
    mean = max(-(-n_entries // max(shape[0], 1)), 1)
    return mean if mean <= _MAX_DENSITY * shape[1] else None


def entries_of(array: Any) -> int | None:
    """Return `entries_per_row` for an array in memory, which is None unless it is sparse."""
    return entries_per_row(array.nnz, array.shape) if hasattr(array, "nnz") else None


def as_batch(rows: Any, is_sparse: bool) -> Any:
    """Return some rows as a `SparseBatch`, or as a plain NumPy array."""
    return SparseBatch.of(rows) if is_sparse else to_dense(rows)


def join(parts: Sequence[Any], axis: int = 0) -> Any:
    """Concatenate arrays, or sparse batches."""
    if not isinstance(parts[0], SparseBatch):
        return np.concatenate(parts, axis=axis)
    stack = scipy.sparse.hstack if axis else scipy.sparse.vstack
    matrices = [scipy.sparse.csr_array(part) for part in parts]  # a length would mislead `stack`
    return SparseBatch(stack(matrices, format="csr"))


def as_sliceable(array: Any) -> Any:
    """Return a sparse matrix as CSR, whose rows can be sliced, and any other array as it is.

    SciPy does not check the indices of a compressed matrix, and nor do the loops that follow them.
    """
    if not hasattr(array, "tocsr"):
        return array
    if getattr(array, "format", None) in ("csr", "csc"):
        n_positions = array.shape[-1 if array.format == "csr" else 0]
        if fault := find_fault(array.indptr, array.indices[: array.nnz], n_positions):
            raise InputError(f"The sparse matrix of shape {array.shape} is not valid: {fault}.")
    return array.tocsr()


def find_fault(indptr: np.ndarray, indices: np.ndarray, n_positions: float) -> str | None:
    """Say what is wrong with the arrays of a compressed matrix, or return None if nothing is."""
    if (indptr[1:] < indptr[:-1]).any():
        return "its indptr is not in order"
    for index in (indices.min(initial=0), indices.max(initial=0)):
        if len(indices) and not 0 <= index < n_positions:
            return f"it has the index {index:,}, and indices count from 0"
    return None


def sparse_bytes(array: Any) -> int:
    """Return the memory of a sparse matrix's values and their indices, or 0 for a dense array."""
    return getattr(array, "nnz", 0) * (array.dtype.itemsize + 8)


def to_dense(array: Any) -> np.ndarray:
    """Return a plain NumPy array, in which a masked cell has become a missing value."""
    if hasattr(array, "todense"):
        return np.asarray(array.todense())
    if np.ma.is_masked(array):
        return array.astype(float if array.dtype.kind in "biuf" else object).filled(np.nan)
    return np.asarray(array)
