"""Ridge with HᵀH in square tiles, of which a step holds at most four."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.linalg

from daskelm.maths.features.layer import Layer, tile_buffer
from daskelm.maths.linear import lapack
from daskelm.maths.linear.moments import Batch, relative_error
from daskelm.maths.linear.ridge import factorise
from daskelm.storage.stored_names import stored_as

_MEASURED_COLUMNS = 65


@stored_as("Margins", "weight mean cross squares rounding")
@dataclass(frozen=True)
class Margins:
    """What `Moments` holds, but for the part of HᵀH off its diagonal."""

    weight: float
    mean: np.ndarray
    cross: np.ndarray  # (width, n_targets)
    squares: np.ndarray
    rounding: np.ndarray  # that the tiles will have

    @classmethod
    def of(cls, batch: Batch, parts: Sequence[Layer], dtype: str) -> Self:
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


def gram_tile(
    batches: Iterable[Batch], parts: Sequence[tuple[Layer, np.ndarray]], dtype: str, most: int
) -> np.ndarray:
    """Σ w (a - mean)(b - mean)ᵀ, for two parts of a layer with their means, or one with itself."""
    sizes = [len(mean) for _, mean in parts]
    buffers = [tile_buffer(most, size, dtype) for size in sizes]
    total, product = np.zeros((sizes[0], sizes[-1])), np.empty((sizes[0], sizes[-1]), dtype)
    for X, _, weight in batches:
        unit, tiles = weight.mean(), []  # so that no scale of weights overflows a float32
        root = np.sqrt(weight / unit).astype(dtype)
        for (layer, mean), buffer in zip(parts, buffers, strict=True):
            tile = buffer[: len(X)]
            layer.activate(layer.project(X, tile), tile, mean.astype(dtype), root)
            tiles.append(tile[:, : len(mean)])
        np.matmul(tiles[0].T, tiles[-1], out=product)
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
    tiles = gram | {(count, j): block for j, block in enumerate(sides)}  # as one more row
    for k in range(count):
        tiles[k, k] = task("factorising", _root, tiles[k, k], alphas[k])
        for i in range(k + 1, count + 1):
            tiles[i, k] = task("dividing", _divided, tiles[i, k], tiles[k, k])
            for j in range(k + 1, min(i + 1, count)):
                tiles[i, j] = task("updating", _reduced, tiles[i, j], tiles[i, k], tiles[j, k])
    found = [tiles[count, k] for k in range(count)]
    for k in reversed(range(count)):
        found[k] = task("substituting", _substituted, found[k], tiles[k, k])
        for j in range(k):
            found[j] = task("substituting", _lessened, found[j], found[k], tiles[k, j])
    return found


def _root(tile: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """The factor's transpose, in the upper triangle."""
    root = np.array(tile, order="C")
    return np.full_like(root, np.nan) if factorise(root, alpha) is None else root


def _divided(tile: np.ndarray, root: np.ndarray) -> np.ndarray:
    lapack.over_triangle(out := np.array(tile, order="C"), np.ascontiguousarray(root))
    return out


def _reduced(tile: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return _lessened(tile, left, right.T)


def _lessened(tile: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    product = left @ right
    return np.subtract(tile, product, out=product)


def _substituted(block: np.ndarray, root: np.ndarray) -> np.ndarray:
    if np.isnan(root[0, 0]):
        return np.full_like(block, np.nan)
    return scipy.linalg.solve_triangular(root.T, block.T, "T", lower=True, check_finite=False).T
