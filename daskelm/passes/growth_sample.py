"""Draws the bounded sample on which a layer grows, in one pass.

Each row gets a key, which is a hash of its values, and the sample is the rows with the least keys.
So it depends neither on the order of the rows nor on their chunks. Equal rows have one key, and
become one row with the sum of their weights. In a search a row's cell counts among its values, and
the cells do follow the order of the rows.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Batches, Memo, Pass
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.running import run_pass
from daskelm.maths.features.targets import ClassTargets, LabelCounts, Targets, label_positions
from daskelm.maths.features.variables import Compactor
from daskelm.maths.hashing import hash_integers, hash_rows
from daskelm.passes.checks import filter_rows
from daskelm.storage.stored_names import stored_as

# Yields the consecutive batches of a leaf, with each row's cell in place of its group.
Assign = Callable[[Iterable[Batch]], Iterable[Batch]]


@stored_as("SampledRows", "keys priority compact y weight copies cell")
class SampledRows(NamedTuple):
    """Distinct rows. Each field has an entry for each of them."""

    keys: np.ndarray
    priority: np.ndarray  # the key as a share of its range, over its class's rate; the least stay
    compact: np.ndarray  # X, as a `Compactor` gives it
    y: np.ndarray  # the columns of Y or, for classes, one column with the position of the label
    weight: np.ndarray  # with any class weight
    copies: np.ndarray  # how many equal rows it stands for
    cell: np.ndarray  # of a search's folds, or 0

    def select(self, rows: np.ndarray | slice) -> "SampledRows":
        return SampledRows(*(values[rows] for values in self))


@stored_as("LeastRows", "max_rows rows")
@dataclass(frozen=True)
class _LeastRows:
    """The summary of the pass: the distinct rows of least priority, in that order.

    Beyond `max_rows` it keeps one more, whose priority tells how likely the others were to be kept.
    """

    max_rows: int
    rows: SampledRows

    @classmethod
    def of(cls, max_rows: int, parts: list[SampledRows]) -> Self:
        """Return the summary of the parts' rows. It empties the list, to free them."""
        rows = SampledRows(*map(np.concatenate, zip(*parts, strict=True)))
        parts.clear()
        _, firsts, positions = np.unique(rows.keys, return_index=True, return_inverse=True)
        kept = np.argsort(rows.priority[firsts], kind="stable")[: max_rows + 1]
        weight, copies = (np.bincount(positions, sums)[kept] for sums in (rows.weight, rows.copies))
        return cls(max_rows, rows.select(firsts[kept])._replace(weight=weight, copies=copies))

    @property
    def threshold(self) -> float:
        """The priority above which no row can enter."""
        is_full = len(self.rows.keys) > self.max_rows
        return self.rows.priority[-1] if is_full else np.inf

    def merge(self, other: Self) -> Self:
        return self.of(self.max_rows, [self.rows, other.rows])

    def __sizeof__(self) -> int:
        return sum(values.nbytes for values in self.rows)


@stored_as(
    "GrowthSampler",
    "max_rows compactor targets class_counts missing seed assign",
    added="zero_share",
)
@dataclass(frozen=True)
class GrowthSampler:
    """Draws at most `max_rows` distinct rows, with a larger share of rare classes or events."""

    max_rows: int
    compactor: Compactor
    targets: Targets
    class_counts: LabelCounts | None
    missing: str  # the policy for missing values
    seed: int
    assign: Assign | None = None  # if the rows are in the cells of a search
    zero_share: float | None = None  # of the rows that have no event, if the targets are counts

    def draw(self, rows: Rows, leaf_step: int = 0) -> SampledRows:
        """Return the sample in random order, with weights that make up for its unequal chances."""
        cost = self.cost(rows, self.max_rows, self.compactor, leaf_step)
        memo = Memo("drawing a sample", (_LeastRows, SampledRows))
        least = run_pass(Pass("drawing a sample", self._sample_leaf, cost, memo), rows)
        sample = least.rows.select(slice(self.max_rows))
        chances = np.minimum(least.threshold * self._rates(sample.y), 1)
        sample = sample._replace(weight=sample.weight * (chances.min(initial=1) / chances))
        return sample.select(np.argsort(hash_integers(sample.keys, self.seed)))

    @staticmethod
    def row_bytes(rows: Rows, compactor: Compactor) -> int:
        """Return the size of one row of the sample."""
        itemsize = 4 if np.can_cast(rows["X"].dtype, np.float32) else 8
        return itemsize * compactor.n_columns + 8 * rows["y"].n_columns + 40

    @classmethod
    def cost(cls, rows: Rows, max_rows: int, compactor: Compactor, leaf_step: int = 0) -> Cost:
        """Return the cost of the pass that `draw` runs."""
        row_bytes = cls.row_bytes(rows, compactor)
        size = min(max_rows, len(rows)) * row_bytes
        return Cost(
            flops=50 * compactor.n_inputs + 10 * row_bytes + 5000,
            row_bytes=8 * compactor.n_inputs + 2 * row_bytes,
            task_bytes=3 * size,
            summary_bytes=size,
            finish_bytes=size,
            leaf_step=leaf_step,
        )

    @stored_as("_sample_leaf")
    def _sample_leaf(self, batches: Batches) -> _LeastRows:
        """Keep a leaf's rows of least priority. They are sorted only when many are waiting."""
        parts: list[SampledRows] = []
        threshold = np.inf
        for batch in self.assign(batches) if self.assign else batches:
            part = self._encode(filter_rows(batch, self.missing)[0])
            parts.append(part.select((part.priority <= threshold) & (part.weight > 0)))
            if sum(len(part.keys) for part in parts) > 1.5 * self.max_rows:
                least = _LeastRows.of(self.max_rows, parts)
                parts, threshold = [least.rows], least.threshold
                del least
        return _LeastRows.of(self.max_rows, parts)

    def _encode(self, batch: Batch) -> SampledRows:
        """Return a batch's usable rows in the sample's form."""
        targets, weight = self.targets, batch.weight
        if isinstance(targets, ClassTargets):
            codes = label_positions(batch.y.ravel(), targets.labels)
            y = codes[:, None].astype(float)
            if targets.class_weight is not None:
                weight = weight * targets.class_weight[codes]
        else:
            y, weight = targets.encode(batch.y, weight)
        cell = batch.groups.astype(np.int64) if self.assign else np.zeros(len(batch), np.int64)
        compact = self.compactor.apply(batch.X)
        keys = hash_integers(hash_rows(compact, self.seed), self.seed)  # so that y cannot cancel X
        keys ^= hash_rows(np.column_stack([y, cell]), self.seed)
        priority = keys * 2.0**-63 / self._rates(y)
        return SampledRows(keys, priority, compact, y, weight, np.ones(len(batch)), cell)

    def _rates(self, y: np.ndarray) -> np.ndarray:
        """Return how much each row is favoured. Half of the sample is shared equally by class.

        If most counts are 0, the rows with and without an event are two such classes.
        """
        if self.zero_share is not None and self.zero_share > 1 / 2:
            shares = np.where(y.any(axis=1), 1 - self.zero_share, self.zero_share)
            return (1 + 1 / (2 * shares)) / 2
        if self.class_counts is None:
            return np.ones(len(y))
        counts = np.maximum(self.class_counts.rows, 1)
        rates = (1 + counts.mean() / counts) / 2
        return rates[y[:, 0].astype(np.intp)]
