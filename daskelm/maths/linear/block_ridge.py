"""Ridge with HᵀH in square tiles, of which a step holds at most four."""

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

_MEASURED_COLUMNS = 65


@stored_as("Margins", "weight mean cross squares rounding")
@dataclass(frozen=True)
class MarginalSums:
    """What `Moments` holds, but for the part of HᵀH off its diagonal."""

    weight: float
    mean: np.ndarray
    cross: np.ndarray  # (width, n_targets)
    squares: np.ndarray
    rounding: np.ndarray  # that the tiles will have

    @classmethod
    def of(cls, batch: EncodedBatch, parts: Sequence[Layer], dtype: str) -> Self:
        X, Y, weight = batch
        share, root = weight / weight.sum(), np.sqrt(weight)[:, None]
        targets, columns, error = (Y - share @ Y) * root, [], 0.0
        for part in parts:
            H = part.features(X, dtype).astype(float, copy=False)
            H -= (mean := share @ H)
            H *= root
            columns.append((mean, H.T @ targets, np.einsum("ij,ij->j", H, H)))
            probe = (H[:, :_MEASURED_COLUMNS] / root.max()).astype(dtype)
            error = error or relative_error(probe, probe.T @ probe)
        mean, cross, squares = map(np.concatenate, zip(*columns, strict=True))
        squares = np.r_[squares, np.sum(targets**2, axis=0)]
        return cls(weight.sum(), np.r_[mean, share @ Y], cross, squares, error * squares)

    def merge(self, other: Self) -> Self:
        weight, step, width = self.weight + other.weight, other.mean - self.mean, len(self.cross)
        between = self.weight * (other.weight / weight)
        return type(self)(
            weight,
            self.mean + step * (other.weight / weight),
            self.cross + other.cross + between * np.outer(step[:width], step[width:]),
            self.squares + other.squares + between * step**2,
            self.rounding + other.rounding,
        )


def gram_block(
    batches: Iterable[EncodedBatch],
    parts: Sequence[tuple[Layer, np.ndarray]],
    dtype: str,
    max_rows: int,
) -> np.ndarray:
    """Σ w (a - mean)(b - mean)ᵀ, for two parts of a layer with their means, or one with itself."""
    sizes = [len(mean) for _, mean in parts]
    buffers = [aligned_buffer(max_rows, size, dtype) for size in sizes]
    total, product = np.zeros((sizes[0], sizes[-1])), np.empty((sizes[0], sizes[-1]), dtype)
    for X, _, weight in batches:
        unit, blocks = weight.mean(), []  # so that no scale of weights overflows a float32
        root = np.sqrt(weight / unit).astype(dtype)
        for (layer, mean), buffer in zip(parts, buffers, strict=True):
            block = buffer[: len(X)]
            layer.activate_centred(layer.project(X, block), block, mean.astype(dtype), root)
            blocks.append(block[:, : len(mean)])
        np.matmul(blocks[0].T, blocks[-1], out=product)
        for row, addend in zip(total, product, strict=True):
            row += unit * addend
    return total


def solve(
    task: Callable[..., Any], gram: dict[tuple[int, int], Any], sides: list[Any], alphas: list[Any]
) -> list[Any]:
    """The blocks of sides · (gram + diag(alphas))⁻¹, by Cholesky. NaN if there is no factor.

    `gram` has the tiles on and below the diagonal, and the others a block for each column.
    `task(name, function, *inputs)` stands for the function's result, whenever it is computed.
    """
    count = len(sides)
    blocks = gram | {(count, j): block for j, block in enumerate(sides)}  # as one more row
    for k in range(count):
        blocks[k, k] = task("factorising", _root, blocks[k, k], alphas[k])
        for i in range(k + 1, count + 1):
            blocks[i, k] = task("dividing", _divided, blocks[i, k], blocks[k, k])
            for j in range(k + 1, min(i + 1, count)):
                blocks[i, j] = task("updating", _reduced, blocks[i, j], blocks[i, k], blocks[j, k])
    found = [blocks[count, k] for k in range(count)]
    for k in reversed(range(count)):
        found[k] = task("substituting", _substituted, found[k], blocks[k, k])
        for j in range(k):
            found[j] = task("substituting", _lessened, found[j], found[k], blocks[k, j])
    return found


def _root(block: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """The factor's transpose, in the upper triangle."""
    root = np.array(block, order="C")
    return np.full_like(root, np.nan) if factorise(root, alpha) is None else root


def _divided(block: np.ndarray, root: np.ndarray) -> np.ndarray:
    lapack.divide_by_triangle(out := np.array(block, order="C"), np.ascontiguousarray(root))
    return out


def _reduced(block: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return _lessened(block, left, right.T)


def _lessened(block: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    product = left @ right
    return np.subtract(block, product, out=product)


def _substituted(block: np.ndarray, root: np.ndarray) -> np.ndarray:
    if np.isnan(root[0, 0]):
        return np.full_like(block, np.nan)
    return scipy.linalg.solve_triangular(root.T, block.T, "T", lower=True, check_finite=False).T
