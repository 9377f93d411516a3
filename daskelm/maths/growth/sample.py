"""The rows on which a layer grows, in the form that the growth's loops want."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskelm.maths.features.variables import MAX_LEVELS, VariableCoder
from daskelm.maths.jit import kernel

_MAX_KNOTS = 128
_KNOT_ROWS = 2**14  # from which a number's knots are taken

_WHITENING_ROWS = 2**13
_MAX_WHITENED_NUMBERS = 2048
# This is added to the variances, which are about 1. Slopes from few rows to a number need more.
_MIN_RIDGE = 0.01
_RIDGE_BY_NUMBERS_PER_ROW = 5.0


@dataclass(frozen=True)
class BinnedRows:
    """The variables of a sample, and what all the members need to know of them. It has no y.

    Each variable has some *knots*, which are values that it takes, in ascending order. A row's
    *bin* is its nearest knot. Ramps start and end at knots. A category's bins are its levels.
    """

    variables: np.ndarray  # (n_variables, rows)
    n_numbers: int
    bins: np.ndarray  # (n_variables, rows)
    knots: np.ndarray  # (n_variables, MAX_LEVELS)
    n_knots: np.ndarray  # (n_variables,)
    whitening: np.ndarray | None  # the inverse of the numbers' covariance, unless they are many

    @classmethod
    def of(cls, coder: VariableCoder, compact: np.ndarray) -> "BinnedRows":
        """Code and bin compact rows, which are in random order."""
        variables = coder.apply(compact)
        n_numbers = coder.n_numbers
        knots = np.zeros((len(variables), MAX_LEVELS), np.float32)
        n_knots = np.r_[np.ones(n_numbers, np.int64), coder.compactor.n_levels]
        bins = np.empty(variables.shape, np.uint8)
        for j in range(n_numbers):
            values = _choose_knots(variables[j])
            n_knots[j] = len(values)
            knots[j, : len(values)] = values
            _find_nearest(values, variables[j], bins[j])
        bins[n_numbers:] = variables[n_numbers:]
        whitening = _invert_covariance(variables[:n_numbers])
        return BinnedRows(variables, n_numbers, bins, knots, n_knots, whitening)

    @staticmethod
    def bytes_needed(n_rows: int, n_variables: int) -> int:
        """Return the most memory that `of` takes."""
        n_whitened = min(n_variables, _MAX_WHITENED_NUMBERS)  # the rest may be constant
        whitening_bytes = 8 * n_whitened * (min(n_rows, _WHITENING_ROWS) + 4 * n_whitened)
        return (5 * n_rows + 4 * MAX_LEVELS) * n_variables + whitening_bytes


@dataclass(frozen=True)
class GrowthSample(BinnedRows):
    """The rows of one member: first those that it grows on, and then some that are held out."""

    Y: np.ndarray  # (targets, rows), centred
    weight: np.ndarray  # (rows,), whose mean over the training rows is 1
    n_training: int

    @classmethod
    def of_rows(
        cls,
        binned: BinnedRows,
        Y: np.ndarray,
        rows: np.ndarray,
        weight: np.ndarray,
        n_training: int,
    ) -> Self:
        """Take these rows, with these weights, of a sample whose Y has shape (rows, targets)."""
        taken = replace(
            binned,
            variables=binned.variables.take(rows, axis=1),
            bins=binned.bins.take(rows, axis=1),
        )
        return cls(**vars(taken), **_normalise(Y[rows], weight, n_training), n_training=n_training)

    def with_targets(self, Y: np.ndarray, weight: np.ndarray) -> Self:
        """Return the same rows with other weights, and another Y of shape (rows, targets)."""
        return replace(self, **_normalise(Y, weight, self.n_training))

    @property
    def n_rows(self) -> int:
        return len(self.weight)

    def held_out_error(self, residual: np.ndarray) -> float:
        """Return the weighted sum of the squares of a residual's held-out rows."""
        held = slice(self.n_training, None)
        return float(np.sum(np.square(residual[:, held], dtype=float) @ self.weight[held]))


def _normalise(Y: np.ndarray, weight: np.ndarray, n_training: int) -> dict[str, Any]:
    """Return Y and the weights in the form that a `GrowthSample` has them."""
    weight = weight / weight[:n_training].mean()
    Y = Y - weight[:n_training] @ Y[:n_training] / n_training
    return {"Y": np.ascontiguousarray(Y.T, np.float32), "weight": weight.astype(np.float32)}


def _choose_knots(values: np.ndarray) -> np.ndarray:
    """Return a number's distinct values or, if they are many, some that are evenly spread.

    They are spread mostly by the rows' ranks. The ranks of the distinct values count too, which
    keeps rare values apart beside a common one, such as 0.
    """
    distinct, counts = np.unique(
        np.r_[values[:_KNOT_ROWS], values.min(), values.max()], return_counts=True
    )
    if len(distinct) <= _MAX_KNOTS:
        return distinct
    by_rows = (np.cumsum(counts) - counts / 2) / counts.sum()
    ranks = 0.75 * by_rows + 0.25 * np.linspace(0, 1, len(distinct))
    chosen = np.searchsorted(ranks, np.linspace(ranks[0], ranks[-1], _MAX_KNOTS))
    return distinct[np.unique(chosen)]


def _invert_covariance(numbers: np.ndarray) -> np.ndarray | None:
    """Return the inverse of the covariance of the numbers, or None if that would take too long."""
    if len(numbers) > _MAX_WHITENED_NUMBERS:
        return None
    centred = numbers[:, :_WHITENING_ROWS].astype(float)
    centred -= centred.mean(axis=1, keepdims=True)
    covariance = centred @ centred.T / centred.shape[1]
    ridge = _MIN_RIDGE + _RIDGE_BY_NUMBERS_PER_ROW * len(numbers) / numbers.shape[1]
    return np.linalg.inv(covariance + ridge * np.eye(len(numbers))).astype(np.float32)


@kernel
def _find_nearest(knots: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Write the position of each value's nearest knot, by a binary search with no branch."""
    edges = np.full(_MAX_KNOTS, np.inf, np.float32)
    for j in range(len(knots) - 1):
        edges[j] = (knots[j] + knots[j + 1]) / 2
    for i in range(len(values)):
        position, step = 0, _MAX_KNOTS // 2
        while step:
            position += step * (values[i] > edges[position + step - 1])
            step //= 2
        out[i] = position
