"""The activation functions, as fused loops.

Each kernel turns the first h columns of `buffer` in place from the projection XW into

    (f(gain * XW + bias) - shift) * root_weight[row]

so that a row is fetched from memory once between the two matrix products. The C library's
functions cannot be vectorised and would cost as much as HᵀH does, so f is a polynomial or a ratio
of two: within 1e-6 of the exact function in float32, and 1e-13 in float64.

Small jobs are in float64, so in that precision each kernel has a form in NumPy too.
"""

from functools import cache, partial
from typing import Any

import numpy as np

from daskelm.maths.features.coefficients import COS, ERF, EXP, TANH
from daskelm.maths.jit import Function, inlined, kernel, row_strips, twin_of

ACTIVATIONS = ("erf", "tanh", "sigmoid", "relu", "cos", "rbf")

Array = np.ndarray
Polynomial = tuple[float, ...]


def activate(
    name: str, buffer: Array, gain: float, bias: Array, shift: Array, root_weight: Array
) -> None:
    """Apply an activation to the first `len(bias)` columns. All arrays have the buffer's dtype."""
    function, constants = _choose_kernel(name, buffer.dtype)
    function(buffer, buffer.dtype.type(gain), bias, shift, root_weight, *constants)


@cache
def _choose_kernel(name: str, dtype: np.dtype) -> tuple[Function, tuple[Any, ...]]:
    """Return an activation's kernel, and the constants that it takes in this dtype."""
    loop, formula, constants = _choose_loop(name, dtype)
    if dtype == np.float32:
        return kernel(loop), constants
    return twin_of(partial(_activate_in_numpy, formula), works_in_strips=True)(loop), constants


def _choose_loop(name: str, dtype: np.dtype) -> tuple[Function, Function, tuple[Any, ...]]:
    """Return an activation's loop, its formula for arrays, and the constants that both take."""
    if name == "relu":
        return _relu, np.maximum, (dtype.type(0),)
    if name == "cos":
        return _cos, _cos_of_array, (COS[dtype.name],)
    if name == "rbf":
        return _exp, _exp_of_array, (EXP[dtype.name],)

    limit, p, q = (ERF if name == "erf" else TANH)[dtype.name]
    numerator = np.array(p)
    denominator = np.array(q)
    low = -1.0
    if name == "sigmoid":  # 1/2 + tanh(z/2) / 2
        numerator = numerator / 4.0 ** np.arange(len(p), 0, -1)
        denominator = denominator / 4.0 ** np.arange(len(q) - 1, -1, -1)
        limit = 2 * limit
        low = 0.0
    # One float64 constant would make a whole float32 loop run in float64.
    constants = ([limit, low, (low + 1) / 2, 1], numerator, denominator)
    return _sigmoidal, _sigmoidal_of_array, tuple(tuple(np.asarray(c, dtype)) for c in constants)


def _activate_in_numpy(
    formula: Function,
    buffer: Array,
    gain: float,
    bias: Array,
    shift: Array,
    root_weight: Array,
    *constants: Any,
) -> None:
    values = buffer[:, : len(bias)]
    for rows in row_strips(values):
        activated = formula(gain * values[rows] + bias, *constants)
        values[rows] = (activated - shift[: len(bias)]) * root_weight[rows, None]


@inlined
def horner(polynomial: Polynomial, u: Any) -> Any:
    """Evaluate a polynomial at u by Horner's rule. The highest power comes first."""
    value = polynomial[0]
    for k in range(1, len(polynomial)):
        value = value * u + polynomial[k]
    return value


def _sigmoidal_of_array(
    z: Array, bounds: Polynomial, numerator: Polynomial, denominator: Polynomial
) -> Array:
    limit, low, middle, high = bounds
    z = z.clip(-limit, limit)
    square = z * z
    return (middle + z * horner(numerator, square) / horner(denominator, square)).clip(low, high)


def _sigmoidal(
    buffer: Array,
    gain: float,
    bias: Array,
    shift: Array,
    root_weight: Array,
    bounds: tuple[float, float, float, float],
    numerator: Polynomial,
    denominator: Polynomial,
) -> None:
    """Apply middle + z P(z²) / Q(z²), clipped to [low, high], with z clipped to ±limit."""
    limit, low, middle, high = bounds
    for i in range(len(buffer)):
        row, root = buffer[i], root_weight[i]
        for j in range(len(bias)):
            z = min(max(gain * row[j] + bias[j], -limit), limit)
            row[j] = z * horner(numerator, z * z) / horner(denominator, z * z)
        for j in range(len(bias)):  # apart, so that the processor overlaps more of the divisions
            row[j] = (min(max(middle + row[j], low), high) - shift[j]) * root


def _relu(
    buffer: Array, gain: float, bias: Array, shift: Array, root_weight: Array, zero: float
) -> None:
    """Apply max(z, 0)."""
    for i in range(len(buffer)):
        row, root = buffer[i], root_weight[i]
        for j in range(len(bias)):
            row[j] = (max(gain * row[j] + bias[j], zero) - shift[j]) * root


def _cos_of_array(z: Array, p: Polynomial) -> Array:
    turns = z * (0.5 / np.pi)
    return horner(p, np.square(turns - np.rint(turns))).clip(-1, 1)


def _cos(
    buffer: Array, gain: float, bias: Array, shift: Array, root_weight: Array, p: Polynomial
) -> None:
    """Apply cos(z), as a polynomial in the square of z's distance from a whole turn."""
    for i in range(len(buffer)):
        row, root = buffer[i], root_weight[i]
        for j in range(len(bias)):
            turns = (gain * row[j] + bias[j]) * (0.5 / np.pi)  # in float64, to keep the fraction
            t = turns - np.rint(turns)
            row[j] = (min(max(horner(p, t * t), -1.0), 1.0) - shift[j]) * root


def _exp_of_array(z: Array, p: Polynomial) -> Array:
    value = horner(p, (-z).clip(0, 36))
    for _ in range(6):
        value *= value
    return np.minimum(value, 1)


def _exp(
    buffer: Array, gain: float, bias: Array, shift: Array, root_weight: Array, p: Polynomial
) -> None:
    """Apply exp(z), for z that is at most 0."""
    for i in range(len(buffer)):
        row, root = buffer[i], root_weight[i]
        for j in range(len(bias)):
            # The polynomial gives exp(-u / 64), which is squared six times. Clipping u at 36,
            # where exp(-u) is 2e-16, also keeps slow denormal numbers out of HᵀH.
            value = horner(p, min(max(-(gain * row[j] + bias[j]), 0.0), 36.0))
            for _ in range(6):
                value *= value
            row[j] = (min(value, 1.0) - shift[j]) * root
