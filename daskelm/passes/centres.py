"""Reads a kernel's centres into memory: a sample of the rows, or all of them if they are few."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Batches, Memo, Pass, merge_all
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.running import run_pass
from daskelm.engine.sparse import to_dense
from daskelm.maths.features.kernel_layer import KernelLayer
from daskelm.maths.features.kernels import Kernel
from daskelm.maths.features.scaling import Scaler, as_floats
from daskelm.maths.hashing import hash_rows
from daskelm.passes.checks import RowCounts, filter_rows
from daskelm.storage.stored_names import stored_as


@stored_as("Centres", "most keys X numbers", renamed={"most": "max_rows", "numbers": "row_numbers"})
@dataclass(frozen=True)
class CentreSample:
    """A random sample of distinct rows of X: those with the least keys, in the keys' order.

    A key is a hash of a row's values, so neither the order of the rows nor their repeats matter.
    """

    max_rows: int
    keys: np.ndarray  # in ascending order
    X: np.ndarray
    row_numbers: np.ndarray

    @classmethod
    def draw(cls, rows: Rows, missing: str, max_rows: int, seed: int) -> Self:
        """Draw at most `max_rows` of the usable rows, in one pass."""
        summarise = partial(cls._sample_leaf, missing, max_rows, seed)
        memo = Memo("drawing centres", (cls,))
        return run_pass(Pass("drawing centres", summarise, cls.cost(rows, max_rows), memo), rows)

    @staticmethod
    def cost(rows: Rows, max_rows: int) -> Cost:
        """Return the cost of the pass that `draw` runs."""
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
        """Return the layer of Nyström features whose centres are the first `count` rows."""
        X = self.X[:count]
        return KernelLayer.from_rows(kernel, scaler, X, self.row_numbers[:count]).with_whitening(X)

    def merge(self, other: Self) -> Self:
        return self._keep_least(
            self.max_rows,
            keys=np.concatenate([self.keys, other.keys]),
            X=np.concatenate([self.X, other.X]),
            row_numbers=np.concatenate([self.row_numbers, other.row_numbers]),
        )

    @classmethod
    @stored_as("_of")
    def _sample_leaf(cls, missing: str, max_rows: int, seed: int, batches: Batches) -> Self:
        sample: Self | None = None
        for batch in batches:
            usable, _ = filter_rows(batch.with_row_numbers(), missing)
            X = as_floats(usable.X)
            keys = hash_rows(X, seed)
            eligible: slice | np.ndarray = slice(None)
            if sample is not None and len(sample.keys) == max_rows:  # only lesser keys can enter
                eligible = keys < sample.keys[-1]
            part = cls._keep_least(
                max_rows, keys[eligible], X[eligible], usable.row_numbers[eligible]
            )
            sample = part if sample is None else sample.merge(part)
        assert sample is not None
        return sample

    @classmethod
    def _keep_least(
        cls, max_rows: int, keys: np.ndarray, X: np.ndarray, row_numbers: np.ndarray
    ) -> Self:
        """Return the sample of the rows with the `max_rows` least distinct keys."""
        _, first_rows = np.unique(keys, return_index=True)
        chosen = first_rows[:max_rows]
        return cls(max_rows, keys[chosen], X[chosen], row_numbers[chosen])

    def __sizeof__(self) -> int:
        return self.X.nbytes


@dataclass(frozen=True)
class AllRows:
    """A summary that keeps every usable row, for a method that works on the whole kernel matrix."""

    parts: list[Batch]
    row_counts: RowCounts

    @classmethod
    def read(cls, name: str, rows: Rows, missing: str, cost: Cost) -> tuple[Batch, RowCounts]:
        """Read the usable rows in a pass of this name. Return them as a batch, and their counts."""
        summary = run_pass(Pass(name, partial(cls._read_leaf, missing), cost), rows)
        return Batch.concatenate(summary.parts), summary.row_counts

    @staticmethod
    def cost(rows: Rows, n_usable: int, matrices: int, factorisations: float, advice: str) -> Cost:
        """Return the cost of reading the rows and of then working on their n × n kernel matrix.

        The work holds `matrices` matrices of that size at once, and makes `factorisations`
        factorisations.
        """
        n = n_usable
        d = rows["X"].shape[1]
        return Cost(
            flops=100 * d + 2000,
            row_bytes=10 * d,
            shared_bytes=24 * n * d,
            finish_bytes=8 * matrices * n**2,
            finish_flops=4 * d * n**2 + factorisations * n**3,
            advice=advice,
        )

    def merge(self, other: Self) -> Self:
        return type(self)(self.parts + other.parts, self.row_counts.merge(other.row_counts))

    @classmethod
    def _read_leaf(cls, missing: str, batches: Batches) -> "AllRows":
        def copy_batch(batch: Batch) -> AllRows:
            usable, row_counts = filter_rows(batch.with_row_numbers(), missing, sketch=True)
            return cls([replace(usable, X=np.array(to_dense(usable.X)))], row_counts)

        return merge_all(map(copy_batch, batches))
