"""Scores for many candidates at once. They have scikit-learn's names, and larger is better."""

from dataclasses import dataclass

import numpy as np

from daskelm.maths.features.targets import MultilabelTargets, Targets, is_multiclass, scored_columns
from daskelm.maths.jit import kernel
from daskelm.maths.optimize import losses
from daskelm.maths.optimize.outliers import FencedLoss, OutlierFences
from daskelm.maths.stats import metrics
from daskelm.storage.stored_names import stored_as

SQUARED = ("r2", "neg_mean_squared_error", "neg_root_mean_squared_error")
ROBUST = ("neg_mean_absolute_error", "neg_mean_pinball_loss")
FOR_NUMBERS = (*SQUARED, *ROBUST)
COUNTS = ("accuracy", "balanced_accuracy", "f1", "f1_macro")
FOR_CLASSES = (*COUNTS, "neg_mean_squared_error", "neg_log_loss")

_LOSSES = {
    "neg_mean_absolute_error": "absolute",
    "neg_mean_pinball_loss": "quantile",
    "neg_log_loss": "logistic",
}


@stored_as("Scorer", "name targets weighs_classes quantile", added="fences")
@dataclass(frozen=True)
class Scorer:
    """Adds up rows into a few sums for each candidate, and makes a score of those."""

    name: str
    targets: Targets
    weighs_classes: bool  # or counts sample weights alone
    quantile: float = 0.5
    fences: OutlierFences | None = None  # if the part of y beyond them is left out of a robust loss

    normalises = False

    @property
    def columns(self) -> slice:
        return scored_columns(self.targets)

    @property
    def from_moments(self) -> bool:
        """Moments hold the class weights."""
        return self.name in SQUARED and (self.weighs_classes or not self.has_class_weights)

    @property
    def has_class_weights(self) -> bool:
        return getattr(self.targets, "class_weight", None) is not None

    def sums(
        self, scores: np.ndarray, Y: np.ndarray, weight: np.ndarray, centre: np.ndarray
    ) -> np.ndarray:
        """From scores of shape (rows, ..., columns), sums of shape (..., a few, columns).

        `centre` is near the mean of Y, and the same for all rows whose sums will be added.
        """
        if self.name not in COUNTS:
            Y, centre = Y[:, self.columns], centre[self.columns]
            loss = self._losses(scores, np.expand_dims(Y, tuple(range(1, scores.ndim - 1))))
            deviation = (self.fences.clip(Y) if self.fences else Y) - centre
            first, second = weight @ deviation, weight @ deviation**2
            return loss_sums(np.tensordot(weight, loss, 1), weight.sum(), first, second)
        flat = scores.reshape(len(scores), -1, scores.shape[-1])
        if isinstance(self.targets, MultilabelTargets):
            sums = _count_tags(flat, Y > 0, weight)
        elif self.columns.start:
            sums = _count_two_classes(flat[..., 0], (Y > 0) * weight[:, None])
        else:
            sums = _count_classes(flat, Y.argmax(axis=1), weight)
        return sums.reshape(*scores.shape[1:-1], *sums.shape[1:])

    def precompile(self) -> None:
        """Score one made-up row, so that a memory plan finds the compiler's share already held."""
        Y = np.ones((1, self.targets.n_columns))
        self.sums(Y[:, None, None, self.columns].copy(), Y, np.ones(1), Y[0])

    def finish(self, sums: np.ndarray) -> np.ndarray:
        """The scores, of shape (..., n_targets) for a loss and (..., 1) for counts."""
        parts = np.moveaxis(sums, -2, 0)
        if self.name not in COUNTS:
            loss, weight, first, second = parts
            if self.name == "r2":
                total_squares = second - first**2 / weight
                score = metrics.explained(
                    loss, np.where(total_squares > 1e-12 * second, total_squares, 0)
                )
            else:
                score = -((loss / weight) ** (0.5 if "root" in self.name else 1))
            return np.where(np.isfinite(loss), score, np.nan)
        if isinstance(self.targets, MultilabelTargets):
            right, actual, claimed, total, whole = parts
            found = metrics.multilabel_scores(right, actual, claimed, total[..., :1], whole[..., 0])
        else:
            found = metrics.class_scores(*parts)
        score = found[self.name.removesuffix("_macro")]
        if self.name == "f1" and self.columns.start:
            score = metrics.f1(*parts[..., 1])
        if self.weighs_classes and self.has_class_weights:
            score = np.round(score, 6)  # a class of next to no weight shall not settle a tie
        return np.where(np.isnan(parts[0]).any(axis=-1), np.nan, score)[..., None]

    def standard_error(self, score: np.ndarray, rows: int) -> np.ndarray:
        """Of a score on one set of rows, were its errors Gaussian or its mistakes binomial."""
        if self.name in COUNTS:
            return np.sqrt(np.abs(score * (1 - score)) / rows)
        loss = 1 - score if self.name == "r2" else -score
        variance = {"neg_root_mean_squared_error": 1 / 2, "neg_mean_absolute_error": np.pi / 2 - 1}
        return np.abs(loss) * np.sqrt(variance.get(self.name, 2) / rows)

    def _losses(self, scores: np.ndarray, Y: np.ndarray) -> np.ndarray:
        """Their mean over the columns is a row's loss."""
        if self.name == "neg_log_loss" and is_multiclass(self.targets):
            return Y.shape[-1] * losses.SoftmaxLoss().value(scores, Y, 0)
        named = losses.LOSSES[_LOSSES.get(self.name, "squared")]
        loss: losses.LossFunction = named.with_parameters(epsilon=0.0, quantile=self.quantile)
        if self.fences:
            loss = FencedLoss(loss, self.fences)
        return loss.value(scores, Y, 0)


def loss_sums(loss: np.ndarray, weight: float, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A loss, with the weight of its rows and their sums of y - centre and of its square."""
    return np.stack(np.broadcast_arrays(loss, weight, first, second), axis=-2)


def _count_two_classes(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """As `_count_classes`, from the second class's score and each row's weight in each class."""
    actual, second = weights.sum(axis=0), (scores > 0).astype(float).T @ weights
    second[np.isnan(scores.sum(axis=0))] = np.nan
    first = actual - second
    right, claimed = np.c_[first[:, 0], second[:, 1]], np.c_[first.sum(axis=1), second.sum(axis=1)]
    return np.stack(np.broadcast_arrays(right, actual, claimed), axis=1)


@kernel
def _count_classes(scores: np.ndarray, truth: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """For each candidate and class, the weight that is right, that it has, and that it claims."""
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
def _count_tags(scores: np.ndarray, truth: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """As for classes, then the weight of all the rows, and of those that are wholly right."""
    n, candidates, k = scores.shape
    sums = np.zeros((candidates, 5, k))
    for i in range(n):
        for c in range(candidates):
            all_right = True
            for j in range(k):
                claimed = scores[i, c, j] > 0
                sums[c, 0, j] += weight[i] * (claimed and truth[i, j]) + 0 * scores[i, c, j]
                sums[c, 1, j] += weight[i] * truth[i, j]
                sums[c, 2, j] += weight[i] * claimed
                all_right &= claimed == truth[i, j]
            sums[c, 3, 0] += weight[i]
            sums[c, 4, 0] += weight[i] * all_right
    return sums
