"""The weighted mean and scatter of the rows [H | Y], which are all that ridge needs of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from daskelm.maths.hidden import HiddenLayer, tile_buffer
from daskelm.maths.jit import kernel

_SHIFT_ROWS = 64
_MEASURED_COLUMNS, _BATCHES_PER_MEASUREMENT = 64, 8


class Batch(NamedTuple):
    """Rows that are ready for training."""

    X: np.ndarray  # (m, n_inputs)
    Y: np.ndarray  # (m, n_targets)
    weight: np.ndarray  # (m,), positive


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
        cls, batches: Iterable[Batch], layer: HiddenLayer, n_targets: int, dtype: str, most: int
    ) -> Self:
        """Sum over batches of at most `most` rows: products in `dtype`, totals in float64.

        A batch becomes the tile √w [H - shift | Y - shift | 1], and one symmetric product of the
        tile gives every sum. The shift is a rough mean, which keeps that product's rounding small.
        """
        h = layer.shape.width
        size = h + n_targets
        total = cls.empty(size)
        buffer, product = tile_buffer(most, size + 1, dtype), np.empty((size + 1, size + 1), dtype)
        # An overflow leaves the moments not finite, which the solve reports.
        with np.errstate(over="ignore", invalid="ignore"):
            for index, (X, Y, weight) in enumerate(batches):
                unit = weight.mean()  # so that no scale of weights can overflow a float32
                root = np.sqrt(weight / unit).astype(dtype)
                sample = slice(None, None, -(-len(X) // _SHIFT_ROWS))
                shift = layer.features(X[sample], dtype).mean(axis=0)
                target_shift = weight @ Y / weight.sum()

                layer.write(X, buffer[: len(X)], shift, root)
                tile = buffer[: len(X), : size + 1]
                tile[:, h:size] = (Y - target_shift) * root[:, None]
                tile[:, size] = root
                np.matmul(tile.T, tile, out=product)

                mass = weight.sum()
                offset = product[size, :size].astype(float) * (unit / mass)
                mean = np.concatenate([shift, target_shift]) + offset
                total._absorb(mass, mean, product, unit, offset * np.sqrt(mass))
                if index % _BATCHES_PER_MEASUREMENT == 0:
                    error = _relative_error(tile, product)
                total.rounding += error * unit * product.diagonal()[:size]
        return total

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


def _relative_error(tile: np.ndarray, product: np.ndarray) -> float:
    """How far off the sums in `product` are, judged by a block of it against float64.

    That is less than one rounding as a rule, but many times more where values repeat, as they do
    in saturated units and discrete data: the roundings then all fall the same way.
    """
    eps = float(np.finfo(tile.dtype).eps)
    if tile.dtype == np.float64:
        return eps
    part = np.s_[: min(_MEASURED_COLUMNS, len(product) - 1)]
    columns = tile[:, part].astype(float)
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
