"""The ranking of any number of rows by one model, in a pass and in bounded memory."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskelm.maths.stats.ranking import Ranking
from daskelm.storage.stored_names import stored_as

_MAX_KEYS = 2**18  # in a histogram
HISTOGRAM_BYTES = 24 * _MAX_KEYS  # of a full histogram, with two weights for each key

_MAX_COLUMNS = 256  # with more, each would have too few keys


@stored_as("Ranking", "keys weights dropped_bits weight")
@dataclass(frozen=True)
class RankHistogram:
    """For each column, the weight of the true and of the false rows at each distinct score.

    A key is the column, then the bits of the float32 score. When there are too many keys their
    last bits are dropped, so that close scores tie. That depends on all the rows, not their order.
    """

    keys: np.ndarray  # sorted
    weights: np.ndarray  # [false or true, key]
    dropped_bits: int
    weight: float

    @classmethod
    def of(cls, scores: np.ndarray, truth: np.ndarray, weight: np.ndarray) -> Self:
        """Return the histogram of scores and boolean truths, both of shape (rows, columns).

        With too many columns it is empty.
        """
        if scores.shape[1] > _MAX_COLUMNS:
            scores, truth = scores[:, :0], truth[:, :0]
        bits = (scores.astype(np.float32) + 0).view(np.int32).astype(np.int64)
        keys = np.where(bits < 0, ~bits, bits + 2**31)  # which sort as the floats do
        keys = keys + (np.arange(scores.shape[1]) << 32)
        weights = np.stack([~truth, truth]) * weight[:, None]
        return cls._sum_by_key(keys.ravel(), weights.reshape(2, -1), 0, float(weight.sum()))

    def merge(self, other: Self) -> Self:
        """Return the histogram of both sets of rows."""
        keys = np.r_[self.keys, other.keys]
        weights = np.c_[self.weights, other.weights]
        dropped = max(self.dropped_bits, other.dropped_bits)
        return self._sum_by_key(keys, weights, dropped, self.weight + other.weight)

    def rankings(self) -> list[Ranking]:
        """Return each column's ranking. With no rows, or too many columns, there are none."""
        if not len(self.keys):
            return []
        column_starts = np.flatnonzero(np.diff(self.keys >> 32)) + 1
        return [Ranking(*weights) for weights in np.split(self.weights, column_starts, axis=1)]

    @classmethod
    def _sum_by_key(
        cls, keys: np.ndarray, weights: np.ndarray, dropped: int, weight: float
    ) -> Self:
        """Sum the weights of equal keys, dropping more bits until few enough keys are left."""
        order = keys.argsort(kind="stable")
        keys = keys[order]
        while True:
            starts = np.flatnonzero(np.diff(keys >> dropped, prepend=-1))
            if len(starts) <= _MAX_KEYS:
                break
            dropped += 1
        sums = np.add.reduceat(weights[:, order], starts, axis=1) if len(keys) else weights
        return cls(keys[starts], sums, dropped, weight)
