"""LAPACK routines without the GIL, which SciPy's Python wrappers hold."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address


def in_place(routine: str, matrix: np.ndarray) -> bool:
    """Run "potrf" or "potri" on the upper triangle of a matrix in C order. False if it fails."""
    assert matrix.flags.c_contiguous
    size, info = ctypes.c_int(len(matrix)), ctypes.c_int()
    stride = ctypes.c_int(max(len(matrix), 1))
    function = _function({"float32": "s", "float64": "d"}[matrix.dtype.name] + routine)
    function(b"L", ctypes.byref(size), matrix.ctypes.data, ctypes.byref(stride), ctypes.byref(info))
    return info.value == 0


@cache
def _function(name: str) -> Any:
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    return ctypes.CFUNCTYPE(None, ctypes.c_char_p, *[ctypes.c_void_p] * 4)(address)
