"""The product XW of sparse rows, at the cost of their entries.

Centring would fill a sparse row. So the scaled row is split in two,

    (x - center) / scale = s + background

where `background` is the scaled row of zeros, and s is as sparse as x. The product of the
background with W is the same for all rows, and is computed once.

The two parts would cancel in a column whose values lie far from 0, such as a time stamp. Nearly
every row has an entry in such a column, so s holds its whole scaled value, and the background none.
"""

from typing import Any

import numpy as np

from daskelm.maths.features.scaling import MAX_INPUT, Scaler, csr_arrays
from daskelm.maths.jit import kernel

_MAX_BACKGROUND = 4.0  # in magnitude, beyond which a column counts as far from 0
_BLOCK_BYTES = 2**22  # of the weights that stay in the cache while many rows use them


class SparseProjection:
    """Scales the rows of CSR matrices, and multiplies them by the weights of some units."""

    def __init__(self, scaler: Scaler, weights: np.ndarray) -> None:
        """`weights` has a row for each unit. It is copied unless it is in Fortran order."""
        self._scaler = scaler
        self._by_input = np.ascontiguousarray(weights.T)
        self._factor = 1 / scaler.scale
        self._scaled_zero = -scaler.center * self._factor
        is_far = np.abs(self._scaled_zero) > _MAX_BACKGROUND
        self._far_columns = np.flatnonzero(is_far)
        self._background = np.where(is_far, 0, self._scaled_zero)
        self._background_square = self._background @ self._background

        columns = np.flatnonzero(self._background)
        one_row = np.array([0, len(columns)]), columns, self._background[columns]
        offset = np.zeros((1, len(weights)))
        _multiply(*one_row, self._by_input, np.zeros(len(weights)), offset)
        self._offset = offset[0]

    def write(self, X: Any, out: np.ndarray, *, less_half_square: bool) -> None:
        """Write XW into the first columns of `out`, or with `less_half_square` XW - ‖x‖² / 2."""
        indptr, indices, values = self._scale(X)
        dtype = out.dtype
        offset = self._offset.astype(dtype)
        _multiply(indptr, indices, values.astype(dtype, copy=False), self._by_input, offset, out)
        if less_half_square:
            terms = values * (values + 2 * self._background[indices])
            rows = np.repeat(np.arange(len(out)), np.diff(indptr))
            squares = np.bincount(rows, terms, len(out)) + self._background_square
            out[:, : len(offset)] -= squares[:, None] / 2

    def _scale(self, X: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the three arrays of s. Each row begins with an entry for each far column."""
        scaler = self._scaler
        indptr = X.indptr + len(self._far_columns) * np.arange(len(X.indptr))
        scaled = indptr, np.empty(indptr[-1], np.int64), np.empty(indptr[-1])
        columns = scaler.center, self._factor, scaler.fill, self._scaled_zero
        wild_row = _scale_entries(csr_arrays(X), columns, self._far_columns, scaled)
        if wild_row >= 0:  # the scaler says what is wrong with it
            scaler.apply(X[[wild_row]], np.empty((1, X.shape[1])))
        return scaled


@kernel
def _scale_entries(
    matrix: tuple[np.ndarray, np.ndarray, np.ndarray],
    columns: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    far_columns: np.ndarray,
    scaled: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> int:
    """Fill in the indices and the values of s. Return a row with too large a value, or else -1."""
    indptr, indices, data = matrix
    center, factor, fill, scaled_zero = columns
    starts, scaled_indices, values = scaled
    wild_row = -1
    for i in range(len(indptr) - 1):
        place = starts[i]
        for j in far_columns:
            scaled_indices[place], values[place] = j, scaled_zero[j]
            place += 1
        for k in range(indptr[i], indptr[i + 1]):
            j = indices[k]
            x = data[k] if abs(data[k]) < np.inf else fill[j]
            scaled_indices[place], values[place] = j, x * factor[j]
            if abs(scaled_zero[j]) > _MAX_BACKGROUND:
                values[place] = 0
                values[starts[i] + np.searchsorted(far_columns, j)] = (x - center[j]) * factor[j]
            place += 1
        for k in range(starts[i], place):
            if abs(values[k]) > MAX_INPUT:
                wild_row = i
    return wild_row


@kernel
def _multiply(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    by_input: np.ndarray,
    offset: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write offset + S @ by_input into the first columns of `out`, for a CSR matrix S.

    The time goes to fetching the weights. So all the rows take their entries in one block of
    columns while its weights are in the cache, and then move on. A row's entries are added in
    their order, four at a time, so no result depends on the blocks.
    """
    n_rows, n_columns = len(indptr) - 1, len(by_input)
    n_blocks = min(by_input.nbytes // _BLOCK_BYTES, len(values) // max(4 * n_rows, 1)) + 1
    reached = indptr[:-1].copy()
    for block in range(1, n_blocks + 1):
        stop_column = n_columns * block // n_blocks
        for i in range(n_rows):
            row, k, end = out[i], reached[i], indptr[i + 1]
            if block == 1:
                for j in range(len(offset)):
                    row[j] = offset[j]
            while k + 4 <= end and indices[k + 1] < stop_column:
                a, b = by_input[indices[k]], by_input[indices[k + 1]]
                c, d = by_input[indices[k + 2]], by_input[indices[k + 3]]
                p, q, r, s = values[k], values[k + 1], values[k + 2], values[k + 3]
                for j in range(len(offset)):
                    row[j] += (p * a[j] + q * b[j]) + (r * c[j] + s * d[j])
                k += 4
            reached[i] = k
            for last in range(k, end if block == n_blocks else k):
                a, p = by_input[indices[last]], values[last]
                for j in range(len(offset)):
                    row[j] += p * a[j]
