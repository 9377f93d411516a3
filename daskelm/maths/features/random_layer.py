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

    @property
    def is_bounded(self) -> bool:
        return self.activation != "relu" and not self.direct_links

    def has_units_of(self, other: Self) -> bool:
        """Whether the two layers are the same but for their scalers."""
        return (
            (self.activation, self.sigma, self.shape)
            == (other.activation, other.sigma, other.shape)
            and np.array_equal(self.weights, other.weights)
            and np.array_equal(self.bias, other.bias)
        )

    def project(self, X: np.ndarray, out: np.ndarray) -> np.ndarray:
        (h, d), weights = self.weights.shape, self._converted("_projection", out.dtype)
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
        h, width, dtype = len(self.bias), self.shape.width, out.dtype
        gain = self.sigma**2 if self.activation == "rbf" else self.sigma
        activate(self.activation, out, gain, self.bias.astype(dtype), shift[:h], root_weight)
        if self.direct_links:
            links = np.subtract(inputs, shift[h:width], out=out[:, h:width])
            links *= root_weight[:, None]

    def take(self, units: np.ndarray) -> Self:
        return replace(self, weights=self.weights[units], bias=self.bias[units])

    def parts(self, max_units: int) -> list[Self]:
        """Layers of at most so many units, and one of the direct links, that together make H."""
        bare, firsts = replace(self, direct_links=False), range(0, len(self.bias), max_units)
        cuts = [slice(first, first + max_units) for first in firsts]
        parts = [replace(bare, weights=self.weights[cut], bias=self.bias[cut]) for cut in cuts]
        return parts + [self.take(np.arange(0))] * self.direct_links

    def is_consistent(self) -> bool:
        h, d = len(self.weights), len(self.scaler.center)
        shaped = have_shapes((self.weights, (h, d)), (self.bias, (h,)))
        known = self.activation in ACTIVATIONS and 0 < self.sigma < MAX_SQUARABLE
        return shaped and known and self.scaler.is_consistent()

    @property
    def _projection(self) -> np.ndarray:
        """For "rbf" one more input, ‖x‖², completes the squared distance."""
        if self.activation != "rbf":
            return self.weights
        return np.column_stack([self.weights, np.full(len(self.weights), -0.5, np.float32)])


def _unit_variance(rng: np.random.Generator, kind: str, shape: tuple[int, ...]) -> np.ndarray:
    if kind == "normal":
        return rng.standard_normal(shape, dtype=np.float32)
    values = rng.random(shape, dtype=np.float32)
    values -= 0.5
    values *= 12**0.5
    return values
