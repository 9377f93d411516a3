"""A hidden layer whose units were grown from the data, each as an earlier unit times a gate."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskelm.maths.features.gates import Gates, write_gate
from daskelm.maths.features.layer import MAX_SQUARABLE, Layer, LayerShape
from daskelm.maths.features.scaling import Scaler
from daskelm.maths.features.variables import VariableCoder, are_indices
from daskelm.maths.jit import kernel
from daskelm.storage.stored_names import stored_as

_SHIFT_STEPS = 8
_MIXED_ROWS = 1056  # of a batch, whose mixes are computed in one matrix product
_STRIP_ROWS = 528  # whose units stay in the cache; with a power of 2 they would evict each other


@stored_as("GrownLayer", "sigma scaler coder parents gates")
@dataclass(frozen=True, eq=False)
class GrownLayer(Layer):
    """One member of a grown layer: H_j = sigma · u_j, with u_j = u_parent(j) · gate_j and u_0 = 1.

    A parent comes before its children, so the first units of a layer are a layer too.
    """

    sigma: float  # the height of the units
    scaler: Scaler  # is only kept for `scaler_`, since the coder has scales of its own
    coder: VariableCoder
    parents: np.ndarray  # for each unit: 0 for the constant, and j for the jth unit
    gates: Gates

    @property
    def shape(self) -> LayerShape:
        return LayerShape(self.coder.compactor.n_inputs, len(self.parents))

    @property
    def n_projected(self) -> int:
        return 0

    @property
    def unit_height(self) -> float:
        return self.sigma

    def project(self, X: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Return the rows' variables, which all the members share. Nothing is written."""
        return self.coder.apply(self.coder.compactor.apply(X)).T

    def activate(self, inputs: np.ndarray, out: np.ndarray) -> None:
        self.write_columns(inputs, out, first_column=0)

    def activate_centred(
        self, inputs: np.ndarray, out: np.ndarray, shift: np.ndarray, root_weight: np.ndarray
    ) -> None:
        self._write(inputs, out, 0, shift, root_weight)

    def write_columns(self, inputs: np.ndarray, out: np.ndarray, first_column: int) -> None:
        """Write H into the columns of `out` from this one on."""
        shift = np.zeros(len(self.parents), out.dtype)
        self._write(inputs, out, first_column, shift, np.ones(len(out), out.dtype))

    def round_shift(self, mean: np.ndarray) -> np.ndarray:
        """Return the mean in few bits, so that the many values of 0 and sigma multiply exactly.

        Otherwise all their roundings would fall the same way, and add up.
        """
        step = self.sigma / _SHIFT_STEPS
        return np.rint(mean / step) * step

    def needed_units(self, is_used: np.ndarray) -> np.ndarray:
        is_needed = np.r_[True, is_used]
        for unit in reversed(range(len(self.parents))):
            is_needed[self.parents[unit]] |= is_needed[unit + 1]
        return is_needed[1:]

    def take(self, units: np.ndarray) -> Self:
        """Return a layer of these units, which are in order and include all their parents."""
        parents = np.searchsorted(np.r_[0, units + 1], self.parents[units])
        return replace(self, parents=parents, gates=self.gates.pick(units).trimmed())

    def has_units_of(self, other: Self) -> bool:
        arrays, other_arrays = (self.parents, *self.gates), (other.parents, *other.gates)
        has_same_gates = all(map(np.array_equal, arrays, other_arrays))
        return has_same_gates and (self.sigma, self.coder) == (other.sigma, other.coder)

    def is_consistent(self) -> bool:
        return (
            0 < self.sigma < MAX_SQUARABLE
            and self.scaler.is_consistent()
            and len(self.scaler.center) == self.coder.compactor.n_inputs
            and self.coder.is_consistent()
            and self.gates.is_consistent(self.coder)
            and self.parents.shape == self.gates.variable.shape
            and are_indices(self.parents, 0, np.arange(1, len(self.parents) + 1))
        )

    def _write(
        self,
        inputs: np.ndarray,
        out: np.ndarray,
        first_column: int,
        shift: np.ndarray,
        root_weight: np.ndarray,
    ) -> None:
        """Write (H - shift) * root_weight[:, None] into `out`, from this column on."""
        mixes = self.gates.mixes.astype(out.dtype, copy=False)
        sigma = out.dtype.type(self.sigma)
        units = np.empty((1 + len(self.parents), _STRIP_ROWS), out.dtype)
        for first in range(0, len(inputs), _MIXED_ROWS):
            rows = slice(first, first + _MIXED_ROWS)
            variables = np.ascontiguousarray(inputs[rows].T, out.dtype)
            mixed = mixes @ variables[: mixes.shape[1]]
            output = (out[rows], first_column, sigma, shift, root_weight[rows])
            _write_units(self.parents, self.gates, variables, mixed, units, output)


@kernel
def _write_units(
    parents: np.ndarray,
    gates: Gates,
    variables: np.ndarray,
    mixed: np.ndarray,
    units: np.ndarray,
    output: tuple[np.ndarray, int, float, np.ndarray, np.ndarray],
) -> None:
    """Compute the units on one strip of rows at a time, and turn each strip into rows of `out`."""
    out, first_column, sigma, shift, root_weight = output
    units[0] = 1
    for start in range(0, len(out), _STRIP_ROWS):
        count = min(_STRIP_ROWS, len(out) - start)
        for j in range(len(parents)):
            unit, parent = units[1 + j, :count], units[parents[j]]
            write_gate(gates, j, variables, mixed, start, unit)
            for i in range(count):
                unit[i] *= parent[i]
        for i in range(count):
            row, root = out[start + i, first_column:], root_weight[start + i]
            for j in range(len(parents)):
                row[j] = (sigma * units[1 + j, i] - shift[j]) * root
