"""What a search does if no candidate is more accurate than always answering the largest class.

That often happens if one class is rare, even where the scores rank the rows well. The most accurate
candidate then leads by a few lucky rows, so the search goes by ROC AUC instead.
"""

import logging

import numpy as np

from daskelm.errors import SelectionWarning, format_values, warn
from daskelm.maths.features.targets import LabelCounts, has_class_weights
from daskelm.maths.stats.scoring import Scorer
from daskelm.passes.statistics import Statistics
from daskelm.selection.grid import CandidateGrid
from daskelm.selection.results import ScoreTable
from daskelm.selection.scorers import rank_scorer
from daskelm.selection.validation import ValidationResult

log = logging.getLogger("daskelm")

_IMBALANCED_SHARE = 0.75  # of the largest class, past which accuracy may mislead
_BY_RANKING = "The search chose the one that ranks the rows best, by ROC AUC."


def needs_ranking(best: ValidationResult, table: ScoreTable) -> bool:
    """Return whether the best accuracy is within a standard error of a constant's, or below it."""
    grid = best.grid
    if not grid.is_by_accuracy or has_class_weights(grid.batcher.targets) or len(table.scored) < 2:
        return False
    shares = best.class_shares[best.is_split_scored]
    if np.count_nonzero(shares, axis=1).max() < 2:  # no split has two classes to rank
        return False
    constant = shares.mean(axis=0).max()
    n_tested = min(best.test_rows.sum(), best.summed.row_counts.rows)
    return bool(np.nanmax(table.means) <= constant + np.sqrt(constant * (1 - constant) / n_tested))


def by_ranking(grid: CandidateGrid, statistics: Statistics) -> CandidateGrid:
    """Return a grid of accuracies with ROC AUC as its score. It still records the accuracies."""
    assert isinstance(grid.scorer, Scorer)
    roc_auc = rank_scorer("roc_auc", grid.batcher.targets, grid.batcher.folds, statistics)
    return grid.with_scorers(roc_auc, grid.scorer)


def warn_if_unskilled(
    grid: CandidateGrid, score_name: str, best_score: float, counts: LabelCounts | None
) -> None:
    """Warn if the best accuracy is hardly better than that of answering a large class."""
    if grid.ranks_in_place_of_accuracy:
        score_name = "accuracy"
    error = {"accuracy": 1 - best_score, "neg_error_rate": -best_score}.get(score_name)
    if not counts or error is None or has_class_weights(grid.batcher.targets):
        return
    share = counts.weight.max() / counts.weight.sum()
    sentences = [
        "No candidate is much more accurate than always answering "
        f"{format_values(counts.labels[[counts.weight.argmax()]])}, which is right for "
        f"{share:.2%} of the rows."
    ]
    if grid.ranks_in_place_of_accuracy:
        sentences.append(_BY_RANKING)
    if share > _IMBALANCED_SHARE and error > 0.95 * (1 - share):
        advice = "To find the rare classes, use their probabilities or class_weight='balanced'."
        warn(" ".join([*sentences, advice]), SelectionWarning)
    elif grid.ranks_in_place_of_accuracy:
        log.info("%s", " ".join(sentences))
