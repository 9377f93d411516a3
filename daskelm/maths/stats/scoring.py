"""Scores for many candidates at once. They have scikit-learn's names, and larger is better."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskelm.maths.features.targets import (
    MultilabelTargets,
    RegressionTargets,
    Targets,
    has_class_weights,
    is_multiclass,
    scored_columns,
)
from daskelm.maths.jit import kernel
from daskelm.maths.optimize import losses
from daskelm.maths.optimize.outliers import FencedLoss, OutlierFences
from daskelm.maths.stats import metrics
from daskelm.maths.stats.ranking import RANK_SCORES
from daskelm.storage.stored_names import stored_as

# The names of the scores: those that follow from squared residuals, those that resist outliers,
# all for regression, those that follow from counts of predictions, and all for classification.
SQUARED_SCORES = ("r2", "neg_mean_squared_error", "neg_root_mean_squared_error")
ROBUST_SCORES = ("neg_mean_absolute_error", "neg_mean_pinball_loss")
FOR_NUMBERS = (*SQUARED_SCORES, *ROBUST_SCORES, "neg_mean_poisson_deviance")
COUNT_SCORES = ("accuracy", "balanced_accuracy", "f1", "f1_macro")
FOR_CLASSES = (*COUNT_SCORES, *RANK_SCORES, "neg_log_loss", "neg_mean_squared_error")

# The loss in `LOSSES` behind each score that does not use the squared loss.
_LOSS_NAMES = {
    "neg_mean_absolute_error": "absolute",
    "neg_mean_pinball_loss": "quantile",
    "neg_mean_poisson_deviance": "poisson",
    "neg_log_loss": "logistic",
}


@stored_as("Scorer", "name targets weighs_classes quantile", added="fences")
@dataclass(frozen=True)
class Scorer:
    """A named score, which adds up rows into a few sums for each candidate to be finished."""

    name: str
    targets: Targets
    weighs_classes: bool  # whether class weights count, as well as sample weights
    quantile: float = 0.5
    fences: OutlierFences | None = None  # if the part of y beyond them is left out of a robust loss

    normalises = False  # as in `Risk`, which can stand in for a scorer

    @property
    def columns(self) -> slice:
        """The columns of Y that have a score."""
        return scored_columns(self.targets)

    @property
    def from_moments(self) -> bool:
        """Whether the score follows from the moments alone, which include any class weights."""
        return self.name in SQUARED_SCORES and (self.weighs_classes or not self.has_class_weights)

    @property
    def has_class_weights(self) -> bool:
        return has_class_weights(self.targets)

    def sums(
        self, scores: np.ndarray, Y: np.ndarray, weight: np.ndarray, centre: np.ndarray
    ) -> Any:
        """Return the sums of these rows, which can be added to those of other rows.

        `scores` has shape (rows, ..., columns), and the sums (..., a few, columns). `centre` is
        near the mean of Y, and the same for all rows whose sums will be added.
        """
        if self.name not in COUNT_SCORES:
            Y, centre = Y[:, self.columns], centre[self.columns]
            loss = self._losses(scores, np.expand_dims(Y, tuple(range(1, scores.ndim - 1))))
            deviation = (self.fences.clip(Y) if self.fences else Y) - centre
            y_sum, y_squares = weight @ deviation, weight @ deviation**2
            return loss_sums(np.tensordot(weight, loss, 1), weight.sum(), y_sum, y_squares)
        flat = scores.reshape(len(scores), -1, scores.shape[-1])
        if isinstance(self.targets, MultilabelTargets):
            sums = _count_multilabel(flat, Y > 0, weight)
        elif self.columns.start:  # two classes, which share one score
            sums = _count_two_classes(flat[..., 0], (Y > 0) * weight[:, None])
        else:
            sums = _count_classes(flat, Y.argmax(axis=1), weight)
        return sums.reshape(*scores.shape[1:-1], *sums.shape[1:])

    def precompile(self) -> None:
        """Score one made-up row, so that a memory plan finds the compiler's share already held."""
        Y = np.ones((1, self.targets.n_columns))
        self.sums(Y[:, None, None, self.columns].copy(), Y, np.ones(1), Y[0])

    def finish(self, sums: np.ndarray) -> np.ndarray:
        """Turn sums into scores, of shape (..., n_targets) for a loss and (..., 1) for counts."""
        parts = np.moveaxis(sums, -2, 0)
        return (
            self._finish_counts(parts)
            if self.name in COUNT_SCORES
            else self._score_from_loss_sums(*parts)
        )

    def finish_splits(self, by_split: list[Any]) -> list[np.ndarray | None]:
        """Return the scores of each split's sums, or None for one whose rows cannot be scored."""
        return [self.finish(sums) for sums in by_split]

    def standard_error(self, score: np.ndarray, rows: int) -> np.ndarray:
        """Return the standard error of a score, for Gaussian residuals or binomial mistakes."""
        if self.name in COUNT_SCORES:
            return np.sqrt(np.abs(score * (1 - score)) / rows)
        loss = 1 - score if self.name == "r2" else -score
        variance = {"neg_root_mean_squared_error": 1 / 2, "neg_mean_absolute_error": np.pi / 2 - 1}
        return np.abs(loss) * np.sqrt(variance.get(self.name, 2) / rows)

    def _score_from_loss_sums(
        self, loss: np.ndarray, weight: np.ndarray, y_sum: np.ndarray, y_squares: np.ndarray
    ) -> np.ndarray:
        """Return the score of each target, from the four sums that `loss_sums` stacks."""
        if self.name == "r2":
            total_squares = y_squares - y_sum**2 / weight
            total_squares = np.where(total_squares > 1e-12 * y_squares, total_squares, 0)
            score = metrics.r2_from_sums(loss, total_squares)
        else:
            power = 0.5 if "root" in self.name else 1
            score = -((loss / weight) ** power)
        return np.where(np.isfinite(loss), score, np.nan)

    def _finish_counts(self, parts: np.ndarray) -> np.ndarray:
        """Return the score from counts of predictions, whose kinds lie along the first axis."""
        if isinstance(self.targets, MultilabelTargets):
            true_positives, actual, predicted, total, all_right = parts
            by_name = metrics.multilabel_scores(
                true_positives, actual, predicted, total=total[..., :1], all_right=all_right[..., 0]
            )
        else:
            by_name = metrics.class_scores(*parts)
        score = by_name[self.name.removesuffix("_macro")]
        if self.name == "f1" and self.columns.start:  # of two classes, the second one's
            score = metrics.f1(*parts[..., 1])
        if self.weighs_classes and self.has_class_weights:
            score = np.round(score, 6)  # a class of next to no weight shall not settle a tie
        return np.where(np.isnan(parts[0]).any(axis=-1), np.nan, score)[..., None]

    def _losses(self, scores: np.ndarray, Y: np.ndarray) -> np.ndarray:
        """Return the loss of each score. Their mean over the columns is a row's loss."""
        if self.name == "neg_log_loss" and is_multiclass(self.targets):
            return Y.shape[-1] * losses.SoftmaxLoss().value(scores, Y, 0)
        named = losses.LOSSES[_LOSS_NAMES.get(self.name, "squared")]
        if isinstance(self.targets, RegressionTargets) and not named.has_log_link:
            scores = self.targets.inverse_link(scores)
        loss: losses.LossFunction = named.with_parameters(epsilon=0.0, quantile=self.quantile)
        if self.fences:
            loss = FencedLoss(loss, self.fences)
        return loss.value(scores, Y, 0)


