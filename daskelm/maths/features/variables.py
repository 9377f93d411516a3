"""The variables on which a grown layer's gates act, and how they are made from rows of X.

It takes two steps. `Compactor` needs no data: it replaces each category's one-hot inputs with the
number of the level, so that a sample of many rows is small. `VariableCoder` is learned from that
sample, and gives a matrix with one variable to a row and these rows in turn:

    numbers   each input that varies, standardised, and then a flag for each that can be missing
    levels    the number of each category's level
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from daskelm.maths.features.layer import have_shapes
from daskelm.maths.features.scaling import as_floats
from daskelm.maths.jit import kernel
from daskelm.storage.stored_names import stored_as

MAX_LEVELS = 256  # of a category, counting the level of a row in which no input is set

_TAIL = 0.01  # the share of the values at each end that has no say in a column's scale
LINEAR_RANGE = 3.0  # standard deviations, beyond which a variable grows logarithmically
_SCALING_ROWS = 2**14  # of a sample, from which the centres and the scales are taken


@stored_as("Compactor", "n_inputs categories")
@dataclass(frozen=True, eq=False)
class Compactor:
    """Turns rows of X into compact rows: the plain inputs, and then each category's level."""

    n_inputs: int
    categories: np.ndarray  # (n_categories, 2): where each one's one-hot inputs start and stop

    @classmethod
    def of(cls, n_inputs: int, one_hot: tuple[tuple[int, int], ...]) -> Self:
        """Return the compactor for inputs of which these ranges are one-hot."""
        ranges = [(start, stop) for start, stop in one_hot if 2 < stop - start < MAX_LEVELS]
        return cls(n_inputs, np.array(ranges, np.int64).reshape(-1, 2))

    @cached_property
    def plain(self) -> np.ndarray:
        """The positions of the inputs that belong to no category."""
        is_plain = np.ones(self.n_inputs, bool)
        for start, stop in self.categories:
            is_plain[start:stop] = False
        return np.flatnonzero(is_plain)

    @property
    def n_levels(self) -> np.ndarray:
        """Each category's number of levels. Level 0 is that of a row in which no input is set."""
        return self.categories[:, 1] - self.categories[:, 0] + 1

    @property
    def n_columns(self) -> int:
        """The length of a compact row."""
        return len(self.plain) + len(self.categories)

    def apply(self, X: np.ndarray) -> np.ndarray:
        """Return the compact rows, with NaN for every value that is not finite."""
        X = as_floats(X)
        compact = np.empty((len(X), self.n_columns), X.dtype)
        _compact(X, self.plain, self.categories, compact)
        return compact

    def is_consistent(self) -> bool:
        """Return whether the ranges, which may come from a file, lie in order within the inputs."""
        if self.categories.dtype != np.int64 or self.categories.shape[1:] != (2,):
            return False
        bounds = np.r_[0, self.categories.ravel(), self.n_inputs]
        return bool(np.all(np.diff(bounds) >= 0) and np.all(self.n_levels <= MAX_LEVELS))


