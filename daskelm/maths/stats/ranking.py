"""How well scores put the true rows above the false ones. The results agree with scikit-learn's."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np


class Ranking(NamedTuple):
    """The weight of the false and of the true rows at each distinct score, in ascending order."""

    negatives: np.ndarray
    positives: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, truth: np.ndarray, weight: np.ndarray) -> Self:
        """Return the ranking of one column of scores, against one of booleans."""
        _, ranks = np.unique(scores, return_inverse=True)
        return cls(np.bincount(ranks, weight * ~truth), np.bincount(ranks, weight * truth))

    @property
    def has_both_outcomes(self) -> bool:
        """Whether there are both true and false rows, without which nothing is ranked."""
        return bool(self.negatives.any() and self.positives.any())

    def opposite(self) -> "Ranking":
        """Return the ranking of the other outcome, by minus the scores."""
        return Ranking(self.positives[::-1], self.negatives[::-1])

    def tied(self) -> "Ranking":
        """Return the ranking of the same rows by a constant score."""
        return Ranking(self.negatives.sum(keepdims=True), self.positives.sum(keepdims=True))

    def roc_auc(self) -> float:
        """Return the chance that a true row outscores a false one. A tie counts as a half."""
        outscored = np.cumsum(self.negatives) - self.negatives / 2
        return float(self.positives @ outscored / (self.positives.sum() * self.negatives.sum()))

    def average_precision(self) -> float:
        """Return the mean, over the true rows, of the precision at each one's score."""
        _, recall, precision = self.curves()
        return float(np.diff(recall, prepend=0) @ precision)

    def curves(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the false positive rate, the recall and the precision, as the threshold falls."""
        has_rows = self.negatives + self.positives > 0
        false, true = (np.cumsum(weights[has_rows][::-1]) for weights in self)
        return false / false[-1], true / true[-1], true / (true + false)


RANK_SCORES = {"roc_auc": Ranking.roc_auc, "average_precision": Ranking.average_precision}


def mean_rank_score(name: str, rankings: Iterable[Ranking]) -> float | None:
    """Return a score's mean over the columns that have both outcomes, or None if none has."""
    scores = [RANK_SCORES[name](ranking) for ranking in rankings if ranking.has_both_outcomes]
    return float(np.mean(scores)) if scores else None
