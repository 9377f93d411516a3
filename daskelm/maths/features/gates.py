"""Gates: functions of a row's variables that go from 0 to 1. A grown unit is a product of some."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskelm.maths.features.layer import have_shapes
from daskelm.maths.features.variables import VariableCoder, are_indices
from daskelm.maths.jit import kernel
from daskelm.storage.stored_names import stored_as

NO_ROW = -1  # in `Gates.mix` and `Gates.table`


@stored_as("Gates", "variable mix table zero slope mixes tables")
class Gates(NamedTuple):
    """Some gates, each the ramp clip(slope · (z - zero), 0, 1) along a direction z of its own.

    A direction is one of three things:

        a number     z is the variable itself
        a mix        z is a weighted sum of the numbers
        a category   z is a score that a table gives to the variable's level
    """

    variable: np.ndarray  # for each gate, as are the next four; 0 for a mix
    mix: np.ndarray  # a row of `mixes`, or NO_ROW
    table: np.ndarray  # a row of `tables`, or NO_ROW
    zero: np.ndarray
    slope: np.ndarray
    mixes: np.ndarray  # (n_mixes, n_numbers)
    tables: np.ndarray  # (n_tables, the most levels of any category)

    @classmethod
    def join(cls, parts: Sequence["Gates"]) -> "Gates":
        """Return the gates of all the parts, in order."""
        joined = cls(*map(np.concatenate, zip(*parts, strict=True)))
        mix = _join_rows([part.mix for part in parts], [len(part.mixes) for part in parts])
        table = _join_rows([part.table for part in parts], [len(part.tables) for part in parts])
        return joined._replace(mix=mix, table=table)

    def pick(self, gates: np.ndarray) -> "Gates":
        """Return only these gates, with all the mixes and tables where they are."""
        per_gate = ("variable", "mix", "table", "zero", "slope")
        return self._replace(**{name: getattr(self, name)[gates] for name in per_gate})

    def trimmed(self) -> "Gates":
        """Return the same gates, without the mixes and the tables that none of them uses."""
        mix, mixes = _keep_used_rows(self.mix, self.mixes)
        table, tables = _keep_used_rows(self.table, self.tables)
        return self._replace(mix=mix, mixes=mixes, table=table, tables=tables)

    def is_consistent(self, coder: VariableCoder) -> bool:
        """Return whether gates from a file read only what this coder's variables have."""
        shape = self.variable.shape
        floats = (self.zero, self.slope, self.mixes, self.tables)
        return (
            self.mix.shape == self.table.shape == shape
            and are_indices(self.variable, 0, coder.n_variables)
            and are_indices(self.mix, NO_ROW, len(self.mixes))
            and are_indices(self.table, NO_ROW, len(self.tables))
            and have_shapes(
                (self.zero, shape),
                (self.slope, shape),
                (self.mixes, (len(self.mixes), coder.n_numbers)),
                (self.tables, (len(self.tables), coder.compactor.n_levels.max(initial=0))),
            )
            and all(array.dtype == np.float32 and np.isfinite(array).all() for array in floats)
            and not np.any((self.mix != NO_ROW) & (self.table != NO_ROW))
            and np.array_equal(self.table != NO_ROW, self.variable >= coder.n_numbers)
        )


@kernel
def write_gate(
    gates: Gates, j: int, variables: np.ndarray, mixed: np.ndarray, start: int, out: np.ndarray
) -> None:
    """Write gate j into `out`, for the rows from `start` on. `mixed` has the mixes' values."""
    zero, slope = gates.zero[j], gates.slope[j]
    low, high = np.float32(0), np.float32(1)
    if gates.mix[j] != NO_ROW:
        z = mixed[gates.mix[j], start : start + len(out)]
    else:
        z = variables[gates.variable[j], start : start + len(out)]
    if gates.table[j] != NO_ROW:
        scores = gates.tables[gates.table[j]]
        for i in range(len(out)):
            out[i] = min(max(slope * (scores[np.uint32(z[i])] - zero), low), high)
    else:
        for i in range(len(out)):
            out[i] = min(max(slope * (z[i] - zero), low), high)


def _join_rows(rows: list[np.ndarray], counts: list[int]) -> np.ndarray:
    """Return indices into several matrices as indices into those matrices stacked."""
    starts = np.cumsum([0, *counts[:-1]])
    pairs = zip(rows, starts, strict=True)
    return np.concatenate([np.where(row == NO_ROW, NO_ROW, row + start) for row, start in pairs])


def _keep_used_rows(rows: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and the matrix, without those of its rows that no index names."""
    used = np.unique(rows[rows != NO_ROW])
    return np.where(rows == NO_ROW, NO_ROW, np.searchsorted(used, rows)), matrix[used]
