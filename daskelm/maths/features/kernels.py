"""Kernels: the inner products of the features of infinitely wide layers.

Each named one is a function of x·c, ‖x‖² and ‖c‖². So it is made as a hidden layer is: one matrix
product, then one fused loop. With x̃ = sigma · [bias_scale, x]:

    nnk       2/π asin(2 x̃·c̃ / √((1 + 2‖x̃‖²)(1 + 2‖c̃‖²)))    erf units (Williams, 1998)
    arccos    1/π ‖x̃‖ ‖c̃‖ (sin θ + (π - θ) cos θ)             relu units (Cho and Saul, 2009)
    gaussian  exp(-sigma² ‖x - c‖² / 2)                       radial units
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from daskelm.errors import InputError
from daskelm.maths.features.activations import Polynomial, activate, horner
from daskelm.maths.features.coefficients import ASIN
from daskelm.maths.features.layer import MAX_SQUARABLE, LayerShape
from daskelm.maths.features.random_layer import RandomLayer
from daskelm.maths.features.scaling import Scaler
from daskelm.maths.jit import kernel as compiled
from daskelm.storage.stored_names import stored_as

NAMED_KERNELS = ("nnk", "gaussian", "arccos")

_UNITS_AT_ONCE = 2048  # of a finite kernel, whose features are held together


class Kernel(ABC):
    """A kernel k(x, c), computed in two steps as a layer is: `project`, and then `finish`."""

    @abstractmethod
    def project(self, inputs: np.ndarray, centres: np.ndarray, out: np.ndarray) -> None:
        """Write the part that no sigma changes into the first columns of `out`."""

    def finish(self, inputs: np.ndarray, centre_squares: np.ndarray, out: np.ndarray) -> None:  # noqa: B027
        """Turn what `project` wrote into the kernel's values, in place.

        `centre_squares` is ‖c‖² for each centre. By default the values are complete already.
        """

    def diagonal(self, inputs: np.ndarray) -> np.ndarray:
        """Return k(x, x) for each row."""
        blocks = np.array_split(inputs, len(inputs) // 64 + 1)
        return np.concatenate([self(block, block).diagonal() for block in blocks])

    def __call__(self, inputs: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """Return k(x, c) for each row and centre, in float64."""
        out = np.empty((len(inputs), len(centres)))
        self.project(inputs, centres, out)
        self.finish(inputs, squared_norms(centres), out)
        return out


@stored_as("Named", "name sigma bias_scale")
@dataclass(frozen=True)
class NamedKernel(Kernel):
    """One of the kernels in this module's table, by its name."""

    name: str
    sigma: float
    bias_scale: float

    def is_consistent(self) -> bool:
        """Return whether the name and the scales of a kernel from a file are valid."""
        has_valid_scales = 0 < self.sigma < MAX_SQUARABLE and 0 <= self.bias_scale < MAX_SQUARABLE
        return self.name in NAMED_KERNELS and has_valid_scales

    def project(self, inputs: np.ndarray, centres: np.ndarray, out: np.ndarray) -> None:
        np.matmul(inputs, centres.T, out=out[:, : len(centres)])

    def finish(self, inputs: np.ndarray, centre_squares: np.ndarray, out: np.ndarray) -> None:
        dtype = out.dtype
        input_squares = squared_norms(inputs)
        if self.name == "gaussian":
            out[:, : len(centre_squares)] -= (input_squares / 2).astype(dtype)[:, None]
            bias = (-(self.sigma**2) / 2 * centre_squares).astype(dtype)
            activate(
                "rbf",
                out,
                gain=self.sigma**2,
                bias=bias,
                shift=np.zeros_like(bias),
                root_weight=np.ones(len(input_squares), dtype),
            )
            return
        row_lengths = self._lengths(input_squares)
        centre_lengths = self._lengths(centre_squares)
        inverses = (1 / row_lengths).astype(dtype), (1 / centre_lengths).astype(dtype)
        # One float64 constant would make a whole float32 loop run in float64.
        constants = tuple(np.array([self.bias_scale**2, 0.5, 1], dtype))
        asin_polynomial = tuple(np.array(ASIN[dtype.name], dtype) * dtype.type(2 / np.pi))
        if self.name == "nnk":
            _nnk(out, *inverses, constants, asin_polynomial)
        else:
            scaled_lengths = (
                (self.sigma * row_lengths).astype(dtype),
                (self.sigma * centre_lengths).astype(dtype),
            )
            _arccos(
                out, *inverses, *scaled_lengths, constants, asin_polynomial, dtype.type(1 / np.pi)
            )

    def _lengths(self, squared_norms: np.ndarray) -> np.ndarray:
        """Return the lengths that x̃·c̃ is divided by, less the factor sigma, which may overflow."""
        damping = 0.5 / self.sigma / self.sigma if self.name == "nnk" else 0
        return np.sqrt(np.maximum(squared_norms + self.bias_scale**2 + damping, 1e-30))


