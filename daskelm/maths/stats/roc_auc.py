"""The area under the ROC curve, in a pass and in bounded memory."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskelm.storage.stored_names import stored_as

_MOST_KEYS = 2**18
RANKING_BYTES = 24 * _MOST_KEYS

_MOST_COLUMNS = 256  # with more, each would have too few keys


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
        if scores.shape[1] > _MOST_COLUMNS:
            scores, truth = scores[:, :0], truth[:, :0]
        bits = (scores.astype(np.float32) + 0).view(np.int32).astype(np.int64)
        keys = np.where(bits < 0, ~bits, bits + 2**31) + (np.arange(scores.shape[1]) << 32)
        weights = np.stack([~truth, truth]) * weight[:, None]
        return cls._summed(keys.ravel(), weights.reshape(2, -1), 0, float(weight.sum()))

    def merge(self, other: Self) -> Self:
        keys, weights = np.r_[self.keys, other.keys], np.c_[self.weights, other.weights]
        dropped = max(self.dropped_bits, other.dropped_bits)
        return self._summed(keys, weights, dropped, self.weight + other.weight)

    def area(self) -> float | None:
        """The mean over the columns that have both true and false rows, if any has."""
        areas = []
        for false, true in np.split(self.weights, np.flatnonzero(np.diff(self.keys >> 32)) + 1, 1):
            if false.any() and true.any():
                areas.append(true @ (np.cumsum(false) - false / 2) / (true.sum() * false.sum()))
        return float(np.mean(areas)) if areas else None

    @classmethod
    def _summed(cls, keys: np.ndarray, weights: np.ndarray, dropped: int, weight: float) -> Self:
        order = keys.argsort(kind="stable")
        keys = keys[order]
        while len(firsts := np.flatnonzero(np.diff(keys >> dropped, prepend=-1))) > _MOST_KEYS:
            dropped += 1
        sums = np.add.reduceat(weights[:, order], firsts, axis=1) if len(keys) else weights
        return cls(keys[firsts], sums, dropped, weight)
