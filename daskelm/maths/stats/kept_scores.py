"""The scores that many candidates give to some rows, for the metrics that are no sums over rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from daskelm.maths.stats.ranking import Ranking
from daskelm.storage.stored_names import stored_as

_MIN_BINS = 256
_MAX_BINS = 4096
_NARROWEST_BIN = 2.0**-44


@stored_as("CandidateScores", "scores truth weight")
class CandidateScores(NamedTuple):
    """Every candidate's scores for some rows."""

    scores: np.ndarray  # [row, width, alpha, column]
    truth: np.ndarray  # [row, column]: whether the score should be high
    weight: np.ndarray

    @classmethod
    def join(cls, parts: list["CandidateScores"]) -> "CandidateScores":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def of_candidate(self, candidate: tuple[int, ...]) -> np.ndarray:
        """Return the scores of one width and alpha, by [row, column]."""
        width, alpha = candidate
        return self.scores[:, width, alpha]

    def rankings(self, candidate: tuple[int, ...]) -> Iterator[Ranking]:
        """Yield one candidate's ranking of each column."""
        for scores, truth in zip(self.of_candidate(candidate).T, self.truth.T, strict=True):
            yield Ranking.of(scores, truth, self.weight)

    @property
    def is_finite(self) -> np.ndarray:
        """Whether each candidate's scores are all finite."""
        return np.isfinite(self.scores).all(axis=(0, -1))


@stored_as("ScoreHistogram", "low high weights")
@dataclass(frozen=True)
class ScoreHistogram:
    """The weight of the false and of the true rows in equal bins, for each candidate and column.

    The bins are of asinh(score), so that a wild score takes few of them. Their width is the least
    power of 2 at which they span the column's range, and their edges are multiples of it. Each bin
    therefore lies within one bin of any wider range, and histograms merge exactly.
    """

    low: np.ndarray  # [width, alpha, column], as is the next; NaN if a score was not finite
    high: np.ndarray
    weights: np.ndarray  # [width, alpha, column, false or true, bin]

    @classmethod
    def of(cls, rows: CandidateScores, n_bins: int) -> Self:
        values = np.arcsinh(np.where(np.isfinite(rows.scores), rows.scores, np.nan))
        low, high = values.min(axis=0), values.max(axis=0)
        empty = cls(low, high, np.zeros((*low.shape, 2, n_bins)))
        weight = rows.weight[:, None, None, None]
        return empty._with_added(values, rows.truth[:, None, None], weight)

    def merge(self, other: Self) -> Self:
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        merged = type(self)(low, high, np.zeros_like(self.weights))
        for part in (self, other):
            bins = np.arange(part.weights.shape[-1])[:, None, None, None]
            left_edges = (part._first_bin + bins) * part._bin_width
            for truth, weight in enumerate(np.moveaxis(part.weights, (-2, -1), (0, 1))):
                merged = merged._with_added(left_edges, truth, weight)
        return merged

    def rankings(self, candidate: tuple[int, ...]) -> Iterator[Ranking]:
        """Yield one candidate's ranking of each column, in which the rows of a bin tie."""
        return (Ranking(*weights) for weights in self.weights[candidate])

    @property
    def is_finite(self) -> np.ndarray:
        """Whether each candidate's scores were all finite."""
        return np.isfinite(self.low).all(axis=-1)

    @property
    def _bin_width(self) -> np.ndarray:
        least = (self.high - self.low) / (self.weights.shape[-1] - 2)
        return 2 ** np.ceil(np.log2(np.fmax(least, _NARROWEST_BIN)))

    @property
    def _first_bin(self) -> np.ndarray:
        return np.floor(self.low / self._bin_width)

    def _with_added(self, values: np.ndarray, truth: np.ndarray | int, weight: np.ndarray) -> Self:
        """Return the histogram with values of shape [row, width, alpha, column] added to it."""
        n_bins = self.weights.shape[-1]
        bins = np.floor(values / self._bin_width) - self._first_bin
        bins = np.nan_to_num(bins, copy=False).clip(0, n_bins - 1).astype(np.intp)
        columns = np.arange(self.low.size).reshape(self.low.shape)
        cells = (2 * columns + truth) * n_bins + bins
        weight = np.broadcast_to(weight, cells.shape)
        added = np.bincount(cells.ravel(), weight.ravel(), self.weights.size)
        return replace(self, weights=self.weights + added.reshape(self.weights.shape))


@stored_as("KeptScores", "max_scores parts histogram")
@dataclass(frozen=True)
class KeptScores:
    """The scores themselves or, once there are more than `max_scores`, their histogram.

    Which of the two it ends as depends only on the number of rows. It is added as sums are.
    """

    max_scores: int | None  # None if they are all to be kept
    parts: list[CandidateScores]  # that are not in the histogram yet
    histogram: ScoreHistogram | None = None

    def __add__(self, other: Self) -> Self:
        histogram = _merge(self.histogram, other.histogram)
        both = type(self)(self.max_scores, self.parts + other.parts, histogram)
        return both._binned() if both._is_full else both

    def finish(self) -> CandidateScores | ScoreHistogram:
        """Return all the scores in one piece."""
        histogram = self._binned().histogram if self.histogram or self._is_full else None
        return histogram or CandidateScores.join(self.parts)

    @property
    def _is_full(self) -> bool:
        n_scores = sum(part.scores.size for part in self.parts)
        return self.max_scores is not None and n_scores > self.max_scores

    def _binned(self) -> Self:
        if not self.parts:
            return self
        assert self.max_scores is not None
        rows = CandidateScores.join(self.parts)
        histogram = ScoreHistogram.of(rows, count_bins(self.max_scores, rows.scores[0].size))
        return replace(self, parts=[], histogram=_merge(self.histogram, histogram))


def count_bins(max_scores: int, scores_per_row: int) -> int:
    """Return the bins for each column, so that a histogram is about the size of `max_scores`."""
    return int(np.clip(max_scores // (2 * scores_per_row), _MIN_BINS, _MAX_BINS))


def _merge(first: ScoreHistogram | None, second: ScoreHistogram | None) -> ScoreHistogram | None:
    return first.merge(second) if first and second else first or second
