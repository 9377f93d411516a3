"""The weighted mean and scatter of the rows [H | Y], which are all that ridge needs of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from daskelm.maths.features.layer import have_shapes
from daskelm.maths.jit import row_strips, twin_of
from daskelm.storage.stored_names import stored_as

_MEASURED_COLUMNS = 64  # of a product, that are computed again in float64 to measure its rounding


class EncodedBatch(NamedTuple):
    """A batch of rows that are ready for training, with y encoded as columns of numbers."""

    X: np.ndarray  # (m, n_inputs)
    Y: np.ndarray  # (m, n_targets)
    weight: np.ndarray  # (m,), positive


@stored_as("Moments", "weight mean scatter rounding")
@dataclass
class Moments:
    """The weighted mean and scatter of the rows z = [h | y], in float64.

    `scatter` is Σ w (z - mean)(z - mean)ᵀ, so it holds HᵀH and HᵀY, centred. Centred sums merge
    without the cancellation that raw squares suffer. `rounding` follows what the arithmetic has
    cost so far: scatter[i, j] is off by about √(rounding[i] · rounding[j]).
    """

    weight: float  # the total of the rows' weights
    mean: np.ndarray  # (size,), for the width + n_targets columns of z
    scatter: np.ndarray  # (size, size)
    rounding: np.ndarray  # (size,)

    @classmethod
    def empty(cls, size: int) -> Self:
        # The pages of `np.zeros` would fault twice, when they are read and when they are written.
        return cls(0.0, np.zeros(size), np.full((size, size), 0.0), np.zeros(size))

    @classmethod
    def pool(cls, parts: Sequence[Self], counts: Sequence[int]) -> Self:
        """Return the moments of the parts' rows, with each part repeated as its count says."""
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
        """Each column's weighted sum of squared distances from its mean."""
        return self.scatter.diagonal()

    def has_size(self, size: int) -> bool:
        """Return whether the arrays, which may come from a file, are all for this many columns."""
        return have_shapes(
            (self.mean, (size,)), (self.scatter, (size, size)), (self.rounding, (size,))
        )

    def merge(self, other: Self, sign: int = 1) -> Self:
        """Return the moments of both sets of rows or, with sign -1, of these less the others."""
        rounding = self.rounding + other.rounding
        total = type(self)(self.weight, self.mean, self.scatter.copy(), rounding)
        if other.weight:
            total.add_in_place(
                weight=sign * other.weight, mean=other.mean, product=other.scatter, factor=sign
            )
        return total

    def take(self, columns: np.ndarray, constant: float) -> Self:
        """Return the moments of these columns of z. Column -1 is a new one, all `constant`."""
        is_new = columns < 0
        scatter = self.scatter[np.ix_(columns, columns)]
        scatter[is_new] = 0
        scatter[:, is_new] = 0
        mean = np.where(is_new, constant, self.mean[columns])
        return type(self)(self.weight, mean, scatter, np.where(is_new, 0, self.rounding[columns]))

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
        mean_change = mean - self.mean
        total_weight = self.weight + weight
        between_weight = self.weight * (weight / total_weight)
        _accumulate(self.scatter, product, float(factor), excess, between_weight, mean_change)
        self.mean = self.mean + mean_change * (weight / total_weight)
        self.weight = total_weight

    def __sizeof__(self) -> int:
        return self.scatter.nbytes


def relative_error(weighted: np.ndarray, product: np.ndarray) -> float:
    """Return the relative rounding of `product` = weightedᵀ weighted, from a block in float64.

    That is less than one rounding as a rule, but many times more where values repeat, as they do in
    saturated units and discrete data: the roundings then all fall the same way.
    """
    eps = float(np.finfo(weighted.dtype).eps)
    if weighted.dtype == np.float64:
        return eps
    block = np.s_[: min(_MEASURED_COLUMNS, max(len(product) - 1, 1))]
    columns = weighted[:, block].astype(float)
    exact = columns.T @ columns
    scales = np.sqrt(np.outer(exact.diagonal(), exact.diagonal()))
    errors = (product[block, block] - exact) / np.where(scales > 0, scales, 1)
    return max(eps / 4, float(np.sqrt(np.mean(errors**2))))


def _accumulate_in_numpy(
    total: np.ndarray,
    product: np.ndarray,
    factor: float,
    excess: np.ndarray,
    between_weight: float,
    mean_change: np.ndarray,
) -> None:
    for rows in row_strips(total):
        addend = factor * product[: len(total), : len(total)][rows].astype(float)
        addend -= np.outer(excess[rows], excess)
        total[rows] += addend + np.outer(between_weight * mean_change[rows], mean_change)


@twin_of(_accumulate_in_numpy, works_in_strips=True)
def _accumulate(
    total: np.ndarray,
    product: np.ndarray,
    factor: float,
    excess: np.ndarray,
    between_weight: float,
    mean_change: np.ndarray,
) -> None:
    """Add three terms to `total` in place, with no temporary matrix.

    They are factor · product, -excess excessᵀ and between_weight · mean_change mean_changeᵀ.
    """
    for i in range(len(total)):
        row, addend, a, b = total[i], product[i], excess[i], between_weight * mean_change[i]
        for j in range(len(total)):
            row[j] += factor * addend[j] - a * excess[j] + b * mean_change[j]
