"""The values of a growing layer's units on its sample, and the sums that are made of them.

A value lies between 0 and 1, and is stored in one byte. That takes a quarter of the memory of
float32, and is exact enough to choose units by. The output layer is solved later, on exact values.
"""

from collections.abc import Iterator

import numpy as np

from daskelm.maths.features.gates import Gates, write_gate
from daskelm.maths.growth.sample import GrowthSample
from daskelm.maths.jit import kernel, summing_kernel

ONE = 255  # the byte that stands for 1
STRIP_ROWS = 1024  # of the sample, whose values are turned into floats at a time


class StoredUnits:
    """The units so far, of which unit 0 is the constant 1, and after them a round's candidates."""

    def __init__(self, sample: GrowthSample, capacity: int) -> None:
        self._sample = sample
        self._root_weight = np.sqrt(sample.weight)
        self._strip = np.empty(capacity * min(STRIP_ROWS, sample.n_rows), np.float32)
        self.bytes = np.empty((capacity, sample.n_rows), np.uint8)
        self.bytes[0] = ONE
        self.size = 1

    def values(self, units: np.ndarray, rows: slice) -> np.ndarray:
        """Return some units' values on some rows, of shape (units, rows)."""
        return self.bytes[units, rows] * np.float32(1 / ONE)

    def combine(self, coef: np.ndarray, first_row: int = 0) -> np.ndarray:
        """Return coef @ H from this row on, where `coef` has a column for each unit."""
        coef = coef.astype(np.float32)
        n_rows = self._sample.n_rows
        strips = self._strips(self.size, first_row, n_rows, np.ones(n_rows, np.float32))
        scores = np.empty((len(coef), n_rows), np.float32)
        for rows, strip in strips:
            scores[:, rows] = coef @ strip
        return scores[:, first_row:]

    def rough_gains(
        self,
        parents: np.ndarray,
        gates: Gates,
        mixed: np.ndarray,
        residual: np.ndarray,
        penalty: float,
    ) -> np.ndarray:
        """Return what each candidate would take off the squared residual, beside its parent alone.

        It is cheap, since it ignores how much of a candidate the other units already express.
        """
        sample = self._sample
        weighted = residual[:, : sample.n_training] * sample.weight[: sample.n_training]
        arguments = (sample.variables, mixed, sample.weight, weighted, penalty)
        return _rough_gains(self.bytes, parents, gates, *arguments)

    def try_candidates(
        self, parents: np.ndarray, gates: Gates, mixed: np.ndarray, residual: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Store candidates C after the units H, and return [H | C]ᵀC and Cᵀr on the training rows.

        Most of the time of growth goes here.
        """
        size, stop = self.size, self.size + len(parents)
        _store_units(self.bytes, parents, gates, self._sample.variables, mixed, size)
        products = np.zeros((stop, len(parents)))
        cross = np.zeros((len(parents), len(residual)))
        for rows, strip in self._strips(stop, 0, self._sample.n_training, self._root_weight):
            products += strip @ strip[size:].T
            cross += strip[size:] @ (residual[:, rows] * self._root_weight[rows]).T
        return products, cross

    def keep(self, candidates: np.ndarray) -> None:
        """Make these of the stored candidates the next units."""
        self.bytes[self.size : self.size + len(candidates)] = self.bytes[self.size + candidates]
        self.size += len(candidates)

    def _strips(
        self, n_units: int, start: int, stop: int, factors: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield ranges of rows, each with the first units' values times the rows' factors."""
        for first in range(start, stop, STRIP_ROWS):
            rows = slice(first, min(first + STRIP_ROWS, stop))
            strip = self._strip[: n_units * (rows.stop - first)].reshape(n_units, -1)
            _to_floats(self.bytes, first, factors[rows] * np.float32(1 / ONE), strip)
            yield rows, strip


@kernel
def _to_floats(stored: np.ndarray, start: int, factors: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(out)):
        unit, row = stored[j, start : start + len(factors)], out[j]
        for i in range(len(factors)):
            row[i] = np.float32(unit[i]) * factors[i]


@kernel
def _store_units(
    stored: np.ndarray,
    parents: np.ndarray,
    gates: Gates,
    variables: np.ndarray,
    mixed: np.ndarray,
    first_unit: int,
) -> None:
    """Write each parent times its gate into the rows of `stored` from `first_unit` on."""
    gate = np.empty(stored.shape[1], np.float32)
    for j in range(len(parents)):
        write_gate(gates, j, variables, mixed, 0, gate)
        parent, unit = stored[parents[j]], stored[first_unit + j]
        for i in range(len(gate)):
            unit[i] = np.int32(np.float32(parent[i]) * gate[i] + np.float32(0.5))


@summing_kernel
def _rough_gains(
    stored: np.ndarray,
    parents: np.ndarray,
    gates: Gates,
    variables: np.ndarray,
    mixed: np.ndarray,
    weight: np.ndarray,
    weighted_residual: np.ndarray,
    penalty: float,
) -> np.ndarray:
    """Return ‖cᵀr‖² / (‖c‖² - (cᵀp)² / ‖p‖² + penalty), for each candidate c with its parent p."""
    n_targets, n_rows = weighted_residual.shape
    sums = np.zeros((len(parents), 3))
    cross = np.zeros((len(parents), n_targets))
    buffer = np.empty(2 * STRIP_ROWS, np.float32)
    for start in range(0, n_rows, len(buffer)):
        stop = min(start + len(buffer), n_rows)
        values, w = buffer[: stop - start], weight[start:stop]
        for j in range(len(parents)):
            write_gate(gates, j, variables, mixed, start, values)
            parent = stored[parents[j], start:stop]
            cc = cp = pp = np.float32(0)
            for i in range(len(values)):
                p = np.float32(parent[i]) * np.float32(1 / ONE)
                c = values[i] * p
                values[i] = c
                cc += w[i] * c * c
                cp += w[i] * c * p
                pp += w[i] * p * p
            sums[j, 0] += cc
            sums[j, 1] += cp
            sums[j, 2] += pp
            for target in range(n_targets):
                r = weighted_residual[target, start:stop]
                cr = np.float32(0)
                for i in range(len(values)):
                    cr += values[i] * r[i]
                cross[j, target] += cr
    gains = np.zeros(len(parents))
    for j in range(len(parents)):
        novelty = max(sums[j, 0] - sums[j, 1] ** 2 / (sums[j, 2] + penalty), 0.0)
        for target in range(n_targets):
            gains[j] += cross[j, target] ** 2 / (novelty + penalty)
    return gains
