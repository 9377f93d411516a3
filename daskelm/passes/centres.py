"""Brings some of the rows, or all of a few, into memory to be a kernel's centres."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Memo, Pass, Tiles, merged
from daskelm.engine.rows import Rows, Tile
from daskelm.engine.running import run
from daskelm.maths.features.kernel_layer import KernelLayer
from daskelm.maths.features.kernels import Kernel
from daskelm.maths.features.scaling import Scaler, as_floats
from daskelm.maths.hashing import row_keys
from daskelm.passes.checks import Tally, screen
from daskelm.storage.stored_names import stored_as


@stored_as("Centres", "most keys X numbers")
@dataclass(frozen=True)
class Centres:
    """The distinct rows that have the least random keys, in that order.

    A key follows from a row's values, so neither the order of the rows nor their repeats matter.
    """

    most: int
    keys: np.ndarray
    X: np.ndarray
    numbers: np.ndarray

    @classmethod
    def draw(cls, rows: Rows, missing: str, most: int, seed: int) -> Self:
        summarise = partial(cls._of, missing, most, seed)
        memo = Memo("drawing centres", (cls,))
        return run(Pass("drawing centres", summarise, cls.cost(rows, most), memo), rows)

    @staticmethod
    def cost(rows: Rows, most: int) -> Cost:
        row_bytes = 8 * rows["X"].shape[1] + 16
        size = min(most, len(rows)) * row_bytes
        return Cost(
            flops=20 * row_bytes + 5000,
            row_bytes=row_bytes,
            task_bytes=3 * size,
            summary_bytes=size,
            advice="use fewer centres",
        )

    def layer(self, kernel: Kernel, scaler: Scaler, count: int) -> KernelLayer:
        """The Nyström features of the first centres."""
        X = self.X[:count]
        return KernelLayer.about(kernel, scaler, X, self.numbers[:count]).whitened(X)

    def merge(self, other: Self) -> Self:
        both = zip(self._arrays, other._arrays, strict=True)
        return self._least(self.most, *map(np.concatenate, both))

    @classmethod
    @stored_as("_of")
    def _of(cls, missing: str, most: int, seed: int, tiles: Tiles) -> Self:
        found: Self | None = None
        for tile in tiles:
            usable = screen(tile.numbered(), missing)[0]
            keys = row_keys(X := as_floats(usable.X), seed)
            full = found is not None and len(found.keys) == most
            new = keys < found.keys[-1] if found and full else slice(None)
            part = cls._least(most, keys[new], X[new], usable.numbers[new])
            found = found.merge(part) if found else part
        assert found is not None
        return found

    @classmethod
    def _least(cls, most: int, keys: np.ndarray, X: np.ndarray, numbers: np.ndarray) -> Self:
        first = np.unique(keys, return_index=True)[1][:most]
        return cls(most, keys[first], X[first], numbers[first])

    @property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.keys, self.X, self.numbers

    def __sizeof__(self) -> int:
        return self.X.nbytes


@dataclass(frozen=True)
class AllRows:
    """The usable rows, for a method that works on the kernel's whole matrix."""

    parts: list[Tile]
    tally: Tally

    @classmethod
    def read(cls, name: str, rows: Rows, missing: str, cost: Cost) -> tuple[Tile, Tally]:
        found = run(Pass(name, partial(cls._of, missing), cost), rows)
        return Tile.joined(found.parts), found.tally

    @staticmethod
    def cost(rows: Rows, n_usable: int, matrices: int, factorings: float, advice: str) -> Cost:
        """With so many of the kernel's matrices held at once, and so many of them factorised."""
        n, d = n_usable, rows["X"].shape[1]
        return Cost(
            flops=100 * d + 2000,
            row_bytes=10 * d,
            shared_bytes=24 * n * d,
            finish_bytes=8 * matrices * n**2,
            finish_flops=4 * d * n**2 + factorings * n**3,
            advice=advice,
        )

    def merge(self, other: Self) -> Self:
        return type(self)(self.parts + other.parts, self.tally.merge(other.tally))

    @classmethod
    def _of(cls, missing: str, tiles: Tiles) -> Self:
        screened = (screen(tile.numbered(), missing, sketch=True) for tile in tiles)
        return merged(cls([replace(tile, X=np.array(tile.X))], tally) for tile, tally in screened)
