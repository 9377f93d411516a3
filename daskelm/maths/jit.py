"""How numerical loops are compiled."""

from collections.abc import Callable
from typing import Any

import numba

# Python's error model tests every division for zero, which stops a loop from being vectorised.
# "contract" allows fused multiply-adds and nothing else of fast maths.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function on first use, to run without the GIL, and cache its code on disk."""
    return _compile(function, _OPTIONS)


def summing_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function as `kernel` does, and let it reorder its sums so that they vectorise."""
    return _compile(function, _OPTIONS | {"fastmath": {"contract", "reassoc"}})


def _compile(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return numba.njit(**options)(function)
