"""The scorers that keep each test row's scores, since their metric is no sum over the rows.

Those are the metrics of a ranking, and the log loss of a model that must first be calibrated. None
of them means anything on rows of one class.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskelm.maths.features.targets import is_multiclass
from daskelm.maths.stats.kept_scores import CandidateScores, KeptScores, ScoreHistogram, count_bins
from daskelm.maths.stats.platt import calibrated_log_losses
from daskelm.maths.stats.ranking import Ranking, mean_rank_score
from daskelm.maths.stats.scoring import Scorer
from daskelm.storage.stored_names import stored_as


class KeepingScorer(Scorer, ABC):
    """A scorer whose `sums` are a `KeptScores`."""

    working_copies = 0  # of one split's scores, that a task makes

    @abstractmethod
    def kept_bytes(self, n_rows: int, n_scores: int) -> int:
        """Return the size of what it keeps of so many rows, which each have `n_scores`."""


@stored_as(
    "RankScorer",
    "name targets weighs_classes quantile fences max_scores rare_share ranks_first_class",
)
@dataclass(frozen=True, kw_only=True)
class RankScorer(KeepingScorer):
    """ROC AUC or average precision: of the second of two classes, or else the columns' mean."""

    max_scores: int | None = None  # of one split, past which a histogram stands in for them
    rare_share: float = 0.5  # about the share of the rows that has a column's rarer outcome
    ranks_first_class: bool = False  # of two, in place of the second

    working_copies = 3  # while they are joined and binned

    def sums(
        self, scores: np.ndarray, Y: np.ndarray, weight: np.ndarray, centre: np.ndarray
    ) -> KeptScores:
        return KeptScores(self.max_scores, [_keep(self, scores, Y, weight)])

    def finish_splits(self, by_split: list[Any]) -> list[np.ndarray | None]:
        return [self._score_candidates(sums.finish()) for sums in by_split]

    def _score_candidates(self, kept: CandidateScores | ScoreHistogram) -> np.ndarray | None:
        is_finite = kept.is_finite
        scores = np.full(is_finite.shape, np.nan)
        for candidate in zip(*np.nonzero(is_finite), strict=True):
            rankings = kept.rankings(candidate)
            if self.ranks_first_class:
                rankings = map(Ranking.opposite, rankings)
            if (score := mean_rank_score(self.name, rankings)) is None:
                return None
            scores[candidate] = score
        return scores[..., None]

    def standard_error(self, score: np.ndarray, rows: int) -> np.ndarray:
        """Return about the standard error of a score, which the rarer outcome's rows decide."""
        variance = np.abs(score * (1 - score)) / (rows * self.rare_share)
        if self.name == "roc_auc":  # This is exact for random scores.
            variance /= 3 * (1 - self.rare_share)
        return np.sqrt(variance)

    def kept_bytes(self, n_rows: int, n_scores: int) -> int:
        if self.max_scores is None:
            return _row_bytes(n_scores) * n_rows
        max_rows = min(n_rows, self.max_scores // n_scores + 1)
        histogram_bytes = 16 * n_scores * count_bins(self.max_scores, n_scores)
        return _row_bytes(n_scores) * max_rows + histogram_bytes * (max_rows < n_rows)


@stored_as("CalibratingScorer", "name targets weighs_classes quantile fences")
@dataclass(frozen=True)
class CalibratingScorer(KeepingScorer):
    """Minus the log loss of each candidate, after Platt's method on all the splits' test rows."""

    def sums(
        self, scores: np.ndarray, Y: np.ndarray, weight: np.ndarray, centre: np.ndarray
    ) -> KeptScores:
        return KeptScores(None, [_keep(self, scores, Y, weight)])

    def finish_splits(self, by_split: list[Any]) -> list[np.ndarray | None]:
        splits = [sums.finish() for sums in by_split]
        truth = np.concatenate([split.truth for split in splits])
        weight = np.concatenate([split.weight for split in splits])
        if (truth == truth[0]).all():
            return [None] * len(splits)
        starts = np.cumsum([0, *(len(split.weight) for split in splits[:-1])])
        column_groups = [slice(j, j + 1) for j in range(truth.shape[1])]
        if is_multiclass(self.targets):
            column_groups = [slice(None)]

        is_finite = np.all([split.is_finite for split in splits], axis=0)
        totals = np.full((*is_finite.shape, len(splits)), np.nan)
        for candidate in zip(*np.nonzero(is_finite), strict=True):
            scores = np.concatenate([split.of_candidate(candidate) for split in splits])
            losses = [
                calibrated_log_losses(scores[:, j], truth[:, j], weight) for j in column_groups
            ]
            totals[candidate] = np.add.reduceat(weight * np.mean(losses, axis=0), starts)
        means = totals / np.add.reduceat(weight, starts)
        return [-means[..., [split]] for split in range(len(splits))]

    def kept_bytes(self, n_rows: int, n_scores: int) -> int:
        return _row_bytes(n_scores) * n_rows


def _keep(scorer: Scorer, scores: np.ndarray, Y: np.ndarray, weight: np.ndarray) -> CandidateScores:
    return CandidateScores(scores, Y[:, scorer.columns] > 0, weight)


def _row_bytes(n_scores: int) -> int:
    return 8 * (n_scores + 2)
