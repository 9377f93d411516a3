"""The random hidden layer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from daskelm.maths.activations import activate
from daskelm.maths.scaling import Scaler

DISTRIBUTIONS = ("normal", "uniform")

_CACHE_LINE = 64


@dataclass(frozen=True)
class LayerShape:
    """The sizes of a layer, which are all that a memory plan needs to know of it."""

    n_inputs: int
    n_hidden: int
    direct_links: bool

    @property
    def width(self) -> int:
        """The number of columns of H."""
        return self.n_hidden + self.n_inputs * self.direct_links


@dataclass(frozen=True, eq=False)
class HiddenLayer:
    """H = f(gain · x Wᵀ + bias) of the scaled inputs x, followed by x if `direct_links`.

    For "rbf" the rows of W are centres c, and a unit is exp(-sigma² ‖x - c‖² / 2).
    """

    activation: str
    sigma: float
    weights: np.ndarray  # (n_hidden, n_inputs), of variance 1; float32, so exact in any precision
    bias: np.ndarray  # (n_hidden,)
    direct_links: bool
    scaler: Scaler

    @classmethod
    def draw(
        cls,
        shape: LayerShape,
        scaler: Scaler,
        *,
        activation: str,
        distribution: str,
        sigma: float,
        bias_scale: float,
        seed: int,
    ) -> Self:
        """Draw the units in turn, so that a narrower layer is a prefix of a wider one."""
        for_weights, for_bias = np.random.default_rng(seed).spawn(2)
        weights = _unit_variance(for_weights, distribution, (shape.n_hidden, shape.n_inputs))
        if activation == "cos":  # a uniform phase makes these Fourier features
            bias = for_bias.uniform(0, 2 * np.pi, shape.n_hidden)
        elif activation == "rbf":
            bias = -(sigma**2) / 2 * np.einsum("ij,ij->i", weights, weights, dtype=float)
        else:
            unit_bias = _unit_variance(for_bias, distribution, (shape.n_hidden,))
            bias = sigma * bias_scale * unit_bias.astype(float)
        return cls(activation, sigma, weights, bias, shape.direct_links, scaler)

    @property
    def shape(self) -> LayerShape:
        n_hidden, n_inputs = self.weights.shape
        return LayerShape(n_inputs, n_hidden, self.direct_links)

    def has_units_of(self, other: Self) -> bool:
        """Whether the two layers are the same but for their scalers."""
        return (
            (self.activation, self.sigma, self.shape)
            == (other.activation, other.sigma, other.shape)
            and np.array_equal(self.weights, other.weights)
            and np.array_equal(self.bias, other.bias)
        )

    def features(self, X: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """H for the rows of X."""
        out = np.empty((len(X), self.shape.width), dtype)
        self.write(X, out)
        return out

    def write(self, X: np.ndarray, out: np.ndarray) -> None:
        """Write H into the first columns of `out`."""
        self.activate(self.project(X, out), out)

    def project(self, X: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Write XW, which is the same for every sigma, into `out`. Returns the scaled inputs."""
        (h, d), weights = self.weights.shape, self._weights_in(out.dtype)
        inputs = np.empty((len(X), weights.shape[1]), out.dtype)
        self.scaler.apply(X, inputs)
        if self.activation == "rbf":
            inputs[:, d] = np.einsum("ij,ij->i", inputs[:, :d], inputs[:, :d])
        np.matmul(inputs, weights.T, out=out[:, :h])
        return inputs[:, :d]

    def activate(
        self,
        inputs: np.ndarray,
        out: np.ndarray,
        shift: np.ndarray | None = None,
        root_weight: np.ndarray | None = None,
    ) -> None:
        """Turn the XW in `out` into (H - shift) * root_weight[:, None]."""
        h, width, dtype = len(self.bias), self.shape.width, out.dtype
        shift = np.zeros(width, dtype) if shift is None else shift
        root_weight = np.ones(len(out), dtype) if root_weight is None else root_weight
        gain = self.sigma**2 if self.activation == "rbf" else self.sigma
        activate(self.activation, out, gain, self.bias.astype(dtype), shift[:h], root_weight)
        if self.direct_links:
            links = np.subtract(inputs, shift[h:width], out=out[:, h:width])
            links *= root_weight[:, None]

    def take(self, units: np.ndarray) -> Self:
        return replace(self, weights=self.weights[units], bias=self.bias[units])

    def _weights_in(self, dtype: np.dtype) -> np.ndarray:
        """The weights in one precision, converted once in each process."""
        converted = vars(self).setdefault("_converted", {})
        if dtype not in converted:
            weights = self.weights.astype(dtype, copy=False)
            if self.activation == "rbf":  # one more input, ‖x‖², completes the squared distance
                weights = np.column_stack([weights, np.full(len(weights), -0.5, dtype)])
            converted[dtype] = weights
        return converted[dtype]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_converted"}


class Projector:
    """Buffers in which layers that differ only in sigma share one product XW."""

    def __init__(self, layers: Sequence[HiddenLayer], rows: int, columns: int, dtype: str) -> None:
        self._layers, self._tile = layers, tile_buffer(rows, columns, dtype)
        self._kept = np.empty((rows * (len(layers) > 1), layers[0].shape.n_hidden), dtype)

    def __call__(self, X: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each layer in turn, the inputs and the tile that its `activate` takes."""
        tile, kept = self._tile[: len(X)], self._kept[: len(X)]
        inputs = self._layers[0].project(X, kept if len(self._layers) > 1 else tile)
        for _ in self._layers:
            tile[: len(kept), : kept.shape[1]] = kept
            yield inputs, tile


def tile_buffer(rows: int, columns: int, dtype: DTypeLike) -> np.ndarray:
    """Room for at least `columns`, with rows that start on cache lines: BLAS is 10% faster so."""
    item = np.dtype(dtype).itemsize
    row_bytes = -(-columns * item // _CACHE_LINE) * _CACHE_LINE
    raw = np.empty(rows * row_bytes + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + rows * row_bytes].view(dtype).reshape(rows, row_bytes // item)


def _unit_variance(rng: np.random.Generator, kind: str, shape: tuple[int, ...]) -> np.ndarray:
    if kind == "normal":
        return rng.standard_normal(shape, dtype=np.float32)
    values = rng.random(shape, dtype=np.float32)
    values -= 0.5
    values *= 12**0.5
    return values
