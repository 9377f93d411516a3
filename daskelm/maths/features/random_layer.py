"""The random hidden layer."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse

from daskelm.maths.features.activations import ACTIVATIONS, activate
from daskelm.maths.features.layer import MAX_SQUARABLE, Layer, LayerShape, have_shapes
from daskelm.maths.features.scaling import Scaler
from daskelm.maths.features.sparse_projection import SparseProjection
from daskelm.storage.stored_names import stored_as

DISTRIBUTIONS = ("normal", "uniform")

_DRAWN_UNITS = 16  # at a time, where the weights are put in Fortran order


@stored_as(
    "LayerShape",
    "n_inputs n_hidden direct_links whitens is_made",
    renamed={"is_made": "is_in_memory"},
)
@dataclass(frozen=True)
class RandomShape(LayerShape):
    """The sizes of a random layer."""

    @property
    def takes_sparse_rows(self) -> bool:
        return not self.direct_links


@stored_as("HiddenLayer", "activation sigma weights bias direct_links scaler")
@dataclass(frozen=True, eq=False)
class RandomLayer(Layer):
    """A layer of random units: H = f(sigma · x Wᵀ + bias), of the scaled inputs x.

    With `direct_links`, x follows as further columns of H. For "rbf" the rows of W are centres c,
    and a unit is exp(-sigma² ‖x - c‖² / 2).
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
        order: str = "C",
        weights: np.ndarray | None = None,
    ) -> Self:
        """Draw the units in turn, so that a narrower layer is a prefix of a wider one.

        `order` is that of the weights in memory, and "F" suits sparse rows. `weights` are those of
        a layer with the same seed, if there is one to share them with.
        """
        weights_rng, bias_rng = np.random.default_rng(seed).spawn(2)
        if weights is None:
            weights = _draw_weights(weights_rng, distribution, shape, order)
        if activation == "cos":  # a uniform phase makes these Fourier features
            bias = bias_rng.uniform(0, 2 * np.pi, shape.n_hidden)
        elif activation == "rbf":
            squares = np.einsum("ij,ij->i", weights, weights, dtype=float, order="C")
            bias = -(sigma**2) / 2 * squares
        else:
            unit_bias = _draw_unit_variance(bias_rng, distribution, (shape.n_hidden,))
            bias = sigma * bias_scale * unit_bias.astype(float)
        return cls(
            activation=activation,
            sigma=sigma,
            weights=weights,
            bias=bias,
            direct_links=shape.direct_links,
            scaler=scaler,
        )

    @property
    def shape(self) -> LayerShape:
        n_hidden, n_inputs = self.weights.shape
        is_ready = self._is_by_input
        return RandomShape(n_inputs, n_hidden, self.direct_links, is_in_memory=is_ready)

    @property
    def is_bounded(self) -> bool:
        return self.activation != "relu" and not self.direct_links

    def has_units_of(self, other: Self) -> bool:
        """Return whether the two layers are the same but for their scalers."""
        return (
            isinstance(other, RandomLayer)
            and (self.activation, self.sigma, self.direct_links)
            == (other.activation, other.sigma, other.direct_links)
            and np.array_equal(self.weights, other.weights)
            and np.array_equal(self.bias, other.bias)
        )

    def project(self, X: Any, out: np.ndarray) -> np.ndarray:
        if scipy.sparse.issparse(X) and not self.direct_links:
            self._sparse_projection.write(X, out, less_half_square=self.activation == "rbf")
            return np.empty((len(out), 0), out.dtype)  # only direct links need the inputs
        h, d = self.weights.shape
        weights = self._converted("_projection", out.dtype)
        inputs = np.empty((len(X), weights.shape[1]), out.dtype)
        self.scaler.apply(X, inputs)
        if self.activation == "rbf":
            inputs[:, d] = np.einsum("ij,ij->i", inputs[:, :d], inputs[:, :d])
        np.matmul(inputs, weights.T, out=out[:, :h])
        return inputs[:, :d]

    def activate(self, inputs: np.ndarray, out: np.ndarray) -> None:
        shift = np.zeros(self.shape.width, out.dtype)
        self.activate_centred(inputs, out, shift, np.ones(len(out), out.dtype))

    def activate_centred(
        self, inputs: np.ndarray, out: np.ndarray, shift: np.ndarray, root_weight: np.ndarray
    ) -> None:
        h = len(self.bias)
        width = self.shape.width
        dtype = out.dtype
        gain = self.sigma**2 if self.activation == "rbf" else self.sigma
        activate(
            self.activation,
            out,
            gain=gain,
            bias=self.bias.astype(dtype),
            shift=shift[:h],
            root_weight=root_weight,
        )
        if self.direct_links:
            links = np.subtract(inputs, shift[h:width], out=out[:, h:width])
            links *= root_weight[:, None]

    def take(self, units: np.ndarray) -> Self:
        weights = self.weights.T.take(units, axis=1).T if self._is_by_input else self.weights[units]
        return replace(self, weights=weights, bias=self.bias[units])

    def parts(self, max_units: int) -> list[Self]:
        """Split the layer into layers of at most so many units, and one of any direct links."""
        without_links = replace(self, direct_links=False)
        starts = range(0, len(self.bias), max_units)
        cuts = [slice(start, start + max_units) for start in starts]
        parts = [
            replace(without_links, weights=self.weights[cut], bias=self.bias[cut]) for cut in cuts
        ]
        if self.direct_links:
            parts.append(self.take(np.arange(0)))
        return parts

    def is_consistent(self) -> bool:
        h, d = len(self.weights), len(self.scaler.center)
        has_shapes = have_shapes((self.weights, (h, d)), (self.bias, (h,)))
        has_valid_settings = self.activation in ACTIVATIONS and 0 < self.sigma < MAX_SQUARABLE
        return has_shapes and has_valid_settings and self.scaler.is_consistent()

    @property
    def _is_by_input(self) -> bool:
        """Whether each input's weights lie together in memory, as sparse rows need."""
        return np.isfortran(self.weights)

    @property
    def _sparse_projection(self) -> SparseProjection:
        return self._derived("sparse", lambda: SparseProjection(self.scaler, self.weights))

    @property
    def _projection(self) -> np.ndarray:
        """The matrix that `project` multiplies by. For "rbf" a column for ‖x‖² is added.

        That column completes the squared distance from each centre.
        """
        if self.activation != "rbf":
            return self.weights
        return np.column_stack([self.weights, np.full(len(self.weights), -0.5, np.float32)])


def _draw_weights(
    rng: np.random.Generator, distribution: str, shape: LayerShape, order: str
) -> np.ndarray:
    """Draw a row of weights for each unit. Their values are the same in either order."""
    if order == "C":
        return _draw_unit_variance(rng, distribution, (shape.n_hidden, shape.n_inputs))
    weights = np.empty((shape.n_hidden, shape.n_inputs), np.float32, order="F")
    for first in range(0, shape.n_hidden, _DRAWN_UNITS):
        units = weights[first : first + _DRAWN_UNITS]
        units[:] = _draw_unit_variance(rng, distribution, units.shape)
    return weights


def _draw_unit_variance(
    rng: np.random.Generator, distribution: str, shape: tuple[int, ...]
) -> np.ndarray:
    """Draw float32 values of mean 0 and variance 1, from "normal" or "uniform"."""
    if distribution == "normal":
        return rng.standard_normal(shape, dtype=np.float32)
    values = rng.random(shape, dtype=np.float32)
    values -= 0.5
    values *= 12**0.5
    return values
