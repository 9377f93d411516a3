"""Sums from which the usual scores follow. All are weighted, and agree with scikit-learn's."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from daskelm.errors import InputError
from daskelm.maths.features.scaling import ColumnStats
from daskelm.maths.features.targets import LabelCounts, positions
from daskelm.storage.stored_names import stored_as


@stored_as("Residuals", "truth squared absolute signed below")
@dataclass(frozen=True)
class Residuals:
    """For regression. Scores of many targets are the plain mean of each target's."""

    truth: ColumnStats
    squared: np.ndarray
    absolute: np.ndarray
    signed: np.ndarray
    below: np.ndarray  # the weight of the rows whose y is at most the prediction

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")  # `scores` reports an overflow
    def of(cls, Y: np.ndarray, predicted: np.ndarray, weight: np.ndarray) -> Self:
        r = Y - predicted
        return cls(ColumnStats.of(Y, weight), *(weight @ v for v in (r**2, np.abs(r), r, r <= 0)))

    @np.errstate(over="ignore", invalid="ignore")
    def merge(self, other: Self) -> Self:
        return type(self)(
            self.truth.merge(other.truth),
            self.squared + other.squared,
            self.absolute + other.absolute,
            self.signed + other.signed,
            self.below + other.below,
        )

    def quantile_scores(self, quantile: float) -> dict[str, float]:
        pinball = self.absolute / 2 + (quantile - 1 / 2) * self.signed
        return {
            "pinball_loss": float(np.mean(pinball / self.truth.weight)),
            "share_below": float(np.mean(self.below / self.truth.weight)),
        }

    def scores(self) -> dict[str, Any]:
        if not np.isfinite([self.squared, self.truth.squares]).all():
            raise InputError(
                "y or the predictions are too large to score: their squares overflow. Look for a "
                "value above 1e150 in y or in X, or scale y down."
            )
        return {
            "r2": float(np.mean(explained(self.squared, self.truth.squares))),
            "rmse": float(np.mean(np.sqrt(self.squared / self.truth.weight))),
            "mae": float(np.mean(self.absolute / self.truth.weight)),
        }


@stored_as("Confusion", "labels matrix unknown")
@dataclass(frozen=True)
class Confusion:
    """For one label to a row. Labels that the model does not know are counted apart, as errors."""

    labels: np.ndarray
    matrix: np.ndarray  # [true, predicted], with a last row for all unknown labels
    unknown: LabelCounts

    @classmethod
    def of(cls, labels: np.ndarray, y: np.ndarray, chosen: np.ndarray, weight: np.ndarray) -> Self:
        k, truth = len(labels), positions(y, labels)
        new = truth < 0
        cells = np.bincount(np.where(new, k, truth) * k + chosen, weight, (k + 1) * k)
        return cls(labels, cells.reshape(k + 1, k), LabelCounts.of(y[new], weight[new]))

    def merge(self, other: Self) -> Self:
        unknown = self.unknown.merge(other.unknown)
        return type(self)(self.labels, self.matrix + other.matrix, unknown)

    def scores(self) -> dict[str, Any]:
        known, zeros = self.matrix[:-1], np.zeros(len(self.unknown.labels))
        right = np.concatenate([known.diagonal(), zeros])
        actual = np.concatenate([known.sum(axis=1), self.unknown.weight])
        claimed = np.concatenate([self.matrix.sum(axis=0), zeros])
        whole = bool((known == known.round()).all())
        return {
            **{name: float(v) for name, v in class_scores(right, actual, claimed).items()},
            "classes": self.labels.tolist(),
            "confusion_matrix": known.astype(int if whole else float).tolist(),
        }


@stored_as("TagConfusion", "matrices all_right")
@dataclass(frozen=True)
class MultilabelConfusion:
    """For multilabel. A row is accurate if all its labels are right."""

    matrices: np.ndarray  # [label, true, predicted]
    all_right: float

    @classmethod
    def of(cls, truth: np.ndarray, predicted: np.ndarray, weight: np.ndarray) -> Self:
        cell = 2 * (truth != 0) + (predicted != 0)
        matrices = np.stack([weight @ (cell == i) for i in range(4)], axis=1).reshape(-1, 2, 2)
        return cls(matrices, float(weight @ (cell % 3 == 0).all(axis=1)))

    def merge(self, other: Self) -> Self:
        return type(self)(self.matrices + other.matrices, self.all_right + other.all_right)

    def scores(self) -> dict[str, Any]:
        present, total = self.matrices[:, 1], self.matrices[0].sum()
        actual, claimed = present.sum(axis=1), self.matrices[:, :, 1].sum(axis=1)
        found = multilabel_scores(
            present[:, 1], actual, claimed, total[None], np.array(self.all_right)
        )
        return {
            **{name: float(value) for name, value in found.items()},
            "confusion_matrices": self.matrices.tolist(),
        }


# The formulas take weights with the classes, or the labels, along the last axis: `right` is what
# was claimed for a class and has it.


def explained(squared: np.ndarray, total_squares: np.ndarray) -> np.ndarray:
    return 1 - np.where(total_squares > 0, _ratio(squared, total_squares), squared > 0)


def f1(right: np.ndarray, actual: np.ndarray, claimed: np.ndarray) -> np.ndarray:
    return _ratio(2 * right, actual + claimed)


def class_scores(right: np.ndarray, actual: np.ndarray, claimed: np.ndarray) -> dict[str, Any]:
    return {
        "accuracy": right.sum(axis=-1) / actual.sum(axis=-1),
        "balanced_accuracy": _ratio(right, actual).mean(axis=-1, where=actual > 0),
        "f1": f1(right, actual, claimed).mean(axis=-1, where=actual + claimed != 0),
    }


def multilabel_scores(
    right: np.ndarray,
    actual: np.ndarray,
    claimed: np.ndarray,
    total: np.ndarray,
    all_right: np.ndarray,
) -> dict[str, Any]:
    without = np.where(total - actual > 1e-12 * total, total - actual, 0)
    recalls = _ratio(right, actual) + _ratio(without - claimed + right, without) * (without > 0)
    return {
        "accuracy": all_right / total[..., 0],
        "balanced_accuracy": np.mean(recalls / (1 + (actual * without > 0)), axis=-1),
        "f1": f1(right, actual, claimed).mean(axis=-1),
    }


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, 1)
