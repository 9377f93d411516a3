"""The scores of a search that need all of a split's test rows together.

Those are the scores of a ranking, and the log loss of a model that must first be calibrated.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskelm.errors import SelectionWarning, warn
from daskelm.maths.features.targets import is_multiclass
from daskelm.maths.stats.kept_scores import CandidateScores, KeptScores, count_bins
from daskelm.maths.stats.platt import calibrated_log_loss
from daskelm.maths.stats.ranking import mean_rank_score
from daskelm.maths.stats.scoring import Scorer
from daskelm.storage.stored_names import stored_as

_UNRANKED_SCORES = {"roc_auc": 0.5, "average_precision": 0.0}  # of rows that have one outcome


@stored_as("RankScorer", "name targets weighs_classes quantile fences max_scores rare_share")
@dataclass(frozen=True, kw_only=True)
class RankScorer(Scorer):
    """ROC AUC or average precision: of the second of two classes, or else the columns' mean."""

    max_scores: int | None = None  # of one split, past which a histogram stands in for them
    rare_share: float = 0.5  # about the share of the rows that has a column's rarer outcome

    def sums(
        self, scores: np.ndarray, Y: np.ndarray, weight: np.ndarray, centre: np.ndarray
    ) -> KeptScores:
        return KeptScores(self.max_scores, [_keep(self, scores, Y, weight)])

    def finish(self, sums: Any) -> np.ndarray:
        kept = sums.finish()
        is_finite = kept.is_finite
        scores = np.full(is_finite.shape, np.nan)
        is_unranked = False
        for candidate in zip(*np.nonzero(is_finite), strict=True):
            score = mean_rank_score(self.name, kept.rankings(candidate))
            is_unranked |= score is None
            scores[candidate] = _UNRANKED_SCORES[self.name] if score is None else score
        if is_unranked:
            warn(
                f"A split tests rows of only one class, so it has no {self.name}, and gives every "
                f"candidate {_UNRANKED_SCORES[self.name]:g}. Lower cv=, or use other folds.",
                SelectionWarning,
            )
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
class CalibratingScorer(Scorer):
    """Minus the log loss of each candidate, after Platt's method on the split's test rows."""

    def sums(
        self, scores: np.ndarray, Y: np.ndarray, weight: np.ndarray, centre: np.ndarray
    ) -> KeptScores:
        return KeptScores(None, [_keep(self, scores, Y, weight)])

    def finish(self, sums: Any) -> np.ndarray:
        kept = sums.finish()
        n_columns = kept.truth.shape[1]
        column_groups = [slice(j, j + 1) for j in range(n_columns)]
        if is_multiclass(self.targets):
            column_groups = [slice(None)]
        is_finite = kept.is_finite
        losses = np.full(is_finite.shape, np.nan)
        for candidate in zip(*np.nonzero(is_finite), strict=True):
            scores = kept.of_candidate(candidate)
            losses[candidate] = np.mean(
                [
                    calibrated_log_loss(scores[:, columns], kept.truth[:, columns], kept.weight)
                    for columns in column_groups
                ]
            )
        return -losses[..., None]

    def kept_bytes(self, n_rows: int, n_scores: int) -> int:
        return _row_bytes(n_scores) * n_rows


def _keep(scorer: Scorer, scores: np.ndarray, Y: np.ndarray, weight: np.ndarray) -> CandidateScores:
    return CandidateScores(scores, Y[:, scorer.columns] > 0, weight)


def _row_bytes(n_scores: int) -> int:
    return 8 * (n_scores + 2)
