"""Sums from which the usual scores follow. All are weighted, and agree with scikit-learn's."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from daskelm.maths.scaling import ColumnStats
from daskelm.maths.targets import LabelCounts, positions


@dataclass(frozen=True)
class Residuals:
    """For regression. Scores of many targets are the plain mean of each target's."""

    truth: ColumnStats
    squared: np.ndarray
    absolute: np.ndarray

    @classmethod
    def of(cls, Y: np.ndarray, predicted: np.ndarray, weight: np.ndarray) -> Self:
        residual = Y - predicted
        return cls(ColumnStats.of(Y, weight), weight @ residual**2, weight @ np.abs(residual))

    def merge(self, other: Self) -> Self:
        truth = self.truth.merge(other.truth)
        return type(self)(truth, self.squared + other.squared, self.absolute + other.absolute)

    def scores(self) -> dict[str, Any]:
        spread = self.truth.squares
        unexplained = np.where(spread > 0, _ratio(self.squared, spread), self.squared > 0)
        return {
            "r2": float(np.mean(1 - unexplained)),
            "rmse": float(np.mean(np.sqrt(self.squared / self.truth.weight))),
            "mae": float(np.mean(self.absolute / self.truth.weight)),
        }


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
            "accuracy": float(right.sum() / actual.sum()),
            "balanced_accuracy": float(_ratio(right, actual)[actual > 0].mean()),
            "f1": float(_ratio(2 * right, actual + claimed)[actual + claimed > 0].mean()),
            "classes": self.labels.tolist(),
            "confusion_matrix": known.astype(int if whole else float).tolist(),
        }


@dataclass(frozen=True)
class TagConfusion:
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
        actual, claimed = self.matrices.sum(axis=2), self.matrices.sum(axis=1)
        right = self.matrices.diagonal(axis1=1, axis2=2)
        recall = _ratio(right, actual).sum(axis=1) / (actual > 0).sum(axis=1)
        return {
            "accuracy": float(self.all_right / actual[0].sum()),
            "balanced_accuracy": float(recall.mean()),
            "f1": float(_ratio(2 * right, actual + claimed)[:, 1].mean()),
            "confusion_matrices": self.matrices.tolist(),
        }


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, 1)