@stored_as("Finite", "layer")
@dataclass(frozen=True)
class FiniteKernel(Kernel):
    """The ELM kernel, h(x)·h(c) / n_hidden."""

    layer: RandomLayer

    @classmethod
    def draw(
        cls, n_inputs: int, n_hidden: int, *, sigma: float, bias_scale: float, seed: int
    ) -> Self:
        """Return the kernel of this many random erf units, on inputs that are not scaled."""
        layer = RandomLayer.draw(
            LayerShape(n_inputs, n_hidden),
            Scaler.identity(n_inputs),
            activation="erf",
            distribution="normal",
            sigma=sigma,
            bias_scale=bias_scale,
            seed=seed,
        )
        return cls(layer)

    def project(self, inputs: np.ndarray, centres: np.ndarray, out: np.ndarray) -> None:
        total = out[:, : len(centres)]
        total[:] = 0
        for part in self.layer.parts(_UNITS_AT_ONCE):
            H = part.features(inputs, float)
            if centres is inputs:
                total += H @ H.T
            else:
                total += H @ part.features(centres, float).T
        total /= self.layer.shape.width


@stored_as("Given", "function")
@dataclass(frozen=True)
class FunctionKernel(Kernel):
    """A kernel that is a user's function of two matrices of rows."""

    function: Callable[[np.ndarray, np.ndarray], Any]

    def project(self, inputs: np.ndarray, centres: np.ndarray, out: np.ndarray) -> None:
        if not len(inputs):
            return
        values = np.asarray(self.function(inputs, centres))
        shape = (len(inputs), len(centres))
        if values.shape != shape:
            raise InputError(
                f"The kernel function was given {shape[0]:,} and {shape[1]:,} rows, so it must "
                f"return an array of shape {shape}, but it returned shape {values.shape}."
            )
        if not np.isfinite(values).all():
            raise InputError("The kernel function returned NaN or inf.")
        out[:, : len(centres)] = values


@stored_as("Precomputed")
@dataclass(frozen=True)
class PrecomputedKernel(Kernel):
    """A kernel whose values the user gives as X.

    A row holds the kernel's values for all the training rows, and a centre is a column's number.
    """

    def project(self, inputs: np.ndarray, centres: np.ndarray, out: np.ndarray) -> None:
        out[:, : len(centres)] = inputs.take(centres[:, 0], axis=1)


def squared_norms(rows: np.ndarray) -> np.ndarray:
    """Return ‖x‖² for each row, in float64."""
    return np.einsum("ij,ij->i", rows, rows, dtype=float)


@compiled
def _asin(z: float, half: float, one: float, p: Polynomial) -> float:
    """Return 2/π asin(z), with z clipped to ±1.

    Past 1/2, asin(z) = π/2 - 2 asin(√((1 - z) / 2)).
    """
    magnitude = min(abs(z), one)
    is_past_half = magnitude > half
    square = half - half * magnitude if is_past_half else magnitude * magnitude
    value = (np.sqrt(square) if is_past_half else magnitude) * horner(p, square)
    return np.copysign(one - value - value if is_past_half else value, z)


@compiled
def _nnk(
    buffer: np.ndarray,
    inverse_row_lengths: np.ndarray,
    inverse_column_lengths: np.ndarray,
    constants: tuple[float, float, float],
    p: Polynomial,
) -> None:
    """Turn the products x·c in `buffer` into the "nnk" kernel, in place."""
    offset, half, one = constants
    for i in range(len(buffer)):
        row, factor = buffer[i], inverse_row_lengths[i]
        for j in range(len(inverse_column_lengths)):
            row[j] = _asin((row[j] + offset) * (factor * inverse_column_lengths[j]), half, one, p)


@compiled
def _arccos(
    buffer: np.ndarray,
    inverse_row_lengths: np.ndarray,
    inverse_column_lengths: np.ndarray,
    row_lengths: np.ndarray,
    column_lengths: np.ndarray,
    constants: tuple[float, float, float],
    p: Polynomial,
    over_pi: float,
) -> None:
    """Turn the products x·c in `buffer` into the "arccos" kernel, in place."""
    offset, half, one = constants
    for i in range(len(buffer)):
        row, factor, length = buffer[i], inverse_row_lengths[i], row_lengths[i]
        for j in range(len(inverse_column_lengths)):
            cosine = min(max((row[j] + offset) * (factor * inverse_column_lengths[j]), -one), one)
            sine = np.sqrt(one - cosine * cosine)
            turn = one + _asin(cosine, half, one, p)
            row[j] = (length * column_lengths[j]) * (over_pi * sine + half * turn * cosine)
