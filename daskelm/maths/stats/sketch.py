"""A small fingerprint of a set of rows, by which rows that were trained on can be noticed."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.special

from daskelm.maths.hashing import hash_integers
from daskelm.maths.jit import kernel
from daskelm.storage.stored_names import stored_as

_SIZE = 1024
_CHANCE = 1e-4  # of a false alarm


@stored_as("Sketch", "rows hashes counts")
@dataclass(frozen=True, eq=False)
class RowSketch:
    """The smallest hashes of the rows, so that two sketches sample the same ones."""

    rows: int
    hashes: np.ndarray  # sorted
    counts: np.ndarray

    @classmethod
    @np.errstate(over="ignore")
    def of(cls, X: np.ndarray) -> Self:
        words = np.ascontiguousarray(X, np.float32).view(np.uint32)
        factors = hash_integers(np.arange(X.shape[1]), 0).view(np.uint64) | np.uint64(1)
        hashes, counts = np.unique(hash_integers(_mixed(words, factors), 0), return_counts=True)
        return cls(len(X), hashes[:_SIZE].copy(), counts[:_SIZE].copy())

    def is_consistent(self) -> bool:
        return all(
            a.shape == (len(self.hashes),) and a.dtype == np.int64
            for a in (self.hashes, self.counts)
        )

    def merge(self, other: Self, sign: int = 1) -> Self:
        """Of both sets of rows or, with sign -1, of these rows without the others."""
        hashes, codes = np.unique(np.r_[self.hashes, other.hashes], return_inverse=True)
        counts = np.bincount(codes, np.r_[self.counts, sign * other.counts]).astype(np.int64)
        kept = np.flatnonzero(counts > 0)[:_SIZE]
        return type(self)(self.rows + sign * other.rows, hashes[kept], counts[kept])

    def share_of(self, other: Self) -> float:
        """The share of the other rows that have a copy among these."""
        end = self.hashes[-1] if self.counts.sum() < self.rows and len(self.hashes) else np.inf
        counts = other.counts * (other.hashes <= end)
        return float(counts @ np.isin(other.hashes, self.hashes) / max(counts.sum(), 1))

    def overlaps(self, other: Self) -> bool:
        """Whether more of these rows are among the others than fresh draws would explain.

        Where rows repeat by nature, those seen twice tell how often one seen once will come
        again (Good and Turing).
        """
        end = other.hashes[-1] if len(other.hashes) == _SIZE else np.inf
        hashes, counts = self.hashes[self.hashes <= end], self.counts[self.hashes <= end]
        again, twice = np.isin(hashes[counts == 1], other.hashes).sum(), np.sum(counts == 2)
        expected = 2 * (twice + 3 * np.sqrt(twice) + 1) * other.rows / max(self.rows, 1)
        same = len(hashes) > 5 and all(
            map(np.array_equal, vars(self).values(), vars(other).values())
        )
        return bool(same or (again and scipy.special.pdtrc(again - 1, expected) < _CHANCE))


@kernel
def _mixed(words: np.ndarray, factors: np.ndarray) -> np.ndarray:
    out = np.empty(len(words), np.uint64)
    for i in range(len(words)):
        total = np.uint64(0)
        for j in range(len(factors)):
            total += np.uint64(words[i, j]) * factors[j]
        out[i] = total
    return out