@stored_as("VariableCoder", "compactor columns center scale low high flagged")
@dataclass(frozen=True, eq=False)
class VariableCoder:
    """Turns compact rows into variables.

    A value is first clipped to the range that the sample had, so no input can be wild. Far tails
    are compressed, which keeps their order and stops them from swamping a mix of several columns.
    """

    compactor: Compactor
    columns: np.ndarray  # of the compact rows: the plain inputs that vary
    center: np.ndarray  # for each of those, as are the next three
    scale: np.ndarray
    low: np.ndarray
    high: np.ndarray
    flagged: np.ndarray  # the columns of the compact rows that had missing values

    @classmethod
    def of(cls, compactor: Compactor, sample: np.ndarray) -> Self:
        """Learn the scales from a sample of compact rows, which are in random order."""
        plain = sample[:, : len(compactor.plain)]
        low = np.fmin.reduce(plain, axis=0, initial=np.inf).astype(float)
        high = np.fmax.reduce(plain, axis=0, initial=-np.inf).astype(float)
        columns = np.flatnonzero(low < high)
        moments = np.array([_robust_moments(plain[:, j], low[j], high[j]) for j in columns])
        center, scale = moments.reshape(-1, 2).T.copy()
        is_missing = np.isnan(plain)
        flagged = np.flatnonzero(is_missing.any(axis=0) & ~is_missing.all(axis=0))
        return cls(compactor, columns, center, scale, low[columns], high[columns], flagged)

    @property
    def n_numbers(self) -> int:
        """How many variables are numbers. If no input gives one, there is one that is always 0."""
        return max(len(self.columns) + len(self.flagged), 1)

    @property
    def n_variables(self) -> int:
        return self.n_numbers + len(self.compactor.categories)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, VariableCoder):
            return False
        return all(map(np.array_equal, self._arrays, other._arrays))

    @property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        scales = (self.center, self.scale, self.low, self.high)
        return self.compactor.plain, self.compactor.categories, self.columns, self.flagged, *scales

    def apply(self, compact: np.ndarray) -> np.ndarray:
        """Return the float32 variables of these compact rows, of shape (n_variables, rows)."""
        variables = np.zeros((self.n_variables, len(compact)), np.float32)
        _standardise(compact, self.columns, self.center, self.scale, self.low, self.high, variables)
        flags = variables[len(self.columns) :][: len(self.flagged)]
        flags[:] = np.isnan(compact[:, self.flagged]).T
        variables[self.n_numbers :] = compact[:, len(self.compactor.plain) :].T
        return variables

    def is_consistent(self) -> bool:
        """Return whether the arrays, which may come from a file, fit together."""
        arrays = (self.center, self.scale, self.low, self.high)
        return (
            self.compactor.is_consistent()
            and are_indices(self.columns, 0, len(self.compactor.plain))
            and are_indices(self.flagged, 0, len(self.compactor.plain))
            and have_shapes(*((array, self.columns.shape) for array in arrays))
            and all(np.isfinite(array).all() for array in arrays)
            and bool(np.all(self.scale > 0))
        )


def are_indices(values: np.ndarray, start: int, stop: int | np.ndarray) -> bool:
    """Return whether an array is a vector of 64-bit integers from `start` to before `stop`."""
    if values.dtype != np.int64 or values.ndim != 1:
        return False
    return bool(np.all((start <= values) & (values < stop)))


def _robust_moments(values: np.ndarray, low: float, high: float) -> tuple[float, float]:
    """Return the mean and the standard deviation of a column, with its tails clipped."""
    values = values[:_SCALING_ROWS]
    values = np.sort(values[~np.isnan(values)]).astype(float)
    if not len(values):
        return low, high - low
    n_tail = int(_TAIL * len(values))
    clipped = values.clip(values[n_tail], values[-1 - n_tail])
    if clipped[0] == clipped[-1]:  # all but a few rows have one value
        return clipped[0], high - low
    return clipped.mean(), clipped.std() or high - low


@kernel
def _compact(X: np.ndarray, plain: np.ndarray, categories: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(X)):
        row = X[i]
        for j in range(len(plain)):
            value = row[plain[j]]
            out[i, j] = value if abs(value) < np.inf else np.nan
        for c in range(len(categories)):
            one_hot = row[categories[c, 0] : categories[c, 1]]
            level = 0
            for j in range(len(one_hot)):
                level = max(level, j + 1 if one_hot[j] > 0.5 else 0)
            out[i, len(plain) + c] = level


@kernel
def _standardise(
    compact: np.ndarray,
    columns: np.ndarray,
    center: np.ndarray,
    scale: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the columns' variables into the first rows of `out`. A missing value gives 0."""
    for start in range(0, len(compact), 64):  # rows that stay in the cache for all the columns
        for j in range(len(columns)):
            for i in range(start, min(start + 64, len(compact))):
                value = compact[i, columns[j]]
                z = (min(max(value, low[j]), high[j]) - center[j]) / scale[j]
                if abs(z) > LINEAR_RANGE:
                    z = np.copysign(LINEAR_RANGE + np.log1p(abs(z) - LINEAR_RANGE), z)
                out[j, i] = 0.0 if np.isnan(value) else z
