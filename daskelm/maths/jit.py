"""How numerical loops are compiled, and how a small job does without them.

Loading numba takes most of a second, and compiling a fit's loops for the first time several more.
So nothing is loaded until a kernel is called. The kernels of a plain fit also have a form in NumPy,
which stands in until this process has done enough work to repay the loading. The two forms give
the same bits, so no result depends on which of them ran.
"""

import threading
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

Function = Callable[..., Any]

# A unit of work is the time in which NumPy applies an activation function to one value. Loading
# numba takes about this many units.
_MAX_NUMPY_WORK = 2**25
MAX_CALL_VALUES = 2**20  # for a NumPy form whose temporary arrays are as large as its input
_STRIP_VALUES = 2**15  # whose temporary arrays stay in the processor's cache

# Python's error model tests every division for zero, which stops a loop from being vectorised.
_OPTIONS = {"nogil": True, "error_model": "numpy"}

_lock = threading.Lock()
_is_loaded = False  # whether a kernel or a plan has had numba loaded
_numpy_work = 0  # the work that NumPy's forms have done in this process
_inlined: list[Function] = []  # which numba has yet to be told of


class Kernel:
    """A loop that is compiled on first use, runs without the GIL, and is cached on disk.

    `fastmath` holds the liberties that LLVM may take with its arithmetic.
    """

    def __init__(self, loop: Function, fastmath: set[str]) -> None:
        self.loop = loop
        self._options = _OPTIONS | {"fastmath": fastmath or False}

    def __call__(self, *arguments: Any) -> Any:
        return self.compiled(*arguments)

    @cached_property
    def compiled(self) -> Function:
        """numba's dispatcher for the loop."""
        numba = load_numba()
        try:
            return numba.njit(cache=True, **self._options)(self.loop)
        except RuntimeError:  # neither the package's folder nor the user's cache can be written
            return numba.njit(**self._options)(self.loop)


class TwinKernel(Kernel):
    """A kernel with a form in NumPy. Its arithmetic is left as written, so that the two agree.

    `cost` is the work of the NumPy form for each value.
    """

    def __init__(
        self, in_numpy: Function, loop: Function, *, works_in_strips: bool, cost: int
    ) -> None:
        super().__init__(loop, fastmath=set())
        self.in_numpy = in_numpy
        self._cost = cost
        self._works_in_strips = works_in_strips

    def __call__(self, *arguments: Any) -> Any:
        global _numpy_work
        n_values = arguments[0].size
        work = self._cost * n_values
        fits_in_memory = self._works_in_strips or n_values <= MAX_CALL_VALUES
        if not (fits_in_memory and suits_numpy(work)):
            return self.compiled(*arguments)
        _numpy_work += work
        with np.errstate(all="ignore"):  # as in a compiled loop
            return self.in_numpy(*arguments)


def kernel(loop: Function) -> Kernel:
    """Make a function a kernel, which may fuse a multiplication with an addition."""
    return Kernel(loop, fastmath={"contract"})


def summing_kernel(loop: Function) -> Kernel:
    """Make a function a kernel that may also reorder its sums, so that they vectorise."""
    return Kernel(loop, fastmath={"contract", "reassoc"})


def twin_of(
    in_numpy: Function, works_in_strips: bool = False, cost: int = 1
) -> Callable[[Function], TwinKernel]:
    """Make a function the compiled form of this one. Its first argument measures a call's work."""
    return partial(TwinKernel, in_numpy, works_in_strips=works_in_strips, cost=cost)


def inlined(function: Function) -> Function:
    """Let kernels call a function, under their own rules of arithmetic. It still takes arrays."""
    _inlined.append(function)
    return function


def suits_numpy(work: int) -> bool:
    """Return whether NumPy's forms will do this much more work, so that numba stays unloaded."""
    return not _is_loaded and _numpy_work + work <= _MAX_NUMPY_WORK


def row_strips(matrix: np.ndarray) -> list[slice]:
    """Return consecutive ranges of a matrix's rows, for a NumPy form to work on in turn."""
    step = max(_STRIP_VALUES // max(matrix.shape[1], 1), 1)
    return [slice(first, first + step) for first in range(0, len(matrix), step)]


def load_numba() -> Any:
    """Return the module numba. From now on, every kernel runs in its compiled form."""
    global _is_loaded
    with _lock:
        numba = _import_numba()
        _is_loaded = True
        while _inlined:
            numba.extending.register_jitable(_inlined.pop())
    return numba


@cache
def _import_numba() -> Any:
    import numba.extending

    @numba.extending.typeof_impl.register(Kernel)
    def type_of_kernel(called: Kernel, _: Any) -> Any:  # so that one kernel can call another
        return numba.typeof(called.compiled)

    return numba
