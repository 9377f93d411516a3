"""Sums from which the usual scores follow. All are weighted, and agree with scikit-learn's.

The functions for classes take weights with the classes, or the labels, along the last axis:
`actual` of the rows that have a class, `predicted` of those that were given it, and
`true_positives` of those that are both.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.special

from daskelm.errors import InputError
from daskelm.maths.features.scaling import ColumnStats
from daskelm.maths.features.targets import LabelCounts, label_positions
from daskelm.maths.optimize.losses import PoissonLoss
from daskelm.storage.stored_names import stored_as


@stored_as("Residuals", "truth squared absolute signed below", added="poisson")
@dataclass(frozen=True)
class Residuals:
    """Sums of the residuals r = y - prediction of a regression, for each target.

    A score of many targets is the plain mean of each target's.
    """

    truth: ColumnStats  # of y
    squared: np.ndarray  # Σ w r²
    absolute: np.ndarray  # Σ w |r|
    signed: np.ndarray  # Σ w r
    below: np.ndarray  # the weight of the rows whose y is at most the prediction
    poisson: np.ndarray | None = None  # of a Poisson model: [Σ w deviance or Σ w y log y, target]

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")  # `scores` reports an overflow
    def of(cls, Y: np.ndarray, predicted: np.ndarray, weight: np.ndarray) -> Self:
        """Return the sums for targets and predictions of shape (rows, n_targets)."""
        r = Y - predicted
        return cls(
            truth=ColumnStats.of(Y, weight),
            squared=weight @ r**2,
            absolute=weight @ np.abs(r),
            signed=weight @ r,
            below=weight @ (r <= 0),
        )

    def with_deviance(self, Y: np.ndarray, scores: np.ndarray, weight: np.ndarray) -> Self:
        """Return the sums of these same rows, with those of a Poisson model's deviance."""
        terms = [PoissonLoss().value(scores, Y, 0), scipy.special.xlogy(Y, Y)]
        return replace(self, poisson=weight @ np.stack(terms))

    @np.errstate(over="ignore", invalid="ignore")
    def merge(self, other: Self) -> Self:
        return type(self)(
            truth=self.truth.merge(other.truth),
            squared=self.squared + other.squared,
            absolute=self.absolute + other.absolute,
            signed=self.signed + other.signed,
            below=self.below + other.below,
            poisson=None if self.poisson is None else self.poisson + other.poisson,
        )

    def quantile_scores(self, quantile: float) -> dict[str, float]:
        """Return the pinball loss at this quantile, and the share of y at most the prediction."""
        pinball = self.absolute / 2 + (quantile - 1 / 2) * self.signed
        return {
            "pinball_loss": float(np.mean(pinball / self.truth.weight)),
            "share_below": float(np.mean(self.below / self.truth.weight)),
        }

    def scores(self) -> dict[str, Any]:
        """Return the scores of `target_scores`, each as its mean over the targets."""
        return {name: float(np.mean(values)) for name, values in self.target_scores().items()}

    def target_scores(self) -> dict[str, np.ndarray]:
        """Return each target's R², root mean squared error and mean absolute error, by name.

        A Poisson model also has its mean deviance, and D², which is the share of the best
        constant's deviance that it explains.
        """
        if not np.isfinite([self.squared, self.truth.squares]).all():
            raise InputError(
                "y or the predictions are too large to score: their squares overflow. Look for a "
                "value above 1e150 in y or in X, or scale y down."
            )
        weight, mean = self.truth.weight, self.truth.mean
        scores = {
            "r2": r2_from_sums(self.squared, self.truth.squares),
            "rmse": np.sqrt(self.squared / weight),
            "mae": self.absolute / weight,
        }
        if self.poisson is not None:
            deviance, y_log_y = self.poisson
            null_deviance = 2 * (y_log_y - weight * scipy.special.xlogy(mean, mean))
            scores["poisson_deviance"] = deviance / weight
            scores["d2"] = r2_from_sums(deviance, null_deviance * (self.truth.squares > 0))
        return scores


@stored_as("Confusion", "labels matrix unknown")
@dataclass(frozen=True)
class Confusion:
    """The weighted confusion matrix of a classifier that gives one label to a row.

    Labels that the model does not know are counted apart, as errors.
    """

    labels: np.ndarray
    matrix: np.ndarray  # [true, predicted], with a last row for all unknown labels
    unknown: LabelCounts

    @classmethod
    def of(cls, labels: np.ndarray, y: np.ndarray, chosen: np.ndarray, weight: np.ndarray) -> Self:
        """Return the matrix for true labels y, and predictions `chosen` as indices of `labels`."""
        k = len(labels)
        truth = label_positions(y, labels)
        is_unknown = truth < 0
        cells = np.bincount(np.where(is_unknown, k, truth) * k + chosen, weight, (k + 1) * k)
        return cls(
            labels, cells.reshape(k + 1, k), LabelCounts.of(y[is_unknown], weight[is_unknown])
        )

    def merge(self, other: Self) -> Self:
        unknown = self.unknown.merge(other.unknown)
        return type(self)(self.labels, self.matrix + other.matrix, unknown)

    def scores(self) -> dict[str, Any]:
        """Return the scores of `class_scores`, precision and recall, the classes and the matrix.

        Precision and recall are those of the second of two classes, or else means over the classes.
        """
        known = self.matrix[:-1]
        true_positives, actual, predicted = counts = self.counts
        scores = class_scores(*counts)
        is_counted = actual + predicted > 0
        if len(self.labels) == 2:
            is_counted = np.arange(len(actual)) == 1
        scores["precision"] = _safe_divide(true_positives, predicted).mean(where=is_counted)
        scores["recall"] = _safe_divide(true_positives, actual).mean(where=is_counted)
        is_integral = bool((known == known.round()).all())
        return {
            **{name: float(value) for name, value in scores.items()},
            "classes": self.labels.tolist(),
            "confusion_matrix": known.astype(int if is_integral else float).tolist(),
        }

    @property
    def counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The true positives, actual and predicted rows of each class, and then of each unknown."""
        known = self.matrix[:-1]
        zeros = np.zeros(len(self.unknown.labels))
        return (
            np.concatenate([known.diagonal(), zeros]),
            np.concatenate([known.sum(axis=1), self.unknown.weight]),
            np.concatenate([self.matrix.sum(axis=0), zeros]),
        )

    def scores_by_class(self) -> dict[str, np.ndarray]:
        """Return each class's share of the rows, precision, recall and F1, by name."""
        true_positives, actual, predicted = self.counts
        scores = {
            "share": actual / actual.sum(),
            "precision": _safe_divide(true_positives, predicted),
            "recall": _safe_divide(true_positives, actual),
            "f1": f1(true_positives, actual, predicted),
        }
        return {name: values[: len(self.labels)] for name, values in scores.items()}

    def of_constant(self) -> Self:
        """Return the matrix of the same rows, had they all been given the largest class."""
        actual = self.matrix.sum(axis=1)
        matrix = np.zeros_like(self.matrix)
        matrix[:, actual[:-1].argmax()] = actual
        return replace(self, matrix=matrix)


