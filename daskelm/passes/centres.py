"""Brings some of the rows, or all of a few, into memory to be a kernel's centres."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Batches, Memo, Pass, merge_all
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.running import run_pass
from daskelm.maths.features.kernel_layer import KernelLayer
from daskelm.maths.features.kernels import Kernel
from daskelm.maths.features.scaling import Scaler, as_floats
from daskelm.maths.hashing import hash_rows
from daskelm.passes.checks import RowCounts, filter_rows
from daskelm.storage.stored_names import stored_as


@stored_as("Centres", "most keys X numbers", renamed={"most": "max_rows", "numbers": "row_numbers"})
@dataclass(frozen=True)
class CentreSample:
    """The distinct rows that have the least random keys, in that order.

    A key follows from a row's values, so neither the order of the rows nor their repeats matter.
    """

    max_rows: int
    keys: np.ndarray
    X: np.ndarray
    row_numbers: np.ndarray

    @classmethod
    def draw(cls, rows: Rows, missing: str, max_rows: int, seed: int) -> Self:
        summarise = partial(cls._of, missing, max_rows, seed)
        memo = Memo("drawing centres", (cls,))
        return run_pass(Pass("drawing centres", summarise, cls.cost(rows, max_rows), memo), rows)

    @staticmethod
    def cost(rows: Rows, max_rows: int) -> Cost:
        row_bytes = 8 * rows["X"].shape[1] + 16
        size = min(max_rows, len(rows)) * row_bytes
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
        return KernelLayer.from_rows(kernel, scaler, X, self.row_numbers[:count]).with_whitening(X)

    def merge(self, other: Self) -> Self:
        both = zip(self._arrays, other._arrays, strict=True)
        return self._least(self.max_rows, *map(np.concatenate, both))

    @classmethod
    @stored_as("_of")
    def _of(cls, missing: str, max_rows: int, seed: int, batches: Batches) -> Self:
        found: Self | None = None
        for batch in batches:
            usable = filter_rows(batch.with_row_numbers(), missing)[0]
            keys = hash_rows(X := as_floats(usable.X), seed)
            full = found is not None and len(found.keys) == max_rows
            new = keys < found.keys[-1] if found and full else slice(None)
            part = cls._least(max_rows, keys[new], X[new], usable.row_numbers[new])
            found = found.merge(part) if found else part
        assert found is not None
        return found

    @classmethod
    def _least(
        cls, max_rows: int, keys: np.ndarray, X: np.ndarray, row_numbers: np.ndarray
    ) -> Self:
        first = np.unique(keys, return_index=True)[1][:max_rows]
        return cls(max_rows, keys[first], X[first], row_numbers[first])

    @property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.keys, self.X, self.row_numbers

    def __sizeof__(self) -> int:
        return self.X.nbytes


@dataclass(frozen=True)
class AllRows:
    """The usable rows, for a method that works on the kernel's whole matrix."""

    parts: list[Batch]
    row_counts: RowCounts

    @classmethod
    def read(cls, name: str, rows: Rows, missing: str, cost: Cost) -> tuple[Batch, RowCounts]:
        found = run_pass(Pass(name, partial(cls._of, missing), cost), rows)
        return Batch.joined(found.parts), found.row_counts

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
        return type(self)(self.parts + other.parts, self.row_counts.merge(other.row_counts))

    @classmethod
    def _of(cls, missing: str, batches: Batches) -> Self:
        screened = (
            filter_rows(batch.with_row_numbers(), missing, sketch=True) for batch in batches
        )
        return merge_all(
            cls([replace(batch, X=np.array(batch.X))], row_counts) for batch, row_counts in screened
        )
