"""The random hidden layer."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskelm.maths.features.activations import ACTIVATIONS, activate
from daskelm.maths.features.layer import MAX_SQUARABLE, Layer, LayerShape, have_shapes
from daskelm.maths.features.scaling import Scaler
from daskelm.storage.stored_names import stored_as

DISTRIBUTIONS = ("normal", "uniform")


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
    ) -> Self:
        """Draw the units in turn, so that a narrower layer is a prefix of a wider one."""
        weights_rng, bias_rng = np.random.default_rng(seed).spawn(2)
        weights = _draw_unit_variance(weights_rng, distribution, (shape.n_hidden, shape.n_inputs))
        if activation == "cos":  # a uniform phase makes these Fourier features
            bias = bias_rng.uniform(0, 2 * np.pi, shape.n_hidden)
        elif activation == "rbf":
            bias = -(sigma**2) / 2 * np.einsum("ij,ij->i", weights, weights, dtype=float)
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
        return LayerShape(n_inputs, n_hidden, self.direct_links)

    @property
    def is_bounded(self) -> bool:
        return self.activation != "relu" and not self.direct_links

    def has_units_of(self, other: Self) -> bool:
        """Return whether the two layers are the same but for their scalers."""
        return (
            isinstance(other, RandomLayer)
            and (self.activation, self.sigma, self.shape)
            == (other.activation, other.sigma, other.shape)
            and np.array_equal(self.weights, other.weights)
            and np.array_equal(self.bias, other.bias)
        )

    def project(self, X: np.ndarray, out: np.ndarray) -> np.ndarray:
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
        return replace(self, weights=self.weights[units], bias=self.bias[units])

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
    def _projection(self) -> np.ndarray:
        """The matrix that `project` multiplies by. For "rbf" a column for ‖x‖² is added.

        That column completes the squared distance from each centre.
        """
        if self.activation != "rbf":
            return self.weights
        return np.column_stack([self.weights, np.full(len(self.weights), -0.5, np.float32)])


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
