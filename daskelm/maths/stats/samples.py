"""Random samples that can be merged. Each row has a random key, and those with the least stay."""

from typing import NamedTuple, Self

import numpy as np


class BottomKSample(NamedTuple):
    """The values of the rows with the least keys."""

    max_rows: int
    keys: np.ndarray  # in ascending order
    values: np.ndarray

    @classmethod
    def of(cls, max_rows: int, keys: np.ndarray, values: np.ndarray) -> Self:
        """Keep the `max_rows` of these rows that have the least keys."""
        chosen = keys.argsort(kind="stable")[:max_rows]
        return cls(max_rows, keys[chosen], values[chosen])

    @property
    def threshold(self) -> float:
        """The key above which no row can enter."""
        return self.keys[-1] if len(self.keys) == self.max_rows else np.inf

    def merge(self, other: Self) -> Self:
        keys = np.r_[self.keys, other.keys]
        return self.of(self.max_rows, keys, np.r_[self.values, other.values])


class StratifiedSample(NamedTuple):
    """A bottom-k sample of each stratum, so that a rare one keeps all its values."""

    max_size: int  # of a stratum
    strata: np.ndarray  # of each value, in ascending order
    keys: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, max_size: int, strata: np.ndarray, keys: np.ndarray, values: np.ndarray) -> Self:
        """Keep the `max_size` values of each stratum that have the least keys."""
        order = np.lexsort((keys, strata))
        ordered = strata[order]
        ranks = np.arange(len(order)) - np.searchsorted(ordered, ordered)
        chosen = order[ranks < max_size]
        return cls(max_size, strata[chosen], keys[chosen], values[chosen])

    def merge(self, other: Self) -> Self:
        return self.of(self.max_size, *map(np.concatenate, zip(self[1:], other[1:], strict=True)))
