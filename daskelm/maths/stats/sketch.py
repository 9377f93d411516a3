"""A small fingerprint of a set of rows, by which rows that were trained on can be noticed."""

import sys
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse
import scipy.special

from daskelm.maths.hashing import hash_integers
from daskelm.maths.jit import twin_of
from daskelm.storage.stored_names import stored_as

_MAX_HASHES = 1024  # that a sketch keeps
_FALSE_ALARM_RATE = 1e-4  # of `overlaps`


@stored_as("Sketch", "rows hashes counts", added="max_complete")
@dataclass(frozen=True, eq=False)
class RowSketch:
    """The smallest hashes of a set of rows, so that two sketches sample the same rows."""

    rows: int
    hashes: np.ndarray  # sorted
    counts: np.ndarray  # of the rows that have each hash
    max_complete: int | None = None  # after a subtraction: the hash up to which none is missing

    @classmethod
    @np.errstate(over="ignore")
    def of(cls, X: Any) -> Self:
        """Return the sketch of an array's or a CSR matrix's rows, which are compared as float32."""
        if scipy.sparse.issparse(X):  # a zero adds nothing, so the result is that of dense rows
            terms = _words(X.data + 0) * _factors(X.indices)
            sums = np.diff(np.r_[np.uint64(0), terms.cumsum()][X.indptr])
        else:
            sums = _combine_words(_words(X), _factors(np.arange(X.shape[1])))
        every_hash = hash_integers(sums, 0)
        likely_limit = 1.25 * _MAX_HASHES / max(len(sums), 1) * 2.0**63
        hashes, counts = np.unique(every_hash[every_hash < likely_limit], return_counts=True)
        if len(hashes) < _MAX_HASHES and counts.sum() < len(sums):  # as where rows repeat
            hashes, counts = np.unique(every_hash, return_counts=True)
        return cls(len(sums), hashes[:_MAX_HASHES].copy(), counts[:_MAX_HASHES].copy())

    def is_consistent(self) -> bool:
        """Return whether the arrays, which may come from a file, fit together."""
        return all(
            a.shape == (len(self.hashes),) and a.dtype == np.int64
            for a in (self.hashes, self.counts)
        )

    def merge(self, other: Self, sign: int = 1) -> Self:
        """Return the sketch of both sets of rows or, with sign -1, of these less the others."""
        hashes, codes = np.unique(np.r_[self.hashes, other.hashes], return_inverse=True)
        counts = np.bincount(codes, np.r_[self.counts, sign * other.counts]).astype(np.int64)
        smallest = np.flatnonzero(counts > 0)[:_MAX_HASHES]
        max_complete = None
        if sign < 0 or self.max_complete is not None or other.max_complete is not None:
            max_complete = min(self._complete_up_to, other._complete_up_to)
        rows = self.rows + sign * other.rows
        return type(self)(rows, hashes[smallest], counts[smallest], max_complete)

    def look_up(self, other: Self) -> tuple[int, int]:
        """Return how many of a sample of the other rows have a copy among these, and its size."""
        counts = other.counts * (other.hashes <= self._complete_up_to)
        return int(counts @ np.isin(other.hashes, self.hashes)), int(counts.sum())

    @property
    def _complete_up_to(self) -> int:
        """The hash up to which the sketch has all of its rows."""
        if self.counts.sum() >= self.rows:
            return sys.maxsize
        last = int(self.hashes[-1]) if len(self.hashes) else -1
        return last if self.max_complete is None else min(last, self.max_complete)

    def share_of(self, other: Self) -> float:
        """Estimate the share of the other rows that have a copy among these."""
        max_hash = self.hashes[-1] if self.counts.sum() < self.rows and len(self.hashes) else np.inf
        counts = other.counts * (other.hashes <= max_hash)
        return float(counts @ np.isin(other.hashes, self.hashes) / max(counts.sum(), 1))

    def overlaps(self, other: Self) -> bool:
        """Return whether more of these rows are among the others than fresh draws would explain.

        Where rows repeat by nature, those seen twice tell how often one seen once will come again
        (Good and Turing).
        """
        max_hash = other.hashes[-1] if len(other.hashes) == _MAX_HASHES else np.inf
        hashes, counts = self.hashes[self.hashes <= max_hash], self.counts[self.hashes <= max_hash]
        n_shared = np.isin(hashes[counts == 1], other.hashes).sum()
        n_twice = np.sum(counts == 2)
        expected = 2 * (n_twice + 3 * np.sqrt(n_twice) + 1) * other.rows / max(self.rows, 1)
        fields = [(sketch.rows, sketch.hashes, sketch.counts) for sketch in (self, other)]
        are_fields_equal = map(np.array_equal, *fields)
        if len(hashes) > 5 and all(are_fields_equal):
            return True
        # pdtrc gives the chance of so many or more, for a Poisson count.
        return bool(n_shared and scipy.special.pdtrc(n_shared - 1, expected) < _FALSE_ALARM_RATE)


def _words(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values, np.float32).view(np.uint32)


def _factors(columns: np.ndarray) -> np.ndarray:
    """Return the odd number by which a value in each of these columns is multiplied."""
    return hash_integers(columns, 0).view(np.uint64) | np.uint64(1)


@twin_of(np.matmul)
def _combine_words(words: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Return words @ factors, modulo 2⁶⁴, which is one number for each row."""
    out = np.empty(len(words), np.uint64)
    for i in range(len(words)):
        total = np.uint64(0)
        for j in range(len(factors)):
            total += np.uint64(words[i, j]) * factors[j]
        out[i] = total
    return out
