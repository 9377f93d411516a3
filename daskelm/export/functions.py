"""The functions that runtimes lack in float64, by the polynomials that daskelm itself uses."""

from typing import Any

import numpy as np

from daskelm.export.graph import Tensor
from daskelm.maths.features.coefficients import ASIN, ERF


def erf(z: Tensor) -> Tensor:
    limit, numerator, denominator = ERF["float64"]
    z = z.clip(-limit, limit)
    square = z * z
    return (z * _horner(numerator, square) / _horner(denominator, square)).clip(-1, 1)


def cos(z: Tensor) -> Tensor:
    return (z + np.pi / 2).apply("Sin")


def asin(z: Tensor) -> Tensor:
    """Return asin(z), with z clipped to ±1. Past 1/2, it is π/2 - 2 asin(√((1 - z) / 2))."""
    magnitude = z.apply("Abs").clip(0, 1)
    is_past_half = magnitude > 0.5
    square = is_past_half.where(0.5 - 0.5 * magnitude, magnitude * magnitude)
    value = square.apply("Sqrt") * _horner(ASIN["float64"], square)
    return z.apply("Sign") * is_past_half.where(np.pi / 2 - 2 * value, value)


def _horner(polynomial: tuple[float, ...], u: Tensor) -> Tensor:
    """Evaluate a polynomial at u. The highest power comes first."""
    value: Any = polynomial[0]
    for coefficient in polynomial[1:]:
        value = u * value + coefficient
    return value
