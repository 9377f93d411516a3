"""The weighted mean and scatter of the rows [H | Y], which are all that ridge needs of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from daskelm.maths.features.layer import Layer, Projector
from daskelm.maths.jit import kernel
from daskelm.storage.stored_names import stored_as

_SHIFT_ROWS = 64
_MEASURED_COLUMNS, _BATCHES_PER_MEASUREMENT = 64, 8


class EncodedBatch(NamedTuple):
    """Rows that are ready for training."""

    X: np.ndarray  # (m, n_inputs)
    Y: np.ndarray  # (m, n_targets)
    weight: np.ndarray  # (m,), positive


@stored_as("Moments", "weight mean scatter rounding")
@dataclass
class Moments:
    """With z = [h | y]: `scatter` is Σ w (z - mean)(z - mean)ᵀ, so it holds HᵀH and HᵀY, centred.

    Centred sums merge without the cancellation that raw squares suffer. `rounding` follows what
    the arithmetic has cost so far: scatter[i, j] is off by about √(rounding[i] · rounding[j]).
    """

    weight: float
    mean: np.ndarray
    scatter: np.ndarray
    rounding: np.ndarray

    @classmethod
    def empty(cls, size: int) -> Self:
        return cls(0.0, np.zeros(size), np.zeros((size, size)), np.zeros(size))

    @classmethod
    def of(
        cls,
        batches: Iterable[EncodedBatch],
        layer: Layer,
        n_targets: int,
        dtype: str,
        max_rows: int,
    ) -> Self:
        """Sum over batches of at most `max_rows` rows."""
        total = cls.empty(layer.shape.width + n_targets)
        adder = GramAccumulator([layer], n_targets, dtype, max_rows)
        for batch in batches:
            adder.add(batch, [total])
        return total

    @classmethod
    def pooled(cls, parts: Sequence[Self], counts: Sequence[int]) -> Self:
        """The moments of the parts' rows, with each part taken as often as its count says."""
        total = cls.empty(len(parts[0].mean))
        for part, count in zip(parts, map(int, counts), strict=True):
            if count and part.weight:
                total._absorb(count * part.weight, part.mean, part.scatter, count, 0 * part.mean)
                total.rounding += count * part.rounding
        return total

    @property
    def squares(self) -> np.ndarray:
        """Of each column's distances from its mean."""
        return self.scatter.diagonal()

    def merge(self, other: Self, sign: int = 1) -> Self:
        """The moments of both sets of rows or, with sign -1, of these rows without the others."""
        rounding = self.rounding + other.rounding
        total = type(self)(self.weight, self.mean, self.scatter.copy(), rounding)
        if other.weight:
            total._absorb(sign * other.weight, other.mean, other.scatter, sign, 0 * self.mean)
        return total

    def take(self, columns: np.ndarray, constant: float) -> Self:
        """These columns of z, in order; -1 stands for a new column that is `constant`."""
        new = columns < 0
        scatter = self.scatter[np.ix_(columns, columns)]
        scatter[new], scatter[:, new] = 0, 0
        mean = np.where(new, constant, self.mean[columns])
        return type(self)(self.weight, mean, scatter, np.where(new, 0, self.rounding[columns]))

    def _absorb(
        self, mass: float, mean: np.ndarray, product: np.ndarray, factor: float, excess: np.ndarray
    ) -> None:
        """Add in place rows whose scatter is factor · product - excess excessᵀ."""
        step, weight = mean - self.mean, self.weight + mass
        between = self.weight * (mass / weight)
        _accumulate(self.scatter, product, float(factor), excess, between, step)
        self.weight, self.mean = weight, self.mean + step * (mass / weight)

    def __sizeof__(self) -> int:
        return self.scatter.nbytes


class GramAccumulator:
    """Adds batches to moments, with products in `dtype` and totals in float64.

    A batch becomes the tile √w [H - shift | Y - shift | 1], and one symmetric product of the
    tile gives every sum. The shift is a rough mean, which keeps that product's rounding small.
    """

    def __init__(self, layers: Sequence[Layer], n_targets: int, dtype: str, max_rows: int):
        columns = layers[0].shape.width + n_targets + 1
        self._layers, self._project = layers, Projector(layers, max_rows, columns, dtype)
        self._product = np.empty((columns, columns), dtype)
        self._errors, self._batches = [0.0] * len(layers), 0

    # An overflow leaves the moments not finite, which the solve reports.
    @np.errstate(over="ignore", invalid="ignore")
    def add(self, batch: EncodedBatch, totals: Sequence[Moments]) -> None:
        """Add the batch, through each layer, to that layer's total."""
        (X, Y, weight), product = batch, self._product
        h, size = self._layers[0].shape.width, len(product) - 1
        mass, unit = weight.sum(), weight.mean()  # so that no scale of weights overflows a float32
        root = np.sqrt(weight / unit).astype(product.dtype)
        sample, target_shift = np.s_[:: -(-len(X) // _SHIFT_ROWS)], weight @ Y / mass

        for i, (inputs, buffer) in enumerate(self._project(X)):
            layer, total, rough = self._layers[i], totals[i], buffer[sample].copy()
            layer.activate(inputs[sample], rough)
            shift = rough[:, :h].mean(axis=0)
            layer.activate(inputs, buffer, shift, root)
            weighted = buffer[:, : size + 1]
            weighted[:, h:size] = (Y - target_shift) * root[:, None]
            weighted[:, size] = root
            np.matmul(weighted.T, weighted, out=product)

            offset = product[size, :size].astype(float) * (unit / mass)
            mean = np.concatenate([shift, target_shift]) + offset
            total._absorb(mass, mean, product, unit, offset * np.sqrt(mass))
            if self._batches % _BATCHES_PER_MEASUREMENT == 0:
                self._errors[i] = relative_error(weighted, product)
            total.rounding += self._errors[i] * unit * product.diagonal()[:size]
        self._batches += 1


def relative_error(weighted: np.ndarray, product: np.ndarray) -> float:
    """How far off the sums in `product` are, judged by a block of it against float64.

    That is less than one rounding as a rule, but many times more where values repeat, as they do
    in saturated units and discrete data: the roundings then all fall the same way.
    """
    eps = float(np.finfo(weighted.dtype).eps)
    if weighted.dtype == np.float64:
        return eps
    part = np.s_[: min(_MEASURED_COLUMNS, max(len(product) - 1, 1))]
    columns = weighted[:, part].astype(float)
    exact = columns.T @ columns
    sizes = np.sqrt(np.outer(exact.diagonal(), exact.diagonal()))
    errors = (product[part, part] - exact) / np.where(sizes > 0, sizes, 1)
    return max(eps / 4, float(np.sqrt(np.mean(errors**2))))


@kernel
def _accumulate(
    total: np.ndarray,
    product: np.ndarray,
    factor: float,
    excess: np.ndarray,
    between: float,
    step: np.ndarray,
) -> None:
    for i in range(len(total)):
        row, addend, a, b = total[i], product[i], excess[i], between * step[i]
        for j in range(len(total)):
            row[j] += factor * addend[j] - a * excess[j] + b * step[j]
