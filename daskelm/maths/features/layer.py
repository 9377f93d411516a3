"""What turns rows of X into the features H that the output layer is trained on."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from daskelm.maths.features.scaling import Scaler
from daskelm.storage.stored_names import stored_as

SQUARABLE = 1e150  # the square of a larger float may raise OverflowError

_CACHE_LINE = 64


@stored_as("LayerShape", "n_inputs n_hidden direct_links whitens is_made")
@dataclass(frozen=True)
class LayerShape:
    """The sizes of a layer, which are all that a memory plan needs to know of it."""

    n_inputs: int
    n_hidden: int
    direct_links: bool = False
    whitens: bool = False  # whether the units' values go through a triangular matrix
    is_made: bool = False  # whether that matrix is in this process's memory already

    @property
    def width(self) -> int:
        """The number of columns of H."""
        return self.n_hidden + self.n_inputs * self.direct_links


class Layer(ABC):
    """H is made in two steps, of which the first is the same for every sigma."""

    sigma: float
    scaler: Scaler

    @property
    @abstractmethod
    def shape(self) -> LayerShape: ...

    @property
    @abstractmethod
    def is_bounded(self) -> bool:
        """Whether ‖h‖² is at most the width, whatever the input."""

    @abstractmethod
    def project(self, X: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Write XW into the first columns of `out`. Returns the scaled inputs."""

    @abstractmethod
    def activate(
        self,
        inputs: np.ndarray,
        out: np.ndarray,
        shift: np.ndarray | None = None,
        root_weight: np.ndarray | None = None,
    ) -> None:
        """Turn the XW in `out` into (H - shift) * root_weight[:, None]."""

    @abstractmethod
    def take(self, units: np.ndarray) -> Self: ...

    @abstractmethod
    def is_consistent(self) -> bool:
        """Whether its arrays fit together. The compiled loops do not check their indices."""

    def features(self, X: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """H for the rows of X."""
        out = np.empty((len(X), self.shape.width), dtype)
        self.write(X, out)
        return out

    def write(self, X: np.ndarray, out: np.ndarray) -> None:
        """Write H into the first columns of `out`."""
        self.activate(self.project(X, out), out)

    def _converted(self, name: str, dtype: np.dtype) -> np.ndarray:
        """One of the layer's arrays in another precision, made once in each process."""
        copies = vars(self).setdefault("_copies", {})
        if (name, dtype) not in copies:
            copies[name, dtype] = np.ascontiguousarray(getattr(self, name), dtype)
        return copies[name, dtype]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_copies"}


def have_shapes(*pairs: tuple[np.ndarray, tuple[int, ...]]) -> bool:
    """Whether each array holds floats, and has the shape that is given with it."""
    return all(values.shape == shape and values.dtype in ("f4", "f8") for values, shape in pairs)


class Projector:
    """Buffers in which layers that differ only in sigma share one product XW."""

    def __init__(self, layers: Sequence[Layer], rows: int, columns: int, dtype: str) -> None:
        self._layers, self._buffer = layers, aligned_buffer(rows, columns, dtype)
        self._kept = np.empty((rows * (len(layers) > 1), layers[0].shape.n_hidden), dtype)

    def __call__(self, X: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each layer in turn, the inputs and the tile that its `activate` takes."""
        buffer, kept = self._buffer[: len(X)], self._kept[: len(X)]
        inputs = self._layers[0].project(X, kept if len(self._layers) > 1 else buffer)
        for _ in self._layers:
            buffer[: len(kept), : kept.shape[1]] = kept
            yield inputs, buffer


def aligned_buffer(rows: int, columns: int, dtype: DTypeLike) -> np.ndarray:
    """Room for at least `columns`, with rows that start on cache lines: BLAS is 10% faster so."""
    item = np.dtype(dtype).itemsize
    row_bytes = -(-columns * item // _CACHE_LINE) * _CACHE_LINE
    raw = np.empty(rows * row_bytes + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + rows * row_bytes].view(dtype).reshape(rows, row_bytes // item)
