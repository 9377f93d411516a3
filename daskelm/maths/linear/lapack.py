"""LAPACK and BLAS routines without the GIL, which SciPy's Python wrappers hold.

Each works on the upper triangle of a matrix in C order, which Fortran sees as the lower one.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
import scipy
from scipy.linalg import cython_blas, cython_lapack

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def in_place(routine: str, matrix: np.ndarray) -> bool:
    """Run a LAPACK routine on the matrix in place, and return whether it succeeded.

    "potrf" makes a Cholesky factor, "potri" turns that factor into the inverse of the matrix, and
    "trtri" inverts a triangular matrix.
    """
    assert matrix.flags.c_contiguous
    info = np.zeros(1, np.intc)
    flags = [b"L"]  # the lower triangle, as Fortran sees it
    if routine == "trtri":
        flags.append(b"N")  # its diagonal is not all ones
    _call("lapack", routine, matrix.dtype, *flags, len(matrix), matrix, max(len(matrix), 1), info)
    return not info[0]


def multiply_by_triangle(buffer: np.ndarray, upper: np.ndarray) -> None:
    """Multiply the first columns of a buffer by `upper`, in place and in half the operations."""
    _apply_triangle("trmm", buffer, upper)


def divide_by_triangle(buffer: np.ndarray, upper: np.ndarray) -> None:
    """Multiply the first columns of a buffer by the inverse of `upper`, in place."""
    _apply_triangle("trsm", buffer, upper)


def _apply_triangle(routine: str, buffer: np.ndarray, upper: np.ndarray) -> None:
    size = len(upper)
    one = np.ones(1, buffer.dtype)
    assert upper.flags.c_contiguous and upper.dtype == buffer.dtype and buffer.shape[1] >= size
    assert buffer.shape[1] == 1 or buffer.strides[1] == buffer.itemsize or not len(buffer)
    stride = max(buffer.strides[0] // buffer.itemsize, size)
    # From the left, the lower triangle, not transposed, and with a diagonal that is not all ones.
    flags = b"L", b"L", b"N", b"N"
    _call(
        "blas", routine, buffer.dtype, *flags, size, len(buffer), one, upper, size, buffer, stride
    )


def _call(library: str, routine: str, dtype: np.dtype, *arguments: Any) -> None:
    """Call the float32 or float64 form of a routine, with arguments in Fortran's order."""
    name = {"float32": "s", "float64": "d"}[dtype.name] + routine
    _load_function(library, name, len(arguments))(*map(_by_reference, arguments))


def _by_reference(value: bytes | int | np.ndarray) -> Any:
    if isinstance(value, int):
        return ctypes.byref(ctypes.c_int(value))
    return value if isinstance(value, bytes) else value.ctypes.data


@cache
def _load_function(library: str, name: str, n_arguments: int) -> Any:
    """Return a routine of SciPy's BLAS or LAPACK as a ctypes function, which releases the GIL."""
    module = cython_lapack if library == "lapack" else cython_blas
    exported = scipy.LowLevelCallable.from_cython(module, name)
    address = _capsule_pointer(exported.function, exported.signature.encode())
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)
