"""Holds some inputs within the range that they had in training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from daskelm.maths.features.layer import have_shapes
from daskelm.maths.features.scaling import ColumnStats, as_floats
from daskelm.maths.features.variables import are_indices
from daskelm.storage.stored_names import stored_as


@stored_as("InputLimits", "inputs low high")
@dataclass(frozen=True)
class InputLimits:
    """The least and the greatest value that some inputs may take.

    They are for a date's days. Every new row lies beyond the training dates, where a random layer
    has nothing to go by, so the trend stays at its last value. The date's cycles go on.
    """

    inputs: np.ndarray  # their positions
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, inputs: Sequence[int] | np.ndarray, columns: ColumnStats) -> Self:
        """Return the ranges that these inputs have in some rows."""
        positions = np.array(inputs, np.int64)
        return cls(positions, columns.low[positions], columns.high[positions])

    @classmethod
    def of_rows(cls, inputs: np.ndarray, X: np.ndarray) -> Self:
        """Return the ranges that these inputs have in a batch."""
        columns = ColumnStats.of(X[:, inputs])
        return cls(inputs, columns.low, columns.high)

    def merge(self, other: Self) -> Self:
        """Return the ranges of the same inputs in both sets of rows."""
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return type(self)(self.inputs, low, high)

    def apply(self, X: Any) -> Any:
        """Return the rows, or a copy that is within the limits. Missing values stay missing."""
        X = as_floats(X)
        values = X[:, self.inputs]
        is_outside = np.isfinite(values) & ((values < self.low) | (values > self.high))
        is_outside &= self.low <= self.high  # An input that was always missing has no range.
        if not is_outside.any():
            return X
        X = X.copy()
        X[:, self.inputs] = np.where(is_outside, values.clip(self.low, self.high), values)
        return X

    def is_consistent(self, n_inputs: int) -> bool:
        """Return whether the arrays, which may come from a file, suit so many inputs."""
        shape = self.inputs.shape
        return are_indices(self.inputs, 0, n_inputs) and have_shapes(
            (self.low, shape), (self.high, shape)
        )
