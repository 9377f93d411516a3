"""The activation functions, as fused loops.

Each kernel turns the first h columns of `buffer` in place from the projection XW into

    (f(gain * XW + bias) - shift) * root_weight[row]

so that a row is fetched from memory once between the two matrix products. The C library's
functions cannot be vectorised and would cost as much as HᵀH does, so f is a polynomial or a ratio
of two: within 1e-6 of the exact function in float32, and 1e-13 in float64.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from daskelm.maths.features.coefficients import COS, ERF, EXP, TANH
from daskelm.maths.jit import kernel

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
def _choose_kernel(name: str, dtype: np.dtype) -> tuple[Callable[..., None], tuple[Any, ...]]:
    """Return an activation's compiled loop, and the constants that it takes in this dtype."""
    if name == "relu":
        return _relu, (dtype.type(0),)
    if name == "cos":
        return _cos, (COS[dtype.name],)
    if name == "rbf":
        return _exp, (EXP[dtype.name],)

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
    return _sigmoidal, tuple(tuple(np.asarray(group, dtype)) for group in constants)


@kernel
def horner(polynomial: Polynomial, u: float) -> float:
    """Evaluate a polynomial at u by Horner's rule. The highest power comes first."""
    value = polynomial[0]
    for k in range(1, len(polynomial)):
        value = value * u + polynomial[k]
    return value


@kernel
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


@kernel
def _relu(
    buffer: Array, gain: float, bias: Array, shift: Array, root_weight: Array, zero: float
) -> None:
    """Apply max(z, 0)."""
    for i in range(len(buffer)):
        row, root = buffer[i], root_weight[i]
        for j in range(len(bias)):
            row[j] = (max(gain * row[j] + bias[j], zero) - shift[j]) * root


@kernel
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


@kernel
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
