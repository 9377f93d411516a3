"""Ways to assign each row to a cell. None depends on how the rows are chunked.

A `pattern` lists cells, each as often as its share of the rows. Each row gets a position in a
random permutation, and goes to the cell `pattern[position % len(pattern)]`.
"""

import hashlib
import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, Self

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Batches, Pass, merge_all
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.running import run_pass
from daskelm.errors import InputError
from daskelm.maths.features.targets import label_positions, unique_labels
from daskelm.maths.hashing import hash_integers, permute_indices
from daskelm.passes.checks import filter_rows, find_missing
from daskelm.storage.stored_names import stored_as

# Stratifying counts the classes in each segment of the rows. The table has about this many entries,
# unless there are so many classes that it would then have too few segments.
_TABLE_ENTRIES = 2**16
_MIN_SEGMENTS = 256

_MAX_PACKED_GROUPS = 10_000  # more groups than these even out among the cells by chance
_COUNTING_COST = Cost(flops=5000, row_bytes=200, batch_rows=2**16)  # of a pass that reads no X


class FoldAssigner(Protocol):
    """Puts each row in a cell, so that every leaf of a pass can do so for its own rows."""

    @property
    def leaf_step(self) -> int:
        """The number of rows at whose multiples a leaf must begin, or 0 if it may at any row."""

    def assign(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield the consecutive batches of a leaf, with each row's cell in place of its group."""


class _StatelessAssigner:
    """An assigner that finds the cells of a batch from that batch alone."""

    leaf_step = 0

    def assign(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        return (replace(batch, groups=self.cells(batch)) for batch in batches)

    def cells(self, batch: Batch) -> np.ndarray:
        """Return the cell of each row."""
        raise NotImplementedError


@stored_as("AtRandom", "n_rows pattern seed")
@dataclass(frozen=True)
class AtRandom(_StatelessAssigner):
    """Assigns the rows at random, in the shares that the pattern gives."""

    n_rows: int
    pattern: np.ndarray
    seed: int

    def cells(self, batch: Batch) -> np.ndarray:
        shuffled = permute_indices(np.arange(batch.start, batch.stop), self.n_rows, self.seed)
        return self.pattern[shuffled % len(self.pattern)]


@stored_as("InOrder", "bounds")
@dataclass(frozen=True)
class InOrder(_StatelessAssigner):
    """Makes each cell a run of consecutive rows."""

    bounds: np.ndarray  # the first row of each cell but the first

    def cells(self, batch: Batch) -> np.ndarray:
        return np.searchsorted(self.bounds, np.arange(batch.start, batch.stop), side="right")


@stored_as("AsListed", "cell_of_row")
@dataclass(frozen=True)
class AsListed(_StatelessAssigner):
    """Looks up each row's cell in an array that is held in memory."""

    cell_of_row: np.ndarray

    def cells(self, batch: Batch) -> np.ndarray:
        return self.cell_of_row[batch.start : batch.stop]


@stored_as("ByClass", "labels leaf_step before pattern seed", renamed={"before": "counts_before"})
@dataclass(frozen=True)
class ByClass:
    """Stratifies: every class is shared among the cells as the pattern says.

    Each class has a run of consecutive positions, and its rows are permuted at random within that
    run. A row's place before the permutation is its rank in its class, which a leaf works out from
    the counts of the segments of rows before it.
    """

    labels: np.ndarray
    leaf_step: int  # the rows in a segment
    counts_before: np.ndarray  # [segment, class]: the rows in earlier segments; the totals are last
    pattern: np.ndarray
    seed: int

    @classmethod
    def of(cls, rows: Rows, labels: np.ndarray, pattern: np.ndarray, seed: int) -> Self:
        """Return the assigner for these rows, whose classes it counts in a pass over y."""
        max_segments = max(_TABLE_ENTRIES // len(labels), _MIN_SEGMENTS)
        step = -(-len(rows) // max_segments)
        n_segments = -(-len(rows) // step)
        shape = (n_segments + 1, len(labels))
        cost = replace(_COUNTING_COST, summary_bytes=8 * shape[0] * shape[1])
        job = Pass("counting classes", partial(_ClassCounts.of, labels, step, shape), cost)
        counts = run_pass(job, rows.without("X", "groups")).table
        return cls(labels, step, np.cumsum(counts, axis=0), pattern, seed)

    def assign(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        sizes = self.counts_before[-1]
        run_starts = np.cumsum(sizes) - sizes
        seeds = hash_integers(np.arange(len(sizes)), self.seed)
        n_before = None  # the rows of each class before this batch
        for batch in batches:
            if n_before is None:
                n_before = self.counts_before[batch.start // self.leaf_step]
            indices, codes = _find_labelled(batch, self.labels)
            counts = np.bincount(codes, minlength=len(sizes))
            order = codes.argsort(kind="stable")
            indices, codes = indices[order], codes[order]
            ranks = np.arange(len(codes)) + (n_before - np.cumsum(counts) + counts)[codes]
            shuffled = run_starts[codes] + permute_indices(ranks, sizes[codes], seeds[codes])
            cells = np.zeros(len(batch), np.intp)
            cells[indices] = self.pattern[shuffled % len(self.pattern)]
            n_before = n_before + counts
            yield replace(batch, groups=cells)


@stored_as("ByGroup", "keys cell_of_key pattern seed")
@dataclass(frozen=True)
class ByGroup(_StatelessAssigner):
    """Keeps the rows of each group in one cell.

    Many groups are assigned by a hash of their keys. Few would fill the cells unevenly that way, so
    they are packed: from the largest on, each goes to the cell that is emptiest for its share.
    """

    keys: np.ndarray | None  # of the groups, sorted; None if they are not packed
    cell_of_key: np.ndarray | None
    pattern: np.ndarray
    seed: int

    @classmethod
    def of(cls, groups: "GroupSizes", pattern: np.ndarray, seed: int) -> Self:
        """Return the assigner for groups of these sizes."""
        if groups.count > _MAX_PACKED_GROUPS:
            return cls(None, None, pattern, seed)
        shares = np.bincount(pattern)
        loads = [(0.0, cell) for cell in range(len(shares))]
        cell_of_key = np.empty(groups.count, np.intp)
        for group in np.lexsort((hash_integers(groups.keys, seed), -groups.rows)):
            load, cell = loads[0]
            cell_of_key[group] = cell
            heapq.heapreplace(loads, (load + groups.rows[group] / shares[cell], cell))
        return cls(groups.keys, cell_of_key, pattern, seed)

    def cells(self, batch: Batch) -> np.ndarray:
        keys = group_keys(batch)
        if self.keys is None or self.cell_of_key is None:
            return self.pattern[hash_integers(keys, self.seed) % len(self.pattern)]
        return self.cell_of_key.take(np.searchsorted(self.keys, keys), mode="clip")


@dataclass(frozen=True)
class GroupSizes:
    """Each group's key and number of usable rows. Counting stops once too many are seen to pack."""

    keys: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, rows: Rows) -> "GroupSizes":
        """Count the rows of each group, in a pass that does not read X."""
        job = Pass("counting groups", cls._count_leaf, _COUNTING_COST)
        return run_pass(job, rows.without("X"))

    @property
    def count(self) -> int:
        """The number of groups that have been counted."""
        return len(self.keys)

    def merge(self, other: Self) -> Self:
        if self.count > _MAX_PACKED_GROUPS:
            return self
        return self._sum_by_key(np.r_[self.keys, other.keys], np.r_[self.rows, other.rows])

    @classmethod
    def _count_leaf(cls, batches: Batches) -> Self:
        usable = (
            filter_rows(replace(batch, groups=group_keys(batch)), "drop")[0] for batch in batches
        )
        return merge_all(cls._sum_by_key(batch.groups, np.ones(len(batch))) for batch in usable)

    @classmethod
    def _sum_by_key(cls, keys: np.ndarray, rows: np.ndarray) -> Self:
        keys, codes = np.unique(keys, return_inverse=True)
        return cls(keys, np.bincount(codes, rows))


@dataclass(frozen=True)
class _ClassCounts:
    """The number of rows of each class in each segment of the rows."""

    table: np.ndarray  # [1 + segment, class]; its first row is 0

    @classmethod
    def of(cls, labels: np.ndarray, step: int, shape: tuple[int, int], batches: Batches) -> Self:
        """Count the batches of one leaf, in segments of `step` rows."""
        table = np.zeros(shape, np.int64)
        for batch in batches:
            indices, codes = _find_labelled(batch, labels)
            np.add.at(table, (1 + (batch.start + indices) // step, codes), 1)
        return cls(table)

    def merge(self, other: Self) -> Self:
        return type(self)(self.table + other.table)


def _find_labelled(batch: Batch, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the batch's rows that have a weight and one of the labels, and each one's code."""
    usable, _ = filter_rows(replace(batch, X=None, groups=None).with_row_numbers(), "drop")
    codes = label_positions(usable.y.ravel(), labels)
    return usable.row_numbers[codes >= 0] - batch.start, codes[codes >= 0]


def group_keys(batch: Batch) -> np.ndarray:
    """Return a whole number for each row's group, which is the same in every process."""
    is_missing = find_missing(batch.groups)
    if is_missing is not None:
        raise InputError(
            f"Row {batch.start + int(is_missing.argmax()):,} (counting from 0) has no group. Give "
            "every row one, or leave such rows out."
        )
    if batch.groups.dtype.kind in "biumM":
        return batch.groups.astype(np.int64)
    groups = batch.groups
    if groups.dtype.kind == "f":
        groups = groups + 0  # so that -0.0 and 0.0 are one group
    values, codes = unique_labels(groups)
    digests = (hashlib.blake2b(ascii(v).encode(), digest_size=8).digest() for v in values.tolist())
    return np.frombuffer(b"".join(digests), np.int64)[codes]
