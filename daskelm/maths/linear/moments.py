"""The weighted mean and scatter of the rows [H | Y], which are all that ridge needs of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from daskelm.maths.features.layer import have_shapes
from daskelm.maths.jit import kernel
from daskelm.storage.stored_names import stored_as

_MEASURED_COLUMNS = 64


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
    def pooled(cls, parts: Sequence[Self], counts: Sequence[int]) -> Self:
        """The moments of the parts' rows, with each part taken as often as its count says."""
        total = cls.empty(len(parts[0].mean))
        for part, count in zip(parts, map(int, counts), strict=True):
            if count and part.weight:
                total.add_in_place(
                    weight=count * part.weight, mean=part.mean, product=part.scatter, factor=count
                )
                total.rounding += count * part.rounding
        return total

    @property
    def squares(self) -> np.ndarray:
        """Of each column's distances from its mean."""
        return self.scatter.diagonal()

    def has_size(self, size: int) -> bool:
        """Return whether the arrays, which may come from a file, are all for this many columns."""
        return have_shapes(
            (self.mean, (size,)), (self.scatter, (size, size)), (self.rounding, (size,))
        )

    def merge(self, other: Self, sign: int = 1) -> Self:
        """The moments of both sets of rows or, with sign -1, of these rows without the others."""
        rounding = self.rounding + other.rounding
        total = type(self)(self.weight, self.mean, self.scatter.copy(), rounding)
        if other.weight:
            total.add_in_place(
                weight=sign * other.weight, mean=other.mean, product=other.scatter, factor=sign
            )
        return total

    def take(self, columns: np.ndarray, constant: float) -> Self:
        """These columns of z, in order; -1 stands for a new column that is `constant`."""
        new = columns < 0
        scatter = self.scatter[np.ix_(columns, columns)]
        scatter[new], scatter[:, new] = 0, 0
        mean = np.where(new, constant, self.mean[columns])
        return type(self)(self.weight, mean, scatter, np.where(new, 0, self.rounding[columns]))

    def add_in_place(
        self,
        *,
        weight: float,
        mean: np.ndarray,
        product: np.ndarray,
        factor: float,
        excess: np.ndarray | None = None,
    ) -> None:
        """Add rows of this weight and mean, whose scatter is factor · product - excess excessᵀ.

        It is the pairwise update of Chan, Golub and LeVeque (1979).
        """
        if excess is None:
            excess = np.zeros_like(mean)
        step = mean - self.mean
        total_weight = self.weight + weight
        between = self.weight * (weight / total_weight)
        _accumulate(self.scatter, product, float(factor), excess, between, step)
        self.mean = self.mean + step * (weight / total_weight)
        self.weight = total_weight

    def __sizeof__(self) -> int:
        return self.scatter.nbytes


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