def loss_sums(
    loss: np.ndarray, weight: float, y_sum: np.ndarray, y_squares: np.ndarray
) -> np.ndarray:
    """Stack a summed loss with its rows' weight, and their sums of y - centre and of its square."""
    return np.stack(np.broadcast_arrays(loss, weight, y_sum, y_squares), axis=-2)


def class_shares(counts: np.ndarray) -> np.ndarray:
    """Return each class's share of the rows, from a `Scorer`'s counts of single labels."""
    _, actual, _ = counts.reshape(-1, *counts.shape[-2:])[0]
    return actual / actual.sum()


def _count_two_classes(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Count as `_count_classes` does, from the second class's scores.

    `weights` has shape (rows, 2), with each row's weight in the column of its true class.
    """
    actual = weights.sum(axis=0)
    as_second = (scores > 0).astype(float).T @ weights
    as_second[np.isnan(scores.sum(axis=0))] = np.nan
    as_first = actual - as_second
    true_positives = np.c_[as_first[:, 0], as_second[:, 1]]
    predicted = np.c_[as_first.sum(axis=1), as_second.sum(axis=1)]
    return np.stack(np.broadcast_arrays(true_positives, actual, predicted), axis=1)


@kernel
def _count_classes(scores: np.ndarray, truth: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the weight of each class's true positives, actual rows and predicted rows.

    `scores` has shape (rows, candidates, classes), and the result (candidates, 3, classes).
    """
    n, candidates, k = scores.shape
    sums = np.zeros((candidates, 3, k))
    for i in range(n):
        for c in range(candidates):
            row, chosen = scores[i, c], 0
            for j in range(1, k):
                chosen = j if row[j] > row[chosen] else chosen
            sums[c, 0, chosen] += weight[i] * (chosen == truth[i]) + 0 * row[0]  # passes NaN on
            sums[c, 1, truth[i]] += weight[i]
            sums[c, 2, chosen] += weight[i]
    return sums


@kernel
def _count_multilabel(scores: np.ndarray, truth: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Count each label as `_count_classes` does a class, and add two more sums.

    Those are the weight of all the rows and of the rows that are wholly right, in column 0.
    """
    n, candidates, k = scores.shape
    sums = np.zeros((candidates, 5, k))
    for i in range(n):
        for c in range(candidates):
            all_right = True
            for j in range(k):
                predicted = scores[i, c, j] > 0
                sums[c, 0, j] += weight[i] * (predicted and truth[i, j]) + 0 * scores[i, c, j]
                sums[c, 1, j] += weight[i] * truth[i, j]
                sums[c, 2, j] += weight[i] * predicted
                all_right &= predicted == truth[i, j]
            sums[c, 3, 0] += weight[i]
            sums[c, 4, 0] += weight[i] * all_right
    return sums
