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
    """Apply an activation to the first `len(bias)` columns. All arrays have the tile's dtype."""
    function, constants = _kernel_for(name, buffer.dtype)
    function(buffer, buffer.dtype.type(gain), bias, shift, root_weight, *constants)


@cache
def _kernel_for(name: str, dtype: np.dtype) -> tuple[Callable[..., None], tuple[Any, ...]]:
    if name == "relu":
        return _relu, (dtype.type(0),)
    if name == "cos":
        return _cos, (COS[dtype.name],)
    if name == "rbf":
        return _exp, (EXP[dtype.name],)

    limit, p, q = (ERF if name == "erf" else TANH)[dtype.name]
    top, bottom, low = np.array(p), np.array(q), -1.0
    if name == "sigmoid":  # 1/2 + tanh(z/2) / 2
        top = top / 4.0 ** np.arange(len(p), 0, -1)
        bottom = bottom / 4.0 ** np.arange(len(q) - 1, -1, -1)
        limit, low = 2 * limit, 0.0
    # One float64 constant would make a whole float32 loop run in float64.
    constants = ([limit, low, (low + 1) / 2, 1], top, bottom)
    return _sigmoidal, tuple(tuple(np.asarray(group, dtype)) for group in constants)


@kernel
def horner(polynomial: Polynomial, u: float) -> float:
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
    top: Polynomial,
    bottom: Polynomial,
) -> None:
    limit, low, middle, high = bounds
    for i in range(len(buffer)):
        row, root = buffer[i], root_weight[i]
        for j in range(len(bias)):
            z = min(max(gain * row[j] + bias[j], -limit), limit)
            row[j] = z * horner(top, z * z) / horner(bottom, z * z)
        for j in range(len(bias)):  # apart, so that the processor overlaps more of the divisions
            row[j] = (min(max(middle + row[j], low), high) - shift[j]) * root


@kernel
def _relu(
    buffer: Array, gain: float, bias: Array, shift: Array, root_weight: Array, zero: float
) -> None:
    for i in range(len(buffer)):
        row, root = buffer[i], root_weight[i]
        for j in range(len(bias)):
            row[j] = (max(gain * row[j] + bias[j], zero) - shift[j]) * root


@kernel
def _cos(
    buffer: Array, gain: float, bias: Array, shift: Array, root_weight: Array, p: Polynomial
) -> None:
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
    for i in range(len(buffer)):
        row, root = buffer[i], root_weight[i]
        for j in range(len(bias)):
            # The floor, at 2e-16, also keeps slow denormal numbers out of HᵀH.
            value = horner(p, min(max(-(gain * row[j] + bias[j]), 0.0), 36.0))
            for _ in range(6):
                value *= value
            row[j] = (min(value, 1.0) - shift[j]) * root