@stored_as("TagConfusion", "matrices all_right", added="unlabelled")
@dataclass(frozen=True)
class MultilabelConfusion:
    """A weighted 2 × 2 confusion matrix for each label. A row is accurate if all are right."""

    matrices: np.ndarray  # [label, true, predicted]
    all_right: float  # the weight of the rows whose labels are all right
    unlabelled: float | None = None  # the weight of the rows that truly have no label

    @classmethod
    def of(cls, truth: np.ndarray, predicted: np.ndarray, weight: np.ndarray) -> Self:
        """Return the matrices for true and predicted labels, both of shape (rows, labels)."""
        cell = 2 * (truth != 0) + (predicted != 0)
        matrices = np.stack([weight @ (cell == i) for i in range(4)], axis=1).reshape(-1, 2, 2)
        is_all_right = (cell % 3 == 0).all(axis=1)  # cells 0 and 3 are the diagonal
        return cls(matrices, float(weight @ is_all_right), float(weight @ (cell < 2).all(axis=1)))

    def merge(self, other: Self) -> Self:
        unlabelled = (self.unlabelled or 0) + (other.unlabelled or 0)
        return type(self)(
            self.matrices + other.matrices, self.all_right + other.all_right, unlabelled
        )

    def scores(self) -> dict[str, Any]:
        """Return the scores of `multilabel_scores`, mean precision and recall, and the matrices."""
        present = self.matrices[:, 1]
        total = self.matrices[0].sum()
        actual = present.sum(axis=1)
        predicted = self.matrices[:, :, 1].sum(axis=1)
        scores = multilabel_scores(
            present[:, 1], actual, predicted, total=total[None], all_right=np.array(self.all_right)
        )
        scores["precision"] = _safe_divide(present[:, 1], predicted).mean()
        scores["recall"] = _safe_divide(present[:, 1], actual).mean()
        return {
            **{name: float(value) for name, value in scores.items()},
            "confusion_matrices": self.matrices.tolist(),
        }

    def of_constant(self) -> Self:
        """Return the matrices of the same rows, had none been given any label."""
        matrices = np.zeros_like(self.matrices)
        matrices[:, :, 0] = self.matrices.sum(axis=2)
        return replace(self, matrices=matrices, all_right=self.unlabelled or 0.0)


def r2_from_sums(squared: np.ndarray, total_squares: np.ndarray) -> np.ndarray:
    """Return R² = 1 - squared / total_squares. For a constant y it is 1 if exact, and else 0."""
    return 1 - np.where(total_squares > 0, _safe_divide(squared, total_squares), squared > 0)


def f1(true_positives: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return the F1 score of each class."""
    return _safe_divide(2 * true_positives, actual + predicted)


def class_scores(
    true_positives: np.ndarray, actual: np.ndarray, predicted: np.ndarray
) -> dict[str, Any]:
    """Return the accuracy, the balanced accuracy and the macro-averaged F1, by name."""
    return {
        "accuracy": true_positives.sum(axis=-1) / actual.sum(axis=-1),
        "balanced_accuracy": _safe_divide(true_positives, actual).mean(axis=-1, where=actual > 0),
        "f1": f1(true_positives, actual, predicted).mean(axis=-1, where=actual + predicted != 0),
    }


def multilabel_scores(
    true_positives: np.ndarray,
    actual: np.ndarray,
    predicted: np.ndarray,
    total: np.ndarray,
    all_right: np.ndarray,
) -> dict[str, Any]:
    """Return the subset accuracy, and the labels' mean balanced accuracy and F1, by name.

    `total` is the weight of all the rows, and `all_right` of those whose labels are all right.
    """
    negatives = np.where(total - actual > 1e-12 * total, total - actual, 0)
    specificity = _safe_divide(negatives - predicted + true_positives, negatives) * (negatives > 0)
    recalls = _safe_divide(true_positives, actual) + specificity
    n_recalls = np.where(actual * negatives > 0, 2, 1)  # a label may be in every row, or in none
    return {
        "accuracy": all_right / total[..., 0],
        "balanced_accuracy": np.mean(recalls / n_recalls, axis=-1),
        "f1": f1(true_positives, actual, predicted).mean(axis=-1),
    }


def _safe_divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide, taking 1 in place of a denominator that is not positive."""
    return numerator / np.where(denominator > 0, denominator, 1)
