"""Ways to deal the rows into cells, as cards are dealt. None depends on how rows are chunked.

A `pattern` lists cells, each as often as its share of the rows. A row draws a ticket, and goes to
the cell that the pattern, repeated without end, has at that number.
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
from daskelm.maths.features.targets import distinct, positions
from daskelm.maths.hashing import hash_integers, permute_indices
from daskelm.passes.checks import filter_rows, find_missing
from daskelm.storage.stored_names import stored_as

_TABLE_ENTRIES, _FEWEST_BLOCKS = 2**16, 256
_PACKED_GROUPS = 10_000  # more than these even out by chance
_SMALL_PASS = Cost(flops=5000, row_bytes=200, batch_rows=2**16)


class FoldAssigner(Protocol):
    @property
    def leaf_step(self) -> int:
        """If not 0, dealing can begin only at its multiples."""

    def assign(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The consecutive tiles of a leaf, with each row's cell in place of its group."""


class _ByBatch:
    leaf_step = 0

    def assign(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        return (replace(batch, groups=self.cells(batch)) for batch in batches)

    def cells(self, batch: Batch) -> np.ndarray:
        raise NotImplementedError


@stored_as("AtRandom", "n_rows pattern seed")
@dataclass(frozen=True)
class AtRandom(_ByBatch):
    n_rows: int
    pattern: np.ndarray
    seed: int

    def cells(self, batch: Batch) -> np.ndarray:
        tickets = permute_indices(np.arange(batch.start, batch.stop), self.n_rows, self.seed)
        return self.pattern[tickets % len(self.pattern)]


@stored_as("InOrder", "bounds")
@dataclass(frozen=True)
class InOrder(_ByBatch):
    bounds: np.ndarray  # the first row of each cell but the first

    def cells(self, batch: Batch) -> np.ndarray:
        return np.searchsorted(self.bounds, np.arange(batch.start, batch.stop), side="right")


@stored_as("AsListed", "cell_of_row")
@dataclass(frozen=True)
class AsListed(_ByBatch):
    cell_of_row: np.ndarray

    def cells(self, batch: Batch) -> np.ndarray:
        return self.cell_of_row[batch.start : batch.stop]


@stored_as("ByClass", "labels leaf_step before pattern seed")
@dataclass(frozen=True)
class ByClass:
    """Each class holds a run of tickets, which its rows draw at random by their rank in it."""

    labels: np.ndarray
    leaf_step: int  # rows in a block
    before: np.ndarray  # [block, class]: the rows in earlier blocks, with the totals last
    pattern: np.ndarray
    seed: int

    @classmethod
    def of(cls, rows: Rows, labels: np.ndarray, pattern: np.ndarray, seed: int) -> Self:
        """Takes a pass over y."""
        step = -(-len(rows) // max(_TABLE_ENTRIES // len(labels), _FEWEST_BLOCKS))
        shape = (-(-len(rows) // step) + 1, len(labels))
        cost = replace(_SMALL_PASS, summary_bytes=8 * shape[0] * shape[1])
        job = Pass("counting classes", partial(_ClassCounts.of, labels, step, shape), cost)
        counts = run_pass(job, rows.without("X", "groups")).table
        return cls(labels, step, np.cumsum(counts, axis=0), pattern, seed)

    def assign(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        sizes, seen = self.before[-1], None
        firsts, seeds = np.cumsum(sizes) - sizes, hash_integers(np.arange(len(sizes)), self.seed)
        for batch in batches:
            seen = self.before[batch.start // self.leaf_step] if seen is None else seen
            where, codes = _labelled(batch, self.labels)
            counts, order = np.bincount(codes, minlength=len(sizes)), codes.argsort(kind="stable")
            where, codes = where[order], codes[order]
            ranks = np.arange(len(codes)) + (seen - np.cumsum(counts) + counts)[codes]
            tickets = firsts[codes] + permute_indices(ranks, sizes[codes], seeds[codes])
            cells = np.zeros(len(batch), np.intp)
            cells[where] = self.pattern[tickets % len(self.pattern)]
            seen = seen + counts
            yield replace(batch, groups=cells)


@stored_as("ByGroup", "keys cell_of_key pattern seed")
@dataclass(frozen=True)
class ByGroup(_ByBatch):
    """A group's rows stay together. A few groups are packed, so that the cells fill evenly."""

    keys: np.ndarray | None  # sorted
    cell_of_key: np.ndarray | None
    pattern: np.ndarray
    seed: int

    @classmethod
    def of(cls, groups: "GroupSizes", pattern: np.ndarray, seed: int) -> Self:
        if groups.count > _PACKED_GROUPS:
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
    """The groups' keys and rows, until there are too many to pack."""

    keys: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, rows: Rows) -> "GroupSizes":
        """Takes a pass over the groups."""
        job = Pass("counting groups", cls._of_batches, _SMALL_PASS)
        return run_pass(job, rows.without("X"))

    @property
    def count(self) -> int:
        return len(self.keys)

    def merge(self, other: Self) -> Self:
        if self.count > _PACKED_GROUPS:
            return self
        return self._summed(np.r_[self.keys, other.keys], np.r_[self.rows, other.rows])

    @classmethod
    def _of_batches(cls, batches: Batches) -> Self:
        usable = (
            filter_rows(replace(batch, groups=group_keys(batch)), "drop")[0] for batch in batches
        )
        return merge_all(cls._summed(batch.groups, np.ones(len(batch))) for batch in usable)

    @classmethod
    def _summed(cls, keys: np.ndarray, rows: np.ndarray) -> Self:
        keys, codes = np.unique(keys, return_inverse=True)
        return cls(keys, np.bincount(codes, rows))


@dataclass(frozen=True)
class _ClassCounts:
    table: np.ndarray  # [1 + block, class]

    @classmethod
    def of(cls, labels: np.ndarray, step: int, shape: tuple[int, int], batches: Batches) -> Self:
        table = np.zeros(shape, np.int64)
        for batch in batches:
            where, codes = _labelled(batch, labels)
            np.add.at(table, (1 + (batch.start + where) // step, codes), 1)
        return cls(table)

    def merge(self, other: Self) -> Self:
        return type(self)(self.table + other.table)


def _labelled(batch: Batch, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have a weight and one of the labels, and which label each has."""
    usable, _ = filter_rows(replace(batch, X=None, groups=None).with_row_numbers(), "drop")
    codes = positions(usable.y.ravel(), labels)
    return usable.row_numbers[codes >= 0] - batch.start, codes[codes >= 0]


def group_keys(batch: Batch) -> np.ndarray:
    """A whole number for each row's group, which is the same in every process."""
    if (absent := find_missing(batch.groups)) is not None:
        raise InputError(
            f"Row {batch.start + int(absent.argmax()):,} (counting from 0) has no group. Give "
            "every row one, or leave such rows out."
        )
    if batch.groups.dtype.kind in "biumM":
        return batch.groups.astype(np.int64)
    values, codes = distinct(batch.groups + 0 if batch.groups.dtype.kind == "f" else batch.groups)
    digests = (hashlib.blake2b(ascii(v).encode(), digest_size=8).digest() for v in values.tolist())
    return np.frombuffer(b"".join(digests), np.int64)[codes]
