"""Ridge with HᵀH in square blocks, of which a step holds at most four.

One pass sums everything but HᵀH into `MarginalSums`. `gram_block` then sums each block of HᵀH, and
`solve` lays out a block Cholesky solve of (HᵀH + alpha I) β = HᵀY as tasks.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.linalg

from daskelm.maths.features.layer import Layer, aligned_buffer
from daskelm.maths.linear import lapack
from daskelm.maths.linear.moments import EncodedBatch, relative_error
from daskelm.maths.linear.ridge import factorise
from daskelm.storage.stored_names import stored_as

_MEASURED_COLUMNS = 65  # that go to `relative_error`, which leaves out the last


@stored_as("Margins", "weight mean cross squares rounding")
@dataclass(frozen=True)
class MarginalSums:
    """The sums that `Moments` holds, without the part of HᵀH that is off its diagonal."""

    weight: float
    mean: np.ndarray
    cross: np.ndarray  # (width, n_targets)
    squares: np.ndarray  # the diagonal of the scatter
    rounding: np.ndarray  # that the blocks of HᵀH will have

    @classmethod
    def of(cls, batch: EncodedBatch, parts: Sequence[Layer], dtype: str) -> Self:
        """Return the sums of one batch, for a layer that is given as its `parts`."""
        X, Y, weight = batch
        share = weight / weight.sum()
        root_weight = np.sqrt(weight)[:, None]
        targets = (Y - share @ Y) * root_weight
        part_sums = []
        error = 0.0
        for part in parts:
            H = part.features(X, dtype).astype(float, copy=False)
            mean = share @ H
            H -= mean
            H *= root_weight
            part_sums.append((mean, H.T @ targets, np.einsum("ij,ij->j", H, H)))
            probe = (H[:, :_MEASURED_COLUMNS] / root_weight.max()).astype(dtype)
            if not error:  # the first part stands for them all
                error = relative_error(probe, probe.T @ probe)
        mean, cross, squares = map(np.concatenate, zip(*part_sums, strict=True))
        squares = np.r_[squares, np.sum(targets**2, axis=0)]
        return cls(
            weight=weight.sum(),
            mean=np.r_[mean, share @ Y],
            cross=cross,
            squares=squares,
            rounding=error * squares,
        )

    def merge(self, other: Self) -> Self:
        """Return the sums of both sets of rows."""
        weight = self.weight + other.weight
        mean_change = other.mean - self.mean
        width = len(self.cross)
        between_weight = self.weight * (other.weight / weight)
        cross_change = between_weight * np.outer(mean_change[:width], mean_change[width:])
        return type(self)(
            weight=weight,
            mean=self.mean + mean_change * (other.weight / weight),
            cross=self.cross + other.cross + cross_change,
            squares=self.squares + other.squares + between_weight * mean_change**2,
            rounding=self.rounding + other.rounding,
        )


def gram_block(
    batches: Iterable[EncodedBatch],
    parts: Sequence[tuple[Layer, np.ndarray]],
    dtype: str,
    max_rows: int,
) -> np.ndarray:
    """Return one block of the centred HᵀH, Σ w (a - mean of a)(b - mean of b)ᵀ.

    a and b are the features of two parts of a layer, each given with its mean, or of one part for a
    block on the diagonal. Products are in `dtype`, and the total in float64.
    """
    sizes = [len(mean) for _, mean in parts]
    buffers = [aligned_buffer(max_rows, size, dtype) for size in sizes]
    total = np.zeros((sizes[0], sizes[-1]))
    product = np.empty((sizes[0], sizes[-1]), dtype)
    for X, _, weight in batches:
        mean_weight = weight.mean()  # divided out, so that no scale of weights overflows a float32
        features = []
        root_weight = np.sqrt(weight / mean_weight).astype(dtype)
        for (layer, mean), buffer in zip(parts, buffers, strict=True):
            H = buffer[: len(X)]
            layer.activate_centred(layer.project(X, H), H, mean.astype(dtype), root_weight)
            features.append(H[:, : len(mean)])
        np.matmul(features[0].T, features[-1], out=product)
        for row, addend in zip(total, product, strict=True):
            row += mean_weight * addend
    return total


def solve(
    task: Callable[..., Any], gram: dict[tuple[int, int], Any], rhs: list[Any], alphas: list[Any]
) -> list[Any]:
    """Return the blocks of rhs · (gram + diag(alphas))⁻¹, by block Cholesky factorisation.

    `gram` has the blocks on and below the diagonal. `rhs` and `alphas` have an item for each column
    of blocks, of shapes (n_rhs, side) and (side,). The result is NaN if there is no factor.

    `task(name, function, *inputs)` stands for the function's result, whenever it is computed.
    """
    n_blocks = len(rhs)
    # The right-hand sides are one more row of blocks, so factorising also substitutes forwards.
    blocks = gram | {(n_blocks, j): block for j, block in enumerate(rhs)}
    for k in range(n_blocks):
        blocks[k, k] = task("factorising", _factorise_block, blocks[k, k], alphas[k])
        for i in range(k + 1, n_blocks + 1):
            blocks[i, k] = task("dividing", _divide_by_factor, blocks[i, k], blocks[k, k])
            for j in range(k + 1, min(i + 1, n_blocks)):
                blocks[i, j] = task(
                    "updating", _subtract_outer_product, blocks[i, j], blocks[i, k], blocks[j, k]
                )
    solution = [blocks[n_blocks, k] for k in range(n_blocks)]
    for k in reversed(range(n_blocks)):
        solution[k] = task("substituting", _back_substitute, solution[k], blocks[k, k])
        for j in range(k):
            solution[j] = task(
                "substituting", _subtract_product, solution[j], solution[k], blocks[k, j]
            )
    return solution


def _factorise_block(block: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Return Lᵀ for block + diag(alpha) = L Lᵀ, in the upper triangle, or NaN if there is none."""
    upper = np.array(block, order="C")
    return np.full_like(upper, np.nan) if factorise(upper, alpha) is None else upper


def _divide_by_factor(block: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Return block · L⁻ᵀ, where `upper` holds Lᵀ."""
    out = np.array(block, order="C")
    lapack.divide_by_triangle(out, np.ascontiguousarray(upper))
    return out


def _subtract_outer_product(block: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return block - left · rightᵀ."""
    return _subtract_product(block, left, right.T)


def _subtract_product(block: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return block - left · right, in one new array."""
    product = left @ right
    return np.subtract(block, product, out=product)


def _back_substitute(block: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Return block · L⁻¹, where `upper` holds Lᵀ, or NaN if the factorisation failed."""
    if np.isnan(upper[0, 0]):
        return np.full_like(block, np.nan)
    return scipy.linalg.solve_triangular(upper.T, block.T, "T", lower=True, check_finite=False).T
