"""What turns rows of X into the features H that the output layer is trained on."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from daskelm.maths.features.scaling import Scaler
from daskelm.maths.jit import kernel
from daskelm.maths.stats.sketch import RowSketch
from daskelm.storage.stored_names import stored_as

T = TypeVar("T")

MAX_SQUARABLE = 1e150  # the square of a larger float may raise OverflowError

_CACHE_LINE = 64  # bytes
ACTIVATION_FLOPS = 40  # what one value costs, in units of a matrix product's operations

_deriving = threading.RLock()


@stored_as(
    "LayerShape",
    "n_inputs n_hidden direct_links whitens is_made",
    renamed={"is_made": "is_in_memory"},
)
@dataclass(frozen=True)
class LayerShape:
    """The sizes of a layer, which are all that a memory plan needs to know of it."""

    n_inputs: int
    n_hidden: int
    direct_links: bool = False
    whitens: bool = False  # whether the units' values go through a triangular matrix
    # Whether that matrix, or the weights that sparse rows need, are in this process already.
    is_in_memory: bool = False

    @property
    def width(self) -> int:
        """The number of columns of H."""
        return self.n_hidden + self.n_inputs if self.direct_links else self.n_hidden

    @property
    def n_members(self) -> int:
        """The number of parts that are solved apart and averaged. Only an ensemble has several."""
        return 1

    @property
    def member(self) -> "LayerShape":
        """The shape of the widest of those parts."""
        return self

    @property
    def takes_sparse_rows(self) -> bool:
        """Whether a sparse row costs only its entries. Otherwise the layer makes it dense."""
        return False

    @property
    def flops_per_row(self) -> int:
        """The operations that make one row of H. A family whose units cost more overrides this."""
        flops = (2 * self.n_inputs + ACTIVATION_FLOPS) * max(self.n_hidden, 1)
        return flops + self.n_hidden**2 if self.whitens else flops

    def parameter_bytes(self, itemsize: int) -> int:
        """Return the memory that the layer's arrays add to a process working in this precision."""
        d, h = self.n_inputs, self.n_hidden
        if not self.whitens:  # the weights are float32, and float64 needs a copy
            return (4 if itemsize == 4 else 12) * d * h
        bytes_per_number = (
            0 if self.is_in_memory else 8
        )  # the centres and the whitening are float64
        if itemsize == 4:
            bytes_per_number += 4
        return bytes_per_number * h * (h + d)


