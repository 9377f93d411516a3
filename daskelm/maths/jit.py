"""How numerical loops are compiled."""

from collections.abc import Callable
from typing import Any

import numba

# Python's error model tests every division for zero, which stops a loop from being vectorised.
# "contract" allows fused multiply-adds and nothing else of fast maths.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function on first use, to run without the GIL, and cache its code on disk."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return numba.njit(**_OPTIONS)(function)