class Layer(ABC):
    """A hidden layer: a fixed map from rows of X to rows of H.

    H is made in two steps, `project` and `activate`, of which the first is the same for every
    sigma.
    """

    sigma: float
    scaler: Scaler

    @property
    @abstractmethod
    def shape(self) -> LayerShape:
        """The sizes of the layer."""

    @abstractmethod
    def project(self, X: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Write XW into the first columns of `out`. Returns the scaled inputs.

        X may be a CSR matrix, which `Scaler.apply` makes dense.
        """

    @abstractmethod
    def activate(self, inputs: np.ndarray, out: np.ndarray) -> None:
        """Turn the XW in the first columns of `out` into H, in place."""

    @abstractmethod
    def take(self, units: np.ndarray) -> Self:
        """Return a layer of only these units."""

    @property
    def members(self) -> Sequence["Layer"]:
        """The layers that are solved apart and averaged. They share their projection."""
        return (self,)

    @property
    def n_projected(self) -> int:
        """The number of columns that `project` writes."""
        return self.shape.n_hidden

    @property
    def unit_height(self) -> float:
        """About how large a unit's values are, beside which a penalty is large or small."""
        return 1.0

    def with_origin(self, sketch: RowSketch | None) -> Self:
        """Return the layer that remembers these as the rows it grew on, unless it has some."""
        return self

    def grew_on(self, sketch: RowSketch) -> bool:
        """Return whether the targets of some of these rows may have shaped the layer."""
        return False

    def round_shift(self, mean: np.ndarray) -> np.ndarray:
        """Return what to subtract from H before its product, given its rough mean."""
        return mean

    def needed_units(self, is_used: np.ndarray) -> np.ndarray:
        """Return a mask of the units that must be computed to give those that are used."""
        return is_used

    def activate_centred(
        self, inputs: np.ndarray, out: np.ndarray, shift: np.ndarray, root_weight: np.ndarray
    ) -> None:
        """Turn the XW in `out` into (H - shift) * root_weight[:, None], in place.

        A layer may override this to fuse the steps.
        """
        self.activate(inputs, out)
        _shift_and_weigh(out, shift, root_weight)

    def parts(self, max_units: int) -> list[Self]:
        """Split the layer into layers of at most so many units, whose features together are H."""
        units = np.arange(self.shape.n_hidden)
        return [self.take(units[first : first + max_units]) for first in units[::max_units]]

    def fold_into(self, coef: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return a layer and coefficients that give the same scores with less work, if any do."""
        return self, coef

    @property
    def is_bounded(self) -> bool:
        """Whether ‖h‖² is known to be at most the width, as uniform stability needs."""
        return False

    def has_units_of(self, other: Self) -> bool:
        """Return whether two layers are known to be the same but for their scalers.

        Models can be merged only if they are.
        """
        return False

    def is_consistent(self) -> bool:
        """Return whether the arrays of a layer from a file fit together.

        The compiled loops do not check their indices, so a layer that does not say is refused.
        """
        return False

    def features(self, X: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """Return H for the rows of X, as a new array."""
        out = np.empty((len(X), self.shape.width), dtype)
        self.write(X, out)
        return out

    def write(self, X: np.ndarray, out: np.ndarray) -> None:
        """Write H into the first columns of `out`."""
        self.activate(self.project(X, out), out)

    def free_copies(self) -> None:
        """Free the cached copies of the layer's arrays. Each is made again when it is needed."""
        vars(self).pop("_copies", None)

    def _derived(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what `make` gives, which is cached until `free_copies` and never pickled."""
        copies = vars(self).setdefault("_copies", {})
        if key not in copies:
            with _deriving:  # or each thread would make a copy of the weights
                if key not in copies:
                    copies[key] = make()
        return copies[key]

    def _converted(self, name: str, dtype: np.dtype) -> np.ndarray:
        """Return a cached copy of the array of this name, in another precision."""
        return self._derived(
            (name, dtype), lambda: np.ascontiguousarray(getattr(self, name), dtype)
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_copies"}


def have_shapes(*pairs: tuple[np.ndarray, tuple[int, ...]]) -> bool:
    """Return whether each array holds floats, and has the shape that is given with it."""
    return all(values.shape == shape and values.dtype in ("f4", "f8") for values, shape in pairs)


@kernel
def _shift_and_weigh(buffer: np.ndarray, shift: np.ndarray, root_weight: np.ndarray) -> None:
    """Turn the first columns of `buffer` into (buffer - shift) * root_weight[:, None]."""
    for i in range(len(buffer)):
        row, root = buffer[i], root_weight[i]
        for j in range(len(shift)):
            row[j] = (row[j] - shift[j]) * root


class SharedProjection:
    """Buffers in which layers that differ only in sigma share one product XW."""

    def __init__(self, layers: Sequence[Layer], rows: int, columns: int, dtype: str) -> None:
        self._layers = layers
        self._buffer = aligned_buffer(rows, columns, dtype)
        # Activating overwrites the buffer, so several layers need a copy of XW. One needs none.
        saved_rows = rows if len(layers) > 1 else 0
        self._saved = np.empty((saved_rows, layers[0].n_projected), dtype)

    def __call__(self, X: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield, for each layer in turn, the inputs and the buffer that its `activate` takes."""
        buffer, saved = self._buffer[: len(X)], self._saved[: len(X)]
        inputs = self._layers[0].project(X, saved if len(self._layers) > 1 else buffer)
        for _ in self._layers:
            buffer[: len(saved), : saved.shape[1]] = saved
            yield inputs, buffer


def aligned_buffer(rows: int, columns: int, dtype: DTypeLike) -> np.ndarray:
    """Return an empty array of at least `columns` columns, whose rows start on cache lines.

    That makes BLAS 10% faster.
    """
    itemsize = np.dtype(dtype).itemsize
    row_bytes = -(-columns * itemsize // _CACHE_LINE) * _CACHE_LINE
    raw = np.empty(rows * row_bytes + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + rows * row_bytes].view(dtype).reshape(rows, row_bytes // itemsize)
